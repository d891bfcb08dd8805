//! Where the Kubernetes API is reached, worked out once for every distribution.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv6Addr};

use keelwright_model::{API_PORT, ApiFront, Cluster, Node, Pool, Role};
use keelwright_netplan::{Lock, Observed};

use crate::{Entry, Error, Inputs, Result};

/// The lock's record of [`Endpoints::nodes`], where the file's order would otherwise choose it.
const ENDPOINT_KEY: &str = "api.endpoint";

/// The addresses and names of a cluster's API.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Endpoints {
    /// The private address that all control planes stand behind: the VIP or a load balancer.
    pub shared: Option<IpAddr>,
    /// What nodes use: [`shared`](Self::shared), else the first control plane's own address. If the
    /// lock has recorded another of the same kind, it is that one.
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
        let candidates = candidates(cluster, lock);
        let recorded = lock
            .resolved
            .get(ENDPOINT_KEY)
            .and_then(|it| it.parse().ok());
        let nodes = recorded
            .filter(|it| candidates.contains(it))
            .or(candidates.first().copied());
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
            .chain(own_addresses(cluster, lock));
        // Each has only its own, wherever nodes can do without the others'.
        let is_shared =
            cluster.has_public_api_load_balancer() || Self::names_public_addresses(cluster);
        let sans = named
            .chain(public.hosts.into_iter().filter(|_| is_shared))
            .chain(zone_names(cluster, lock))
            .chain(private.map(|address| address.to_string()))
            .chain(["localhost", "127.0.0.1"].map(str::to_owned));
        Ok(Self {
            shared,
            nodes,
            operator_is_provisional: chosen.is_none() && public.incomplete,
            operator: chosen.unwrap_or_else(|| nodes.to_string()),
            sans: distinct(sans),
            sans_are_provisional: public.incomplete && is_shared,
        })
    }

    /// Whether every control plane's certificate names the public addresses of all, so that
    /// building one changes the others' certificates. The file decides this, whatever the cloud
    /// has assigned so far.
    pub fn names_public_addresses(cluster: &Cluster) -> bool {
        cluster.api_front() == ApiFront::ControlPlanes && exposed(cluster).next().is_some()
    }

    /// The URL that operators use.
    pub fn operator_url(&self) -> String {
        api_url(&self.operator)
    }

    /// The control planes at which operators can reach the API directly, each with its URL.
    pub(crate) fn of_each<'a>(cluster: &'a Cluster, lock: &Lock) -> Vec<(&'a str, String)> {
        let url =
            |node: &'a Node, addresses: &[IpAddr]| Some((&*node.name, api_url(addresses.first()?)));
        if cluster.provider_kind().is_cloud() {
            let public = |node: &'a Node| url(node, lock.observed.public_addresses(&node.name));
            return exposed(cluster).filter_map(public).collect();
        }
        let nodes = cluster
            .control_planes()
            .filter(|_| cluster.api().vip.is_none());
        nodes
            .filter_map(|node| url(node, lock.addresses.node(&node.name)))
            .collect()
    }

    /// [`sans`](Self::sans) and the control plane's own public addresses. Behind a load balancer
    /// the others' are left out, so that replacing one control plane does not restart the rest.
    pub(crate) fn sans_of(&self, lock: &Lock, node: &Node) -> Vec<String> {
        let own = lock.observed.public_addresses(&node.name).iter();
        let own = own.filter(|_| node.public_ip).map(IpAddr::to_string);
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
        // Adopted servers' certificates need not name the shared address.
        self.shared_for(inputs.cluster, node)
            .filter(|_| inputs.lock.adoption.is_none())
            .map_or_else(|| inputs.address(via), Ok)
            .map(Some)
    }

    /// The shared address, unless this node cannot use it: a machine that calls the Azure internal
    /// load balancer it stands behind hangs whenever it is picked itself.
    pub(crate) fn shared_for(&self, cluster: &Cluster, node: &Node) -> Option<IpAddr> {
        let balancers = cluster.platform().balancers;
        let hangs = node.is_control_plane() && balancers.is_some_and(|it| !it.hairpin);
        self.shared.filter(|_| !hangs)
    }
}

/// Records the nodes' endpoint, unless there is one shared address and so no choice.
pub(crate) fn resolve(cluster: &Cluster, lock: &mut Lock) {
    // An endpoint that has left gives way to a control plane that runs, before one that is to come.
    let runs = |node: &&Node| (lock.machines.get(&node.name)).is_some_and(|it| it.login.is_some());
    let successor = cluster.control_planes().find(runs);
    let successor = successor.and_then(|node| lock.addresses.node(&node.name).first().copied());
    let recorded = (lock.resolved.get(ENDPOINT_KEY)).and_then(|it| it.parse().ok());
    if let (Some(recorded), Some(successor)) = (recorded, successor)
        && !candidates(cluster, lock).contains(&recorded)
    {
        adopt(cluster, &api_url(successor), lock);
    }
    let has_choice = BTreeSet::from_iter(front_addresses(cluster, lock)).len() != 1;
    match Endpoints::of(cluster, lock) {
        Ok(endpoints) if has_choice => lock
            .resolved
            .insert(ENDPOINT_KEY.to_owned(), endpoints.nodes.to_string()),
        _ => lock.resolved.remove(ENDPOINT_KEY),
    };
}

/// Records the endpoint at `url` for the nodes, if it could be theirs and is not yet.
pub(crate) fn adopt(cluster: &Cluster, url: &str, lock: &mut Lock) {
    let mut candidates = candidates(cluster, lock).into_iter();
    if let Some(address) = candidates.find(|address| api_url(address) == url)
        && Endpoints::of(cluster, lock).is_ok_and(|endpoints| endpoints.nodes != address)
    {
        lock.resolved
            .insert(ENDPOINT_KEY.to_owned(), address.to_string());
    }
}

/// The addresses that could be [`Endpoints::nodes`], best first.
fn candidates(cluster: &Cluster, lock: &Lock) -> Vec<IpAddr> {
    match cluster.api_front() {
        ApiFront::ControlPlanes => own_addresses(cluster, lock).collect(),
        _ => front_addresses(cluster, lock),
    }
}

fn own_addresses(cluster: &Cluster, lock: &Lock) -> impl Iterator<Item = IpAddr> {
    let nodes = cluster.control_planes();
    nodes
        .flat_map(|node| lock.addresses.node(&node.name))
        .copied()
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

/// The API's public names and addresses, best first. What has left the cluster file is not among
/// them even while it exists, so that deleting it changes no certificate.
struct PublicSide {
    hosts: Vec<String>,
    incomplete: bool,
}

impl PublicSide {
    fn of(cluster: &Cluster, lock: &Lock) -> Self {
        let observed = &lock.observed;
        if let ApiFront::LoadBalancer(pool) = cluster.api_front()
            && cluster.has_public_api_load_balancer()
        {
            let hosts = if cluster.has_regional_api_balancers() {
                hosts_of_regions(&regions(cluster, lock), observed)
            } else {
                hosts_of_pool(pool, observed)
            };
            return Self {
                incomplete: hosts.is_empty(),
                hosts,
            };
        }
        let addresses = exposed(cluster).flat_map(|node| observed.public_addresses(&node.name));
        Self {
            hosts: addresses.map(IpAddr::to_string).collect(),
            incomplete: exposed(cluster).any(|node| awaits_public_address(lock, node)),
        }
    }
}

/// The control planes at whose own public addresses operators reach the API.
fn exposed(cluster: &Cluster) -> impl Iterator<Item = &Node> {
    let is_direct = !cluster.has_public_api_load_balancer() && !cluster.api().private;
    cluster
        .control_planes()
        .filter(move |node| is_direct && node.public_ip)
}

/// While a pool's load balancer takes over from another's, both claim the API.
fn hosts_of_pool(pool: &Pool, observed: &Observed) -> Vec<String> {
    let balancers = &observed.load_balancers;
    let is_taken = |address: &&IpAddr| balancers.values().flatten().any(|it| it == *address);
    let unclaimed = observed.api_addresses.iter().filter(|it| !is_taken(it));
    match balancers.get(&pool.name) {
        Some(own) => own.iter().map(IpAddr::to_string).collect(),
        None => unclaimed.map(IpAddr::to_string).collect(),
    }
}

/// An address and its name have the same position, and the name's second label is their region.
/// They are put in the order of `regions`, since the cloud's own means nothing.
fn hosts_of_regions(regions: &[&str], observed: &Observed) -> Vec<String> {
    let rank = |position: usize| {
        let region = (observed.api_names.get(position)).and_then(|name| name.split('.').nth(1));
        region.map_or(Some(regions.len()), |region| {
            regions.iter().position(|it| *it == region)
        })
    };
    let ranked = |hosts: Vec<String>| {
        let hosts = hosts.into_iter().enumerate();
        let mut hosts = Vec::from_iter(hosts.filter_map(|(at, host)| Some((rank(at)?, host))));
        hosts.sort_by_key(|(rank, _)| *rank);
        hosts.into_iter().map(|(_, host)| host)
    };
    let addresses = observed.api_addresses.iter().map(IpAddr::to_string);
    ranked(observed.api_names.clone())
        .chain(ranked(addresses.collect()))
        .collect()
}

/// The regions that have control planes, the home region first. Some may repeat.
fn regions<'a>(cluster: &'a Cluster, lock: &Lock) -> Vec<&'a str> {
    let mut regions = Vec::from_iter(cluster.control_planes().map(|node| lock.location_of(node)));
    regions.sort_by_key(|region| *region != cluster.provider().location());
    regions
}

pub(crate) fn awaits_public_address(lock: &Lock, node: &Node) -> bool {
    !node.is_template && node.public_ip && lock.observed.public_addresses(&node.name).is_empty()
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
pub(crate) fn front_addresses(cluster: &Cluster, lock: &Lock) -> Vec<IpAddr> {
    let plan = &lock.addresses;
    let balanced = cluster
        .pools()
        .iter()
        .filter(|pool| pool.role == Role::ControlPlane && cluster.has_load_balancer(pool));
    let of_pools = balanced.flat_map(|pool| plan.load_balancer(&pool.name));
    let of_regions = regions(cluster, lock)
        .into_iter()
        .flat_map(|region| plan.api_frontend(region));
    plan.vip()
        .into_iter()
        .chain(of_pools.chain(of_regions).copied())
        .collect()
}

/// The records that are made for the API in Azure DNS zones.
fn zone_names(cluster: &Cluster, lock: &Lock) -> Vec<String> {
    let mut names = Vec::new();
    if let Some(zone) = cluster.dns().private_zone.as_ref().map(|zone| &zone.name) {
        names.extend([format!("controlplane.{zone}"), format!("master.{zone}")]);
        names.extend(
            cluster
                .control_planes()
                .map(|node| format!("controlplane-{}.{zone}", lock.location_of(node))),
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
