//! Laying a cluster file over its base. Each value keeps the place where it was written.

use std::path::Path;
use std::sync::Arc;

use foldhash::HashMap;
use serde::Deserialize;

use super::bases;
use super::tree::{Entry, Shape, Tree};
use crate::Patch;

/// `above` lies in the folder `within`, as the cluster file sees it.
pub(super) fn file(below: &Arc<Tree>, above: &Tree, within: &Path) -> Arc<Tree> {
    let own = above
        .entries()
        .iter()
        .filter(|it| it.name() != bases::KEY && !it.is_extension());
    let above = like(above, Shape::Mapping(own.cloned().collect()));
    merged(below, &rebased(&above, within, &[]), &[])
}

fn like(tree: &Tree, shape: Shape) -> Arc<Tree> {
    Arc::new(Tree {
        span: tree.span.clone(),
        shape,
    })
}

/// `keys` lead to both, without the places in lists.
fn merged(below: &Arc<Tree>, above: &Arc<Tree>, keys: &[&str]) -> Arc<Tree> {
    match (&below.shape, &above.shape, keys) {
        (Shape::List(old), Shape::List(new), ["pools"] | ["addons", "charts"])
            if !new.is_empty() =>
        {
            like(above, Shape::List(by_name(old, new, keys)))
        }
        // These choose one of several, which must not add up.
        (_, _, ["secrets", "values", _]) => Arc::clone(above),
        (
            Shape::Mapping(old),
            Shape::Mapping(new),
            ["provider" | "distribution"] | ["access", "bastion"],
        ) if old.first().map(Entry::name) != new.first().map(Entry::name) => Arc::clone(above),
        (Shape::Mapping(old), Shape::Mapping(new), _) => {
            like(above, Shape::Mapping(by_key(old, new, keys)))
        }
        _ => Arc::clone(above),
    }
}

fn by_key(old: &[Entry], new: &[Entry], keys: &[&str]) -> Vec<Entry> {
    let places: HashMap<_, _> = old.iter().map(Entry::name).zip(0..).collect();
    let mut entries = Vec::from_iter(old.iter().cloned().map(Some));
    // Among a chart's values a `null` is for Helm, which removes the chart's own default too.
    let keeps_null = keys.starts_with(&["addons", "charts", "values"]);
    for entry in new {
        let place: Option<&usize> = places.get(entry.name());
        let Some(slot) = place.and_then(|place| entries.get_mut(*place)) else {
            entries.push(Some(entry.clone()));
            continue;
        };
        // A key with nothing after it counts as absent.
        if entry.value.is_null() && entry.value.text() == Some("") {
            continue;
        }
        *slot = slot
            .take()
            .filter(|_| keeps_null || !entry.value.is_null())
            .map(|old| Entry {
                key: Arc::clone(&entry.key),
                value: merged(&old.value, &entry.value, &[keys, &[entry.name()]].concat()),
            });
    }
    entries.into_iter().flatten().collect()
}

/// An item is matched once, so that a name which one file has twice is still reported.
fn by_name(old: &[Arc<Tree>], new: &[Arc<Tree>], keys: &[&str]) -> Vec<Arc<Tree>> {
    fn name(item: &Tree) -> Option<&str> {
        item.entries()
            .iter()
            .find(|it| it.name() == "name")?
            .value
            .text()
    }
    let named = old
        .iter()
        .enumerate()
        .filter_map(|(place, it)| Some((name(it)?, place)));
    let (mut places, mut items): (HashMap<_, _>, _) = (named.collect(), old.to_vec());
    for item in new {
        match name(item).and_then(|name| items.get_mut(places.remove(name)?)) {
            Some(slot) => *slot = merged(slot, item, keys),
            None => items.push(Arc::clone(item)),
        }
    }
    items
}

/// Makes the paths in a base start at the cluster file's folder.
fn rebased(tree: &Arc<Tree>, within: &Path, keys: &[&str]) -> Arc<Tree> {
    if within.as_os_str().is_empty() || tree.is_null() {
        return Arc::clone(tree);
    }
    let shape = match &tree.shape {
        Shape::List(items) => {
            Shape::List(items.iter().map(|it| rebased(it, within, keys)).collect())
        }
        Shape::Mapping(entries) => Shape::Mapping(Vec::from_iter(entries.iter().map(|it| Entry {
            key: Arc::clone(&it.key),
            value: rebased(&it.value, within, &[keys, &[it.name()]].concat()),
        }))),
        Shape::Scalar { text, .. } => match path_from(within, text, keys) {
            Some(path) => Shape::Scalar {
                text: path.into(),
                plain: false,
            },
            None => return Arc::clone(tree),
        },
    };
    like(tree, shape)
}

fn path_from(within: &Path, text: &str, keys: &[&str]) -> Option<String> {
    let joined = |path: &str| within.join(path).to_string_lossy().into_owned();
    match keys {
        [
            "access",
            "bastion",
            "existing",
            "identityFile" | "knownHostsFile",
        ]
        | [
            "provider",
            "existing",
            "ssh",
            "identityFile" | "knownHostsFile",
        ] => (!text.starts_with('~')).then(|| joined(text)),
        ["trustedAuthorities"]
        | ["addons", "manifests"]
        | ["addons", "charts", "valuesFiles"]
        | ["secrets", "values", _, "file" | "sops"]
        | ["provider", "proxmox", "tls", "caFile"]
        | ["distribution", "openshift", "assets"] => Some(joined(text)),
        [
            "distribution",
            "talos",
            "patches" | "controlPlanePatches" | "workerPatches",
        ]
        | ["pools", "talos", "patches"]
        | ["pools", "nodes", "talos", "patches"] => {
            match Patch::deserialize(serde_json::Value::from(text)) {
                Ok(Patch::File(path)) => Some(format!("@{}", joined(&path))),
                _ => None,
            }
        }
        _ => None,
    }
}
