use serde::{Deserialize, Serialize};

use crate::{CertifiedKey, PrivateKey};

/// What a kubeadm cluster is founded with. Join tokens are short-lived and never stored.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[non_exhaustive]
pub struct KubeadmSecrets {
    /// Signs the certificates of the API server, its users and the kubelets.
    pub ca: CertifiedKey,
    /// Signs the aggregation layer's client certificate.
    pub front_proxy_ca: CertifiedKey,
    /// Signs the certificates of etcd and its clients.
    pub etcd_ca: CertifiedKey,
    /// Signs service account tokens.
    pub service_account_key: PrivateKey,
}

impl KubeadmSecrets {
    pub(crate) fn authorities(&self) -> Vec<(&'static str, &CertifiedKey)> {
        vec![
            ("Kubernetes", &self.ca),
            ("front proxy", &self.front_proxy_ca),
            ("etcd", &self.etcd_ca),
        ]
    }
}
