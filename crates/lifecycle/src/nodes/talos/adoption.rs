//! Talos nodes that another tool configured. Each key in which one differs from ours stays as it
//! is, until an edit of the cluster file reaches that key.

use std::collections::BTreeMap;
use std::path::PathBuf;

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use keelwright_model::{Cni, Source};
use keelwright_pki::{Certificate, PrivateKey, Secrets};
use keelwright_render::talos::MachineConfig;
use serde_json::{Value, json};

use super::Talos;
use super::api::Connectors;
use super::node::Node;
use crate::kube::Kube;
use crate::nodes::adoption::{Adopter, Findings, not_adoptable};
use crate::project::{disk, stored};
use crate::reach::{Context, Machine};
use crate::{Error, Result};

impl Node<'_> {
    fn still_kept(&self, wanted: &MachineConfig) -> Result<BTreeMap<String, String>> {
        match self
            .cx
            .lock()
            .machines
            .get(self.name())
            .filter(|it| !it.kept.is_empty())
        {
            Some(machine) => Ok(wanted.still_kept(&machine.kept, &*self.cx.secrets()?)),
            None => Ok(BTreeMap::new()),
        }
    }

    /// The configuration for a node that runs this one.
    pub(super) fn wanted_beside(&self, running: &MachineConfig) -> Result<MachineConfig> {
        let wanted = self.wanted()?;
        let kept = self.still_kept(&wanted)?;
        Ok(if kept.is_empty() {
            wanted
        } else {
            wanted.keeping(running, kept.keys())
        })
    }

    pub(super) async fn note_kept(&self, running: &MachineConfig) -> Result<()> {
        if !self.cx.is_being_adopted(self.name()) {
            return Ok(());
        }
        let kept = self.wanted()?.to_keep(running, &*self.cx.secrets()?);
        self.cx
            .update_machine(self.name(), move |it| it.kept.clone_from(&kept))
            .await
    }

    /// An edited key is ours for good, or undoing the edit would leave it as the edit made it.
    pub(super) async fn release_edited(&self) -> Result<()> {
        let kept = self.still_kept(&self.wanted()?)?;
        self.cx
            .update_machine(self.name(), move |it| it.kept.clone_from(&kept))
            .await
    }

    async fn running(&self) -> Result<MachineConfig> {
        Ok(MachineConfig::from_yaml(
            &self.client().await?.configuration().await?,
        )?)
    }
}

/// The current context of the operator's talosconfig.
fn operators_connectors(cx: &Context) -> Result<Connectors> {
    let usual =
        || PathBuf::from(cx.connection.variable("HOME").unwrap_or_default()).join(".talos/config");
    let path = cx
        .connection
        .variable("TALOSCONFIG")
        .map_or_else(usual, PathBuf::from);
    let Some(bytes) = disk::read_if_present(&path)? else {
        return Err(not_adoptable(
            cx.cluster().name(),
            format!("there is no talosconfig at {}", path.display()),
            "name an administrator's with `--talosconfig`",
        ));
    };
    let unusable = || {
        Error::unexpected(
            path.display().to_string(),
            "its current context has no `ca`, `crt` and `key`",
        )
    };
    let file = Source::new(bytes).value().map_err(|_| unusable())?;
    let context = &file["contexts"][file["context"].as_str().unwrap_or_default()];
    let pem = |key: &str| {
        let text = context[key]
            .as_str()
            .and_then(|it| String::from_utf8(BASE64_STANDARD.decode(it.trim()).ok()?).ok());
        text.ok_or_else(unusable)
    };
    let certificate = |key| Certificate::from_pem(pem(key)?).map_err(stored(&path));
    Connectors::of(
        &[&certificate("ca")?],
        &certificate("crt")?,
        &PrivateKey::from_pem(pem("key")?).map_err(stored(&path))?,
    )
}

#[async_trait]
impl Adopter for Talos {
    async fn read_secrets(&self, cx: &Context, machine: &Machine) -> Result<Secrets> {
        // An import from talhelper has brought them.
        if let Some(secrets) = cx.project.store().load_secrets()? {
            return Ok(secrets);
        }
        let node = Node {
            cx,
            connectors: operators_connectors(cx)?,
            configs: &self.configs,
            machine,
        };
        Ok(Secrets::from_talos_bundle(
            node.running().await?.secrets_bundle().as_bytes(),
        )?)
    }

    async fn survey(&self, cx: &Context, api: &Kube<'_>, found: &mut Findings) -> Result<()> {
        let server = self.node(cx, api.server())?;
        let running = server.running().await?;
        found.fact(
            "distribution.talos.version",
            server.client().await?.version().await?,
        );
        for (key, field) in [
            ("pods", "podSubnets"),
            ("services", "serviceSubnets"),
            ("clusterDomain", "dnsDomain"),
        ] {
            if let Some(value) = running.setting(&format!("/cluster/network/{field}")) {
                found.fact(&format!("network.{key}"), value);
            }
        }
        if cx.cluster().cni() != Cni::None {
            let is_flannel = running
                .setting("/cluster/network/cni/name")
                .is_none_or(|it| it == "flannel");
            found.fact(
                "addons.cni",
                if is_flannel { Cni::Flannel } else { Cni::None },
            );
        }
        for machine in cx.nodes() {
            let (node, own) = (self.node(cx, &machine)?, &cx.wanted(&machine)?.talos);
            // The lock learns from this how the cluster was founded.
            node.inspect().await?;
            let is_unstated =
                own.schematic.is_none() && own.extensions.is_empty() && own.kernel_args.is_empty();
            let schematic = node
                .client()
                .await?
                .schematic()
                .await?
                .filter(|_| is_unstated);
            if schematic.as_deref() != node.wanted()?.schematic_id() {
                *found.of_node(&machine.name, "talos.schematic") = json!(schematic);
            }
        }
        found.gather_in_pools(cx.cluster(), "talos", |_| true);
        Ok(())
    }

    async fn carry_over(&self, cx: &Context, found: &mut Findings) -> Result<()> {
        let mut additions = Vec::new();
        for machine in cx.nodes() {
            let node = self.node(cx, &machine)?;
            let (wanted, running) = (node.wanted()?, node.running().await?);
            if let Some(installer) = wanted.foreign_installer(&running) {
                let why = format!(
                    "it was installed from {installer}, and an upgrade would install another kind of image"
                );
                let fix = "for Secure Boot, set `talos.secureBoot`; a custom image must first give way to one from an Image Factory";
                return Err(not_adoptable(&machine.name, why, fix));
            }
            additions.push((machine.is_control_plane(), wanted.additions(&running)));
        }
        // What all nodes of a role have, a new one gets too.
        let mut taken = Vec::new();
        for (key, role) in [
            ("patches", None),
            ("controlPlanePatches", Some(true)),
            ("workerPatches", Some(false)),
        ] {
            let mut nodes = additions
                .iter()
                .filter(|it| role.is_none_or(|role| role == it.0))
                .map(|it| &it.1);
            let mut shared: Vec<Value> = nodes.next().cloned().unwrap_or_default();
            // Only a control plane may have most of `cluster`, and there may be no worker yet.
            let fits = |patch: &Value| role.is_some() || patch.get("cluster").is_none();
            shared.retain(|patch| {
                fits(patch) && !taken.contains(patch) && nodes.clone().all(|it| it.contains(patch))
            });
            taken.extend(shared.iter().filter(|_| role.is_none()).cloned());
            *found.setting(&format!("distribution.talos.{key}")) = shared.into();
        }
        Ok(())
    }
}
