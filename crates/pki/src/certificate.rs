use std::time::{Duration, SystemTime};

use aws_lc_rs::digest::{SHA256, digest};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyUsagePurpose, PublicKeyData,
};
use serde::{Deserialize, Serialize};
use time::OffsetDateTime;

use crate::key::encode_pem;
use crate::token::random_bytes;
use crate::{Error, PrivateKey};
use x509_parser::extensions::ParsedExtension;

const LABEL: &str = "CERTIFICATE";
const DAY: u64 = 24 * 60 * 60;
const AUTHORITY_LIFETIME: Duration = Duration::from_secs(3650 * DAY);
pub(crate) const ADMIN_LIFETIME: Duration = Duration::from_secs(365 * DAY);
const CLOCK_SKEW: time::Duration = time::Duration::HOUR;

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
        format!("sha256:{}", hex::encode(digest(&SHA256, &self.public_key)))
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
    /// Signs a client certificate with this authority. Kubernetes takes `name` as the user, and both
    /// Kubernetes and Talos take `group` as what the user may do.
    pub fn issue_client(
        &self,
        name: Option<&str>,
        group: &str,
        now: SystemTime,
        lifetime: Duration,
    ) -> Result<Self, Error> {
        self.issue(name, Some(group), now, lifetime)
    }

    pub(crate) fn issue(
        &self,
        name: Option<&str>,
        group: Option<&str>,
        now: SystemTime,
        lifetime: Duration,
    ) -> Result<Self, Error> {
        let signer = self.key.key_pair()?;
        let key = if signer.is_compatible(&rcgen::PKCS_ED25519) {
            PrivateKey::generate_ed25519()?
        } else {
            PrivateKey::generate_p256()?
        };
        let mut params = base_params(now, lifetime)?;
        if let Some(group) = group {
            params
                .distinguished_name
                .push(DnType::OrganizationName, group);
        }
        if let Some(name) = name {
            params.distinguished_name.push(DnType::CommonName, name);
        }
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        params.use_authority_key_identifier_extension = true;
        let subject = key.key_pair()?;
        let signed = Issuer::from_ca_cert_pem(self.certificate.pem(), signer)
            .and_then(|issuer| params.signed_by(&subject, &issuer))
            .map_err(|_| Error::Crypto("sign a client certificate"))?;
        Ok(Self {
            certificate: Certificate::from_der(signed.der())?,
            key,
        })
    }

    /// An authority as k3s and kubeadm make them: known by its common name.
    pub(crate) fn named_authority(name: &str, now: SystemTime) -> Result<Self, Error> {
        let mut params = authority_params(now)?;
        params.distinguished_name.push(DnType::CommonName, name);
        params.key_usages.push(KeyUsagePurpose::KeyEncipherment);
        Self::self_signed(&params, PrivateKey::generate_p256()?)
    }

    /// An authority as Talos makes them: known by its organization, if at all.
    pub(crate) fn talos_authority(
        organization: Option<&str>,
        key: PrivateKey,
        now: SystemTime,
    ) -> Result<Self, Error> {
        let mut params = authority_params(now)?;
        if let Some(organization) = organization {
            params
                .distinguished_name
                .push(DnType::OrganizationName, organization);
        }
        params.extended_key_usages = vec![
            ExtendedKeyUsagePurpose::ServerAuth,
            ExtendedKeyUsagePurpose::ClientAuth,
        ];
        Self::self_signed(&params, key)
    }

    pub(crate) fn verify_pair(&self, name: &'static str) -> Result<(), Error> {
        if self.key.key_pair()?.subject_public_key_info() == self.certificate.public_key {
            Ok(())
        } else {
            Err(Error::KeyMismatch(name))
        }
    }

    fn self_signed(params: &CertificateParams, key: PrivateKey) -> Result<Self, Error> {
        let signed = params
            .self_signed(&key.key_pair()?)
            .map_err(|_| Error::Crypto("sign a certificate authority"))?;
        Ok(Self {
            certificate: Certificate::from_der(signed.der())?,
            key,
        })
    }
}

fn authority_params(now: SystemTime) -> Result<CertificateParams, Error> {
    let mut params = base_params(now, AUTHORITY_LIFETIME)?;
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages = vec![
        KeyUsagePurpose::DigitalSignature,
        KeyUsagePurpose::KeyCertSign,
    ];
    Ok(params)
}

fn base_params(now: SystemTime, lifetime: Duration) -> Result<CertificateParams, Error> {
    let (not_before, not_after) =
        validity(now, lifetime).ok_or(Error::Crypto("date a certificate: check the clock"))?;
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.serial_number = Some(random_bytes::<16>()?.to_vec().into());
    params.not_before = not_before;
    params.not_after = not_after;
    Ok(params)
}

fn validity(now: SystemTime, lifetime: Duration) -> Option<(OffsetDateTime, OffsetDateTime)> {
    let seconds = now.duration_since(SystemTime::UNIX_EPOCH).ok()?.as_secs();
    let now = OffsetDateTime::from_unix_timestamp(seconds.try_into().ok()?).ok()?;
    Some((
        now.checked_sub(CLOCK_SKEW)?,
        now.checked_add(lifetime.try_into().ok()?)?,
    ))
}
