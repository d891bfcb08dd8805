//! A cluster file and what lies beside it. Nothing here reaches the network.

mod addresses;
mod adopted;
mod age_identity;
mod backup;
pub(crate) mod disk;
mod exclusive;
mod identity;
mod kubeconfig;
mod load;
mod output_folder;
mod outputs;
mod secret_values;
mod secrets;
mod store;

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use keelwright_model::{Attachments, Cluster, OutsideSettings, Problem, Source};
use keelwright_netplan::Lock;
use keelwright_render::Checked;

pub use self::addresses::LockPolicy;
pub(crate) use self::addresses::new_lock;
use self::addresses::{Found, Planned};
use self::age_identity::AgeIdentity;
pub use self::backup::Backup;
pub(crate) use self::backup::signature;
pub(crate) use self::exclusive::{CheckoutLock, held_by};
pub(crate) use self::identity::may_be_imported;
pub use self::kubeconfig::Grant;
pub use self::outputs::Rendered;
pub(crate) use self::store::{Store, stored};
use crate::{Error, Report, Result};

/// A checked cluster file, with its lock and secrets.
#[derive(Debug, Clone)]
pub struct Project {
    checked: Checked,
    warnings: Report,
    store: Store,
    read: load::Read,
    /// Checking the file took a plan, which holds until the lock file changes.
    opened_with: Arc<Planned>,
    secret_values: Arc<OnceLock<secret_values::Read>>,
    /// Of an adopted cluster, what the file alone says.
    stated: Option<Cluster>,
    /// Adopted settings that are not on disk yet.
    unsaved: Option<serde_json::Value>,
}

impl Project {
    /// Reads a cluster file and checks all that can be checked offline. Writes nothing.
    ///
    /// # Errors
    /// [`Error::Invalid`] with every problem, or the reason why a file cannot be read.
    pub fn open(file: impl AsRef<Path>) -> Result<Self> {
        load::open(Store::beside(file.as_ref()), Source::cluster, None)
    }

    /// The same for a file that names the outside provider with these settings.
    ///
    /// # Errors
    /// As [`open`](Self::open).
    pub fn open_with<S: OutsideSettings>(file: impl AsRef<Path>) -> Result<Self> {
        load::open(
            Store::beside(file.as_ref()),
            Source::cluster_with::<S>,
            None,
        )
    }

    /// The same cluster with a lock and secrets of its own under [`work_folder`](Self::work_folder),
    /// so that a trial run touches nothing of the real one. Its addresses start as the real lock's.
    ///
    /// `installer_files` is a folder that stands in for OpenShift's, if the file's own has none.
    ///
    /// # Errors
    /// As [`open`](Self::open).
    pub fn rehearsal(&self, installer_files: Option<&Path>) -> Result<Self> {
        load::open(self.store.rehearsal(), self.read, installer_files)
    }

    /// Call this before building for real: example ranges pass [`open`](Self::open), for rehearsals.
    ///
    /// # Errors
    /// If `access.allow` holds nothing else, so that nobody could reach the cluster.
    pub fn ensure_reachable(&self) -> Result<()> {
        if !self.cluster().admits_nobody() {
            return Ok(());
        }
        Err(self.invalid(vec![Problem::error(
            "access.allow",
            "these ranges are set aside for documentation, so nobody could reach the cluster",
            "list the addresses that you work from",
        )]))
    }

    /// Names the age identity file that opens encrypted secrets and backups.
    #[must_use]
    pub fn with_age_identity(mut self, file: Option<PathBuf>) -> Self {
        self.store.age_identity = file.map(AgeIdentity::in_file);
        self
    }

    /// Gives the age identity itself, as its file would hold it.
    #[must_use]
    pub fn with_age_key(mut self, key: String) -> Self {
        self.store.age_identity = Some(AgeIdentity::of(key));
        self
    }

    /// The cluster that the file describes.
    pub fn cluster(&self) -> &Cluster {
        self.checked.cluster()
    }

    /// The cluster file with those that it extends merged in, and its references as they are.
    ///
    /// # Errors
    /// If it cannot be written as YAML.
    pub fn merged(&self) -> Result<String> {
        serde_saphyr::to_string(self.cluster().spec())
            .map_err(|it| Error::unexpected("the cluster file", it))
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
        self.checked.attachments()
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

    pub(crate) fn report(&self, mut problems: Vec<Problem>) -> Report {
        problems.retain(|it| self.cluster().heeds(it));
        self.warnings.with_problems(problems)
    }

    /// The stored lock; for a rehearsal that has none yet, the real one's addresses and defaults.
    pub(crate) fn stored_lock(&self) -> Result<Option<Lock>> {
        Ok(Found::read(&self.store, self.cluster(), &self.warnings)?.lock)
    }

    /// A lock with everything in the cluster file planned, and nothing moved that is in use.
    pub(crate) fn planned(&self, lock: Option<Lock>) -> Result<Lock> {
        keelwright_netplan::revise(self.cluster(), &lock.map_or_else(new_lock, Ok)?)
            .map(|(lock, _warned_of_by_open)| lock)
            .map_err(|error| self.invalid(error.into_problems()))
    }
}
