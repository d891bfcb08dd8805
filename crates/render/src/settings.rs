//! What the settings of k3s and kubeadm have in common.

use keelwright_model::{Cidr, Cluster, Node, Problem, Taint, WarningCode};
use serde_json::{Map, Value};

pub(crate) const CONTROL_PLANE_ROLE: &str = "node-role.kubernetes.io/control-plane";

/// The keys whose values differ. Values are left out, because some are secret.
pub(crate) fn changed_keys(
    current: &Map<String, Value>,
    wanted: &Map<String, Value>,
) -> Vec<String> {
    let removed = current.keys().filter(|key| !wanted.contains_key(*key));
    let changed = wanted
        .keys()
        .filter(|key| current.get(*key) != wanted.get(*key));
    changed.chain(removed).cloned().collect()
}

/// Puts a list of certificate names into one order, since theirs means nothing.
pub(crate) fn sort_names(names: Option<&mut Value>) {
    if let Some(Value::Array(names)) = names {
        names.sort_by_cached_key(Value::to_string);
        names.dedup();
    }
}

/// The kubelet's argument that hands a node to the cloud controller, or keeps it from one that
/// would delete its Node for want of a machine.
pub(crate) fn cloud_argument(
    cluster: &Cluster,
    lock: &keelwright_netplan::Lock,
    node: &Node,
) -> Option<(&'static str, String)> {
    cluster
        .cloud_controller()
        .then(|| match lock.is_beyond_cloud_controller(&node.name) {
            true => ("provider-id", own_provider_id(&node.name)),
            false => ("cloud-provider", "external".to_owned()),
        })
}

/// The `providerID` of a node that the cloud controller is to leave alone.
pub fn own_provider_id(node: &str) -> String {
    format!("keelwright://{node}")
}

/// The labels that a node registers with, as `KEY=VALUE`. Those of a planned node are set afterwards.
pub(crate) fn registration_labels(node: &Node) -> Vec<String> {
    Vec::from_iter(
        node.labels
            .iter()
            .filter(|_| node.is_template)
            .map(|(key, value)| format!("{key}={value}")),
    )
}

/// The taints that a node registers with, so that no pod lands on it before they are set.
pub(crate) fn registration_taints(cluster: &Cluster, node: &Node) -> Vec<Taint> {
    let mut taints = node.taints.clone();
    let stated = taints.iter().any(|taint| taint.key == CONTROL_PLANE_ROLE);
    if node.is_control_plane() && !cluster.control_planes_take_workloads() && !stated {
        taints.extend(format!("{CONTROL_PLANE_ROLE}:NoSchedule").parse::<Taint>());
    }
    taints
}

/// k3s and flannel both stop on a node that lacks an address in one of the pods' families.
pub(crate) fn ipv6_pods_on_ipv4_nodes(cluster: &Cluster) -> Option<Problem> {
    let has_ipv6 = |ranges: &[Cidr]| ranges.iter().any(|range| !range.is_ipv4());
    (has_ipv6(&cluster.network().pods) && !has_ipv6(&cluster.network().cidr)).then(|| {
        Problem::error(
            "network.pods",
            "pods have an IPv6 range, but the nodes' network has none",
            "remove the IPv6 ranges of `pods` and `services`, or add one to `network.cidr` where the provider has IPv6",
        )
    })
}

/// A cluster file that a running cluster was built from must keep opening, so there it is a warning.
pub(crate) fn refused_unless(code: WarningCode, runs: bool, problem: Problem) -> Problem {
    if runs {
        problem.tolerated(code)
    } else {
        problem
    }
}

/// containerd adds `/v2` to a mirror's path, unless it is told to use it as written.
pub(crate) fn has_path(url: &str) -> bool {
    let path = url.splitn(4, '/').nth(3).unwrap_or_default();
    !matches!(path.trim_end_matches('/'), "" | "v2")
}
