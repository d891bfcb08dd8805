//! What a node joins with. The token stays out of the configuration, so that the configuration can
//! be rendered beforehand and the token can be short-lived.

use keelwright_model::Node;
use keelwright_pki::BootstrapToken;
use serde::Serialize;
use serde_json::{Value, json};

use super::config::{API_VERSION, LocalEndpoint, Registration};
use super::{DISCOVERY, JOIN_CONFIG};
use crate::access::token_kubeconfig;
use crate::endpoints::api_url;
use crate::{Endpoints, Inputs, NodeFile, Result, yaml};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct JoinConfiguration<'a> {
    api_version: &'a str,
    kind: &'a str,
    discovery: Value,
    node_registration: Registration<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    control_plane: Option<ControlPlane>,
}

#[derive(Serialize)]
struct ControlPlane {
    #[serde(rename = "localAPIEndpoint")]
    local_api_endpoint: LocalEndpoint,
}

/// A node's [`JOIN_CONFIG`].
pub fn join_config(inputs: Inputs<'_>, node: &Node) -> Result<NodeFile> {
    let local_api_endpoint = LocalEndpoint::of(inputs, node)?;
    let config = JoinConfiguration {
        api_version: API_VERSION,
        kind: "JoinConfiguration",
        discovery: json!({"file": {"kubeConfigPath": DISCOVERY}}),
        node_registration: Registration::of(inputs, node),
        control_plane: node
            .is_control_plane()
            .then_some(ControlPlane { local_api_endpoint }),
    };
    Ok(NodeFile::public(JOIN_CONFIG, yaml::document(&config)?))
}

/// The [`DISCOVERY`] file: the API's address, the authority to trust there, and the token.
pub fn discovery(inputs: Inputs<'_>, token: &BootstrapToken) -> Result<NodeFile> {
    let server = api_url(Endpoints::of(inputs.cluster, inputs.lock)?.nodes);
    Ok(NodeFile::private(
        DISCOVERY,
        token_kubeconfig(inputs, &server, token.joined().expose())?,
    ))
}

/// The Secret that makes a token valid until `expiry`, an RFC 3339 time.
pub fn token_secret(token: &BootstrapToken, expiry: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "type": "bootstrap.kubernetes.io/token",
        "metadata": {"name": format!("bootstrap-token-{}", token.id), "namespace": "kube-system"},
        "stringData": {
            "token-id": token.id,
            "token-secret": token.secret.expose(),
            "expiration": expiry,
            "usage-bootstrap-authentication": "true",
            "usage-bootstrap-signing": "true",
            "auth-extra-groups": "system:bootstrappers:kubeadm:default-node-token",
        },
    })
}
