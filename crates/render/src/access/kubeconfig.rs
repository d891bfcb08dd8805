use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use keelwright_pki::CertifiedKey;
use serde_json::json;

use crate::{Inputs, Result, yaml};

/// A kubeconfig for the API at the URL `server`, which is usually
/// [`Endpoints::operator_url`](crate::Endpoints::operator_url). It holds the administrator's key.
///
/// Every name in it holds the cluster's, so that it can be merged with others.
pub fn kubeconfig(inputs: Inputs<'_>, server: &str, admin: &CertifiedKey) -> Result<String> {
    let cluster = inputs.cluster.name();
    let user = format!("admin@{cluster}");
    let authority = STANDARD.encode(inputs.secrets.kubernetes_ca()?.pem());
    yaml::document(&json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": cluster,
        "contexts": [{"name": cluster, "context": {"cluster": cluster, "user": user}}],
        "clusters": [{"name": cluster, "cluster": {"server": server, "certificate-authority-data": authority}}],
        "users": [{"name": user, "user": {
            "client-certificate-data": STANDARD.encode(admin.certificate.pem()),
            "client-key-data": STANDARD.encode(admin.key.expose_pem()),
        }}],
    }))
}
