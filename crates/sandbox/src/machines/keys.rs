//! New private keys, in the PEM forms that programs written in Go give them.

use aws_lc_rs::encoding::{AsDer, EcPrivateKeyRfc5915Der};
use aws_lc_rs::signature::{ECDSA_P256_SHA256_ASN1_SIGNING, EcdsaKeyPair};
use pem::{EncodeConfig, LineEnding, Pem};
use rcgen::{KeyPair, PKCS_RSA_SHA256, PublicKeyData};
use x509_parser::der_parser::parse_der;

/// P-256, as SEC1.
pub(super) fn elliptic() -> Result<String, String> {
    let der = EcdsaKeyPair::generate(&ECDSA_P256_SHA256_ASN1_SIGNING)
        .and_then(|pair| AsDer::<EcPrivateKeyRfc5915Der<'_>>::as_der(&pair.private_key()))
        .map_err(|error| error.to_string())?;
    Ok(block("EC PRIVATE KEY", der.as_ref()))
}

/// RSA with 2048 bits, as PKCS#1.
pub(super) fn rsa() -> Result<String, String> {
    let pair = KeyPair::generate_for(&PKCS_RSA_SHA256).map_err(|error| error.to_string())?;
    let (_, pkcs8) = parse_der(pair.serialized_der()).map_err(|error| error.to_string())?;
    let inner = pkcs8.as_sequence().ok().and_then(|fields| fields.get(2));
    let inner = inner.and_then(|it| it.as_slice().ok());
    Ok(block(
        "RSA PRIVATE KEY",
        inner.ok_or("the key is not PKCS#8")?,
    ))
}

/// Ed25519, as PKCS#8 without the public half, under Talos's label.
pub(super) fn edwards() -> String {
    const HEADER: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";
    let seed: [u8; 32] = std::array::from_fn(|_| fastrand::u8(..));
    block("ED25519 PRIVATE KEY", &[HEADER, &seed].concat())
}

pub(super) fn public_half(key: &str) -> Result<String, String> {
    Ok(block("PUBLIC KEY", &parse(key)?.subject_public_key_info()))
}

pub(super) fn parse(key: &str) -> Result<KeyPair, String> {
    // The label is passed over, since Talos has one of its own.
    let block = pem::parse(key).map_err(|_| "the private key is not PEM")?;
    KeyPair::try_from(block.contents()).map_err(|error| format!("bad private key: {error}"))
}

fn block(label: &str, der: &[u8]) -> String {
    let config = EncodeConfig::new().set_line_ending(LineEnding::LF);
    pem::encode_config(&Pem::new(label, der), config)
}
