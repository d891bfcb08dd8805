use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use x509_parser::extensions::ParsedExtension;

use crate::key::encode_pem;
use crate::{Error, PrivateKey};

const LABEL: &str = "CERTIFICATE";
pub(crate) const DAY: u64 = 24 * 60 * 60;
pub(crate) const ADMIN_LIFETIME: Duration = Duration::from_secs(365 * DAY);

/// An X.509 certificate.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Certificate {
    pem: String,
    der: Vec<u8>,
    public_key: Vec<u8>,
    not_before: SystemTime,
    not_after: SystemTime,
}

impl Certificate {
    /// Reads the first certificate of a PEM text, and keeps the text as written.
    pub fn from_pem(text: impl Into<String>) -> Result<Self, Error> {
        let text = text.into();
        let der = pem::parse(&text)
            .map_err(|_| Error::InvalidCertificate)?
            .into_contents();
        let (_, parsed) =
            x509_parser::parse_x509_certificate(&der).map_err(|_| Error::InvalidCertificate)?;
        let public_key = parsed.public_key().raw.to_vec();
        let not_after = parsed.validity().not_after.to_datetime().into();
        let not_before = parsed.validity().not_before.to_datetime().into();
        Ok(Self {
            pem: text,
            der,
            public_key,
            not_before,
            not_after,
        })
    }

    /// Reads every certificate of a PEM text, and passes over all else in it.
    pub fn all_from_pem(text: &str) -> Result<Vec<Self>, Error> {
        let blocks = pem::parse_many(text).map_err(|_| Error::InvalidCertificate)?;
        let certificates = blocks.iter().filter(|block| block.tag() == LABEL);
        certificates
            .map(|it| Self::from_der(it.contents()))
            .collect()
    }

    /// Reads a certificate as a TLS peer presents it.
    pub fn from_der(der: &[u8]) -> Result<Self, Error> {
        Self::from_pem(encode_pem(LABEL, der))
    }

    /// The PEM text.
    pub fn pem(&self) -> &str {
        &self.pem
    }

    /// The DER encoding.
    pub fn der(&self) -> &[u8] {
        &self.der
    }

    /// When the certificate expires.
    pub fn not_after(&self) -> SystemTime {
        self.not_after
    }

    /// When the last third of its life begins. No life counts as longer than a year, since kubeadm and
    /// k3s date a certificate from the day on which its authority was made.
    pub fn renew_after(&self) -> SystemTime {
        let life = self
            .not_after
            .duration_since(self.not_before)
            .unwrap_or_default();
        self.not_after - life.min(ADMIN_LIFETIME) / 3
    }

    /// Whether it names this authority's key as the one that signed it.
    pub fn is_issued_by(&self, authority: &Self) -> bool {
        let key_id = |der, of_the_issuer: bool| {
            let (_, parsed) = x509_parser::parse_x509_certificate(der).ok()?;
            parsed
                .extensions()
                .iter()
                .find_map(|it| match it.parsed_extension() {
                    ParsedExtension::AuthorityKeyIdentifier(it) if of_the_issuer => {
                        Some(it.key_identifier.as_ref()?.0.to_vec())
                    }
                    ParsedExtension::SubjectKeyIdentifier(it) if !of_the_issuer => {
                        Some(it.0.to_vec())
                    }
                    _ => None,
                })
        };
        key_id(&self.der, true).is_some_and(|it| Some(it) == key_id(&authority.der, false))
    }

    /// `sha256:` and the digest of the public key, by which a joining kubeadm node knows its cluster.
    pub fn public_key_pin(&self) -> String {
        format!("sha256:{}", hex::encode(Sha256::digest(&self.public_key)))
    }
}

impl TryFrom<String> for Certificate {
    type Error = Error;

    fn try_from(text: String) -> Result<Self, Error> {
        Self::from_pem(text)
    }
}

impl From<Certificate> for String {
    fn from(certificate: Certificate) -> Self {
        certificate.pem
    }
}

/// A certificate with its private key: an authority, or a client's credential.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct CertifiedKey {
    /// The certificate.
    pub certificate: Certificate,
    /// Its key.
    pub key: PrivateKey,
}

impl CertifiedKey {
    pub(crate) fn verify_pair(&self, name: &'static str) -> Result<(), Error> {
        if self.key.public_der()? == self.certificate.public_key {
            Ok(())
        } else {
            Err(Error::KeyMismatch(name))
        }
    }
}
