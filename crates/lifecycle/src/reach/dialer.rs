//! Connecting to machines: direct, or through a bastion or jump hosts. While the access path changes,
//! by either way.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::net::IpAddr;
use std::sync::{Arc, Mutex, OnceLock};

use futures::FutureExt;
use futures::future::{BoxFuture, select_ok};
use keelwright_model::{API_PORT, ExistingBastion};
use keelwright_netplan::{Login, MachineRole, Route};

use super::ssh::Ssh;
use super::ssh_config::{SshConfig, Target};
use super::{Context, Host, Machine, Stream, locked, login, operator, tcp};
use crate::{Error, Refusal, Result};

const RELAY: &str = "the bastion";
/// sshd has a file open for each connection that it forwards, and usually 1,024 for each login.
const NODES_PER_RELAY_LOGIN: usize = 256;

type Slot = Arc<tokio::sync::Mutex<Option<Arc<Ssh>>>>;

/// Keeps one SSH connection per machine, and one or a few per relay.
#[derive(Default)]
pub(crate) struct Dialer {
    connections: Mutex<BTreeMap<String, Slot>>,
    /// The way that worked last, so that a dead one is waited for only once.
    route: Mutex<Option<Route>>,
    /// What each machine has accepted.
    logins: Mutex<BTreeMap<String, Login>>,
    ssh_config: OnceLock<SshConfig>,
}

impl Dialer {
    /// Read when first needed, which a cluster of our own machines never does.
    pub(super) fn ssh_config(&self, cx: &Context) -> Result<&SshConfig> {
        if let Some(config) = self.ssh_config.get() {
            return Ok(config);
        }
        let read = SshConfig::read(&cx.connection)?;
        Ok(self.ssh_config.get_or_init(|| read))
    }

    /// `private` is the machine's address on its own network, or what stands for it.
    pub(crate) async fn dial(
        &self,
        cx: &Context,
        machine: &Machine,
        private: IpAddr,
        port: u16,
    ) -> Result<Stream> {
        let mut routes = cx.routes();
        let last = locked(&self.route).clone();
        routes.sort_by_key(|route| Some(route) != last.as_ref());
        let mut failure = None;
        for route in routes {
            match self.dial_by(cx, &route, machine, private, port).await {
                Ok(stream) => {
                    *locked(&self.route) = Some(route);
                    return Ok(stream);
                }
                Err(error) => failure = failure.filter(Error::is_transient).or(Some(error)),
            }
        }
        Err(failure.unwrap_or_else(|| Error::unreachable(&machine.name, "there is no way in")))
    }

    async fn dial_by(
        &self,
        cx: &Context,
        route: &Route,
        machine: &Machine,
        private: IpAddr,
        port: u16,
    ) -> Result<Stream> {
        let open = match route {
            Route::Private => {
                return match operator::machine_target(cx, machine, &cx.wanted_login(machine))? {
                    Some(target) => self.dial_target(cx, &machine.name, &target, port).await,
                    None => direct(cx, &machine.name, private, port).await,
                };
            }
            Route::Public if !cx.owns(&machine.name) => {
                return direct(cx, &machine.name, private, port).await;
            }
            Route::Public => {
                // Control planes with no public address of their own are known by their API alone.
                let front = cx.lock().observed.api_addresses.first().copied();
                let front = front.filter(|_| port == API_PORT);
                let address = public_address(cx, machine).or_else(|error| front.ok_or(error))?;
                return direct(cx, &machine.name, address, port).await;
            }
            Route::Dedicated if machine.role == MachineRole::Bastion => {
                return direct(cx, &machine.name, outer_address(cx, machine)?, port).await;
            }
            Route::Dedicated => {
                self.open_relay(cx, Vec::from_iter(cx.machine(&cx.cluster().bastion_name())))
            }
            Route::Existing(bastion) => self.open_existing_bastion(cx, bastion).boxed(),
            Route::ControlPlane => async { self.open_relay(cx, cx.control_planes()).await }.boxed(),
        };
        // No machine can have a name with a space.
        let relay = self
            .shared(&format!("by {route:?} {}", lane(cx, &machine.name)), open)
            .await?;
        let forwarded = relay.forward(&private.to_string(), port).await;
        forwarded.map_err(|error| {
            let cause = error.cause();
            let cause = format!("no way through the bastion to port {port}: {cause}");
            Error::unreachable(&machine.name, cause)
        })
    }

    /// Dials a port of a host the way that the operator's `ssh` gets there.
    fn dial_target<'a>(
        &'a self,
        cx: &'a Context,
        name: &'a str,
        target: &'a Target,
        port: u16,
    ) -> BoxFuture<'a, Result<Stream>> {
        let Some(jump) = &target.jump else {
            return direct(cx, name, &target.host, port).boxed();
        };
        let open = async move {
            let identity = operator::to_jump_host(cx, jump)?;
            let name = format!("the jump host {}", jump.host);
            let stream = self.dial_target(cx, &name, jump, jump.port).await?;
            Ssh::open(&name, stream, &identity).await
        };
        async move {
            let relay = self
                .shared(&format!("by {jump:?} {}", lane(cx, name)), open.boxed())
                .await?;
            relay.forward(&target.host, port).await.map_err(|error| {
                let (through, to, cause) = (&jump.host, &target.host, error.cause());
                Error::unreachable(
                    name,
                    format!("no way through {through} to {to} port {port}: {cause}"),
                )
            })
        }
        .boxed()
    }

    async fn open_existing_bastion(&self, cx: &Context, bastion: &ExistingBastion) -> Result<Ssh> {
        let observed = cx.lock().observed.existing_bastion;
        let host = (bastion.host.clone()).or(observed.map(|address| address.to_string()));
        let host = host.ok_or_else(|| Error::unreachable(RELAY, "its address is not known"))?;
        let target = operator::bastion_target(cx, bastion, &host)?;
        let identity = operator::to_bastion(cx, bastion, &target)?;
        let stream = self.dial_target(cx, RELAY, &target, target.port).await?;
        Ssh::open(RELAY, stream, &identity).await
    }

    pub(crate) async fn host(&self, cx: &Context, machine: &Machine) -> Result<Host> {
        let is_relayed =
            machine.role != MachineRole::Bastion && Route::of(cx.cluster()) != Route::Private;
        let open = self.log_in(cx, machine, is_relayed, |port| {
            cx.dial(machine, port).boxed()
        });
        let ssh = self.shared(&machine.name, open.boxed()).await?;
        let proxy = keelwright_render::outbound::proxy_variables(cx.cluster(), &cx.lock());
        Ok(Host::new(&machine.name, ssh).with_proxy(proxy))
    }

    /// The user and port with which a machine has last let us in.
    pub(crate) fn login_of(&self, machine: &str) -> Option<Login> {
        locked(&self.logins).get(machine).cloned()
    }

    /// Drops every connection, after a machine was restarted or removed: any may have led through it.
    pub(crate) fn disconnect(&self) {
        locked(&self.connections).clear();
    }

    /// Drops the connection to one machine, and what its predecessor accepted.
    pub(crate) fn drop_connection(&self, machine: &str) {
        locked(&self.connections).remove(machine);
        locked(&self.logins).remove(machine);
    }

    /// Tries the machine as it was built, then as the cluster file has it.
    async fn log_in<'a>(
        &self,
        cx: &Context,
        machine: &Machine,
        is_relayed: bool,
        connect: impl Fn(u16) -> BoxFuture<'a, Result<Stream>>,
    ) -> Result<Ssh> {
        let attempt = async |login: Login| {
            let target = operator::machine_target(cx, machine, &login)?;
            let (identity, stream) = match &target {
                Some(target) => (
                    operator::to_machine(cx, target)?,
                    connect(target.port).await?,
                ),
                None if cx.is_being_adopted(&machine.name) => {
                    let mut identity = operator::to_unmarked(cx, machine, &login, is_relayed)?;
                    identity.keys.extend(login::own_key(cx).ok());
                    (identity, connect(login.port).await?)
                }
                // Deriving its host keys is work, and a machine that boots is tried many times.
                None => {
                    let stream = connect(login.port).await?;
                    (login::to_machine(cx, machine, &login)?, stream)
                }
            };
            let ssh = Ssh::open(&machine.name, stream, &identity).await?;
            let address = login.reach_at.unwrap_or(machine.address);
            if let Some(renamed) = target.filter(|it| it.host != address.to_string()) {
                check_address(&ssh, machine, renamed.host).await?;
            }
            locked(&self.logins).insert(machine.name.clone(), login);
            Ok(ssh)
        };
        let wanted = cx.wanted_login(machine);
        match cx.built_login(machine).filter(|built| *built != wanted) {
            None => attempt(wanted).await,
            Some(built) => match attempt(built).await {
                Err(error) => attempt(wanted).await.or(Err(error)),
                opened => opened,
            },
        }
    }

    /// Logs in to whichever of the candidates answers first.
    fn open_relay<'a>(
        &'a self,
        cx: &'a Context,
        candidates: Vec<Machine>,
    ) -> BoxFuture<'a, Result<Ssh>> {
        let attempts = candidates.into_iter().filter_map(|machine| {
            let address = outer_address(cx, &machine).ok()?;
            let attempt = async move {
                let connect = |port| direct(cx, &machine.name, address, port).boxed();
                self.log_in(cx, &machine, false, connect).await
            };
            Some(attempt.boxed())
        });
        let attempts: Vec<_> = attempts.collect();
        async move {
            if attempts.is_empty() {
                let cause = "no machine that could serve as one has a public address";
                return Err(Error::unreachable(RELAY, cause));
            }
            select_ok(attempts).await.map(|(ssh, _)| ssh)
        }
        .boxed()
    }

    async fn shared(&self, key: &str, open: BoxFuture<'_, Result<Ssh>>) -> Result<Arc<Ssh>> {
        let slot = Arc::clone(locked(&self.connections).entry(key.to_owned()).or_default());
        let mut slot = slot.lock().await;
        match slot.as_ref().filter(|ssh| !ssh.is_closed()) {
            Some(ssh) => Ok(Arc::clone(ssh)),
            None => Ok(Arc::clone(slot.insert(Arc::new(open.await?)))),
        }
    }
}

/// Which of the logins to a relay leads to a machine.
fn lane(cx: &Context, machine: &str) -> u64 {
    let lanes = cx.cluster().nodes().len().div_ceil(NODES_PER_RELAY_LOGIN);
    BuildHasherDefault::<DefaultHasher>::new().hash_one(machine) % lanes.max(1) as u64
}

/// The shell of the rescue system at a public address.
pub(crate) async fn rescue(cx: &Context, address: IpAddr) -> Result<Host> {
    let name = "the rescue system";
    let identity = login::to_rescue_system(cx)?;
    let ssh = Ssh::open(name, direct(cx, name, address, 22).await?, &identity).await?;
    Ok(Host::new(name, Arc::new(ssh)))
}

/// Names such as `control-1` repeat, so a `HostName` may be meant for another cluster's machine.
async fn check_address(ssh: &Ssh, machine: &Machine, host: String) -> Result<()> {
    let (machine, address) = (machine.name.clone(), machine.address);
    let command = format!("env PATH=/usr/sbin:/usr/bin:/sbin:/bin ip -o address show to {address}");
    let shown = ssh.execute(&command, &[]).await?.text();
    if shown.contains(&format!(" {address}")) {
        return Ok(());
    }
    Err(Refusal::WrongMachine {
        machine,
        host,
        address,
    }
    .into())
}

async fn direct(cx: &Context, name: &str, host: impl ToString, port: u16) -> Result<Stream> {
    let host = host.to_string();
    let connected = tcp::connect(cx.connection.transport.proxy, &host, port).await;
    connected.map_err(|error| Error::unreachable(name, format!("{host} port {port}: {error}")))
}

/// Where a machine that relays is reached from outside.
fn outer_address(cx: &Context, machine: &Machine) -> Result<IpAddr> {
    let cluster = cx.cluster();
    if cluster.provider_kind().is_cloud() && !cluster.access().internal {
        public_address(cx, machine)
    } else {
        Ok(machine.address)
    }
}

fn public_address(cx: &Context, machine: &Machine) -> Result<IpAddr> {
    let lock = cx.lock();
    let address = lock.observed.public_addresses(&machine.name).first();
    (address.copied()).ok_or_else(|| Error::unreachable(&machine.name, "it has no public address"))
}
