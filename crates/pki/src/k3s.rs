use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{CertifiedKey, PrivateKey, Secret};

/// What a k3s cluster is founded with.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[non_exhaustive]
pub struct K3sSecrets {
    /// Signs the API server's certificate.
    pub server_ca: CertifiedKey,
    /// Signs users' and kubelets' certificates.
    pub client_ca: CertifiedKey,
    /// Signs the aggregation layer's client certificate.
    pub request_header_ca: CertifiedKey,
    /// Signs etcd's certificates towards its clients.
    pub etcd_server_ca: CertifiedKey,
    /// Signs the certificates that etcd members show each other.
    pub etcd_peer_ca: CertifiedKey,
    /// Signs service account tokens.
    pub service_account_key: PrivateKey,
    /// Lets a server join, and decrypts the bootstrap data in a snapshot.
    pub server_password: Secret,
    /// Lets an agent join, and nothing more.
    pub agent_password: Secret,
}

impl K3sSecrets {
    /// A server's `token`, in the form that also pins the cluster's authority.
    pub fn server_token(&self) -> Secret {
        self.token(true, self.server_ca.certificate.pem())
    }

    /// An agent's `token`, in the form that also pins the cluster's authority.
    pub fn agent_token(&self) -> Secret {
        self.token(false, self.server_ca.certificate.pem())
    }

    pub(crate) fn token(&self, server: bool, authorities: &str) -> Secret {
        let (user, password) = match server {
            true => ("server", &self.server_password),
            false => ("node", &self.agent_password),
        };
        // Unless the file is a chain, k3s hashes its bytes and not the DER.
        let pin = hex::encode(Sha256::digest(authorities));
        format!("K10{pin}::{user}:{}", password.expose()).into()
    }

    pub(crate) fn authorities(&self) -> Vec<(&'static str, &CertifiedKey)> {
        vec![
            ("server", &self.server_ca),
            ("client", &self.client_ca),
            ("request header", &self.request_header_ca),
            ("etcd server", &self.etcd_server_ca),
            ("etcd peer", &self.etcd_peer_ca),
        ]
    }
}
