//! Whose certificates a client accepts.

use std::sync::Arc;

use reqwest::{Certificate, ClientBuilder};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, SignatureScheme};
use sha2::{Digest, Sha256};

use crate::{Error, Result};

/// Whose certificates a client accepts, unless the connection's transport overrides it.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub enum Trust {
    /// The system's roots.
    #[default]
    System,
    /// Only these PEM certificates.
    Roots(Vec<u8>),
    /// Only the server certificate with this SHA-256 digest.
    Fingerprint([u8; 32]),
}

pub(super) fn trusting(builder: ClientBuilder, trust: Trust) -> Result<ClientBuilder> {
    match trust {
        Trust::System => Ok(builder),
        Trust::Fingerprint(digest) => Ok(builder.tls_backend_preconfigured(pinning(digest)?)),
        Trust::Roots(pem) => match Certificate::from_pem_bundle(&pem) {
            Ok(roots) if !roots.is_empty() => Ok(builder.tls_certs_only(roots)),
            _ => Err(Error::permanent("the CA file holds no PEM certificate")),
        },
    }
}

fn pinning(digest: [u8; 32]) -> Result<ClientConfig> {
    let provider = crypto::aws_lc_rs::default_provider();
    let pinned = Pinned {
        digest,
        algorithms: provider.signature_verification_algorithms,
    };
    Ok(ClientConfig::builder_with_provider(Arc::new(provider))
        .with_safe_default_protocol_versions()
        .map_err(|error| Error::permanent(format!("cannot set up TLS: {error}")))?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(pinned))
        .with_no_client_auth())
}

/// The digest stands in for the chain and the name. The handshake's signature is still checked:
/// a certificate is public, and only the signature shows that the server holds its key.
#[derive(Debug)]
struct Pinned {
    digest: [u8; 32],
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        _intermediates: &[CertificateDer<'_>],
        _name: &ServerName<'_>,
        _ocsp: &[u8],
        _now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if Sha256::digest(certificate).as_slice() == self.digest {
            Ok(ServerCertVerified::assertion())
        } else {
            Err(CertificateError::ApplicationVerificationFailure.into())
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
