//! What differs between Kubernetes distributions.
//!
//! Order, quorum, draining and founding once are the planner's, for all of them. Every method
//! here that changes something may be cut short and called again, and then finishes its job.

pub(crate) mod access;
pub(crate) mod addons;
pub(crate) mod adoption;
mod apt;
pub(crate) mod autoscaler;
mod boot;
pub(crate) mod cloud_controller;
pub(crate) mod credentials;
mod download;
mod install_record;
mod k3s;
mod kube_vip;
mod kubeadm;
pub(crate) mod manifests;
mod marker;
pub(crate) mod marks;
pub(crate) mod openshift;
pub(crate) mod rotation;
mod talos;
pub(crate) mod upkeep;
mod values;

use std::sync::Arc;

use async_trait::async_trait;
use keelwright_model::{Cluster, Distribution as Settings};
use keelwright_netplan::Encryption;
use keelwright_planner::{Cause, Drift, Effect, NodeState, Refusal, Rules};
use keelwright_providers::{BootData, Needs};

use crate::Result;
use crate::kube::Volume;
use crate::reach::{Context, Machine};

/// The distribution that the cluster file names.
pub(crate) fn of(cluster: &Cluster) -> Arc<dyn Distribution> {
    match cluster.distribution() {
        Settings::Talos(_) => Arc::new(talos::Talos::default()),
        Settings::K3s(settings) => Arc::new(k3s::K3s(settings.clone())),
        Settings::OpenShift(_) => Arc::new(openshift::OpenShift),
        Settings::Kubeadm(settings) => Arc::new(kubeadm::Kubeadm::new(settings)),
    }
}

/// A member of etcd.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Member {
    /// The node's name.
    pub(crate) name: String,
    /// etcd's own id, where the distribution shows it.
    pub(crate) id: Option<u64>,
    /// A learner has no vote yet.
    pub(crate) learner: bool,
}

/// The claims whose data lies on a node's own disk.
pub(crate) async fn local_claims(cx: &Context, volumes: &[Volume], node: &str) -> Vec<String> {
    let claims = |mounts: &[String]| {
        Vec::from_iter(volumes.iter().filter_map(|it| it.claim_on(node, mounts)))
    };
    if claims(&[]).is_empty() {
        return Vec::new();
    }
    claims(&data_mounts(cx, node).await)
}

/// Where a node has data volumes mounted now. The cluster file says only where it is to have them.
async fn data_mounts(cx: &Context, node: &str) -> Vec<String> {
    let lock = cx.lock();
    let attached = lock.observed.machines.get(node).map(|it| &it.volumes);
    let stated = cx
        .cluster()
        .node(node)
        .into_iter()
        .flat_map(|it| &it.volumes);
    let stated = stated
        .filter(|it| !cx.owns(node) || attached.is_some_and(|own| own.contains_key(&it.name)));
    if !cx.cluster().distribution_kind().uses_ssh() {
        let names = stated
            .map(|it| &it.name)
            .chain(attached.into_iter().flat_map(|it| it.keys()));
        return names.map(|name| format!("/var/mnt/{name}")).collect();
    }
    let silent = || {
        stated
            .filter(|it| it.format.is_some())
            .map(|it| it.mount_point())
            .collect()
    };
    upkeep::mounts(cx, node).await.unwrap_or_else(|_| silent())
}

/// The drift of a systemd unit in this state, if it has stopped for good.
fn stopped_service(unit: &str, state: &str) -> Option<Drift> {
    let drift = || Drift::new(format!("service {unit}"), Effect::Restart).caused_by(Cause::Service);
    matches!(state, "inactive" | "failed").then(|| drift().with_values(state, "active"))
}

#[async_trait]
pub(crate) trait Distribution: Send + Sync {
    /// What the provider must supply. The default suits machines reached by SSH on a stock image.
    fn needs(&self, cx: &Context) -> Result<Needs> {
        boot::cloud_init_needs(cx)
    }

    /// What a machine boots with. The default is its cloud-init files.
    fn boot_data(&self, cx: &Context, machine: &str) -> Result<BootData> {
        boot::cloud_init_boot_data(cx, machine)
    }

    /// Refuses, by reading only, files that no node could be given.
    fn validate_files(&self, _cx: &Context) -> Result<()> {
        Ok(())
    }

    /// Runs once before the first cloud write of a run.
    async fn begin(&self, _cx: &Context) -> Result<()> {
        Ok(())
    }

    /// Its actions on single nodes. One that installs and repairs itself has none.
    fn control(&self) -> Option<&dyn NodeControl>;

    /// How a cluster that another tool made is read, if one can be.
    fn adopter(&self) -> Option<&dyn adoption::Adopter> {
        None
    }

    /// The same, for something that cannot do without. `what` completes "Keelwright does not …".
    fn control_to(&self, what: &str) -> Result<&dyn NodeControl> {
        let what = what.to_owned();
        Ok(self.control().ok_or(Refusal::SelfManaged { what })?)
    }
}

/// Actions on single nodes. `via` is always a healthy control plane other than `node`.
#[async_trait]
pub(crate) trait NodeControl: Send + Sync {
    /// What the planner must know of this distribution.
    fn rules(&self) -> Rules;

    /// One look at a node, writing nothing. Fails with a transient error if it does not answer.
    /// `node` may have left the cluster file; its drift is then at most its version.
    async fn inspect(&self, cx: &Context, node: &Machine) -> Result<NodeState>;

    /// The state of the Secrets' encryption that these joined control planes are ready for. They
    /// `are_all` there are, or some are silent. One that has not begun does so only if it `may_begin`.
    async fn encryption(
        &self,
        _cx: &Context,
        _servers: &[Machine],
        _are_all: bool,
        _may_begin: bool,
    ) -> Result<Encryption> {
        Ok(Encryption::On)
    }

    /// Readies a node that has not joined: all that needs no other node. Runs on many at once.
    async fn prepare(&self, cx: &Context, node: &Machine) -> Result<()>;

    /// Starts a new cluster. Called only when no other control plane holds etcd data.
    async fn found(&self, cx: &Context, node: &Machine) -> Result<()>;

    /// Joins a prepared node. Control planes come one at a time, workers together.
    /// The caller waits for the Node object and, on a control plane, for its API and etcd member.
    async fn join(&self, cx: &Context, node: &Machine, via: &Machine) -> Result<()>;

    /// Removes the drift that `inspect` reported, upgrades included, and returns when the node runs
    /// the new configuration. The caller has drained it if an effect asked for that.
    async fn reconfigure(&self, cx: &Context, node: &Machine, drift: &[Drift]) -> Result<()>;

    /// Unmounts the volumes that have left the file, and changes nothing else.
    async fn unmount(&self, cx: &Context, node: &Machine) -> Result<()> {
        upkeep::release(cx, node).await
    }

    /// What on a node does not yet run as its files say, if anything. Without this a health gate
    /// would pass on the processes from before a change.
    async fn lag(&self, _cx: &Context, _node: &Machine) -> Result<Option<String>> {
        Ok(None)
    }

    /// The end of what a node's services have said, each part as `quote` gives it.
    async fn log_tail(&self, cx: &Context, node: &Machine) -> Result<String>;

    /// The files of a node's certificates, kubeconfigs included.
    fn certificates(&self, _node: &Machine) -> Vec<String> {
        Vec::new()
    }

    /// Gives a node new certificates and restarts what uses them, with or without an API. It carries
    /// out none of the file's edits.
    async fn renew(&self, cx: &Context, node: &Machine) -> Result<()>;

    /// Reboots a node, and returns when it answers again.
    async fn reboot(&self, cx: &Context, node: &Machine) -> Result<()> {
        upkeep::reboot(cx, node).await
    }

    /// What is out of date in the cluster as a whole, once all nodes are current.
    async fn cluster_drift(&self, _cx: &Context, _via: &Machine) -> Result<Vec<Drift>> {
        Ok(Vec::new())
    }

    /// Removes what `cluster_drift` reported.
    async fn reconfigure_cluster(&self, _cx: &Context, _via: &Machine) -> Result<()> {
        Ok(())
    }

    /// etcd's members as `via` sees them.
    async fn members(&self, cx: &Context, via: &Machine) -> Result<Vec<Member>>;

    /// Readies a control plane to leave etcd: it gives up the API's virtual address, and will not
    /// join again by itself. If it stays after all, `inspect` reports drift that undoes this.
    async fn withdraw(&self, cx: &Context, node: &Machine) -> Result<()>;

    /// Takes a control plane out of etcd. Its machine may be gone, dead or already rebuilt.
    async fn remove_member(&self, cx: &Context, member: &Member, via: &Machine) -> Result<()>;

    /// Stops the kubelet of a drained node that still answers, so that it cannot register again.
    async fn stop(&self, cx: &Context, node: &Machine) -> Result<()>;

    /// Deletes what, besides its Node object, would keep a new machine from taking this name.
    async fn forget(&self, _cx: &Context, _node: &str, _via: &Machine) -> Result<()> {
        Ok(())
    }

    /// Wipes the distribution off a machine that stays, without asking the cluster. Keeps data volumes.
    async fn reset(&self, cx: &Context, node: &Machine) -> Result<()>;

    /// An etcd snapshot, with the checksum that etcd appends.
    async fn snapshot(&self, cx: &Context, node: &Machine) -> Result<Vec<u8>>;

    /// The same, once that checksum has held.
    async fn backup(&self, cx: &Context, node: &Machine) -> Result<crate::Backup> {
        crate::Backup::verified(self.snapshot(cx, node).await?)
            .map_err(|cause| crate::Error::unexpected(&node.name, cause))
    }

    /// Makes `node` the only etcd member, holding the snapshot, and leaves `others` (the remaining
    /// control planes) so that `inspect` reports them as not joined. Any of them may be blank.
    async fn restore(
        &self,
        cx: &Context,
        node: &Machine,
        others: &[Machine],
        snapshot: &[u8],
    ) -> Result<()>;
}
