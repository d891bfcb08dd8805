//! All that needs randomness or a signature, and so a C library.

mod certificate;
mod key;

use std::time::SystemTime;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE};

use crate::{
    BootstrapToken, CertifiedKey, Error, K3sSecrets, KubeadmSecrets, PrivateKey, Secret,
    TalosSecrets,
};

impl K3sSecrets {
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
}

impl KubeadmSecrets {
    pub(crate) fn generate(now: SystemTime) -> Result<Self, Error> {
        Ok(Self {
            ca: CertifiedKey::named_authority("kubernetes", now)?,
            front_proxy_ca: CertifiedKey::named_authority("front-proxy-ca", now)?,
            etcd_ca: CertifiedKey::named_authority("etcd-ca", now)?,
            service_account_key: PrivateKey::generate_rsa()?,
        })
    }
}

impl TalosSecrets {
    pub(crate) fn generate(now: SystemTime) -> Result<Self, Error> {
        let p256 = |organization| {
            CertifiedKey::talos_authority(organization, PrivateKey::generate_p256()?, now)
        };
        Ok(Self {
            cluster_id: URL_SAFE.encode(random_bytes::<32>()?),
            cluster_secret: STANDARD.encode(random_bytes::<32>()?).into(),
            bootstrap_token: BootstrapToken::generate()?.joined(),
            secretbox_encryption_secret: Some(STANDARD.encode(random_bytes::<32>()?).into()),
            aescbc_encryption_secret: None,
            trustd_token: BootstrapToken::generate()?.joined(),
            os_ca: CertifiedKey::talos_authority(
                Some("talos"),
                PrivateKey::generate_ed25519()?,
                now,
            )?,
            kubernetes_ca: p256(Some("kubernetes"))?,
            aggregator_ca: p256(None)?,
            etcd_ca: p256(Some("etcd"))?,
            service_account_key: PrivateKey::generate_rsa()?,
        })
    }
}

impl BootstrapToken {
    pub(crate) fn generate() -> Result<Self, Error> {
        Ok(Self::from_bytes(&random_bytes::<32>()?))
    }
}

pub(crate) fn random_bytes<const N: usize>() -> Result<[u8; N], Error> {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).map_err(|_| Error::Crypto("draw random bytes"))?;
    Ok(bytes)
}

pub(crate) fn random_hex() -> Result<Secret, Error> {
    Ok(hex::encode(random_bytes::<32>()?).into())
}
