//! Mutual TLS with an API server.

use std::io;
use std::sync::Arc;
use std::time::SystemTime;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::{Context, Stream};
use crate::{Error, Result};

/// In every API server's certificate, whichever address it is reached at.
const IN_CLUSTER_NAME: &str = "kubernetes.default.svc";

pub(crate) struct Credentials {
    connector: TlsConnector,
    server_name: String,
}

impl Credentials {
    /// An administrator's: the installer's if there is one, or else signed by our own authority.
    pub(super) fn of(cx: &Context) -> Result<Self> {
        if let Some(file) = keelwright_render::openshift::kubeconfig(cx.cluster(), cx.attachments())
        {
            return super::kubeconfig::credentials(file);
        }
        let admin = cx.secrets()?.issue_kubernetes_admin(SystemTime::now())?;
        let (authority, key) = (
            cx.secrets()?.kubernetes_trust()?,
            admin.key.to_standard_pem(),
        );
        Self::from_pem(
            IN_CLUSTER_NAME,
            authority.as_bytes(),
            admin.certificate.pem().as_bytes(),
            key.expose().as_bytes(),
        )
    }

    pub(super) fn from_pem(
        server_name: &str,
        authorities: &[u8],
        chain: &[u8],
        key: &[u8],
    ) -> Result<Self> {
        let config = client_config(authorities, chain, key)
            .map_err(|error| Error::unexpected("the Kubernetes credentials", error))?;
        Ok(Self {
            connector: Arc::new(config).into(),
            server_name: server_name.to_owned(),
        })
    }

    pub(crate) fn server_name(&self) -> &str {
        &self.server_name
    }

    pub(crate) async fn secure(&self, stream: Stream) -> io::Result<TlsStream<Stream>> {
        let name = ServerName::try_from(self.server_name.clone()).map_err(io::Error::other)?;
        self.connector.connect(name, stream).await
    }
}

fn client_config(
    authorities: &[u8],
    chain: &[u8],
    key: &[u8],
) -> Result<ClientConfig, Box<dyn std::error::Error>> {
    let mut roots = RootCertStore::empty();
    for authority in CertificateDer::pem_slice_iter(authorities) {
        roots.add(authority?)?;
    }
    let chain = CertificateDer::pem_slice_iter(chain).collect::<Result<_, _>>()?;
    let builder =
        ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let builder = builder
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots);
    Ok(builder.with_client_auth_cert(chain, PrivateKeyDer::from_pem_slice(key)?)?)
}
