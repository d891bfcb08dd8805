//! Talos, over its own API.

mod adoption;
mod api;
mod configs;
mod drift;
mod factory;
mod health;
mod inspect;
mod install;
mod node;
mod volumes;
mod workloads;

use async_trait::async_trait;
use futures::future::try_join_all;
use keelwright_model::API_PORT;
use keelwright_planner::{Drift, NodeState, Rules};
use keelwright_providers::Needs;

use self::api::{Connectors, Contact};
use self::configs::Configs;
use self::node::Node;
use crate::nodes::{Distribution, Member, NodeControl, boot};
use crate::reach::{Context, Machine};
use crate::wait::{Poll, minutes};
use crate::{Error, Result};
use std::sync::Mutex;

#[derive(Default)]
pub(crate) struct Talos {
    /// With the revision of the secrets that they were made from.
    connectors: Mutex<Option<(usize, Connectors)>>,
    configs: Configs,
}

impl Talos {
    fn node<'a>(&'a self, cx: &'a Context, machine: &'a Machine) -> Result<Node<'a>> {
        let (secrets, mut known) = (cx.secrets()?, crate::reach::locked(&self.connectors));
        let connectors = match known
            .clone()
            .filter(|(revision, _)| *revision == secrets.revision())
        {
            Some((_, connectors)) => connectors,
            None => known
                .insert((secrets.revision(), Connectors::new(&secrets)?))
                .1
                .clone(),
        };
        Ok(Node {
            cx,
            connectors,
            configs: &self.configs,
            machine,
        })
    }
}

/// Whether the cluster file names the node's boot image itself, instead of the Image Factory's.
fn boots_own_image(cx: &Context, node: &str) -> bool {
    cx.cluster().node(node).is_some_and(has_own_image)
}

fn has_own_image(node: &keelwright_model::Node) -> bool {
    node.machine.image.is_some() || node.machine.template.is_some()
}

#[async_trait]
impl Distribution for Talos {
    fn needs(&self, cx: &Context) -> Result<Needs> {
        let mut needs = boot::cloud_init_needs(cx)?;
        needs.control_plane_ports = vec![api::PORT, API_PORT];
        needs.worker_ports = vec![api::PORT];
        for (node, image) in factory::disk_images(cx)? {
            if let Some(boot) = needs.machines.get_mut(node) {
                boot.image = image;
            }
        }
        Ok(needs)
    }

    fn validate_files(&self, cx: &Context) -> Result<()> {
        self.configs.all(cx).map(drop)
    }

    async fn begin(&self, cx: &Context) -> Result<()> {
        factory::register_schematics(cx).await
    }

    fn control(&self) -> Option<&dyn NodeControl> {
        Some(self)
    }

    fn adopter(&self) -> Option<&dyn crate::nodes::adoption::Adopter> {
        Some(self)
    }
}

#[async_trait]
impl NodeControl for Talos {
    /// Talos itself would refuse to upgrade one of a pair, but only after the node had been drained.
    fn rules(&self) -> Rules {
        Rules {
            reimages_a_pair: false,
            restore_keeps_disks: false,
            upgrades_by_joining: true,
            is_immutable: true,
        }
    }

    async fn inspect(&self, cx: &Context, node: &Machine) -> Result<NodeState> {
        self.node(cx, node)?.inspect().await
    }

    /// Only waits: a configured control plane would join at once, and out of turn.
    async fn prepare(&self, cx: &Context, node: &Machine) -> Result<()> {
        self.node(cx, node)?.await_contact().await.map(drop)
    }

    async fn found(&self, cx: &Context, node: &Machine) -> Result<()> {
        let node = self.node(cx, node)?;
        node.configure().await?;
        node.bootstrap(false).await?;
        node.await_running().await
    }

    async fn join(&self, cx: &Context, node: &Machine, _via: &Machine) -> Result<()> {
        let node = self.node(cx, node)?;
        node.configure().await?;
        node.await_running().await
    }

    async fn reconfigure(&self, cx: &Context, node: &Machine, drift: &[Drift]) -> Result<()> {
        self.node(cx, node)?.reconfigure(drift).await
    }

    async fn unmount(&self, cx: &Context, node: &Machine) -> Result<()> {
        self.node(cx, node)?.unmount().await
    }

    async fn lag(&self, cx: &Context, node: &Machine) -> Result<Option<String>> {
        self.node(cx, node)?.lag().await
    }

    async fn log_tail(&self, cx: &Context, node: &Machine) -> Result<String> {
        self.node(cx, node)?.log_tail().await
    }

    /// Talos issues them as it boots.
    async fn renew(&self, cx: &Context, node: &Machine) -> Result<()> {
        self.reboot(cx, node).await
    }

    async fn reboot(&self, cx: &Context, node: &Machine) -> Result<()> {
        let node = self.node(cx, node)?;
        node.reboot(&node.client().await?).await
    }

    async fn withdraw(&self, cx: &Context, node: &Machine) -> Result<()> {
        self.node(cx, node)?.release_vip().await
    }

    async fn cluster_drift(&self, cx: &Context, via: &Machine) -> Result<Vec<Drift>> {
        let outdated = workloads::outdated(self.node(cx, via)?).await?;
        Ok(outdated
            .into_iter()
            .map(|workload| workload.drift)
            .collect())
    }

    async fn reconfigure_cluster(&self, cx: &Context, via: &Machine) -> Result<()> {
        workloads::update(self.node(cx, via)?).await
    }

    async fn members(&self, cx: &Context, via: &Machine) -> Result<Vec<Member>> {
        self.node(cx, via)?.client().await?.members().await
    }

    async fn remove_member(&self, cx: &Context, member: &Member, via: &Machine) -> Result<()> {
        let id = member.id.ok_or_else(|| {
            Error::unexpected(format!("etcd member {}", member.name), "it has no id")
        })?;
        self.node(cx, via)?.client().await?.remove_member(id).await
    }

    /// Talos does not let its kubelet be stopped, so the node is reset.
    async fn stop(&self, cx: &Context, node: &Machine) -> Result<()> {
        self.node(cx, node)?.reset().await
    }

    async fn reset(&self, cx: &Context, node: &Machine) -> Result<()> {
        self.node(cx, node)?.reset().await
    }

    async fn snapshot(&self, cx: &Context, node: &Machine) -> Result<Vec<u8>> {
        self.node(cx, node)?.client().await?.snapshot().await
    }

    async fn restore(
        &self,
        cx: &Context,
        node: &Machine,
        others: &[Machine],
        snapshot: &[u8],
    ) -> Result<()> {
        let all: Vec<Node<'_>> = others
            .iter()
            .chain([node])
            .map(|it| self.node(cx, it))
            .collect::<Result<_>>()?;
        erase_etcd(cx, &all).await?;
        let node = self.node(cx, node)?;
        node.configure().await?;
        let upload = || async { node.client().await?.upload_snapshot(snapshot).await };
        cx.waiter
            .retry("the snapshot's upload", minutes(10), upload)
            .await?;
        node.bootstrap(true).await
    }
}

/// Erases all at once, and looks again: one that is back early may join one that has yet to go.
async fn erase_etcd(cx: &Context, control_planes: &[Node<'_>]) -> Result<()> {
    let look = || async {
        let mut holders = Vec::new();
        for node in control_planes {
            if let Contact::Configured(client) = node.contact().await?
                && node.holds_etcd(&client).await?
            {
                holders.push((node, client));
            }
        }
        try_join_all(holders.iter().map(|(node, client)| node.erase_data(client))).await?;
        Ok(if holders.is_empty() {
            Poll::Done(())
        } else {
            Poll::Pending("some still held data".into())
        })
    };
    cx.waiter
        .until(
            "the control planes to drop their etcd data",
            minutes(45),
            look,
        )
        .await
}
