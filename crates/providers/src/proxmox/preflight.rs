//! Everything that the site lacks for a cluster, found by reading.

use std::collections::{BTreeMap, BTreeSet};

use keelwright_model::{KeyPath, Node, Problem, WarningCode};

use super::api::segment;
use super::guest::Guest;
use super::inventory::Listing;
use super::machine::{BOOT_DRIVE, Machine, cloud_init_drives};
use super::privileges::Privileges;
use super::site::Fields;
use super::{Proxmox, capacity, layout, limits, property};
use crate::common::{distinct, protected_machines};
use crate::{Action, Blueprint, Image, Inventory, Preflight, ResourceChange, Result, kind};

/// The first release that imports a disk image with nothing but a token.
const OLDEST_RELEASE: [u32; 2] = [8, 4];

const USUAL_MTU: u64 = 1500;

struct Checks<'a> {
    provider: &'a Proxmox,
    listing: &'a Listing,
    blueprint: &'a Blueprint,
    problems: Vec<Problem>,
    /// The templates that have a cloud-init drive, which takes a privilege to remove.
    cloud_init_templates: BTreeSet<u32>,
}

pub(super) async fn run(
    provider: &Proxmox,
    listing: &Listing,
    blueprint: &Blueprint,
    inventory: &Inventory,
    changes: &[ResourceChange],
) -> Result<Preflight> {
    let possible = changes.iter().filter(|change| change.blocked.is_none());
    let changes = &Vec::from_iter(possible.cloned());
    let cluster = &blueprint.cluster;
    let mut checks = Checks {
        provider,
        listing,
        blueprint,
        problems: limits::check(cluster),
        cloud_init_templates: BTreeSet::new(),
    };
    let mut denials = Vec::new();
    if !changes.is_empty() {
        let touched = changes
            .iter()
            .filter(|change| change.action != Action::Delete);
        let touched: BTreeSet<_> = touched
            .filter_map(|change| change.machine.as_ref())
            .collect();
        let nodes: Vec<_> = cluster
            .providers_nodes()
            .filter(|node| touched.contains(&node.name))
            .collect();
        checks.release().await?;
        checks.hosts(&nodes).await?;
        let privileges = Privileges::read(&provider.api).await?;
        checks.removals(inventory, changes, &privileges);
        checks.problems.extend(capacity::check(
            &listing.site,
            &provider.settings,
            blueprint,
            inventory,
            changes,
        ));

        let templates = &checks.cloud_init_templates;
        denials = privileges.check(provider, blueprint, &nodes, changes, templates);
    }
    let boots_default = |node: &Node| {
        let is_stock = blueprint
            .boot(&node.name)
            .is_ok_and(|boot| boot.image == Image::Stock);
        is_stock && node.machine.image.is_none() && node.machine.template.is_none()
    };
    let image = (
        layout::IMAGE_KEY.to_owned(),
        layout::default_image(blueprint).to_owned(),
    );
    let resolved = cluster
        .providers_nodes()
        .any(boots_default)
        .then_some(image)
        .into_iter()
        .collect();
    Ok(Preflight {
        problems: distinct(checks.problems),
        denials,
        price: None,
        resolved,
    })
}

fn one_of<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    let names: Vec<_> = names.into_iter().map(String::as_str).collect();
    if names.is_empty() {
        "make one, and let the token see it".to_owned()
    } else {
        format!("use one of {}, or let the token see it", names.join(", "))
    }
}

impl Checks<'_> {
    fn refuse(&mut self, path: impl Into<KeyPath>, cause: String, fix: impl Into<String>) {
        self.problems.push(Problem::error(path, cause, fix));
    }

    fn removals(
        &mut self,
        inventory: &Inventory,
        changes: &[ResourceChange],
        privileges: &Privileges,
    ) {
        let guest = |name: &str| inventory.get::<Machine>(name).map(|it| &it.output);
        let doomed = changes.iter().filter(|it| {
            it.kind == kind::MACHINE && matches!(it.action, Action::Delete | Action::Replace)
        });
        for guest in doomed.filter_map(|it| guest(&it.name)) {
            for drive in super::adoption::data_drives(guest) {
                let cause = format!(
                    "{} came with a disk at {drive}, which would be deleted with it",
                    guest.mark.machine
                );
                self.refuse(
                    "pools",
                    cause,
                    "reassign that disk to another VM, or remove it, first",
                );
            }
        }
        self.problems.extend(protected_machines(changes, |name| {
            guest(name).is_some_and(|it| it.config.flag("protection"))
        }));
        for change in changes
            .iter()
            .filter(|it| it.kind == kind::MACHINE && it.action == Action::Replace)
        {
            let listed = guest(&change.name).and_then(|it| self.listing.site.vm(it.vmid));
            if listed.is_some_and(|it| it.is_under_ha) {
                let (what, fix) = if privileges.manages_ha() {
                    (
                        "which it leaves until its successor starts",
                        "if the run stops in between, add the new VM to HA yourself",
                    )
                } else {
                    (
                        "so Proxmox deletes it only together with its place there and in backup jobs",
                        "grant the token Sys.Audit and Sys.Console on /, or add the new VM to them again",
                    )
                };
                let cause = format!("{} is under HA, {what}", change.name);
                self.problems.push(Problem::warning(
                    WarningCode::HighAvailability,
                    "provider.proxmox",
                    cause,
                    fix,
                ));
            }
        }
    }

    async fn release(&mut self) -> Result<()> {
        let release = self
            .provider
            .api
            .get::<Fields>("version", &[])
            .await?
            .text("release");
        let numbers: Vec<u32> = release
            .split('.')
            .map_while(|number| number.parse().ok())
            .collect();
        if numbers.as_slice() < OLDEST_RELEASE.as_slice() {
            let cause = format!("Proxmox VE {release} cannot import an image through its API");
            self.refuse(
                "provider.proxmox.endpoint",
                cause,
                "upgrade it to 8.4 or later",
            );
        }
        Ok(())
    }

    async fn hosts(&mut self, nodes: &[&Node]) -> Result<()> {
        let site = &self.listing.site;
        let mut by_host = BTreeMap::<_, Vec<_>>::new();
        for &node in nodes {
            let host = self.blueprint.lock.location_of(node);
            match site.hosts.get(host).map(|it| it.is_online) {
                Some(true) => by_host.entry(host).or_default().push(node),
                // Its VM has moved to another host, or its changes would be blocked.
                Some(false) => {}
                None => self.refuse(
                    node.path.key("location"),
                    format!("Proxmox has no host `{host}`"),
                    one_of(site.hosts.keys()),
                ),
            }
        }
        for (host, nodes) in by_host {
            self.storages(host, &nodes);
            self.bridges(host, &nodes).await?;
            self.mappings(host, &nodes).await?;
            self.templates(host, &nodes).await?;
        }
        Ok(())
    }

    fn storages(&mut self, host: &str, nodes: &[&Node]) {
        let settings = &self.provider.settings;
        for node in nodes {
            self.storage(
                host,
                settings.image_storage(),
                "iso",
                "provider.proxmox.imageStorage".into(),
            );
            if node.machine.template.is_none() {
                self.storage(
                    host,
                    settings.image_storage(),
                    "import",
                    "provider.proxmox.imageStorage".into(),
                );
            }
            let name = layout::storage(settings, node);
            let path = if name == settings.storage() {
                "provider.proxmox.storage".into()
            } else {
                node.path.key("machine").key("storage")
            };
            self.storage(host, name, "images", path);
            for name in node
                .volumes
                .iter()
                .filter_map(|volume| volume.storage.as_ref())
            {
                self.storage(host, name, "images", node.path.key("volumes"));
            }
        }
    }

    fn storage(&mut self, host: &str, name: &str, content: &str, path: KeyPath) {
        let site = &self.listing.site;
        let takes = |contents: &[String]| contents.iter().any(|it| it == content);
        match site.storage(host, name) {
            Some(storage) if !storage.is_available => self.refuse(
                path,
                format!("the storage {name} is not available on {host}"),
                "bring it back, or choose another",
            ),
            Some(storage) if takes(&storage.content) => {}
            Some(storage) => {
                let fix = format!(
                    "choose another, or run `pvesm set {name} --content {},{content}`",
                    storage.content.join(",")
                );
                self.refuse(
                    path,
                    format!("the storage {name} does not take the content type `{content}`"),
                    fix,
                );
            }
            None => {
                let fitting = site
                    .storages
                    .iter()
                    .filter(|it| it.host == host && takes(&it.content));
                self.refuse(
                    path,
                    format!("{host} has no storage `{name}`"),
                    one_of(fitting.map(|it| &it.name)),
                );
            }
        }
    }

    async fn bridges(&mut self, host: &str, nodes: &[&Node]) -> Result<()> {
        let path = format!("nodes/{}/network", segment(host));
        let bridges: Vec<Fields> = self
            .provider
            .api
            .get(&path, &[("type", "any_bridge")])
            .await?;
        let bridges: BTreeMap<_, _> = bridges
            .iter()
            .map(|it| (it.text("iface"), it.number("mtu")))
            .collect();
        let cards: Vec<_> = nodes
            .iter()
            .flat_map(|node| layout::cards(self.blueprint, node))
            .collect();
        for card in &cards {
            let (bridge, mtu) = (&card.bridge, card.mtu.map_or(0, u64::from));
            let is_primary = bridge == self.blueprint.cluster.network().bridge();
            let path = if is_primary {
                "network.bridge"
            } else {
                "network.extra"
            };
            let fix = "raise the bridge's MTU, or lower `mtu`";
            match bridges.get(bridge) {
                None => self.refuse(
                    path,
                    format!("{host} has no bridge `{bridge}`"),
                    one_of(bridges.keys()),
                ),
                Some(Some(most)) if mtu > *most => self.refuse(
                    path,
                    format!(
                        "{bridge} on {host} has an MTU of {most}, and no VM starts there with {mtu}"
                    ),
                    fix,
                ),
                // It may have that of its ports, or of its SDN zone.
                Some(None) if mtu > USUAL_MTU => {
                    let cause = format!(
                        "{bridge} on {host} states no MTU, and no VM starts there unless it has {mtu}"
                    );
                    self.problems
                        .push(Problem::warning(WarningCode::BridgeMtu, path, cause, fix));
                }
                Some(_) => {}
            }
        }
        Ok(())
    }

    async fn mappings(&mut self, host: &str, nodes: &[&Node]) -> Result<()> {
        #[derive(serde::Deserialize)]
        struct Mapping {
            id: String,
            map: Vec<String>,
        }
        if nodes.iter().all(|node| node.machine.pci.is_empty()) {
            return Ok(());
        }
        let mappings: Vec<Mapping> = self.provider.api.get("cluster/mapping/pci", &[]).await?;
        let here = mappings.into_iter().filter(|it| {
            it.map
                .iter()
                .any(|entry| property::value(entry, "node") == Some(host))
        });
        let here: BTreeSet<_> = here.map(|mapping| mapping.id).collect();
        for node in nodes {
            for name in node.machine.pci.iter().filter(|name| !here.contains(*name)) {
                self.refuse(
                    node.path.key("machine").key("pci"),
                    format!("{host} has no PCI mapping `{name}`"),
                    one_of(&here),
                );
            }
        }
        Ok(())
    }

    /// A clone for another host can be written only to a storage that both hosts have.
    fn cross_host_clones(&mut self, host: &str, nodes: &[&Node], vmid: u32) {
        for node in nodes
            .iter()
            .filter(|node| node.machine.template == Some(vmid))
        {
            let storage = layout::storage(&self.provider.settings, node);
            if !self.listing.site.storage_or_named(host, storage).is_shared {
                let cause = format!(
                    "template {vmid} is on another host, and cannot be cloned to {host}'s own storage {storage}"
                );
                let fix = "use a shared storage, or name a template on each host";
                self.refuse(node.path.key("machine").key("template"), cause, fix);
            }
        }
    }

    async fn templates(&mut self, host: &str, nodes: &[&Node]) -> Result<()> {
        let site = &self.listing.site;
        let wanted = nodes.iter().filter_map(|node| {
            Some((
                node.machine.template?,
                node.path.key("machine").key("template"),
            ))
        });
        // Cloning one whose host is down is blocked, and no other change needs it.
        let wanted =
            wanted.filter(|(vmid, _)| site.vm(*vmid).is_none_or(|vm| site.is_online(&vm.host)));
        for (vmid, path) in wanted.collect::<BTreeMap<_, _>>() {
            let template = match site.vm(vmid).filter(|vm| vm.is_template) {
                Some(listed) => Guest::of(&self.provider.api, listed).await?,
                None => None,
            };
            let Some(template) = template else {
                let ids: Vec<_> = site
                    .vms
                    .iter()
                    .filter(|vm| vm.is_template)
                    .map(|vm| vm.vmid.to_string())
                    .collect();
                self.refuse(
                    path,
                    format!("Proxmox has no template {vmid}"),
                    one_of(&ids),
                );
                continue;
            };
            self.cloud_init_templates
                .extend(cloud_init_drives(&template.config).next().map(|_| vmid));
            if template.host != host {
                self.cross_host_clones(host, nodes, vmid);
            }
            let drive = template.config.text(BOOT_DRIVE);
            match property::head(&drive, "file").split_once(':') {
                None => self.refuse(
                    path,
                    format!("template {vmid} has no disk at {BOOT_DRIVE}"),
                    "attach its boot disk there",
                ),
                Some((storage, _))
                    if template.host != host
                        && !site.storage_or_named(&template.host, storage).is_shared =>
                {
                    let cause = format!(
                        "template {vmid} lies on {}'s own storage, so {host} cannot clone it",
                        template.host
                    );
                    self.refuse(
                        path,
                        cause,
                        "move it to shared storage, or name a template on each host",
                    );
                }
                Some(_) => {}
            }
        }
        Ok(())
    }
}
