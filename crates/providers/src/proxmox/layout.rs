//! From a cluster to the resources that it needs.

use std::collections::{BTreeMap, BTreeSet};

use keelwright_model::{self as model, Network, Node};

use super::files::{self, Download, Seed};
use super::inventory::Listing;
use super::machine::{Machine, Source};
use super::mark::{self, Mark};
use super::pool::Pool;
use super::property::Nic;
use super::volume::{Disk, Volume};
use crate::common::images::split_pin;
use crate::common::stage_of;
use crate::digest::digest;
use crate::{Blueprint, Error, Graph, GraphEntry, Image, Inventory, Ref, Resource, Result};

/// Where the lock records the default image.
pub(super) const IMAGE_KEY: &str = "proxmox.image";
const DEFAULT_IMAGE: &str =
    "https://cloud-images.ubuntu.com/releases/noble/release/ubuntu-24.04-server-cloudimg-amd64.img";
/// The API's own default lacks instructions that Talos needs, and `host` cannot migrate.
const DEFAULT_CPU: &str = "x86-64-v2-AES";
pub(super) const LAST_SCSI_SLOT: u8 = 30;

pub(super) fn default_image(blueprint: &Blueprint) -> &str {
    blueprint
        .lock
        .resolved
        .get(IMAGE_KEY)
        .map_or(DEFAULT_IMAGE, String::as_str)
}

pub(super) fn storage<'a>(settings: &'a model::Proxmox, node: &'a Node) -> &'a str {
    node.machine
        .storage
        .as_deref()
        .unwrap_or(settings.storage())
}

/// Enough of a mark to tell each VM's ids and host: the file's, and those that the lock remembers.
pub(super) fn marks(blueprint: &Blueprint) -> Vec<Mark> {
    let mark = |machine: &str, host: &str| Mark {
        location: host.to_owned(),
        ..Mark::of_machine(blueprint, machine)
    };
    let remembered = blueprint.lock.machines.iter();
    let mut marks: Vec<_> = remembered
        .map(|(name, it)| mark(name, it.location.as_deref().unwrap_or_default()))
        .collect();
    for (name, machine) in &blueprint.lock.observed.machines {
        marks.extend(machine.volumes.keys().map(|volume| Mark {
            volume: Some(volume.clone()),
            vmid: None,
            ..mark(name, "")
        }));
    }
    for node in blueprint.cluster.providers_nodes() {
        let machine = mark(&node.name, blueprint.lock.location_of(node));
        marks.extend(node.volumes.iter().map(|it| Mark {
            volume: Some(it.name.clone()),
            vmid: None,
            ..machine.clone()
        }));
        marks.push(machine);
    }
    marks
}

fn stock_url<'a>(blueprint: &'a Blueprint, node: &'a Node) -> &'a str {
    node.machine
        .image
        .as_deref()
        .unwrap_or(default_image(blueprint))
}

pub(super) fn machine_mark(
    blueprint: &Blueprint,
    settings: &model::Proxmox,
    node: &Node,
) -> Result<Mark> {
    let boot = blueprint.boot(&node.name)?;
    let interfaces = blueprint.lock.addresses.interfaces(&node.name);
    Ok(Mark {
        location: blueprint.lock.location_of(node).to_owned(),
        storage: storage(settings, node).to_owned(),
        disk_mib: node.machine.disk.map_or(0, |disk| disk.mib()),
        image: match (node.machine.template, &boot.image) {
            (Some(vmid), _) => format!("template {vmid}"),
            (None, Image::Disk { .. }) => String::new(),
            (None, Image::Stock) => split_pin(stock_url(blueprint, node)).0.to_owned(),
        },
        boot: boot.short_digest(),
        addresses: interfaces
            .iter()
            .flat_map(|it| &it.addresses)
            .map(|it| it.addr())
            .collect(),
        ..Mark::of_machine(blueprint, &node.name)
    })
}

/// A node's network cards, the primary network's first.
pub(super) fn cards(blueprint: &Blueprint, node: &Node) -> Vec<Nic> {
    let network = blueprint.cluster.network();
    let card = |name: &str, bridge: &str, vlan, mtu| Nic {
        mac: blueprint.lock.mac(&node.name, name),
        bridge: bridge.to_owned(),
        vlan,
        mtu,
    };
    let joined = network
        .extra
        .iter()
        .filter(|extra| node.networks.contains(&extra.name));
    let extra = joined.map(|it| {
        card(
            &it.name,
            it.bridge.as_deref().unwrap_or(network.bridge()),
            it.vlan,
            it.mtu,
        )
    });
    std::iter::once(card(
        Network::PRIMARY,
        network.bridge(),
        network.vlan,
        network.mtu,
    ))
    .chain(extra)
    .collect()
}

/// Talos reads its seed at every boot, and keeps what that says beside its own configuration.
pub(super) fn links(blueprint: &Blueprint, node: &Node) -> Option<String> {
    let interfaces = blueprint.lock.addresses.interfaces(&node.name);
    let addresses = interfaces
        .iter()
        .flat_map(|it| &it.addresses)
        .map(ToString::to_string);
    let gateways = blueprint
        .lock
        .addresses
        .gateways()
        .iter()
        .map(|it| format!("via {it}"));
    let is_talos = !blueprint.cluster.distribution_kind().uses_ssh();
    is_talos.then(|| Vec::from_iter(addresses.chain(gateways)).join(" "))
}

/// Talos never finishes booting while that extension waits for its port. What a ready-made
/// schematic holds is not known, and a port that no agent answers on does no harm.
fn may_run_guest_agent(node: &Node) -> bool {
    let mut extensions = node.talos.extensions.iter();
    node.talos.schematic.is_some() || extensions.any(|it| it.ends_with("qemu-guest-agent"))
}

pub(super) struct Layout<'a> {
    pub(super) blueprint: &'a Blueprint,
    pub(super) settings: &'a model::Proxmox,
    pub(super) listing: &'a Listing,
    pub(super) inventory: &'a Inventory,
}

impl Layout<'_> {
    pub(super) fn graph(&self) -> Result<Graph> {
        let mut graph = Graph::default();
        // A pool that someone else made is joined, and otherwise left alone.
        if let Some(name) = &self.settings.pool
            && (self.inventory.get::<Pool>(name).is_some()
                || self.listing.pools.iter().all(|(it, _)| it != name))
        {
            graph.add(name, Pool {});
        }
        // The first node to need an image on a shared storage has its own host download it.
        let mut nodes: Vec<_> = self.blueprint.cluster.providers_nodes().collect();
        nodes.sort_by_key(|node| {
            !self
                .listing
                .site
                .is_online(self.blueprint.lock.location_of(node))
        });
        for node in nodes {
            self.add_node(&mut graph, node)?;
        }
        Ok(graph)
    }

    /// An adopted VM without the port has shown that its ready-made schematic needs none.
    fn boots_without_agent(&self, node: &Node) -> bool {
        let found = self.inventory.get::<Machine>(&node.name);
        self.blueprint.lock.is_adopted(&node.name)
            && node.talos.extensions.is_empty()
            && found.is_some_and(|it| !it.spec.guest_agent)
    }

    fn add_node(&self, graph: &mut Graph, node: &Node) -> Result<()> {
        let (blueprint, site, owner) = (self.blueprint, &self.listing.site, self.blueprint.owner());
        let (host, storage) = (
            blueprint.lock.location_of(node),
            storage(self.settings, node),
        );
        let source = self.add_source(graph, node)?;
        let outage = site.outage(host).or_else(|| match &source {
            Source::Template { host, .. } => site.outage(host),
            Source::Download(_) => None,
        });
        let seed = Seed::new(
            site.storage_or_named(host, self.settings.image_storage()),
            &owner,
            &node.name,
        );
        // Nothing demands it, so it is never created here; but one that is there stays.
        graph.add(seed.name(), seed.clone()).on_demand();
        let mark = machine_mark(blueprint, self.settings, node)?;
        let machine = Machine {
            location: mark.location.clone(),
            storage: mark.storage.clone(),
            image: mark.image.clone(),
            boot_settings: mark.boot.clone(),
            cores: node.machine.cores().into(),
            memory: node.machine.memory().mib(),
            disk: mark.disk_mib,
            cpu_type: node
                .machine
                .cpu_type
                .as_deref()
                .unwrap_or(DEFAULT_CPU)
                .to_owned(),
            networks: cards(blueprint, node),
            pci: node.machine.pci.to_vec(),
            guest_agent: may_run_guest_agent(node) && !self.boots_without_agent(node),
            links: links(blueprint, node),
            recorded: true,
            volumes: self.add_volumes(graph, node)?,
            tags: node
                .tags
                .iter()
                .map(|tag| tag.to_lowercase())
                .chain([mark::tag(&owner)])
                .collect(),
            pool: self
                .settings
                .pool
                .clone()
                .or_else(|| self.adopted_pool(node)),
            seeded: true,
            running: true,
            source: Some(source),
            lost_disks: BTreeSet::new(),
            displaced: BTreeMap::new(),
            seed,
            home: site.storage_or_named(host, storage),
            mark,
        };
        self.place(graph.add(&node.name, machine).cannot_be_made(outage), node);
        Ok(())
    }

    /// The pool that another tool has put a machine in, where it stays.
    fn adopted_pool(&self, node: &Node) -> Option<String> {
        let found = self.inventory.get::<Machine>(&node.name)?;
        found
            .spec
            .pool
            .clone()
            .filter(|_| found.spec.mark.adopted_drive.is_some())
    }

    fn add_source(&self, graph: &mut Graph, node: &Node) -> Result<Source> {
        let host = self.blueprint.lock.location_of(node);
        if let Some(vmid) = node.machine.template {
            let host = self
                .listing
                .site
                .vm(vmid)
                .map_or(host, |template| &template.host)
                .to_owned();
            return Ok(Source::Template { vmid, host });
        }
        let (url, stem) = match &self.blueprint.boot(&node.name)?.image {
            Image::Disk { id, url } => (url.as_str(), id.clone()),
            Image::Stock => {
                let url = stock_url(self.blueprint, node);
                // A pin replaces no machine, but new ones must not get a file that it never checked.
                (url, digest(url, 16))
            }
        };
        // A file is checked against the format that its name claims, and `.img` is in fact qcow2.
        let format = ["raw", "vmdk"]
            .into_iter()
            .find(|format| extension(url) == *format)
            .unwrap_or("qcow2");
        let download = Download {
            storage: self
                .listing
                .site
                .storage_or_named(host, self.settings.image_storage()),
            url: url.to_owned(),
            file: format!("{}{stem}.{format}", files::PREFIX),
        };
        let reference = Ref::new(download.name());
        if !graph.contains(&reference) {
            graph
                .add(download.name(), download)
                .on_demand()
                .cannot_be_made(self.listing.site.outage(host));
        }
        Ok(Source::Download(reference))
    }

    /// A disk's slot is its device's name in the guest, so it keeps the one that it was given.
    fn add_volumes(&self, graph: &mut Graph, node: &Node) -> Result<BTreeSet<Ref<Volume>>> {
        let host = self.blueprint.lock.location_of(node);
        let marks = self
            .inventory
            .all::<Volume>()
            .map(|(_, found)| &found.output.mark);
        let own: Vec<_> = marks.filter(|mark| mark.machine == node.name).collect();
        let machine = self.inventory.get::<Machine>(&node.name);
        let occupied = machine
            .into_iter()
            .flat_map(|it| it.output.config.slots("scsi"));
        let taken: BTreeSet<_> = own
            .iter()
            .filter_map(|mark| mark.slot)
            .chain(occupied)
            .collect();
        let mut slots = Vec::from_iter(1..LAST_SCSI_SLOT);
        // The CSI driver may take the lowest free slot of a running machine at any moment.
        if machine.is_some() {
            slots.reverse();
        }
        let mut free = slots
            .into_iter()
            .chain([LAST_SCSI_SLOT])
            .filter(|slot| !taken.contains(slot));
        let mut volumes = BTreeSet::new();
        for volume in &node.volumes {
            let known = own
                .iter()
                .find(|mark| mark.volume.as_ref() == Some(&volume.name))
                .and_then(|mark| mark.slot);
            let slot = known.or_else(|| free.next());
            let slot = slot.ok_or_else(|| {
                Error::permanent(format!(
                    "{} has no free SCSI slot for {}",
                    node.name, volume.name
                ))
            })?;
            let home = self.listing.site.storage_or_named(
                host,
                volume
                    .storage
                    .as_deref()
                    .unwrap_or(storage(self.settings, node)),
            );
            let mark = Mark {
                volume: Some(volume.name.clone()),
                slot: Some(slot),
                location: host.to_owned(),
                storage: home.name.clone(),
                disk_mib: volume.size.mib(),
                ..Mark::new(&self.blueprint.owner(), &node.name)
            };
            let name = mark.name();
            let spec = Volume {
                node: node.name.clone(),
                name: volume.name.clone(),
                disk: Disk::Present,
                size: volume.size.gib(),
                storage: home.place(),
                pool: self.settings.pool.clone(),
                home,
                mark,
            };
            let entry = graph
                .add(name, spec)
                .cannot_be_made(self.listing.site.outage(host));
            volumes.insert(self.place(entry, node));
        }
        Ok(volumes)
    }

    fn place<R: Resource>(&self, entry: GraphEntry<'_, R>, node: &Node) -> Ref<R> {
        let entry = entry.stage(stage_of(node)).machine(&node.name);
        match &self.settings.pool {
            Some(pool) => entry.after(&Ref::<Pool>::new(pool)).reference(),
            None => entry.reference(),
        }
    }
}

/// What follows the last dot of a URL's path.
pub(super) fn extension(url: &str) -> &str {
    let path = url.split(['?', '#']).next().unwrap_or_default();
    path.rsplit('.').next().unwrap_or_default()
}
