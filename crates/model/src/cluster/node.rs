//! Pools and nodes with everything that they inherit filled in.

use serde_json::Value;
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::ops::{Deref, Range};
use std::sync::Arc;

use crate::{
    Cidr, K3sNode, KeyPath, KubeadmNode, LoadBalancer, Machine, Patch, Port, Role, Taint,
    TalosNode, Volume,
};

const KUBELET_SYSCTLS: &[(&str, &str)] = &[
    ("kernel.keys.root_maxbytes", "25000000"),
    ("kernel.keys.root_maxkeys", "1000000"),
    ("kernel.panic", "10"),
    ("kernel.panic_on_oops", "1"),
    ("vm.overcommit_memory", "1"),
    ("vm.panic_on_oom", "0"),
];

/// A pool of a valid [`Cluster`](crate::Cluster).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Pool {
    /// Its name.
    pub name: String,
    /// What its nodes do.
    pub role: Role,
    /// Where the file declares it.
    pub path: KeyPath,
    /// The locations over which it is spread. Empty only for existing machines.
    pub locations: Vec<String>,
    /// The machine that its nodes start from.
    pub machine: Machine,
    /// Its pinned subnet, IPv4 first; empty when the plan chooses.
    pub subnet: Vec<Cidr>,
    /// The Azure subnet that it borrows.
    pub existing_subnet: Option<String>,
    /// Ports that are open to the outside.
    pub ports: Vec<Port>,
    /// Its load balancer, with the defaults copied into each port. The API's port is not listed.
    pub load_balancer: Option<LoadBalancer>,
    /// How many nodes a rolling change takes down at once. Always 1 for a control plane.
    pub max_unavailable: usize,
    /// Its provider's record: the cluster's, or that of existing machines.
    pub platform: &'static crate::Platform,
    /// The Hetzner vSwitch that its existing machines are on.
    pub vswitch: Option<u32>,
    /// Its bounds, if the cluster autoscaler makes its nodes.
    pub autoscale: Option<crate::Autoscale>,
    /// What each of those nodes is like. Its name is no machine's.
    pub template: Option<Node>,
    pub(super) unavailable: Option<crate::Share>,
    pub(super) os: crate::PoolOs,
    pub(super) nodes: Range<usize>,
}

impl Pool {
    /// How many nodes it has, which may be none.
    pub fn count(&self) -> usize {
        self.nodes.len()
    }

    /// The most nodes that it may have.
    pub fn most_nodes(&self) -> usize {
        self.autoscale
            .as_ref()
            .map_or(self.count(), |it| it.max as usize)
    }

    /// [`max_unavailable`](Self::max_unavailable), while it has so many nodes.
    pub fn max_unavailable_of(&self, nodes: usize) -> usize {
        self.unavailable.map_or(1, |share| share.of(nodes))
    }
}

/// A node of a valid [`Cluster`](crate::Cluster). It dereferences to its [`NodeSettings`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Node {
    /// Its name, which is also its host name.
    pub name: String,
    /// Its position in its pool, from 0.
    pub index: usize,
    /// The location that its position gives it. Empty for existing machines.
    pub location: String,
    /// The zone that its position gives it, out of `machine.zones`.
    pub zone: Option<String>,
    pub(super) settings: Arc<NodeSettings>,
}

impl Deref for Node {
    type Target = NodeSettings;

    fn deref(&self) -> &NodeSettings {
        &self.settings
    }
}

/// A node's own settings, with those of its pool and of the cluster merged in. The counted nodes
/// of a pool share one copy.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct NodeSettings {
    /// Its pool's name.
    pub pool: String,
    /// What it does.
    pub role: Role,
    /// Its pool's [`Pool::platform`].
    pub platform: &'static crate::Platform,
    /// Whether it is a [`Pool::template`].
    pub is_template: bool,
    /// Where the file declares it: its own entry, or its pool if it is counted.
    pub path: KeyPath,
    /// The locations that the file allows it. A running node may stay in any of them.
    pub locations: Vec<String>,
    /// Its machine. `image`, and on Proxmox `storage`, `template` and `disk`, hold the defaults.
    pub machine: Machine,
    /// Pinned addresses, on any of its networks.
    pub addresses: Vec<IpAddr>,
    /// The address at which an existing machine is reached, if not its planned one.
    pub reach_at: Option<IpAddr>,
    /// The name of an existing machine's interface on the primary network.
    pub interface: Option<String>,
    /// The MAC address of that interface, in lower case.
    pub mac: Option<String>,
    /// The extra networks that it joins by name or by a pin, in the order of `network.extra`.
    pub networks: Vec<String>,
    /// Whether it has a public address.
    pub public_ip: bool,
    /// Kubernetes labels.
    pub labels: BTreeMap<String, String>,
    /// Kubernetes taints.
    pub taints: Vec<Taint>,
    /// Words that group nodes.
    pub tags: Vec<String>,
    /// Data disks.
    pub volumes: Vec<Volume>,
    /// k3s options of the cluster, its role, its pool and itself.
    pub k3s: Arc<K3sNode>,
    /// Kubelet arguments of the cluster, its pool and itself.
    pub kubeadm: Arc<KubeadmNode>,
    /// Talos settings of the cluster, its pool and itself. The patches are in [`Self::patches`].
    pub talos: Arc<TalosNode>,
    /// Talos patches of the cluster, its role, its pool and itself, in that order.
    pub patches: Vec<Arc<NodePatch>>,
}

impl Node {
    /// The label of an existing machine beside a provider's own, which the provider's drivers avoid.
    pub const EXISTING_LABEL: (&str, &str) = ("keelwright.dev/provider", "existing");

    /// The same node with one more label.
    #[must_use]
    pub fn with_label(&self, key: &str, value: &str) -> Self {
        let mut node = self.clone();
        Arc::make_mut(&mut node.settings)
            .labels
            .insert(key.to_owned(), value.to_owned());
        node
    }

    /// Whether a kubelet may put a label with this key on its own Node.
    pub fn may_label_itself(key: &str) -> bool {
        let domain = key.split_once('/').map_or("", |(domain, _)| domain);
        let within = |zone: &str| {
            domain
                .strip_suffix(zone)
                .is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
        };
        !(within("kubernetes.io") || within("k8s.io"))
            || within("node.kubernetes.io")
            || within("kubelet.kubernetes.io")
            || matches!(
                key,
                "topology.kubernetes.io/region" | "topology.kubernetes.io/zone"
            )
    }

    /// Whether it runs the API and etcd.
    pub fn is_control_plane(&self) -> bool {
        self.role == Role::ControlPlane
    }

    /// The kernel parameters without which its kubelet exits, if it is told not to set them itself.
    pub(crate) fn expected_sysctls(&self) -> &'static [(&'static str, &'static str)] {
        const FLAG: &str = "protect-kernel-defaults";
        let is_true = |text: &str| matches!(text, "true" | "True" | "TRUE" | "t" | "T" | "1");
        let is_on = |value: &Value| {
            value
                .as_str()
                .map_or(*value == true || *value == 1, is_true)
        };
        let is_passed = |value: &Value| {
            let mut arguments = value
                .as_array()
                .map_or(std::slice::from_ref(value), Vec::as_slice)
                .iter();
            arguments.any(|it| {
                let argument = it.as_str().unwrap_or_default().trim_start_matches('-');
                let (name, value) = argument.split_once('=').unwrap_or((argument, "true"));
                name == FLAG && is_true(value)
            })
        };
        let mut options = self.k3s.options.iter();
        let by_k3s = options.any(|(key, value)| match key.trim_end_matches('+') {
            FLAG => is_on(value),
            "kubelet-arg" => is_passed(value),
            _ => false,
        });
        if by_k3s
            || self
                .kubeadm
                .kubelet_args
                .get(FLAG)
                .is_some_and(|it| is_true(it))
        {
            KUBELET_SYSCTLS
        } else {
            &[]
        }
    }

    /// Whether it carries `tag`.
    pub fn has_tag(&self, tag: &str) -> bool {
        self.tags.iter().any(|own| own == tag)
    }
}

/// A Talos patch, and where the file declares it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct NodePatch {
    /// Where the file declares it.
    pub path: KeyPath,
    /// The patch.
    pub patch: Patch,
}
