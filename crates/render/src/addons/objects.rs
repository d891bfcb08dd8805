//! Small Kubernetes objects.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Map, Value, json};
use std::collections::BTreeMap;

use crate::{Result, digest};

pub(crate) const SYSTEM_NAMESPACE: &str = "kube-system";

pub(super) fn labels() -> Value {
    json!({"app.kubernetes.io/managed-by": "keelwright"})
}

/// A namespaced object with no content yet.
pub(super) fn head(api_version: &str, kind: &str, namespace: &str, name: &str) -> Value {
    json!({
        "apiVersion": api_version,
        "kind": kind,
        "metadata": {"name": name, "namespace": namespace, "labels": labels()},
    })
}

/// Uses `data`, because server-side apply does not track `stringData`.
pub(crate) fn secret(namespace: &str, name: &str, entries: &[(&str, &str)]) -> Value {
    let encoded = entries
        .iter()
        .map(|(key, text)| ((*key).to_owned(), STANDARD.encode(text).into()));
    let mut secret = head("v1", "Secret", namespace, name);
    secret["type"] = json!("Opaque");
    secret["data"] = Value::Object(encoded.collect::<Map<_, _>>());
    secret
}

/// It has no label of ours, since the namespace may be anyone's.
pub(super) fn namespace(name: &str, labels: &BTreeMap<String, String>) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})
}

/// A Deployment's strategy for a pod that holds a port of its host: the old one goes first, since
/// the new one may have no other node.
pub(super) fn stop_before_starting() -> Value {
    json!({"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}})
}

/// Pod annotations that change with a Secret, because the drivers read theirs only when they start.
pub(super) fn restart_with(secret: &Value) -> Result<Value> {
    Ok(json!({"keelwright/credentials": digest::of(secret)?}))
}
