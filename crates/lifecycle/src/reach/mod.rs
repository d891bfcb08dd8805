//! The one way to every port of every machine: direct, or through the bastion.

mod host;
mod known_hosts;
mod login;
mod ssh;
mod tcp;
#[cfg(test)]
#[cfg(target_os = "linux")]
mod tests;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex};

use futures::FutureExt;
use futures::future::{BoxFuture, select_ok};
use keelwright_model::{API_PORT, ExistingBastion, WayIn};
use keelwright_netplan::MachineRole;

pub(crate) use self::host::Host;
pub(crate) use self::login::lasting_generation;
use self::ssh::{Login, Ssh};
pub(crate) use self::tcp::Stream;
use crate::context::{Context, Machine, locked};
use crate::{Error, Result};

/// The key of the connection that relays the others. No machine can have this name.
const RELAY: &str = "the bastion";

type Slot = Arc<tokio::sync::Mutex<Option<Arc<Ssh>>>>;

/// Keeps one SSH connection per machine.
#[derive(Default)]
pub(crate) struct Dialer {
    connections: Mutex<BTreeMap<String, Slot>>,
}

impl Dialer {
    pub(crate) async fn dial(&self, cx: &Context, machine: &Machine, port: u16) -> Result<Stream> {
        let cluster = cx.cluster();
        let private = cluster
            .node(&machine.name)
            .and_then(|node| node.reach_at)
            .unwrap_or(machine.address);
        let relay = match cluster.way_in() {
            WayIn::Private => return direct(cx, &machine.name, private, port).await,
            WayIn::Public => {
                // Control planes with no public address of their own are known by their API alone.
                let front = cx
                    .lock()
                    .observed
                    .api_addresses
                    .first()
                    .copied()
                    .filter(|_| port == API_PORT);
                let address = public_address(cx, machine).or_else(|error| front.ok_or(error))?;
                return direct(cx, &machine.name, address, port).await;
            }
            WayIn::Dedicated(_) if machine.role == MachineRole::Bastion => {
                return direct(cx, &machine.name, outer_address(cx, machine)?, port).await;
            }
            WayIn::Dedicated(_) => {
                self.relay(open_relay(cx, Vec::from_iter(cx.bastion())))
                    .await?
            }
            WayIn::Existing(bastion) => {
                self.relay(open_existing_bastion(cx, bastion).boxed())
                    .await?
            }
            // With no bastion, a control plane is the way in.
            _ => self.relay(open_relay(cx, cx.control_planes())).await?,
        };
        let forwarded = relay.forward(&private.to_string(), port).await;
        forwarded.map_err(|error| {
            Error::unreachable(
                &machine.name,
                format!(
                    "no way through the bastion to port {port}: {}",
                    error.cause()
                ),
            )
        })
    }

    pub(crate) async fn host(&self, cx: &Context, machine: &Machine) -> Result<Host> {
        let open = async {
            let login = login::to_machine(cx, machine)?;
            let stream = self.dial(cx, machine, cx.cluster().ssh_port()).await?;
            Ssh::open(&machine.name, stream, &login).await
        };
        let ssh = self.shared(&machine.name, open.boxed()).await?;
        Ok(Host::new(&machine.name, cx.cluster().ssh_user(), ssh))
    }

    /// Drops every connection, after a machine was restarted or removed: any may have led through it.
    pub(crate) fn disconnect(&self) {
        locked(&self.connections).clear();
    }

    /// Drops the connection to one machine.
    pub(crate) fn hang_up(&self, machine: &Machine) {
        locked(&self.connections).remove(&machine.name);
    }

    async fn relay(&self, open: BoxFuture<'_, Result<Ssh>>) -> Result<Arc<Ssh>> {
        self.shared(RELAY, open).await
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

/// The shell of the rescue system at a public address.
pub(crate) async fn rescue(cx: &Context, address: IpAddr) -> Result<Host> {
    let name = "the rescue system";
    let login = login::to_rescue_system(cx)?;
    let ssh = Ssh::open(name, direct(cx, name, address, 22).await?, &login).await?;
    Ok(Host::new(name, &login.user, Arc::new(ssh)))
}

/// Logs in to whichever of the candidates answers first.
fn open_relay(cx: &Context, candidates: Vec<Machine>) -> BoxFuture<'_, Result<Ssh>> {
    let attempts = candidates.into_iter().filter_map(|machine| {
        let address = outer_address(cx, &machine).ok()?;
        let attempt = async move {
            open_direct(
                cx,
                &machine.name,
                address,
                cx.cluster().ssh_port(),
                login::to_machine(cx, &machine)?,
            )
            .await
        };
        Some(attempt.boxed())
    });
    let attempts: Vec<_> = attempts.collect();
    async move {
        if attempts.is_empty() {
            return Err(Error::unreachable(
                RELAY,
                "no machine that could serve as one has a public address",
            ));
        }
        select_ok(attempts).await.map(|(ssh, _)| ssh)
    }
    .boxed()
}

async fn open_existing_bastion(cx: &Context, bastion: &ExistingBastion) -> Result<Ssh> {
    let observed = cx
        .lock()
        .observed
        .existing_bastion
        .map(|address| address.to_string());
    let host = bastion
        .host
        .clone()
        .or(observed)
        .ok_or_else(|| Error::unreachable(RELAY, "its address is not known"))?;
    open_direct(
        cx,
        RELAY,
        &host,
        bastion.port(),
        login::to_existing_bastion(cx, bastion, &host)?,
    )
    .await
}

async fn open_direct(
    cx: &Context,
    name: &str,
    host: impl ToString,
    port: u16,
    login: Login,
) -> Result<Ssh> {
    let host = host.to_string();
    Ssh::open(name, direct(cx, name, host, port).await?, &login).await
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
    let address = cx
        .lock()
        .observed
        .public_addresses(&machine.name)
        .first()
        .copied();
    address.ok_or_else(|| Error::unreachable(&machine.name, "it has no public address"))
}
