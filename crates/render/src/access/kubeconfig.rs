use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use keelwright_pki::CertifiedKey;
use serde_json::json;

use crate::{Endpoints, Inputs, Result, yaml};

/// A kubeconfig for the API at the URL `server`, which is usually
/// [`Endpoints::operator_url`](crate::Endpoints::operator_url). It holds the administrator's key.
///
/// If operators reach several control planes directly, each has a context too, for when one is down.
/// Every name in it holds the cluster's, so that it can be merged with others.
pub fn kubeconfig(inputs: Inputs<'_>, server: &str, admin: &CertifiedKey) -> Result<String> {
    inputs.checked()?;
    kubeconfig_of(inputs, server, None, admin)
}

/// The same for a user, whose contexts are named `USER@CLUSTER` so as not to displace the administrator's.
pub fn kubeconfig_of(
    inputs: Inputs<'_>,
    server: &str,
    user: Option<&str>,
    credential: &CertifiedKey,
) -> Result<String> {
    inputs.checked()?;
    let cluster = inputs.cluster.name();
    let prefix = user.map(|user| format!("{user}@")).unwrap_or_default();
    let user = format!("{}@{cluster}", user.unwrap_or("admin"));
    let authority = STANDARD.encode(inputs.secrets.kubernetes_trust()?);
    let mut servers = vec![(cluster.to_owned(), server.to_owned())];
    let each = Endpoints::of_each(inputs.cluster, inputs.lock);
    if each.len() > 1 {
        servers.extend(
            each.into_iter()
                .map(|(node, url)| (format!("{cluster}/{node}"), url)),
        );
    }
    let context = |(name, _): &(String, String)| json!({"name": format!("{prefix}{name}"), "context": {"cluster": name, "user": user}});
    let endpoint = |(name, url): &(String, String)| {
        let mut settings = json!({"server": url, "certificate-authority-data": authority});
        // An adopted control plane's certificate need not name the address that we choose.
        if inputs
            .cluster
            .control_planes()
            .any(|it| inputs.lock.is_adopted(&it.name))
        {
            settings["tls-server-name"] = "kubernetes.default.svc".into();
        }
        json!({"name": name, "cluster": settings})
    };
    yaml::document(&json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": format!("{prefix}{cluster}"),
        "contexts": Vec::from_iter(servers.iter().map(context)),
        "clusters": Vec::from_iter(servers.iter().map(endpoint)),
        "users": [{"name": user, "user": {
            "client-certificate-data": STANDARD.encode(credential.certificate.pem()),
            "client-key-data": STANDARD.encode(credential.key.expose_pem()),
        }}],
    }))
}

/// The ClusterRoleBinding that gives the administrators' group its rights. Its one annotation is the
/// revision of the secrets, by which a checkout with older ones is told.
pub fn admin_binding(inputs: Inputs<'_>) -> Result<serde_json::Value> {
    inputs.checked()?;
    const RBAC: &str = "rbac.authorization.k8s.io";
    let mut groups = Vec::from_iter(
        inputs
            .secrets
            .accepted()
            .map(|it| json!({"apiGroup": RBAC, "kind": "Group", "name": it.admin_group()})),
    );
    groups.dedup();
    Ok(json!({
        "apiVersion": format!("{RBAC}/v1"), "kind": "ClusterRoleBinding",
        "metadata": {"name": "keelwright-admins", "annotations": {"keelwright.dev/secrets-revision": inputs.secrets.revision().to_string()}},
        "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": groups,
    }))
}
