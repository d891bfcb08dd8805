//! What the formats for k3s on Hetzner have in common.

mod access;
mod pools;

use keelwright_model::{
    ClusterSpec, Distribution, Hetzner, K3s, LoadBalancer, Options, PoolSpec, Provider, STARTER_K3S,
};

pub(crate) use self::access::*;
pub(crate) use self::pools::*;
use crate::settings::{CREDENTIAL, Setting, may_hold_credential};

pub(crate) const OWN_SSH_KEY: &str =
    "Keelwright makes its own SSH key; put your public key under `access.sshKeys`";
pub(crate) const TOKEN: &str = "the token comes from HCLOUD_TOKEN, never from the cluster file";
pub(crate) const IPV6: &str = "a node with a public address has one of each family";
pub(crate) const AUTOSCALER: &str =
    "Keelwright sets up the autoscaler: tune it with a chart named `cluster-autoscaler`";
pub(crate) const PINNED_ADDONS: &str = "Keelwright installs the versions that it pins";
pub(crate) const OWN_NETWORK: &str = "Keelwright makes a network of its own";
pub(crate) const EXACT_VERSION: &str =
    "Keelwright needs an exact version, so that nodes change only when the file does";

/// The first pool's first location becomes the default, and pools that agree leave theirs out.
pub(crate) fn cluster(
    root: &Setting<'_>,
    k3s: impl FnOnce(&Setting<'_>) -> K3s,
    pools: impl FnOnce(&Setting<'_>) -> Vec<PoolSpec>,
) -> ClusterSpec {
    let name = root.get("cluster_name");
    name.becomes("name".into());
    let name = name.as_name(name.or_default("name", "k3s"));
    let (k3s, mut pools) = (k3s(root), pools(root));
    let mut hetzner = Hetzner::default();
    hetzner.location = pools
        .iter()
        .flat_map(|pool| &pool.location)
        .next()
        .cloned()
        .unwrap_or_default();
    for pool in &mut pools {
        if pool
            .location
            .iter()
            .all(|location| *location == hetzner.location)
        {
            pool.location.0.clear();
        }
    }
    let mut spec = ClusterSpec::new(name, Provider::Hetzner(hetzner), Distribution::K3s(k3s));
    spec.pools = pools;
    spec
}

/// The k3s settings that two of them spell alike.
pub(crate) fn k3s(root: &Setting<'_>) -> K3s {
    let mut k3s = K3s::default();
    k3s.version = root
        .get("k3s_version")
        .or_default("distribution.k3s.version", STARTER_K3S);
    pass_arguments(&root.get("kubelet_args"), "kubelet-arg", &mut k3s.options);
    k3s
}

pub(crate) fn load_balancer(kind: String) -> LoadBalancer {
    let mut balancer = LoadBalancer::default();
    balancer.r#type = Some(kind);
    balancer
}

/// Hands a list of a component's arguments on as the k3s option `name`.
pub(crate) fn pass_arguments(list: &Setting<'_>, name: &str, options: &mut Options) {
    let arguments = list.harmless_texts();
    if !arguments.is_empty() {
        options.insert(name.to_owned(), arguments.into());
    }
}

/// Hands on a mapping of k3s's options, but for those that the cluster file has keys of its own for.
pub(crate) fn pass_options(config: &Setting<'_>, options: &mut Options) {
    for (name, value) in config.entries() {
        let is_switch = value.peek().is_boolean();
        if [
            "cluster-cidr",
            "service-cidr",
            "cluster-dns",
            "cluster-domain",
        ]
        .contains(&name)
        {
            value.leave("it is one of the cluster file's `network` keys");
        } else if name.starts_with("etcd-s3") {
            value.leave("snapshots go to S3 only as `backups` has them");
        } else if !is_switch && may_hold_credential(&format!("{name} {}", value.peek())) {
            value.leave(CREDENTIAL);
        } else if let Some(value) = value.take() {
            options.insert(name.to_owned(), value.clone());
        }
    }
}

/// The `encryption` of Cilium's chart.
pub(crate) fn cilium_encryption() -> serde_json::Value {
    serde_json::json!({"enabled": true, "type": "wireguard", "nodeEncryption": true})
}
