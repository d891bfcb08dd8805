//! From a cluster to the resources that it needs.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use keelwright_model::{ApiFront, Cluster, Machine, Node, Pool, Role};

use super::balancer::Selector;
use super::balancer::{API_ROLE, DEFAULT_TYPE, LoadBalancer, Service, Target};
use super::catalogue::Catalogue;
use super::firewall::Firewall;
use super::fixtures::{PlacementGroup, SshKey};
use super::network::{Attachment, DEFAULT_ROUTE, Network, NetworkAttachment, Subnet};
use super::primary_ip::{PrimaryIp, USERS_ADDRESS};
use super::rebuild::Spare;
use super::segments::{self, Networks};
use super::server::{Server, Shape};
use super::snapshot::{Recipe, Snapshot};
use super::volume::Volume;
use super::{default_image, existing_bastion, labels};
use crate::common::stage_of;
use crate::{Blueprint, Error, Graph, Image, Inventory, Key, Ref, Result};

pub(super) const BASTION_ROLE: &str = "bastion";
/// A project has 50. The rest are left for later control planes, and for its other servers.
pub(super) const MOST_PLACEMENT_GROUPS: usize = 40;

struct Layout<'a> {
    blueprint: &'a Blueprint,
    cluster: &'a Cluster,
    catalogue: &'a Catalogue,
    inventory: &'a Inventory,
    subnets: Vec<Subnet>,
    /// Those of the placement groups that are wanted so far, or hold a server.
    groups: BTreeSet<Ref<PlacementGroup>>,
    graph: Graph,
}

pub(super) fn graph(
    blueprint: &Blueprint,
    inventory: &Inventory,
    catalogue: &Catalogue,
) -> Result<Graph> {
    let cluster = &blueprint.cluster;
    let zone = cluster
        .providers_nodes()
        .find_map(|node| catalogue.zone_of(blueprint.lock.location_of(node)));
    let subnets = segments::subnets(blueprint, zone.unwrap_or_default());
    let mut layout = Layout {
        blueprint,
        cluster,
        catalogue,
        inventory,
        subnets,
        groups: inventory
            .all::<Server>()
            .filter_map(|(_, it)| it.spec.placement_group.clone())
            .collect(),
        graph: Graph::default(),
    };
    layout.add_network()?;
    layout.graph.add(
        ssh_key(blueprint).name(),
        SshKey::new(&blueprint.needs.ssh_public_key).rotated(blueprint.lock.secrets_revision > 0),
    );
    layout.add_bastion()?;
    for pool in cluster
        .pools()
        .iter()
        .filter(|it| it.platform.owns_machines)
    {
        layout.add_pool(pool)?;
    }
    if cluster.templates().any(|it| it.public_ip) {
        layout.graph.add(
            format!("{}--autoscaled", cluster.name()),
            Firewall::default(),
        );
    }
    Ok(layout.graph)
}

pub(super) fn ssh_key(blueprint: &Blueprint) -> Ref<SshKey> {
    Ref::new(blueprint.lock.unclaimed_name(blueprint.cluster.name()))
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
        let egress = match self.cluster.dedicated_bastion() {
            // An adopted one was never set up to forward.
            Some(_) if !self.blueprint.lock.is_adopted(&self.cluster.bastion_name()) => {
                plan.bastion().first().copied()
            }
            _ => self.route_in_use(),
        };
        Networks {
            blueprint: self.blueprint,
            cidr,
            subnets: &self.subnets,
            egress,
        }
        .add_to(&mut self.graph);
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
            let mut network = self.attachment(&name, addresses)?;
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
        let balancer = pool_resource_name(self.cluster, pool);
        let name = self.blueprint.lock.unclaimed_name(&balancer);
        let nodes = self.cluster.nodes_of(pool);
        if nodes.iter().any(|node| node.public_ip) {
            self.graph.add(
                &name,
                Firewall::of_pool(self.cluster, pool, &self.blueprint.needs),
            );
        }
        self.add_balancer(pool, &balancer)?;
        if let Some(template) = &pool.template {
            self.add_template(pool, template)?;
        }
        for (node, group) in nodes.iter().zip(self.placement_groups(&name, nodes)) {
            if let Some(group) = group.as_ref().filter(|it| !self.graph.contains(it)) {
                self.graph.add(group.name(), PlacementGroup {});
            }
            self.add_node(node, Ref::new(&name), group)?;
        }
        Ok(())
    }

    /// What the autoscaler's servers need, which must be there before the first of them.
    fn add_template(&mut self, pool: &Pool, template: &Node) -> Result<()> {
        if let Image::Disk { id, url } = &self.blueprint.boot(&template.name)?.image {
            let snapshot = self.snapshot(url, &template.machine, &template.location);
            self.graph.wanted.remove(&Ref::<Snapshot>::new(id).key());
            self.graph.add(id, snapshot);
        }
        if template.public_ip && !pool.ports.is_empty() {
            let group = self.blueprint.owner().node_groups().name(&pool.name);
            let firewall = Firewall::of_pool(self.cluster, pool, &self.blueprint.needs);
            self.graph.add(
                &group,
                Firewall {
                    servers: Some(Selector::of_group(&group)),
                    ..firewall
                },
            );
        }
        Ok(())
    }

    /// A group for each node. Moving between groups takes a restart, so servers keep theirs, and
    /// those that are about to go still take up their attachments.
    fn placement_groups(
        &mut self,
        prefix: &str,
        nodes: &[Node],
    ) -> Vec<Option<Ref<PlacementGroup>>> {
        let (inventory, groups) = (self.inventory, &mut self.groups);
        let is_large = !self.blueprint.lock.addresses.routers().is_empty();
        let mut members = BTreeMap::<_, usize>::new();
        for group in inventory
            .all::<Server>()
            .filter_map(|(_, it)| it.spec.placement_group.clone())
        {
            *members.entry(group).or_default() += 1;
        }
        let lock = &self.blueprint.lock;
        let was_adopted = |node: &Node| lock.adopted_id(crate::kind::MACHINE, &node.name).is_some();
        let mut number = 1;
        let mut free_slot = |node: &Node| loop {
            let group = Ref::new(format!("{prefix}-{number}"));
            let is_spent =
                is_large && groups.len() >= MOST_PLACEMENT_GROUPS && !node.is_control_plane();
            if is_spent && !groups.contains(&group) {
                return None;
            }
            let taken = members.entry(group.clone()).or_default();
            if *taken < PlacementGroup::CAPACITY {
                *taken += 1;
                groups.insert(group.clone());
                return Some(group);
            }
            number += 1;
        };
        let place = |node: &Node| match inventory
            .get::<Server>(&node.name)
            .map(|it| &it.spec.placement_group)
        {
            Some(current) if current.is_some() || is_large || was_adopted(node) => current.clone(),
            _ => free_slot(node),
        };
        nodes.iter().map(place).collect()
    }

    fn add_node(
        &mut self,
        node: &Node,
        firewall: Ref<Firewall>,
        group: Option<Ref<PlacementGroup>>,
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
            placement_group: group,
            segment: self.blueprint.lock.addresses.segment(&node.name),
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
            network: Some(self.attachment(name, addresses)?),
            network_prefix: self
                .blueprint
                .lock
                .addresses
                .cidrs()
                .first()
                .map(|it| it.prefix_len()),
            is_placed_by_others: false,
            segment: 1,
            firewalls: BTreeSet::new(),
            placement_group: None,
            volumes: BTreeSet::new(),
            running: true,
            snapshot,
            ssh_key: Some(ssh_key(self.blueprint)),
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
            self.graph
                .add(id, self.snapshot(url, machine, location))
                .on_demand();
        }
        snapshot
    }

    fn snapshot(&self, url: &str, machine: &Machine, location: &str) -> Snapshot {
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
        let smallest = offers.min_by_key(|(kind, place)| (kind.disk as u64, *place != location));
        let (server_type, location) = smallest
            .map_or((machine.type_name(), location), |(kind, place)| {
                (&kind.name, place)
            });
        let recipe = Recipe {
            url: url.to_owned(),
            server_type: server_type.to_owned(),
            location: location.to_owned(),
            ssh_key: ssh_key(self.blueprint),
        };
        Snapshot {
            available: true,
            recipe: Some(recipe),
        }
    }

    fn add_balancer(&mut self, pool: &Pool, name: &str) -> Result<()> {
        let Some(settings) = &pool.load_balancer else {
            return Ok(());
        };
        let (owner, is_api) = (self.blueprint.owner(), is_api_front(self.cluster, pool));
        let ours = |key: &str, value: &str| Selector {
            selector: format!("{}={},{key}={value}", labels::ID, owner.id),
        };
        let plan = &self.blueprint.lock.addresses;
        let in_first_network = ours(labels::POOL, &format!("{},!{}", pool.name, labels::SEGMENT));
        // It stays so, since servers in other networks leave only after it would have changed.
        let is_narrowed = self.inventory.get::<LoadBalancer>(name).is_some_and(|it| {
            it.spec
                .targets
                .contains(&Target::private(in_first_network.clone()))
        });

        let selector = if is_api {
            ours(labels::ROLE, Role::ControlPlane.as_str())
        } else if pool.autoscale.is_some() {
            Selector::of_group(&owner.node_groups().name(&pool.name))
        } else if is_narrowed
            || plan
                .subnets()
                .any(|it| it.pool == Some(&pool.name) && it.segment > 1)
        {
            in_first_network
        } else {
            ours(labels::POOL, &pool.name)
        };
        let balancer = LoadBalancer {
            r#type: settings
                .r#type
                .as_deref()
                .unwrap_or(DEFAULT_TYPE)
                .to_owned(),
            public: self.cluster.has_public_load_balancer(pool),
            network: Some(self.attachment(
                name,
                self.blueprint.lock.addresses.load_balancer(&pool.name),
            )?),
            ports: services(pool),
            targets: [Target::private(selector)].into(),
            role: if is_api { API_ROLE } else { "pool" }.to_owned(),
            pool: pool.name.clone(),
            location: pool.locations.first().cloned().unwrap_or_default(),
        };
        self.graph.add(name, balancer);
        Ok(())
    }

    fn attachment(&self, holder: &str, addresses: &[IpAddr]) -> Result<NetworkAttachment> {
        let attachment = addresses
            .first()
            .and_then(|it| segments::attachment(&self.subnets, *it));
        attachment.ok_or_else(|| unplanned(holder))
    }
}

fn unplanned(what: &str) -> Error {
    Error::permanent(format!("the lock has no address for {what}"))
        .with_fix("plan the addresses first")
}
