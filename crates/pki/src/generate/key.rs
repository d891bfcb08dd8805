use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_ASN1_SIGNING, EcdsaKeyPair, Ed25519KeyPair};
use rcgen::{KeyPair, PublicKeyData};
use x509_parser::der_parser::parse_der;

use crate::key::{ED25519_LABEL, encode_pem};
use crate::{Error, PrivateKey};

const SEC1_LABEL: &str = "EC PRIVATE KEY";
const PKCS1_LABEL: &str = "RSA PRIVATE KEY";

impl PrivateKey {
    /// The public half, from the library that will sign with the key and so must accept it.
    pub(crate) fn public_der(&self) -> Result<Vec<u8>, Error> {
        Ok(self.key_pair()?.subject_public_key_info())
    }

    pub(crate) fn key_pair(&self) -> Result<KeyPair, Error> {
        KeyPair::from_pem(self.expose_pem()).map_err(|_| Error::InvalidKey)
    }

    pub(crate) fn generate_p256() -> Result<Self, Error> {
        let der = EcdsaKeyPair::generate(&ECDSA_P256_SHA256_ASN1_SIGNING)
            .and_then(|pair| pair.private_key().as_der())
            .map_err(|_| Error::Crypto("generate a P-256 key"))?;
        Self::from_pem(encode_pem(SEC1_LABEL, der.as_ref()))
    }

    pub(crate) fn generate_ed25519() -> Result<Self, Error> {
        let der = Ed25519KeyPair::generate()
            .and_then(|pair| pair.to_pkcs8v1())
            .map_err(|_| Error::Crypto("generate an Ed25519 key"))?;
        Self::from_pem(encode_pem(ED25519_LABEL, der.as_ref()))
    }

    pub(crate) fn generate_rsa() -> Result<Self, Error> {
        KeyPair::generate_rsa_for(&rcgen::PKCS_RSA_SHA256, rcgen::RsaKeySize::_2048)
            .ok()
            .and_then(|pair| pkcs1_pem(pair.serialized_der()))
            .ok_or(Error::Crypto("generate an RSA key"))
            .and_then(Self::from_pem)
    }
}

/// PKCS#8 is a sequence whose third item wraps the PKCS#1 key.
fn pkcs1_pem(pkcs8: &[u8]) -> Option<String> {
    let (_, info) = parse_der(pkcs8).ok()?;
    let inner = info.as_sequence().ok()?.get(2)?.as_slice().ok()?;
    Some(encode_pem(PKCS1_LABEL, inner))
}
