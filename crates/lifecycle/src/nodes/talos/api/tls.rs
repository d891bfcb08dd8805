//! The two ways to shake hands with a Talos node.

use std::sync::Arc;
use std::time::SystemTime;

use keelwright_pki::{Certificate, PrivateKey, Secrets};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, WebPkiSupportedAlgorithms, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_rustls::TlsConnector;

use crate::{Error, Result};

#[derive(Clone)]
pub(in crate::nodes::talos) struct Connectors {
    /// Both sides prove that they belong to the cluster.
    pub mutual: TlsConnector,
    /// Neither side does, which is all that maintenance mode offers.
    pub anonymous: TlsConnector,
}

impl Connectors {
    pub(in crate::nodes::talos) fn new(secrets: &Secrets) -> Result<Self> {
        let admin = secrets.issue_talos_admin(SystemTime::now())?;
        let authorities = secrets
            .accepted()
            .map(|keys| Ok(&keys.talos()?.os_ca.certificate));
        Self::of(
            &authorities.collect::<Result<Vec<_>>>()?,
            &admin.certificate,
            &admin.key,
        )
    }

    pub(in crate::nodes::talos) fn of(
        authorities: &[&Certificate],
        certificate: &Certificate,
        key: &PrivateKey,
    ) -> Result<Self> {
        let key = PrivateKeyDer::from_pem_slice(key.to_standard_pem().expose().as_bytes())
            .map_err(unusable)?;
        let mut roots = RootCertStore::empty();
        for authority in authorities {
            roots.add(authority.der().into()).map_err(unusable)?;
        }
        let provider = Arc::new(aws_lc_rs::default_provider());
        let any_certificate = AnyCertificate(provider.signature_verification_algorithms);
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(unusable)?;
        let mutual = builder
            .clone()
            .with_root_certificates(roots)
            .with_client_auth_cert(vec![certificate.der().to_vec().into()], key)
            .map_err(unusable)?;
        let anonymous = builder
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(any_certificate))
            .with_no_client_auth();
        Ok(Self {
            mutual: connector(mutual),
            anonymous: connector(anonymous),
        })
    }
}

fn connector(mut config: ClientConfig) -> TlsConnector {
    config.alpn_protocols = vec![b"h2".to_vec()];
    // A node that was wiped must not be recognised by a ticket from before.
    config.resumption = rustls::client::Resumption::disabled();
    Arc::new(config).into()
}

fn unusable(cause: impl ToString) -> Error {
    Error::unexpected("the Talos credentials", cause)
}

/// A node in maintenance mode makes up its certificate, so there is nothing to check it against.
#[derive(Debug)]
struct AnyCertificate(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
