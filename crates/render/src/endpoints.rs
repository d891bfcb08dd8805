//! Where the Kubernetes API is reached, worked out once for every distribution.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv6Addr};

use keelwright_model::{API_PORT, ApiFront, Cluster, Node, ProviderKind, Role};
use keelwright_netplan::Lock;

use crate::{Entry, Error, Inputs, Result};

/// The addresses and names of a cluster's API.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Endpoints {
    /// The private address that all control planes stand behind: the VIP or a load balancer.
    pub shared: Option<IpAddr>,
    /// What nodes use: [`shared`](Self::shared), else the first control plane's own address.
    pub nodes: IpAddr,
    /// The name or address that operators use. A private one stands in until a public one is known.
    pub operator: String,
    /// Whether [`operator`](Self::operator) is such a stand-in.
    pub operator_is_provisional: bool,
    /// The names and addresses in every control plane's certificate.
    pub sans: Vec<String>,
    /// Whether the cloud has yet to assign one of them.
    pub sans_are_provisional: bool,
}

impl Endpoints {
    /// The endpoints of a cluster, as far as its lock knows them.
    pub fn of(cluster: &Cluster, lock: &Lock) -> Result<Self> {
        let shared = shared_address(cluster, lock)?;
        let own = cluster
            .control_planes()
            .flat_map(|node| lock.addresses.node(&node.name));
        let nodes = shared.or(own.clone().next().copied());
        let nodes = nodes.ok_or_else(|| Error::Unplanned("the control plane".to_owned()))?;
        let public = PublicSide::of(cluster, lock);
        let chosen = cluster
            .api()
            .host
            .clone()
            .or_else(|| public.hosts.first().cloned());

        let named = cluster
            .api()
            .host
            .iter()
            .chain(&cluster.api().sans)
            .cloned();
        let private = front_addresses(cluster, lock)
            .into_iter()
            .chain(own.copied());
        let sans = named
            .chain(public.hosts)
            .chain(zone_names(cluster))
            .chain(private.map(|address| address.to_string()))
            .chain(["localhost", "127.0.0.1"].map(str::to_owned));
        Ok(Self {
            shared,
            nodes,
            operator_is_provisional: chosen.is_none() && public.incomplete,
            operator: chosen.unwrap_or_else(|| nodes.to_string()),
            sans: distinct(sans),
            sans_are_provisional: public.incomplete,
        })
    }

    /// The URL that operators use.
    pub fn operator_url(&self) -> String {
        api_url(&self.operator)
    }

    /// [`sans`](Self::sans) and the control plane's own public addresses. Behind a load balancer
    /// the others' are left out, so that replacing one control plane does not restart the rest.
    pub(crate) fn sans_of(&self, lock: &Lock, node: &Node) -> Vec<String> {
        let own = lock
            .observed
            .public_addresses(&node.name)
            .iter()
            .map(IpAddr::to_string);
        distinct(self.sans.iter().cloned().chain(own))
    }

    /// Whether the node is a control plane, and the cloud has yet to assign one of its
    /// [`sans_of`](Self::sans_of).
    pub(crate) fn lacks_sans_of(&self, lock: &Lock, node: &Node) -> bool {
        node.is_control_plane() && (self.sans_are_provisional || awaits_public_address(lock, node))
    }

    /// The address to which a joining node turns; `None` for the founder.
    pub(crate) fn join_address(
        &self,
        inputs: Inputs<'_>,
        node: &Node,
        entry: Entry<'_>,
    ) -> Result<Option<IpAddr>> {
        let Entry::Join { via } = entry else {
            return Ok(None);
        };
        self.shared_for(inputs.cluster, node)
            .map_or_else(|| inputs.address(via), Ok)
            .map(Some)
    }

    /// The shared address, unless this node cannot use it: a machine that calls the Azure internal
    /// load balancer it stands behind hangs whenever it is picked itself.
    pub(crate) fn shared_for(&self, cluster: &Cluster, node: &Node) -> Option<IpAddr> {
        let hairpin = node.is_control_plane() && cluster.provider_kind() == ProviderKind::Azure;
        self.shared.filter(|_| !hairpin)
    }
}

/// `HOST:6443`, with brackets around an IPv6 address.
pub(crate) fn api_authority(host: impl ToString) -> String {
    let host = host.to_string();
    match host.parse::<Ipv6Addr>() {
        Ok(_) => format!("[{host}]:{API_PORT}"),
        Err(_) => format!("{host}:{API_PORT}"),
    }
}

pub(crate) fn api_url(host: impl ToString) -> String {
    format!("https://{}", api_authority(host))
}

/// The API's public names and addresses, best first.
struct PublicSide {
    hosts: Vec<String>,
    incomplete: bool,
}

impl PublicSide {
    fn of(cluster: &Cluster, lock: &Lock) -> Self {
        let observed = &lock.observed;
        if cluster.has_public_api_load_balancer() {
            let addresses = observed.api_addresses.iter().map(IpAddr::to_string);
            let hosts: Vec<_> = observed
                .api_names
                .iter()
                .cloned()
                .chain(addresses)
                .collect();
            return Self {
                incomplete: hosts.is_empty(),
                hosts,
            };
        }
        let exposed = cluster
            .control_planes()
            .filter(|node| node.public_ip && !cluster.api().private);
        let addresses = exposed
            .clone()
            .flat_map(|node| observed.public_addresses(&node.name));
        Self {
            hosts: addresses.map(IpAddr::to_string).collect(),
            incomplete: exposed
                .clone()
                .any(|node| awaits_public_address(lock, node)),
        }
    }
}

pub(crate) fn awaits_public_address(lock: &Lock, node: &Node) -> bool {
    node.public_ip && lock.observed.public_addresses(&node.name).is_empty()
}

fn shared_address(cluster: &Cluster, lock: &Lock) -> Result<Option<IpAddr>> {
    let first = front_addresses(cluster, lock).first().copied();
    match (cluster.api_front(), first) {
        (ApiFront::ControlPlanes, _) => Ok(None),
        (_, Some(address)) => Ok(Some(address)),
        (_, None) => Err(Error::Unplanned("the API".to_owned())),
    }
}

/// The VIP, or the private side of every control-plane load balancer. Some may repeat.
fn front_addresses(cluster: &Cluster, lock: &Lock) -> Vec<IpAddr> {
    let plan = &lock.addresses;
    let balanced = cluster
        .pools()
        .iter()
        .filter(|pool| pool.role == Role::ControlPlane && cluster.has_load_balancer(pool));
    let of_pools = balanced.flat_map(|pool| plan.load_balancer(&pool.name));
    // The home region comes first. Only control planes are looked at, as this runs for every node.
    let placed = cluster
        .control_planes()
        .filter_map(|node| lock.location(&node.name));
    let of_regions = std::iter::once(cluster.provider().location())
        .chain(placed)
        .flat_map(|region| plan.api_frontend(region));
    plan.vip()
        .into_iter()
        .chain(of_pools.chain(of_regions).copied())
        .collect()
}

/// The records that are made for the API in Azure DNS zones.
fn zone_names(cluster: &Cluster) -> Vec<String> {
    let mut names = Vec::new();
    if let Some(zone) = cluster.dns().private_zone.as_ref().map(|zone| &zone.name) {
        names.extend([format!("controlplane.{zone}"), format!("master.{zone}")]);
        names.extend(
            cluster
                .control_planes()
                .map(|node| format!("controlplane-{}.{zone}", node.location)),
        );
    }
    if let Some(zone) = &cluster.dns().public_zone {
        names.push(format!("api.{}.{}", cluster.name(), zone.name));
    }
    names
}

fn distinct(names: impl Iterator<Item = String>) -> Vec<String> {
    let mut seen = BTreeSet::new();
    names.filter(|name| seen.insert(name.clone())).collect()
}
