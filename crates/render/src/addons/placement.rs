//! Where add-ons can run: what they must tolerate, and taints that leave them no node.

use std::collections::BTreeSet;

use keelwright_model::{
    Cluster, Cni, DistributionKind, Node, Problem, Taint, TaintEffect, WarningCode,
};
use serde_json::{Value, json};

use crate::settings::CONTROL_PLANE_ROLE;

const CRITICAL: &str = "CriticalAddonsOnly";
const UNINITIALIZED: &str = "node.cloudprovider.kubernetes.io/uninitialized";

pub(super) fn tolerate_everything() -> Value {
    json!([{"operator": "Exists"}])
}

/// Lets a pod on the host's network run on a control plane that is not ready or initialized yet.
pub(super) fn tolerate_start_up(cluster: &Cluster) -> Value {
    let keys = [
        CRITICAL,
        "node.kubernetes.io/not-ready",
        "node.kubernetes.io/network-unavailable",
        UNINITIALIZED,
        "node.cilium.io/agent-not-ready",
    ];
    tolerate_control_planes(cluster, &keys)
}

/// Lets a pod run on a control plane that has a pod network, but is not initialized yet.
pub(crate) fn tolerate_uninitialized(cluster: &Cluster) -> Value {
    tolerate_control_planes(cluster, &[UNINITIALIZED])
}

/// Lets a CSI controller run on a control plane, if it might find no other node of its provider's.
pub(super) fn control_plane_fallback(cluster: &Cluster) -> Option<Value> {
    (!has_open_node(cluster) || cluster.is_mixed()).then(|| tolerate_control_planes(cluster, &[]))
}

/// Keeps both parts of a CSI driver off the existing machines beside its provider's own.
pub(super) fn avoid_existing_machines(cluster: &Cluster, values: &mut Value, controller: &str) {
    let (key, value) = Node::EXISTING_LABEL;
    let term = json!({"matchExpressions": [{"key": key, "operator": "NotIn", "values": [value]}]});
    let affinity = json!({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}}});
    if cluster.is_mixed() {
        json_patch::merge(&mut values["node"], &affinity);
        values
            .pointer_mut(controller)
            .into_iter()
            .for_each(|it| json_patch::merge(it, &affinity));
    }
}

/// Names each taint: a pod that tolerated all of them would return to a node that is being drained.
fn tolerate_control_planes(cluster: &Cluster, keys: &[&str]) -> Value {
    let fixed = [&[CONTROL_PLANE_ROLE], keys].concat();
    let own = cluster.control_planes().flat_map(blocking_taints);
    let own = own.map(|taint| taint.key.as_str());
    let own: BTreeSet<&str> = own.filter(|key| !fixed.contains(key)).collect();
    (fixed.into_iter().chain(own))
        .map(|key| json!({"key": key, "operator": "Exists"}))
        .collect()
}

/// Whether k3s must install every chart as it does a network plugin, from a control plane's own
/// network. Its ordinary Jobs need a pod network and a node without taints.
pub(super) fn bootstraps_everything(cluster: &Cluster) -> bool {
    cluster.conventions().installs_charts
        && (cluster.cni() == Cni::None || !has_open_node(cluster))
        && can_bootstrap(cluster)
}

pub(super) fn check(cluster: &Cluster) -> impl Iterator<Item = Problem> {
    no_node_for_bootstrap(cluster)
        .into_iter()
        .chain(no_node_for_pods(cluster))
}

/// k3s installs what nodes need to become ready from a control plane, with fixed tolerations.
fn can_bootstrap(cluster: &Cluster) -> bool {
    let is_tolerated = |taint: &Taint| match taint.key.as_str() {
        CRITICAL => true,
        CONTROL_PLANE_ROLE => taint.effect == TaintEffect::NoSchedule,
        "node-role.kubernetes.io/etcd" => taint.effect == TaintEffect::NoExecute,
        _ => false,
    };
    (cluster.control_planes()).any(|node| blocking_taints(node).all(is_tolerated))
}

fn no_node_for_bootstrap(cluster: &Cluster) -> Option<Problem> {
    if !cluster.conventions().installs_charts || can_bootstrap(cluster) {
        return None;
    }
    let path = cluster.control_planes().next()?.path.key("taints");
    let help = "remove it, or use the key `CriticalAddonsOnly`; control planes take no workloads anyway once there are workers";
    if cluster.cloud_controller() || cluster.cni() == Cni::Cilium {
        let message = "every control plane has a taint that k3s's installer of the network plugin and the cloud controller does not tolerate";
        return Some(Problem::error(path, message, help));
    }
    let message = "every control plane has a taint that k3s's installer does not tolerate, so no add-on is installed until you have installed a network plugin by hand";
    (cluster.cni() == Cni::None && (cluster.storage() || !cluster.charts().is_empty()))
        .then(|| Problem::warning(WarningCode::AllNodesTainted, path, message, help))
}

fn no_node_for_pods(cluster: &Cluster) -> Option<Problem> {
    if has_open_node(cluster) {
        return None;
    }
    let dns_tolerates = |taint: &Taint| match taint.key.as_str() {
        CRITICAL => cluster.distribution_kind() != DistributionKind::Talos,
        CONTROL_PLANE_ROLE => taint.effect == TaintEffect::NoSchedule,
        _ => false,
    };
    let has_dns = (cluster.nodes().iter()).any(|node| blocking_taints(node).all(dns_tolerates));
    let message = if !has_dns {
        "every node has a taint that the cluster's DNS does not tolerate, so pods can look up no names"
    } else if !cluster.charts().is_empty() {
        "every node that takes workloads is tainted, so charts may have nowhere to run"
    } else {
        return None;
    };
    Some(Problem::warning(
        WarningCode::AllNodesTainted,
        for_workloads(cluster).next()?.path.key("taints"),
        message,
        "leave one pool without a `NoSchedule` or `NoExecute` taint",
    ))
}

/// Whether a pod that tolerates nothing has a node.
fn has_open_node(cluster: &Cluster) -> bool {
    for_workloads(cluster).any(|node| blocking_taints(node).next().is_none())
}

fn for_workloads(cluster: &Cluster) -> impl Iterator<Item = &Node> {
    let all_do = cluster.control_planes_take_workloads();
    (cluster.nodes().iter()).filter(move |node| all_do || !node.is_control_plane())
}

fn blocking_taints(node: &Node) -> impl Iterator<Item = &Taint> {
    node.taints
        .iter()
        .filter(|taint| taint.effect != TaintEffect::PreferNoSchedule)
}
