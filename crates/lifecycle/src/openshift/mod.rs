//! OpenShift, which assembles itself once its machines are started in the right order.

mod admission;
mod bootstrap;
mod csr;
mod ingress;
mod kubeconfig;
mod limits;
mod marks;

use std::time::SystemTime;

use async_trait::async_trait;
use keelwright_model::{API_PORT, Distribution as Settings, Stage};
use keelwright_netplan::MachineRole;
use keelwright_providers::{Action, Boot, BootData, Image, Needs};
use keelwright_render::openshift;
use sha2::{Digest, Sha256};

use crate::change::kind;
use crate::context::Context;
use crate::distribution::{Assembly, Distribution, Installer};
use crate::kube::{Api, Credentials};
use crate::{Change, Error, Result, guests};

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
        let mut needs = guests::cloud_init_needs(cx)?;
        (needs.control_plane_ports, needs.worker_ports) = (vec![API_PORT], Vec::new());
        needs.bootstrap = !bootstrap::is_recorded(cx);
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
            None => guests::cloud_init_boot_data(cx, machine),
        }
    }

    fn credentials(&self, cx: &Context) -> Result<Credentials> {
        kubeconfig::credentials(
            openshift::kubeconfig(cx.cluster(), cx.attachments()).unwrap_or_default(),
        )
    }

    fn vet(&self, cx: &Context, changes: &[Change]) -> Result<()> {
        let is_bootstrapped = bootstrap::is_recorded(cx);
        if !is_bootstrapped {
            limits::unexpired(
                openshift::expiry(cx.cluster(), cx.attachments()),
                SystemTime::now(),
            )?;
        }
        let role = |name: &str| cx.lock().machines.get(name).map(|machine| machine.role);
        changes
            .iter()
            .try_for_each(|change| limits::allowed(change, role(&change.name), is_bootstrapped))
    }

    async fn begin(&self, cx: &Context) -> Result<()> {
        let awaited = !bootstrap::is_recorded(cx);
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
        if !awaited {
            admission::forget_vanished(cx).await?;
        }
        Ok(())
    }

    fn assembly(&self) -> Assembly<'_> {
        Assembly::Staged(self)
    }
}

#[async_trait]
impl Installer for OpenShift {
    async fn pending(&self, cx: &Context) -> Result<Vec<Change>> {
        if bootstrap::has_finished(cx).await? {
            let kube = Api::find(cx, None).await?;
            let nodes = admission::outstanding(cx, &kube)
                .await?
                .into_iter()
                .map(joining);
            let router = ingress::has_moved(cx, &kube).await?.then(routing);
            return Ok(nodes
                .chain(marks::pending(cx, &kube).await?)
                .chain(router)
                .collect());
        }
        let workers = cx
            .cluster()
            .workers()
            .map(|node| joining(node.name.clone()));
        Ok([founding()]
            .into_iter()
            .chain(workers)
            .chain([routing()])
            .collect())
    }

    async fn finish(&self, cx: &Context, stage: Stage) -> Result<()> {
        match stage {
            Stage::ControlPlane if !bootstrap::is_recorded(cx) => {
                cx.make(founding(), bootstrap::await_completion(cx)).await
            }
            Stage::Workers => {
                let admitted = admission::admit(cx).await?;
                cx.record_made(admitted.into_iter().map(joining));
                marks::correct(cx).await?;
                // The next stage makes the records, from what this one finds.
                if ingress::record(cx).await? {
                    cx.record_made([routing()]);
                }
                Ok(())
            }
            _ => Ok(()),
        }
    }
}

fn founding() -> Change {
    Change::new(
        Action::Create,
        kind::CLUSTER,
        "control plane",
        Stage::ControlPlane,
    )
    .because(
        "bootstrap",
        "its machine is removed once it reports complete",
    )
}

fn joining(node: String) -> Change {
    Change::new(Action::Create, kind::NODE, node, Stage::Workers)
}

fn routing() -> Change {
    Change::new(Action::Create, kind::CLUSTER, "ingress", Stage::Workers)
        .because("*.apps", "is pointed at the router")
}
