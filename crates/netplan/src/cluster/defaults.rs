//! The ranges and sizes that each distribution usually has.

use std::fmt;
use std::net::{Ipv4Addr, Ipv6Addr};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use keelwright_model::{Cluster, Distribution, DistributionKind};

use crate::span::Family;

pub(super) const NODES: IpNet = ipv4(10, 0, 16);

/// Where a free range is looked for, in this order.
pub(super) const PRIVATE_SPACES: [IpNet; 5] = [
    ipv4(10, 0, 8),
    ipv4(172, 16, 12),
    ipv4(192, 168, 16),
    ipv4(100, 64, 10),
    ipv6([0xfd00, 0, 0], 8),
];

/// One of Kubernetes' own ranges.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Pods,
    Services,
}

impl Purpose {
    pub(super) fn key(self) -> &'static str {
        match self {
            Self::Pods => "network.pods",
            Self::Services => "network.services",
        }
    }
}

impl fmt::Display for Purpose {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Pods => "pod",
            Self::Services => "service",
        })
    }
}

pub(super) fn usual(cluster: &Cluster, purpose: Purpose, family: Family) -> IpNet {
    use DistributionKind::{K3s, OpenShift};
    match (family, purpose, cluster.distribution_kind()) {
        (Family::V4, Purpose::Pods, K3s) => ipv4(10, 42, 16),
        (Family::V4, Purpose::Services, K3s) => ipv4(10, 43, 16),
        (Family::V4, Purpose::Pods, OpenShift) => ipv4(10, 128, 14),
        (Family::V4, Purpose::Services, OpenShift) => ipv4(172, 30, 16),
        (Family::V4, Purpose::Pods, _) => ipv4(10, 244, 16),
        (Family::V4, Purpose::Services, _) => ipv4(10, 96, 12),
        (Family::V6, Purpose::Pods, OpenShift) => ipv6([0xfd01, 0, 0], 48),
        (Family::V6, Purpose::Services, OpenShift) => ipv6([0xfd02, 0, 0], 112),
        (Family::V6, Purpose::Pods, _) => ipv6([0xfd00, 0x10, 0x244], 56),
        (Family::V6, Purpose::Services, _) => ipv6([0xfd00, 0x10, 0x96], 112),
    }
}

/// The prefix length below which a chosen range does not shrink when space is short.
pub(super) fn smallest(family: Family) -> u8 {
    match family {
        Family::V4 => 16,
        Family::V6 => 56,
    }
}

/// The prefix length of each node's share of the pod range.
pub(super) fn node_block(cluster: &Cluster, family: Family) -> u8 {
    let (own_flag, usual) = match (family, cluster.distribution_kind()) {
        (Family::V4, DistributionKind::OpenShift) => return 23,
        (Family::V4, _) => ("node-cidr-mask-size-ipv4", 24),
        (Family::V6, _) => ("node-cidr-mask-size-ipv6", 64),
    };
    let set = [own_flag, "node-cidr-mask-size"]
        .into_iter()
        .find_map(|flag| controller_manager_flag(cluster, flag));
    set.and_then(|length| length.parse().ok())
        .filter(|length| *length <= family.bits())
        .unwrap_or(usual)
}

fn controller_manager_flag<'a>(cluster: &'a Cluster, flag: &str) -> Option<&'a str> {
    if let Distribution::Kubeadm(kubeadm) = cluster.distribution() {
        return kubeadm
            .controller_manager_args
            .get(flag)
            .map(String::as_str);
    }
    let option = cluster
        .control_planes()
        .next()?
        .k3s
        .options
        .get("kube-controller-manager-arg")?;
    let arguments = option
        .as_array()
        .map_or(std::slice::from_ref(option), Vec::as_slice);
    arguments.iter().find_map(|argument| {
        argument
            .as_str()?
            .trim_start_matches('-')
            .strip_prefix(flag)?
            .strip_prefix('=')
    })
}

const fn ipv4(a: u8, b: u8, prefix: u8) -> IpNet {
    IpNet::V4(Ipv4Net::new_assert(Ipv4Addr::new(a, b, 0, 0), prefix))
}

const fn ipv6([a, b, c]: [u16; 3], prefix: u8) -> IpNet {
    IpNet::V6(Ipv6Net::new_assert(
        Ipv6Addr::new(a, b, c, 0, 0, 0, 0, 0),
        prefix,
    ))
}
