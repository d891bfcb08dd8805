use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_ASN1_SIGNING, EcdsaKeyPair, Ed25519KeyPair};
use rcgen::KeyPair;
use serde::{Deserialize, Serialize};
use x509_parser::der_parser::parse_der;

use crate::{Error, Secret};

const PKCS8_LABEL: &str = "PRIVATE KEY";
const SEC1_LABEL: &str = "EC PRIVATE KEY";
const PKCS1_LABEL: &str = "RSA PRIVATE KEY";
/// Talos's own label. The body is ordinary PKCS#8.
const ED25519_LABEL: &str = "ED25519 PRIVATE KEY";

/// A private key in PEM form.
///
/// New keys take the forms that every Talos release can sign with, which k3s and kubeadm read too.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "Secret")]
pub struct PrivateKey(Secret);

impl PrivateKey {
    /// Checks that the text holds a usable key, and keeps it as written.
    pub fn from_pem(text: impl Into<String>) -> Result<Self, Error> {
        Self::try_from(Secret::from(text.into()))
    }

    /// The key as it is stored.
    pub fn expose_pem(&self) -> &str {
        self.0.expose()
    }

    /// The key with Talos's Ed25519 label replaced by the one that TLS libraries know.
    pub fn to_standard_pem(&self) -> Secret {
        self.expose_pem().replace(ED25519_LABEL, PKCS8_LABEL).into()
    }

    /// The public half, as a `PUBLIC KEY` block.
    pub fn public_pem(&self) -> Result<String, Error> {
        Ok(self.key_pair()?.public_key_pem().replace('\r', ""))
    }

    pub(crate) fn key_pair(&self) -> Result<KeyPair, Error> {
        KeyPair::from_pem(self.expose_pem()).map_err(|_| Error::InvalidKey)
    }

    pub(crate) fn generate_p256() -> Result<Self, Error> {
        let der = EcdsaKeyPair::generate(&ECDSA_P256_SHA256_ASN1_SIGNING)
            .and_then(|pair| pair.private_key().as_der())
            .map_err(|_| Error::Crypto("generate a P-256 key"))?;
        Ok(Self(encode_pem(SEC1_LABEL, der.as_ref()).into()))
    }

    pub(crate) fn generate_ed25519() -> Result<Self, Error> {
        let der = Ed25519KeyPair::generate()
            .and_then(|pair| pair.to_pkcs8v1())
            .map_err(|_| Error::Crypto("generate an Ed25519 key"))?;
        Ok(Self(encode_pem(ED25519_LABEL, der.as_ref()).into()))
    }

    pub(crate) fn generate_rsa() -> Result<Self, Error> {
        KeyPair::generate_rsa_for(&rcgen::PKCS_RSA_SHA256, rcgen::RsaKeySize::_2048)
            .ok()
            .and_then(|pair| pkcs1_pem(pair.serialized_der()))
            .map(|text| Self(text.into()))
            .ok_or(Error::Crypto("generate an RSA key"))
    }
}

impl TryFrom<Secret> for PrivateKey {
    type Error = Error;

    fn try_from(text: Secret) -> Result<Self, Error> {
        let key = Self(text);
        key.key_pair()?;
        Ok(key)
    }
}

/// PKCS#8 is a sequence whose third item wraps the PKCS#1 key.
fn pkcs1_pem(pkcs8: &[u8]) -> Option<String> {
    let (_, info) = parse_der(pkcs8).ok()?;
    let inner = info.as_sequence().ok()?.get(2)?.as_slice().ok()?;
    Some(encode_pem(PKCS1_LABEL, inner))
}

pub(crate) fn encode_pem(label: &str, der: &[u8]) -> String {
    let config = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    pem::encode_config(&pem::Pem::new(label, der), config)
}
