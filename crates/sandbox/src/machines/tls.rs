//! Serving certificates that a node signs with the authority that it was given.

use std::io;
use std::sync::Arc;

use rcgen::{
    BasicConstraints, Certificate, CertificateParams, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose, PublicKeyData,
};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig, ServerConnection};
use serde::{Deserialize, Serialize};

use super::keys;

/// A CA certificate and its key, both in PEM.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Authority {
    pub(super) certificate: String,
    pub(super) key: String,
}

/// How a port speaks TLS.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Serving {
    pub(super) authority: Authority,
    pub(super) names: Vec<String>,
    pub(super) clients: Clients,
}

/// Whose client certificates a port trusts: the PEM of their authorities.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) enum Clients {
    Anonymous,
    Optional(String),
    Required(String),
}

impl Authority {
    pub(super) fn generate(name: &str) -> Result<Self, String> {
        Self::named(name, keys::elliptic()?)
    }

    pub(super) fn named(name: &str, key: String) -> Result<Self, String> {
        Self::self_signed(Some((DnType::CommonName, name)), key)
    }

    /// For ten years, as Kubernetes' installers make them.
    pub(super) fn self_signed(
        subject: Option<(DnType, &str)>,
        key: String,
    ) -> Result<Self, String> {
        let mut params = valid_for(3650, CertificateParams::default());
        params.distinguished_name = DistinguishedName::new();
        if let Some((part, name)) = subject {
            params.distinguished_name.push(part, name);
        }
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages.push(KeyUsagePurpose::KeyCertSign);
        let certificate = params
            .self_signed(&keys::parse(&key)?)
            .map_err(|error| error.to_string())?;
        Ok(Self {
            certificate: certificate.pem(),
            key,
        })
    }

    /// Checks that both parse and that they belong together.
    pub(super) fn load(certificate: &str, key: &str) -> Result<Self, String> {
        let authority = Self {
            certificate: certificate.to_owned(),
            key: key.to_owned(),
        };
        let public_key = public_key_info(certificate).ok_or("the certificate does not parse")?;
        if keys::parse(key)?.subject_public_key_info() != public_key {
            return Err("the private key does not match the certificate".into());
        }
        Ok(authority)
    }

    /// A client certificate and its key, in PEM.
    pub(super) fn issue_client(&self, user: &str, group: &str) -> Result<(String, String), String> {
        let mut params = CertificateParams::default();
        params
            .distinguished_name
            .push(DnType::OrganizationName, group);
        params.distinguished_name.push(DnType::CommonName, user);
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        let (certificate, key) = self.issue(params)?;
        Ok((certificate.pem(), key.serialize_pem()))
    }

    /// A client certificate for this key, with a group and no user, as Talos has them.
    pub(super) fn certify_client(&self, key: &str, group: &str) -> Result<String, String> {
        let mut params = CertificateParams::default();
        params.distinguished_name = DistinguishedName::new();
        (params.distinguished_name).push(DnType::OrganizationName, group);
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        Ok(self.sign(params, &keys::parse(key)?)?.pem())
    }

    /// A certificate for a year, where only its dates and its issuer matter.
    pub(super) fn leaf(&self) -> Result<String, String> {
        Ok(self.issue(CertificateParams::default())?.0.pem())
    }

    fn issue(&self, params: CertificateParams) -> Result<(Certificate, KeyPair), String> {
        let key = KeyPair::generate().map_err(|error| error.to_string())?;
        Ok((self.sign(params, &key)?, key))
    }

    fn sign(&self, params: CertificateParams, key: &KeyPair) -> Result<Certificate, String> {
        let mut params = valid_for(365, params);
        params.use_authority_key_identifier_extension = true;
        Issuer::from_ca_cert_pem(&self.certificate, keys::parse(&self.key)?)
            .and_then(|issuer| params.signed_by(key, &issuer))
            .map_err(|error| error.to_string())
    }
}

fn valid_for(days: i64, mut params: CertificateParams) -> CertificateParams {
    let now = time::OffsetDateTime::now_utc();
    params.not_before = now - time::Duration::hours(1);
    params.not_after = now + time::Duration::days(days);
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params
}

/// The days that the first certificate of a file has left.
pub(super) fn days_left(text: &str) -> Option<i64> {
    let block = pem::parse(text).ok()?;
    let (_, parsed) = x509_parser::parse_x509_certificate(block.contents()).ok()?;
    Some((parsed.validity().not_after.to_datetime() - time::OffsetDateTime::now_utc()).whole_days())
}

/// Whether a bundle has the authority that is, or that has signed, the first certificate of a file.
pub(super) fn is_trusted(text: &str, bundle: &str) -> bool {
    use x509_parser::extensions::ParsedExtension::{AuthorityKeyIdentifier, SubjectKeyIdentifier};
    let key_ids = |block: &pem::Pem| -> Vec<Vec<u8>> {
        let parsed = x509_parser::parse_x509_certificate(block.contents())
            .ok()
            .map(|it| it.1);
        let extensions = parsed.iter().flat_map(|it| it.extensions());
        extensions
            .filter_map(|it| match it.parsed_extension() {
                AuthorityKeyIdentifier(it) => Some(it.key_identifier.as_ref()?.0.to_vec()),
                SubjectKeyIdentifier(it) => Some(it.0.to_vec()),
                _ => None,
            })
            .collect()
    };
    let own = pem::parse(text).map(|it| key_ids(&it)).unwrap_or_default();
    pem::parse_many(bundle)
        .unwrap_or_default()
        .iter()
        .flat_map(key_ids)
        .any(|it| own.contains(&it))
}

/// The DER of a certificate's SubjectPublicKeyInfo.
pub(super) fn public_key_info(certificate: &str) -> Option<Vec<u8>> {
    let block = pem::parse(certificate).ok()?;
    let (_, parsed) = x509_parser::parse_x509_certificate(block.contents()).ok()?;
    Some(parsed.public_key().raw.to_vec())
}

impl Serving {
    pub(super) fn config(&self, protocol: &str) -> io::Result<ServerConfig> {
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let builder = ServerConfig::builder_with_provider(Arc::clone(&provider))
            .with_safe_default_protocol_versions()
            .map_err(io::Error::other)?;
        let trusting = |pem: &str| {
            roots(pem).map(|roots| WebPkiClientVerifier::builder_with_provider(roots, provider))
        };
        let verifier = match &self.clients {
            Clients::Anonymous => Ok(WebPkiClientVerifier::no_client_auth()),
            Clients::Optional(pem) => trusting(pem)?.allow_unauthenticated().build(),
            Clients::Required(pem) => trusting(pem)?.build(),
        };
        let (certificate, key) = self.issue()?;
        let mut config = builder
            .with_client_cert_verifier(verifier.map_err(io::Error::other)?)
            .with_single_cert(vec![certificate], key)
            .map_err(io::Error::other)?;
        config.alpn_protocols = vec![protocol.into()];
        Ok(config)
    }

    fn issue(&self) -> io::Result<(CertificateDer<'static>, PrivateKeyDer<'static>)> {
        let mut params = CertificateParams::new(self.names.clone()).map_err(io::Error::other)?;
        params.distinguished_name.push(DnType::CommonName, "server");
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let (certificate, key) = self.authority.issue(params).map_err(io::Error::other)?;
        Ok((certificate.into(), key.into()))
    }
}

fn roots(bundle: &str) -> io::Result<Arc<RootCertStore>> {
    let mut roots = RootCertStore::empty();
    for block in pem::parse_many(bundle).map_err(io::Error::other)? {
        roots
            .add(block.into_contents().into())
            .map_err(io::Error::other)?;
    }
    Ok(Arc::new(roots))
}

/// The organisations in a verified client certificate, which both APIs read as roles.
pub(super) fn client_groups(connection: &ServerConnection) -> Option<Vec<String>> {
    let leaf = connection.peer_certificates()?.first()?;
    let (_, parsed) = x509_parser::parse_x509_certificate(leaf).ok()?;
    let groups = parsed
        .subject()
        .iter_organization()
        .filter_map(|group| group.as_str().ok());
    Some(groups.map(str::to_owned).collect())
}
