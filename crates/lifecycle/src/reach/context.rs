//! What every step of a run works with.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use keelwright_model::{Attachments, Cluster, WarningCode};
use keelwright_netplan::Lock;
use keelwright_pki::Secrets;
use keelwright_providers::{Blueprint, Connection, Needs};
use keelwright_render::{Inputs, Object};

use super::dialer::Dialer;
use super::{Credentials, Host, Machine, Stream};
use crate::batch::Batch;
use crate::record::Record;
use crate::wait::Waiter;
use crate::{Event, Project, Result};
use keelwright_pki::Subject;

pub(crate) type Listener = Arc<dyn Fn(Event) + Send + Sync>;
type Edit = Arc<dyn Fn(&mut Lock) + Send + Sync>;

pub(crate) struct Context {
    pub(crate) project: Project,
    pub(crate) connection: Connection,
    pub(crate) waiter: Waiter,
    pub(crate) dialer: Dialer,
    /// Held while the bastion is set up, which the cloud and the nodes may both be waiting for.
    pub(crate) bastion_turn: tokio::sync::Mutex<()>,
    listener: Listener,
    lock: Mutex<Arc<Lock>>,
    edits: Batch<Edit, ()>,
    /// What the layers above share among their steps, by its type.
    shared: Mutex<http::Extensions>,
    /// Until a run begins, the lock changes in memory only: a plan writes nothing.
    writing: AtomicBool,
    /// Both change with each phase of a rotation.
    credentials: Mutex<Option<Arc<Credentials>>>,
    secrets: Mutex<Option<Arc<Secrets>>>,
    manifests: OnceLock<Vec<Object>>,
    /// The first snapshot that this run has saved.
    pub(crate) snapshot: OnceLock<std::path::PathBuf>,
    /// The machines that were found running and that the lock has no place for.
    pub(super) strangers: Mutex<BTreeMap<String, Machine>>,
    /// Those of them that are existing machines beside the provider's own.
    pub(super) existing_strangers: Mutex<std::collections::BTreeSet<String>>,
}

impl Context {
    pub(crate) fn new(
        project: Project,
        lock: Lock,
        connection: Connection,
        waiter: Waiter,
        listener: Listener,
    ) -> Self {
        Self {
            project,
            connection,
            waiter,
            dialer: Dialer::default(),
            bastion_turn: tokio::sync::Mutex::default(),
            listener,
            lock: Mutex::new(Arc::new(lock)),
            edits: Batch::default(),
            shared: Mutex::default(),
            writing: AtomicBool::new(false),
            credentials: Mutex::default(),
            secrets: Mutex::default(),
            manifests: OnceLock::new(),
            snapshot: OnceLock::new(),
            strangers: Mutex::default(),
            existing_strangers: Mutex::default(),
        }
    }

    pub(crate) fn cluster(&self) -> &Cluster {
        self.project.cluster()
    }

    pub(crate) fn attachments(&self) -> &Attachments {
        self.project.attachments()
    }

    /// Read when first needed, so that a cluster whose secrets are lost can still be destroyed.
    pub(crate) fn secrets(&self) -> Result<Arc<Secrets>> {
        let known = locked(&self.secrets).clone();
        match known {
            Some(secrets) => Ok(secrets),
            None => self.vouch_for(self.project.secrets_for(&mut Lock::clone(&self.lock()))?),
        }
    }

    pub(crate) fn vouch_for(&self, secrets: Secrets) -> Result<Arc<Secrets>> {
        let public_key = secrets.ssh_client_key()?.public;
        self.update_lock(|lock| {
            (lock.secrets_fingerprint, lock.ssh_public_key) =
                (Some(secrets.fingerprint()), Some(public_key));
            lock.secrets_revision = secrets.revision();
        })?;
        Ok(Arc::clone(locked(&self.secrets).insert(Arc::new(secrets))))
    }

    /// Takes the secrets one phase on. Their file is written before anything relies on it.
    pub(crate) fn advance_rotation(&self, subject: Subject) -> Result<()> {
        let next = self
            .secrets()?
            .advanced(subject, std::time::SystemTime::now())?;
        self.project.save(&next, &self.lock())?;
        self.vouch_for(next)?;
        *locked(&self.credentials) = None;
        // Each machine must show that it takes the keys in use, before the next phase counts on that.
        self.dialer.disconnect();
        Ok(())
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
            if self.is_writing() {
                self.project.store().write_lock(&next)?;
            }
            *current = Arc::new(next);
        }
        Ok(())
    }

    /// The same for what is done for every node. The edits that wait are written together, and
    /// nobody sees one before it has been.
    pub(crate) async fn update_lock_together(
        &self,
        edit: impl Fn(&mut Lock) + Send + Sync + 'static,
    ) -> Result<()> {
        let write = |edits: Vec<Edit>| {
            std::future::ready(self.update_lock(|lock| edits.iter().for_each(|edit| edit(lock))))
        };
        // A write blocks every step, and takes longer the more nodes there are.
        (self.edits.ask(Arc::new(edit), write, |_, took| took * 8)).await
    }

    /// Changes what the lock has of one machine, if it has the machine.
    pub(crate) async fn update_machine(
        &self,
        name: &str,
        edit: impl Fn(&mut keelwright_netplan::Machine) + Send + Sync + 'static,
    ) -> Result<()> {
        let is_news = self.lock().machines.get(name).is_some_and(|before| {
            let mut after = before.clone();
            edit(&mut after);
            after != *before
        });
        if !is_news {
            return Ok(());
        }
        let name = name.to_owned();
        self.update_lock_together(move |lock| {
            if let Some(machine) = lock.machines.get_mut(&name) {
                edit(machine);
            }
        })
        .await
    }

    /// The session's one value of a type.
    pub(crate) fn shared<T: Default + Send + Sync + 'static>(&self) -> Arc<T> {
        Arc::clone(locked(&self.shared).get_or_insert_default())
    }

    pub(crate) fn note_founded(&self) -> Result<()> {
        self.update_lock(|lock| lock.set_founded(self.cluster()))
    }

    /// Saves the secrets and then the lock, and keeps the lock's file current from here on.
    pub(crate) fn begin_writing(&self) -> Result<()> {
        let secrets = locked(&self.secrets).clone();
        match secrets {
            Some(secrets) => self.project.save(&secrets, &self.lock())?,
            None => self.project.store().save_lock(&self.lock())?,
        }
        self.writing.store(true, Ordering::SeqCst);
        Ok(())
    }

    /// Whether a plan has been approved, and is being carried out.
    pub(crate) fn is_writing(&self) -> bool {
        self.writing.load(Ordering::SeqCst)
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
        let (secrets, lock) = (self.secrets()?, self.lock());
        render(self.project.inputs(&lock, &secrets))
            .map_err(|error| self.project.render_error(error))
    }

    /// Rendered once, since nothing that a run learns changes them.
    pub(crate) fn manifests(&self) -> Result<&[Object]> {
        if let Some(objects) = self.manifests.get() {
            return Ok(objects);
        }
        let objects = self.render(keelwright_render::manifests)?;
        Ok(self.manifests.get_or_init(|| objects))
    }

    /// A connection to a port of a machine, by whichever way the cluster is reached.
    pub(crate) async fn dial(&self, machine: &Machine, port: u16) -> Result<Stream> {
        self.dial_at(machine, self.candidate_addresses(machine).0, port)
            .await
    }

    /// The same, at one of its [`candidate_addresses`](Self::candidate_addresses).
    pub(crate) async fn dial_at(
        &self,
        machine: &Machine,
        address: IpAddr,
        port: u16,
    ) -> Result<Stream> {
        self.dialer.dial(self, machine, address, port).await
    }

    /// A machine's shell, over a connection that is made once and shared.
    pub(crate) async fn host(&self, machine: &Machine) -> Result<Host> {
        Box::pin(self.dialer.host(self, machine)).await
    }

    /// An administrator's way into the Kubernetes API.
    pub(crate) fn credentials(&self) -> Result<Arc<Credentials>> {
        let mut known = locked(&self.credentials);
        Ok(Arc::clone(match &mut *known {
            Some(credentials) => credentials,
            none => none.insert(Arc::new(Credentials::of(self)?)),
        }))
    }

    pub(crate) fn emit(&self, event: Event) {
        (self.listener)(event);
    }

    pub(crate) fn step(&self, text: impl Into<String>) {
        self.emit(Event::Step(text.into()));
    }

    pub(crate) fn warn(&self, code: WarningCode, text: impl Into<String>) {
        if !self.cluster().acknowledges(code) {
            self.emit(Event::Warning(
                code.saying(self.project.redacted(&text.into())),
            ));
        }
    }
}

/// No holder leaves these values half changed, so a poisoned lock is as good as any.
pub(crate) fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
