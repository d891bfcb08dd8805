//! The networks of a cluster. Where one cannot hold it there is one for each segment, all with the
//! same range, and a router in each leads to the others through a transit network.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::{IpNet, Ipv4Net};
use keelwright_model::{Cluster, Provider, Stage};
use keelwright_netplan::AddressPlan;

use super::default_image;
use super::network::{Network, NetworkAttachment, Route, Subnet};
use super::router::{Recipe, Router};
use crate::{Blueprint, Graph, Ref};

/// Only routers see it, so it must differ from the nodes' range and from nothing else.
pub(super) fn transit_range(plan: &AddressPlan) -> IpNet {
    let range = |a, b| IpNet::V4(Ipv4Net::new_assert(Ipv4Addr::new(a, b, 255, 0), 24));
    let usual = range(192, 168);
    if plan.cidrs().iter().any(|it| it.contains(&usual)) {
        range(10, 255)
    } else {
        usual
    }
}

/// Two hyphens, so that no other cluster's name clashes.
fn network_name(cluster: &Cluster, segment: usize) -> String {
    if segment == 1 {
        cluster.name().to_owned()
    } else {
        format!("{}--{segment}", cluster.name())
    }
}

pub(super) fn router_name(cluster: &Cluster, segment: usize) -> String {
    format!("{}--router-{segment}", cluster.name())
}

pub(super) fn stated_router_type(cluster: &Cluster) -> Option<&str> {
    match cluster.provider() {
        Provider::Hetzner(it) => it.router_type.as_deref(),
        _ => None,
    }
}

pub(super) fn router_type(cluster: &Cluster) -> &str {
    let usual = cluster
        .control_planes()
        .next()
        .map(|it| it.machine.type_name());
    stated_router_type(cluster).or(usual).unwrap_or_default()
}

/// All subnets but the transit network's.
pub(super) fn subnets(blueprint: &Blueprint, zone: &str) -> Vec<Subnet> {
    let cluster = &blueprint.cluster;
    let mut subnets = Vec::from_iter(blueprint.lock.addresses.subnets().map(|it| Subnet {
        network: Ref::new(network_name(cluster, it.segment)),
        cidr: it.cidr,
        zone: zone.to_owned(),
        vswitch: it.pool.and_then(|pool| cluster.pool(pool)?.vswitch),
    }));
    subnets.sort_by_key(|it| it.cidr);
    subnets
}

pub(super) fn attachment(subnets: &[Subnet], address: IpAddr) -> Option<NetworkAttachment> {
    let subnet = subnets
        .iter()
        .find(|subnet| subnet.cidr.contains(&address))?;
    Some(NetworkAttachment {
        subnet: Ref::new(subnet.cidr.to_string()),
        address,
    })
}

/// The graph's part for the networks. `egress` is where the first one's default route leads.
pub(super) struct Networks<'a> {
    pub(super) blueprint: &'a Blueprint,
    pub(super) cidr: IpNet,
    pub(super) subnets: &'a [Subnet],
    pub(super) egress: Option<IpAddr>,
}

impl Networks<'_> {
    pub(super) fn add_to(&self, graph: &mut Graph) {
        let (cluster, plan) = (&self.blueprint.cluster, &self.blueprint.lock.addresses);
        let routers = plan.routers();
        let routed = Vec::from_iter(
            plan.subnets()
                .filter(|it| routers.values().all(|router| !it.cidr.contains(router))),
        );
        for segment in 1..=routers.keys().copied().max().unwrap_or(1) {
            let router = routers.get(&segment).copied();
            let egress = if segment == 1 {
                self.egress
            } else {
                self.egress.and(router)
            };
            let routes = routed
                .iter()
                .filter(|it| it.segment != segment)
                .flat_map(|it| around_gateway(it.cidr, self.cidr));
            let routes = routes.filter_map(|destination| Some((destination, router?)));
            if segment == 1 || router.is_some() {
                add_network(
                    graph,
                    &network_name(cluster, segment),
                    self.cidr,
                    self.subnets,
                    egress,
                    routes,
                );
            }
        }
        let Some(like) = self.subnets.first().filter(|_| !routers.is_empty()) else {
            return;
        };

        let (name, range) = (format!("{}--transit", cluster.name()), transit_range(plan));
        let transit = [Subnet {
            network: Ref::new(&name),
            cidr: range,
            zone: like.zone.clone(),
            vswitch: None,
        }];
        // The first host is Hetzner's gateway.
        let in_transit = |segment: usize| range.hosts().nth(segment);
        let routes = routed
            .iter()
            .filter_map(|it| Some((it.cidr, in_transit(it.segment)?)));
        add_network(
            graph,
            &name,
            range,
            &transit,
            self.egress.and(in_transit(1)),
            routes,
        );
        for (&segment, &address) in &routers {
            let router = Router {
                r#type: router_type(cluster).to_owned(),
                attachments: [
                    attachment(self.subnets, address),
                    in_transit(segment).and_then(|it| attachment(&transit, it)),
                ],
                running: true,
                ssh_key: Some(super::layout::ssh_key(self.blueprint)),
                recipe: Recipe {
                    location: router_location(self.blueprint).to_owned(),
                    image: default_image(self.blueprint).to_owned(),
                    gateways: Vec::from_iter(
                        [self.cidr, range].iter().filter_map(|it| it.hosts().next()),
                    ),
                    type_is_stated: stated_router_type(cluster).is_some(),
                },
            };
            graph
                .add(router_name(cluster, segment), router)
                .stage(Stage::Workers);
        }
    }
}

/// A route's destination may not hold its network's first address, which is the gateway.
pub(super) fn around_gateway(subnet: IpNet, network: IpNet) -> Vec<IpNet> {
    if subnet.network() != network.network() {
        return vec![subnet];
    }
    (subnet.prefix_len() + 1..=31)
        .filter_map(|prefix| subnet.subnets(prefix).ok()?.nth(1))
        .collect()
}

pub(super) fn router_location(blueprint: &Blueprint) -> &str {
    let first = blueprint.cluster.control_planes().next();
    first.map_or("", |node| blueprint.lock.location_of(node))
}

fn add_network(
    graph: &mut Graph,
    name: &str,
    cidr: IpNet,
    subnets: &[Subnet],
    default_route: Option<IpAddr>,
    routes: impl Iterator<Item = (IpNet, IpAddr)>,
) {
    let first_subnets = Vec::from_iter(
        subnets
            .iter()
            .filter(|it| it.network.name() == name)
            .cloned(),
    );
    let first_routes = Vec::from_iter(routes.map(|(destination, gateway)| Route {
        network: Ref::new(name),
        destination,
        gateway,
    }));
    for subnet in &first_subnets {
        graph.add(subnet.cidr.to_string(), subnet.clone());
    }
    for route in &first_routes {
        graph.add(route.name(), route.clone()).stage(Stage::Workers);
    }
    graph.add(
        name,
        Network {
            cidr,
            default_route,
            first_subnets,
            first_routes,
        },
    );
}
