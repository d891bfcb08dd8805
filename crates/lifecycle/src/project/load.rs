//! From a path to a checked project: every crate's offline checks, in one report.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use keelwright_model::{
    AttachmentKind, Attachments, Cluster, Distribution, Problem, Problems, Source, limits, releases,
};
use keelwright_pki::Recipients;
use keelwright_render::Checked;

use super::{Found, Planned, Project, Report, Store, disk, new_lock};
use crate::record::Record;
use crate::{Error, Result};

/// For all attachments together. OpenShift's bootstrap file is the largest, at a few hundred KiB.
const ATTACHMENT_BYTES: usize = limits::FILE_BYTES;

/// How the file becomes a cluster: with the built-in providers, or with an outside one.
pub(super) type Read = fn(&Source) -> Result<Cluster, Problems>;

pub(super) fn open(store: Store, read: Read, installer_files: Option<&Path>) -> Result<Project> {
    open_with(store, read, installer_files, None)
}

/// `unsaved` stands in for the adopted settings and the lock.
pub(super) fn open_with(
    store: Store,
    read: Read,
    installer_files: Option<&Path>,
    unsaved: Option<(serde_json::Value, keelwright_netplan::Lock)>,
) -> Result<Project> {
    let bytes = disk::read_bounded(&store.cluster_file, limits::FILE_BYTES)?;
    let blank = Report::new(&store.cluster_file, source(&store.cluster_file, &bytes));
    let invalid = |problems| Error::Invalid(Box::new(blank.with_problems(problems)));

    let cluster = read(blank.source()).map_err(|problems| invalid(problems.0))?;
    let (mut found, (unsaved, unsaved_lock)) =
        (Found::read(&store, &cluster, &blank)?, unsaved.unzip());
    found.lock = unsaved_lock.or(found.lock);
    let (cluster, stated) = match found.lock.as_ref().and_then(|it| it.adoption.as_ref()) {
        None => (cluster, None),
        Some(_) => {
            let settings = unsaved.clone().map_or_else(|| store.load_adopted(), Ok)?;
            (
                super::adopted::filled(&cluster, &settings, &store).map_err(invalid)?,
                Some(cluster),
            )
        }
    };
    let (attachments, mut problems) = read_attachments(&cluster, store.folder(), installer_files);
    let cluster = match keelwright_render::openshift::installation(&cluster, &attachments) {
        Ok(Some(installation)) => cluster
            .with_installation(installation)
            .map_err(|problems| invalid(problems.0))?,
        // Rendering's own check reports files that cannot be read.
        Ok(None) | Err(_) => cluster,
    };
    problems.extend_from_slice(cluster.warnings());
    problems.extend(releases::past_end_of_life(&cluster, SystemTime::now()));
    let unread: Vec<_> = problems
        .iter()
        .filter(|problem| problem.is_error())
        .map(|problem| problem.path.clone())
        .collect();
    let of_what_was_read = |mut found: Vec<Problem>| {
        found.retain(|problem| !unread.contains(&problem.path));
        found
    };
    if let Err(error) = Recipients::parse(cluster.recipients()) {
        problems.push(Problem::error(
            "secrets.recipients",
            error.to_string(),
            "use the public key that `age-keygen` prints",
        ));
    }

    let blank_lock = new_lock()?;
    problems.extend(found.disowned.clone());
    let previous = found.lock.as_ref().unwrap_or(&blank_lock);
    problems.extend(previous.impossible_edits(&cluster));
    let lock = match keelwright_netplan::revise(&cluster, previous) {
        Ok((lock, warnings)) => {
            problems.extend(warnings);
            Arc::new(lock)
        }
        Err(error) => {
            let found = of_what_was_read(keelwright_render::check(&cluster, &attachments));
            return Err(invalid([problems, found, error.into_problems()].concat()));
        }
    };
    problems.extend(keelwright_providers::check(&cluster, &lock));
    let (checked, refused) = Checked::new(cluster, &lock, attachments);
    problems.extend(of_what_was_read(refused));
    if problems.iter().any(Problem::is_error) {
        return Err(invalid(problems));
    }
    problems.retain(|it| checked.cluster().heeds(it));
    Ok(Project {
        checked,
        warnings: blank.with_problems(problems),
        store,
        read,
        opened_with: Arc::new(Planned { found, lock }),
        secret_values: Arc::default(),
        stated,
        unsaved,
    })
}

/// A cluster file, laid over those that it extends.
pub(super) fn source(file: &Path, bytes: &[u8]) -> Source {
    Source::new(bytes).with_bases(file, |path| {
        let canonical = path.canonicalize()?;
        let bytes = disk::read_bounded(path, limits::FILE_BYTES).map_err(|error| match error {
            Error::File { cause, .. } => cause,
            other => io::Error::other(other),
        })?;
        Ok((canonical, bytes))
    })
}

fn read_attachments(
    cluster: &Cluster,
    folder: &Path,
    installer_files: Option<&Path>,
) -> (Attachments, Vec<Problem>) {
    let (mut attachments, mut problems) = (Attachments::new(), Vec::new());
    let wanted = cluster.attachments();
    let substitute = match cluster.distribution() {
        Distribution::OpenShift(settings)
            if !wanted.iter().any(|file| folder.join(&file.path).exists()) =>
        {
            installer_files.map(|files| (files, Path::new(&settings.assets)))
        }
        _ => None,
    };
    let mut files = Vec::new();
    for named in wanted {
        if named.kind != AttachmentKind::Manifests || !folder.join(&named.path).is_dir() {
            files.push(named);
            continue;
        }
        match manifests_below(folder, &named.path) {
            Ok(paths) => {
                files.extend(paths.iter().map(|path| {
                    let mut file = named.clone();
                    file.path.clone_from(path);
                    file
                }));
                attachments.insert_folder(named.path, paths);
            }
            Err(cause) => {
                let cause = format!("cannot read {}: {cause}", named.path);
                problems.push(Problem::error(
                    named.key,
                    cause,
                    "name a folder of manifests",
                ));
            }
        }
    }
    let mut room = ATTACHMENT_BYTES;
    for file in files {
        let substituted = substitute.and_then(|(files, assets)| {
            Some(files.join(Path::new(&file.path).strip_prefix(assets).ok()?))
        });
        let path = substituted.unwrap_or_else(|| folder.join(&file.path));
        match disk::read_bounded(&path, room) {
            Ok(bytes) if bytes.len() > room => {
                let cause = format!(
                    "with {}, the files that the cluster file names are larger than {} MiB",
                    path.display(),
                    ATTACHMENT_BYTES >> 20
                );
                problems.push(Problem::error(file.key, cause, "name the right file"));
                break;
            }
            Ok(bytes) => {
                room -= bytes.len();
                attachments.insert(file.path, bytes);
            }
            Err(Error::File { cause, .. })
                if cause.kind() == io::ErrorKind::NotFound
                    && file.kind == AttachmentKind::InstallerAsset => {}
            Err(error) => problems.push(Problem::error(
                file.key,
                error.to_string(),
                "correct the path, which starts at the cluster file's folder",
            )),
        }
    }
    (attachments, problems)
}

/// The YAML and JSON files at any depth, but for hidden ones, in the order of their paths.
fn manifests_below(base: &Path, folder: &str) -> io::Result<Vec<String>> {
    const MOST_ENTRIES: usize = 10 * limits::MANIFESTS;
    let (mut folders, mut files, mut seen) = (vec![Path::new(folder).to_owned()], Vec::new(), 0);
    while let Some(folder) = folders.pop() {
        for entry in base.join(&folder).read_dir()? {
            seen += 1;
            if seen > MOST_ENTRIES {
                return Err(io::Error::other(format!(
                    "it passes the limit of {MOST_ENTRIES} files"
                )));
            }
            let name = entry?.file_name();
            let path = folder.join(&name);
            let ending = path.extension().unwrap_or_default();
            if name.as_encoded_bytes().starts_with(b".") {
                continue;
            }
            if base.join(&path).is_dir() {
                folders.push(path);
            } else if ["yaml", "yml", "json"]
                .iter()
                .any(|it| ending.eq_ignore_ascii_case(it))
            {
                files.push(path.to_string_lossy().into_owned());
            }
        }
    }
    files.sort();
    Ok(files)
}
