use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};

use crate::{CertifiedKey, Error, PrivateKey, Secret};

#[cfg(feature = "generate")]
const BUNDLE: &str = "Talos secrets bundle";

/// What a Talos cluster is founded with: the contents of `talosctl gen secrets`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[non_exhaustive]
pub struct TalosSecrets {
    /// `cluster.id`, by which nodes find each other.
    pub cluster_id: String,
    /// `cluster.secret`.
    pub cluster_secret: Secret,
    /// `cluster.token`, with which kubelets join.
    pub bootstrap_token: Secret,
    /// `cluster.secretboxEncryptionSecret`. Only an old imported bundle lacks it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secretbox_encryption_secret: Option<Secret>,
    /// `cluster.aescbcEncryptionSecret`. Only an old imported bundle has it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub aescbc_encryption_secret: Option<Secret>,
    /// `machine.token`, with which workers get their Talos API certificate.
    pub trustd_token: Secret,
    /// `machine.ca`: the Talos API's authority.
    pub os_ca: CertifiedKey,
    /// `cluster.ca`.
    pub kubernetes_ca: CertifiedKey,
    /// `cluster.aggregatorCA`.
    pub aggregator_ca: CertifiedKey,
    /// `cluster.etcd.ca`.
    pub etcd_ca: CertifiedKey,
    /// `cluster.serviceAccount.key`.
    pub service_account_key: PrivateKey,
}

impl TalosSecrets {
    /// Reads a bundle as `talosctl gen secrets` and `talhelper gensecret` write it.
    #[cfg(feature = "generate")]
    pub(crate) fn from_bundle(yaml: &[u8]) -> Result<Self, Error> {
        let Bundle {
            cluster,
            secrets,
            trustdinfo,
            certs,
        } = serde_saphyr::from_slice(yaml).map_err(|error| Error::malformed(BUNDLE, &error))?;
        let present = |secret: Option<Secret>| secret.filter(|text| !text.expose().is_empty());
        Ok(Self {
            cluster_id: cluster.id,
            cluster_secret: cluster.secret,
            bootstrap_token: secrets.bootstraptoken,
            secretbox_encryption_secret: present(secrets.secretboxencryptionsecret),
            aescbc_encryption_secret: present(secrets.aescbcencryptionsecret),
            trustd_token: trustdinfo.token,
            os_ca: certs.os.decode("os")?,
            kubernetes_ca: certs.k8s.decode("k8s")?,
            aggregator_ca: certs.k8saggregator.decode("k8saggregator")?,
            etcd_ca: certs.etcd.decode("etcd")?,
            service_account_key: decode(
                "k8sserviceaccount",
                certs.k8sserviceaccount.key.expose(),
                PrivateKey::from_pem,
            )?,
        })
    }

    /// Writes the bundle that `talosctl gen config --with-secrets` and talhelper read.
    pub fn to_bundle(&self) -> Result<Secret, Error> {
        let bundle = Bundle {
            cluster: ClusterIdentity {
                id: self.cluster_id.clone(),
                secret: self.cluster_secret.clone(),
            },
            secrets: ClusterSecrets {
                bootstraptoken: self.bootstrap_token.clone(),
                aescbcencryptionsecret: self.aescbc_encryption_secret.clone(),
                secretboxencryptionsecret: self.secretbox_encryption_secret.clone(),
            },
            trustdinfo: Trustd {
                token: self.trustd_token.clone(),
            },
            certs: Certs {
                etcd: Pair::encode(&self.etcd_ca),
                k8s: Pair::encode(&self.kubernetes_ca),
                k8saggregator: Pair::encode(&self.aggregator_ca),
                k8sserviceaccount: Key {
                    key: encode_key(&self.service_account_key),
                },
                os: Pair::encode(&self.os_ca),
            },
        };
        let text = serde_saphyr::to_string(&bundle);
        text.map(Secret::from)
            .map_err(|_| Error::Crypto("write the Talos secrets bundle"))
    }

    pub(crate) fn authorities(&self) -> Vec<(&'static str, &CertifiedKey)> {
        vec![
            ("Talos", &self.os_ca),
            ("Kubernetes", &self.kubernetes_ca),
            ("aggregator", &self.aggregator_ca),
            ("etcd", &self.etcd_ca),
        ]
    }
}

#[derive(Serialize, Deserialize)]
struct Bundle {
    cluster: ClusterIdentity,
    secrets: ClusterSecrets,
    trustdinfo: Trustd,
    certs: Certs,
}

#[derive(Serialize, Deserialize)]
struct ClusterIdentity {
    id: String,
    secret: Secret,
}

#[derive(Serialize, Deserialize)]
struct ClusterSecrets {
    bootstraptoken: Secret,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    aescbcencryptionsecret: Option<Secret>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    secretboxencryptionsecret: Option<Secret>,
}

#[derive(Serialize, Deserialize)]
struct Trustd {
    token: Secret,
}

#[derive(Serialize, Deserialize)]
struct Certs {
    etcd: Pair,
    k8s: Pair,
    k8saggregator: Pair,
    k8sserviceaccount: Key,
    os: Pair,
}

#[derive(Serialize, Deserialize)]
struct Key {
    key: Secret,
}

/// Each value is base64 of a whole PEM text.
#[derive(Serialize, Deserialize)]
struct Pair {
    crt: String,
    key: Secret,
}

impl Pair {
    fn encode(authority: &CertifiedKey) -> Self {
        Self {
            crt: STANDARD.encode(authority.certificate.pem()),
            key: encode_key(&authority.key),
        }
    }

    #[cfg(feature = "generate")]
    fn decode(&self, name: &'static str) -> Result<CertifiedKey, Error> {
        let authority = CertifiedKey {
            certificate: decode(name, &self.crt, crate::Certificate::from_pem)?,
            key: decode(name, self.key.expose(), PrivateKey::from_pem)?,
        };
        authority.verify_pair(name)?;
        Ok(authority)
    }
}

fn encode_key(key: &PrivateKey) -> Secret {
    STANDARD.encode(key.expose_pem()).into()
}

#[cfg(feature = "generate")]
fn decode<T>(name: &str, value: &str, parse: fn(String) -> Result<T, Error>) -> Result<T, Error> {
    let malformed = |cause: String| Error::Malformed {
        file: BUNDLE,
        line: None,
        cause: format!("certs.{name}: {cause}"),
    };
    let text = STANDARD
        .decode(value.trim())
        .ok()
        .and_then(|bytes| String::from_utf8(bytes).ok());
    let text = text.ok_or_else(|| malformed("expected base64 of a PEM text".to_owned()))?;
    parse(text).map_err(|error| malformed(error.to_string()))
}
