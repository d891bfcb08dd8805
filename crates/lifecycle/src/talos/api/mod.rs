//! The Talos API. Every node is dialled itself: none is asked to relay.

mod channel;
mod client;
mod machine;
mod messages;
mod resources;
mod tls;

use std::io;
use std::time::Duration;

use rustls::CertificateError;
use tokio_rustls::TlsConnector;

use self::channel::Channel;
pub(super) use self::client::Client;
pub(super) use self::machine::{Mode, Wipe};
pub(super) use self::tls::Connectors;
use crate::context::{Context, Machine};
use crate::{Error, Result};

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
        let stranger = match open(cx, &connectors.mutual, node).await? {
            Ok(client) => return Ok(Self::Configured(client)),
            Err(error) if is_of_another_authority(&error) => error,
            Err(error) => return Err(Error::unreachable(&node.name, error)),
        };
        let anonymous = open(cx, &connectors.anonymous, node).await?;
        let anonymous = anonymous.map_err(|error| Error::unreachable(&node.name, error))?;
        match anonymous.greet().await {
            Ok(()) => Ok(Self::Maintenance(anonymous)),
            // A node that leaves maintenance mode between the two attempts looks the same, so
            // this is not final.
            Err(_) => Err(Error::unreachable(
                &node.name,
                format!(
                    "it is not in maintenance mode, and its certificate is not from this cluster's \
                     secrets ({stranger}); import the secrets that it was set up with, or reset it"
                ),
            )),
        }
    }
}

/// The outer error is the dialer's, the inner one the handshake's.
async fn open(
    cx: &Context,
    connector: &TlsConnector,
    node: &Machine,
) -> Result<io::Result<Client>> {
    let stream = cx.dial(node, PORT).await?;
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
fn is_of_another_authority(error: &io::Error) -> bool {
    let cause = error.get_ref().and_then(|cause| cause.downcast_ref());
    matches!(cause, Some(rustls::Error::InvalidCertificate(why)) if !matches!(why, CertificateError::NotValidForNameContext { .. }))
}
