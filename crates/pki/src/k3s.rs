use std::time::SystemTime;

use aws_lc_rs::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

use crate::token::random_hex;
use crate::{CertifiedKey, Error, PrivateKey, Secret};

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
        let pin = hex::encode(digest(&SHA256, authorities.as_bytes()));
        format!("K10{pin}::{user}:{}", password.expose()).into()
    }

    pub(crate) fn generate(now: SystemTime) -> Result<Self, Error> {
        Ok(Self {
            server_ca: CertifiedKey::named_authority("k3s-server-ca", now)?,
            client_ca: CertifiedKey::named_authority("k3s-client-ca", now)?,
            request_header_ca: CertifiedKey::named_authority("k3s-request-header-ca", now)?,
            etcd_server_ca: CertifiedKey::named_authority("etcd-server-ca", now)?,
            etcd_peer_ca: CertifiedKey::named_authority("etcd-peer-ca", now)?,
            service_account_key: PrivateKey::generate_rsa()?,
            // Hexadecimal, because k3s gives a meaning to other shapes of password.
            server_password: random_hex()?,
            agent_password: random_hex()?,
        })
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
