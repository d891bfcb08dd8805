//! What every step of a run works with.

use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use keelwright_model::{Attachments, Cluster, Stage};
use keelwright_netplan::{Lock, MachineRole};
use keelwright_pki::Secrets;
use keelwright_providers::Connection;
use keelwright_render::Inputs;
use tokio::time::Instant;

use crate::kube::{Credentials, Kube};
use crate::reach::{Dialer, Host, Stream};
use crate::record::Record;
use crate::wait::Waiter;
use crate::{Change, Error, Event, Project, Result};

pub(crate) type Listener = Arc<dyn Fn(Event) + Send + Sync>;

/// A node or a dedicated bastion, whether or not the cluster file still has it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Machine {
    pub(crate) name: String,
    /// Its planned address on the primary network.
    pub(crate) address: IpAddr,
    pub(crate) role: MachineRole,
}

impl Machine {
    pub(crate) fn is_control_plane(&self) -> bool {
        self.role == MachineRole::ControlPlane
    }

    pub(crate) fn stage(&self) -> Stage {
        match self.role {
            MachineRole::ControlPlane => Stage::ControlPlane,
            MachineRole::Worker => Stage::Workers,
            _ => Stage::Network,
        }
    }
}

pub(crate) struct Context {
    pub(crate) project: Project,
    pub(crate) secrets: Secrets,
    pub(crate) connection: Connection,
    pub(crate) waiter: Waiter,
    pub(crate) dialer: Dialer,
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
                self.project.store().save_lock(&next)?;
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

    /// Renders from the lock as it is now.
    pub(crate) fn render<T>(
        &self,
        render: impl FnOnce(Inputs<'_>) -> Result<T, keelwright_render::Error>,
    ) -> Result<T> {
        let lock = self.lock();
        render(self.project.inputs(&lock, &self.secrets))
            .map_err(|error| self.project.render_error(error))
    }

    /// A node or the dedicated bastion.
    pub(crate) fn machine(&self, name: &str) -> Result<Machine> {
        let lock = self.lock();
        let found = lock.machines.get(name).and_then(|machine| {
            let addresses = match machine.role {
                MachineRole::Bastion => lock.addresses.bastion(),
                _ => lock.addresses.node(name),
            };
            Some(Machine {
                name: name.to_owned(),
                address: *addresses.first()?,
                role: machine.role,
            })
        });
        found.ok_or_else(|| {
            Error::refused(
                format!("the cluster has no node named `{name}`"),
                "`keelwright addresses` lists the nodes",
            )
        })
    }

    /// The nodes of the cluster file in its order, then those that have left it but may still run.
    pub(crate) fn nodes(&self) -> Vec<Machine> {
        let lock = self.lock();
        let retired = lock
            .machines
            .iter()
            .filter(|(_, machine)| machine.retired)
            .map(|(name, _)| name);
        let names = self
            .cluster()
            .nodes()
            .iter()
            .map(|node| &node.name)
            .chain(retired);
        let machines = names.filter_map(|name| self.machine(name).ok());
        machines
            .filter(|machine| {
                matches!(
                    machine.role,
                    MachineRole::ControlPlane | MachineRole::Worker
                )
            })
            .collect()
    }

    pub(crate) fn control_planes(&self) -> Vec<Machine> {
        self.nodes()
            .into_iter()
            .filter(Machine::is_control_plane)
            .collect()
    }

    /// The dedicated bastion, if the cluster file has one.
    pub(crate) fn bastion(&self) -> Option<Machine> {
        self.cluster()
            .dedicated_bastion()
            .and_then(|_| self.machine(&self.cluster().bastion_name()).ok())
    }

    pub(crate) fn is_retired(&self, machine: &Machine) -> bool {
        self.cluster().node(&machine.name).is_none()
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
            if !made.iter().any(|earlier| {
                (earlier.action, &earlier.kind, &earlier.name)
                    == (change.action, &change.kind, &change.name)
            }) {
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
