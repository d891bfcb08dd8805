//! Where pods may run, and their short lives.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::store::{Tag, has_condition, name_of, namespace_of};
use super::{NODES, PendingChanges, Store, selector};
use crate::machines::text::{JsonExt, timestamp};

/// A Node, as the scheduler and its kubelet see it.
#[derive(Debug, PartialEq)]
pub(super) struct Host {
    pub(super) name: String,
    labels: Value,
    taints: Vec<Value>,
    ready: bool,
    /// The id of the machine whose kubelet speaks for it.
    pub(super) machine: Option<String>,
}

impl Host {
    pub(super) fn of(node: &Value, machine: Option<String>) -> Self {
        Self {
            name: name_of(node).to_owned(),
            labels: node["metadata"]["labels"].clone(),
            taints: node["spec"]["taints"].items().to_vec(),
            ready: has_condition(node, "Ready"),
            machine,
        }
    }

    /// Whether the scheduler would put a pod with this spec here.
    pub(super) fn accepts(&self, spec: &Value) -> bool {
        self.suits(spec, |_| false)
    }

    /// The same for a DaemonSet's pod, which tolerates the taints that stand for conditions.
    pub(super) fn accepts_daemon(&self, spec: &Value) -> bool {
        self.suits(spec, |key| key.starts_with("node.kubernetes.io/"))
    }

    fn suits(&self, spec: &Value, is_tolerated: impl Fn(&str) -> bool) -> bool {
        let terms = spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"].items();
        let tolerated = |taint: &Value| {
            taint["effect"] == "PreferNoSchedule"
                || is_tolerated(taint["key"].text())
                || spec["tolerations"]
                    .items()
                    .iter()
                    .any(|toleration| tolerates(toleration, taint))
        };
        selector::has_labels(&spec["nodeSelector"], &self.labels)
            && (terms.is_empty()
                || terms
                    .iter()
                    .any(|term| selector::selects(term, &self.labels)))
            && self.taints.iter().all(tolerated)
    }

    /// Whether the kubelet can start a pod with this spec.
    pub(super) fn starts(&self, spec: &Value) -> bool {
        self.machine.is_some() && (self.ready || spec["hostNetwork"] == true)
    }
}

/// Whether the scheduler would put a pod with this spec on an empty Node like `node`.
pub(crate) fn would_schedule(node: &Value, spec: &Value) -> bool {
    Host::of(node, None).accepts(spec)
}

/// Host ports are all that a node here can run out of.
fn is_port_taken(store: &Store, node: &str, pod: &Value) -> bool {
    let port = |pod: &Value| pod["spec"]["containers"][0]["ports"][0]["hostPort"].as_u64();
    port(pod).is_some_and(|own| {
        store
            .tagged(&Tag::On(node.to_owned()))
            .any(|it| port(it) == Some(own))
    })
}

fn tolerates(toleration: &Value, taint: &Value) -> bool {
    let covers =
        |field: &str| toleration[field].text().is_empty() || toleration[field] == taint[field];
    covers("key")
        && covers("effect")
        && (toleration["operator"] == "Exists"
            || toleration["value"].text() == taint["value"].text())
}

pub(super) fn node_of(pod: &Value) -> &str {
    pod["spec"]["nodeName"].text()
}

pub(super) fn is_terminating(pod: &Value) -> bool {
    !pod["metadata"]["deletionTimestamp"].is_null()
}

pub(super) fn is_finished(pod: &Value) -> bool {
    matches!(pod["status"]["phase"].text(), "Succeeded" | "Failed")
}

/// Marks a pod for deletion. It goes when its kubelet confirms that it has stopped.
pub(super) fn terminate(store: &mut Store, pod: &Value) {
    if !is_terminating(pod) {
        let mut pod = pod.clone();
        pod.set(&["metadata", "deletionTimestamp"], timestamp());
        store.put(pod);
    }
}

/// The work of the scheduler, the kubelets and the pod garbage collector.
pub(super) fn run(
    store: &mut Store,
    hosts: &BTreeMap<String, Host>,
    pending_changes: &PendingChanges,
) {
    let owned = |(namespace, name): (&str, &str)| (namespace.to_owned(), name.to_owned());
    let changed = BTreeSet::from_iter(store.changed("Pod", pending_changes.since).map(owned));
    let unscheduled = (!pending_changes.nodes.is_empty()).then(String::new);
    let places = pending_changes.hosts.iter().cloned().chain(unscheduled);
    let others = places.flat_map(|name| store.tagged(&Tag::On(name)));
    let others = BTreeSet::from_iter(others.map(|pod| owned((namespace_of(pod), name_of(pod)))));
    for key in changed.union(&others) {
        let Some(mut pod) = store.get("Pod", &key.0, &key.1).cloned() else {
            continue;
        };
        if node_of(&pod).is_empty() {
            // One that is as it was has already been refused by the hosts that are.
            let candidates = match changed.contains(key) {
                true => Vec::from_iter(hosts.values()),
                false => Vec::from_iter(
                    pending_changes
                        .nodes
                        .iter()
                        .filter_map(|name| hosts.get(name)),
                ),
            };
            let fitting = candidates.into_iter().filter(|host| {
                host.accepts(&pod["spec"]) && !is_port_taken(store, &host.name, &pod)
            });
            let load = |host: &&Host| store.table.count(&Tag::On(host.name.clone()));
            if let Some(host) = fitting.min_by_key(load) {
                pod.set(&["spec", "nodeName"], host.name.as_str());
            }
        }
        let host = hosts.get(node_of(&pod));
        let orphaned = host.is_none() && !node_of(&pod).is_empty();
        if orphaned || (is_terminating(&pod) && host.is_none_or(|host| host.machine.is_some())) {
            store.discard(&pod);
        } else if !is_finished(&pod) {
            let runs = host.is_some_and(|host| host.starts(&pod["spec"]));
            let phase = if runs || pod["status"]["phase"] == "Running" {
                "Running"
            } else {
                "Pending"
            };
            let ready = json!({"type": "Ready", "status": if runs { "True" } else { "False" }});
            pod.set(&["status"], json!({"phase": phase, "conditions": [ready]}));
            store.put(pod);
        }
    }
}

/// Whether a Node takes new pods, or has any that a drain would evict.
pub(in crate::machines) fn has_work(store: &Store, name: &str) -> bool {
    let Some(node) = store.get(NODES, "", name) else {
        return false;
    };
    let stays = |pod: &Value| {
        let mut owners = pod["metadata"]["ownerReferences"].items().iter();
        owners.any(|owner| owner["kind"] == "DaemonSet" || owner["kind"] == NODES)
            || is_finished(pod)
            || is_terminating(pod)
    };
    let open = has_condition(node, "Ready") && node["spec"]["unschedulable"] != true;
    open || (store.tagged(&Tag::On(name.to_owned()))).any(|pod| !stays(pod))
}
