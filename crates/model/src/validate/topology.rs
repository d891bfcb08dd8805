//! The cluster as a whole: its names, its control plane and the ways in and out.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashMapExt};

use super::findings::Findings;
use crate::value::quoted;
use crate::{
    API_PORT, AccessPath, ApiFront, Cluster, KeyPath, Node, Port, Protocol, Role, Setup,
    WarningCode,
};

const LONGEST_HOST_NAME: usize = 63;

pub(super) fn check(cluster: &Cluster, found: &mut Findings) {
    names(cluster, found);
    let mut pools = cluster.pools().iter();
    let Some(pool) = pools.find(|pool| pool.role == Role::ControlPlane && pool.count() > 0) else {
        let fix = "give a pool `role: controlPlane` and at least one node";
        return found.error("pools", "the cluster has no control plane", fix);
    };
    quorum(cluster, &pool.path, found);
    endpoint(cluster, &pool.path, found);
    exposure(cluster, found);
    public_addresses(cluster, found);
}

/// Two pools of one name have been refused already, and their nodes would only repeat it.
fn names(cluster: &Cluster, found: &mut Findings) {
    let mut holders: HashMap<&str, &Node> = HashMap::with_capacity(cluster.nodes().len());
    let bastion = cluster.dedicated_bastion().map(|_| cluster.bastion_name());
    for node in cluster.nodes().iter().filter(|node| !node.name.is_empty()) {
        let is_counted = node.path.last_key() == "pools";
        let (path, name) = (|| node.path.key("name"), || quoted(&node.name));
        if let Some(other) = holders.insert(&node.name, node)
            && !(is_counted && other.pool == node.pool)
        {
            let cause = format!(
                "{} and {} both have a node named {}",
                other.path,
                node.path,
                name()
            );
            found.error(path(), cause, "rename one of them");
        }
        if bastion.as_ref() == Some(&node.name) {
            found.error(
                path(),
                format!("{} is the bastion's name", name()),
                "rename the node",
            );
        }
        if is_counted && node.name.len() > LONGEST_HOST_NAME {
            let cause =
                format!("this pool's nodes get names of more than {LONGEST_HOST_NAME} characters");
            found.error(path(), cause, "shorten the cluster's name or the pool's");
        }
    }
}

fn quorum(cluster: &Cluster, pool: &KeyPath, found: &mut Findings) {
    let count = cluster.control_planes().count();
    if count.is_multiple_of(2) {
        found.warning(
            WarningCode::EvenControlPlanes,
            pool.key("count"),
            format!(
                "an even number of control planes ({count}) survives no more failures than {}",
                count - 1
            ),
            format!("use {} or {}", count - 1, count + 1),
        );
    }
    let mut by_location = BTreeMap::new();
    for node in cluster.control_planes() {
        *by_location.entry(node.location.as_str()).or_insert(0) += 1;
    }
    let majority = by_location
        .into_iter()
        .find(|(_, held)| held * 2 >= count && *held < count);
    if let Some((location, held)) = majority.filter(|(location, _)| !location.is_empty()) {
        found.warning(
            WarningCode::UnbalancedControlPlanes,
            pool.key("location"),
            format!("the control plane is unbalanced: {location} holds {held} of {count}, so losing it loses etcd's quorum"),
            "spread control planes over three locations, with fewer than half in each",
        );
    }
}

fn endpoint(cluster: &Cluster, pool: &KeyPath, found: &mut Findings) {
    let count = cluster.control_planes().count();
    if count < 2 || cluster.api_front() != ApiFront::ControlPlanes {
        return;
    }
    let (path, fix) = match cluster.provider_kind().is_cloud() {
        true => (
            pool.key("loadBalancer"),
            "give the control plane's pool a `loadBalancer: {}`",
        ),
        false => (
            "api.vip".into(),
            "set `api.vip` to a free address, or to `auto`",
        ),
    };
    if cluster.api().host.is_none() {
        let cause = format!(
            "the {count} control planes have no shared endpoint, so a kubeconfig needs another context when one is down"
        );
        found.warning(WarningCode::NoSharedEndpoint, path, cause, fix);
    }
}

fn exposure(cluster: &Cluster, found: &mut Findings) {
    if !cluster.provider_kind().is_cloud() {
        if !cluster.access().allow.is_empty() {
            let cause =
                "`access.allow` has no effect: Keelwright makes no firewall on this provider";
            found.warning(
                WarningCode::NoEffect,
                "access.allow",
                cause,
                "remove it, and guard the nodes' network yourself",
            );
        }
        return;
    }
    let everyone = cluster
        .access()
        .allow
        .iter()
        .position(|range| range.prefix_len() == 0);
    if let Some(index) = everyone.filter(|_| !cluster.api().private) {
        let path = KeyPath::from("access.allow").index(index);
        found.warning(
            WarningCode::OpenApi,
            path,
            "the API is open to the world",
            "list only the addresses that you work from",
        );
    }
    let servers = cluster
        .pools()
        .iter()
        .filter(|it| it.role == Role::ControlPlane);
    for pool in servers.filter(|_| !cluster.api().open && everyone.is_none()) {
        let is_open = |port: &Port| {
            port.from.is_empty()
                && port.protocol == Protocol::Tcp
                && (port.port.first()..=port.port.last()).contains(&API_PORT)
        };
        let mut forwarded = pool.load_balancer.iter().flat_map(|it| &it.ports);
        let is_forwarded = forwarded.any(|it| it.target_port() == API_PORT);
        if pool.ports.iter().any(is_open)
            || (is_forwarded && cluster.has_public_load_balancer(pool))
        {
            let fix = "leave the API's port out or give it `from`; or say that you mean it, with `api.open: true`";
            found.warning(
                WarningCode::OpenApi,
                &pool.path,
                "this pool's ports open the API to the world",
                fix,
            );
        }
    }
}

fn public_addresses(cluster: &Cluster, found: &mut Findings) {
    let access_path = cluster.access_path();
    let lacks_nat =
        cluster.platform().needs_nat && !matches!(access_path, AccessPath::Dedicated(_));
    let no_way_out = format!(
        "a {} server with no public address has no way out without a dedicated bastion",
        cluster.platform().title
    );
    let is_talos = cluster.conventions().setup == Setup::TalosApi;
    let has_relay = cluster.control_planes().any(|node| node.public_ip);
    for node in cluster
        .distinct_nodes()
        .filter(|node| !node.public_ip && node.platform.owns_machines)
    {
        let (cause, fix) = match access_path {
            _ if lacks_nat => (
                no_way_out.as_str(),
                "add `access.bastion.dedicated`, which does NAT, or remove `publicIp: false`",
            ),
            AccessPath::Public if is_talos && !node.is_template => (
                "a Talos node with no public address cannot be reached to be configured",
                "add `access.bastion`, set `access.internal: true`, or remove `publicIp: false`",
            ),
            AccessPath::ControlPlane if !has_relay && node.is_control_plane() => (
                "with no bastion and no public control plane, there is no way in",
                "add `access.bastion`, set `access.internal: true`, or remove `publicIp: false`",
            ),
            _ => continue,
        };
        found.error(node.path.key("publicIp"), cause, fix);
    }
}
