//! Pools of existing machines beside a provider's own.

use super::findings::Findings;
use crate::{AccessPath, Cluster, PlatformKey, Pool, Role};

pub(super) fn check(cluster: &Cluster, found: &mut Findings) {
    let mut has_vswitch = false;
    for pool in cluster.pools() {
        let path = &pool.path;
        if pool.platform == cluster.platform() {
            if pool.vswitch.is_some() {
                found.error(
                    path.key("vswitch"),
                    "only dedicated servers are on a vSwitch",
                    "add `provider: existing`, or remove it",
                );
            }
            continue;
        }
        if pool.role == Role::ControlPlane {
            found.error(
                path.key("provider"),
                "beside a provider's own machines, existing ones can only be workers",
                "remove `role`",
            );
        }
        if !pool.locations.is_empty() {
            found.error(
                path.key("location"),
                "an existing machine is in none of the provider's locations",
                "remove it",
            );
        }
        if cluster.platform().keys.contains(&PlatformKey::Vswitch) {
            on_a_vswitch(cluster, pool, found);
            if std::mem::replace(&mut has_vswitch, true) {
                found.error(path.key("vswitch"), "a Hetzner network is coupled to one vSwitch", "list all dedicated servers in one pool; each may have its own labels and taints");
            }
        }
    }
}

fn on_a_vswitch(cluster: &Cluster, pool: &Pool, found: &mut Findings) {
    found.require(pool.path.key("vswitch"), &pool.vswitch, "4711");

    if cluster.cni() == crate::Cni::Flannel {
        found.error(pool.path.key("vswitch"), "flannel's packets from cloud servers are larger than the 1400 bytes that a vSwitch carries", "build the cluster with `addons.cni: cilium`, whose MTU Keelwright sets");
    }
    found.require(pool.path.key("subnet"), &pool.subnet, "10.0.200.0/24");
    let gateway = pool.subnet.first().and_then(|it| it.hosts().next());
    for node in cluster.nodes_of(pool) {
        if let Some(gateway) = gateway.filter(|it| node.addresses.contains(it)) {
            found.error(
                node.path.key("addresses"),
                format!("{gateway} is the vSwitch's gateway"),
                "give the server another address",
            );
        }
        if cluster.access_path() == AccessPath::Public && node.reach_at.is_none() {
            found.error(
                node.path.key("reachAt"),
                "with no bastion, a Talos node is reached at its public address",
                "give that as `reachAt`, or add `access.bastion`",
            );
        }
    }
}
