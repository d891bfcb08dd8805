//! The limits that must hold before pools are expanded into nodes.

use serde::Serialize;

use crate::spec::is_unset;
use crate::{ClusterSpec, Distribution, KeyPath, NodeSpec, PoolSpec, Problem, limits};

pub(super) fn check(spec: &ClusterSpec) -> Result<(), Problem> {
    at_most("pools".into(), spec.pools.len(), limits::POOLS, "pools")?;
    at_most(
        "network.extra".into(),
        spec.network.extra.len(),
        limits::LIST_ITEMS,
        "networks",
    )?;
    let (mut nodes, mut inherited) = (0, 0);
    let wide = encoded_length(&spec.distribution.clone().map(without_patches));
    for (index, pool) in spec.pools.iter().enumerate() {
        let path = KeyPath::from("pools").index(index);
        let most = pool.count.or(pool.autoscale.as_ref().map(|it| it.max));
        let count = (most.unwrap_or(0) as usize).saturating_add(pool.nodes.len());
        let key = if pool.count.is_some() {
            "count"
        } else if most.is_some() {
            "autoscale"
        } else {
            "nodes"
        };
        nodes = count.saturating_add(nodes);
        at_most(path.key(key), nodes, limits::NODES, "nodes")?;
        lists(spec, pool, &path)?;
        inherited += inherited_bytes(pool, count, wide)
            + count * spec.os.image.as_ref().map_or(0, String::len);
        at_most(
            path,
            inherited,
            limits::INHERITED_BYTES,
            "bytes of settings copied to nodes",
        )?;
    }
    Ok(())
}

fn at_most(path: KeyPath, found: usize, limit: usize, what: &str) -> Result<(), Problem> {
    if found <= limit {
        return Ok(());
    }
    let cause = format!("{found} {what} are more than the limit of {limit}");
    Err(Problem::error(
        path,
        cause,
        "use fewer, or split the cluster",
    ))
}

fn lists(spec: &ClusterSpec, pool: &PoolSpec, path: &KeyPath) -> Result<(), Problem> {
    let wide = match &spec.distribution {
        Some(Distribution::Talos(talos)) => {
            let by_role = talos
                .control_plane_patches
                .len()
                .max(talos.worker_patches.len());
            talos.extensions.len().max(talos.patches.len() + by_role)
        }
        _ => 0,
    };
    let of_node = |node: &NodeSpec| {
        [
            node.taints.len(),
            node.tags.len(),
            node.volumes.len(),
            node.addresses.len(),
            node.networks.len(),
            node.talos.patches.len(),
            node.talos.extensions.len(),
        ]
    };
    let of_pool = [
        wide,
        pool.os.files.len(),
        pool.os.packages.len(),
        pool.taints.len(),
        pool.tags.len(),
        pool.volumes.len(),
        pool.networks.len(),
        pool.talos.extensions.len(),
        pool.talos.patches.len(),
    ];
    let longest = pool.nodes.iter().flat_map(of_node).chain(of_pool).max();
    at_most(
        path.clone(),
        longest.unwrap_or(0),
        limits::LIST_ITEMS,
        "items in one list",
    )
}

/// Nodes share the distribution's settings unless they add their own.
fn inherited_bytes(pool: &PoolSpec, count: usize, wide: usize) -> usize {
    let copied = (
        &pool.name,
        &pool.location,
        &pool.machine,
        &pool.labels,
        &pool.taints,
        &pool.tags,
        &pool.volumes,
        &pool.networks,
    );
    let shared = (
        &pool.k3s,
        &pool.kubeadm,
        &pool.talos.extensions,
        &pool.talos.kernel_args,
    );
    let has_own = |node: &&NodeSpec| {
        !(is_unset(&node.k3s) && is_unset(&node.kubeadm) && is_unset(&node.talos))
    };
    let sharers = 1 + pool.nodes.iter().filter(has_own).count();
    count * encoded_length(&copied) + sharers * (wide + encoded_length(&shared))
}

fn without_patches(mut distribution: Distribution) -> Distribution {
    if let Distribution::Talos(talos) = &mut distribution {
        talos.patches.clear();
        talos.control_plane_patches.clear();
        talos.worker_patches.clear();
    }
    distribution
}

fn encoded_length(value: &impl Serialize) -> usize {
    serde_json::to_vec(value).map_or(0, |bytes| bytes.len())
}
