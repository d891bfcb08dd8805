//! Fills in defaults and flattens pools into nodes. It judges nothing.

use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;

use super::inherit::overlay;
use crate::spec::is_unset;
use crate::{
    Cidr, Cluster, ClusterSpec, Distribution, Installation, K3sNode, KeyPath, KubeadmNode, Machine,
    Network, Node, NodePatch, NodeSettings, NodeSpec, OneOrMany, Patch, Pool, PoolSpec, Provider,
    Role, Size, TalosNode, Vip,
};

const PROXMOX_DISK: Size = Size::from_gib(32);

impl Cluster {
    /// `None` if there is no provider or no distribution.
    pub(crate) fn resolve(spec: ClusterSpec, installation: Option<Installation>) -> Option<Self> {
        let mut cluster = Self {
            provider: spec.provider.clone()?,
            distribution: spec.distribution.clone()?,
            network: network(&spec),
            spec,
            installation,
            pools: Vec::new(),
            nodes: Vec::new(),
            positions: Default::default(),
            warnings: Vec::new(),
        };
        let (mut pools, mut nodes) = (Vec::new(), Vec::new());
        let [control_planes, workers] = [Role::ControlPlane, Role::Worker]
            .map(|role| RoleSettings::of(&cluster.distribution, role));
        for (index, spec) in cluster.spec.pools.iter().enumerate() {
            let mut pool = cluster.resolve_pool(spec, KeyPath::from("pools").index(index));
            let first = nodes.len();
            let wide = match pool.role {
                Role::ControlPlane => &control_planes,
                Role::Worker => &workers,
            };
            nodes.extend(cluster.resolve_nodes(spec, &pool, wide));
            pool.nodes = first..nodes.len();
            pool.max_unavailable = pool.max_unavailable_of(pool.count());
            pool.template = pool.autoscale.is_some().then(|| Node {
                name: format!("the pool {}", pool.name),
                index: 0,
                location: in_turn(&pool.locations, 0).unwrap_or_default(),
                zone: None,
                settings: Arc::new(cluster.common_settings(spec, &pool, wide)),
            });
            pools.push(pool);
        }
        cluster.positions = nodes
            .iter()
            .map(|node| node.name.clone())
            .zip(0..)
            .collect();
        (cluster.pools, cluster.nodes) = (pools, nodes);
        Some(cluster)
    }

    pub(super) fn default_machine(&self) -> Machine {
        let mut machine = Machine {
            image: self.os().image.clone(),
            ..Machine::default()
        };
        if let Provider::Proxmox(proxmox) = &self.provider {
            machine.storage = Some(proxmox.storage().to_owned());
            machine.template = proxmox.template;
            machine.disk = Some(PROXMOX_DISK);
        }
        machine
    }

    fn resolve_pool(&self, spec: &PoolSpec, path: KeyPath) -> Pool {
        let is_existing = spec.provider.is_some();
        let mut locations = spec.location.to_vec();
        if locations.is_empty() && !is_existing && !self.provider.location().is_empty() {
            locations.push(self.provider.location().to_owned());
        }
        let mut machine = spec.machine.inheriting(&self.default_machine());
        if is_existing {
            machine = spec.machine.clone();
        } else if !self.distribution_kind().uses_ssh() {
            // `os.image` is then the bastion's alone.
            machine.image.clone_from(&spec.machine.image);
        }
        Pool {
            name: spec.name.clone(),
            role: spec.role,
            path,
            locations,
            machine,
            subnet: sorted(&spec.subnet).0,
            existing_subnet: spec.existing_subnet.clone(),
            ports: spec.ports.iter().map(|port| port.0.clone()).collect(),
            load_balancer: (spec.load_balancer.as_ref()).map(|own| own.with_defaults_in_ports()),
            max_unavailable: 1,
            platform: if is_existing {
                crate::ProviderKind::Existing.platform()
            } else {
                self.platform()
            },
            vswitch: spec.vswitch,
            autoscale: spec.autoscale.clone(),
            template: None,
            unavailable: spec.max_unavailable,
            os: spec.os.clone(),
            nodes: 0..0,
        }
    }

    fn resolve_nodes(
        &self,
        spec: &PoolSpec,
        pool: &Pool,
        wide: &RoleSettings,
    ) -> impl Iterator<Item = Node> {
        let common = Arc::new(self.common_settings(spec, pool, wide));
        let shared = std::iter::repeat(Arc::clone(&common));
        let counted = self
            .counted_names(pool, spec.count.unwrap_or(0))
            .zip(shared);
        let listed = spec.nodes.iter().enumerate().map(move |(index, own)| {
            let path = pool.path.key("nodes").index(index);
            let settings = self.own_settings(own, &common, path);
            (own.name.clone(), Arc::new(settings))
        });
        let nodes = counted.chain(listed).enumerate();
        nodes.map(|(index, (name, settings))| Node {
            name,
            index,
            location: in_turn(&settings.locations, index).unwrap_or_default(),
            zone: in_turn(&settings.machine.zones, index),
            settings,
        })
    }

    /// What every node of a pool has in common.
    fn common_settings(&self, spec: &PoolSpec, pool: &Pool, wide: &RoleSettings) -> NodeSettings {
        let patches = located(&spec.talos.patches, pool.path.key("talos").key("patches"));
        let mut labels = spec.labels.clone();
        if pool.platform != self.platform() {
            let (key, value) = Node::EXISTING_LABEL;
            labels.insert(key.to_owned(), value.to_owned());
        }
        // Nothing logs in to an autoscaled node, so it needs a public address only as its egress.
        let is_public = match pool.autoscale {
            Some(_) => pool.platform.needs_nat,
            None => pool.platform.owns_machines && self.public_by_default(pool.role),
        };
        NodeSettings {
            pool: pool.name.clone(),
            platform: pool.platform,
            is_template: pool.autoscale.is_some(),
            role: pool.role,
            path: pool.path.clone(),
            locations: pool.locations.clone(),
            machine: pool.machine.clone(),
            addresses: Vec::new(),
            reach_at: None,
            interface: None,
            mac: None,
            networks: self.joined_networks(&spec.networks, &[]),
            public_ip: spec.public_ip.unwrap_or(is_public),
            labels,
            taints: overlay(&[], &spec.taints, |taint| (taint.key.clone(), taint.effect)),
            tags: overlay(&[], &spec.tags, String::clone),
            volumes: spec.volumes.clone(),
            k3s: Arc::new(spec.k3s.inheriting(&wide.k3s)),
            kubeadm: Arc::new(spec.kubeadm.inheriting(&wide.kubeadm)),
            talos: Arc::new(spec.talos.inheriting(&wide.talos)),
            patches: wide.patches.iter().cloned().chain(patches).collect(),
        }
    }

    fn own_settings(&self, own: &NodeSpec, pool: &NodeSettings, path: KeyPath) -> NodeSettings {
        let networks = [pool.networks.as_slice(), &own.networks].concat();
        let patches = located(&own.talos.patches, path.key("talos").key("patches"));
        NodeSettings {
            pool: pool.pool.clone(),
            platform: pool.platform,
            is_template: false,
            role: pool.role,
            path,
            locations: (own.location.clone()).map_or_else(|| pool.locations.clone(), |at| vec![at]),
            machine: own.machine.inheriting(&pool.machine),
            addresses: own.addresses.to_vec(),
            reach_at: own.reach_at,
            interface: own.interface.clone(),
            mac: own.mac.as_deref().map(str::to_lowercase),
            networks: self.joined_networks(&networks, &own.addresses),
            public_ip: own.public_ip.unwrap_or(pool.public_ip),
            labels: (pool.labels.clone().into_iter())
                .chain(own.labels.clone())
                .collect(),
            taints: overlay(&pool.taints, &own.taints, |taint| {
                (taint.key.clone(), taint.effect)
            }),
            tags: overlay(&pool.tags, &own.tags, String::clone),
            volumes: overlay(&pool.volumes, &own.volumes, |volume| volume.name.clone()),
            k3s: shared_unless_set(&own.k3s, &pool.k3s, K3sNode::inheriting),
            kubeadm: shared_unless_set(&own.kubeadm, &pool.kubeadm, KubeadmNode::inheriting),
            talos: shared_unless_set(&own.talos, &pool.talos, TalosNode::inheriting),
            patches: pool.patches.iter().cloned().chain(patches).collect(),
        }
    }

    fn joined_networks(&self, names: &[String], pins: &[IpAddr]) -> Vec<String> {
        let holds_pin = |cidr: &Cidr| pins.iter().any(|pin| cidr.contains(pin));
        let extra = self.network.extra.iter();
        extra
            .filter(|extra| names.contains(&extra.name) || extra.cidr.iter().any(holds_pin))
            .map(|extra| extra.name.clone())
            .collect()
    }
}

/// What the `distribution` block gives to every node of a role.
#[derive(Default)]
struct RoleSettings {
    k3s: K3sNode,
    kubeadm: KubeadmNode,
    talos: TalosNode,
    patches: Vec<Arc<NodePatch>>,
}

impl RoleSettings {
    fn of(distribution: &Distribution, role: Role) -> Self {
        let mut settings = Self::default();
        match distribution {
            Distribution::K3s(k3s) => {
                settings.k3s.options = k3s.options.clone();
                settings.k3s.options.extend(match role {
                    Role::ControlPlane => k3s.server_options.clone(),
                    Role::Worker => k3s.agent_options.clone(),
                });
            }
            Distribution::Kubeadm(kubeadm) => {
                settings.kubeadm.kubelet_args = kubeadm.kubelet_args.clone();
            }
            Distribution::Talos(talos) => {
                settings.talos = talos.for_every_node();
                let path = KeyPath::from("distribution.talos");
                settings.patches = located(&talos.patches, path.key("patches"));
                settings.patches.extend(match role {
                    Role::ControlPlane => located(
                        &talos.control_plane_patches,
                        path.key("controlPlanePatches"),
                    ),
                    Role::Worker => located(&talos.worker_patches, path.key("workerPatches")),
                });
            }
            Distribution::OpenShift(_) => {}
        }
        settings
    }
}

impl crate::Talos {
    /// The keys that pools and nodes have too, but for the patches.
    pub(crate) fn for_every_node(&self) -> TalosNode {
        TalosNode {
            schematic: self.schematic.clone(),
            extensions: self.extensions.clone(),
            kernel_args: self.kernel_args.clone(),
            overlay: self.overlay.clone(),
            secure_boot: self.secure_boot,
            platform: self.platform.clone(),
            install_disk: self.install_disk.clone(),
            install_disk_selector: self.install_disk_selector.clone(),
            patches: Vec::new(),
        }
    }
}

fn located(patches: &[Patch], list: KeyPath) -> Vec<Arc<NodePatch>> {
    let locate = |(index, patch): (usize, &Patch)| {
        let (path, patch) = (list.index(index), patch.clone());
        Arc::new(NodePatch { path, patch })
    };
    patches.iter().enumerate().map(locate).collect()
}

fn shared_unless_set<T: Default + PartialEq>(
    own: &T,
    wider: &Arc<T>,
    merge: fn(&T, &T) -> T,
) -> Arc<T> {
    if is_unset(own) {
        Arc::clone(wider)
    } else {
        Arc::new(merge(own, wider))
    }
}

fn in_turn(choices: &[String], index: usize) -> Option<String> {
    choices.get(index.checked_rem(choices.len())?).cloned()
}

/// IPv4 sorts before IPv6.
fn sorted<T: Clone + Ord>(items: &[T]) -> OneOrMany<T> {
    let mut items = items.to_vec();
    items.sort();
    items.into()
}

fn network(spec: &ClusterSpec) -> Network {
    let mut network = spec.network.clone();
    let platform = spec.provider.as_ref().map(|it| it.kind().platform());
    if network.cidr.is_empty() && platform.is_some_and(|it| !it.owns_machines) {
        network.cidr = implied_ranges(spec).into();
    }
    for ranges in [&mut network.cidr, &mut network.pods, &mut network.services] {
        ranges.0.sort();
    }
    network.gateway.0.sort();
    network.cluster_dns.0.sort();
    for extra in &mut network.extra {
        extra.cidr.0.sort();
        extra.gateway.0.sort();
    }
    network
}

/// For each family, the smallest network of at least a /24 or a /64 that holds the existing
/// machines, their gateway and the VIP.
fn implied_ranges(spec: &ClusterSpec) -> Vec<Cidr> {
    let extra = spec.network.extra.iter().flat_map(|extra| &extra.cidr);
    let nodes = spec.pools.iter().flat_map(|pool| &pool.nodes);
    let mut addresses: Vec<IpAddr> = nodes.flat_map(|node| node.addresses.to_vec()).collect();
    addresses.retain(|address| !extra.clone().any(|cidr| cidr.contains(address)));
    addresses.extend(&spec.network.gateway);
    if let Some(Vip::Address(vip)) = spec.api.vip {
        addresses.push(vip);
    }
    let around = |ipv4: bool, length: u8| {
        let family = addresses.iter().filter(|address| address.is_ipv4() == ipv4);
        let (lowest, highest) = (family.clone().min()?, family.max()?);
        let mut candidates =
            std::iter::successors(IpNet::new(*lowest, length).ok(), IpNet::supernet);
        Cidr::try_from(candidates.find(|net| net.contains(highest))?.trunc()).ok()
    };
    around(true, 24)
        .into_iter()
        .chain(around(false, 64))
        .collect()
}
