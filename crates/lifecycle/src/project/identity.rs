//! Whether the lock and the secrets beside a cluster file are that cluster's.

use std::path::PathBuf;

use keelwright_model::{Cluster, DistributionKind, Problem, ProviderKind, WarningCode, limits};
use keelwright_netplan::{Lock, Mismatch};

use super::{Project, Store, disk};
use crate::{Refusal, Result};

const RESET: &str = "run `keelwright sandbox reset`, which forgets that rehearsal and nothing real";

/// An error, or a warning if the lock holds only addresses and so may give way.
///
/// A file that was edited cannot be told from a copy of it, so the advice serves both.
pub(super) fn judge(store: &Store, cluster: &Cluster, lock: &Lock, mismatch: &Mismatch) -> Problem {
    let Mismatch {
        owner,
        key,
        what,
        locked,
        stated,
        ..
    } = mismatch;
    let (path, name) = (store.lock_path(), &owner.name);
    let cause = format!(
        "{} belongs to a cluster whose {what} is `{locked}`, not `{stated}`",
        path.display()
    );
    let has_keys =
        lock.secrets_fingerprint.is_some() || (store.has_secrets() && !may_be_imported(cluster));
    let files = listed(&store.files());
    let fix = if let Some(other) = namesake(store, name) {
        format!(
            "that is the cluster of {}, and files that differ only in their ending share a lock and secrets: give this file another name",
            other.display()
        )
    } else if !lock.is_built() && !has_keys {
        let fix = "nothing was built from that lock, and a new one takes its place";
        return Problem::warning(WarningCode::LockReplaced, key, cause, fix);
    } else if store.rehearsed().is_some() {
        RESET.to_owned()
    } else if lock.is_built() {
        format!(
            "{name} has been built, and cannot be renamed or moved: undo the edit, so that its {what} is `{locked}` again. \
             Only if this folder is a copy, and the original still has them, delete {files} to start a new cluster"
        )
    } else {
        format!(
            "to start a new cluster, with keys of its own, delete {files}. \
             If {name} still has anything, such as kept volumes or part of an apply, first undo the edit and run `keelwright destroy`"
        )
    };
    Problem::error(key, cause, fix)
}

/// Another cluster file with this one's stem, for the cluster of that name.
fn namesake(store: &Store, name: &str) -> Option<PathBuf> {
    let files = ["yaml", "yml", "json"].map(|ending| store.cluster_file.with_extension(ending));
    files
        .into_iter()
        .filter(|file| *file != store.cluster_file)
        .find(|file| {
            disk::read_bounded(file, limits::FILE_BYTES).is_ok_and(|bytes| {
                super::load::source(file, &bytes)
                    .value()
                    .is_ok_and(|it| it["name"] == name)
            })
        })
}

/// An import from talhelper brings secrets and no lock.
pub(crate) fn may_be_imported(cluster: &Cluster) -> bool {
    cluster.provider_kind() == ProviderKind::Existing
        && cluster.distribution_kind() == DistributionKind::Talos
}

fn listed(files: &[PathBuf]) -> String {
    let files = files.iter().map(|file| file.display().to_string());
    files.collect::<Vec<_>>().join(" and ")
}

impl Project {
    /// The advice for secrets that no lock vouches for, and that may be another cluster's.
    pub(crate) fn if_secrets_are_a_copy(&self) -> String {
        if self.store.rehearsed().is_some() {
            return RESET.to_owned();
        }
        format!(
            "if the secrets were copied from another cluster, or theirs no longer exists, delete {} to start a new one",
            listed(&self.store.files())
        )
    }

    /// For secrets that a lock is about to vouch for.
    pub(super) fn refuse_foreign_secrets(&self) -> Result<()> {
        match self.store.secrets_owner()? {
            Some(owner) if owner != self.cluster().name() => {
                let (name, otherwise) = (
                    self.cluster().name().to_owned(),
                    self.if_secrets_are_a_copy(),
                );
                Err(Refusal::CopiedSecrets {
                    owner,
                    name,
                    otherwise,
                }
                .into())
            }
            _ => Ok(()),
        }
    }
}
