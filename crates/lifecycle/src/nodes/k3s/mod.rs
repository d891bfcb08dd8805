//! k3s over SSH.

mod adoption;
mod config;
mod drift;
mod encryption;
mod etcd;
mod install;
mod renewal;
mod service;
mod shared;

use async_trait::async_trait;
use keelwright_model::K3s as Settings;
use keelwright_netplan::Encryption;
use keelwright_planner::{Drift, Effect, NodeState, Rules};
use keelwright_render::Entry;
use keelwright_render::k3s as render;
use serde::{Deserialize, Serialize};

use self::config::{configure, has_stale_cluster_init, running_entry};
use self::service::{disable, start};
use super::credentials;
use super::kube_vip;
use crate::Result;
use crate::nodes::marker::Marker;
use crate::nodes::{Distribution, Member, NodeControl};
use crate::reach::{Context, Machine};

const ETCD_DATA: &str = "/var/lib/rancher/k3s/server/db/etcd/member";

/// How far a node has come, noted on it before and after each change.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Phase {
    Founding,
    Joining,
    /// Its files may be newer than what runs.
    Changing,
    Running,
    /// It is ours, and a restore has yet to make it a part of the cluster.
    Vacant,
}

impl Marker for Phase {
    const PATH: &str = "/etc/keelwright/k3s.json";
}

pub(crate) struct K3s(pub(crate) Settings);

impl Distribution for K3s {
    fn control(&self) -> Option<&dyn NodeControl> {
        Some(self)
    }

    fn adopter(&self) -> Option<&dyn crate::nodes::adoption::Adopter> {
        Some(self)
    }
}

#[async_trait]
impl NodeControl for K3s {
    fn rules(&self) -> Rules {
        Rules {
            reimages_a_pair: true,
            restore_keeps_disks: true,
            upgrades_by_joining: true,
            is_immutable: false,
        }
    }

    async fn inspect(&self, cx: &Context, node: &Machine) -> Result<NodeState> {
        let host = cx.host(node).await?;
        let phase = Phase::read(cx, &host).await?;
        let is_unmarked = phase.is_none() && cx.is_being_adopted(&node.name);
        let mut state = NodeState {
            joined: is_unmarked || matches!(phase, Some(Phase::Running | Phase::Changing)),
            founding: phase == Some(Phase::Founding),
            joining: phase == Some(Phase::Joining),
            holds_etcd: host.holds(&["test", "-d", ETCD_DATA]).await?,
            noted: phase.is_some(),
            ..NodeState::default()
        };
        if state.joined && !cx.is_retired(node) {
            state.drift = drift::find(cx, &self.0, node, &host).await?;
            state
                .drift
                .extend(is_unmarked.then(crate::nodes::adoption::unmarked));
            if state.drift.is_empty() && phase == Some(Phase::Changing) {
                state
                    .drift
                    .push(Drift::new("an unfinished change", Effect::Restart));
            }
            if state.drift.is_empty() && has_stale_cluster_init(cx, node, &host).await? {
                state
                    .drift
                    .push(Drift::new("k3s option cluster-init", Effect::Live));
            }
        }
        Ok(state)
    }

    async fn encryption(
        &self,
        cx: &Context,
        servers: &[Machine],
        are_all: bool,
        may_begin: bool,
    ) -> Result<Encryption> {
        encryption::state(cx, servers, are_all, may_begin).await
    }

    async fn prepare(&self, cx: &Context, node: &Machine) -> Result<()> {
        install::binary(&self.0, node, &cx.host(node).await?).await
    }

    async fn found(&self, cx: &Context, node: &Machine) -> Result<()> {
        let host = cx.host(node).await?;
        Phase::Founding.record(cx, &host).await?;
        // Once they are in the datastore, k3s refuses to start beside newer copies.
        if !host.holds(&["test", "-d", ETCD_DATA]).await? {
            host.write_all(&cx.render(render::authority_files)?).await?;
        }
        start(cx, node, &host, Entry::Found).await?;
        credentials::note_entered(cx, node, &host).await
    }

    async fn join(&self, cx: &Context, node: &Machine, via: &Machine) -> Result<()> {
        let host = cx.host(node).await?;
        Phase::Joining.record(cx, &host).await?;
        start(cx, node, &host, Entry::Join { via: &via.name }).await?;
        credentials::note_entered(cx, node, &host).await?;
        let founder = cx.host(via).await?;
        if node.is_control_plane() && has_stale_cluster_init(cx, via, &founder).await? {
            configure(cx, via, &founder, running_entry(cx, via)).await?;
        }
        Ok(())
    }

    async fn reconfigure(&self, cx: &Context, node: &Machine, drift: &[Drift]) -> Result<()> {
        let host = cx.host(node).await?;
        if cx.is_being_adopted(&node.name) {
            shared::note(cx, node, &host).await?;
            return Phase::Running.record(cx, &host).await;
        }
        if drift.iter().all(|drift| drift.effect == Effect::Live) {
            return configure(cx, node, &host, running_entry(cx, node)).await;
        }
        Phase::Changing.record(cx, &host).await?;
        encryption::advance(cx, node, &host).await?;
        install::binary(&self.0, node, &host).await?;
        match credentials::are_among(drift) {
            true => {
                renewal::start_with_present_keys(cx, node, &host, running_entry(cx, node)).await?
            }
            false => start(cx, node, &host, running_entry(cx, node)).await?,
        }
        kube_vip::restart(cx, &host).await
    }

    async fn log_tail(&self, cx: &Context, node: &Machine) -> Result<String> {
        Ok(cx.host(node).await?.journal(service::unit(node)).await)
    }

    fn certificates(&self, node: &Machine) -> Vec<String> {
        renewal::certificates(node)
    }

    async fn renew(&self, cx: &Context, node: &Machine) -> Result<()> {
        renewal::renew(cx, node, &cx.host(node).await?).await
    }

    async fn withdraw(&self, cx: &Context, node: &Machine) -> Result<()> {
        let host = Phase::own_host(cx, node).await?;
        Phase::Changing.record(cx, &host).await?;
        service::disable_restart(node, &host).await?;
        kube_vip::remove(cx, &host, render::KUBE_VIP).await
    }

    async fn members(&self, cx: &Context, via: &Machine) -> Result<Vec<Member>> {
        etcd::members(&cx.kube(via)?).await
    }

    async fn remove_member(&self, cx: &Context, member: &Member, via: &Machine) -> Result<()> {
        etcd::remove_member(cx, &cx.kube(via)?, &member.name).await
    }

    async fn stop(&self, cx: &Context, node: &Machine) -> Result<()> {
        disable(node, &Phase::own_host(cx, node).await?).await
    }

    async fn forget(&self, cx: &Context, node: &str, via: &Machine) -> Result<()> {
        cx.kube(via)?
            .delete(&format!(
                "/api/v1/namespaces/kube-system/secrets/{node}.node-password.k3s"
            ))
            .await
    }

    async fn reset(&self, cx: &Context, node: &Machine) -> Result<()> {
        let host = Phase::own_host(cx, node).await?;
        disable(node, &host).await?;
        install::remove(node, &host).await
    }

    async fn snapshot(&self, cx: &Context, node: &Machine) -> Result<Vec<u8>> {
        etcd::snapshot(node, &cx.host(node).await?).await
    }

    async fn restore(
        &self,
        cx: &Context,
        node: &Machine,
        others: &[Machine],
        snapshot: &[u8],
    ) -> Result<()> {
        self.prepare(cx, node).await?;
        etcd::restore(cx, node, others, snapshot).await?;
        self.forget(cx, &node.name, node).await
    }
}
