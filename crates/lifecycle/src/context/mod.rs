//! What every step of a run works with.

mod machines;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use keelwright_model::{Attachments, Cluster};
use keelwright_netplan::Lock;
use keelwright_pki::Secrets;
use keelwright_providers::{Blueprint, Connection, Needs};
use keelwright_render::Inputs;
use tokio::time::Instant;

pub(crate) use self::machines::Machine;
use crate::kube::{Credentials, Kube};
use crate::reach::{Dialer, Host, Stream};
use crate::record::Record;
use crate::wait::Waiter;
use crate::{Change, Event, Project, Result};

pub(crate) type Listener = Arc<dyn Fn(Event) + Send + Sync>;

pub(crate) struct Context {
    pub(crate) project: Project,
    pub(crate) secrets: Secrets,
    pub(crate) connection: Connection,
    pub(crate) waiter: Waiter,
    pub(crate) dialer: Dialer,
    /// Held while the bastion is set up, which the cloud and the nodes may both be waiting for.
    pub(crate) bastion_turn: tokio::sync::Mutex<()>,
    listener: Listener,
    lock: Mutex<Arc<Lock>>,
    /// Until a run begins, the lock changes in memory only: a plan writes nothing.
    writing: AtomicBool,
    credentials: OnceLock<Arc<Credentials>>,
    made: Mutex<Vec<Change>>,
}

impl Context {
    pub(crate) fn new(
        project: Project,
        secrets: Secrets,
        lock: Lock,
        connection: Connection,
        waiter: Waiter,
        listener: Listener,
    ) -> Self {
        Self {
            project,
            secrets,
            connection,
            waiter,
            dialer: Dialer::default(),
            bastion_turn: tokio::sync::Mutex::default(),
            listener,
            lock: Mutex::new(Arc::new(lock)),
            writing: AtomicBool::new(false),
            credentials: OnceLock::new(),
            made: Mutex::default(),
        }
    }

    pub(crate) fn cluster(&self) -> &Cluster {
        self.project.cluster()
    }

    pub(crate) fn attachments(&self) -> &Attachments {
        self.project.attachments()
    }

    /// The lock as it is now.
    pub(crate) fn lock(&self) -> Arc<Lock> {
        Arc::clone(&locked(&self.lock))
    }

    /// Changes the lock and, during a run, its file.
    pub(crate) fn update_lock(&self, edit: impl FnOnce(&mut Lock)) -> Result<()> {
        let mut current = locked(&self.lock);
        let mut next = Lock::clone(&current);
        edit(&mut next);
        if next != **current {
            if self.writing.load(Ordering::SeqCst) {
                self.project.store().write_lock(&next)?;
            }
            *current = Arc::new(next);
        }
        Ok(())
    }

    pub(crate) fn note_founded(&self) -> Result<()> {
        self.update_lock(|lock| lock.set_founded(self.cluster()))
    }

    /// Saves the secrets and then the lock, and keeps the lock's file current from here on.
    pub(crate) fn begin_writing(&self) -> Result<()> {
        self.project.save(&self.secrets, &self.lock())?;
        self.writing.store(true, Ordering::SeqCst);
        Ok(())
    }

    /// What the provider works from, with the lock as it is now.
    pub(crate) fn blueprint(&self, needs: Needs) -> Blueprint {
        Blueprint::new(self.cluster().clone(), Lock::clone(&self.lock()), needs)
    }

    /// Renders from the lock as it is now.
    pub(crate) fn render<T>(
        &self,
        render: impl FnOnce(Inputs<'_>) -> Result<T, keelwright_render::Error>,
    ) -> Result<T> {
        let lock = self.lock();
        render(self.project.inputs(&lock, &self.secrets))
            .map_err(|error| self.project.render_error(error))
    }

    /// A connection to a port of a machine, by whichever way the cluster is reached.
    pub(crate) async fn dial(&self, machine: &Machine, port: u16) -> Result<Stream> {
        self.dialer.dial(self, machine, port).await
    }

    /// A machine's shell, over a connection that is made once and shared.
    pub(crate) async fn host(&self, machine: &Machine) -> Result<Host> {
        self.dialer.host(self, machine).await
    }

    /// The Kubernetes API of one control plane.
    pub(crate) fn kube(&self, server: &Machine) -> Result<Kube<'_>> {
        let credentials = match self.credentials.get() {
            Some(credentials) => credentials,
            None => {
                let issued = crate::distribution::of(self.cluster())?.credentials(self)?;
                self.credentials.get_or_init(|| Arc::new(issued))
            }
        };
        Ok(Kube::new(self, server.clone(), Arc::clone(credentials)))
    }

    pub(crate) fn step(&self, text: impl Into<String>) {
        (self.listener)(Event::Step(text.into()));
    }

    pub(crate) fn warn(&self, text: impl Into<String>) {
        (self.listener)(Event::Warning(text.into()));
    }

    /// Does the work of a change, unless the run is interrupted, and reports it.
    pub(crate) async fn make(
        &self,
        change: Change,
        work: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        self.waiter.proceed()?;
        (self.listener)(Event::Started(change.clone()));
        let started = Instant::now();
        work.await
            .inspect_err(|_| (self.listener)(Event::Failed(change.clone())))?;
        (self.listener)(Event::Finished(change.clone(), started.elapsed()));
        self.record_made([change]);
        Ok(())
    }

    pub(crate) fn record_made(&self, changes: impl IntoIterator<Item = Change>) {
        let mut made = locked(&self.made);
        for change in changes {
            if !made.iter().any(|earlier| earlier.is_like(&change)) {
                made.push(change);
            }
        }
    }

    pub(crate) fn take_made(&self) -> Vec<Change> {
        std::mem::take(&mut locked(&self.made))
    }
}

/// No holder leaves these values half changed, so a poisoned lock is as good as any.
pub(crate) fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
