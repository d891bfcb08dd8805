//! Reading a project: one list per kind, sorted into ours, leftovers and other people's.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Duration;

use super::api::Api;
use super::balancer::LoadBalancer;
use super::firewall::Firewall;
use super::fixtures::{PlacementGroup, SshKey};
use super::labels;
use super::network::Route;
use super::network::{Attachment, DEFAULT_ROUTE, Network, NetworkAttachment, Subnet};
use super::primary_ip::{self, PrimaryIp, USERS_ADDRESS};
use super::rebuild::{Spare, is_spare};
use super::router::{ROUTER_ROLE, Router};
use super::segments;
use super::server::{Server, Shape};
use super::snapshot::{BUILDER_ROLE, Builder, Snapshot};
use super::volume::Volume;
use super::wire::{self, Named, Status};
use super::{POLL_INTERVAL, existing_bastion};
use crate::{Blueprint, Found, Image, Inventory, InventoryEntry, Owner, Ref, Resource, Result};

const DELETION_DEADLINE: Duration = Duration::from_secs(10 * 60);

/// Everything in a project, whoever made it.
pub(super) struct Project {
    pub(super) networks: Vec<wire::Network>,
    pub(super) servers: Vec<wire::Server>,
    pub(super) balancers: Vec<wire::LoadBalancer>,
    pub(super) keys: Vec<wire::SshKey>,
    pub(super) firewalls: Vec<wire::Firewall>,
    pub(super) groups: Vec<wire::PlacementGroup>,
    pub(super) volumes: Vec<wire::Volume>,
    pub(super) snapshots: Vec<wire::Image>,
    /// Only ours: a project has two for each server.
    pub(super) addresses: Vec<wire::PrimaryIp>,
    bastion_has_users_address: bool,
    /// The marks that adopted objects have yet to be given.
    pub(super) unmarked: Vec<(String, super::adoption::Mark)>,
}

impl Project {
    pub(super) async fn list(api: &Api, owner: &Owner, bastion: &str) -> Result<Self> {
        // A server that an interrupted run was deleting is neither there nor gone.
        let probe = || async {
            let servers: Vec<wire::Server> = api.list(&[]).await?;
            let is_going =
                |it: &wire::Server| it.status == Status::Deleting && it.labels.is_of(owner);
            Ok((!servers.iter().any(is_going)).then_some(servers))
        };
        let servers = api.pace().wait_for(
            "a server's deletion",
            POLL_INTERVAL,
            DELETION_DEADLINE,
            probe,
        );
        let ours = format!("{}={}", labels::ID, owner.id);
        let ours = [("label_selector", ours.as_str())];
        let (servers, addresses, networks, balancers, keys, firewalls, groups, volumes, snapshots) =
            tokio::try_join!(
                servers,
                api.list(&ours),
                api.list(&[]),
                api.list(&[]),
                api.list(&[]),
                api.list(&[]),
                api.list(&[]),
                api.list(&[]),
                api.list(&[("type", "snapshot"), ("label_selector", labels::BUILT_BY)]),
            )?;
        let bastion = servers
            .iter()
            .find(|it| it.name == bastion && it.labels.is_of(owner));
        let bastion_has_users_address = match bastion {
            Some(bastion) if addresses.is_empty() => {
                primary_ip::claimable(api, bastion, owner).await?.is_none()
            }
            _ => false,
        };
        Ok(Self {
            networks,
            servers,
            balancers,
            keys,
            firewalls,
            groups,
            volumes,
            snapshots,
            addresses,
            bastion_has_users_address,
            unmarked: Vec::new(),
        })
    }

    /// Servers come last, since their references are looked up in what is already there.
    pub(super) fn inventory(&self, blueprint: &Blueprint) -> Inventory {
        let mut classifier = Classifier {
            owner: blueprint.owner(),
            inventory: Inventory::default(),
        };
        self.add_networks(&mut classifier, blueprint);
        classifier.add_all(&self.keys, SshKey::read);
        classifier.add_all(&self.firewalls, Firewall::read);
        classifier.add_all(&self.groups, PlacementGroup::read);
        self.add_volumes(&mut classifier);
        self.add_address(&mut classifier, &blueprint.cluster.bastion_name());
        self.add_snapshots(&mut classifier, blueprint);
        self.add_balancers(&mut classifier, blueprint);
        self.add_servers(&mut classifier, blueprint);
        self.add_existing_bastion(&mut classifier, blueprint);
        classifier.inventory
    }

    fn add_networks(&self, classifier: &mut Classifier, blueprint: &Blueprint) {
        for network in classifier.ours::<Network, _>(&self.networks) {
            let found = Network::read(network);
            let is_router = |it: &&wire::Server| {
                let address = wire::address_in(&it.private_net, network.id);
                address.is_some()
                    && address == found.spec.default_route
                    && !it.labels.is_of(&classifier.owner)
            };
            if let Some(router) = self.servers.iter().find(is_router) {
                classifier
                    .inventory
                    .foreign(DEFAULT_ROUTE, &network.name, &router.name);
            }
            classifier.add(&network.name, found);
            // Subnets carry no labels. One that the lock does not know is someone else's.
            let planned = blueprint.lock.addresses.as_plan().networks().values();
            let planned = planned
                .flat_map(|network| network.blocks.values())
                .flat_map(|block| &block.cidrs);
            let is_first = network.name == blueprint.cluster.name();
            let transit = (!is_first).then(|| segments::transit_range(&blueprint.lock.addresses));
            let planned = BTreeSet::from_iter(planned.copied().chain(transit));
            let is_ours = |to: &ipnet::IpNet| {
                planned.contains(to) || (!is_first && planned.iter().any(|it| it.contains(to)))
            };
            // A route that leads to a planned subnet is ours too.
            for route in network.routes.iter().filter(|it| is_ours(&it.destination)) {
                let route = Route {
                    network: Ref::new(&network.name),
                    destination: route.destination,
                    gateway: route.gateway,
                };
                classifier.inventory.add(route.name(), route, network.id);
            }
            for subnet in network
                .subnets
                .iter()
                .filter(|subnet| planned.contains(&subnet.ip_range))
            {
                let spec = Subnet {
                    network: Ref::new(&network.name),
                    cidr: subnet.ip_range,
                    zone: subnet.network_zone.clone(),
                    vswitch: subnet.vswitch_id,
                };
                classifier
                    .inventory
                    .add(subnet.ip_range.to_string(), spec, network.id);
            }
        }
    }

    /// It goes by its mark, whatever it has been renamed to.
    fn add_address(&self, classifier: &mut Classifier, bastion: &str) {
        if let Some(address) = self
            .addresses
            .iter()
            .find(|it| it.labels.is_of(&classifier.owner))
        {
            classifier
                .add(bastion, PrimaryIp::read(address))
                .machine(bastion);
        } else if self.bastion_has_users_address {
            classifier
                .inventory
                .foreign(USERS_ADDRESS, bastion, "the user");
        }
    }

    fn add_volumes(&self, classifier: &mut Classifier) {
        for volume in classifier.ours::<Volume, _>(&self.volumes) {
            classifier
                .add(&volume.name, Volume::read(volume))
                .machine(volume.labels.text(labels::MACHINE));
        }
        let id = classifier.owner.id.clone();
        for volume in self
            .volumes
            .iter()
            .filter(|it| it.labels.get(labels::CSI) == Some(&id))
        {
            classifier
                .add(&volume.name, Volume::read(volume))
                .leftover();
        }
    }

    fn add_snapshots(&self, classifier: &mut Classifier, blueprint: &Blueprint) {
        let images = blueprint.needs.machines.values().map(|boot| &boot.image);
        let is_needed = |name: &str| {
            images
                .clone()
                .any(|image| matches!(image, Image::Disk { id, .. } if id == name))
        };
        let mut usable: Vec<_> = self
            .snapshots
            .iter()
            .filter(|it| it.status != "unavailable")
            .collect();
        // Of two with one name, the later entry stays.
        usable.sort_by_key(|image| image.status == "available");
        for image in usable {
            let name = image.labels.text(labels::IMAGE);
            if is_needed(&name) || image.labels.get(labels::BUILT_BY) == Some(&classifier.owner.id)
            {
                let is_shared = self.servers.iter().any(|it| {
                    !it.labels.is_of(&classifier.owner)
                        && it.image.as_ref().is_some_and(|it| it.id == image.id)
                });
                classifier
                    .add(&name, Snapshot::read(image))
                    .shared(is_shared);
            }
        }
    }

    fn add_balancers(&self, classifier: &mut Classifier, blueprint: &Blueprint) {
        for balancer in classifier.ours::<LoadBalancer, _>(&self.balancers) {
            let attachment = attachment(&balancer.private_net, &classifier.inventory);
            classifier.add(&balancer.name, LoadBalancer::read(balancer, attachment));
        }
        // The cloud controller's carry no cluster label: their place in a network of our own tells.
        if super::adoption::is_shared(&self.servers, blueprint) {
            return;
        }

        for balancer in self
            .balancers
            .iter()
            .filter(|it| it.labels.get(labels::SERVICE).is_some())
        {
            if let Some(attachment) = attachment(&balancer.private_net, &classifier.inventory)
                && balancer.labels.get(labels::ID).is_none()
            {
                classifier
                    .add(
                        &balancer.name,
                        LoadBalancer::read(balancer, Some(attachment)),
                    )
                    .leftover();
            }
        }
    }

    fn add_servers(&self, classifier: &mut Classifier, blueprint: &Blueprint) {
        let cluster = &blueprint.cluster;
        let leaving = cluster.dedicated_bastion().is_none();
        let leaving = leaving.then(|| Ref::<Server>::new(cluster.bastion_name()));
        for listed in classifier.ours::<Server, _>(&self.servers) {
            if listed.labels.get(labels::ROLE) == Some(BUILDER_ROLE) {
                classifier
                    .inventory
                    .add(&listed.name, Builder {}, listed.id);
                continue;
            }
            if listed.labels.get(labels::ROLE) == Some(ROUTER_ROLE) {
                classifier.inventory.add(
                    &listed.name,
                    router(listed, blueprint, &classifier.inventory),
                    listed.id,
                );
                continue;
            }
            let found = server(listed, &classifier.inventory);
            if is_spare(listed) {
                classifier.add_spare(&listed.name, &found.spec);
                continue;
            }
            let is_autoscaled = listed.labels.autoscaled_pool(&classifier.owner).is_some();
            let mut entry = classifier.add(&listed.name, found).machine(&listed.name);
            if is_autoscaled {
                entry = entry
                    .leftover()
                    .made(crate::common::time_of(&listed.created));
            }
            // It gets out through the bastion for as long as it lasts.
            if let (Some(bastion), None) = (&leaving, &listed.public_net.ipv4) {
                entry = entry.deleted_before(bastion);
            }
            for volume in self
                .volumes
                .iter()
                .filter(|volume| volume.holder() == Some(listed.id))
            {
                entry = entry.deleted_before(&Ref::<Volume>::new(&volume.name));
            }
        }
    }

    fn add_existing_bastion(&self, classifier: &mut Classifier, blueprint: &Blueprint) {
        let name = existing_bastion(&blueprint.cluster);
        for server in self
            .servers
            .iter()
            .filter(|server| !server.labels.is_of(&classifier.owner))
        {
            let is_named = name == Some(&server.name);
            if is_named {
                classifier.inventory.observed_mut().existing_bastion =
                    server.public_addresses().into_iter().next();
            }
            let Some(network) = attachment(&server.private_net, &classifier.inventory) else {
                continue;
            };
            let mut planned = blueprint.lock.addresses.bastion().iter();
            if is_named
                || planned.any(|&it| [it, Attachment::standby(it)].contains(&network.address))
            {
                let spec = Attachment {
                    server: server.name.clone(),
                    network,
                };
                classifier
                    .inventory
                    .add(blueprint.cluster.bastion_name(), spec, server.id);
            }
        }
    }
}

struct Classifier {
    owner: Owner,
    inventory: Inventory,
}

impl Classifier {
    /// The objects that carry our mark. The others' names are noted as taken.
    fn ours<'a, R: Resource, T: Named>(&mut self, objects: &'a [T]) -> Vec<&'a T> {
        let (ours, others): (Vec<_>, Vec<_>) = objects
            .iter()
            .partition(|it| it.labels().is_of(&self.owner));
        for other in others {
            self.inventory.foreign(
                R::KIND,
                other.name(),
                other.labels().holder(T::ITEM, other.id()),
            );
        }
        ours
    }

    fn add<R: Resource>(&mut self, name: &str, found: Found<R>) -> InventoryEntry<'_> {
        self.inventory.add(name, found.spec, found.output)
    }

    fn add_spare(&mut self, name: &str, server: &Server) {
        let entry = self.inventory.add(name, Spare {}, server.clone());
        let entry = server
            .network
            .iter()
            .fold(entry, |entry, it| entry.deleted_before(&it.subnet));
        let entry = server
            .firewalls
            .iter()
            .fold(entry, InventoryEntry::deleted_before);
        let entry = server
            .primary_ip
            .iter()
            .fold(entry, InventoryEntry::deleted_before);
        server
            .placement_group
            .iter()
            .fold(entry, InventoryEntry::deleted_before);
    }

    fn add_all<R: Resource, T: Named>(&mut self, objects: &[T], read: fn(&T) -> Found<R>) {
        for object in self.ours::<R, T>(objects) {
            self.add(object.name(), read(object));
        }
    }
}

fn attachment(
    attachments: &[wire::PrivateNet],
    inventory: &Inventory,
) -> Option<NetworkAttachment> {
    inventory.all::<Subnet>().find_map(|(name, subnet)| {
        let address: IpAddr = wire::address_in(attachments, subnet.output)?;
        subnet
            .spec
            .cidr
            .contains(&address)
            .then(|| NetworkAttachment {
                subnet: Ref::new(name),
                address,
            })
    })
}

fn router(server: &wire::Server, blueprint: &Blueprint, inventory: &Inventory) -> Router {
    let transit = segments::transit_range(&blueprint.lock.addresses);
    let (outer, inner): (Vec<_>, Vec<_>) = server
        .private_net
        .iter()
        .cloned()
        .partition(|it| transit.contains(&it.ip));
    Router {
        r#type: server.server_type.name.clone(),
        attachments: [attachment(&inner, inventory), attachment(&outer, inventory)],
        running: server.status == Status::Running,
        ssh_key: None,
        recipe: Default::default(),
    }
}

/// References to those of our resources whose outputs `is_used` accepts.
fn used<R: Resource>(
    inventory: &Inventory,
    is_used: impl Fn(&R::Output) -> bool,
) -> BTreeSet<Ref<R>> {
    let used = inventory
        .all::<R>()
        .filter(|(_, found)| is_used(&found.output));
    used.map(|(name, _)| Ref::new(name)).collect()
}

/// A server's spec. Firewalls and volumes that others added are no part of it.
pub(super) fn server(server: &wire::Server, inventory: &Inventory) -> Found<Server> {
    let group = server.placement_group.as_ref().map(|group| group.id);
    let is_attached =
        |volume: &wire::Volume| server.volumes.iter().flatten().any(|id| *id == volume.id);
    let network = attachment(&server.private_net, inventory);
    let present_prefix = inventory
        .all::<Network>()
        .next()
        .map(|(_, it)| it.spec.cidr.prefix_len());
    let network_prefix = server
        .labels
        .text(labels::ROUTED)
        .parse()
        .ok()
        .or(present_prefix);
    let placement_group = used(inventory, |id| Some(*id) == group).pop_first();
    let spec = Server {
        r#type: server.server_type.name.clone(),
        location: server.location.name.clone(),
        image: Some(server.labels.text(labels::IMAGE)).filter(|image| !image.is_empty()),
        boot_settings: server.labels.text(labels::BOOT),
        public_ip: server.public_net.ipv4.is_some(),
        primary_ip: used(inventory, |id| Some(*id) == server.primary_ip()).pop_first(),
        users_address: None,
        pool: server.labels.text(labels::POOL),
        role: server.labels.text(labels::ROLE),
        network_prefix: network_prefix.filter(|_| network.is_some()),
        network,
        firewalls: used(inventory, |id| {
            server.public_net.firewalls.iter().any(|it| it.id == *id)
        }),
        segment: 1,
        is_placed_by_others: group.is_some() && placement_group.is_none(),
        placement_group,
        volumes: used(inventory, |it: &wire::Volume| {
            is_attached(it) && it.labels.get(labels::ID).is_some()
        }),
        running: server.status == Status::Running,
        snapshot: None,
        ssh_key: None,
        shape: Shape {
            architecture: server.server_type.architecture.clone(),
            disk: server.primary_disk_size,
        },
        behind: None,
    };
    Found {
        spec,
        output: server.clone(),
    }
}
