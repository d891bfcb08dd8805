//! The secrets of a cluster that another tool made, from a control plane's own files.

use super::{Material, Secrets};
use crate::{Certificate, CertifiedKey, Error, K3sSecrets, KubeadmSecrets, PrivateKey, Secret};

impl Secrets {
    /// The files below /var/lib/rancher/k3s/server that [`from_k3s`](Self::from_k3s) reads.
    pub const K3S_FILES: [&str; 12] = [
        "tls/server-ca.crt",
        "tls/server-ca.key",
        "tls/client-ca.crt",
        "tls/client-ca.key",
        "tls/request-header-ca.crt",
        "tls/request-header-ca.key",
        "tls/etcd/server-ca.crt",
        "tls/etcd/server-ca.key",
        "tls/etcd/peer-ca.crt",
        "tls/etcd/peer-ca.key",
        "tls/service.key",
        "cred/passwd",
    ];

    /// The files below /etc/kubernetes/pki that [`from_kubeadm`](Self::from_kubeadm) reads.
    pub const KUBEADM_FILES: [&str; 7] = [
        "ca.crt",
        "ca.key",
        "front-proxy-ca.crt",
        "front-proxy-ca.key",
        "etcd/ca.crt",
        "etcd/ca.key",
        "sa.key",
    ];

    /// Takes over the secrets of a running k3s cluster from the texts of [`Self::K3S_FILES`].
    pub fn from_k3s(texts: [String; 12]) -> Result<Self, Error> {
        let [
            server,
            server_key,
            client,
            client_key,
            header,
            header_key,
            etcd,
            etcd_key,
            peer,
            peer_key,
            service,
            passwords,
        ] = texts;
        // Each line is `PASSWORD,USER,USER,ROLE`.
        let password = |user: &str| {
            let mut lines = passwords
                .lines()
                .filter_map(|line| line.rsplit_once(&format!(",{user},{user},")));
            lines
                .next()
                .map(|(password, _)| Secret::from(password.to_owned()))
                .ok_or_else(|| Error::Malformed {
                    file: "k3s password file",
                    line: None,
                    cause: format!("it has no user `{user}`"),
                })
        };
        Self::with(Material::K3s(Box::new(K3sSecrets {
            server_ca: authority("server", server, server_key)?,
            client_ca: authority("client", client, client_key)?,
            request_header_ca: authority("request header", header, header_key)?,
            etcd_server_ca: authority("etcd server", etcd, etcd_key)?,
            etcd_peer_ca: authority("etcd peer", peer, peer_key)?,
            service_account_key: PrivateKey::from_pem(service)?,
            server_password: password("server")?,
            agent_password: password("node")?,
        })))
    }

    /// Takes over the secrets of a running kubeadm cluster from the texts of [`Self::KUBEADM_FILES`].
    pub fn from_kubeadm(texts: [String; 7]) -> Result<Self, Error> {
        let [ca, ca_key, proxy, proxy_key, etcd, etcd_key, service] = texts;
        Self::with(Material::Kubeadm(Box::new(KubeadmSecrets {
            ca: authority("Kubernetes", ca, ca_key)?,
            front_proxy_ca: authority("front proxy", proxy, proxy_key)?,
            etcd_ca: authority("etcd", etcd, etcd_key)?,
            service_account_key: PrivateKey::from_pem(service)?,
        })))
    }
}

fn authority(name: &'static str, certificate: String, key: String) -> Result<CertifiedKey, Error> {
    // k3s pins a chain by its root, and kubeadm takes a bundle only in the middle of a rotation.
    if Certificate::all_from_pem(&certificate)?.len() > 1 {
        let cause = format!(
            "the {name} authority is a chain or a bundle, and only a single certificate can be taken over"
        );
        return Err(Error::Malformed {
            file: "authority",
            line: None,
            cause,
        });
    }
    let authority = CertifiedKey {
        certificate: Certificate::from_pem(certificate)?,
        key: PrivateKey::from_pem(key)?,
    };
    authority.verify_pair(name)?;
    Ok(authority)
}
