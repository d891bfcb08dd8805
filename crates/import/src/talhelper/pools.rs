//! A talconfig's nodes as two pools, with their patches in talhelper's order: the node's
//! settings, its role's patches, its own, the cluster's, and last its extra manifests.

use keelwright_model::{KeyPath, NodeSpec, Patch, PoolSpec, Role, Version};
use serde_json::Value;

use super::network;
use super::node::Node;
use super::patches::Patches;
use crate::settings::Setting;

pub(super) struct Context<'a, 'b> {
    pub(super) root: &'a Setting<'a>,
    pub(super) version: &'a Version,
    /// Nodes' keys that the cluster as a whole has taken over.
    pub(super) hoisted: &'a [&'a str],
    pub(super) patches: &'a mut Patches<'b>,
}

pub(super) fn pools(nodes: &[Node<'_>], context: &mut Context<'_, '_>) -> Vec<PoolSpec> {
    let mut pools = Vec::new();
    for (name, role) in [("control", Role::ControlPlane), ("worker", Role::Worker)] {
        let block = context.root.get(role.as_str());
        let members: Vec<&Node<'_>> = nodes.iter().filter(|node| node.role == role).collect();
        if members.is_empty() {
            block.leave("no node has this role");
            continue;
        }
        block.leave("every node replaces it with its own, or Keelwright has no such setting");
        let mut pool = PoolSpec::default();
        (pool.name, pool.role) = (name.into(), role);
        for node in members {
            node.own.becomes(
                KeyPath::from("pools")
                    .index(pools.len())
                    .key("nodes")
                    .index(pool.nodes.len()),
            );
            let mut spec = node.spec();
            network::pin(node, &mut spec);
            spec.talos.patches = patches(node, context);
            pool.nodes.push(spec);
        }
        hoist(&mut pool);
        pools.push(pool);
    }
    pools
}

fn patches(node: &Node<'_>, context: &mut Context<'_, '_>) -> Vec<Patch> {
    let patches = &mut *context.patches;
    // A file's name is public.
    let is_nameless = node.own.get("hostname").is_secret();
    let name = if is_nameless { "node" } else { &node.name };
    let mut listed = Vec::new();
    if let Some(of_role) = node.inherited("patches", "overridePatches") {
        listed.extend(patches.listed(&of_role, node.role.as_str()));
    }
    listed.extend(patches.listed(&node.own.get("patches"), &format!("{name}-patch")));
    listed.extend(patches.listed(&context.root.get("patches"), "all"));
    listed.extend(patches.of_files(&node.own.get("extraManifests")));
    if let Some(of_role) = node.inherited("extraManifests", "overrideExtraManifests") {
        listed.extend(patches.of_files(&of_role));
    }
    let (documents, is_secret) =
        (node.own.document).apart(|| node.remainder(context.version, context.hoisted, patches));
    // Where the order makes no difference they go last, so that the rest can be shared.
    let is_touched = documents
        .iter()
        .flat_map(subjects)
        .any(|subject| patches.mention(&listed, &subject));
    let position = if is_touched { 0 } else { listed.len() };
    if let Some(settings) = patches.of_documents(&node.own, name, &documents, is_secret) {
        listed.insert(position, settings);
    }
    listed
}

/// Words that any patch which changes the same things as `document` must hold.
fn subjects(document: &Value) -> Vec<String> {
    let keys = |value: &Value| {
        value
            .as_object()
            .into_iter()
            .flatten()
            .map(|(key, _)| key.clone())
            .collect::<Vec<_>>()
    };
    let machine = &document["machine"];
    let mut subjects = keys(machine);
    if let Some(network) = subjects.iter_mut().find(|key| *key == "network") {
        *network = "/machine/network".into();
    }
    subjects.extend(keys(&machine["network"]));
    subjects.extend(document["kind"].as_str().map(str::to_owned));
    subjects
}

/// Moves what all nodes agree on up to their pool.
fn hoist(pool: &mut PoolSpec) {
    fn agreed<T: Default + PartialEq>(
        nodes: &mut [NodeSpec],
        part: impl Fn(&mut NodeSpec) -> &mut T,
    ) -> T {
        let mut parts: Vec<&mut T> = nodes.iter_mut().map(part).collect();
        if !parts.is_sorted_by(|one, next| one == next) {
            return T::default();
        }
        parts
            .drain(..)
            .fold(T::default(), |_, part| std::mem::take(part))
    }
    let nodes = &mut pool.nodes;
    pool.labels = agreed(nodes, |node| &mut node.labels);
    pool.taints = agreed(nodes, |node| &mut node.taints);
    pool.machine = agreed(nodes, |node| &mut node.machine);
    pool.talos.extensions = agreed(nodes, |node| &mut node.talos.extensions);
    pool.talos.kernel_args = agreed(nodes, |node| &mut node.talos.kernel_args);
    pool.talos.schematic = agreed(nodes, |node| &mut node.talos.schematic);
    pool.talos.platform = agreed(nodes, |node| &mut node.talos.platform);
    pool.talos.install_disk = agreed(nodes, |node| &mut node.talos.install_disk);
    pool.talos.install_disk_selector = agreed(nodes, |node| &mut node.talos.install_disk_selector);
    // A lone node's patches hold its addresses, which a second node must not inherit.
    while nodes.len() > 1
        && let Some(first) = nodes
            .first()
            .and_then(|node| node.talos.patches.first())
            .cloned()
        && nodes
            .iter()
            .all(|node| node.talos.patches.first() == Some(&first))
    {
        nodes
            .iter_mut()
            .for_each(|node| drop(node.talos.patches.remove(0)));
        pool.talos.patches.push(first);
    }
}
