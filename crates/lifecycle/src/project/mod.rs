//! A cluster file and what lies beside it. Nothing here reaches the network.

pub(crate) mod disk;
mod load;
mod outputs;
mod report;
mod store;

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use keelwright_model::{Attachments, Cluster, DistributionKind, Problem};
use keelwright_netplan::{ClusterId, Lock, Observed};
use keelwright_pki::{Profile, Secrets};

pub use self::outputs::{LockPolicy, Rendered};
pub use self::report::Report;
pub(crate) use self::store::{Exclusive, Store, stored};
use crate::record::Record;
use crate::{Error, Result};

/// A checked cluster file, with its lock and secrets.
#[derive(Debug, Clone)]
pub struct Project {
    cluster: Cluster,
    attachments: Attachments,
    warnings: Report,
    store: Store,
}

impl Project {
    /// Reads a cluster file and checks all that can be checked offline. Writes nothing.
    ///
    /// # Errors
    /// [`Error::Invalid`] with every problem, or the reason why a file cannot be read.
    pub fn open(file: impl AsRef<Path>) -> Result<Self> {
        load::open(Store::beside(file.as_ref()), None)
    }

    /// The same cluster with a lock and secrets of its own under [`work_folder`](Self::work_folder),
    /// so that a trial run touches nothing of the real one. Its addresses start as the real lock's.
    ///
    /// `installer_files` is a folder that stands in for OpenShift's, if the file's own has none.
    ///
    /// # Errors
    /// As [`open`](Self::open).
    pub fn rehearsal(&self, installer_files: Option<&Path>) -> Result<Self> {
        load::open(self.store.rehearsal(), installer_files)
    }

    /// Names the age identity file that opens encrypted secrets and backups.
    #[must_use]
    pub fn with_age_identity(mut self, file: Option<PathBuf>) -> Self {
        self.store.age_identity = file;
        self
    }

    /// The cluster that the file describes.
    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    /// What is allowed in the file but probably not meant.
    pub fn warnings(&self) -> &Report {
        &self.warnings
    }

    /// The disposable folder `.keelwright/STEM` beside the file, made if absent. Git ignores it.
    ///
    /// # Errors
    /// If it cannot be made.
    pub fn work_folder(&self) -> Result<PathBuf> {
        self.store.work_folder()
    }

    /// The folder in which a [`rehearsal`](Self::rehearsal) keeps its lock and secrets.
    pub fn rehearsal_folder(&self) -> PathBuf {
        self.store.rehearsal_folder()
    }

    /// The plain secrets file, if there is one and git would commit it.
    pub fn exposed_secrets(&self) -> Option<PathBuf> {
        self.store.exposed_secrets()
    }

    pub(crate) fn attachments(&self) -> &Attachments {
        &self.attachments
    }

    pub(crate) fn store(&self) -> &Store {
        &self.store
    }

    pub(crate) fn folder(&self) -> &Path {
        self.store.folder()
    }

    /// The error for problems that were found after the file was read.
    pub(crate) fn invalid(&self, problems: Vec<Problem>) -> Error {
        Error::Invalid(Box::new(self.report(problems)))
    }

    pub(crate) fn report(&self, problems: Vec<Problem>) -> Report {
        self.warnings.with_problems(problems)
    }

    /// The stored lock; for a rehearsal that has none yet, the real one's addresses and defaults.
    pub(crate) fn stored_lock(&self) -> Result<Option<Lock>> {
        if let Some(lock) = self.store.load_lock()? {
            return Ok(Some(lock));
        }
        let real = self
            .store
            .rehearsed()
            .map(|real| real.load_lock())
            .transpose()?
            .flatten();
        Ok(real.map(|mut lock| {
            lock.forget_cluster(Observed::default());
            lock.secrets_fingerprint = None;
            lock
        }))
    }

    /// A lock with everything in the cluster file planned, and nothing that it had moved.
    pub(crate) fn planned(&self, lock: Option<Lock>) -> Result<Lock> {
        let lock = lock.map_or_else(new_lock, Ok)?;
        keelwright_netplan::plan(&self.cluster, &lock)
            .map_err(|error| self.invalid(error.into_problems()))
    }

    /// The cluster's secrets. New ones are made only for a lock that has never known any.
    pub(crate) fn secrets_for(&self, lock: &mut Lock) -> Result<Secrets> {
        let profile = match self.cluster.distribution_kind() {
            DistributionKind::K3s => Profile::K3s,
            DistributionKind::Kubeadm => Profile::Kubeadm,
            DistributionKind::Talos => Profile::Talos,
            _ => Profile::SshOnly,
        };
        let restore = "put the cluster's own secrets file back; only if the cluster no longer exists, delete the lock to start afresh";
        let secrets = match (self.store.load_secrets()?, &lock.secrets_fingerprint) {
            (Some(secrets), Some(known)) if secrets.fingerprint() != *known => {
                return Err(Error::refused(
                    "the secrets file is not the one that this cluster was built with",
                    restore,
                ));
            }
            (Some(secrets), _) => secrets,
            (None, Some(_)) => {
                let path = self.store.secrets_path(self.cluster.recipients());
                return Err(Error::refused(
                    format!(
                        "{} is missing, and the lock says that the cluster has secrets",
                        path.display()
                    ),
                    restore,
                ));
            }
            (None, None) => Secrets::generate(profile, SystemTime::now())?,
        };
        if secrets.profile() != profile {
            return Err(Error::refused(
                format!(
                    "the secrets are for {}, and the cluster file now names {profile}",
                    secrets.profile()
                ),
                "a cluster cannot change its distribution: undo the edit, or destroy it first and delete its lock and secrets",
            ));
        }
        lock.secrets_fingerprint = Some(secrets.fingerprint());
        Ok(secrets)
    }

    /// The secrets go first: a lock must never vouch for secrets that were not saved.
    pub(crate) fn save(&self, secrets: &Secrets, lock: &Lock) -> Result<()> {
        self.store
            .save_secrets(secrets, self.cluster.recipients())?;
        self.store.save_lock(lock)
    }
}

fn new_lock() -> Result<Lock> {
    let mut id = [0; 8];
    let random = rustls::crypto::aws_lc_rs::default_provider().secure_random;
    random
        .fill(&mut id)
        .map_err(|_| Error::unexpected("the cluster's id", "the system has no randomness"))?;
    Ok(Lock::new(ClusterId::from_bytes(id)))
}
