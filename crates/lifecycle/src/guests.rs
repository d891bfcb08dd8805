//! What a provider needs to know about, and from inside, the machines that it makes.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use async_trait::async_trait;
use keelwright_model::{API_PORT, Stage};
use keelwright_netplan::Observed;
use keelwright_providers::{self as providers, Boot, BootData, Image, Needs};
use tokio::sync::{OnceCell, SetOnce};

use crate::context::Context;
use crate::distribution::Distribution;
use crate::record::Record;
use crate::wait::{Poll, minutes};
use crate::{Error, Result, reach, upkeep};

/// The needs of machines that boot a stock image and are reached by SSH. A distribution with
/// other machines starts from these, since a dedicated bastion is always of this kind.
pub(crate) fn cloud_init_needs(cx: &Context) -> Result<Needs> {
    let cluster = cx.cluster();
    let mut needs = Needs::default();
    needs.ssh_public_key = cx.secrets.ssh_client_key()?.public;
    needs.control_plane_ports = vec![cluster.ssh_port(), API_PORT];
    needs.worker_ports = vec![cluster.ssh_port()];
    let nodes = cluster.nodes().iter().map(|node| node.name.clone());
    for name in nodes.chain(cx.bastion().map(|bastion| bastion.name)) {
        let digest = keelwright_render::boot_digest(cluster, &name)?;
        needs.machines.insert(name, Boot::new(Image::Stock, digest));
    }
    Ok(needs)
}

pub(crate) fn cloud_init_boot_data(cx: &Context, machine: &str) -> Result<BootData> {
    cx.render(|inputs| {
        let network_config = keelwright_render::network_config(inputs, machine)?;
        Ok(BootData::new(
            keelwright_render::user_data(inputs, machine)?.content,
            network_config.map(|file| file.content),
        ))
    })
}

pub(crate) struct Guests<'a> {
    cx: &'a Context,
    distribution: &'a dyn Distribution,
    way_out: OnceCell<()>,
    /// Set once the cloud has all that the control planes need, which may be before an apply ends.
    pub(crate) control_planes_built: Arc<SetOnce<bool>>,
    /// The machines that are being built. Boot data may also be asked for again for one that runs.
    pub(crate) building: BTreeSet<String>,
}

impl<'a> Guests<'a> {
    pub(crate) fn new(cx: &'a Context, distribution: &'a dyn Distribution) -> Self {
        Self {
            cx,
            distribution,
            way_out: OnceCell::new(),
            control_planes_built: Arc::default(),
            building: BTreeSet::new(),
        }
    }

    async fn await_forwarding(&self) -> Result<()> {
        let cx = self.cx;
        let Some(bastion) = cx.bastion() else {
            return Ok(());
        };
        upkeep::converge_bastion(cx).await?;
        let forwards = || async {
            let setting = cx
                .host(&bastion)
                .await?
                .run(&["sysctl", "-n", "net.ipv4.ip_forward"])
                .await?;
            Ok(if setting.trim() == "1" {
                Poll::Done(())
            } else {
                Poll::Pending("IP forwarding is off".into())
            })
        };
        cx.waiter
            .until("the bastion to forward traffic", minutes(15), forwards)
            .await
    }
}

#[async_trait]
impl providers::Guests for Guests<'_> {
    async fn boot_data(&self, machine: &str, observed: &Observed) -> providers::Result<BootData> {
        let noted = self.cx.update_lock(|lock| {
            lock.observed = observed.clone();
            if self.building.contains(machine) {
                lock.forget_machine(machine);
            }
        });
        noted
            .and_then(|()| self.distribution.boot_data(self.cx, machine))
            .map_err(permanent)
    }

    async fn await_way_out(&self, observed: &Observed) -> providers::Result<()> {
        self.cx
            .update_lock(|lock| lock.observed = observed.clone())
            .map_err(permanent)?;
        self.way_out
            .get_or_try_init(|| self.await_forwarding())
            .await
            .copied()
            .map_err(permanent)
    }

    async fn run_in_rescue(&self, address: IpAddr, command: &str) -> providers::Result<()> {
        let run = || async {
            reach::rescue(self.cx, address)
                .await?
                .run(&["bash", "-c", command])
                .await
                .map(drop)
        };
        self.cx
            .waiter
            .retry("the rescue system", minutes(10), run)
            .await
            .map_err(permanent)
    }

    /// If the lock cannot be written now, the end of the apply reports that.
    fn stage_reached(&self, stage: Stage, observed: &Observed) {
        let note = || self.cx.update_lock(|lock| lock.observed = observed.clone());
        if stage > Stage::ControlPlane && note().is_ok() {
            self.control_planes_built.set(true).ok();
        }
    }
}

fn permanent(error: Error) -> providers::Error {
    providers::Error::permanent(error.to_string())
}
