//! A project's address plan, and when it goes into the lock file.

use std::sync::Arc;

use keelwright_model::{Cluster, DistributionKind, Problem};
use keelwright_netplan::{ClusterId, Identity, Lock, Observed};

use super::{Project, Store, disk, identity, may_be_imported};
use crate::record::Record;
use crate::{Error, Refusal, Report, Result};

/// What planning addresses may do to the lock.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum LockPolicy {
    /// Record what is new.
    Update,
    /// Record what is new, and free the retired addresses of machines that are gone.
    Release,
    /// Fail if the lock would have to change.
    Locked,
    /// Leave the lock as it is.
    ReadOnly,
}

/// What a store held when it was read.
#[derive(Debug)]
pub(super) struct Found {
    /// Its lock file.
    bytes: Option<Vec<u8>>,
    /// That lock; for a rehearsal that has none yet, the real one's addresses and defaults.
    pub(super) lock: Option<Lock>,
    /// The warning that the file holds another cluster's addresses, and will be replaced.
    pub(super) disowned: Option<Problem>,
}

/// The lock that the cluster file needs, and what it was planned from.
#[derive(Debug)]
pub(super) struct Planned {
    pub(super) found: Found,
    pub(super) lock: Arc<Lock>,
}

impl Found {
    /// Refuses another cluster's lock, at its place in `report`'s file.
    pub(super) fn read(store: &Store, cluster: &Cluster, report: &Report) -> Result<Self> {
        let bytes = store.lock_bytes()?;
        let mut lock = (bytes.as_ref().map(|bytes| store.parse_lock(bytes))).transpose()?;
        let mut disowned = None;
        if let Some(stored) = &mut lock
            && let Some(mismatch) = stored.mismatch(cluster)
        {
            let problem = identity::judge(store, cluster, stored, &mismatch);
            if problem.is_error() {
                return Err(Error::Invalid(Box::new(
                    report.with_problems(vec![problem]),
                )));
            }
            disowned = Some(problem);
            // The same machines in another place can keep their addresses, but not their mark.
            let (owner, own) = (mismatch.owner, Identity::of(cluster));
            (stored.id, stored.identity) = (new_lock()?.id, None);
            lock = lock.filter(|_| (owner.name, owner.provider) == (own.name, own.provider));
        }
        if let (None, Some(real)) = (&lock, store.rehearsed()) {
            lock = Self::read(&real, cluster, report)?.lock.map(|mut lock| {
                lock.forget_cluster(Observed::default());
                (lock.secrets_fingerprint, lock.ssh_public_key) = (None, None);
                lock.secrets_revision = 0;
                lock
            });
        }
        Ok(Self {
            bytes,
            lock,
            disowned,
        })
    }

    fn is(&self, lock: &Lock) -> bool {
        self.disowned.is_none() && self.lock.as_ref().is_some_and(|it| it.stands_for(lock))
    }
}

impl Project {
    /// Plans the cluster's addresses, moving none that is in use.
    ///
    /// # Errors
    /// If the lock cannot be read or written, or the policy forbids the change that it needs.
    pub fn addresses(&self, policy: LockPolicy) -> Result<Arc<Lock>> {
        let writes =
            matches!(policy, LockPolicy::Update | LockPolicy::Release) && !self.awaits_installer();
        let _exclusive = writes.then(|| self.store.exclusive()).transpose()?;
        let planned = if writes {
            self.plan_for_writing()?
        } else {
            self.plan()?
        };
        let (found, mut lock) = (&planned.found, Arc::clone(&planned.lock));
        match policy {
            LockPolicy::Locked if !found.is(&lock) => {
                return Err(Refusal::Locked {
                    path: self.store.lock_path(),
                }
                .into());
            }
            LockPolicy::Release => {
                let running = &planned.lock.observed.machines;
                let is_gone = |name: &str| running.get(name).is_none_or(|it| it.id.is_none());
                Arc::make_mut(&mut lock).release(is_gone);
            }
            _ => {}
        }
        if writes && !(found.bytes.is_some() && found.is(&lock)) {
            self.store.write_lock(&lock)?;
        }
        Ok(lock)
    }

    /// The plan for the lock file as it is now: another run may have changed it since `open`.
    fn plan(&self) -> Result<Arc<Planned>> {
        if self.store.lock_bytes()? == self.opened_with.found.bytes {
            return Ok(Arc::clone(&self.opened_with));
        }
        let found = Found::read(&self.store, self.cluster(), &self.warnings)?;
        let lock = Arc::new(self.planned(found.lock.clone())?);
        Ok(Arc::new(Planned { found, lock }))
    }

    /// Secrets with no lock mean a lost lock, and a new one would disown the running cluster.
    pub(super) fn plan_for_writing(&self) -> Result<Arc<Planned>> {
        let planned = self.plan()?;
        if planned.found.lock.is_none()
            && self.store.has_secrets()
            && !may_be_imported(self.cluster())
        {
            // A link that leads nowhere is no secrets file to advise on.
            for file in self.store.files().iter().filter(|file| !file.is_dir()) {
                disk::followed(file)?;
            }
            let (path, otherwise) = (self.store.lock_path(), self.if_secrets_are_a_copy());
            return Err(Refusal::LockMissing { path, otherwise }.into());
        }
        Ok(planned)
    }

    /// Without the installer's files, names and ranges are guesses that no lock should keep.
    pub(super) fn awaits_installer(&self) -> bool {
        self.cluster().distribution_kind() == DistributionKind::OpenShift
            && self.cluster().installation().is_none()
    }
}

pub(crate) fn new_lock() -> Result<Lock> {
    let mut id = [0; 8];
    getrandom::fill(&mut id)
        .map_err(|_| Error::unexpected("the cluster's id", "the system has no randomness"))?;
    Ok(Lock::new(ClusterId::from_bytes(id)))
}
