//! What a cluster file names as existing, in a form that can be sent to the serving process.

use std::collections::BTreeSet;

use keelwright_model::{Bastion, Cluster, Distribution, Provider};
use serde::{Deserialize, Serialize};
use url::Url;

use crate::existing_hosts::{Host, Login};
use crate::factory::PLAIN_SCHEMATIC;
use crate::machines::Image;
use crate::{azure, proxmox};
use keelwright_model::{Platform, ProviderKind};

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Fixtures {
    pub(crate) operator_inside: bool,
    pub(crate) schematics: BTreeSet<String>,
    pub(crate) factory: Option<Url>,
    pub(crate) downloads: BTreeSet<Url>,
    pub(crate) hosts: Vec<Host>,
    pub(crate) bastion: Option<ExistingBastion>,
    pub(crate) proxmox: Option<proxmox::Site>,
    pub(crate) azure: azure::BorrowedResources,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct ExistingBastion {
    /// Its name and location, if it is a server of the Hetzner project.
    pub(crate) server: Option<(String, String)>,
    pub(crate) host: Option<String>,
    pub(crate) login: Login,
}

impl Fixtures {
    pub(crate) fn of(cluster: &Cluster) -> Self {
        let nodes = Vec::from_iter(cluster.nodes().iter().chain(cluster.templates()));
        let mut fixtures = Self {
            operator_inside: cluster.access().internal,
            schematics: nodes
                .iter()
                .filter_map(|node| node.talos.schematic.clone())
                .collect(),
            downloads: nodes
                .iter()
                .filter_map(|node| node.machine.image.as_ref()?.parse().ok())
                .collect(),
            bastion: ExistingBastion::of(cluster),
            ..Self::default()
        };
        match cluster.distribution() {
            Distribution::Talos(talos) => {
                fixtures.factory = talos.factory_url.as_ref().and_then(|url| url.parse().ok())
            }
            Distribution::OpenShift(openshift) => {
                fixtures.downloads.extend(openshift.image.parse().ok())
            }
            _ => {}
        }
        match cluster.provider() {
            Provider::Proxmox(settings) => {
                fixtures.proxmox = Some(proxmox::Site::of(cluster, settings))
            }
            Provider::Azure(settings) => {
                fixtures.azure = azure::BorrowedResources::of(cluster, settings)
            }
            _ => {}
        }
        let existing = nodes
            .iter()
            .filter(|node| node.platform == ProviderKind::Existing.platform());
        fixtures.hosts = existing.map(|node| Host::of(cluster, node)).collect();
        fixtures
    }
}

impl ExistingBastion {
    fn of(cluster: &Cluster) -> Option<Self> {
        let Some(Bastion::Existing(bastion)) = &cluster.access().bastion else {
            return None;
        };
        let server = match cluster.provider() {
            Provider::Hetzner(hetzner) => bastion
                .name
                .clone()
                .map(|name| (name, hetzner.location.clone())),
            _ => None,
        };
        Some(Self {
            server,
            host: bastion.host.clone(),
            login: Login {
                user: bastion.user().to_owned(),
                port: bastion.port(),
            },
        })
    }
}

/// What an operator would have put on a machine or template for this cluster.
pub(crate) fn installed_image(cluster: &Cluster, platform: &Platform) -> Image {
    match cluster.distribution() {
        Distribution::Talos(talos) => {
            let platform = if platform == ProviderKind::Existing.platform() {
                "metal"
            } else {
                "nocloud"
            };
            Image::Url(format!(
                "https://factory.talos.dev/image/{PLAIN_SCHEMATIC}/{}/{platform}-amd64.iso",
                talos.version
            ))
        }
        _ => Image::Stock("ubuntu-24.04".to_owned()),
    }
}
