//! Lists what exists, one kind at a time, and sorts it into ours, the cluster's own and others'.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::future::try_join_all;
use keelwright_model::AzureNames;
use serde_json::Value;

use super::arm::{Api, Arm, Id};
use super::document::{Ours, entry_name, list};
use super::layout::Layout;
use super::mark::{self, Marked};
use super::resize::{self, Hardware};
use super::spec::{
    AvailabilitySet, BootstrapRule, Container, Disk, DiskImage, ForeignResource, Group, Identity,
    Instance, Interface, Link, LoadBalancer, Machine, Managed, NatGateway, Network, Peering,
    PrivateRecord, PrivateZone, PublicIp, PublicRecord, RegistryStore, Role, RouteTable, ScaleSet,
    SecurityGroup, Spec, StorageAccount, StrayDisk, Subnet, ZoneLink,
};
use super::{Azure, hold, leftover, power};
use crate::{Blueprint, ErrorClass, Inventory, InventoryEntry, Key, Owner, Result};

/// Begins the lock's keys for the zones of others that may hold our records.
pub(super) const BORROWED_ZONE: &str = "cluster.azure.zone.";

/// The kinds that are listed in the cluster's group.
const IN_GROUP: [Api; 15] = [
    Network::API,
    SecurityGroup::API,
    RouteTable::API,
    NatGateway::API,
    PublicIp::API,
    LoadBalancer::API,
    Interface::API,
    PrivateZone::API,
    AvailabilitySet::API,
    DiskImage::API,
    Machine::API,
    ScaleSet::API,
    Disk::API,
    Identity::API,
    StorageAccount::API,
];

/// The kind under which the inventory notes a network that someone else has linked to our zone.
const LINKED_NETWORK: &str = "linkedNetwork";

pub(super) fn is_linked_by_others(inventory: &Inventory, network: &Link<Network>) -> bool {
    inventory
        .foreign
        .contains_key(&Key::new(LINKED_NETWORK, network.id.folded()))
}

/// The documents in the cluster's group.
#[derive(Default)]
struct Listing(Vec<Vec<Value>>);

impl Listing {
    fn of<S: Spec>(&self) -> &[Value] {
        IN_GROUP
            .iter()
            .zip(&self.0)
            .find(|(api, _)| **api == S::API)
            .map_or(&[], |(_, documents)| documents)
    }
}

struct Classifier<'a> {
    arm: &'a Arm,
    blueprint: &'a Blueprint,
    layout: Layout<'a>,
    owner: Owner,
    inventory: Inventory,
    /// The ids, in lower case, of what is ours or the cluster's.
    claimed: BTreeSet<String>,
}

fn is_public(zone: &Id) -> bool {
    zone.collection().eq_ignore_ascii_case("dnsZones")
}

pub(super) async fn take(azure: &Azure, blueprint: &Blueprint) -> Result<Inventory> {
    let (arm, layout) = (&azure.arm, Layout::of(blueprint)?);
    let group = arm.get(&layout.group, Api::GROUPS).await?;
    let claimed = BTreeSet::from([hold::id(blueprint)?.folded()]);
    let mut classifier = Classifier {
        arm,
        blueprint,
        layout,
        owner: blueprint.owner(),
        inventory: Inventory::default(),
        claimed,
    };
    let is_open = group
        .is_some_and(|group| !classifier.layout.owns_group() || classifier.sort::<Group>(&group));
    let mut listing = Listing::default();
    if is_open {
        let group = &classifier.layout.group;
        listing.0 =
            try_join_all(IN_GROUP.map(|api| async move { arm.list(&group.all(api), api).await }))
                .await?;
    }
    // What is to be destroyed may as well be off, or of another size.
    let machines = listing.of::<Machine>();
    let (stopped, resized) = if machines.is_empty() || blueprint.is_for_destroy() {
        Default::default()
    } else {
        (
            power::stopped(arm, &classifier.layout.group.parent()).await?,
            resize::hardware(azure, &classifier.layout, machines).await?,
        )
    };
    classifier.networks(&listing);
    classifier.machines(&listing, &stopped, resized);
    classifier.scale_sets(&listing).await?;
    classifier.storage(&listing).await?;
    classifier.dns(&listing).await?;
    classifier.roles(&listing, is_open).await?;
    if is_open && classifier.layout.owns_group() {
        classifier.foreign_resources().await?;
    }
    Ok(classifier.inventory)
}

impl Classifier<'_> {
    fn networks(&mut self, listing: &Listing) {
        let subnet_prefix = AzureNames::fit(format!("{}-", self.layout.names.prefix()));
        for network in self.sort_all::<Network>(listing) {
            for subnet in Ours(&subnet_prefix).among(network, "/properties/subnets") {
                self.sort::<Subnet>(subnet);
            }
            for peering in Ours::SHARED.among(network, "/properties/virtualNetworkPeerings") {
                self.sort::<Peering>(peering);
            }
        }
        for group in self.sort_all::<SecurityGroup>(listing) {
            for rule in list(group, "/properties/securityRules")
                .iter()
                .filter(|rule| entry_name(rule) == BootstrapRule::NAME)
            {
                self.record_for_bootstrap::<BootstrapRule>(rule);
            }
        }
        self.sort_all::<RouteTable>(listing);
        self.sort_all::<NatGateway>(listing);
        self.sort_all::<Interface>(listing);
        for balancer in listing.of::<LoadBalancer>() {
            self.sort_shared::<LoadBalancer>(balancer);
        }
        for address in listing.of::<PublicIp>() {
            self.sort_shared::<PublicIp>(address);
        }
    }

    fn machines(
        &mut self,
        listing: &Listing,
        stopped: &BTreeSet<String>,
        mut resized: BTreeMap<String, [Hardware; 2]>,
    ) {
        self.sort_all::<AvailabilitySet>(listing);
        self.sort_all::<DiskImage>(listing);
        let mut system_disks = BTreeMap::new();
        for disk in listing.of::<Disk>() {
            let id = Id::of(disk);
            match id.label().strip_suffix("_osdisk") {
                None => self.sort_shared::<Disk>(disk),
                Some(_) if Marked::Tags.is_ours(disk, &self.owner) => {
                    system_disks.insert(id.folded(), disk);
                }
                // One that is attached may be a new machine's of ours, and not yet tagged.
                Some(_) if disk["managedBy"].is_string() => {}
                Some(machine) => self
                    .inventory
                    .foreign(Machine::KIND, machine, mark::holder(disk)),
            }
        }
        for document in listing.of::<Machine>() {
            if self.is_ours::<Machine>(document) {
                let mut machine = Managed::<Machine>::read(document);
                let disk = Machine::system_disk(&machine.id).folded();
                let tags = system_disks.remove(&disk).map(mark::user_tags);
                machine.spec.system_disk_tagged = tags.as_ref() == Some(&machine.tags);
                machine.spec.running = !stopped.contains(&machine.id.folded());
                if let Some([now, next]) = resized.remove(&machine.id.label()) {
                    (machine.spec.hardware, machine.spec.next_hardware) = (Some(now), Some(next));
                }
                self.claimed.insert(disk);
                self.record(machine, document);
            }
        }
        for disk in system_disks.into_values() {
            // A machine that is to be made anew clears its own.
            let wanted = &self.blueprint.needs.machines;
            if mark::tag(disk, mark::MACHINE).is_none_or(|machine| !wanted.contains_key(machine)) {
                self.sort::<StrayDisk>(disk);
            }
        }
    }

    async fn scale_sets(&mut self, listing: &Listing) -> Result<()> {
        let mut sets = Vec::from_iter(listing.of::<ScaleSet>());
        sets.retain(|set| self.is_ours::<ScaleSet>(set));
        let (arm, ids) = (self.arm, Vec::from_iter(sets.iter().map(|it| Id::of(it))));
        let instances = try_join_all(ids.iter().map(|id| Instance::list(arm, id))).await?;
        for (document, instances) in sets.into_iter().zip(instances) {
            let mut set = Managed::<ScaleSet>::read(document);
            for found in &instances {
                let (name, instance) = (Instance::name(found), Instance::read(found));
                set.spec.instances_balanced &= instance.follows(&set.spec.wiring);
                let entry = self.inventory.add(&name, instance, Id::of(found));
                let made = found["properties"]["timeCreated"]
                    .as_str()
                    .and_then(crate::common::time_of);
                Machine::also_uses(found, entry)
                    .machine(name)
                    .leftover()
                    .made(made);
            }
            self.record(set, document);
        }
        Ok(())
    }

    async fn storage(&mut self, listing: &Listing) -> Result<()> {
        for account in listing.of::<StorageAccount>() {
            if leftover::is_made_by(self.blueprint, account) {
                self.sort_shared::<RegistryStore>(account);
            } else if self.sort::<StorageAccount>(account) {
                for container in self
                    .arm
                    .list(&Container::all(&Id::of(account)), Container::API)
                    .await?
                {
                    match entry_name(&container) {
                        Container::IGNITION => self.record_for_bootstrap::<Container>(&container),
                        name if name.starts_with("image-") => {
                            self.sort::<Container>(&container);
                        }
                        _ => {}
                    }
                }
            }
        }
        Ok(())
    }

    async fn dns(&mut self, listing: &Listing) -> Result<()> {
        let own: Vec<Id> = self
            .sort_all::<PrivateZone>(listing)
            .into_iter()
            .map(Id::of)
            .collect();
        let private = self.layout.private_zone().map(|zone| zone.id);
        let borrowed = private.filter(|_| self.layout.borrows_private_zone());
        let mut zones = Vec::from_iter(own.into_iter().chain(borrowed));
        for zone in &zones {
            self.private_zone(zone).await?;
        }
        if let Some(zone) = self.layout.public_zone() {
            self.public_zone(&zone).await?;
            zones.push(zone);
        }
        // Records stay ours in a zone that the file no longer names.
        let known = self.blueprint.lock.resolved.iter();
        let known = known.filter(|(key, _)| key.starts_with(BORROWED_ZONE));
        // One of the same name has been moved to another group, with its records.
        let is_former = |id: &Id| {
            let is_it = |it: &Id| it.label() == id.label() && is_public(it) == is_public(id);
            !zones.iter().any(is_it)
        };
        for zone in known.map(|(_, id)| Id::new(id)).filter(is_former) {
            // The lock has nothing but their ids.
            let listed = if is_public(&zone) {
                self.public_zone(&zone).await
            } else {
                self.private_zone(&zone).await
            };
            match listed {
                // Its owner has taken our access back.
                Err(error) if error.class() == ErrorClass::Permanent => {}
                listed => listed?,
            }
        }
        Ok(())
    }

    async fn public_zone(&mut self, zone: &Id) -> Result<()> {
        let api = PublicRecord::API;
        for record in self.arm.list(&zone.join(api.collection), api).await? {
            self.sort::<PublicRecord>(&record);
        }
        Ok(())
    }

    async fn private_zone(&mut self, zone: &Id) -> Result<()> {
        let arm = self.arm;
        let list = async |api: Api| arm.list(&zone.join(api.collection), api).await;
        let (links, records) = futures::try_join!(list(ZoneLink::API), list(PrivateRecord::API))?;
        let is_named = self.layout.private_zone().is_some_and(|it| it.id == *zone);
        for link in &links {
            if !self.sort::<ZoneLink>(link) && is_named {
                self.inventory.foreign(
                    LINKED_NETWORK,
                    ZoneLink::read(link).network.id.folded(),
                    mark::holder(link),
                );
            }
        }
        for record in &records {
            self.sort::<PrivateRecord>(record);
        }
        Ok(())
    }

    async fn roles(&mut self, listing: &Listing, group_is_open: bool) -> Result<()> {
        self.sort_all::<Identity>(listing);
        let layout = &self.layout;
        let networks = layout.names.settings().existing_networks.iter();
        let networks = networks.map(|network| {
            layout
                .network(network.location.as_deref().unwrap_or(layout.home()))
                .id
        });
        let group = Link::<Group>::new(layout.group.clone());
        for scope in networks.chain(group_is_open.then(|| layout.group.clone())) {
            for document in self.arm.list(&scope.all(Role::API), Role::API).await? {
                if let Some(role) =
                    Role::read(&document, &scope, &self.owner, listing.of::<Identity>())
                {
                    self.inventory
                        .add(role.label(), role, Id::of(&document))
                        .deleted_before(&group.reference());
                }
            }
        }
        Ok(())
    }

    /// Deleting the group would delete these too.
    async fn foreign_resources(&mut self) -> Result<()> {
        for document in self
            .arm
            .list(&self.layout.group.join("resources"), Api::GROUPS)
            .await?
        {
            let is_known = self.claimed.contains(&Id::of(&document).folded());
            // This list lags, and may still show what we have deleted.
            if !is_known
                && !Marked::Tags.is_ours(&document, &self.owner)
                && !Id::of(&document).label().contains('/')
            {
                self.record(Managed::<ForeignResource>::read(&document), &document)
                    .leftover();
            }
        }
        Ok(())
    }

    /// Sorts every document of a kind, and returns those that are ours.
    fn sort_all<'l, S: Spec>(&mut self, listing: &'l Listing) -> Vec<&'l Value> {
        listing
            .of::<S>()
            .iter()
            .filter(|document| self.sort::<S>(document))
            .collect()
    }

    /// Records a resource if it is ours, and says whether it is.
    fn sort<S: Spec>(&mut self, document: &Value) -> bool {
        let is_ours = self.is_ours::<S>(document);
        if is_ours {
            self.record(Managed::<S>::read(document), document);
        }
        is_ours
    }

    /// For the kinds that the cluster makes for itself too.
    fn sort_shared<S: Spec>(&mut self, document: &Value) {
        if leftover::is_made_by(self.blueprint, document) {
            self.record(Managed::<S>::read(document), document)
                .leftover();
        } else {
            self.sort::<S>(document);
        }
    }

    /// Notes who holds the name of a resource that is not ours.
    fn is_ours<S: Spec>(&mut self, document: &Value) -> bool {
        let is_ours = S::MARKED.is_ours(document, &self.owner);
        if !is_ours {
            self.inventory
                .foreign(S::KIND, S::label(&Id::of(document)), mark::holder(document));
        }
        is_ours
    }

    /// For what belongs to the bootstrap machine, but has no tag to say so.
    fn record_for_bootstrap<S: Spec>(&mut self, document: &Value) {
        let mut resource = Managed::<S>::read(document);
        resource.machine = Some(self.layout.names.bootstrap());
        self.record(resource, document);
    }

    fn record<S: Spec>(&mut self, resource: Managed<S>, document: &Value) -> InventoryEntry<'_> {
        let (id, machine) = (resource.id.clone(), resource.machine.clone());
        self.claimed.insert(id.folded());
        let mut entry = S::also_uses(
            document,
            self.inventory
                .add(S::label(&id), resource, Arc::new(document.clone())),
        );
        entry = if id == self.layout.group {
            entry.made_for_hold()
        } else {
            entry.deleted_before(&Link::<Group>::new(self.layout.group.clone()).reference())
        };
        match machine {
            Some(machine) => entry.machine(machine),
            None => entry,
        }
    }
}
