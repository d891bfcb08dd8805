//! All that a plan is made from: the cluster file, the lock, the cloud, Kubernetes and etcd.

use std::net::IpAddr;

use keelwright_model::Role;
use serde::{Deserialize, Serialize};

use crate::Change;

/// A cluster as it is and as it should be. It holds no secret.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct World {
    /// The cluster's name.
    pub name: String,
    /// The file says `protect: true`.
    pub protected: bool,
    /// What its distribution can do.
    pub rules: Rules,
    /// The lock says that it has run, and so must not be founded again.
    pub founded: bool,
    /// The lock says that a `destroy` has begun.
    pub destroying: bool,
    /// This run has restored etcd.
    pub restored: bool,
    /// Its Secrets are not encrypted in etcd, and this run cannot change that.
    pub secrets_are_plain: bool,
    /// Its cloud holds nothing at all that carries its mark.
    pub cloud_is_empty: bool,
    /// What the cloud must change, in an order in which it can.
    pub cloud: Vec<CloudChange>,
    /// Whether some control plane's Kubernetes API answers.
    pub api_serves: bool,
    /// The API's certificates must name an address that the cloud has yet to assign.
    pub api_names_pending: bool,
    /// They name each control plane's public address, which a new machine does not keep.
    pub api_names_follow_machines: bool,
    /// The load balancer or VIP that the file puts before the API is not the one that is there.
    pub api_front_moves: bool,
    /// The pools of the file, in its order.
    pub pools: Vec<Pool>,
    /// The nodes of the file in its order, then all others that any source knows.
    pub nodes: Vec<Node>,
    /// The dedicated bastion of the file.
    pub bastion: Option<Bastion>,
    /// What is out of date in the distribution's own workloads, such as kube-proxy.
    pub components: Vec<Drift>,
    /// The add-ons of the file in the order of their installation, then those that have left it.
    pub addons: Vec<Addon>,
    /// Set for a distribution that installs and repairs itself.
    pub installation: Option<Installation>,
    /// The rotation that this run is to carry out, until it has.
    pub rotation: Option<Rotation>,
    /// The machines that this run's [maintenance](crate::Goal::maintenance), or an unfinished run of it, is done with.
    pub attended: std::collections::BTreeSet<String>,
    /// This run has had the machines fetch their lists of updates.
    pub refreshed: bool,
}

impl World {
    /// The name of the cluster autoscaler among the [`addons`](Self::addons).
    pub const AUTOSCALER: &str = keelwright_model::releases::addons::Pin::AUTOSCALER.name;

    /// The pool of an autoscaled node, if the file still has it autoscaled.
    pub fn pool_scaling(&self, node: &Node) -> Option<&Pool> {
        self.pools
            .iter()
            .find(|pool| pool.autoscaled && Some(&pool.name) == node.group.as_ref())
    }
}

/// The replacement of some keys, in passes that each reach every node before the next begins.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rotation {
    /// Which keys, as the command calls them.
    pub subject: String,
    /// The pass that has begun. What it has yet to do shows as the nodes' drift.
    pub reached: Option<Pass>,
    /// The passes that have not.
    pub ahead: Vec<Pass>,
}

/// One phase of a [`Rotation`].
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Pass {
    /// What it is for.
    pub purpose: String,
    /// What it does to each control plane.
    pub control_planes: Option<Effect>,
    /// What it does to each worker.
    pub workers: Option<Effect>,

    /// Pods hold what it has outdated until they restart.
    pub restarts_pods: bool,
    /// Every Secret must be stored anew after it.
    pub rewrites_secrets: bool,
    /// It outdates what autoscaled nodes have joined with.
    pub outdates_templates: bool,
}

/// What one source says of one thing.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Observed<T> {
    /// It could not be asked, for this reason.
    Unknown(String),
    /// It was asked, and there is none.
    #[default]
    Absent,
    /// It was asked, and there is this.
    Present(T),
}

impl<T> Observed<T> {
    /// What is known to be there.
    pub fn present(&self) -> Option<&T> {
        match self {
            Self::Present(value) => Some(value),
            Self::Unknown(_) | Self::Absent => None,
        }
    }

    /// Whether it is known not to be there.
    pub fn is_absent(&self) -> bool {
        matches!(self, Self::Absent)
    }

    /// Whether it could not be asked about.
    pub fn is_unknown(&self) -> bool {
        matches!(self, Self::Unknown(_))
    }
}

impl<T> From<Option<T>> for Observed<T> {
    fn from(answer: Option<T>) -> Self {
        answer.map_or(Self::Absent, Self::Present)
    }
}

/// The abilities in which distributions differ. The default is the most cautious.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rules {
    /// One of exactly two control planes can take a new system image.
    pub reimages_a_pair: bool,
    /// A restore leaves the workloads' files on the control planes.
    pub restore_keeps_disks: bool,
    /// A control plane may join with a later release than the others run, and so upgrade the cluster.
    pub upgrades_by_joining: bool,
    /// Its system is one image: it has no packages to patch, and issues its certificates as it boots.
    pub is_immutable: bool,
}

impl Rules {
    /// Whether a control plane that has this difference keeps a new one from joining.
    pub(crate) fn blocks_joins(self, drift: &Drift) -> bool {
        match drift.cause {
            Cause::Shared => true,
            Cause::Kubernetes => !self.upgrades_by_joining,
            _ => false,
        }
    }
}

/// A change that the provider's engine has found.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct CloudChange {
    /// What is done.
    pub change: Change,
    /// The places in [`World::cloud`] of the changes that it cannot be made without.
    pub after: Vec<usize>,
    /// Why it cannot be made now.
    pub blocked: Option<String>,
}

/// A pool of the file.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Pool {
    /// Its name.
    pub name: String,
    /// How many of its nodes may be down at once.
    pub max_unavailable: usize,
    /// Whether the cluster autoscaler makes its nodes.
    #[serde(default)]
    pub autoscaled: bool,
}

/// One name, and what each source says of it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Node {
    /// Its name.
    pub name: String,
    /// What it does.
    pub role: Role,
    /// Where its machine came from.
    pub origin: Origin,
    /// Its pool, if the file has it.
    pub pool: Option<String>,
    /// The pool for which the autoscaler has made it, whether or not the file still has that.
    pub group: Option<String>,

    /// The pool that it has left, if the autoscaler now makes that pool's nodes.
    pub succeeded_by: Option<String>,
    /// Whether the lock knows of its machine.
    pub in_lock: bool,
    /// The lock says that its machine has been ordered, and has not answered yet.
    pub booting: bool,
    /// The address that the lock plans for it.
    pub planned_address: Option<IpAddr>,
    /// The address at which it runs. Looked up only when the lock has proved stale.
    pub address: Option<IpAddr>,
    /// Its machine, and what the machine says of itself.
    pub machine: Observed<NodeState>,
    /// The provider cannot be asked about its machine, so waiting for that is of no use.
    pub host_is_down: bool,
    /// A data volume of an earlier machine awaits it, and may hold etcd's data.
    pub inherits_volume: bool,
    /// This run has made, wiped or joined its machine.
    pub fresh: bool,
    /// Its Node object.
    pub registration: Observed<Registration>,
    /// Its place in etcd.
    pub member: Observed<Member>,
    /// Whether its own Kubernetes API is ready.
    pub serves: bool,
    /// The bound claims, as `NAMESPACE/NAME`, whose data lies on its own disk.
    pub claims: Vec<String>,
    /// Its pods, as `NAMESPACE/NAME`, that no controller would start elsewhere.
    pub bare_pods: Vec<String>,
}

impl Node {
    /// Whether it runs the API and etcd.
    pub fn is_control_plane(&self) -> bool {
        self.role == Role::ControlPlane
    }

    /// Whether the file has it.
    pub fn is_wanted(&self) -> bool {
        self.pool.is_some()
    }

    /// Whether its machine says that founding or joining has run to its end.
    pub fn has_joined(&self) -> bool {
        self.machine.present().is_some_and(|state| state.joined)
    }

    /// Nothing of an earlier life is on its machine, so a Node or member of its name is a dead one.
    pub fn is_blank(&self) -> bool {
        let blank = self.machine.present().is_some_and(NodeState::is_blank);
        self.origin != Origin::Foreign && (blank || self.machine.is_absent())
    }

    /// Where its system goes when it next joins.
    pub fn destination(&self) -> Option<&Destination> {
        self.machine.present()?.installs_to.as_ref()
    }

    /// How its machine differs from the file.
    pub fn drift(&self) -> &[Drift] {
        self.machine.present().map_or(&[], |state| &state.drift)
    }
}

/// Where a node's machine came from.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum Origin {
    /// We made it, and may delete it.
    #[default]
    Made,
    /// It was there, and is wiped where ours would be deleted.
    Existing,
    /// Someone else joined it. Its machine is never touched.
    Foreign,
    /// The autoscaler made it. It is never changed, and deleted once it is out of date.
    Autoscaled,
}

/// What a machine says of itself. The default is one that the distribution has never run on.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeState {
    /// Founding or joining has run to its end.
    pub joined: bool,
    /// Founding has begun here and not ended.
    pub founding: bool,
    /// Joining has begun here and not ended, so a Node or etcd member of this name is its own.
    pub joining: bool,
    /// There is etcd data on its disk, whether or not etcd runs.
    pub holds_etcd: bool,
    /// It bears our note, so even if it is blank, a reset or a restore may have left files on it.
    pub noted: bool,
    /// How a joined node differs from the file.
    pub drift: Vec<Drift>,
    /// Where its system goes when it next joins, if joining installs one.
    pub installs_to: Option<Destination>,
}

/// The disk that joining puts a machine's system on.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Destination {
    /// This disk is erased.
    Erased(String),
    /// The system is on this disk already, and stays there.
    Kept(String),
    /// No disk can be chosen safely, for this reason.
    Refused(String),
}

impl NodeState {
    /// Whether nothing of a cluster is on it.
    pub fn is_blank(&self) -> bool {
        !(self.joined || self.founding || self.joining || self.holds_etcd)
    }
}

/// One difference between something that runs and the file. It is printed, so it holds no secret.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Drift {
    /// The setting or file that differs.
    pub field: String,
    /// What it is now and what it should be, where that is short and public.
    pub values: Option<(String, String)>,
    /// What removing it does.
    pub effect: Effect,
    /// What kind of difference it is.
    pub cause: Cause,
}

impl Drift {
    /// A setting of the distribution that differs.
    pub fn new(field: impl Into<String>, effect: Effect) -> Self {
        Self {
            field: field.into(),
            values: None,
            effect,
            cause: Cause::Setting,
        }
    }

    /// The same, with what it is and what it should be.
    #[must_use]
    pub fn with_values(mut self, from: impl ToString, to: impl ToString) -> Self {
        self.values = Some((from.to_string(), to.to_string()));
        self
    }

    /// The same, of another kind.
    #[must_use]
    pub fn caused_by(self, cause: Cause) -> Self {
        Self { cause, ..self }
    }
}

/// What removing a difference does to a node, mildest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Effect {
    /// Nothing stops.
    Live,
    /// Kubernetes restarts on the node, and its pods keep running.
    Restart,
    /// The node reboots, or its pods stop.
    Reboot,
}

/// The kinds of [`Drift`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum Cause {
    /// A setting of the distribution.
    Setting,
    /// One that the control planes must agree on before another can join them.
    Shared,
    /// One that cannot change in a running cluster.
    Fixed,
    /// Something of the machine below the distribution: a key, a mount or a setting of `os`.
    Host,
    /// A volume that must be unmounted before the cloud takes it away.
    Release,
    /// The name servers, which the cluster's own DNS reads when its pods start.
    Resolvers,
    /// Where nodes find the API. No newcomer can join until that is settled.
    Endpoint,
    /// Its Node object is that of an earlier machine, and can only be deleted.
    Inheritance,
    /// A service has stopped.
    Service,
    /// It has joined and has no Node object, which only a restart of its kubelet makes.
    Registration,
    /// The version of Kubernetes.
    Kubernetes,
    /// The system image, by its version or its content.
    Image,
    /// The keys that it signs with or accepts.
    Keys,
    /// Certificates that are in the last third of their life.
    Certificates,
    /// The names in the API's certificate, which follow the control planes' addresses.
    ApiNames,
    /// Updates of its system that are on offer, or that await a reboot.
    Updates,
    /// The operator wants it rebooted.
    Reboot,
}

/// A Node object.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Registration {
    /// Its Ready condition.
    pub readiness: Readiness,
    /// Why it cannot take pods, or needs attention.
    pub trouble: Option<String>,
    /// Whether we have cordoned it.
    pub cordoned: bool,
    /// How its `labels` and `taints` differ from the file.
    pub marks: Vec<crate::Reason>,
}

/// A Node's Ready condition.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Readiness {
    /// It takes pods.
    #[default]
    Ready,
    /// Its kubelet says that it does not.
    NotReady,
    /// Its kubelet has stopped reporting.
    Silent,
}

/// A place in etcd.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Member {
    /// It counts towards the quorum, alive or dead.
    Voter,
    /// It has no vote yet.
    Learner,
}

/// A dedicated bastion.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bastion {
    /// Its machine's name.
    pub name: String,
    /// How its machine differs from the file.
    pub drift: Observed<Vec<Drift>>,
    /// This run has made its machine.
    pub fresh: bool,
}

/// A Helm release, or one object of the manifests. Only an object's name has a `/`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Addon {
    /// Its name.
    pub name: String,
    /// What the file says.
    pub wanted: Option<Release>,
    /// What the cluster has, and how far it is the file's.
    pub installed: Option<(Release, Installed)>,
    /// The claims, as `NAMESPACE/NAME`, that go with the installed release.
    pub claims: Vec<String>,
    /// What there is to say of its upgrade or removal, beside its version and namespace.
    pub reasons: Vec<crate::Reason>,
}

/// Where a release is, and of which chart version.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Release {
    /// Its namespace.
    pub namespace: String,
    /// The chart's version.
    pub version: String,
}

/// The state of an installed release.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Installed {
    /// Its installation has begun and not succeeded.
    Partly,
    /// It is not what the file says.
    Outdated,
    /// It is what the file says.
    Current,
}

/// The progress of a distribution that assembles itself from a bootstrap machine.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Installation {
    /// The name of the bootstrap machine.
    pub bootstrap_machine: String,
    /// It has handed the cluster over to the control planes.
    pub bootstrapped: bool,
    /// `*.apps` points at the router's address.
    pub ingress_is_routed: bool,
}
