//! Keys that are allowed, and that nothing in this cluster acts on.

use super::findings::Findings;
use crate::{Cluster, Cni, DistributionKind, KeyPath, Links, Machine, ProviderKind, WarningCode};

pub(super) fn check(cluster: &Cluster, found: &mut Findings) {
    let (platform, distribution) = (cluster.platform(), cluster.distribution_kind());
    let mut idle = |is_idle: bool, path: KeyPath, key: &str, why: &str| {
        if is_idle {
            found.warning(
                WarningCode::NoEffect,
                path,
                format!("`{key}` has no effect: {why}"),
                "remove it",
            );
        }
    };
    let is_talos = distribution == DistributionKind::Talos;

    idle(
        cluster.network().mtu.is_some() && !uses_mtu(cluster),
        "network.mtu".into(),
        "mtu",
        "Keelwright does not set up these nodes' links",
    );
    if let Some((mtu, most)) = cluster.network().mtu.zip(platform.mtu) {
        let why = format!("{}'s networks carry at most {most}", platform.title);
        idle(
            mtu > most && uses_mtu(cluster),
            "network.mtu".into(),
            "mtu",
            &why,
        );
    }
    idle(
        !crate::spec::is_unset(&cluster.access().ssh) && !cluster.is_mixed(),
        "access.ssh".into(),
        "ssh",
        "no pool has `provider: existing`",
    );

    let takes_keys = (platform.owns_machines && !is_talos) || cluster.dedicated_bastion().is_some();
    idle(
        !cluster.access().ssh_keys.is_empty() && !takes_keys,
        "access.sshKeys".into(),
        "sshKeys",
        "Keelwright sets up no SSH login in this cluster",
    );
    for node in cluster.distinct_nodes() {
        idle(
            is_talos && node.volumes.iter().any(|it| it.mount.is_some()),
            node.path.key("volumes"),
            "mount",
            "Talos mounts a volume at /var/mnt/NAME",
        );
    }
    for pool in cluster.pools() {
        let balancers = pool.load_balancer.iter();
        let mut checks = balancers.flat_map(|it| {
            let ports = it.ports.iter().flat_map(|port| &port.health_check);
            ports.chain(&it.health_check)
        });
        idle(
            cluster.provider_kind() == ProviderKind::Azure && checks.any(|it| it.timeout.is_some()),
            pool.path.key("loadBalancer"),
            "timeout",
            "Azure's probes have none to set",
        );
    }
    for node in cluster.distinct_nodes().filter(|it| it.platform.is_cloud()) {
        architecture(&node.machine, node.path.key("machine"), found);
    }
    if let Some(machine) = cluster.dedicated_bastion().filter(|_| platform.is_cloud()) {
        architecture(&machine, "access.bastion.dedicated.machine".into(), found);
    }
}

/// Whether `network.mtu` goes to the nodes' links, or to Cilium.
pub(super) fn uses_mtu(cluster: &Cluster) -> bool {
    let (platform, distribution) = (cluster.platform(), cluster.distribution_kind());
    platform.links == Links::Static
        || (distribution == DistributionKind::Talos && !platform.is_cloud())
        || cluster.cni() == Cni::Cilium
}

/// A warning only, since a cloud may bring out a type whose name does not tell.
fn architecture(machine: &Machine, path: KeyPath, found: &mut Findings) {
    let implied = machine.implied_architecture();
    if machine.architecture() != implied {
        let (name, implied) = (machine.type_name(), implied.as_str());
        let cause = format!("`architecture` has no effect on the machine: {name} is {implied}");
        found.warning(
            WarningCode::NoEffect,
            path,
            cause,
            "remove it, or choose another `type`",
        );
    }
}
