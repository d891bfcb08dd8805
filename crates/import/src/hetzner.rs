//! What the two formats for k3s on Hetzner have in common.

use keelwright_model::{
    ClusterSpec, Distribution, Hetzner, K3s, LoadBalancer, Options, PoolSpec, Provider,
};

use crate::settings::Setting;

pub(crate) const OWN_SSH_KEY: &str =
    "Keelwright makes its own SSH key; put your public key under `access.sshKeys`";
pub(crate) const IPV6: &str = "a node with a public address has one of each family";

/// The first pool's first location becomes the default, and pools that agree leave theirs out.
pub(crate) fn cluster(name: String, k3s: K3s, mut pools: Vec<PoolSpec>) -> ClusterSpec {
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
