//! Hetzner's documented limits, checked offline.

use std::ops::RangeInclusive;

use keelwright_model::{API_PORT, Cluster, KeyPath, Node, Pool, Problem};

use super::firewall::Firewall;
use super::{existing_bastion, layout};
use crate::Needs;
use crate::common::distinct;
use keelwright_netplan::{AddressPlan, Lock, SEGMENT_MEMBERS};

const MOST_SERVERS: usize = 1000;
const ROUTES: usize = 100;
const SUBNETS: usize = 50;
const FIREWALL_RULES: usize = 50;
const EFFECTIVE_FIREWALL_RULES: usize = 500;
const VOLUMES_PER_SERVER: usize = 16;
const VOLUME_GIGABYTES: RangeInclusive<u64> = 10..=10_240;
const VOLUME_NAME: usize = 64;
const LABEL_VALUE: usize = 63;

pub(crate) fn check(cluster: &Cluster, lock: &Lock) -> Vec<Problem> {
    let mut problems = check_network(cluster, &lock.addresses);
    problems.extend(check_segments(cluster, &lock.addresses));
    for pool in cluster.pools() {
        problems.extend(check_firewall(cluster, pool));
        problems.extend(check_health_checks(pool));
    }
    for node in cluster
        .distinct_nodes()
        .filter(|it| it.is_template)
        .chain(cluster.providers_nodes())
    {
        check_node(node, &mut problems);
    }
    distinct(problems)
}

fn check_network(cluster: &Cluster, plan: &AddressPlan) -> Vec<Problem> {
    let bastions =
        usize::from(cluster.dedicated_bastion().is_some() || existing_bastion(cluster).is_some());
    let balancers = cluster
        .pools()
        .iter()
        .filter(|pool| pool.load_balancer.is_some())
        .count();
    let counted = cluster
        .providers_nodes()
        .filter(|it| plan.segment(&it.name) == 1)
        .count();
    let autoscaled = cluster.most_nodes() - cluster.nodes().len();
    let routers = usize::from(!plan.routers().is_empty());
    let members = counted + autoscaled + balancers + bastions + routers;
    let subnets = plan.subnets().filter(|it| it.segment == 1).count();
    let mut problems = Vec::new();
    if cluster.network().cidr.iter().any(|range| !range.is_ipv4()) {
        let cause = "Hetzner's private networks are IPv4 only";
        problems.push(Problem::error(
            "network.cidr",
            cause,
            "remove the IPv6 range",
        ));
    }
    if cluster.providers_nodes().count() + autoscaled > MOST_SERVERS {
        let cause = format!("a cluster on Hetzner has at most {MOST_SERVERS} servers");
        problems.push(Problem::error("pools", cause, "use fewer, larger nodes"));
    } else if members > SEGMENT_MEMBERS {
        let cause = format!(
            "a Hetzner network holds {SEGMENT_MEMBERS} servers and load balancers, and the cluster's first needs {members}: \
        {counted} nodes that are or must be in it, {autoscaled} for the autoscaler, which knows no other, and {} more",
            members - counted - autoscaled
        );
        let fix = "lower `autoscale.max`; or take workers out, apply, and add them again, which puts them in a further network";
        problems.push(Problem::error("pools", cause, fix));
    }
    if subnets > SUBNETS {
        let cause =
            format!("a Hetzner network holds {SUBNETS} subnets, and this cluster needs {subnets}");
        problems.push(Problem::error("pools", cause, "merge pools"));
    }
    problems
}

/// What cannot be had with several networks.
fn check_segments(cluster: &Cluster, plan: &AddressPlan) -> Vec<Problem> {
    let (mut problems, routers) = (Vec::new(), plan.routers().len());
    if routers == 0 {
        return problems;
    }
    // One more is the default route.
    let parts = |subnet| {
        plan.cidrs()
            .first()
            .map_or(1, |it| super::segments::around_gateway(subnet, *it).len())
    };
    let routes = plan.subnets().map(|it| parts(it.cidr)).sum::<usize>() - routers + 1;
    if routes > ROUTES {
        let cause = format!(
            "a Hetzner network holds {ROUTES} routes, and this cluster's need up to {routes}"
        );
        problems.push(Problem::error("pools", cause, "merge pools"));
    }
    for pool in cluster.pools() {
        if pool.vswitch.is_some() {
            let cause = format!(
                "a vSwitch reaches one network, and a cluster of over {SEGMENT_MEMBERS} servers has several"
            );
            problems.push(Problem::error(
                pool.path.key("vswitch"),
                cause,
                "use fewer, larger cloud servers",
            ));
        }
        if pool.load_balancer.is_some()
            && pool.most_nodes() > 0
            && targets(cluster, plan, pool) == 0
        {
            let cause =
                "a load balancer reaches only the first network, which has no room for this pool";
            problems.push(Problem::error(
                pool.path.key("loadBalancer"),
                cause,
                "give it to a pool that has nodes there",
            ));
        }
    }
    problems
}

/// The most servers that a pool's load balancer sends to.
pub(super) fn targets(cluster: &Cluster, plan: &AddressPlan, pool: &Pool) -> usize {
    if layout::is_api_front(cluster, pool) {
        return cluster.control_planes().count();
    }
    pool.most_nodes()
        - cluster
            .nodes_of(pool)
            .iter()
            .filter(|it| plan.segment(&it.name) > 1)
            .count()
}

fn check_firewall(cluster: &Cluster, pool: &Pool) -> Option<Problem> {
    // Every distribution has one port for managing nodes, and control planes add the API's.
    let needs = Needs {
        control_plane_ports: vec![22, API_PORT],
        worker_ports: vec![22],
        ..Needs::default()
    };
    let rules = Firewall::of_pool(cluster, pool, &needs).rules;
    let effective: usize = rules.iter().map(|rule| rule.source_ips.len()).sum();
    (rules.len() > FIREWALL_RULES || effective > EFFECTIVE_FIREWALL_RULES).then(|| {
        let cause = format!(
            "a Hetzner firewall holds {FIREWALL_RULES} rules with {EFFECTIVE_FIREWALL_RULES} sources in all, and this pool needs {} with {effective}",
            rules.len()
        );
        Problem::error(pool.path.key("ports"), cause, "join ports into runs, and sources or `access.allow` into wider ranges")
    })
}

fn check_health_checks(pool: &Pool) -> Vec<Problem> {
    let mut problems = Vec::new();
    for check in layout::services(pool)
        .into_iter()
        .map(|service| service.health_check)
    {
        let settings = [
            ("interval", check.interval, 3..=60),
            ("timeout", check.timeout, 1..=60),
            ("retries", check.retries, 1..=5),
        ];
        for (key, value, allowed) in settings
            .into_iter()
            .filter(|(_, value, allowed)| !allowed.contains(value))
        {
            let cause = format!("Hetzner refuses a health check's `{key}` of {value}");
            let fix = format!("use {} to {}", allowed.start(), allowed.end());
            problems.push(Problem::error(pool.path.key("loadBalancer"), cause, fix));
        }
    }
    problems
}

fn check_node(node: &Node, problems: &mut Vec<Problem>) {
    let mut refuse =
        |path: KeyPath, cause: String, fix: &str| problems.push(Problem::error(path, cause, fix));
    if let Some(image) = node
        .machine
        .image
        .as_ref()
        .filter(|image| !is_label_value(image))
    {
        let fix = "use an image's name, such as `ubuntu-24.04`, or a snapshot's id";
        refuse(
            node.path.key("machine").key("image"),
            format!("`{image}` cannot name a Hetzner image"),
            fix,
        );
    }
    let path = node.path.key("volumes");
    if node.volumes.len() > VOLUMES_PER_SERVER {
        refuse(
            path.clone(),
            format!("a Hetzner server takes at most {VOLUMES_PER_SERVER} volumes"),
            "use fewer, larger ones",
        );
    }
    for volume in &node.volumes {
        if !VOLUME_GIGABYTES.contains(&volume.size.gib()) {
            let cause = format!("Hetzner has no volume of {}", volume.size);
            refuse(path.clone(), cause, "use 10GiB to 10240GiB");
        }
        if layout::volume_name(node, volume).len() > VOLUME_NAME {
            let cause = format!(
                "the node's name and `{}` make a volume name of over {VOLUME_NAME} characters",
                volume.name
            );
            refuse(path.clone(), cause, "shorten either name");
        }
    }
}

fn is_label_value(text: &str) -> bool {
    text.len() <= LABEL_VALUE
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}
