//! OpenShift, which assembles itself once its machines are started in the right order.

pub(crate) mod admission;
pub(crate) mod bootstrap;
mod csr;
pub(crate) mod ingress;
mod limits;

use std::time::SystemTime;

use async_trait::async_trait;
use keelwright_model::{API_PORT, Distribution as Settings};
use keelwright_netplan::MachineRole;
use keelwright_providers::{Boot, BootData, Image, Needs};
use keelwright_render::openshift;
use sha2::{Digest, Sha256};

use crate::nodes::{Distribution, NodeControl, boot};
use crate::reach::Context;
use crate::{Error, Result};

/// Where the lock holds the name that the installer gave the cluster's resources.
const INFRA_ID: &str = "openshift.infraId";
/// Nodes configure themselves from the cluster, so no setting of ours ever replaces one.
const BOOT_DIGEST: &str = "0";

pub(crate) struct OpenShift;

#[async_trait]
impl Distribution for OpenShift {
    fn needs(&self, cx: &Context) -> Result<Needs> {
        let cluster = cx.cluster();
        let (Settings::OpenShift(settings), Some(names)) =
            (cluster.distribution(), cluster.azure_names())
        else {
            return Err(Error::unexpected(
                "the cluster",
                "it is not OpenShift on Azure",
            ));
        };
        limits::same_installation(cx.lock().resolved.get(INFRA_ID), names.prefix())?;
        // A dedicated bastion is an ordinary machine.
        let mut needs = boot::cloud_init_needs(cx)?;
        (needs.control_plane_ports, needs.worker_ports) = (vec![API_PORT], Vec::new());
        needs.bootstrap = !cx.lock().bootstrapped;
        let place = settings.image.split('?').next().unwrap_or_default();
        let image = Image::Disk {
            id: hex::encode(Sha256::digest(place))
                .chars()
                .take(32)
                .collect(),
            url: settings.image.clone(),
        };
        let machines = cluster
            .nodes()
            .iter()
            .map(|node| node.name.clone())
            .chain(needs.bootstrap.then(|| names.bootstrap()));
        needs
            .machines
            .extend(machines.map(|name| (name, Boot::new(image.clone(), BOOT_DIGEST))));
        Ok(needs)
    }

    fn boot_data(&self, cx: &Context, machine: &str) -> Result<BootData> {
        match openshift::ignition(cx.cluster(), cx.attachments(), machine) {
            Some(file) => Ok(BootData::new(file.to_vec(), None)),
            None => boot::cloud_init_boot_data(cx, machine),
        }
    }

    fn validate_files(&self, cx: &Context) -> Result<()> {
        if cx.lock().bootstrapped {
            return Ok(());
        }
        let obstacles = openshift::obstacles(cx.cluster(), cx.attachments());
        if !obstacles.is_empty() {
            return Err(cx.project.invalid(obstacles));
        }
        limits::unexpired(
            openshift::expiry(cx.cluster(), cx.attachments()),
            SystemTime::now(),
        )
    }

    async fn begin(&self, cx: &Context) -> Result<()> {
        let awaited = !cx.lock().bootstrapped;
        if let Some(names) = cx.cluster().azure_names() {
            cx.update_lock(|lock| {
                lock.resolved
                    .insert(INFRA_ID.to_owned(), names.prefix().to_owned());
                if awaited || lock.observed.machines.contains_key(&names.bootstrap()) {
                    lock.machines.entry(names.bootstrap()).or_default().role =
                        MachineRole::Bootstrap;
                }
            })?;
        }
        Ok(())
    }

    fn control(&self) -> Option<&dyn NodeControl> {
        None
    }
}
