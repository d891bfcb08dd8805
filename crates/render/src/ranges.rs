//! The limits that Kubernetes and kubeadm set to the pod and service ranges.

use ipnet::IpNet;
use keelwright_model::releases::WIDE_SERVICES_MINOR;
use keelwright_model::{
    Attachments, Cluster, Cni, Distribution, DistributionKind, Node, Options, Problem, WarningCode,
};
use keelwright_netplan::Lock;
use serde_json::Value;

use crate::inputs::comma_separated;
use crate::settings::refused_unless;
use crate::talos;

const NODE_MASK: &str = "node-cidr-mask-size";
/// A pod range holds at most 2^16 nodes' blocks.
const MOST_NODE_BITS: u8 = 16;
const MOST_SERVICE_BITS: u8 = 20;

/// What the control plane is started with.
struct ControlPlane {
    pods: Vec<IpNet>,
    services: Vec<IpNet>,
    has_flannel: bool,
    api_server: Arguments,
    controller_manager: Arguments,
}

struct Arguments(Vec<(String, String)>);

pub(crate) fn check(cluster: &Cluster, lock: &Lock, attachments: &Attachments) -> Vec<Problem> {
    let of_plane = |plane: Result<ControlPlane, Problem>| match plane {
        Ok(plane) => plane.problems(cluster, lock),
        Err(problem) => vec![problem],
    };
    let planes = ControlPlane::each(cluster, lock, attachments).into_iter();
    planes
        .flat_map(of_plane)
        .chain(families(cluster, lock))
        .collect()
}

/// What the cluster file gives the API server of each sort of control plane.
pub(crate) fn api_server_arguments(
    cluster: &Cluster,
    lock: &Lock,
    attachments: &Attachments,
) -> impl Iterator<Item = Vec<(String, String)>> {
    let planes = ControlPlane::each(cluster, lock, attachments).into_iter();
    planes.flatten().map(|plane| plane.api_server.0)
}

impl ControlPlane {
    /// One for each sort of control plane.
    fn each(
        cluster: &Cluster,
        lock: &Lock,
        attachments: &Attachments,
    ) -> Vec<Result<Self, Problem>> {
        let planned = |api_server, controller_manager| {
            Ok(Self {
                pods: lock.addresses.pods().to_vec(),
                services: lock.addresses.services().to_vec(),
                has_flannel: cluster.cni() == Cni::Flannel,
                api_server,
                controller_manager,
            })
        };
        let of_k3s = |node: &Node| {
            planned(
                Arguments::of_k3s(&node.k3s.options, &["kube-apiserver-arg"]),
                Arguments::of_k3s(
                    &node.k3s.options,
                    &["kube-controller-manager-arg", "kube-controller-arg"],
                ),
            )
        };
        match cluster.distribution() {
            Distribution::Kubeadm(it) => vec![planned(
                Arguments(Vec::from_iter(it.api_server_args.clone())),
                Arguments(Vec::from_iter(it.controller_manager_args.clone())),
            )],
            Distribution::K3s(_) => {
                let nodes = cluster.distinct_nodes().filter(|it| it.is_control_plane());
                nodes.map(of_k3s).collect()
            }
            Distribution::Talos(_) => {
                let sections = talos::cluster_sections(cluster, lock, attachments);
                sections.iter().map(Self::of_talos).collect()
            }
            Distribution::OpenShift(_) => Vec::new(),
        }
    }

    fn of_talos(section: &Value) -> Result<Self, Problem> {
        let ranges = |field: &str, key: &str| {
            let value = section.pointer(&format!("/network/{field}")).cloned();
            serde_json::from_value(value.unwrap_or(Value::Array(Vec::new()))).map_err(|_| {
                let cause = format!("a patch's `cluster.network.{field}` is no list of ranges");
                Problem::error(key, cause, format!("set `{key}` instead"))
            })
        };
        Ok(Self {
            pods: ranges("podSubnets", "network.pods")?,
            services: ranges("serviceSubnets", "network.services")?,
            has_flannel: (section.pointer("/network/cni/name")).is_none_or(|it| it == "flannel"),
            api_server: Arguments::of_talos(section, "apiServer"),
            controller_manager: Arguments::of_talos(section, "controllerManager"),
        })
    }

    fn problems(&self, cluster: &Cluster, lock: &Lock) -> Vec<Problem> {
        let unplanned = self
            .patched_ranges(lock)
            .into_iter()
            .chain(self.moved_ranges());
        let mut problems = Vec::from_iter(
            unplanned.map(|it| refused_unless(WarningCode::UnplannedRange, lock.founded, it)),
        );
        problems.extend((self.services.iter()).filter_map(|it| self.service_size(cluster, *it)));
        if self.controller_manager.get("allocate-node-cidrs") != Some("false") {
            match self.node_masks() {
                Some(problem) => problems.push(problem),
                None => problems.extend(
                    self.pods
                        .iter()
                        .filter_map(|it| self.pod_size(cluster, *it)),
                ),
            }
        }
        problems
    }

    /// A range that a patch sets has not been through the address plan.
    fn patched_ranges(&self, lock: &Lock) -> Option<Problem> {
        let plan = &lock.addresses;
        let has_ipv6 = |ranges: &[IpNet]| ranges.iter().any(|it| it.addr().is_ipv6());
        let both = [
            (
                "network.pods",
                &self.pods,
                plan.pods(),
                &self.services,
                self.has_flannel,
            ),
            (
                "network.services",
                &self.services,
                plan.services(),
                &self.pods,
                false,
            ),
        ];
        both.into_iter()
            .find_map(|(key, ranges, planned, others, is_flannels)| {
                if ranges == planned {
                    return None;
                }
                let clash = ranges.iter().find_map(|own| {
                    let mut others = others.iter().chain(plan.cidrs());
                    others.find(|it| it.contains(own) || own.contains(*it))
                });
                let ipv4 = ranges.iter().filter(|it| it.addr().is_ipv4()).count();
                let fault = match clash {
                    Some(other) => format!("which overlaps {other}"),
                    None if ipv4 > 1 || ranges.len() - ipv4 > 1 => {
                        "and Kubernetes takes one range of each family".into()
                    }
                    None if is_flannels && has_ipv6(ranges) && !has_ipv6(plan.cidrs()) => {
                        "with IPv6, and the nodes' network has none".into()
                    }
                    None => return None,
                };
                let cause = format!("a patch sets this to {}, {fault}", comma_separated(ranges));
                Some(Problem::error(key, cause, format!("set `{key}` instead")))
            })
    }

    /// The network plugin, kube-proxy and the cluster's DNS would not follow such an argument.
    fn moved_ranges(&self) -> impl Iterator<Item = Problem> {
        const SERVICES: &str = "service-cluster-ip-range";
        let (api, manager) = (
            ("API server", &self.api_server),
            ("controller manager", &self.controller_manager),
        );
        let flags = [
            (api, SERVICES, "network.services", &self.services),
            (manager, SERVICES, "network.services", &self.services),
            (manager, "cluster-cidr", "network.pods", &self.pods),
        ];
        flags
            .into_iter()
            .filter_map(|((component, arguments), flag, key, ranges)| {
                let given = arguments
                    .get(flag)?
                    .split(',')
                    .map(|it| it.trim().parse().ok());
                (!given.eq(ranges.iter().copied().map(Some))).then(|| {
                    let cause = format!(
                        "the {component}'s `{flag}` is not the cluster's range, {}",
                        comma_separated(ranges)
                    );
                    Problem::error(key, cause, format!("remove that argument, and set `{key}`"))
                })
            })
    }

    fn service_size(&self, cluster: &Cluster, range: IpNet) -> Option<Problem> {
        let kind = cluster.distribution_kind();
        let minor = cluster.distribution().kubernetes_version()?.minor();
        let gates = self.api_server.get("feature-gates").unwrap_or_default();
        let has_new_allocator = minor >= WIDE_SERVICES_MINOR || gates.contains("Allocator");
        let is_bounded = kind == DistributionKind::Kubeadm || !has_new_allocator;
        // The API server needs eight addresses. kubeadm and Talos put CoreDNS on the tenth.
        let least_bits = if kind == DistributionKind::K3s { 3 } else { 4 };
        let (fault, bits, side) = match host_bits(range) {
            bits if bits < least_bits => ("small", least_bits, "wider"),
            bits if bits > MOST_SERVICE_BITS && is_bounded => {
                ("large", MOST_SERVICE_BITS, "narrower")
            }
            _ => return None,
        };
        Some(Problem::error(
            "network.services",
            format!(
                "the service range {range} is too {fault} for {} with Kubernetes 1.{minor}",
                cluster.conventions().title
            ),
            format!("use a /{} or a {side} range", range.max_prefix_len() - bits),
        ))
    }

    /// The controller manager stops on a mask that is no length, or that has no one range to go with.
    fn node_masks(&self) -> Option<Problem> {
        let given = |flag: &str| self.controller_manager.get(flag);
        let own_flags = Vec::from_iter(self.pods.iter().map(|range| mask_flag(*range)));
        let mut flags = ["", "-ipv4", "-ipv6"].into_iter();
        flags.find_map(|family| {
            let flag = format!("{NODE_MASK}{family}");
            let value = given(&flag)?;
            let range = match self.pods[..] {
                [only] if family.is_empty() && given(&mask_flag(only)).is_none() => Some(only),
                _ => self.pods.iter().copied().find(|it| mask_flag(*it) == flag),
            };
            let (cause, fix) = match range.map(|range| range.max_prefix_len()) {
                Some(bits) if value.parse().is_ok_and(|mask: u8| mask <= bits) => return None,
                Some(bits) => (
                    "is not a prefix length",
                    format!("write a number up to {bits}"),
                ),
                None => (
                    "does not fit the pods' address families",
                    format!("set only `{}`", own_flags.join("` and `")),
                ),
            };
            let cause = format!("the controller manager's `{flag}` {cause}");
            Some(Problem::error("network.pods", cause, fix))
        })
    }

    fn pod_size(&self, cluster: &Cluster, range: IpNet) -> Option<Problem> {
        let is_kubeadm = cluster.distribution_kind() == DistributionKind::Kubeadm;
        let (flag, is_ipv4) = (mask_flag(range), range.addr().is_ipv4());
        let mask = |flag: &str| self.controller_manager.get(flag)?.parse::<u8>().ok();
        let usual = usual_mask(range);
        // The controller manager limits IPv6 only. kubeadm limits both, and reads only a family's flag.
        let masks = [
            (!is_ipv4).then(|| mask(&flag).or(mask(NODE_MASK)).unwrap_or(usual)),
            is_kubeadm.then(|| mask(&flag).unwrap_or(usual)),
        ];
        masks.into_iter().flatten().find_map(|mask| {
            let widest = mask.saturating_sub(MOST_NODE_BITS);
            let narrowest = mask.min(range.max_prefix_len() - 4);
            let fault = match range.prefix_len() {
                length if length < widest => "large",
                length if length > narrowest && is_kubeadm => "small",
                _ => return None,
            };
            Some(Problem::error(
                "network.pods",
                format!("the pod range {range} is too {fault} for a /{mask} on each node"),
                format!(
                    "use a /{widest} to /{narrowest}, or set the controller manager's `{flag}` to fit"
                ),
            ))
        })
    }
}

impl Arguments {
    fn of_k3s(options: &Options, names: &[&str]) -> Self {
        let given = options
            .iter()
            .filter(|(key, _)| names.contains(&key.trim_end_matches('+')));
        let items = given.flat_map(|(_, value)| {
            (value.as_array()).map_or(std::slice::from_ref(value), Vec::as_slice)
        });
        let pairs = items.filter_map(|it| it.as_str()?.trim_start_matches('-').split_once('='));
        Self(Vec::from_iter(
            pairs.map(|(name, value)| (name.into(), value.into())),
        ))
    }

    fn of_talos(section: &Value, component: &str) -> Self {
        let given = section.pointer(&format!("/{component}/extraArgs"));
        let pairs = given.and_then(Value::as_object).into_iter().flatten();
        Self(Vec::from_iter(pairs.filter_map(|(name, value)| {
            Some((name.clone(), value.as_str()?.to_owned()))
        })))
    }

    fn get(&self, name: &str) -> Option<&str> {
        let last = self.0.iter().rfind(|(given, _)| given == name);
        last.map(|(_, value)| value.as_str())
    }
}

/// The API server must listen in the first service range's family, on an address that its kubelet
/// has too. Talos picks that among addresses that the plan may not know.
fn families(cluster: &Cluster, lock: &Lock) -> Option<Problem> {
    let plan = &lock.addresses;
    let node = cluster.control_planes().next()?;
    let addresses = plan.node(&node.name);
    if !cluster.distribution_kind().uses_ssh() || addresses.is_empty() {
        return None;
    }
    let pods_have = |is_ipv4| plan.pods().iter().any(|it| it.addr().is_ipv4() == is_ipv4);
    let Some(address) = addresses.iter().find(|it| pods_have(it.is_ipv4())) else {
        return Some(Problem::error(
            "network.pods",
            "pods and nodes have no address family in common",
            "give `pods` and `services` a range in the family of the nodes' network",
        ));
    };
    let services = plan.services().first()?;
    (services.addr().is_ipv4() != address.is_ipv4()).then(|| {
        Problem::error(
            "network.services",
            format!("the first service range, {services}, is of another family than the API server's address, {address}"),
            "give `cidr`, `pods` and `services` the same address families",
        )
    })
}

/// Whether kubeadm takes this pod range when no argument sizes the nodes' blocks.
pub(crate) fn fits_usual_mask(pods: IpNet) -> bool {
    let mask = usual_mask(pods);
    (mask - MOST_NODE_BITS..=mask).contains(&pods.prefix_len())
}

fn usual_mask(pods: IpNet) -> u8 {
    if pods.addr().is_ipv4() { 24 } else { 64 }
}

fn host_bits(range: IpNet) -> u8 {
    range.max_prefix_len() - range.prefix_len()
}

fn mask_flag(range: IpNet) -> String {
    let family = if range.addr().is_ipv4() { 4 } else { 6 };
    format!("{NODE_MASK}-ipv{family}")
}
