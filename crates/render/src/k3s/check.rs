//! Options that would break a cluster.

use keelwright_model::releases::k3s::{FEWER_BACKENDS_MINOR, is_listed};
use keelwright_model::{Cluster, K3s, KeyPath, Node, Options, Problem, Role, WarningCode};
use serde_json::Value;

use super::known::{self, Readers};
use crate::settings::{ipv6_pods_on_ipv4_nodes, refused_unless};

/// Options that Keelwright must set itself, each with what to do instead.
const MANAGED: &[(&str, &str)] = &[
    ("token", "remove it: tokens come from the secrets file"),
    ("token-file", "remove it: tokens come from the secrets file"),
    (
        "agent-token",
        "remove it: tokens come from the secrets file",
    ),
    (
        "agent-token-file",
        "remove it: tokens come from the secrets file",
    ),
    (
        "cluster-init",
        "remove it: the founder is chosen when the cluster is built",
    ),
    ("cluster-reset", "remove it and use `keelwright restore`"),
    (
        "cluster-reset-restore-path",
        "remove it and use `keelwright restore`",
    ),
    (
        "server",
        "remove it: nodes join through the API's private endpoint",
    ),
    (
        "datastore-endpoint",
        "remove it: clusters use the embedded etcd",
    ),
    (
        "data-dir",
        "remove it, and mount a volume at /var/lib/rancher instead",
    ),
    ("https-listen-port", "remove it: the API listens on 6443"),
    (
        "node-name",
        "list the node by `name` under its pool's `nodes`",
    ),
    (
        "with-node-id",
        "remove it: a node's name must stay what the cluster file says",
    ),
    ("node-ip", "pin the node's `addresses`"),
    ("cluster-cidr", "set `network.pods`"),
    ("service-cidr", "set `network.services`"),
    ("cluster-dns", "set `network.clusterDns`"),
    ("cluster-domain", "set `network.clusterDomain`"),
];

/// One of the file's mappings of options, and the role of the nodes that get it, if only one does.
struct Block<'a> {
    path: KeyPath,
    options: &'a Options,
    role: Option<Role>,
}

fn blocks<'a>(cluster: &'a Cluster, k3s: &'a K3s) -> Vec<Block<'a>> {
    let root = KeyPath::from("distribution.k3s");
    let block = |path, options, role| Block {
        path,
        options,
        role,
    };
    let mut blocks = vec![
        block(root.key("options"), &k3s.options, None),
        block(
            root.key("serverOptions"),
            &k3s.server_options,
            Some(Role::ControlPlane),
        ),
        block(
            root.key("agentOptions"),
            &k3s.agent_options,
            Some(Role::Worker),
        ),
    ];
    for (position, pool) in cluster.spec().pools.iter().enumerate() {
        let path = KeyPath::from("pools").index(position);
        let nodes = pool
            .nodes
            .iter()
            .enumerate()
            .map(|(position, node)| (path.key("nodes").index(position), &node.k3s));
        let own = std::iter::once((path.clone(), &pool.k3s)).chain(nodes);
        blocks.extend(own.map(|(path, k3s)| {
            block(
                path.key("k3s").key("options"),
                &k3s.options,
                Some(pool.role),
            )
        }));
    }
    blocks
}

pub(crate) fn check(cluster: &Cluster, k3s: &K3s) -> Vec<Problem> {
    let blocks = blocks(cluster, k3s);
    let mut problems = Vec::new();
    for block in &blocks {
        problems.extend(managed_options(&block.path, block.options));
        problems.extend(block.options.iter().filter_map(|(key, value)| {
            other_role(block, key).or_else(|| wrong_value(cluster, k3s, block, key, value))
        }));
    }
    problems.extend(unequal_servers(cluster));
    problems.extend(unused_embedded_registry(cluster, &blocks));
    problems.extend(ipv6_pods_on_ipv4_nodes(cluster));
    problems
}

/// Options that the release lacks. A server skips them, so a cluster that runs is only warned.
pub(crate) fn unknown_options(cluster: &Cluster, k3s: &K3s, is_founded: bool) -> Vec<Problem> {
    let (version, mut problems) = (&k3s.version, Vec::new());
    let is_listed = is_listed(version);
    for block in blocks(cluster, k3s) {
        for key in block.options.keys() {
            let fix = match (known::find(key), known::comes_with(key, version)) {
                (Some(_), None) => continue,
                (_, Some(first)) => format!("remove it, or use k3s {first} or later"),
                (None, None) => instead_of(key),
            };
            let problem = Problem::error(
                block.path.key(key),
                match is_listed {
                    true => format!("k3s {version} has no option `{key}`"),
                    false => format!("Keelwright knows no k3s option `{key}`, and passes it on"),
                },
                fix,
            );
            problems.push(refused_unless(
                WarningCode::UnknownOption,
                is_founded || !is_listed,
                problem,
            ));
        }
    }
    problems
}

fn instead_of(key: &str) -> String {
    match (known::name(key), known::nearest(key)) {
        ("no-deploy", _) => "use `disable`".into(),
        ("no-flannel", _) => "set `addons.cni`".into(),
        ("disable-selinux", _) => "use `selinux: false`".into(),
        ("cluster-secret", _) => "remove it: tokens come from the secrets file".into(),
        (_, Some(near)) => format!("did you mean `{near}`?"),
        (_, None) => "check it against `k3s server --help`; a component's own flag goes in a list such as `kubelet-arg`".into(),
    }
}

fn other_role(block: &Block<'_>, key: &str) -> Option<Problem> {
    let (readers, place) = match (known::find(key)?.0, block.role?) {
        (Readers::Servers, Role::Worker) => ("control planes", "serverOptions"),
        (Readers::Agents, Role::ControlPlane) => ("workers", "agentOptions"),
        _ => return None,
    };
    Some(Problem::warning(
        WarningCode::NoEffect,
        block.path.key(key),
        format!("the k3s option `{key}` has no effect here: only {readers} have it"),
        format!("move it to `distribution.k3s.{place}`"),
    ))
}

/// A value with which k3s does not start.
fn wrong_value(
    cluster: &Cluster,
    k3s: &K3s,
    block: &Block<'_>,
    key: &str,
    value: &Value,
) -> Option<Problem> {
    let (readers, kind) = known::find(key).filter(|(_, kind)| !kind.takes(value))?;
    let is_backend = key == "flannel-backend";
    let is_read = |node: &Node| {
        let skipped = if node.is_control_plane() {
            Readers::Agents
        } else {
            Readers::Servers
        };
        let options = &node.k3s.options;
        let is_overruled = is_backend && options.contains_key("flannel-conf");
        readers != skipped && options.get(key) == Some(value) && !is_overruled
    };
    let is_old = is_backend && k3s.version.minor() < FEWER_BACKENDS_MINOR;
    let is_absent = known::comes_with(key, &k3s.version).is_some();
    if is_old || is_absent || !cluster.distinct_nodes().any(is_read) {
        return None;
    }
    let path = block.path.key(key);
    Some(match value.as_str() {
        Some(backend @ ("wireguard" | "ipsec")) if is_backend => Problem::error(
            path,
            format!("k3s no longer has flannel's `{backend}` backend"),
            "use `wireguard-native`",
        ),
        _ => Problem::error(
            path,
            format!("k3s does not take this value for `{key}`"),
            kind.fix(),
        ),
    })
}

fn managed_options(path: &KeyPath, options: &Options) -> Vec<Problem> {
    let found = options
        .keys()
        .filter_map(|key| Some((key, MANAGED.iter().find(|it| it.0 == known::name(key))?.1)));
    found
        .map(|(key, fix)| {
            Problem::error(
                path.key(key),
                format!("Keelwright sets the k3s option `{key}` itself"),
                fix,
            )
        })
        .collect()
}

/// Nodes share images only with the embedded registry on, and only those of listed registries.
fn unused_embedded_registry(cluster: &Cluster, blocks: &[Block<'_>]) -> Option<Problem> {
    const OPTION: &str = "embedded-registry";
    let is_on = |options: &Options| {
        options
            .get(OPTION)
            .is_some_and(|on| on == true || on == "true")
    };
    let mirrors = cluster.registry_mirrors();
    if is_on(&cluster.control_planes().next()?.k3s.options) {
        let Block { path, .. } = blocks.iter().find(|block| is_on(block.options))?;
        return mirrors.is_empty().then(|| {
            Problem::warning(
                WarningCode::RegistrySharing,
                path.key(OPTION),
                "nodes share only the images of listed registries, and none is listed",
                "list them all with `registryMirrors: {\"*\": []}`, or some by name",
            )
        });
    }
    // Beside a mirror for `*`, an empty entry exempts its registry.
    let has_fallback = mirrors.get("*").is_some_and(|urls| !urls.is_empty());
    let (registry, _) = mirrors.iter().find(|(_, urls)| urls.is_empty())?;
    (!has_fallback).then(|| {
        Problem::warning(
            WarningCode::RegistrySharing,
            KeyPath::from("registryMirrors").key(registry),
            "this registry has no mirror, and nodes do not share images",
            "list a mirror's URL, or set `embedded-registry: true` under `distribution.k3s.serverOptions`",
        )
    })
}

fn unequal_servers(cluster: &Cluster) -> impl Iterator<Item = Problem> {
    Vec::from_iter(super::shared::equal_on_servers())
        .into_iter()
        .filter_map(move |key| {
            let first = cluster.control_planes().next()?;
            let other = cluster
                .control_planes()
                .find(|node| node.k3s.options.get(key) != first.k3s.options.get(key))?;
            Some(Problem::error(
                other.path.key("k3s").key("options").key(key),
                format!(
                    "the k3s option `{key}` differs between {} and {}",
                    first.name, other.name
                ),
                "set it once, under `distribution.k3s.serverOptions`",
            ))
        })
}
