//! The checked form of a cluster file.

mod inherit;
mod installation;
mod node;
mod reach;
mod resolve;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use installation::Installation;
pub use node::{Node, NodePatch, NodeSettings, Pool};
pub use reach::{API_PORT, AccessPath, ApiFront};

use crate::{
    Access, Api, Attachment, AttachmentKind, Chart, ClusterSpec, Cni, Conventions, Distribution,
    DistributionKind, Dns, KeyPath, Network, OneOrMany, OpenShift, Os, Patch, Platform, Problem,
    Problems, Provider, ProviderKind, Role, Setup, Source, validate,
};

/// A cluster that has passed every check of this crate, with its defaults resolved.
///
/// It lends out its parts and never changes, so it stays valid. To make a different one, edit a
/// copy of [`spec`](Self::spec) and check that.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cluster {
    spec: ClusterSpec,
    provider: Provider,
    distribution: Distribution,
    installation: Option<Installation>,
    network: Network,
    pools: Vec<Pool>,
    nodes: Vec<Node>,
    positions: foldhash::HashMap<String, usize>,
    warnings: Vec<Problem>,
}

impl Cluster {
    /// Checks a cluster, and reports everything that is wrong with it.
    pub fn new(spec: ClusterSpec) -> Result<Self, Problems> {
        validate::cluster(spec, None)
    }

    /// Reads and checks a cluster file. To learn where its problems lie, use a [`Source`].
    pub fn from_yaml(text: &str) -> Result<Self, Problems> {
        Source::new(text).cluster()
    }

    pub(crate) fn with_warnings(self, mut warnings: Vec<Problem>) -> Self {
        warnings.retain(|it| self.heeds(it));
        Self { warnings, ..self }
    }

    /// What it was made from.
    pub fn spec(&self) -> &ClusterSpec {
        &self.spec
    }

    /// What is allowed in it but probably not meant.
    pub fn warnings(&self) -> &[Problem] {
        &self.warnings
    }

    /// Whether the file's `acknowledge` lists a code.
    pub fn acknowledges(&self, code: crate::WarningCode) -> bool {
        self.spec().acknowledge.contains(&code)
    }

    /// Whether a problem is an error, or a warning that has not been acknowledged.
    pub fn heeds(&self, problem: &Problem) -> bool {
        problem.is_error() || !problem.code.is_some_and(|code| self.acknowledges(code))
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.spec.name
    }

    /// Where its machines come from.
    pub fn provider(&self) -> &Provider {
        &self.provider
    }

    /// Which Kubernetes runs on them.
    pub fn distribution(&self) -> &Distribution {
        &self.distribution
    }

    /// Its networks, with IPv4 before IPv6 in every list but `nameservers` and `reserved`.
    /// `cidr` is empty only on a cloud.
    pub fn network(&self) -> &Network {
        &self.network
    }

    /// The most that fits through the nodes' network, if the file or the provider tells.
    pub fn mtu(&self) -> Option<u16> {
        let is_talos = self.distribution_kind() == DistributionKind::Talos;
        // Talos sets its link there to this, and not to what the network carries.
        let of_links = (is_talos && self.provider_kind() == ProviderKind::Azure).then_some(1400);
        let of_vswitch = self
            .pools
            .iter()
            .any(|pool| pool.vswitch.is_some())
            .then_some(1400);
        [self.network.mtu, self.platform().mtu, of_links, of_vswitch]
            .into_iter()
            .flatten()
            .min()
    }

    /// The settings of its API endpoint.
    pub fn api(&self) -> &Api {
        &self.spec.api
    }

    /// Who may reach it.
    pub fn access(&self) -> &Access {
        &self.spec.access
    }

    /// Its DNS zones.
    pub fn dns(&self) -> &Dns {
        &self.spec.dns
    }

    /// Settings for images that run cloud-init.
    pub fn os(&self) -> &Os {
        &self.spec.os
    }

    /// For each registry, the endpoints that are tried before it.
    pub fn registry_mirrors(&self) -> &BTreeMap<String, OneOrMany<String>> {
        &self.spec.registry_mirrors
    }

    /// The network plugin to install: none on OpenShift, or beside Talos's `cniManifests`.
    pub fn cni(&self) -> Cni {
        match &self.distribution {
            Distribution::OpenShift(_) => Cni::None,
            Distribution::Talos(talos) if !talos.cni_manifests.is_empty() => Cni::None,
            Distribution::K3s(_) | Distribution::Talos(_) | Distribution::Kubeadm(_) => {
                self.spec.addons.cni.unwrap_or_default()
            }
        }
    }

    /// Whether the provider's cloud controller is to be installed.
    pub fn cloud_controller(&self) -> bool {
        let asked = self.spec.addons.cloud_controller;
        asked.unwrap_or_else(|| self.has_cloud_addons_by_default())
    }

    /// Whether the provider's CSI driver is to be installed.
    pub fn storage(&self) -> bool {
        let asked = self.spec.addons.storage;
        asked.unwrap_or_else(|| self.has_cloud_addons_by_default())
    }

    fn has_cloud_addons_by_default(&self) -> bool {
        let platform = self.platform();
        platform.is_cloud()
            && platform.drivers.is_some()
            && self.conventions().setup != Setup::Installer
    }

    /// The operator's own Helm charts.
    pub fn charts(&self) -> &[Chart] {
        &self.spec.addons.charts
    }

    /// The age public keys to which the secrets file is encrypted.
    pub fn recipients(&self) -> &[String] {
        &self.spec.secrets.recipients
    }

    /// Whether `destroy` must refuse.
    pub fn is_protected(&self) -> bool {
        self.spec.protect
    }

    /// Its pools, in the file's order.
    pub fn pools(&self) -> &[Pool] {
        &self.pools
    }

    /// The pool of that name.
    pub fn pool(&self, name: &str) -> Option<&Pool> {
        self.pools.iter().find(|pool| pool.name == name)
    }

    /// Its nodes, in the file's order.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// Those of its nodes that come from its provider, and not from a pool's own.
    pub fn providers_nodes(&self) -> impl Iterator<Item = &Node> + Clone {
        self.nodes
            .iter()
            .filter(|node| node.platform == self.platform())
    }

    /// The [`Pool::template`] of each autoscaled pool.
    pub fn templates(&self) -> impl Iterator<Item = &Node> + Clone {
        self.pools.iter().flat_map(|pool| &pool.template)
    }

    /// Whether it has an autoscaled pool.
    pub fn autoscales(&self) -> bool {
        self.templates().next().is_some()
    }

    /// Whether it has a pool of existing machines beside its provider's own.
    pub fn is_mixed(&self) -> bool {
        self.pools
            .iter()
            .any(|pool| pool.platform != self.platform())
    }

    /// How many nodes it has with every autoscaled pool at its largest.
    pub fn most_nodes(&self) -> usize {
        self.pools.iter().map(Pool::most_nodes).sum()
    }

    /// One node for each declaration in the file: the first of a pool's counted nodes, every listed
    /// one, and each template. Checking these covers all [`NodeSettings`].
    pub fn distinct_nodes(&self) -> impl Iterator<Item = &Node> + Clone {
        let runs = self
            .nodes
            .chunk_by(|a, b| Arc::ptr_eq(&a.settings, &b.settings));
        runs.filter_map(<[_]>::first).chain(self.templates())
    }

    /// The node of that name.
    pub fn node(&self, name: &str) -> Option<&Node> {
        self.nodes.get(*self.positions.get(name)?)
    }

    /// The nodes of one of its pools.
    pub fn nodes_of(&self, pool: &Pool) -> &[Node] {
        self.nodes.get(pool.nodes.clone()).unwrap_or_default()
    }

    /// Its control planes, of which there is at least one.
    pub fn control_planes(&self) -> impl Iterator<Item = &Node> + Clone {
        let pools = self.pools.iter();
        pools
            .filter(|pool| pool.role == Role::ControlPlane)
            .flat_map(|pool| self.nodes_of(pool))
    }

    /// Its workers.
    pub fn workers(&self) -> impl Iterator<Item = &Node> + Clone {
        self.nodes.iter().filter(|node| !node.is_control_plane())
    }

    /// Whether control planes take workloads: if their pools say so, or there is no worker.
    pub fn control_planes_take_workloads(&self) -> bool {
        self.spec
            .pools
            .iter()
            .any(|pool| pool.schedulable == Some(true))
            || self.workers().next().is_none()
    }

    /// Every location in use: the provider's own first, then in the file's order.
    pub fn locations(&self) -> Vec<&str> {
        let of_pools = self.pools.iter().flat_map(|pool| &pool.locations);
        let listed = self.spec.pools.iter().flat_map(|pool| &pool.nodes);
        let of_nodes = listed.flat_map(|node| &node.location);
        let mut seen = BTreeSet::from([""]);
        std::iter::once(self.provider.location())
            .chain(of_pools.chain(of_nodes).map(String::as_str))
            .chain(self.dedicated_bastion().map(|_| self.bastion_location()))
            .filter(|location| seen.insert(location))
            .collect()
    }

    /// Shorthand for the kind of [`provider`](Self::provider).
    pub fn provider_kind(&self) -> ProviderKind {
        self.provider.kind()
    }

    /// Shorthand for the kind of [`distribution`](Self::distribution).
    pub fn distribution_kind(&self) -> DistributionKind {
        self.distribution.kind()
    }

    /// The settings that are kept current on the Linux of a node, a template or the dedicated bastion.
    pub fn os_of(&self, machine: &str) -> crate::PoolOs {
        let mut os = self.os().for_pools();
        let node = self
            .node(machine)
            .or_else(|| self.templates().find(|it| it.name == machine));
        let Some((node, pool)) = node.and_then(|it| Some((it, self.pool(&it.pool)?))) else {
            return os;
        };
        for (name, value) in node.expected_sysctls() {
            os.sysctls
                .entry((*name).to_owned())
                .or_insert_with(|| (*value).to_owned());
        }
        os.nameservers.clone_from(&self.network().nameservers);
        pool.os.inheriting(os)
    }

    /// Its provider's record.
    pub fn platform(&self) -> &'static Platform {
        self.provider_kind().platform()
    }

    /// The record of a node's provider. For any other machine it is the cluster's.
    pub fn platform_of(&self, machine: &str) -> &'static Platform {
        self.node(machine)
            .map_or(self.platform(), |node| node.platform)
    }

    /// Its distribution's record.
    pub fn conventions(&self) -> &'static Conventions {
        self.distribution_kind().conventions()
    }

    /// The files that it names and that rendering or its provider need, each once.
    pub fn attachments(&self) -> Vec<Attachment> {
        let mut files = BTreeMap::new();
        let mut add = |path: &str, key: KeyPath, kind| {
            let path = path.to_owned();
            let file = files.entry(path.clone());
            file.or_insert(Attachment { path, key, kind });
        };
        if let Provider::Proxmox(proxmox) = &self.provider
            && let Some(path) = &proxmox.tls.ca_file
        {
            let key = "provider.proxmox.tls.caFile".into();
            add(path, key, AttachmentKind::CaFile);
        }
        for (index, path) in self.spec.trusted_authorities.iter().enumerate() {
            add(
                path,
                KeyPath::from("trustedAuthorities").index(index),
                AttachmentKind::CaFile,
            );
        }
        if let Distribution::OpenShift(openshift) = &self.distribution {
            for name in OpenShift::ASSETS {
                let key = "distribution.openshift.assets".into();
                add(&openshift.asset(name), key, AttachmentKind::InstallerAsset);
            }
        }
        for patch in self.distinct_nodes().flat_map(|node| &node.patches) {
            if let Patch::File(path) = &patch.patch {
                add(path, patch.path.clone(), AttachmentKind::Patch);
            }
        }
        for (index, chart) in self.charts().iter().enumerate() {
            let key = KeyPath::from("addons.charts")
                .index(index)
                .key("valuesFiles");
            for (index, path) in chart.values_files.iter().enumerate() {
                add(path, key.index(index), AttachmentKind::Values);
            }
        }
        for (index, manifest) in self.spec.addons.manifests.iter().enumerate() {
            if let crate::Manifest::Path(path) = manifest {
                add(
                    path,
                    KeyPath::from("addons.manifests").index(index),
                    AttachmentKind::Manifests,
                );
            }
        }
        files.into_values().collect()
    }
}

impl TryFrom<ClusterSpec> for Cluster {
    type Error = Problems;

    fn try_from(spec: ClusterSpec) -> Result<Self, Problems> {
        Self::new(spec)
    }
}
