//! VMs that another tool made. Each keeps its id, its hardware addresses and its drives.

use keelwright_model::{self as model, Cluster, Network, Node, Size};
use keelwright_netplan::Lock;
use serde_json::json;

use super::api::{Api, parameters};
use super::guest::Guest;
use super::hardware::{self, Bus};
use super::mark::{self, Managed, Mark};
use super::property::{self, Nic};
use super::site::{Fields, Site};
use super::{Proxmox, inventory, layout};
use crate::{Blueprint, Located, LocatedNode, Result, kind};

const BUSES: [&str; 4] = ["scsi", "virtio", "sata", "ide"];

/// The keys of its hard disks, the one that it boots from first.
fn disks(config: &Fields) -> Vec<String> {
    let keys = BUSES
        .iter()
        .flat_map(|bus| config.slots(bus).map(move |slot| format!("{bus}{slot}")));
    let mut keys = Vec::from_iter(keys.filter(|key| {
        let drive = config.text(key);
        !drive.contains("media=cdrom") && !drive.contains("-cloudinit")
    }));
    let order = config.text("boot");
    keys.sort_by_key(|key| {
        order
            .split(['=', ';', ','])
            .position(|it| it == key)
            .unwrap_or(usize::MAX)
    });
    keys
}

/// The further disks that an adopted VM owns, and that no volume of the cluster file stands for.
pub(super) fn data_drives(guest: &Guest) -> Vec<String> {
    let mut drives = disks(&guest.config);
    drives.retain(|key| {
        guest
            .mark
            .adopted_drive
            .as_ref()
            .is_some_and(|boot| boot != key)
            && guest.owns(&guest.config.text(key))
    });
    drives
}

pub(super) async fn locate(api: &Api, cluster: &Cluster, lock: &Lock) -> Result<Located> {
    let site = Site::read(api).await?;
    let guests = inventory::guests(api, &site, |vm| {
        cluster.node(&vm.name.to_lowercase()).is_some()
    })
    .await?;
    let mut located = Located::default();
    for node in cluster.providers_nodes() {
        let named = Vec::from_iter(
            guests
                .iter()
                .filter(|it| it.config.text("name").eq_ignore_ascii_case(&node.name)),
        );
        let [guest] = named[..] else {
            let cause = format!(
                "{} VMs on the hosts that are up are called {}",
                named.len(),
                node.name
            );
            located.refuse(
                &node.path,
                cause,
                "give the node's VM, and no other, the node's name, and let the token see it",
            );
            continue;
        };
        if let Some(owner) = guest.mark.owner().filter(|it| it.id != lock.id.to_string()) {
            let cause = format!("VM {} already belongs to {owner}", guest.vmid);
            located.refuse(
                &node.path,
                cause,
                "put that cluster's lock and secrets beside the cluster file",
            );
        } else if !guest.is_running(api).await? {
            located.refuse(
                &node.path,
                format!("{} does not run", node.name),
                "start it",
            );
        }
        describe(&mut located, cluster, node, guest);
    }
    located.letting_go.push("If Terraform made the VMs, run `terraform state rm` on them and on every `talos_` resource, then delete those from your configuration. A `destroy` there would delete or reset the nodes.".to_owned());
    Ok(located)
}

fn describe(located: &mut Located, cluster: &Cluster, node: &Node, guest: &Guest) {
    let (config, name) = (&guest.config, &node.name);
    located.take(kind::MACHINE, name, name, guest.vmid.into());
    if node.addresses.is_empty() {
        located.refuse(
            node.path.key("addresses"),
            format!("the address of {name} is not known"),
            "list the node with its `addresses`",
        );
    }
    if !node.volumes.is_empty() {
        let cause = format!("a disk of {name} belongs to its VM, and a volume must outlive that");
        located.refuse(
            node.path.key("volumes"),
            cause,
            "take `volumes` out of the file; the disk stays attached as it is",
        );
    }
    let disks = disks(config);
    let Some((boot, others)) = disks.split_first() else {
        return located.refuse(
            &node.path,
            format!("{name} has no disk"),
            "install its system on one",
        );
    };
    for drive in others.iter().filter(|it| guest.owns(&config.text(it))) {
        located.differs(format!("the disk {drive} of {name} is the VM's own, so the node cannot be removed or replaced while it has it"), "move its data to one of `volumes`, and remove it");
    }

    let cards = Vec::from_iter(
        Bus::cards(config, None)
            .ours()
            .iter()
            .map(|(_, it)| Nic::parse(it)),
    );
    let networks =
        std::iter::once(Network::PRIMARY).chain(node.networks.iter().map(String::as_str));
    let macs = networks
        .zip(&cards)
        .map(|(network, card)| (network.to_owned(), card.mac.clone()));
    located.adoption.macs.insert(name.clone(), macs.collect());
    if let Some(card) = cards
        .first()
        .filter(|_| cluster.providers_nodes().next() == Some(node))
    {
        located.cluster["network"] =
            json!({"bridge": card.bridge, "vlan": card.vlan, "mtu": card.mtu});
    }

    let drive = config.text(boot);
    let memory = property::head(&config.text("memory"), "current")
        .parse()
        .ok()
        .map(Size::from_mib);
    let cpu = property::head(&config.text("cpu"), "cputype").to_owned();
    let settings = json!({"machine": {
        "cores": hardware::cores(config),
        "memory": memory,
        "disk": property::mebibytes(&drive).and_then(|it| u32::try_from(it >> 10).ok()).map(Size::from_gib),
        "cpuType": if cpu.is_empty() { hardware::UNSTATED_CPU } else { &cpu },
        "storage": drive.split_once(':').map(|(storage, _)| storage),
    }});
    let mut found = LocatedNode {
        name: name.clone(),
        location: guest.host.clone(),
        address: None,
        settings,
    };
    if !node.locations.contains(&guest.host) {
        found.settings["location"] = guest.host.as_str().into();
    }
    located.nodes.insert(name.clone(), found);
}

/// Gives the VMs that are being adopted the marks that an update then writes, as their tag is missing.
pub(super) fn take_in(guests: &mut [Guest], blueprint: &Blueprint, settings: &model::Proxmox) {
    for node in blueprint
        .cluster
        .providers_nodes()
        .filter(|_| blueprint.lock.is_adopting())
    {
        // A mere look at the cloud has chosen no images.
        let mut mark = layout::machine_mark(blueprint, settings, node)
            .unwrap_or_else(|_| Mark::of_machine(blueprint, &node.name));
        let Some(guest) = guests
            .iter_mut()
            .find(|it| Some(it.vmid) == mark.vmid && it.mark.owner().is_none())
        else {
            continue;
        };
        mark.adopted_drive = disks(&guest.config).into_iter().next();
        mark.managed = Some(Managed {
            cards: layout::cards(blueprint, node)
                .into_iter()
                .map(|it| it.mac)
                .collect(),
            pci: node.machine.pci.to_vec(),
            tags: node.tags.iter().map(|it| it.to_lowercase()).collect(),
            links: layout::links(blueprint, node),
        });
        guest.mark = mark;
    }
}

pub(super) async fn disown(provider: &Proxmox, blueprint: &Blueprint) -> Result<()> {
    let (api, owner) = (&provider.api, blueprint.owner());
    let tag = mark::tag(&owner);
    let ids = Vec::from_iter(
        layout::marks(blueprint)
            .into_iter()
            .filter_map(|it| it.vmid),
    );
    let guests =
        inventory::guests(api, &Site::read(api).await?, |vm| ids.contains(&vm.vmid)).await?;
    for guest in guests.iter().filter(|it| it.mark.is_of(&owner)) {
        let (description, tags) = (guest.config.text("description"), guest.config.text("tags"));
        let notes = Vec::from_iter(description.lines().skip(1)).join("\n");
        let tags = Vec::from_iter(tags.split(';').filter(|it| *it != tag)).join(";");
        guest
            .configure(api, parameters([("description", &notes), ("tags", &tags)]))
            .await?;
    }
    Ok(())
}
