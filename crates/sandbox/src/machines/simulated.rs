//! The back end whose machines are simulated in this process.

use std::collections::HashMap;
use std::net::IpAddr;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};
use std::{fmt, io};

use async_trait::async_trait;
use rustls::ServerConfig;
use serde_json::Value;
use tokio::io::DuplexStream;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::guest::{ApiServer, Guest, Health, Service};
use super::journal::Journal;
use super::network::Origin;
use super::state::State;
use super::tls::Serving;
use super::tls::{Clients, is_trusted};
use super::{Backend, Machine, Stream, Violation, World, kube, linux, talos};
use crate::table;

const PIPE_CAPACITY: usize = 64 * 1024;

/// Simulated machines. Clones share them.
#[derive(Clone)]
pub struct Simulated(Arc<Mutex<Shared>>);

struct Shared {
    state: State,
    journal: Journal,
    /// By the ids of their machines.
    connections: HashMap<String, Vec<Arc<Link>>>,
    tls: HashMap<Serving, Arc<ServerConfig>>,
}

/// What an open connection is tied to.
struct Link {
    machine: String,
    service: Service,
    instance: String,
    broken: CancellationToken,
}

/// A server's handle on the machine that a connection arrived at.
#[derive(Clone)]
pub(super) struct Connection {
    pub(super) machines: Simulated,
    link: Arc<Link>,
}

impl Simulated {
    /// Opens the machines kept in `dir`. A boot or a service start takes `delay`.
    pub fn open(dir: &Path, delay: Duration) -> io::Result<Self> {
        let (journal, mut state) = Journal::open(dir)?;
        state.delay = milliseconds(delay);
        let shared = Shared {
            state,
            journal,
            connections: HashMap::new(),
            tls: HashMap::new(),
        };
        let machines = Self(Arc::new(Mutex::new(shared)));
        machines.step(State::settle)?;
        Ok(machines)
    }

    /// Makes the machine with this name sick, or well again. Nobody is blamed for what follows.
    pub fn set_health(&self, name: &str, health: Health) -> io::Result<()> {
        self.step(|state| {
            let id = id_of(state, name)?;
            if let Some(guest) = state.guests.get_mut(&id) {
                guest.health = health;
            }
            state.watch_quorum(name, true);
            Ok(())
        })?
    }

    /// Keeps every kubelet of these versions from becoming Ready, as a bad release would.
    pub fn spoil_versions(&self, versions: &[&str]) -> io::Result<()> {
        self.step(|state| {
            state.site.spoiled_versions = versions
                .iter()
                .map(|version| (*version).to_owned())
                .collect();
            state.site_changed = true;
        })
    }

    /// Has the k3s server of this name stay a learner when it joins etcd.
    pub fn stall_learner(&self, name: &str) -> io::Result<()> {
        self.step(|state| {
            state.site.stalled_learners.insert(name.to_owned());
            state.site_changed = true;
        })
    }

    /// Has `kubeadm join` on the machine with this name lose its API server so many `times`, after
    /// its kubelet has started.
    pub fn interrupt_joins(&self, name: &str, times: u32) -> io::Result<()> {
        self.step(|state| {
            state.site.interrupted_joins.insert(name.to_owned(), times);
            state.site_changed = true;
        })
    }

    /// Gives the booted Talos machine with this name these disks, beside its data volumes.
    pub fn set_drives(&self, name: &str, drives: Vec<talos::Drive>) -> io::Result<()> {
        self.with_talos(name, |talos| talos.drives = Some(drives))
    }

    /// Has the Talos machine with this name be one that booted this platform's image.
    pub fn set_platform(&self, name: &str, platform: &str) -> io::Result<()> {
        self.with_talos(name, |talos| platform.clone_into(&mut talos.platform))
    }

    /// Has the LAN's DHCP server keep this address for the Talos machine with this name.
    pub fn reserve_lease(&self, name: &str, address: IpAddr) -> io::Result<()> {
        self.step(|state| {
            let id = id_of(state, name)?;
            state
                .guests
                .get_mut(&id)
                .into_iter()
                .for_each(|guest| guest.lease = Some(address));
            Ok(())
        })?
    }

    /// Does `talosctl apply-config` on the Talos machine with this name.
    pub fn apply_config(&self, name: &str, config: &str) -> io::Result<()> {
        self.step(|state| {
            talos::apply_config(state, &id_of(state, name)?, config).map_err(io::Error::other)
        })?
    }

    /// Does `talosctl bootstrap` on it.
    pub fn bootstrap(&self, name: &str) -> io::Result<()> {
        self.step(|state| talos::bootstrap(state, &id_of(state, name)?).map_err(io::Error::other))?
    }

    /// Has someone try a configuration on the Talos machine with this name.
    pub fn begin_try_mode(&self, name: &str) -> io::Result<()> {
        self.with_talos(name, |talos| talos.on_trial = true)
    }

    /// Whether that configuration would still be taken back.
    pub fn is_in_try_mode(&self, name: &str) -> io::Result<bool> {
        self.with_talos(name, |talos| talos.on_trial)
    }

    fn with_talos<T>(&self, name: &str, act: impl FnOnce(&mut talos::Talos) -> T) -> io::Result<T> {
        self.step(|state| {
            let id = id_of(state, name)?;
            let talos = state.guests.get_mut(&id).and_then(Guest::talos_mut);
            let talos = talos.ok_or_else(|| io::Error::other(format!("{name} runs no Talos")))?;
            Ok(act(talos))
        })?
    }

    /// The size in bytes of each file system that the Talos machine with this name has mounted.
    pub fn user_volumes(&self, name: &str) -> io::Result<Vec<(String, u64)>> {
        self.step(|state| {
            let talos = state
                .guests
                .get(&id_of(state, name)?)
                .and_then(Guest::talos);
            let mounts = talos.into_iter().flat_map(|talos| &talos.mounts);
            Ok(mounts.map(|(name, it)| (name.clone(), it.size)).collect())
        })?
    }

    /// A text that changes whenever the machine with this name reboots, or stops or replaces a service of Kubernetes.
    pub fn incarnation(&self, name: &str) -> io::Result<String> {
        self.step(|state| {
            let guest = state
                .guests
                .get(&id_of(state, name)?)
                .ok_or(io::ErrorKind::NotFound)?;
            let stops = guest.linux().map(|it| it.stops());
            let api = guest.running.api.as_ref().map(|it| &it.instance);
            Ok(format!(
                "{} {stops:?} {api:?} {:?}",
                guest.boot_id, guest.running.pods
            ))
        })?
    }

    /// The kernel arguments that the Talos machine with this name was last installed with.
    pub fn kernel_arguments(&self, name: &str) -> io::Result<Vec<String>> {
        self.step(|state| {
            let talos = state
                .guests
                .get(&id_of(state, name)?)
                .and_then(Guest::talos);
            Ok(talos
                .map(|it| it.kernel_arguments.clone())
                .unwrap_or_default())
        })?
    }

    /// The kubelets and API servers that would now refuse each other's certificates.
    pub fn distrust(&self) -> io::Result<Vec<String>> {
        self.step(|state| {
            let mut found = Vec::new();
            for guest in state.guests.values() {
                let Some((kubelet, (roots, own))) = guest
                    .running
                    .kubelet
                    .as_ref()
                    .zip(guest.running.credentials.as_ref())
                else {
                    continue;
                };
                for (server, api) in state.servers().filter_map(|it| {
                    Some((it, it.api().filter(|it| it.cluster == kubelet.cluster)?))
                }) {
                    let Clients::Optional(accepted) = &api.tls.clients else {
                        continue;
                    };
                    if !is_trusted(&api.tls.authority.certificate, roots)
                        || own.as_ref().is_some_and(|it| !is_trusted(it, accepted))
                    {
                        found.push(format!("{} and {}", kubelet.name, server.spec.name));
                    }
                }
            }
            found
        })
    }

    /// The addresses of etcd's members, in every cluster.
    pub fn etcd_members(&self) -> Vec<IpAddr> {
        let shared = self.lock();
        let members = shared.state.clusters.values().flat_map(|it| &it.members);
        members.map(|member| member.address).collect()
    }

    /// Grows with every change on a machine.
    pub fn revision(&self) -> u64 {
        self.lock().state.guests.revision()
    }

    /// Runs a command line as root on the Linux machine with this name, and returns its output.
    pub fn run(&self, name: &str, command: &str) -> io::Result<String> {
        let outcome = self.step(|state| {
            id_of(state, name).map(|id| linux::execute(state, &id, "root", command, Vec::new()))
        })??;
        match outcome.status {
            0 => Ok(String::from_utf8_lossy(&outcome.stdout).into_owned()),
            status => Err(io::Error::other(format!(
                "exit status {status}: {}",
                outcome.stderr
            ))),
        }
    }

    /// Calls the Kubernetes API of a cluster that has a quorum as its administrator, and returns
    /// the HTTP status and the reply. `PATCH` takes a merge patch.
    pub fn kubernetes(&self, method: &str, path: &str, body: &Value) -> io::Result<(u16, Value)> {
        self.step(|state| {
            let works = |server: &&ApiServer| state.has_quorum(&server.cluster);
            let server = state.servers().filter_map(Guest::api).find(works).cloned();
            let server = server.ok_or_else(|| io::Error::other("no cluster has a quorum"))?;
            let request = kube::Request::as_administrator(method, path, body);
            let reply = kube::answer(state, &server, &request);
            Ok((reply.status, reply.body))
        })?
    }

    /// Whether a machine has given itself this address, as VMs on a switched network do.
    pub(crate) fn is_self_assigned(&self, address: IpAddr) -> bool {
        let shared = self.lock();
        let mut guests = shared.state.guests.values();
        guests.any(|guest| {
            let mut links = guest.spec.interfaces.iter();
            links.all(|it| it.addresses.is_empty()) && guest.addresses().contains(&address)
        })
    }

    pub(crate) fn autoscaler(&self) -> Option<kube::Started> {
        self.lock()
            .state
            .objects
            .values()
            .find_map(kube::Started::find)
    }

    /// Takes one step at the present time, lets its consequences unfold and stores them.
    pub(super) fn step<T>(&self, act: impl FnOnce(&mut State) -> T) -> io::Result<T> {
        let Shared {
            state,
            journal,
            connections,
            ..
        } = &mut *self.lock();
        state.now = milliseconds(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
        let (stored, since) = (state.revision(), table::present());
        if state.is_overdue() {
            state.settle();
        }
        let settled = state.revision();
        let result = act(state);
        if state.revision() != settled {
            state.settle();
        }
        if state.revision() != stored {
            for id in state.guests.changed(since) {
                if let Some(links) = connections.get_mut(id) {
                    links.retain(|link| link.holds(state));
                }
            }
            journal.commit(state)?;
        }
        Ok(result)
    }

    /// Opens a connection and starts the server at its far end.
    pub(super) fn dial(
        &self,
        origin: Origin<'_>,
        host: &str,
        port: u16,
    ) -> io::Result<DuplexStream> {
        let link = self.step(|state| {
            let (guest, port) = state.route(origin, host, port)?;
            Link::new(guest, port).ok_or_else(|| io::Error::from(io::ErrorKind::ConnectionRefused))
        })??;
        let link = Arc::new(link);
        {
            let mut shared = self.lock();
            let links = shared.connections.entry(link.machine.clone()).or_default();
            links.retain(|link| Arc::strong_count(link) > 1);
            links.push(Arc::clone(&link));
        }
        let (near, far) = tokio::io::duplex(PIPE_CAPACITY);
        let connection = Connection {
            machines: self.clone(),
            link,
        };
        // A server that fails drops its end, which is all that a client would see of a real one.
        match connection.link.service {
            Service::Ssh => tokio::spawn(linux::serve_ssh(connection, far)),
            Service::Kubernetes => tokio::spawn(kube::serve(connection, far)),
            Service::Talos => tokio::spawn(talos::serve(connection, far)),
            Service::MachineConfig => return Err(io::ErrorKind::Unsupported.into()),
        };
        Ok(near)
    }

    fn lock(&self) -> MutexGuard<'_, Shared> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Link {
    fn new(guest: &Guest, port: u16) -> Option<Self> {
        let service = guest.listener(port)?;
        let instance = guest.instance(service)?.to_owned();
        Some(Self {
            machine: guest.spec.id.clone(),
            service,
            instance,
            broken: CancellationToken::new(),
        })
    }

    /// Whether the process at the far end is still the same. If not, the connection breaks.
    fn holds(&self, state: &State) -> bool {
        let instance = state
            .guests
            .get(&self.machine)
            .and_then(|guest| guest.instance(self.service));
        if instance != Some(&self.instance) {
            self.broken.cancel();
        }
        !self.broken.is_cancelled()
    }
}

impl Connection {
    pub(super) fn machine(&self) -> &str {
        &self.link.machine
    }

    /// Takes a step on this connection's machine, given by its id.
    pub(super) fn step<T>(&self, act: impl FnOnce(&mut State, &str) -> T) -> io::Result<T> {
        let result = self
            .machines
            .step(|state| self.link.holds(state).then(|| act(state, self.machine())))?;
        result.ok_or_else(|| io::ErrorKind::ConnectionReset.into())
    }

    /// Completes when the machine or the service has stopped.
    pub(super) async fn broken(&self) {
        self.link.broken.cancelled().await;
    }

    pub(super) fn acceptor(&self, serving: Serving, protocol: &str) -> io::Result<TlsAcceptor> {
        let known = self.machines.lock().tls.get(&serving).cloned();
        let config = match known {
            Some(config) => config,
            None => Arc::new(serving.config(protocol)?),
        };
        self.machines
            .lock()
            .tls
            .insert(serving, Arc::clone(&config));
        Ok(config.into())
    }
}

#[async_trait]
impl Backend for Simulated {
    async fn reconcile(&self, world: &World) -> io::Result<()> {
        self.step(|state| state.reconcile(world))
    }

    async fn update(&self, world: &World, changed: &[Machine], gone: &[String]) -> io::Result<()> {
        self.step(|state| state.update(world, changed, gone))
    }

    async fn connect(&self, host: &str, port: u16) -> io::Result<Box<dyn Stream>> {
        Ok(Box::new(self.dial(Origin::Operator, host, port)?))
    }

    fn written_image(&self, machine_id: &str) -> Option<String> {
        self.lock()
            .state
            .guests
            .get(machine_id)?
            .written_image
            .clone()
    }

    fn has_powered_off(&self, machine_id: &str) -> bool {
        let shared = self.lock();
        let guest = shared.state.guests.get(machine_id);
        guest.is_some_and(|guest| guest.spec.running && guest.power == super::guest::Power::Off)
    }

    fn expect_loss(&self, machine_id: &str) {
        // Stored with the next step, which is the loss itself.
        if let Some(guest) = self.lock().state.guests.get_mut(machine_id) {
            guest.doomed = true;
        }
    }

    fn violations(&self) -> Vec<Violation> {
        let shared = self.lock();
        shared
            .state
            .findings
            .values()
            .map(|finding| finding.violation.clone())
            .collect()
    }
}

impl fmt::Debug for Simulated {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Simulated").finish_non_exhaustive()
    }
}

fn id_of(state: &State, name: &str) -> io::Result<String> {
    let guest = state.guests.values().find(|guest| guest.spec.name == name);
    let missing = || {
        io::Error::new(
            io::ErrorKind::NotFound,
            format!("no machine is named {name}"),
        )
    };
    guest.map(|guest| guest.spec.id.clone()).ok_or_else(missing)
}

fn milliseconds(duration: Duration) -> u64 {
    u64::from(u32::try_from(duration.as_secs()).unwrap_or(u32::MAX)) * 1000
        + u64::from(duration.subsec_millis())
}
