//! The public half of a private key, for builds that sign nothing and so need no C library.

use pkcs1::RsaPrivateKeyRef;
use pkcs8::der::asn1::{BitStringRef, OctetStringRef};
use pkcs8::der::{Decode, Encode};
use pkcs8::{AlgorithmIdentifierRef, ObjectIdentifier, PrivateKeyInfoRef, SubjectPublicKeyInfoRef};
use sec1::EcPrivateKey;
use ssh_key::private::Ed25519Keypair;

const EC: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.10045.2.1");
const ED25519: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.101.112");

/// The SubjectPublicKeyInfo of a key in PKCS#8, SEC1 or PKCS#1 form.
pub(crate) fn of(pem: &str) -> Option<Vec<u8>> {
    let der = pem::parse(pem).ok()?.into_contents();
    if let Ok(info) = PrivateKeyInfoRef::from_der(&der) {
        return encode(info.algorithm, info.private_key.as_bytes());
    }
    let Ok(key) = EcPrivateKey::from_der(&der) else {
        return encode(pkcs1::ALGORITHM_ID, &der);
    };
    let curve = key.parameters?.named_curve()?;
    let parameters = Some((&curve).into());
    encode(
        AlgorithmIdentifierRef {
            oid: EC,
            parameters,
        },
        &der,
    )
}

fn encode(algorithm: AlgorithmIdentifierRef<'_>, private: &[u8]) -> Option<Vec<u8>> {
    let public = match algorithm.oid {
        EC => EcPrivateKey::from_der(private).ok()?.public_key?.to_vec(),
        ED25519 => {
            let seed = <&OctetStringRef>::from_der(private).ok()?.as_bytes();
            Ed25519Keypair::from_seed(seed.try_into().ok()?)
                .public
                .0
                .to_vec()
        }
        pkcs1::ALGORITHM_OID => RsaPrivateKeyRef::from_der(private)
            .ok()?
            .public_key()
            .to_der()
            .ok()?,
        _ => return None,
    };
    let subject_public_key = BitStringRef::from_bytes(&public).ok()?;
    SubjectPublicKeyInfoRef {
        algorithm,
        subject_public_key,
    }
    .to_der()
    .ok()
}

#[cfg(all(test, feature = "generate"))]
mod tests {
    use rcgen::KeyPair;

    use crate::PrivateKey;

    #[test]
    fn it_agrees_with_the_signing_library_on_every_form_of_key() {
        let own = [
            PrivateKey::generate_p256(),
            PrivateKey::generate_ed25519(),
            PrivateKey::generate_rsa(),
        ];
        let pkcs8 = [
            &rcgen::PKCS_ECDSA_P256_SHA256,
            &rcgen::PKCS_ECDSA_P384_SHA384,
            &rcgen::PKCS_ED25519,
            &rcgen::PKCS_RSA_SHA256,
        ]
        .map(|kind| PrivateKey::from_pem(KeyPair::generate_for(kind).unwrap().serialize_pem()));
        for key in own.into_iter().chain(pkcs8).map(Result::unwrap) {
            assert_eq!(super::of(key.expose_pem()), Some(key.public_der().unwrap()));
            let public = key.public_pem().unwrap();
            assert_eq!(public, key.key_pair().unwrap().public_key_pem());
            assert_eq!(super::of(&public), None);
        }
    }
}
