//! The parts of Kubernetes objects that we read.

use std::collections::BTreeMap;
use std::net::IpAddr;

use keelwright_planner::Readiness;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Error, Result};

#[derive(Deserialize)]
pub(crate) struct List<T> {
    pub(crate) items: Option<Vec<T>>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Metadata {
    pub(crate) name: String,
    pub(crate) namespace: String,
    pub(crate) uid: String,
    pub(crate) resource_version: String,
    pub(crate) generation: u64,
    pub(crate) labels: BTreeMap<String, String>,
    pub(crate) annotations: BTreeMap<String, String>,
    pub(crate) owner_references: Vec<Owner>,
    pub(crate) creation_timestamp: Option<String>,
    pub(crate) deletion_timestamp: Option<String>,
}

impl Metadata {
    pub(super) fn qualified_name(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }
}

#[derive(Debug, Clone, Deserialize)]
pub(crate) struct Owner {
    pub(crate) kind: String,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Condition {
    #[serde(rename = "type")]
    pub(crate) kind: String,
    pub(crate) status: String,
    pub(crate) reason: String,
    pub(crate) message: String,
}

/// The condition of that type, if it is true.
pub(crate) fn met<'a>(conditions: &'a [Condition], kind: &str) -> Option<&'a Condition> {
    conditions
        .iter()
        .find(|condition| condition.kind == kind && condition.status == "True")
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct NodeObject {
    pub(crate) metadata: Metadata,
    pub(crate) spec: NodeSpec,
    pub(crate) status: NodeStatus,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct NodeSpec {
    #[serde(rename = "providerID")]
    pub(crate) provider_id: String,
    pub(crate) unschedulable: bool,
    pub(crate) taints: Vec<Taint>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Taint {
    pub(crate) key: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(crate) value: String,
    pub(crate) effect: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) time_added: Option<String>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct NodeStatus {
    pub(crate) conditions: Vec<Condition>,
    pub(crate) node_info: NodeInfo,
    addresses: Vec<NodeAddress>,
}

#[derive(Debug, Clone, Deserialize)]
struct NodeAddress {
    #[serde(rename = "type")]
    kind: String,
    address: String,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct NodeInfo {
    pub(crate) kubelet_version: String,
    pub(crate) os_image: Option<String>,
    pub(crate) kernel_version: Option<String>,
}

impl NodeObject {
    pub(crate) fn is_ready(&self) -> bool {
        met(&self.status.conditions, "Ready").is_some()
    }

    pub(crate) fn readiness(&self) -> Readiness {
        let ready = self.status.conditions.iter().find(|it| it.kind == "Ready");
        match ready.map(|it| it.status.as_str()) {
            Some("True") => Readiness::Ready,
            Some("Unknown") => Readiness::Silent,
            _ => Readiness::NotReady,
        }
    }

    pub(crate) fn internal_address(&self) -> Option<IpAddr> {
        let mut internal = (self.status.addresses.iter()).filter(|it| it.kind == "InternalIP");
        internal.find_map(|it| it.address.parse().ok())
    }

    /// Whether the cloud controller has yet to take it on.
    pub(crate) fn is_uninitialized(&self) -> bool {
        self.spec
            .taints
            .iter()
            .any(|taint| taint.key == UNINITIALIZED)
    }

    /// Why the node cannot take pods yet, if it cannot.
    pub(crate) fn not_ready_reason(&self) -> Option<String> {
        let name = &self.metadata.name;
        if !self.is_ready() {
            let ready = self
                .status
                .conditions
                .iter()
                .find(|condition| condition.kind == "Ready");
            return Some(format!(
                "{name} is not Ready ({})",
                ready.map_or("no status yet", |ready| &ready.message)
            ));
        }
        self.is_uninitialized()
            .then(|| format!("{name} waits for the cloud controller"))
    }
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Pod {
    pub(crate) metadata: Metadata,
    pub(crate) spec: PodSpec,
    pub(crate) status: PodStatus,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct PodSpec {
    pub(crate) volumes: Vec<Value>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct PodStatus {
    pub(crate) phase: String,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Job {
    pub(crate) metadata: Metadata,
    pub(crate) status: JobStatus,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct JobStatus {
    pub(crate) conditions: Vec<Condition>,
}

pub(crate) const NODES: &str = "/api/v1/nodes";
/// The taint by which a cloud controller knows the Nodes that it has yet to take on.
pub(crate) const UNINITIALIZED: &str = "node.cloudprovider.kubernetes.io/uninitialized";

pub(crate) fn node_path(name: &str) -> String {
    format!("{NODES}/{name}")
}

/// Where the API keeps an object, from its own `apiVersion`, `kind` and `metadata`.
pub(crate) fn object_path(object: &Value) -> Result<String> {
    let text = |pointer| object.pointer(pointer).and_then(Value::as_str);
    let (Some(version), Some(kind), Some(name)) =
        (text("/apiVersion"), text("/kind"), text("/metadata/name"))
    else {
        return Err(Error::unexpected(
            "a Kubernetes object",
            "it lacks an apiVersion, kind or name",
        ));
    };
    let root = if version.contains('/') { "apis" } else { "api" };
    let scope = text("/metadata/namespace")
        .map(|namespace| format!("/namespaces/{namespace}"))
        .unwrap_or_default();
    Ok(format!("/{root}/{version}{scope}/{}/{name}", plural(kind)))
}

fn plural(kind: &str) -> String {
    let kind = kind.to_lowercase();
    match kind.strip_suffix('y') {
        Some(stem) => format!("{stem}ies"),
        None if kind.ends_with('s') => format!("{kind}es"),
        None => format!("{kind}s"),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn paths_follow_group_scope_and_plural() {
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a", "namespace": "b"}});
        assert_eq!(
            object_path(&secret).unwrap(),
            "/api/v1/namespaces/b/secrets/a"
        );
        let class = json!({"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": "a"}});
        assert_eq!(
            object_path(&class).unwrap(),
            "/apis/storage.k8s.io/v1/storageclasses/a"
        );
        assert_eq!(plural("NetworkPolicy"), "networkpolicies");
        assert!(object_path(&json!({"kind": "Secret"})).is_err());
    }
}
