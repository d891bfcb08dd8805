//! The hosts, storages, bridges and templates that a cluster file counts on.

use std::collections::{BTreeMap, BTreeSet};

use keelwright_model::{Cluster, Proxmox};
use serde::{Deserialize, Serialize};
use url::Url;

use super::error::Result;
use super::files::IMAGE_SIZE;
use super::params::Params;
use super::storage::{Storage, Volume};
use super::vms::Vm;
use super::{Datacenter, Pool};
use crate::machines::Image;

/// A storage is taken to be shared if its name has one of these in it.
const SHARED: [&str; 4] = ["ceph", "nfs", "rbd", "shared"];

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Site {
    endpoint: Option<Url>,
    home: String,
    nodes: BTreeSet<String>,
    disk_storage: String,
    storages: BTreeMap<String, Storage>,
    bridges: BTreeSet<String>,
    mtus: Vec<(String, u16)>,
    mappings: BTreeSet<String>,
    pool: Option<String>,
    templates: BTreeSet<u32>,
    template_image: Image,
}

impl Default for Site {
    /// A fresh installation on one host.
    fn default() -> Self {
        let mut site = Self {
            endpoint: None,
            home: "pve1".to_owned(),
            nodes: ["pve1".to_owned()].into(),
            disk_storage: "local-lvm".to_owned(),
            storages: BTreeMap::new(),
            bridges: ["vmbr0".to_owned()].into(),
            mtus: Vec::new(),
            mappings: BTreeSet::new(),
            pool: None,
            templates: BTreeSet::new(),
            template_image: Image::Blank,
        };
        site.add_storage("local", &["iso", "import"], false);
        site.add_storage("local-lvm", &["images"], false);
        site
    }
}

impl Site {
    pub(crate) fn of(cluster: &Cluster, proxmox: &Proxmox) -> Self {
        let (nodes, network) = (Vec::from_iter(cluster.providers_nodes()), cluster.network());
        let extra_bridges = network
            .extra
            .iter()
            .filter_map(|extra| extra.bridge.clone());
        let mtus = network
            .extra
            .iter()
            .map(|it| (it.bridge.as_deref(), it.mtu))
            .chain([(None, network.mtu)]);
        let mut site = Self {
            endpoint: proxmox.endpoint.parse().ok(),
            home: proxmox.location.clone(),
            nodes: nodes
                .iter()
                .flat_map(|node| &node.locations)
                .chain([&proxmox.location])
                .cloned()
                .collect(),
            disk_storage: proxmox.storage().to_owned(),
            storages: BTreeMap::new(),
            bridges: extra_bridges.chain([network.bridge().to_owned()]).collect(),
            mtus: mtus
                .filter_map(|(bridge, mtu)| {
                    Some((bridge.unwrap_or(network.bridge()).to_owned(), mtu?))
                })
                .collect(),
            mappings: nodes
                .iter()
                .flat_map(|node| node.machine.pci.iter().cloned())
                .collect(),
            pool: proxmox.pool.clone(),
            templates: nodes
                .iter()
                .filter_map(|node| node.machine.template)
                .collect(),
            template_image: crate::fixtures::installed_image(cluster, cluster.platform()),
        };
        // A template can be cloned to another host only on shared storage.
        let is_cloned_across = !site.templates.is_empty() && site.nodes.len() > 1;
        let volumes = nodes
            .iter()
            .flat_map(|node| &node.volumes)
            .map(|volume| &volume.storage);
        let storages = nodes
            .iter()
            .map(|node| &node.machine.storage)
            .chain(volumes)
            .flatten();
        for name in storages.map(String::as_str).chain([proxmox.storage()]) {
            site.add_storage(name, &["images"], is_cloned_across);
        }
        site.add_storage(proxmox.image_storage(), &["iso", "import"], false);
        site
    }

    fn add_storage(&mut self, name: &str, content: &[&str], shared: bool) {
        let storage = self.storages.entry(name.to_owned()).or_default();
        storage
            .content
            .extend(content.iter().copied().map(str::to_owned));
        storage.shared |= shared || SHARED.iter().any(|word| name.contains(word));
    }
}

impl Datacenter {
    pub(crate) fn furnish(&mut self, site: Site) {
        let endpoint = site.endpoint.as_ref().and_then(|url| {
            Some((
                url.host_str()?.trim_matches(['[', ']']).to_owned(),
                url.port_or_known_default()?,
            ))
        });
        self.endpoints.extend(endpoint);
        self.nodes.extend(site.nodes);
        self.bridges.extend(site.bridges);
        for (bridge, mtu) in site.mtus {
            let known = self.mtus.entry(bridge).or_insert(super::guests::USUAL_MTU);
            *known = mtu.max(*known);
        }
        self.mappings.extend(site.mappings);
        for (name, storage) in site.storages {
            self.storages.entry(name).or_insert(storage);
        }
        if let Some(pool) = site.pool {
            self.pools.entry(pool).or_insert(Pool {
                comment: None,
                fixture: true,
            });
        }
        for vmid in site.templates {
            if !self.vms.contains_key(&vmid) {
                // On a storage that takes no disks there is no template, as the client will find.
                drop(self.atomically(|datacenter| {
                    datacenter.add_template(
                        vmid,
                        &site.home,
                        &site.disk_storage,
                        &site.template_image,
                    )
                }));
            }
        }
    }

    fn add_template(&mut self, vmid: u32, node: &str, storage: &str, image: &Image) -> Result<()> {
        let vm = Vm {
            uid: self.next_uid(),
            node: node.to_owned(),
            fixture: true,
            ..Vm::default()
        };
        self.vms.insert(vmid, vm);
        let model = Volume {
            size: IMAGE_SIZE,
            image: image.clone(),
            ..Volume::default()
        };
        let disk = self.allocate(node, storage, vmid, None, &model)?;
        let options = [
            ("name", "template"),
            ("template", "1"),
            ("scsihw", "virtio-scsi-pci"),
            ("scsi0", &disk),
            ("net0", "virtio,bridge=vmbr0"),
        ];
        self.configure(
            vmid,
            &Params(
                options
                    .map(|(key, value)| (key.to_owned(), value.to_owned()))
                    .into(),
            ),
        )
    }
}
