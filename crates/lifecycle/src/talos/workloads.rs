//! kube-proxy, CoreDNS and flannel, which Talos creates and never updates.

use serde_json::Value;

use super::node::Node;
use crate::Result;
use crate::distribution::{Drift, Effect};
use crate::kube::object_path;

/// Users' own manifests are in the same list, and may since have been taken over by other tools.
const BUILT_IN: [(&str, &str); 3] = [
    ("DaemonSet", "kube-proxy"),
    ("Deployment", "coredns"),
    ("DaemonSet", "kube-flannel"),
];

/// A workload that runs other images than its control plane would give it today.
pub(super) struct Outdated {
    pub drift: Drift,
    /// The workload, and the roles and settings that belong to its version.
    pub objects: Vec<Value>,
}

pub(super) async fn outdated(via: Node<'_>) -> Result<Vec<Outdated>> {
    let kube = via.cx.kube(via.machine)?;
    let mut found = Vec::new();
    for objects in via.client().await?.manifests().await? {
        let Some((name, wanted)) = objects
            .iter()
            .find_map(|object| Some((built_in_name(object)?, object)))
        else {
            continue;
        };
        let Some(running) = kube.get::<Value>(&object_path(wanted)?).await? else {
            continue;
        };
        let (from, to) = (images(&running), images(wanted));
        if from != to {
            found.push(Outdated {
                drift: Drift::new(name, Effect::Live).with_values(from, to),
                objects,
            });
        }
    }
    Ok(found)
}

pub(super) async fn update(via: Node<'_>) -> Result<()> {
    let kube = via.cx.kube(via.machine)?;
    for Outdated { mut objects, .. } in outdated(via).await? {
        // The workload goes last: it is what tells a rerun that the rest is done.
        objects.sort_by_key(|object| built_in_name(object).is_some());
        for object in &objects {
            kube.apply(object).await?;
        }
    }
    Ok(())
}

fn built_in_name(object: &Value) -> Option<&'static str> {
    let metadata = &object["metadata"];
    let is_it = |(kind, name): &(&str, &str)| object["kind"] == *kind && metadata["name"] == *name;
    BUILT_IN
        .into_iter()
        .find(is_it)
        .filter(|_| metadata["namespace"] == "kube-system")
        .map(|(_, name)| name)
}

fn images(workload: &Value) -> String {
    let containers = workload
        .pointer("/spec/template/spec/containers")
        .and_then(Value::as_array);
    let images: Vec<&str> = containers
        .into_iter()
        .flatten()
        .filter_map(|it| it["image"].as_str())
        .collect();
    images.join(", ")
}
