//! What is wrong with nodes' networking once their addresses are planned and their patches applied.

use std::net::IpAddr;

use keelwright_model::{ApiFront, Attachments, Cluster, Links, Node, Problem, WarningCode};
use keelwright_netplan::Lock;
use serde_json::Value;

use super::link::Port;
use super::patches::Patches;
use super::validity::{RESOLVER, is_set};
use super::{Generator, MachineConfig};
use crate::resolvers;
use crate::settings::refused_unless;

/// It has no secrets. What keeps it from being made has been reported by `check`.
fn generator<'a>(
    cluster: &'a Cluster,
    lock: &'a Lock,
    attachments: &Attachments,
) -> Option<Generator<'a>> {
    let talos = super::settings(cluster).ok()?;
    let shape = super::recorded_shape(lock, super::release(talos).ok()?).ok()?;
    let patches = Patches::read(cluster, attachments, &talos.version).0;
    Generator::assemble(cluster, lock, shape, patches, None).ok()
}

/// The `cluster` section of each sort of control plane.
pub(crate) fn cluster_sections(
    cluster: &Cluster,
    lock: &Lock,
    attachments: &Attachments,
) -> Vec<Value> {
    let Some(generator) = generator(cluster, lock, attachments) else {
        return Vec::new();
    };
    let nodes = cluster.distinct_nodes().filter(|it| it.is_control_plane());
    let section = |node| {
        generator
            .machine_config(node)
            .ok()?
            .main()?
            .at("/cluster")
            .cloned()
    };
    nodes.filter_map(section).collect()
}

pub(crate) fn check_planned(
    cluster: &Cluster,
    lock: &Lock,
    attachments: &Attachments,
) -> Vec<Problem> {
    let Some(generator) = generator(cluster, lock, attachments) else {
        return Vec::new();
    };
    let mut problems = Vec::new();
    for node in cluster.distinct_nodes() {
        problems.extend(unknown_port(&generator, node));
        if !node.patches.is_empty()
            && let Ok(config) = generator.machine_config(node)
        {
            problems.extend(name_servers(&generator, node, &config));
            problems.extend(discovery(&generator, node, &config));
        }
    }
    problems
}

/// Talos skips an alias that matches several ports, and is then left with no DHCP on any.
fn unknown_port(generator: &Generator<'_>, node: &Node) -> Option<Problem> {
    if node.platform.links != Links::AsFound {
        return None;
    }
    let links = generator.networking(node).links;
    links.iter().find(|link| matches!(link.port, Port::Only))?;
    let machines = &generator.lock.machines;
    // A lock of format 1 does not say which of its nodes run.
    let runs = machines
        .get(&node.name)
        .is_some_and(|it| it.login.is_some())
        || (generator.lock.founded && machines.values().all(|it| it.login.is_none()));
    let problem = Problem::error(
        &node.path,
        format!(
            "nothing says which port of {} gets the VIP, MTU or VLAN, and with several it would lose its network",
            node.name
        ),
        "give the node its `mac` or `interface`: `talosctl get links --insecure` lists them",
    );
    Some(refused_unless(WarningCode::UnknownLink, runs, problem))
}

fn name_servers(generator: &Generator<'_>, node: &Node, config: &MachineConfig) -> Vec<Problem> {
    const FIELD: &str = "/machine/network/nameservers";
    let found = config.documents.iter().find_map(|it| match it.kind() {
        None => Some((FIELD, it.at(FIELD)?)),
        Some(kind) if kind == RESOLVER.0 => Some((kind, it.at("/nameservers")?)),
        Some(_) => None,
    });
    let Some((place, Value::Array(items))) = found else {
        return Vec::new();
    };
    let address = |it: &Value| it.get("address").unwrap_or(it).as_str()?.parse().ok();
    let servers: Vec<IpAddr> = items.iter().filter_map(address).collect();
    if servers == generator.networking(node).nameservers {
        return Vec::new();
    }
    let path = generator.patches.blame(node, place);
    resolvers::judge(
        generator.cluster,
        generator.lock,
        node.public_ip,
        path,
        &servers,
    )
}

/// The discovery service is how a node learns of the control planes that its endpoint does not lead to.
fn discovery(generator: &Generator<'_>, node: &Node, config: &MachineConfig) -> Option<Problem> {
    let (cluster, main) = (generator.cluster, config.main()?);
    let is_on = is_set(main, "/cluster/discovery/enabled")
        && !is_set(main, "/cluster/discovery/registries/service/disabled");
    let mut kinds = config.documents.iter().filter_map(|it| it.kind());
    if is_on || kinds.any(|it| it == "DiscoveryServiceConfig") {
        return None;
    }
    cluster.control_planes().nth(1)?;
    let path = generator.patches.blame(node, "/cluster/discovery");
    let own =
        "leave it on, or point `cluster.discovery.registries.service.endpoint` at one of your own";
    if cluster.api_front() == ApiFront::ControlPlanes {
        let cause = "without the discovery service, nodes know only one control plane, and lose the API with it";
        return Some(Problem::warning(
            WarningCode::NoDiscovery,
            path,
            cause,
            format!("give the API a VIP or a load balancer, {own}"),
        ));
    }
    // Such a control plane holds the endpoint's address itself, so it cannot ask the API either.
    generator.endpoints.shared_for(cluster, node).is_none().then(|| {
        let cause = "without the discovery service, a control plane here cannot find the etcd that it is to join";
        refused_unless(WarningCode::NoDiscovery, generator.lock.founded, Problem::error(path, cause, own))
    })
}
