//! The sandbox's loopback listeners.

mod api;
mod proxy;
mod tls;

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::net::{TcpListener, TcpStream};

use crate::hub::Hub;
use crate::{Error, Service};
use tls::Authority;

/// Where clients that do not use the proxy find the services.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Endpoints {
    /// The Hetzner API over plain HTTP, ending in `/v1`: a value for `HCLOUD_ENDPOINT`.
    pub hetzner: String,
    /// The origin of the Proxmox API, over HTTPS under the sandbox's CA.
    pub proxmox: String,
    /// The origin of Azure's token service and Resource Manager, over HTTPS under the sandbox's CA.
    pub azure: String,
}

/// How to reach a running sandbox.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Address {
    pub(crate) proxy: SocketAddr,
    pub(crate) endpoints: Endpoints,
    pub(crate) ca_pem: String,
    /// Commands carry it, so that they cannot reach another sandbox that took over the port.
    pub(crate) key: String,
}

struct Server {
    hub: Arc<Hub>,
    authority: Authority,
}

/// Serves `hub` until it is closed.
pub(crate) async fn start(hub: Arc<Hub>) -> Result<Address, Error> {
    let server = Arc::new(Server {
        hub,
        authority: Authority::generate()?,
    });
    let hetzner = server
        .listen(|server, stream| api::serve(server.hub.clone(), Service::Hetzner, stream))
        .await?;
    Ok(Address {
        proxy: server.listen(proxy::serve).await?,
        endpoints: Endpoints {
            hetzner: format!("http://{hetzner}/v1"),
            proxmox: format!("https://{}", server.listen_tls(Service::Proxmox).await?),
            azure: format!("https://{}", server.listen_tls(Service::Azure).await?),
        },
        ca_pem: server.authority.pem(),
        key: server.hub.key.clone(),
    })
}

impl Server {
    /// A connection that fails is its client's concern alone, so the result is dropped.
    fn spawn(&self, task: impl Future<Output = io::Result<()>> + Send + 'static) {
        tokio::spawn(self.hub.closed.clone().run_until_cancelled_owned(task));
    }

    async fn listen_tls(self: &Arc<Self>, service: Service) -> Result<SocketAddr, Error> {
        let tls = self.authority.acceptor(&Ipv4Addr::LOCALHOST.to_string())?;
        self.listen(move |server, stream| {
            let handshake = tls.accept(stream);
            async move { api::serve(server.hub.clone(), service, handshake.await?).await }
        })
        .await
    }

    async fn listen<F>(
        self: &Arc<Self>,
        serve: impl Fn(Arc<Self>, TcpStream) -> F + Send + 'static,
    ) -> Result<SocketAddr, Error>
    where
        F: Future<Output = io::Result<()>> + Send + 'static,
    {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))
            .await
            .map_err(Error::Listen)?;
        let address = listener.local_addr().map_err(Error::Listen)?;
        let server = self.clone();
        self.spawn(async move {
            loop {
                let accepted = listener.accept().await;
                match accepted.and_then(|(stream, _)| stream.set_nodelay(true).map(|()| stream)) {
                    Ok(stream) => server.spawn(serve(server.clone(), stream)),
                    // Most likely out of file descriptors, until some connections end.
                    Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
                }
            }
        });
        Ok(address)
    }
}
