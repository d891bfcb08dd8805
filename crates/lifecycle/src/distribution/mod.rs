//! What differs between Kubernetes distributions.
//!
//! Order, quorum, draining and founding once are decided elsewhere, for all of them. Every method
//! here that changes something may be cut short and called again, and then finishes its job.

mod state;

use std::sync::Arc;

use async_trait::async_trait;
use keelwright_model::{Cluster, Stage};
use keelwright_providers::{BootData, Needs};

pub(crate) use self::state::{Drift, Effect, Member, NodeState};
use crate::context::{Context, Machine};
use crate::kube::Credentials;
use crate::{Change, Result};

/// The distribution that the cluster file names.
pub(crate) fn of(cluster: &Cluster) -> Result<Arc<dyn Distribution>> {
    match cluster.distribution() {
        keelwright_model::Distribution::Talos(_) => Ok(Arc::new(crate::talos::Talos::default())),
        keelwright_model::Distribution::K3s(settings) => {
            Ok(Arc::new(crate::k3s::K3s(settings.clone())))
        }
        keelwright_model::Distribution::OpenShift(_) => Ok(Arc::new(crate::openshift::OpenShift)),
        keelwright_model::Distribution::Kubeadm(settings) => {
            Ok(Arc::new(crate::kubeadm::Kubeadm::new(settings)))
        }
        other => Err(crate::Error::refused(
            format!("this release cannot run {}", other.kind()),
            "choose another distribution",
        )),
    }
}

#[async_trait]
pub(crate) trait Distribution: Send + Sync {
    /// What the provider must supply. The default suits machines reached by SSH on a stock image.
    fn needs(&self, cx: &Context) -> Result<Needs> {
        crate::guests::cloud_init_needs(cx)
    }

    /// What a machine boots with. The default is its cloud-init files.
    fn boot_data(&self, cx: &Context, machine: &str) -> Result<BootData> {
        crate::guests::cloud_init_boot_data(cx, machine)
    }

    /// An administrator's way into the Kubernetes API. The default is signed by our own CA.
    fn credentials(&self, cx: &Context) -> Result<Credentials> {
        Credentials::issue(cx)
    }

    /// Refuses, by reading only, a plan that this distribution cannot carry out.
    fn vet(&self, _cx: &Context, _changes: &[Change]) -> Result<()> {
        Ok(())
    }

    /// Runs once before the first cloud write of a run.
    async fn begin(&self, _cx: &Context) -> Result<()> {
        Ok(())
    }

    fn assembly(&self) -> Assembly<'_>;
}

/// Who turns machines into a cluster.
#[derive(Clone, Copy)]
pub(crate) enum Assembly<'a> {
    /// We do, node by node.
    ByNode(&'a dyn NodeControl),
    /// The machines do, once they are started in the right order.
    Staged(&'a dyn Installer),
}

/// Actions on single nodes. `via` is always a healthy control plane other than `node`.
#[async_trait]
pub(crate) trait NodeControl: Send + Sync {
    /// One look at a node, writing nothing. Fails with a transient error if it does not answer.
    /// `node` may have left the cluster file; it has no drift then.
    async fn inspect(&self, cx: &Context, node: &Machine) -> Result<NodeState>;

    /// Readies a node that has not joined: all that needs no other node. Runs on many at once.
    async fn prepare(&self, cx: &Context, node: &Machine) -> Result<()>;

    /// Starts a new cluster. Called only when no other control plane holds etcd data.
    async fn found(&self, cx: &Context, node: &Machine) -> Result<()>;

    /// Joins a prepared node. Control planes come one at a time, workers together.
    /// The caller waits for the Node object and, on a control plane, for its API and etcd member.
    async fn join(&self, cx: &Context, node: &Machine, via: &Machine) -> Result<()>;

    /// Whether workers may join while a control plane does.
    fn admits_workers_early(&self) -> bool {
        true
    }

    /// Removes the drift that `inspect` reported, upgrades included, and returns when the node runs
    /// the new configuration. The caller has drained it if an effect asked for that.
    async fn reconfigure(&self, cx: &Context, node: &Machine, drift: &[Drift]) -> Result<()>;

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

/// A distribution that installs, upgrades and repairs itself.
///
/// For each stage the cloud is surveyed anew (so `needs` may change between stages), that stage's
/// resources are made, and `finish` is called. Removed workers are drained for it.
#[async_trait]
pub(crate) trait Installer: Send + Sync {
    /// What remains to be done inside the cluster, for the plan. Writes nothing.
    async fn pending(&self, cx: &Context) -> Result<Vec<Change>>;

    async fn finish(&self, cx: &Context, stage: Stage) -> Result<()>;
}
