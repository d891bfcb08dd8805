//! The files that `render` writes for a Talos cluster.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::rc::Rc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use keelwright_model::{AccessPath, Node};
use keelwright_pki::CertifiedKey;
use serde::Serialize;

use super::groups::NodeGroups;
use super::{Generator, talhelper};
use crate::files::{Files, lazily, node_path, per_node};
use crate::{Error, File, Inputs, Operator, Result, yaml};

pub(crate) fn files<'a>(inputs: Inputs<'a>, operator: Operator<'a>) -> Files<'a> {
    let generator = match Generator::new(inputs) {
        Ok(generator) => Rc::new(generator),
        Err(error) => return Box::new(std::iter::once(Err(error))),
    };
    let for_nodes = Rc::clone(&generator);
    let configs = per_node(inputs, move |node| node_files(inputs, &for_nodes, node));
    Box::new(configs.chain(lazily(move || cluster_files(inputs, operator, &generator))))
}

pub(crate) fn node_files(
    inputs: Inputs<'_>,
    generator: &Generator<'_>,
    node: &Node,
) -> Result<Vec<File>> {
    let config = generator.machine_config(node)?;
    let file = File::secret(
        node_path(&node.name, "machineconfig.yaml"),
        config.to_yaml()?,
    );
    let seed = crate::network_config(inputs, &node.name)?;
    Ok(
        std::iter::once(file.provisional_if(config.is_provisional()))
            .chain(seed)
            .collect(),
    )
}

fn cluster_files(
    inputs: Inputs<'_>,
    operator: Operator<'_>,
    generator: &Generator<'_>,
) -> Result<Vec<File>> {
    let nodes = inputs.cluster.nodes();
    let groups = serde_json::to_string_pretty(&NodeGroups::new(inputs.cluster, inputs.lock))
        .map_err(Error::encoding)?;
    let talconfig = File {
        // Patches are where registry passwords and the like are kept.
        secret: nodes.iter().any(|node| !node.patches.is_empty())
            || !inputs.cluster.spec().registry_auth.is_empty()
            || !generator.keys.is_empty(),
        ..File::public("talconfig.yaml", talhelper::talconfig(inputs, generator)?)
    };
    let is_provisional = |node| {
        generator.is_provisional(node)
            || matches!(talhelper::install_disk(generator, node), Ok(None))
    };
    let mut files = vec![
        talconfig.provisional_if(nodes.iter().any(is_provisional)),
        File::secret(
            "talsecret.yaml",
            inputs.secrets.talos()?.to_bundle()?.expose(),
        ),
        File::public("node-groups.json", groups + "\n"),
    ];
    files.extend(
        operator
            .talos_admin
            .map(|admin| talosconfig(inputs, admin))
            .transpose()?,
    );
    Ok(files)
}

#[derive(Serialize)]
struct TalosConfig<'a> {
    context: &'a str,
    contexts: BTreeMap<&'a str, Context>,
}

#[derive(Serialize)]
struct Context {
    endpoints: Vec<IpAddr>,
    ca: String,
    crt: String,
    key: String,
}

/// Its endpoints are the control planes themselves: the VIP is gone just when talosctl is needed.
fn talosconfig(inputs: Inputs<'_>, admin: &CertifiedKey) -> Result<File> {
    let is_public = inputs.cluster.access_path() == AccessPath::Public;
    let public = |node: &Node| {
        inputs
            .lock
            .observed
            .public_addresses(&node.name)
            .first()
            .copied()
            .filter(|_| is_public)
    };
    // A node may give up its `reachAt` once it is configured, and talosctl uses whichever answers.
    let endpoints = |node: &Node| {
        let own = public(node).map_or_else(|| inputs.address(&node.name), Ok);
        let first = node.reach_at.filter(|it| own.as_ref().ok() != Some(it));
        first.map(Ok).into_iter().chain([own])
    };
    let context = Context {
        endpoints: inputs
            .cluster
            .control_planes()
            .flat_map(endpoints)
            .collect::<Result<_>>()?,
        ca: STANDARD.encode(
            (inputs.secrets).bundle(|it| Ok(it.talos()?.os_ca.certificate.pem().to_owned()))?,
        ),
        crt: STANDARD.encode(admin.certificate.pem()),
        key: STANDARD.encode(admin.key.expose_pem()),
    };
    let name = inputs.cluster.name();
    let text = yaml::document(&TalosConfig {
        context: name,
        contexts: [(name, context)].into(),
    })?;
    let is_provisional = is_public
        && inputs
            .cluster
            .control_planes()
            .any(|node| public(node).is_none());
    Ok(File::secret("talosconfig", text).provisional_if(is_provisional))
}
