//! Deployments and DaemonSets. A changed template replaces all pods at once.

use serde_json::{Value, json};

use super::pods::{self, Host};
use super::store::{has_condition, is_owned_by, name_of, namespace_of, owner_reference};
use super::{SYSTEM, Store};
use crate::machines::text::{Loose, random_uuid, short_digest};

const TEMPLATE_LABEL: &str = "pod-template-hash";
/// Keeps a mistyped replica count from exhausting memory.
const MOST_REPLICAS: u64 = 500;

pub(in crate::machines) fn daemon_set(namespace: &str, name: &str, image: &str) -> Value {
    let everywhere = json!({"hostNetwork": true, "tolerations": [{"operator": "Exists"}]});
    workload("DaemonSet", namespace, name, image, everywhere)
}

pub(super) fn deployment(namespace: &str, name: &str, image: &str) -> Value {
    let tolerations =
        json!([{"key": "node-role.kubernetes.io/control-plane", "operator": "Exists"}]);
    workload(
        "Deployment",
        namespace,
        name,
        image,
        json!({"tolerations": tolerations}),
    )
}

pub(in crate::machines) fn coredns(image: &str) -> Value {
    deployment(SYSTEM, "coredns", image)
}

fn workload(kind: &str, namespace: &str, name: &str, image: &str, mut pod: Value) -> Value {
    let labels = json!({"k8s-app": name});
    pod.set(&["containers"], json!([{"name": name, "image": image}]));
    json!({
        "apiVersion": "apps/v1", "kind": kind,
        "metadata": {"name": name, "namespace": namespace, "labels": labels},
        "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}},
    })
}

pub(super) fn run(store: &mut Store, hosts: &[Host]) {
    for deployment in store.copies("Deployment") {
        scale(store, deployment);
    }
    for set in store.copies("DaemonSet") {
        spread(store, set, hosts);
    }
}

fn scale(store: &mut Store, mut deployment: Value) {
    let wanted = usize::try_from(
        deployment["spec"]["replicas"]
            .as_u64()
            .unwrap_or(1)
            .min(MOST_REPLICAS),
    )
    .unwrap_or(1);
    let current = current_pods(store, &deployment);
    for surplus in current.iter().skip(wanted) {
        pods::terminate(store, surplus);
    }
    for _ in current.len()..wanted {
        store.put(pod(&deployment, "ReplicaSet"));
    }
    let ready = current
        .iter()
        .filter(|pod| has_condition(pod, "Ready"))
        .count();
    let status = json!({
        "observedGeneration": deployment["metadata"]["generation"], "replicas": wanted,
        "updatedReplicas": wanted, "readyReplicas": ready, "availableReplicas": ready,
    });
    deployment.set(&["status"], status);
    store.put(deployment);
}

fn spread(store: &mut Store, mut set: Value, hosts: &[Host]) {
    let current = current_pods(store, &set);
    let wanted: Vec<&Host> = hosts
        .iter()
        .filter(|host| host.accepts_daemon(&set["spec"]["template"]["spec"]))
        .collect();
    for host in wanted
        .iter()
        .filter(|host| !current.iter().any(|pod| pods::node_of(pod) == host.name))
    {
        let mut pod = pod(&set, "DaemonSet");
        pod.set(&["spec", "nodeName"], host.name.as_str());
        store.put(pod);
    }
    let ready = current
        .iter()
        .filter(|pod| has_condition(pod, "Ready"))
        .count();
    let status = json!({
        "observedGeneration": set["metadata"]["generation"], "desiredNumberScheduled": wanted.len(),
        "currentNumberScheduled": wanted.len(), "updatedNumberScheduled": wanted.len(),
        "numberReady": ready, "numberAvailable": ready, "numberMisscheduled": 0,
    });
    set.set(&["status"], status);
    store.put(set);
}

/// The owner's pods of its present template. Those of an earlier one are terminated.
fn current_pods(store: &mut Store, owner: &Value) -> Vec<Value> {
    let template = template_digest(owner);
    let live = store
        .list("Pod")
        .filter(|pod| is_owned_by(pod, owner) && !pods::is_terminating(pod));
    let (current, outdated): (Vec<Value>, Vec<Value>) = live
        .cloned()
        .partition(|pod| pod["metadata"]["labels"][TEMPLATE_LABEL] == template);
    for pod in &outdated {
        pods::terminate(store, pod);
    }
    current
}

fn template_digest(owner: &Value) -> String {
    short_digest(owner["spec"]["template"].to_string())
}

/// A Deployment's pods name a ReplicaSet as their owner, though none is stored.
fn pod(owner: &Value, owner_kind: &str) -> Value {
    let template = &owner["spec"]["template"];
    let mut references = owner_reference(owner);
    if let Some(reference) = references.get_mut(0) {
        reference.set(&["kind"], owner_kind);
    }
    let mut pod = json!({
        "apiVersion": "v1", "kind": "Pod", "spec": template["spec"],
        "metadata": {
            "name": format!("{}-{}", name_of(owner), short_digest(random_uuid())), "namespace": namespace_of(owner),
            "labels": template["metadata"]["labels"], "ownerReferences": references,
        },
    });
    pod.set(
        &["metadata", "labels", TEMPLATE_LABEL],
        template_digest(owner),
    );
    pod
}
