//! What a node joins with.

use keelwright_model::Node;
use keelwright_pki::{BootstrapToken, Secret};
use serde::Serialize;
use serde_json::{Value, json};

use super::JOIN_CONFIG;
use super::config::{API_VERSION, LocalEndpoint, Registration};
use crate::addons::objects;
use crate::{Inputs, NodeFile, Result, yaml};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct JoinConfiguration<'a> {
    api_version: &'a str,
    kind: &'a str,
    discovery: Discovery,
    node_registration: Registration<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    control_plane: Option<ControlPlane>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
enum Discovery {
    #[serde(rename_all = "camelCase")]
    BootstrapToken {
        api_server_endpoint: String,
        token: Secret,
        ca_cert_hashes: [String; 1],
    },
}

#[derive(Serialize)]
struct ControlPlane {
    #[serde(rename = "localAPIEndpoint")]
    local_api_endpoint: LocalEndpoint,
}

/// A node's [`JOIN_CONFIG`]. Its token works only while the cluster holds the [`token_secret`].
pub fn join_config(inputs: Inputs<'_>, node: &Node) -> Result<NodeFile> {
    inputs.checked()?;
    let local_api_endpoint = node
        .is_control_plane()
        .then(|| LocalEndpoint::of(inputs, node))
        .transpose()?;
    let config = JoinConfiguration {
        api_version: API_VERSION,
        kind: "JoinConfiguration",
        discovery: Discovery::BootstrapToken {
            api_server_endpoint: super::endpoint(inputs)?,
            token: token(inputs, node).joined(),
            ca_cert_hashes: [inputs.secrets.kubernetes_ca()?.public_key_pin()],
        },
        node_registration: Registration::of(inputs, node),
        control_plane: local_api_endpoint
            .map(|local_api_endpoint| ControlPlane { local_api_endpoint }),
    };
    Ok(NodeFile::private(JOIN_CONFIG, yaml::document(&config)?))
}

/// The Secret that makes a node's token valid until `expiry`, an RFC 3339 time.
pub fn token_secret(inputs: Inputs<'_>, node: &Node, expiry: &str) -> Result<Value> {
    inputs.checked()?;
    Ok(secret(&token(inputs, node), Some(expiry)))
}

/// The lasting one for autoscaled nodes. Its name stays, so that a new token takes the old one's place.
pub(crate) fn autoscaled_token_secret(inputs: Inputs<'_>) -> Value {
    secret(&inputs.secrets.autoscaled_join_token(), None)
}

fn secret(token: &BootstrapToken, expiry: Option<&str>) -> Value {
    let mut entries = vec![
        ("token-id", token.id.as_str()),
        ("token-secret", token.secret.expose()),
        ("usage-bootstrap-authentication", "true"),
        ("usage-bootstrap-signing", "true"),
        (
            "auth-extra-groups",
            "system:bootstrappers:kubeadm:default-node-token",
        ),
    ];
    entries.extend(expiry.map(|it| ("expiration", it)));
    let mut secret = objects::secret(
        objects::SYSTEM_NAMESPACE,
        &format!("bootstrap-token-{}", token.id),
        &entries,
    );
    secret["type"] = json!("bootstrap.kubernetes.io/token");
    secret
}

fn token(inputs: Inputs<'_>, node: &Node) -> BootstrapToken {
    if node.is_template {
        return inputs.secrets.autoscaled_join_token();
    }
    inputs
        .secrets
        .join_token(&node.name, inputs.lock.generation(&node.name))
}
