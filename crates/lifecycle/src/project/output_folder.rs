//! The folder that `render` fills, which may hold the user's own files too.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Component, Path};

use keelwright_render::File;
use sha2::{Digest, Sha256};

use super::disk::{self, Visibility};
use super::store::{WORK_FOLDER, stored};
use crate::Result;

/// For each path, the digests of what we may have left there: one, unless a run was cut short.
type Written = BTreeMap<String, BTreeSet<String>>;

/// Writes `files`, and removes what was written for this cluster before and is not among them.
pub(super) fn write(folder: &Path, cluster: &str, files: &[File]) -> Result<()> {
    let work = folder.join(WORK_FOLDER);
    let list = work.join(format!("{cluster}.rendered"));
    let record = |written: &Written| {
        let bytes = serde_json::to_vec(written).map_err(stored(&list))?;
        disk::replace(&list, &bytes, Visibility::Owner)
    };
    let entry = |file: &File| (file.path.clone(), BTreeSet::from([digest(&file.content)]));
    let wanted: Written = files.iter().map(entry).collect();

    // With a list that is lost or damaged, nothing is known to be ours.
    let earlier = (fs::read(&list).ok()).and_then(|bytes| serde_json::from_slice(&bytes).ok());
    let earlier: Written = earlier.unwrap_or_default();
    let mut meanwhile = wanted.clone();
    for (path, digests) in earlier {
        match meanwhile.get_mut(&path) {
            Some(known) => known.extend(digests),
            None => remove_if_ours(folder, Path::new(&path), &digests)?,
        }
    }

    disk::make_ignored_folder(&work)?;
    record(&meanwhile)?;
    for file in files {
        let readers = if file.secret {
            Visibility::Owner
        } else {
            Visibility::Anyone
        };
        disk::replace(&folder.join(&file.path), &file.content, readers)?;
    }
    if meanwhile != wanted {
        record(&wanted)?;
    }
    Ok(())
}

/// A file that someone has edited is theirs, and so is a folder with anything left in it.
fn remove_if_ours(folder: &Path, path: &Path, digests: &BTreeSet<String>) -> Result<()> {
    let is_inside = (path.components()).all(|part| matches!(part, Component::Normal(_)));
    let file = folder.join(path);
    if !(is_inside && fs::read(&file).is_ok_and(|bytes| digests.contains(&digest(&bytes)))) {
        return Ok(());
    }
    disk::remove(&file)?;
    let parents = path.ancestors().skip(1);
    for parent in parents.filter(|parent| !parent.as_os_str().is_empty()) {
        fs::remove_dir(folder.join(parent)).ok();
    }
    Ok(())
}

fn digest(content: &[u8]) -> String {
    hex::encode(Sha256::digest(content))
}
