//! Upstream Kubernetes, set up by kubeadm over SSH.

mod adoption;
mod drift;
mod encryption;
mod endpoint;
mod etcd;
mod files;
mod join;
mod packages;
mod progress;
mod reconfigure;
mod renewal;
mod restore;
mod runtime;
mod static_pods;

use async_trait::async_trait;
use keelwright_model::{Kubeadm as Settings, Node};
use keelwright_netplan::Encryption;
use keelwright_planner::{Drift, Effect, NodeState, Rules};
use keelwright_render::kubeadm as render;
use serde_json::Value;

use self::progress::{APPLIED, Attempt};
use super::kube_vip;
use crate::Result;
use crate::kube::object_path;
use crate::nodes::marker::Marker;
use crate::nodes::{Distribution, Member, NodeControl};
use crate::reach::Host;
use crate::reach::{Context, Machine};

const ETCD_DATA: &str = "/var/lib/etcd/member";

pub(crate) struct Kubeadm {
    settings: Settings,
}

/// A node of the cluster file, with its shell.
struct Target<'a> {
    cx: &'a Context,
    settings: &'a Settings,
    machine: &'a Machine,
    node: &'a Node,
    host: Host,
}

impl Kubeadm {
    pub(crate) fn new(settings: &Settings) -> Self {
        Self {
            settings: settings.clone(),
        }
    }

    async fn target<'a>(&'a self, cx: &'a Context, machine: &'a Machine) -> Result<Target<'a>> {
        Ok(Target {
            cx,
            settings: &self.settings,
            machine,
            node: cx.wanted(machine)?,
            host: cx.host(machine).await?,
        })
    }
}

impl Distribution for Kubeadm {
    fn control(&self) -> Option<&dyn NodeControl> {
        Some(self)
    }

    fn adopter(&self) -> Option<&dyn crate::nodes::adoption::Adopter> {
        Some(self)
    }
}

#[async_trait]
impl NodeControl for Kubeadm {
    fn rules(&self) -> Rules {
        Rules {
            reimages_a_pair: true,
            restore_keeps_disks: true,
            upgrades_by_joining: false,
            is_immutable: false,
        }
    }

    async fn inspect(&self, cx: &Context, node: &Machine) -> Result<NodeState> {
        let host = cx.host(node).await?;
        let holds_etcd = host.holds(&["test", "-d", ETCD_DATA]).await?;
        let attempt = Attempt::read(cx, &host).await?;
        let mut state = NodeState {
            holds_etcd,
            noted: attempt.is_some(),
            ..NodeState::default()
        };
        if cx.is_being_adopted(&node.name) || host.holds(&["test", "-f", APPLIED]).await? {
            state.joined = true;
            if !cx.is_retired(node) {
                state.drift = self.target(cx, node).await?.drift().await?;
            } else if node.is_control_plane() {
                let version = drift::version(&host, &self.settings).await?;
                let differs = |it: &Drift| it.values.as_ref().is_some_and(|(from, to)| from != to);
                state.drift.extend(Some(version).filter(differs));
            }
            return Ok(state);
        }
        match attempt {
            Some(Attempt::Founding) => state.founding = true,
            Some(Attempt::Joining) => state.joining = true,
            Some(Attempt::Resetting) | None => {}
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
        self.target(cx, node).await?.prepare().await
    }

    async fn found(&self, cx: &Context, node: &Machine) -> Result<()> {
        self.target(cx, node).await?.found().await
    }

    async fn join(&self, cx: &Context, node: &Machine, via: &Machine) -> Result<()> {
        self.target(cx, node).await?.join(via).await
    }

    async fn reconfigure(&self, cx: &Context, node: &Machine, drift: &[Drift]) -> Result<()> {
        self.target(cx, node).await?.reconfigure(drift).await
    }

    async fn lag(&self, cx: &Context, node: &Machine) -> Result<Option<String>> {
        static_pods::lag(cx, node).await
    }

    async fn log_tail(&self, cx: &Context, node: &Machine) -> Result<String> {
        Ok(cx.host(node).await?.journal("kubelet").await)
    }

    fn certificates(&self, node: &Machine) -> Vec<String> {
        renewal::certificates(node)
    }

    async fn renew(&self, cx: &Context, node: &Machine) -> Result<()> {
        self.target(cx, node).await?.renew().await
    }

    async fn withdraw(&self, cx: &Context, node: &Machine) -> Result<()> {
        let host = Attempt::own_host(cx, node).await?;
        kube_vip::remove(cx, &host, keelwright_render::kubeadm::KUBE_VIP).await
    }

    async fn cluster_drift(&self, cx: &Context, via: &Machine) -> Result<Vec<Drift>> {
        let api = cx.kube(via)?;
        let mut drift = Vec::from_iter(encryption::drift(cx, &api).await?);
        if let Some(service) = dns_service(cx)?
            && api.get::<Value>(&object_path(&service)?).await?.is_none()
        {
            drift.push(Drift::new("network.clusterDns", Effect::Live));
        }
        drift.extend(endpoint::proxy_drift(cx, &api).await?);
        drift.extend(
            renewal::cluster_info(cx, &api)
                .await?
                .map(|_| Drift::new("the authorities in cluster-info", Effect::Live)),
        );
        drift.extend(drift::of_add_ons(&api, &self.settings).await?);
        Ok(drift)
    }

    async fn reconfigure_cluster(&self, cx: &Context, via: &Machine) -> Result<()> {
        let api = cx.kube(via)?;
        if let Some(service) = dns_service(cx)? {
            api.apply(&service).await?;
        }
        if drift::of_add_ons(&api, &self.settings).await?.is_some() {
            self.target(cx, via).await?.install_add_on("all").await?;
        }
        endpoint::restart_proxy(cx, &api).await?;
        if let Some(patch) = renewal::cluster_info(cx, &api).await? {
            api.merge(endpoint::CLUSTER_INFO, &patch).await?;
        }
        encryption::rewrite(cx, &api).await
    }

    async fn members(&self, cx: &Context, via: &Machine) -> Result<Vec<Member>> {
        etcd::members(cx, via).await
    }

    async fn remove_member(&self, cx: &Context, member: &Member, via: &Machine) -> Result<()> {
        etcd::remove(cx, &member.name, via).await
    }

    async fn stop(&self, cx: &Context, node: &Machine) -> Result<()> {
        let host = Attempt::own_host(cx, node).await?;
        if packages::installed_version(&host, "kubelet")
            .await?
            .is_some()
        {
            host.run(&["systemctl", "disable", "--now", "kubelet"])
                .await?;
        }
        Ok(())
    }

    async fn reset(&self, cx: &Context, node: &Machine) -> Result<()> {
        let host = Attempt::own_host(cx, node).await?;
        progress::wipe(cx, &host, Attempt::Resetting).await?;
        runtime::forget_logins(&host).await?;
        host.run(&["rm", "-f", Attempt::PATH]).await.map(drop)
    }

    async fn snapshot(&self, cx: &Context, node: &Machine) -> Result<Vec<u8>> {
        etcd::snapshot(cx, node).await
    }

    async fn restore(
        &self,
        cx: &Context,
        node: &Machine,
        others: &[Machine],
        snapshot: &[u8],
    ) -> Result<()> {
        let target = self.target(cx, node).await?;
        Attempt::read(cx, &target.host).await?;
        // Whatever can fail without harm comes before the first control plane is wiped.
        target.prepare().await?;
        target.upload_snapshot(snapshot).await?;
        for other in others {
            self.reset(cx, other).await?;
        }
        target.restore().await
    }
}

fn dns_service(cx: &Context) -> Result<Option<Value>> {
    cx.render(render::dns_service)
}
