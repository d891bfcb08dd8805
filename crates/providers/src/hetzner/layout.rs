//! From a cluster to the resources that it needs.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use keelwright_model::{ApiFront, Cluster, Machine, Node, Pool, Role};

use super::balancer::{API_ROLE, DEFAULT_TYPE, LoadBalancer, Service, Target};
use super::catalogue::Catalogue;
use super::firewall::Firewall;
use super::fixtures::{PlacementGroup, SshKey};
use super::network::{Attachment, DEFAULT_ROUTE, Network, Seat, Subnet};
use super::primary_ip::{PrimaryIp, USERS_ADDRESS};
use super::rebuild::Spare;
use super::server::{Server, Shape};
use super::snapshot::{Recipe, Snapshot};
use super::volume::Volume;
use super::{default_image, existing_bastion, labels};
use crate::common::stage_of;
use crate::{Blueprint, Error, Graph, Image, Inventory, Key, Ref, Result};

pub(super) const BASTION_ROLE: &str = "bastion";

struct Layout<'a> {
    blueprint: &'a Blueprint,
    cluster: &'a Cluster,
    catalogue: &'a Catalogue,
    inventory: &'a Inventory,
    subnets: Vec<Subnet>,
    graph: Graph,
}

pub(super) fn graph(
    blueprint: &Blueprint,
    inventory: &Inventory,
    catalogue: &Catalogue,
) -> Result<Graph> {
    let cluster = &blueprint.cluster;
    let subnets = subnets(blueprint, catalogue);
    let mut layout = Layout {
        blueprint,
        cluster,
        catalogue,
        inventory,
        subnets,
        graph: Graph::default(),
    };
    layout.add_network()?;
    layout.graph.add(
        cluster.name(),
        SshKey::new(&blueprint.needs.ssh_public_key).rotated(blueprint.lock.secrets_revision > 0),
    );
    layout.add_bastion()?;
    for pool in cluster.pools() {
        layout.add_pool(pool)?;
    }
    Ok(layout.graph)
}

fn subnets(blueprint: &Blueprint, catalogue: &Catalogue) -> Vec<Subnet> {
    let (cluster, plan) = (&blueprint.cluster, &blueprint.lock.addresses);
    let has_bastion = cluster.dedicated_bastion().is_some() || existing_bastion(cluster).is_some();
    let of_pools = cluster
        .pools()
        .iter()
        .flat_map(|pool| plan.subnet(&pool.name));
    let of_bastion = plan.bastion_subnet().iter().filter(|_| has_bastion);
    let of_controller = plan.cloud_controller_subnet();
    let cidrs: BTreeSet<_> = of_pools
        .chain(of_bastion)
        .copied()
        .chain(of_controller)
        .collect();
    let zone = cluster
        .nodes()
        .iter()
        .find_map(|node| catalogue.zone_of(blueprint.lock.location_of(node)));
    let subnet = |cidr| Subnet {
        network: Ref::new(cluster.name()),
        cidr,
        zone: zone.unwrap_or_default().to_owned(),
    };
    cidrs.into_iter().map(subnet).collect()
}

pub(super) fn volume_name(node: &Node, volume: &keelwright_model::Volume) -> String {
    format!("{}-{}", node.name, volume.name)
}

pub(super) fn pool_resource_name(cluster: &Cluster, pool: &Pool) -> String {
    format!("{}-{}", cluster.name(), pool.name)
}

/// What a pool's load balancer forwards.
pub(super) fn services(pool: &Pool) -> BTreeSet<Service> {
    let ports = pool
        .load_balancer
        .iter()
        .flat_map(|balancer| &balancer.ports);
    let api = (pool.role == Role::ControlPlane).then(Service::api);
    ports.map(|port| Service::of(port)).chain(api).collect()
}

/// The name of someone else's server that the network's default route leads to.
pub(super) fn foreign_router<'a>(
    cluster: &Cluster,
    inventory: &'a Inventory,
) -> Option<&'a String> {
    inventory
        .foreign
        .get(&Key::new(DEFAULT_ROUTE, cluster.name()))
}

pub(super) fn is_api_front(cluster: &Cluster, pool: &Pool) -> bool {
    matches!(cluster.api_front(), ApiFront::LoadBalancer(front) if front.name == pool.name)
}

impl Layout<'_> {
    fn add_network(&mut self) -> Result<()> {
        let plan = &self.blueprint.lock.addresses;
        let cidr = *plan
            .cidrs()
            .first()
            .ok_or_else(|| unplanned("the network"))?;
        let default_route = match self.cluster.dedicated_bastion() {
            Some(_) => plan.bastion().first().copied(),
            None => self.route_in_use(),
        };
        let first_subnets = self.subnets.clone();
        self.graph.add(
            self.cluster.name(),
            Network {
                cidr,
                default_route,
                first_subnets,
            },
        );
        for subnet in &self.subnets {
            self.graph.add(subnet.cidr.to_string(), subnet.clone());
        }
        Ok(())
    }

    /// Someone else's route; or that of a bastion that has left the file, while a server needs it.
    fn route_in_use(&self) -> Option<IpAddr> {
        let network = self.inventory.get::<Network>(self.cluster.name())?;
        let mut servers = self.inventory.all::<Server>();
        let is_used = servers.any(|(_, it)| !it.spec.public_ip)
            || foreign_router(self.cluster, self.inventory).is_some();
        network.spec.default_route.filter(|_| is_used)
    }

    fn add_bastion(&mut self) -> Result<()> {
        let (name, addresses) = (
            self.cluster.bastion_name(),
            self.blueprint.lock.addresses.bastion(),
        );
        if let Some(server) = existing_bastion(self.cluster) {
            let mut network = self.seat(&name, addresses)?;
            let dedicated = self.inventory.get::<Server>(&name);
            if dedicated.is_some_and(|it| it.spec.network.as_ref() == Some(&network)) {
                network.address = Attachment::standby(network.address);
            }
            self.graph.add(
                &name,
                Attachment {
                    server: server.to_owned(),
                    network,
                },
            );
        }
        if let Some(machine) = self.cluster.dedicated_bastion() {
            // Two hyphens, so that a pool called `bastion` does not clash.
            let firewall = format!("{}--bastion", self.cluster.name());
            let firewall = self
                .graph
                .add(
                    firewall,
                    Firewall::of_bastion(self.cluster, &self.blueprint.needs),
                )
                .reference();
            let server = self.server(
                &name,
                &machine,
                self.blueprint.cluster.bastion_location(),
                addresses,
            )?;
            let (primary_ip, users_address) = self.add_address(&name, &server.location);
            let server = Server {
                role: BASTION_ROLE.to_owned(),
                primary_ip,
                users_address,
                firewalls: [firewall].into(),
                ..server
            };
            self.graph
                .add(&name, server)
                .after(&Ref::<Network>::new(self.cluster.name()))
                .machine(&name);
        }
        Ok(())
    }

    /// The bastion's address: ours, or else the id of one that the user has given it.
    fn add_address(&mut self, name: &str, location: &str) -> (Option<Ref<PrimaryIp>>, Option<u64>) {
        if self
            .inventory
            .foreign
            .contains_key(&Key::new(USERS_ADDRESS, name))
        {
            let bastion = self
                .inventory
                .get::<Server>(name)
                .filter(|it| it.spec.location == location);
            return (None, bastion.and_then(|it| it.output.primary_ip()));
        }
        let address = PrimaryIp {
            location: location.to_owned(),
            auto_delete: false,
        };
        (
            Some(self.graph.add(name, address).machine(name).reference()),
            None,
        )
    }

    fn add_pool(&mut self, pool: &Pool) -> Result<()> {
        let name = pool_resource_name(self.cluster, pool);
        let nodes = self.cluster.nodes_of(pool);
        if nodes.iter().any(|node| node.public_ip) {
            self.graph.add(
                &name,
                Firewall::of_pool(self.cluster, pool, &self.blueprint.needs),
            );
        }
        self.add_balancer(pool, &name)?;
        for (node, group) in nodes.iter().zip(self.placement_groups(&name, nodes)) {
            if !self.graph.contains(&group) {
                self.graph.add(group.name(), PlacementGroup {});
            }
            self.add_node(node, Ref::new(&name), group)?;
        }
        Ok(())
    }

    /// A group for each node. Moving between groups takes a restart, so servers keep theirs, and
    /// those that are about to go still take up their seats.
    fn placement_groups(&self, prefix: &str, nodes: &[Node]) -> Vec<Ref<PlacementGroup>> {
        let mut members = BTreeMap::<_, usize>::new();
        for group in self
            .inventory
            .all::<Server>()
            .filter_map(|(_, it)| it.spec.placement_group.clone())
        {
            *members.entry(group).or_default() += 1;
        }
        let mut number = 1;
        let mut free_seat = || loop {
            let group = Ref::new(format!("{prefix}-{number}"));
            let taken = members.entry(group.clone()).or_default();
            if *taken < PlacementGroup::SEATS {
                *taken += 1;
                return group;
            }
            number += 1;
        };
        let current = |node: &Node| {
            self.inventory
                .get::<Server>(&node.name)?
                .spec
                .placement_group
                .clone()
        };
        nodes
            .iter()
            .map(|node| current(node).unwrap_or_else(&mut free_seat))
            .collect()
    }

    fn add_node(
        &mut self,
        node: &Node,
        firewall: Ref<Firewall>,
        group: Ref<PlacementGroup>,
    ) -> Result<()> {
        let stage = stage_of(node);
        let location = self.blueprint.lock.location_of(node);
        let mut volumes = BTreeSet::new();
        for volume in &node.volumes {
            let spec = Volume {
                size: volume.size.gib(),
                location: location.to_owned(),
                node: node.name.clone(),
                name: volume.name.clone(),
            };
            let entry = self.graph.add(volume_name(node, volume), spec);
            volumes.insert(entry.stage(stage).machine(&node.name).reference());
        }
        let addresses = self.blueprint.lock.addresses.node(&node.name);
        let server = Server {
            public_ip: node.public_ip,
            pool: node.pool.clone(),
            role: node.role.as_str().to_owned(),
            firewalls: node.public_ip.then_some(firewall).into_iter().collect(),
            placement_group: Some(group),
            volumes,
            behind: (!node.public_ip).then(|| Ref::new(self.cluster.bastion_name())),
            ..self.server(&node.name, &node.machine, location, addresses)?
        };
        self.graph
            .add(&node.name, server)
            .after(&Ref::<Network>::new(self.cluster.name()))
            .stage(stage)
            .machine(&node.name);
        Ok(())
    }

    /// What nodes and the bastion have in common. An unknown type is the preflight's to report.
    fn server(
        &mut self,
        name: &str,
        machine: &Machine,
        location: &str,
        addresses: &[IpAddr],
    ) -> Result<Server> {
        // Nothing demands it, so it is never created here; but one that is there stays.
        self.graph.add(name, Spare {}).on_demand();
        let boot = self.blueprint.boot(name)?;
        let shape = self.catalogue.server_type(machine.type_name());
        let shape = shape
            .map(|it| Shape {
                architecture: it.architecture.clone(),
                disk: it.disk,
            })
            .unwrap_or_default();
        let (image, snapshot) = match &boot.image {
            Image::Disk { id, url } => (None, Some(self.add_snapshot(id, url, machine, location))),
            Image::Stock => (
                Some(
                    machine
                        .image
                        .as_deref()
                        .unwrap_or(default_image(self.blueprint))
                        .to_owned(),
                ),
                None,
            ),
        };
        Ok(Server {
            r#type: machine.type_name().to_owned(),
            location: location.to_owned(),
            image,
            boot_settings: boot.short_digest(),
            public_ip: true,
            primary_ip: None,
            users_address: None,
            pool: String::new(),
            role: String::new(),
            network: Some(self.seat(name, addresses)?),
            network_prefix: self
                .blueprint
                .lock
                .addresses
                .cidrs()
                .first()
                .map(|it| it.prefix_len()),
            is_placed_by_others: false,
            firewalls: BTreeSet::new(),
            placement_group: None,
            volumes: BTreeSet::new(),
            running: true,
            snapshot,
            ssh_key: Some(Ref::new(self.cluster.name())),
            shape,
            behind: None,
        })
    }

    fn add_snapshot(
        &mut self,
        id: &str,
        url: &str,
        machine: &Machine,
        location: &str,
    ) -> Ref<Snapshot> {
        let snapshot = Ref::new(id);
        if !self.graph.contains(&snapshot) {
            let architecture = self
                .catalogue
                .server_type(machine.type_name())
                .map(|it| &it.architecture);
            // A snapshot serves every location, so it may be made in any.
            let alike = self
                .catalogue
                .server_types
                .iter()
                .filter(|it| Some(&it.architecture) == architecture);
            let offers = alike.flat_map(|kind| kind.offered_in().map(move |place| (kind, place)));
            let smallest =
                offers.min_by_key(|(kind, place)| (kind.disk as u64, *place != location));
            let (server_type, location) = smallest
                .map_or((machine.type_name(), location), |(kind, place)| {
                    (&kind.name, place)
                });
            let recipe = Recipe {
                url: url.to_owned(),
                server_type: server_type.to_owned(),
                location: location.to_owned(),
                ssh_key: Ref::new(self.cluster.name()),
            };
            self.graph
                .add(
                    id,
                    Snapshot {
                        available: true,
                        recipe: Some(recipe),
                    },
                )
                .on_demand();
        }
        snapshot
    }

    fn add_balancer(&mut self, pool: &Pool, name: &str) -> Result<()> {
        let Some(settings) = &pool.load_balancer else {
            return Ok(());
        };
        let (id, is_api) = (self.blueprint.owner().id, is_api_front(self.cluster, pool));
        let target = if is_api {
            Target::labelled(&id, labels::ROLE, Role::ControlPlane.as_str())
        } else {
            Target::labelled(&id, labels::POOL, &pool.name)
        };
        let balancer = LoadBalancer {
            r#type: settings
                .r#type
                .as_deref()
                .unwrap_or(DEFAULT_TYPE)
                .to_owned(),
            public: self.cluster.has_public_load_balancer(pool),
            network: Some(self.seat(
                name,
                self.blueprint.lock.addresses.load_balancer(&pool.name),
            )?),
            ports: services(pool),
            targets: [target].into(),
            role: if is_api { API_ROLE } else { "pool" }.to_owned(),
            pool: pool.name.clone(),
            location: pool.locations.first().cloned().unwrap_or_default(),
        };
        self.graph.add(name, balancer);
        Ok(())
    }

    fn seat(&self, holder: &str, addresses: &[IpAddr]) -> Result<Seat> {
        let seat = addresses.first().and_then(|&address| {
            let subnet = self
                .subnets
                .iter()
                .find(|subnet| subnet.cidr.contains(&address))?;
            Some(Seat {
                subnet: Ref::new(subnet.cidr.to_string()),
                address,
            })
        });
        seat.ok_or_else(|| unplanned(holder))
    }
}

fn unplanned(what: &str) -> Error {
    Error::permanent(format!("the lock has no address for {what}"))
        .with_fix("plan the addresses first")
}
