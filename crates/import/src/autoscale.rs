//! Autoscaled pools. Where the cluster file cannot have both such a pool and another setting, the
//! pool stays and the other is reported.

use keelwright_model::releases::addons::OLDEST_AUTOSCALED_MINOR;
use keelwright_model::{
    Autoscale, ClusterSpec, Distribution, KeyPath, Node, PoolSpec, STARTER_K3S,
};

use crate::document::Document;
use crate::settings::Setting;

/// The model's limits for a pool's nodes, and for its name and the cluster's together.
const MOST_NODES: u32 = 1000;
const LONGEST_NAMES: usize = 38;

pub(crate) fn is_used(spec: &ClusterSpec) -> bool {
    spec.pools.iter().any(|pool| pool.autoscale.is_some())
}

/// Gives bounds to a pool that has its labels and locations from `source`.
pub(crate) fn bound(pool: &mut PoolSpec, source: &Setting<'_>, [min, max]: [Setting<'_>; 2]) {
    let mut bounds = Autoscale::default();
    (bounds.min, bounds.max) = (min.parse().unwrap_or(0), max.parse().unwrap_or(0));
    if bounds == Autoscale::default() {
        max.warn("the pool may have no node at all, so it has `count: 0`");
        pool.count = Some(0);
        return;
    }
    if bounds.max > MOST_NODES {
        max.warn(format!("lowered to {MOST_NODES}, the most for one pool"));
        bounds.max = MOST_NODES;
    }
    if pool.location.len() > 1 {
        (source.any("locations", &["location"]))
            .give_up("an autoscaled pool lies in one location, so it has the first: make a pool for each other");
        pool.location.0.truncate(1);
    }
    pool.labels.retain(|key, _| {
        let is_allowed = Node::may_label_itself(key);
        if !is_allowed {
            source.get("labels").give_up(format!(
                "`{}`: an autoscaled node labels itself, and Kubernetes keeps this label from kubelets",
                key.escape_debug()
            ));
        }
        is_allowed
    });
    (pool.count, pool.autoscale) = (None, Some(bounds));
}

/// Shortens the names that do not fit beside the cluster's, which must be final.
pub(crate) fn fit_names(document: &Document, spec: &mut ClusterSpec) {
    let room = LONGEST_NAMES.saturating_sub(spec.name.len());
    let mut taken: Vec<String> = spec.pools.iter().map(|pool| pool.name.clone()).collect();
    for pool in &mut spec.pools {
        if pool.autoscale.is_none() || pool.name.len() <= room {
            continue;
        }
        let numbers = (2..=taken.len()).map(|number| format!("-{number}"));
        let mut names = std::iter::once(String::new())
            .chain(numbers)
            .filter_map(|ending| {
                let stem = pool.name.get(..room.checked_sub(ending.len())?)?;
                let stem = stem.trim_end_matches('-');
                (!stem.is_empty()).then(|| format!("{stem}{ending}"))
            });
        if let Some(name) = names.find(|name| !taken.contains(name)) {
            let message = format!(
                "the pool `{}` is renamed to `{}`: the cluster's name and an autoscaled pool's may have {LONGEST_NAMES} characters together",
                pool.name.escape_debug(),
                name.escape_debug()
            );
            document.warn(&KeyPath::root(), message);
            taken.push(name.clone());
            pool.name = name;
        }
    }
}

/// If its version is too old to autoscale, the cluster as it will be once that is raised.
pub(crate) fn with_raised_version(document: &Document, spec: &ClusterSpec) -> Option<ClusterSpec> {
    let mut raised = is_used(spec).then(|| spec.clone())?;
    let Some(Distribution::K3s(k3s)) = &mut raised.distribution else {
        return None;
    };
    if k3s.version.minor() >= OLDEST_AUTOSCALED_MINOR {
        return None;
    }
    let message = format!(
        "autoscaling needs Kubernetes 1.{OLDEST_AUTOSCALED_MINOR} or later, so `check` refuses this file until you raise `distribution.k3s.version` from {}, as to {STARTER_K3S}",
        k3s.version
    );
    document.warn(&KeyPath::root(), message);
    k3s.version = STARTER_K3S.parse().ok()?;
    Some(raised)
}
