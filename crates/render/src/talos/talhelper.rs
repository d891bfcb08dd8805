//! `talconfig.yaml`: the same cluster, for people who go on with talhelper.

use std::net::IpAddr;

use ipnet::IpNet;
use keelwright_model::Node;
use serde::Serialize;
use serde_json::Value;

use super::disks::InstallDisk;
use super::patch::read_documents;
use super::{Generator, additions, issuer, patches};
use crate::{Error, Inputs, Result, yaml};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct TalConfig<'a> {
    cluster_name: &'a str,
    talos_version: String,
    kubernetes_version: String,
    endpoint: String,
    domain: &'a str,
    additional_api_server_cert_sans: &'a [String],
    cluster_pod_nets: &'a [IpNet],
    cluster_svc_nets: &'a [IpNet],
    #[serde(skip_serializing_if = "Option::is_none")]
    cni_config: Option<Value>,
    nodes: Vec<TalNode<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct TalNode<'a> {
    hostname: &'a str,
    ip_address: IpAddr,
    control_plane: bool,
    #[serde(flatten)]
    install_disk: Option<InstallDisk>,
    #[serde(rename = "talosImageURL")]
    talos_image_url: String,
    /// Lets talhelper register the schematic; `talosImageURL` takes precedence over it.
    #[serde(skip_serializing_if = "Option::is_none")]
    schematic: Option<Value>,
    #[serde(rename = "certSANs", skip_serializing_if = "Vec::is_empty")]
    cert_sans: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    nameservers: Vec<IpAddr>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    network_interfaces: Vec<Value>,
    /// All on the node, because talhelper applies wider levels in another order than ours.
    patches: Vec<String>,
}

pub(super) fn talconfig(inputs: Inputs<'_>, generator: &Generator<'_>) -> Result<String> {
    let Generator {
        cluster,
        lock,
        talos,
        endpoints,
        ..
    } = generator;
    let nodes = cluster
        .nodes()
        .iter()
        .map(|node| tal_node(inputs, generator, node));
    let config = TalConfig {
        cluster_name: cluster.name(),
        talos_version: talos.version.to_string(),
        kubernetes_version: talos.kubernetes.to_string(),
        endpoint: additions::endpoint(cluster, endpoints),
        domain: cluster.network().cluster_domain(),
        additional_api_server_cert_sans: &endpoints.sans,
        cluster_pod_nets: lock.addresses.pods(),
        cluster_svc_nets: lock.addresses.services(),
        cni_config: additions::cni(cluster, lock, talos),
        nodes: nodes.collect::<Result<_>>()?,
    };
    // talhelper substitutes variables in the whole file.
    Ok(yaml::document(&config)?.replace('$', "$$"))
}

fn tal_node<'a>(
    inputs: Inputs<'_>,
    generator: &Generator<'_>,
    node: &'a Node,
) -> Result<TalNode<'a>> {
    let image = generator.image(node);
    let schematic = image
        .schematic
        .as_deref()
        .map(read_documents)
        .transpose()
        .map_err(Error::encoding)?;
    let networking = generator.networking(node);
    let public = inputs
        .lock
        .observed
        .public_addresses(&node.name)
        .first()
        .copied();
    Ok(TalNode {
        hostname: &node.name,
        ip_address: node
            .reach_at
            .or(public)
            .map_or_else(|| inputs.address(&node.name), Ok)?,
        control_plane: node.is_control_plane(),
        install_disk: install_disk(generator, node)?,
        talos_image_url: image
            .installer
            .rsplit_once(':')
            .map(|(name, _)| name.to_owned())
            .unwrap_or_default(),
        schematic: schematic.and_then(|mut documents| documents.pop()),
        cert_sans: generator.sans(node),
        network_interfaces: networking.interfaces(),
        nameservers: networking.nameservers,
        patches: node_patches(inputs, generator, node)?,
    })
}

/// `None` until an existing machine has been asked, and talhelper then refuses the node.
pub(super) fn install_disk(generator: &Generator<'_>, node: &Node) -> Result<Option<InstallDisk>> {
    match InstallDisk::of(node.platform, node) {
        None => Ok(generator.machine_config(node)?.install_disk()),
        named => Ok(named),
    }
}

/// What talhelper has no key for, then the user's own patches.
fn node_patches(inputs: Inputs<'_>, generator: &Generator<'_>, node: &Node) -> Result<Vec<String>> {
    let mut ours = additions::of_node(inputs.cluster, inputs.lock, node);
    for part in [
        Some(additions::of_role(inputs.cluster, node.role)?),
        additions::mirrors(inputs.cluster),
        Some(super::outbound::settings(inputs, node.role)?),
    ]
    .iter()
    .flatten()
    {
        json_patch::merge(&mut ours, part);
    }
    if node.is_control_plane() {
        for part in issuer::kept(inputs.lock, &generator.machine_config(node)?) {
            json_patch::merge(&mut ours, &part);
        }
    }
    let mut extra = generator.user_volumes(node);
    // talsecret.yaml has room for one key, under a name that no longer opens the Secrets.
    let keys = generator
        .keys
        .iter()
        .find(|it| it.kind() == Some("KubeEtcdEncryptionConfig"));
    if let Some(keys) = keys.filter(|_| node.is_control_plane()) {
        let delete = serde_json::json!({"$patch": "delete"});
        if inputs.secrets.talos()?.aescbc_encryption_secret.is_some() {
            ours["cluster"]["aescbcEncryptionSecret"] = delete.clone();
        }
        ours["cluster"]["secretboxEncryptionSecret"] = delete;
        extra.push(keys.clone());
    }
    let own = node.patches.iter().map(|patch| {
        match patches::filled(patch, inputs.attachments, inputs.secret_values)? {
            Some(text) => Ok(text),
            None => Ok(patches::text(patch, inputs.attachments)?),
        }
    });
    std::iter::once(yaml::document(&ours))
        .chain(extra.iter().chain(&generator.shared).map(yaml::document))
        .chain(own)
        .collect()
}
