//! Name servers that the cluster's DNS would never ask.

use std::net::IpAddr;

use ipnet::IpNet;
use keelwright_model::{Cluster, KeyPath, Links, Problem, WarningCode};
use keelwright_netplan::Lock;

use crate::settings::refused_unless;

/// As many as Linux's resolver and the kubelet read.
const MOST: usize = 3;

pub(crate) fn check(cluster: &Cluster, lock: &Lock) -> Vec<Problem> {
    let pools = cluster.pools().iter().zip(&cluster.spec().pools);
    let problems = pools.flat_map(|(pool, spec)| {
        let (path, servers) = match &*spec.os.nameservers {
            [] => (
                "network.nameservers".into(),
                &*cluster.network().nameservers,
            ),
            own => (pool.path.key("os").key("nameservers"), own),
        };
        let is_public = cluster.nodes_of(pool).iter().all(|node| node.public_ip);
        judge(cluster, lock, is_public, &path, servers)
    });
    problems.collect()
}

/// The problems of one list, for nodes that have a public address or not.
pub(crate) fn judge(
    cluster: &Cluster,
    lock: &Lock,
    is_public: bool,
    path: &KeyPath,
    servers: &[IpAddr],
) -> Vec<Problem> {
    let plan = &lock.addresses;
    let has_ipv6 = |ranges: &[IpNet]| ranges.iter().any(|it| it.addr().is_ipv6());
    // Talos asks them from the host. Elsewhere a pod does.
    let by_pod = cluster.distribution_kind().uses_ssh();
    let (asker, reaches_ipv6) = if by_pod {
        ("the pods' network", has_ipv6(plan.pods()))
    } else {
        let has_public_link = is_public && cluster.platform().links == Links::PublicAndPrivate;
        (
            "the nodes' network",
            has_public_link || has_ipv6(plan.cidrs()),
        )
    };
    let fault = |server: &IpAddr| {
        let why = if server.is_unspecified() || server.is_multicast() {
            "it is no host's address".to_owned()
        } else if server.is_loopback() {
            by_pod.then(|| {
                "it is a loopback address, at which the cluster's DNS finds itself".to_owned()
            })?
        } else if (plan.pods().iter().chain(plan.services())).any(|it| it.contains(server)) {
            "it is in the pod or service range, where nothing runs until images have been pulled"
                .to_owned()
        } else {
            (server.is_ipv6() && !reaches_ipv6).then(|| format!("{asker} has no IPv6"))?
        };
        Some(format!("the name server {server} cannot be used: {why}"))
    };
    let read = servers.get(..MOST).unwrap_or(servers);
    let faults = Vec::from_iter(read.iter().filter_map(fault));
    // On a flat network, machines may have addresses and resolvers that the file does not tell of.
    let may_work = lock.founded || faults.len() < read.len() || !cluster.platform().is_cloud();
    let fix = "name one that every node and pod can reach";
    let unusable = (faults.into_iter()).map(|cause| {
        refused_unless(
            WarningCode::NameServers,
            may_work,
            Problem::error(path, cause, fix),
        )
    });
    let too_many = (servers.len() > MOST).then(|| {
        let cause = format!(
            "only the first {MOST} of {} name servers are passed on to pods",
            servers.len()
        );
        Problem::warning(
            WarningCode::NameServers,
            path,
            cause,
            format!("keep {MOST} at most"),
        )
    });
    unusable.chain(too_many).collect()
}
