//! Deployments and DaemonSets. A changed template replaces all pods at once.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::pods::{self, Host};
use super::store::{
    Tag, has_condition, is_owned_by, name_of, namespace_of, owner_reference, uid_of,
};
use super::{Memory, PendingChanges, SYSTEM, Store};
use crate::machines::text::{JsonExt, random_uuid, short_digest};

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

/// Where a DaemonSet's pods belong.
#[derive(Debug, Default)]
pub(super) struct Spread {
    template: Value,
    hosts: BTreeSet<String>,
}

pub(super) fn run(store: &mut Store, memory: &mut Memory, pending_changes: &PendingChanges) {
    let changed = store.table.changed_tags(pending_changes.since);
    let stirred = |store: &Store, kind, by_hosts: bool| {
        let edited = BTreeSet::from_iter(store.changed(kind, pending_changes.since));
        let is_stirred = |it: &&Value| {
            by_hosts
                || edited.contains(&(namespace_of(it), name_of(it)))
                || changed.contains(&Tag::Owned(uid_of(it)))
        };
        Vec::from_iter(store.list(kind).filter(is_stirred).cloned())
    };
    for deployment in stirred(store, "Deployment", false) {
        scale(store, deployment);
    }

    let sets = BTreeSet::from_iter(store.list("DaemonSet").map(uid_of));
    memory.spreads.retain(|uid, _| sets.contains(uid));
    for set in stirred(store, "DaemonSet", !pending_changes.hosts.is_empty()) {
        let known = memory.spreads.entry(uid_of(&set)).or_default();
        spread(store, set, known, &memory.hosts, &pending_changes.nodes);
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
    let current = current_pods(store, &deployment, &Tag::Owned(uid_of(&deployment)));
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

/// Of the hosts, only those that have `changed`, or whose pods have, can be other than `known`.
fn spread(
    store: &mut Store,
    mut set: Value,
    known: &mut Spread,
    hosts: &BTreeMap<String, Host>,
    changed: &BTreeSet<String>,
) {
    let (template, mut names) = (&set["spec"]["template"], BTreeSet::from_iter(changed));
    if known.template != *template {
        known.template = template.clone();
        names.extend(hosts.keys());
    }
    for name in names {
        let current = current_pods(store, &set, &Tag::On(name.clone()));
        if !(hosts.get(name)).is_some_and(|host| host.accepts_daemon(&template["spec"])) {
            known.hosts.remove(name);
            continue;
        }
        known.hosts.insert(name.clone());
        if current.is_empty() {
            let mut pod = pod(&set, "DaemonSet");
            pod.set(&["spec", "nodeName"], name.as_str());
            store.put(pod);
        }
    }
    let (wanted, ready) = (&known.hosts, store.table.count(&Tag::Serving(uid_of(&set))));
    let status = json!({
        "observedGeneration": set["metadata"]["generation"], "desiredNumberScheduled": wanted.len(),
        "currentNumberScheduled": wanted.len(), "updatedNumberScheduled": wanted.len(),
        "numberReady": ready, "numberAvailable": ready, "numberMisscheduled": 0,
    });
    set.set(&["status"], status);
    store.put(set);
}

/// The owner's pods of its present template, `among` those with a tag. Those of an earlier one are terminated.
fn current_pods(store: &mut Store, owner: &Value, among: &Tag) -> Vec<Value> {
    let template = template_digest(owner);
    let live = store
        .tagged(among)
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
