//! Where pods may run, and their short lives.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::nodes::Report;
use super::store::{has_condition, name_of};
use super::{NODES, Store, selector};
use crate::machines::text::{Loose, timestamp};

/// A Node, as the scheduler and its kubelet see it.
pub(super) struct Host {
    pub(super) name: String,
    labels: Value,
    taints: Vec<Value>,
    ready: bool,
    alive: bool,
    pub(super) has_way_out: bool,
}

pub(super) fn hosts(store: &Store, reports: &BTreeMap<String, Report>) -> Vec<Host> {
    let host = |node: &Value| {
        let report = reports.get(name_of(node));
        Host {
            name: name_of(node).to_owned(),
            labels: node["metadata"]["labels"].clone(),
            taints: node["spec"]["taints"].items().to_vec(),
            ready: has_condition(node, "Ready"),
            alive: report.is_some(),
            has_way_out: report.is_some_and(|report| report.has_way_out),
        }
    };
    store.list(NODES).map(host).collect()
}

impl Host {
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
        self.alive && (self.ready || spec["hostNetwork"] == true)
    }
}

/// Whether the scheduler would put a pod with this spec on an empty Node like `node`.
pub(crate) fn would_take(node: &Value, spec: &Value) -> bool {
    let (labels, taints) = (
        node["metadata"]["labels"].clone(),
        node["spec"]["taints"].items().to_vec(),
    );
    Host {
        name: String::new(),
        labels,
        taints,
        ready: true,
        alive: true,
        has_way_out: true,
    }
    .accepts(spec)
}

/// Host ports are all that a node here can run out of.
fn is_port_taken(store: &Store, node: &str, pod: &Value) -> bool {
    let port = |pod: &Value| pod["spec"]["containers"][0]["ports"][0]["hostPort"].as_u64();
    port(pod).is_some_and(|own| {
        store
            .list("Pod")
            .any(|it| node_of(it) == node && port(it) == Some(own))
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
pub(super) fn run(store: &mut Store, hosts: &[Host]) {
    for mut pod in store.copies("Pod") {
        if node_of(&pod).is_empty() {
            let load = |host: &&Host| {
                store
                    .list("Pod")
                    .filter(|other| node_of(other) == host.name)
                    .count()
            };
            if let Some(host) = hosts
                .iter()
                .filter(|host| {
                    host.accepts(&pod["spec"]) && !is_port_taken(store, &host.name, &pod)
                })
                .min_by_key(load)
            {
                pod.set(&["spec", "nodeName"], host.name.as_str());
            }
        }
        let host = hosts.iter().find(|host| host.name == node_of(&pod));
        let orphaned = host.is_none() && !node_of(&pod).is_empty();
        if orphaned || (is_terminating(&pod) && host.is_none_or(|host| host.alive)) {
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
    open || store
        .list("Pod")
        .any(|pod| node_of(pod) == name && !stays(pod))
}
