//! Whether the pods of a workload have started, and having them replaced.

use serde::Deserialize;

use super::{Condition, Kube, Metadata, met};
use crate::Result;

const KINDS: [&str; 3] = ["deployments", "statefulsets", "daemonsets"];

/// A Deployment, a StatefulSet or a DaemonSet.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Workload {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    replicas: Option<usize>,
    paused: bool,
    update_strategy: Strategy,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Strategy {
    r#type: String,
    rolling_update: Rolling,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Rolling {
    partition: usize,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    observed_generation: u64,
    desired_number_scheduled: Option<usize>,
    replicas: usize,
    #[serde(alias = "updatedNumberScheduled")]
    updated_replicas: usize,
    #[serde(alias = "numberAvailable")]
    available_replicas: usize,
    conditions: Vec<Condition>,
}

impl Kube<'_> {
    /// Every workload of the cluster, by its path.
    pub(crate) async fn workloads(&self) -> Result<std::collections::BTreeMap<String, Workload>> {
        let mut found = std::collections::BTreeMap::new();
        for kind in KINDS {
            for workload in self
                .list::<Workload>(&format!("/apis/apps/v1/{kind}"), &[])
                .await?
            {
                let Metadata {
                    namespace, name, ..
                } = &workload.metadata;
                found.insert(
                    format!("/apis/apps/v1/namespaces/{namespace}/{kind}/{name}"),
                    workload,
                );
            }
        }
        Ok(found)
    }

    pub(crate) async fn workloads_of(
        &self,
        release: &str,
        namespace: &str,
    ) -> Result<Vec<Workload>> {
        let mut found = Vec::new();
        for kind in KINDS {
            // A chart may put its objects into any namespace.
            let selector = [("labelSelector", "app.kubernetes.io/managed-by=Helm")];
            found.extend(
                self.list(&format!("/apis/apps/v1/{kind}"), &selector)
                    .await?,
            );
        }
        found.retain(|it: &Workload| {
            let says = |key| it.metadata.annotations.get(key).map(String::as_str);
            says("meta.helm.sh/release-name") == Some(release)
                && says("meta.helm.sh/release-namespace") == Some(namespace)
        });
        Ok(found)
    }
}

impl Workload {
    /// What it is still waiting for. A DaemonSet is excused on the nodes that are down.
    pub(crate) fn lack(&self, nodes_down: usize) -> Option<String> {
        let (spec, status) = (&self.spec, &self.status);
        // Its owner rolls it by hand, and may have to start it by hand too.
        if spec.paused || spec.update_strategy.r#type == "OnDelete" {
            return None;
        }
        let wanted = match status.desired_number_scheduled {
            Some(nodes) => nodes.saturating_sub(nodes_down),
            None => spec.replicas.unwrap_or(1),
        };
        let held_back = spec.update_strategy.rolling_update.partition;
        let (renewed, ready) = (status.updated_replicas, status.available_replicas);
        // A small cluster may have no room for a second replica, which the chart can do without.
        let has_enough = ready > 0 && met(&status.conditions, "Available").is_some();
        let is_done = self.is_observed()
            && renewed.saturating_add(held_back) >= wanted.max(status.replicas)
            && (ready >= wanted || has_enough);
        (!is_done).then(|| {
            let name = self.metadata.qualified_name();
            format!("of {wanted} pods of {name}, {renewed} are up to date and {ready} ready")
        })
    }

    /// Whether it has passed its own deadline.
    pub(crate) fn has_exceeded_deadline(&self) -> bool {
        let mut conditions = self.status.conditions.iter();
        self.is_observed() && conditions.any(|it| it.reason == "ProgressDeadlineExceeded")
    }

    fn is_observed(&self) -> bool {
        self.status.observed_generation >= self.metadata.generation
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn is_done(spec: Value, mut status: Value, nodes_down: usize) -> bool {
        status["observedGeneration"] = json!(2);
        let workload = json!({"metadata": {"generation": 2}, "spec": spec, "status": status});
        let workload: Workload = serde_json::from_value(workload).unwrap();
        workload.lack(nodes_down).is_none()
    }

    #[test]
    fn ready_pods_of_the_old_template_do_not_count() {
        let available = json!([{"type": "Available", "status": "True"}]);
        let status = |all| json!({"replicas": all, "updatedReplicas": 1, "availableReplicas": 1, "conditions": available});
        assert!(!is_done(json!({"replicas": 1}), status(2), 0));
        assert!(is_done(json!({"replicas": 1}), status(1), 0));
    }

    #[test]
    fn a_deployment_needs_what_it_calls_available() {
        let status = |is| json!({"replicas": 2, "updatedReplicas": 2, "availableReplicas": 1, "conditions": [{"type": "Available", "status": is}]});
        assert!(is_done(json!({"replicas": 2}), status("True"), 0));
        assert!(!is_done(json!({"replicas": 2}), status("False"), 0));
    }

    #[test]
    fn a_daemon_set_is_excused_where_nodes_are_down() {
        let status =
            json!({"desiredNumberScheduled": 3, "updatedNumberScheduled": 3, "numberAvailable": 2});
        assert!(!is_done(json!({}), status.clone(), 0));
        assert!(is_done(json!({}), status, 1));
    }

    #[test]
    fn what_is_rolled_by_hand_is_not_awaited() {
        let spec = |kind| json!({"replicas": 1, "updateStrategy": {"type": kind}});
        assert!(is_done(spec("OnDelete"), json!({}), 0));
        assert!(!is_done(spec("RollingUpdate"), json!({}), 0));
    }
}
