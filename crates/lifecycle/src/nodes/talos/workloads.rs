//! kube-proxy, CoreDNS and flannel, which Talos creates and never updates.

use keelwright_planner::{Drift, Effect};
use serde_json::Value;

use super::node::Node;
use crate::Result;
use crate::kube::object_path;

/// Talos's ids for them. Users' own manifests may since have been taken over by other tools.
const BUILT_IN: [&str; 3] = ["05-flannel", "10-kube-proxy", "11-core-dns"];

/// A workload that runs other images or settings than its control plane would give it today.
pub(super) struct Outdated {
    pub drift: Drift,
    /// The workload, and the roles and settings that belong to its version.
    pub objects: Vec<Value>,
}

pub(super) async fn outdated(via: Node<'_>) -> Result<Vec<Outdated>> {
    let kube = via.cx.kube(via.machine)?;
    let mut found = Vec::new();
    for objects in via.client().await?.manifests(&BUILT_IN).await? {
        let Some((name, wanted)) = objects
            .iter()
            .find_map(|object| Some((workload_name(object)?, object)))
        else {
            continue;
        };
        let Some(running) = kube.get::<Value>(&object_path(wanted)?).await? else {
            continue;
        };
        let (from, to) = (images(&running), images(wanted));
        if from != to || settings(&running) != settings(wanted) {
            let drift = Drift::new(name, Effect::Live);
            let drift = if from == to {
                drift
            } else {
                drift.with_values(from, to)
            };
            found.push(Outdated { drift, objects });
        }
    }
    Ok(found)
}

pub(super) async fn update(via: Node<'_>) -> Result<()> {
    let kube = via.cx.kube(via.machine)?;
    for Outdated { mut objects, .. } in outdated(via).await? {
        // The workload goes last: it is what tells a rerun that the rest is done.
        objects.sort_by_key(|object| workload_name(object).is_some());
        for object in &objects {
            kube.apply(object).await?;
        }
    }
    Ok(())
}

fn workload_name(object: &Value) -> Option<&str> {
    let is_workload = object["kind"] == "DaemonSet" || object["kind"] == "Deployment";
    object["metadata"]["name"].as_str().filter(|_| is_workload)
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

/// The command lines, and the ConfigMaps that are mounted: Talos names those after their content.
fn settings(workload: &Value) -> Vec<&Value> {
    let pod = &workload["spec"]["template"]["spec"];
    let items = |key: &str| pod[key].as_array().into_iter().flatten();
    let commands = items("containers").flat_map(|it| [&it["command"], &it["args"]]);
    let maps = items("volumes").map(|it| &it["configMap"]["name"]);
    commands.chain(maps).filter(|it| !it.is_null()).collect()
}
