//! What the two formats for k3s on Hetzner have in common.

use keelwright_model::{
    ClusterSpec, Distribution, Hetzner, K3s, KeyPath, LoadBalancer, Options, PoolSpec, Provider,
    STARTER_K3S,
};

use crate::settings::Setting;

pub(crate) const OWN_SSH_KEY: &str =
    "Keelwright makes its own SSH key; put your public key under `access.sshKeys`";
pub(crate) const TOKEN: &str = "the token comes from HCLOUD_TOKEN, never from the cluster file";
pub(crate) const IPV6: &str = "a node with a public address has one of each family";
pub(crate) const AUTOSCALER: &str =
    "Keelwright sets up the autoscaler: tune it with a chart named `cluster-autoscaler`";

pub(crate) fn may_have_nodes(pool: &PoolSpec) -> bool {
    pool.count > Some(0) || pool.autoscale.is_some() || !pool.nodes.is_empty()
}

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

/// The k3s settings that both formats spell alike.
pub(crate) fn k3s(root: &Setting<'_>) -> K3s {
    let mut k3s = K3s::default();
    k3s.version = root
        .get("k3s_version")
        .or_default("distribution.k3s.version", STARTER_K3S);
    pass_arguments(&root.get("kubelet_args"), "kubelet-arg", &mut k3s.options);
    k3s
}

/// The name of the pool of workers that takes this position in the cluster file.
pub(crate) fn pool_name(source: &Setting<'_>, position: usize) -> String {
    source.becomes(KeyPath::from("pools").index(position));
    let name = source.get("name").required();
    name.as_name(name.text().unwrap_or_default())
}

pub(crate) fn load_balancer(kind: String) -> LoadBalancer {
    let mut balancer = LoadBalancer::default();
    balancer.r#type = Some(kind);
    balancer
}

/// For a source whose load balancer offered the API to everyone, which `--allow` puts an end to.
pub(crate) fn keep_api_open(
    balancer: &Setting<'_>,
    options: &crate::Options,
    spec: &mut ClusterSpec,
) {
    spec.api.open = options.allow.is_empty();
    balancer.warn(if spec.api.open {
        "the source's load balancer offers the API to everyone, so `api.open` is set: remove it to admit only `access.allow`"
    } else {
        "the source's load balancer offers the API to everyone; now only `--allow` reaches it, unless you set `api.open: true`"
    });
}

/// Hands a list of a component's arguments on as the k3s option `name`.
pub(crate) fn pass_arguments(list: &Setting<'_>, name: &str, options: &mut Options) {
    let arguments = list.harmless_texts();
    if !arguments.is_empty() {
        options.insert(name.to_owned(), arguments.into());
    }
}
