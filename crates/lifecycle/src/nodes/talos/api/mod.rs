//! The Talos API. Every node is dialled itself: none is asked to relay.

mod block;
mod channel;
mod client;
mod machine;
mod messages;
mod resources;
mod tls;

use std::io;
use std::net::IpAddr;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{Either, select};
use rustls::{AlertDescription, CertificateError};
use tokio::io::AsyncReadExt;
use tokio_rustls::TlsConnector;

pub(super) use self::block::{Disk, Partition, VolumeStatus};
use self::channel::Channel;
pub(super) use self::client::Client;
pub(super) use self::machine::{Mode, Wipe};
pub(super) use self::messages::Service;
pub(super) use self::tls::Connectors;
use crate::reach::{Context, Machine};
use crate::{Error, Refusal, Result};

pub(super) const PORT: u16 = 50000;
const HANDSHAKE_LIMIT: Duration = Duration::from_secs(15);

/// What answered at a node's address.
pub(super) enum Contact {
    /// A node of this cluster.
    Configured(Client),
    /// A machine that waits for a configuration. Nothing vouches for it but its address.
    Maintenance(Client),
}

impl Contact {
    pub(super) async fn make(
        cx: &Context,
        connectors: &Connectors,
        node: &Machine,
    ) -> Result<Self> {
        let (first, later) = cx.candidate_addresses(node);
        let at_first = Self::make_at(cx, connectors, node, first).boxed();
        let Some(later) = later else {
            return at_first.await;
        };
        // Once the node has moved, whatever has its first address now is another machine.
        let moved = async { open(cx, &connectors.mutual, node, later).await.ok()?.ok() };
        match select(at_first, moved.boxed()).await {
            Either::Left((Ok(found @ Self::Configured(_)), _)) => Ok(found),
            Either::Left((found, moved)) => {
                moved.await.map_or(found, |it| Ok(Self::Configured(it)))
            }
            Either::Right((Some(client), _)) => Ok(Self::Configured(client)),
            Either::Right((None, at_first)) => at_first.await,
        }
    }

    async fn make_at(
        cx: &Context,
        connectors: &Connectors,
        node: &Machine,
        address: IpAddr,
    ) -> Result<Self> {
        let stranger = match open(cx, &connectors.mutual, node, address).await? {
            Ok(client) => return Ok(Self::Configured(client)),
            Err(error) if is_untrusted(&error) => error,
            Err(error) => return Err(Error::unreachable(&node.name, error)),
        };
        let greeted = async {
            let opened = open(cx, &connectors.anonymous, node, address).await?;
            let client = opened.map_err(|error| Error::unreachable(&node.name, error))?;
            client.probe_api().await?;
            Ok::<_, Error>(client)
        };
        match greeted.await {
            Ok(client) => Ok(Self::Maintenance(client)),
            Err(_) if is_foreign(cx, connectors, node).await? => Err(Refusal::ForeignCertificate {
                node: node.name.clone(),
                cause: stranger.to_string(),
            }
            .into()),
            Err(error) => Err(Error::unreachable(
                &node.name,
                format!("{stranger}, and anonymously: {error}"),
            )),
        }
    }
}

/// Whether the node is configured, and by someone else. In this order, the two questions cannot be
/// misled by a node that leaves maintenance mode between them.
async fn is_foreign(cx: &Context, connectors: &Connectors, node: &Machine) -> Result<bool> {
    let stream = cx.dial(node, PORT).await?;
    let first_word = async {
        connectors
            .anonymous
            .connect(node.address.into(), stream)
            .await?
            .read_u8()
            .await
    };
    let Ok(Err(refusal)) = tokio::time::timeout(HANDSHAKE_LIMIT, first_word).await else {
        return Ok(false);
    };
    if tls_cause(&refusal)
        != Some(&rustls::Error::AlertReceived(
            AlertDescription::CertificateRequired,
        ))
    {
        return Ok(false);
    }
    let again = open(cx, &connectors.mutual, node, cx.candidate_addresses(node).0).await?;
    // A wrong date says nothing of the issuer. One with the same name and another key fails by its signature.
    Ok(matches!(
        again.as_ref().err().and_then(tls_cause),
        Some(rustls::Error::InvalidCertificate(
            CertificateError::UnknownIssuer | CertificateError::BadSignature
        ))
    ))
}

/// The outer error is the dialer's, the inner one the handshake's.
async fn open(
    cx: &Context,
    connector: &TlsConnector,
    node: &Machine,
    address: IpAddr,
) -> Result<io::Result<Client>> {
    let stream = cx.dial_at(node, address, PORT).await?;
    let handshake = async {
        // By whichever way it was reached, a node's certificate names its own address.
        let secured = connector.connect(node.address.into(), stream).await?;
        Ok(Client::new(
            &node.name,
            Channel::over(Box::new(secured)).await?,
        ))
    };
    Ok(tokio::time::timeout(HANDSHAKE_LIMIT, handshake)
        .await
        .unwrap_or_else(|elapsed| Err(elapsed.into())))
}

/// Names are checked last, so a wrong one is on a certificate of ours, shown by another node.
fn is_untrusted(error: &io::Error) -> bool {
    let Some(rustls::Error::InvalidCertificate(why)) = tls_cause(error) else {
        return false;
    };
    !matches!(why, CertificateError::NotValidForNameContext { .. })
}

fn tls_cause(error: &io::Error) -> Option<&rustls::Error> {
    error.get_ref()?.downcast_ref()
}
