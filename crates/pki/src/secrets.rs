use std::fmt;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::ssh::SshSeed;
use crate::{
    BootstrapToken, Certificate, CertifiedKey, Error, K3sSecrets, KubeadmSecrets, Secret, SshKey,
    TalosSecrets,
};

#[cfg(feature = "generate")]
mod adoption;
#[cfg(feature = "generate")]
mod generate;
mod rotation;

pub use self::rotation::{Phase, Subject};

/// The newest version of the secrets file. One whose keys were never rotated stays at version 1.
const FORMAT_VERSION: u32 = 2;

const FILE: &str = "secrets file";
const NOTICE: &str = "# The root keys of a cluster. Whoever reads this file controls the cluster,\n\
                      # and without it the cluster cannot be changed: keep a private copy.\n";

/// Which distribution a set of secrets serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Profile {
    /// k3s.
    K3s,
    /// kubeadm.
    Kubeadm,
    /// Talos.
    Talos,
    /// A distribution whose installer makes its own authorities, such as OpenShift.
    SshOnly,
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::K3s => "k3s",
            Self::Kubeadm => "kubeadm",
            Self::Talos => "Talos",
            Self::SshOnly => "a distribution with its own authorities",
        })
    }
}

/// Everything secret about one cluster.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Secrets(Stored);

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Stored {
    version: u32,
    ssh_seed: SshSeed,
    distribution: Material,
    /// These two are `ssh_seed` until the first rotation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    token_seed: Option<rotation::Seed>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    encryption_seed: Option<rotation::Seed>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    rotation: Option<rotation::ActiveRotation>,
    /// The keys from before each rotation, oldest first. Older backups need them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    former: Vec<Secrets>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Material {
    K3s(Box<K3sSecrets>),
    Kubeadm(Box<KubeadmSecrets>),
    Talos(Box<TalosSecrets>),
    SshOnly,
}

#[derive(Deserialize)]
struct Header {
    version: u32,
}

impl Secrets {
    /// Reads a plain secrets file. Decrypt an encrypted one with `Identities` first.
    pub fn from_yaml(yaml: &[u8]) -> Result<Self, Error> {
        let malformed = |error| Error::malformed(FILE, &error);
        let Header { version } = serde_saphyr::from_slice(yaml).map_err(malformed)?;
        if version > FORMAT_VERSION {
            return Err(Error::NewerFormat {
                found: version,
                supported: FORMAT_VERSION,
            });
        }
        let secrets = Self(serde_saphyr::from_slice(yaml).map_err(malformed)?);
        if !secrets.generations().all(Self::has_whole_seeds) {
            let cause = "`sshSeed` is not 64 hexadecimal digits".to_owned();
            return Err(Error::Malformed {
                file: FILE,
                line: None,
                cause,
            });
        }
        for (name, authority) in secrets.generations().flat_map(Self::authorities) {
            authority.verify_pair(name)?;
        }
        Ok(secrets)
    }

    /// The text of the plain secrets file.
    pub fn to_yaml(&self) -> Result<Secret, Error> {
        let body = serde_saphyr::to_string(&self.0).map(Secret::from);
        let body = body.map_err(|_| Error::Crypto("write the secrets file"))?;
        Ok(format!("{NOTICE}{}", body.expose()).into())
    }

    /// The distribution that these secrets serve.
    pub fn profile(&self) -> Profile {
        match self.0.distribution {
            Material::K3s(_) => Profile::K3s,
            Material::Kubeadm(_) => Profile::Kubeadm,
            Material::Talos(_) => Profile::Talos,
            Material::SshOnly => Profile::SshOnly,
        }
    }

    /// The k3s part.
    pub fn k3s(&self) -> Result<&K3sSecrets, Error> {
        match &self.0.distribution {
            Material::K3s(secrets) => Ok(secrets),
            _ => Err(self.not_for(Profile::K3s)),
        }
    }

    /// The kubeadm part.
    pub fn kubeadm(&self) -> Result<&KubeadmSecrets, Error> {
        match &self.0.distribution {
            Material::Kubeadm(secrets) => Ok(secrets),
            _ => Err(self.not_for(Profile::Kubeadm)),
        }
    }

    /// The Talos part.
    pub fn talos(&self) -> Result<&TalosSecrets, Error> {
        match &self.0.distribution {
            Material::Talos(secrets) => Ok(secrets),
            _ => Err(self.not_for(Profile::Talos)),
        }
    }

    fn not_for(&self, wanted: Profile) -> Error {
        Error::WrongProfile {
            found: self.profile(),
            wanted,
        }
    }

    /// Every certificate authority, with a name for messages.
    pub fn authorities(&self) -> Vec<(&'static str, &CertifiedKey)> {
        match &self.0.distribution {
            Material::K3s(secrets) => secrets.authorities(),
            Material::Kubeadm(secrets) => secrets.authorities(),
            Material::Talos(secrets) => secrets.authorities(),
            Material::SshOnly => Vec::new(),
        }
    }

    /// 32 hexadecimal digits that tell these secrets from any others and reveal nothing of them.
    /// No rotation changes them.
    pub fn fingerprint(&self) -> String {
        let mut digest = Sha256::new();
        digest.update(self.first().0.ssh_seed.derive("fingerprint"));
        for (_, authority) in self.first().authorities() {
            digest.update(authority.certificate.der());
        }
        hex::encode(digest.finalize()).chars().take(32).collect()
    }

    /// 32 hexadecimal digits that change with `text`, and against which nobody who lacks these
    /// secrets can test a guess.
    pub fn keyed_digest(&self, text: &str) -> String {
        let tag = self.first().0.ssh_seed.derive(&format!("digest/{text}"));
        hex::encode(tag).chars().take(32).collect()
    }

    /// The authority that a client of the Kubernetes API trusts.
    pub fn kubernetes_ca(&self) -> Result<&Certificate, Error> {
        match &self.0.distribution {
            Material::K3s(secrets) => Ok(&secrets.server_ca.certificate),
            Material::Kubeadm(secrets) => Ok(&secrets.ca.certificate),
            Material::Talos(secrets) => Ok(&secrets.kubernetes_ca.certificate),
            Material::SshOnly => Err(Error::NoAuthority),
        }
    }

    /// The same in PEM form, and during a rotation the other one too.
    pub fn kubernetes_trust(&self) -> Result<String, Error> {
        self.bundle(|keys| Ok(keys.kubernetes_ca()?.pem().to_owned()))
    }

    /// The `token` of a k3s server, or else of an agent, in the form that also pins the authorities.
    pub fn k3s_token(&self, server: bool) -> Result<Secret, Error> {
        Ok(self.k3s()?.token(server, &self.kubernetes_trust()?))
    }

    /// The group of the administrators' credentials. Unlike `system:masters`, it has its rights from
    /// a binding, and can lose them.
    pub fn admin_group(&self) -> String {
        match self.token_seed().number {
            1 => "keelwright:admins".to_owned(),
            number => format!("keelwright:admins-{number}"),
        }
    }

    /// The token with which a kubeadm node joins. It is known beforehand, but worth nothing except
    /// while the cluster holds a Secret for it.
    pub fn join_token(&self, node: &str, generation: u32) -> BootstrapToken {
        BootstrapToken::from_bytes(
            self.token_seed()
                .value
                .derive(&format!("join/{generation}/{node}"))
                .as_ref(),
        )
    }

    /// The one with which autoscaled kubeadm nodes do. Only its secret half changes in a rotation.
    pub fn autoscaled_join_token(&self) -> BootstrapToken {
        BootstrapToken {
            id: "autosc".to_owned(),
            ..BootstrapToken::from_bytes(self.token_seed().value.derive("join/autoscaled").as_ref())
        }
    }

    /// The key, in base64, with which a kubeadm cluster encrypts its Secrets in etcd.
    pub fn encryption_key(&self) -> Secret {
        use base64::Engine;
        let key = self.encryption_seed().value.derive("encryption/1");
        base64::engine::general_purpose::STANDARD.encode(key).into()
    }

    /// The key with which Keelwright logs in to machines.
    pub fn ssh_client_key(&self) -> Result<SshKey, Error> {
        self.0.ssh_seed.key("client")
    }

    /// The host key that a machine boots with. It travels in user data, which any process on the
    /// machine may read from the metadata service, so it is trusted for the first login only.
    pub fn boot_host_key(&self, machine: &str, generation: u32) -> Result<SshKey, Error> {
        self.0.ssh_seed.key(&format!("boot/{generation}/{machine}"))
    }

    /// The host key that replaces [`boot_host_key`](Self::boot_host_key) at the first login.
    pub fn host_key(&self, machine: &str, generation: u32) -> Result<SshKey, Error> {
        self.0.ssh_seed.key(&format!("host/{generation}/{machine}"))
    }
}
