//! The ways into a cluster.

use keelwright_model::{API_PORT, AccessPath, ApiFront, Pool, Setup};

use super::listed;
use super::scene::{EntryPoint, Kind};
use crate::{Endpoints, Inputs};

/// A list on a card is cut off after this many entries.
const LONGEST_LIST: usize = 4;

pub(super) fn of(inputs: Inputs<'_>, endpoints: &Endpoints) -> Vec<EntryPoint> {
    [
        to_nodes(inputs),
        Some(to_api(inputs, endpoints)),
        to_services(inputs),
    ]
    .into_iter()
    .flatten()
    .collect()
}

fn to_nodes(inputs: Inputs<'_>) -> Option<EntryPoint> {
    let cluster = inputs.cluster;
    let (kind, way) = match cluster.access_path() {
        AccessPath::Dedicated(_) => (Kind::Bastion, format!("through {}", cluster.bastion_name())),
        AccessPath::Existing(_) => (Kind::Bastion, "through an existing bastion".to_owned()),
        AccessPath::ControlPlane => (Kind::ControlPlane, "through a control plane".to_owned()),
        AccessPath::Public if cluster.nodes().iter().any(|node| node.public_ip) => {
            (Kind::Worker, "at their public addresses".to_owned())
        }
        // OpenShift without a bastion is only ever spoken to through its API.
        AccessPath::Public => return None,
        _ => (Kind::Worker, "at their private addresses".to_owned()),
    };
    let title = match cluster.conventions().setup {
        Setup::TalosApi => "Nodes, by the Talos API",
        Setup::Ssh | Setup::Installer => "Nodes, by SSH",
    };
    let allowed = cluster
        .access()
        .allow
        .iter()
        .map(|range| format!("from {range}"));
    Some(EntryPoint {
        kind,
        title: title.to_owned(),
        lines: std::iter::once(way).chain(shortened(allowed)).collect(),
    })
}

fn to_api(inputs: Inputs<'_>, endpoints: &Endpoints) -> EntryPoint {
    let cluster = inputs.cluster;
    let (kind, way) = match cluster.api_front() {
        ApiFront::Vip => (Kind::Balancer, "at a virtual IP"),
        ApiFront::LoadBalancer(_) if cluster.has_public_api_load_balancer() => {
            (Kind::Balancer, "at a public load balancer")
        }
        ApiFront::LoadBalancer(_) => (Kind::Balancer, "at a private load balancer"),
        _ => (Kind::ControlPlane, "at a control plane"),
    };
    let address = (!endpoints.operator_is_provisional).then(|| endpoints.operator.clone());
    EntryPoint {
        kind,
        title: format!("Kubernetes API, port {API_PORT}"),
        lines: std::iter::once(way.to_owned()).chain(address).collect(),
    }
}

fn to_services(inputs: Inputs<'_>) -> Option<EntryPoint> {
    let lines = shortened(inputs.cluster.pools().iter().flat_map(open_ports));
    (!lines.is_empty()).then(|| EntryPoint {
        kind: Kind::Balancer,
        title: "Public services".to_owned(),
        lines,
    })
}

fn open_ports(pool: &Pool) -> impl Iterator<Item = String> {
    let balancer = pool
        .load_balancer
        .as_ref()
        .filter(|balancer| !balancer.private && !balancer.ports.is_empty());
    let balanced = balancer.map(|balancer| {
        format!(
            "{}: {} balanced",
            pool.name,
            listed(balancer.ports.iter().map(|service| service.port))
        )
    });
    let direct = (!pool.ports.is_empty()).then(|| {
        format!(
            "{}: {} on each node",
            pool.name,
            listed(pool.ports.iter().map(|open| open.port))
        )
    });
    balanced.into_iter().chain(direct)
}

fn shortened(lines: impl Iterator<Item = String>) -> Vec<String> {
    let mut lines: Vec<String> = lines.collect();
    if lines.len() > LONGEST_LIST {
        let rest = lines.split_off(LONGEST_LIST - 1);
        lines.push(format!("and {} more", rest.len()));
    }
    lines
}
