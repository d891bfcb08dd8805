//! Emptying a node through evictions, so that disruption budgets hold.

use serde_json::Value;
use serde_json::json;

use super::{Kube, NodeObject, Pod, node_path};
use crate::wait::{Poll, Waiter};
use crate::{Error, Result};

/// Tells our cordon from an operator's, so that a later run lifts ours and only ours.
const CORDONED: &str = "keelwright.dev/cordoned";
const MIRROR_POD: &str = "kubernetes.io/config.mirror";

impl NodeObject {
    pub(crate) fn is_cordoned_by_us(&self) -> bool {
        self.metadata.annotations.contains_key(CORDONED)
    }
}

impl Kube<'_> {
    /// Cordons a node and waits until its pods have left. A node that is unknown is drained already.
    pub(crate) async fn drain(&self, waiter: &Waiter, node: &str) -> Result<()> {
        let what = format!("the pods to leave {node}; its machine is untouched");
        waiter
            .until(&what, waiter.drain_limit, || self.evict_all(node))
            .await
    }

    /// Waits until a drained node's drivers have detached the volumes of the pods that have left.
    /// A cloud that is told to stop or delete the machine meanwhile may refuse, or strand them.
    pub(crate) async fn await_detachment(&self, waiter: &Waiter, node: &str) -> Result<()> {
        let look = || async {
            let left = self.idle_attachments(node).await?;
            Ok(match left.is_empty() {
                true => Poll::Done(()),
                false => Poll::Pending(left.join(", ")),
            })
        };
        let what = format!("volumes to be detached from {node}");
        waiter.until(&what, waiter.drain_limit, look).await
    }

    async fn idle_attachments(&self, node: &str) -> Result<Vec<String>> {
        let all: Vec<Value> = self
            .list("/apis/storage.k8s.io/v1/volumeattachments", &[])
            .await?;
        let own = all.iter().filter(|it| it["spec"]["nodeName"] == node);
        let volumes = own.filter_map(|it| it["spec"]["source"]["persistentVolumeName"].as_str());
        let mut volumes: Vec<_> = volumes.map(str::to_owned).collect();
        // Nothing is detached from a dead node while its Node is there.
        if volumes.is_empty() || !self.node(node).await?.is_some_and(|it| it.is_ready()) {
            return Ok(Vec::new());
        }
        for pod in self.pods_on(node).await? {
            let claims = pod.spec.volumes.iter();
            for claim in claims.filter_map(|it| it["persistentVolumeClaim"]["claimName"].as_str()) {
                let namespace = &pod.metadata.namespace;
                let path = format!("/api/v1/namespaces/{namespace}/persistentvolumeclaims/{claim}");
                let claim: Value = self.get(&path).await?.unwrap_or_default();
                volumes.retain(|volume| claim["spec"]["volumeName"] != *volume);
            }
        }
        Ok(volumes)
    }

    /// Keeps new pods off a node, and returns it as it was, if it is known.
    pub(crate) async fn cordon(&self, name: &str) -> Result<Option<NodeObject>> {
        let node = self.node(name).await?;
        if node.as_ref().is_some_and(|node| !node.spec.unschedulable) {
            self.set_cordon(name, Some(true)).await?;
        }
        Ok(node)
    }

    /// Lifts a cordon of ours.
    pub(crate) async fn uncordon(&self, name: &str) -> Result<()> {
        if (self.node(name).await?).is_some_and(|node| node.is_cordoned_by_us()) {
            self.set_cordon(name, None).await
        } else {
            Ok(())
        }
    }

    async fn set_cordon(&self, node: &str, cordon: Option<bool>) -> Result<()> {
        let mark = cordon.map(|cordon| cordon.to_string());
        let patch = json!({"metadata": {"annotations": {CORDONED: mark}}, "spec": {"unschedulable": cordon}});
        self.merge(&node_path(node), &patch).await
    }

    /// The pods that a drain would evict for good, as `NAMESPACE/NAME`.
    pub(crate) async fn bare_pods(&self, node: &str) -> Result<Vec<String>> {
        let pods = self.pods_on(node).await?.into_iter();
        let bare =
            pods.filter(|it| it.metadata.owner_references.is_empty() && must_leave(it, false));
        Ok(bare.map(|pod| pod.metadata.qualified_name()).collect())
    }

    async fn pods_on(&self, node: &str) -> Result<Vec<Pod>> {
        let on_node = format!("spec.nodeName={node}");
        self.list("/api/v1/pods", &[("fieldSelector", &on_node)])
            .await
    }

    async fn evict_all(&self, name: &str) -> Result<Poll<()>> {
        let Some(node) = self.cordon(name).await? else {
            return Ok(Poll::Done(()));
        };
        let pods = self.pods_on(name).await?;
        let mut remaining = Vec::new();
        for pod in pods.iter().filter(|pod| must_leave(pod, node.is_ready())) {
            let state = self.evict(pod).await?;
            remaining.push(format!("pod {} {state}", pod.metadata.qualified_name()));
        }
        Ok(if remaining.is_empty() {
            Poll::Done(())
        } else {
            Poll::Pending(remaining.join("; "))
        })
    }

    async fn evict(&self, pod: &Pod) -> Result<String> {
        let (namespace, name) = (&pod.metadata.namespace, &pod.metadata.name);
        if pod.metadata.deletion_timestamp.is_none() {
            let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name, "namespace": namespace}});
            match self
                .post(
                    &format!("/api/v1/namespaces/{namespace}/pods/{name}/eviction"),
                    &eviction,
                )
                .await
            {
                Ok(()) | Err(Error::Kubernetes { status: 404, .. }) => {}
                Err(Error::Kubernetes {
                    status: 429 | 500,
                    message,
                    ..
                }) => return Ok(format!("is blocked: {message}")),
                Err(error) => return Err(error),
            }
        }
        Ok("is terminating".into())
    }
}

fn must_leave(pod: &Pod, node_is_ready: bool) -> bool {
    let metadata = &pod.metadata;
    let belongs_to_the_node = metadata.annotations.contains_key(MIRROR_POD)
        || metadata
            .owner_references
            .iter()
            .any(|owner| owner.kind == "DaemonSet");
    // An evicted pod ends before its kubelet has let go of its volumes, and deleted it.
    let finished = matches!(pod.status.phase.as_str(), "Succeeded" | "Failed")
        && metadata.deletion_timestamp.is_none();
    // A dead kubelet never confirms that an evicted pod has ended.
    let abandoned = metadata.deletion_timestamp.is_some() && !node_is_ready;
    !(belongs_to_the_node || finished || abandoned)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pod(value: serde_json::Value) -> Pod {
        serde_json::from_value(value).unwrap()
    }

    #[test]
    fn pods_of_the_node_itself_and_finished_ones_stay() {
        assert!(must_leave(
            &pod(json!({"metadata": {"ownerReferences": [{"kind": "ReplicaSet"}]}})),
            true
        ));
        assert!(!must_leave(
            &pod(json!({"metadata": {"ownerReferences": [{"kind": "DaemonSet"}]}})),
            true
        ));
        assert!(!must_leave(
            &pod(json!({"metadata": {"annotations": {MIRROR_POD: "x"}}})),
            true
        ));
        assert!(!must_leave(
            &pod(json!({"status": {"phase": "Succeeded"}})),
            true
        ));
    }

    #[test]
    fn a_terminating_pod_is_awaited_only_on_a_live_node() {
        let terminating = pod(
            json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}, "status": {"phase": "Succeeded"}}),
        );
        assert!(must_leave(&terminating, true));
        assert!(!must_leave(&terminating, false));
    }
}
