//! `proxy`, `registryAuth` and `trustedAuthorities` in a machine configuration.

use keelwright_model::Role;
use serde_json::{Map, Value, json};

use super::document::{Document, without_nulls};
use crate::{Inputs, Result, outbound};

/// Talos's API server does not see the machine's own bundle.
const FOR_THE_API_SERVER: &str = "/var/keelwright/authorities";

/// A part of the main document.
pub(super) fn settings(inputs: Inputs<'_>, role: Role) -> Result<Value> {
    let proxy = outbound::proxy_variables(inputs.cluster, inputs.lock).into_iter();
    let proxy = Map::from_iter(proxy.map(|(name, value)| (name.to_lowercase(), value.into())));
    let logins = outbound::registry_logins(inputs)?;
    let mut settings = json!({});
    let mut add = |part: Value| json_patch::merge(&mut settings, &part);
    if !logins.is_empty() {
        add(json!({"machine": {"registries": {"config": logins}}}));
    }
    if !proxy.is_empty() {
        add(json!({"machine": {"env": proxy}}));
    }
    if role == Role::ControlPlane && !proxy.is_empty() {
        add(json!({"cluster": {"apiServer": {"env": proxy}}}));
    }
    let signs_in = role == Role::ControlPlane && inputs.cluster.api().oidc.is_some();
    let authorities = outbound::authorities(inputs.cluster, inputs.attachments)?;
    if let Some(pem) = authorities.filter(|_| signs_in) {
        let folder = FOR_THE_API_SERVER;
        add(json!({
            "machine": {"files": [{"path": format!("{folder}/ca.crt"), "op": "create", "permissions": 0o644, "content": pem}]},
            "cluster": {"apiServer": {
                "env": {"SSL_CERT_DIR": format!("/etc/ssl/certs:{folder}")},
                "extraVolumes": [{"hostPath": folder, "mountPath": folder, "readonly": true}],
            }},
        }));
    }
    Ok(without_nulls(settings))
}

pub(super) fn documents(inputs: Inputs<'_>) -> Result<Vec<Document>> {
    let authorities = outbound::authorities(inputs.cluster, inputs.attachments)?;
    let body = authorities.map(|pem| json!({"name": "keelwright", "certificates": pem}));
    Ok(Vec::from_iter(
        body.map(|it| Document::extra("TrustedRootsConfig", it)),
    ))
}
