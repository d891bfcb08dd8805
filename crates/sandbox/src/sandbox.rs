//! The handle that callers hold.

use std::collections::BTreeMap;
use std::fs::File;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use keelwright_model::Cluster;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::control::{self, Command};
use crate::existing_hosts::{Host, Login};
use crate::fixtures::Fixtures;
use crate::folder::Folder;
use crate::hub::Hub;
use crate::machines::Simulated;
use crate::server::{self, Address};
use crate::{Endpoints, Error, Faults, LoggedRequest, Options, Resource, Service, accounts, store};

/// How long to wait for a process that has claimed the folder to start serving it.
const JOIN_ATTEMPTS: u32 = 100;
const JOIN_INTERVAL: Duration = Duration::from_millis(100);

/// Simulated clouds and their machines, served on loopback until this is dropped.
pub struct Sandbox {
    folder: Folder,
    address: Address,
    /// `None` when another handle serves the folder.
    serving: Option<Serving>,
}

struct Serving {
    hub: Arc<Hub>,
    _claim: File,
}

impl Drop for Serving {
    fn drop(&mut self) {
        self.hub.closed.cancel();
    }
}

/// What a service answered to [`Sandbox::call`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Reply {
    /// The HTTP status.
    pub status: u16,
    /// The JSON body, or null.
    pub body: Value,
}

impl Sandbox {
    /// Opens the sandbox that is stored in `folder`, or an empty one.
    ///
    /// The first handle on a folder serves it. Later ones, from any process, join that one: they
    /// share its proxy and its options, and work for as long as it lives.
    pub async fn open(folder: impl AsRef<Path>, options: Options) -> Result<Self, Error> {
        let folder = Folder::create(folder.as_ref())?;
        for _ in 0..JOIN_ATTEMPTS {
            if let Some(claim) = folder.claim()? {
                return Self::serve(folder, claim, options).await;
            }
            if let Ok(Some(address)) = store::load::<Option<Address>>(&folder.address())
                && control::send(&address, &Command::Resources).await.is_ok()
            {
                return Ok(Self {
                    folder,
                    address,
                    serving: None,
                });
            }
            tokio::time::sleep(JOIN_INTERVAL).await;
        }
        Err(folder.in_use())
    }

    fn serve(
        folder: Folder,
        claim: File,
        options: Options,
    ) -> BoxFuture<'static, Result<Self, Error>> {
        Box::pin(async move {
            let serving = Serving {
                hub: Arc::new(Hub::open(folder.clone(), options).await?),
                _claim: claim,
            };
            let address = server::start(serving.hub.clone()).await?;
            tokio::spawn(serving.hub.clone().run_autoscaler());
            store::write(&folder.ca(), address.ca_pem.as_bytes())
                .map_err(Error::at(&folder.ca()))?;
            store::save(&folder.address(), &address).map_err(Error::at(&folder.address()))?;
            Ok(Self {
                folder,
                address,
                serving: Some(serving),
            })
        })
    }

    /// Forgets everything in the sandbox that is stored in `folder`, which must not be open.
    pub fn reset(folder: impl AsRef<Path>) -> Result<(), Error> {
        Folder::create(folder.as_ref())?.clear()
    }

    /// Puts into the account what `cluster` names as existing: hosts, storages, bridges, zones, a
    /// bastion, machines. What is already there is left as it is.
    pub async fn furnish(&self, cluster: &Cluster) -> Result<(), Error> {
        self.run(Command::Furnish(Box::new(Fixtures::of(cluster))))
            .await
    }

    /// Sets up a machine with Ubuntu outside any cloud. `user` logs in with the identity of
    /// [`variables`](Self::variables), and may use `sudo`.
    pub async fn add_machine(&self, name: &str, address: IpAddr, user: &str) -> Result<(), Error> {
        let login = Login {
            user: user.to_owned(),
            port: 22,
        };
        let fixtures = Fixtures {
            hosts: vec![Host::plain(name, address, login)],
            ..Fixtures::default()
        };
        self.run(Command::Furnish(Box::new(fixtures))).await
    }

    /// The HTTP CONNECT proxy through which every service and machine is reached.
    pub fn proxy(&self) -> SocketAddr {
        self.address.proxy
    }

    /// The certificate that the services' certificates chain to.
    pub fn ca_pem(&self) -> &str {
        &self.address.ca_pem
    }

    /// A file that holds [`ca_pem`](Self::ca_pem).
    pub fn ca_file(&self) -> PathBuf {
        self.folder.ca()
    }

    /// The services' own loopback addresses, for clients that do not use the proxy.
    pub fn endpoints(&self) -> &Endpoints {
        &self.address.endpoints
    }

    /// The simulated accounts' credentials, under their usual variable names; the SSH identity and
    /// known hosts for furnished machines; and the checksums of the stand-ins for pinned images.
    pub fn variables(&self) -> BTreeMap<String, String> {
        let files = [
            ("KEELWRIGHT_IMAGE_CHECKSUMS", self.folder.checksums()),
            ("KEELWRIGHT_SSH_IDENTITY", self.folder.identity()),
            ("KEELWRIGHT_SSH_KNOWN_HOSTS", self.folder.known_hosts()),
        ];
        let files = files.into_iter().filter(|(_, path)| path.exists());
        let files = files.map(|(name, path)| (name.to_owned(), path.display().to_string()));
        accounts::credentials()
            .map(|(name, value)| (name.to_owned(), value.to_owned()))
            .chain(files)
            .collect()
    }

    /// What has been made, in order of kind and name, without the catalogues and fixtures.
    pub async fn resources(&self) -> Result<Vec<Resource>, Error> {
        self.run(Command::Resources).await
    }

    /// Makes a resource vanish behind its owner's back.
    pub async fn remove(&self, kind: &str, name: &str) -> Result<(), Error> {
        let found: bool = self.run(Command::Remove(Resource::new(kind, name))).await?;
        found.then_some(()).ok_or_else(|| Error::NotFound {
            kind: kind.to_owned(),
            name: name.to_owned(),
        })
    }

    /// Calls a service as someone else in the same account would: to plant a neighbour's resource
    /// or a cloud controller's, to change one, or to look. `target` is a path with its query, and
    /// `body` is null for none. The service's rules apply, but faults and rate limits do not, the
    /// call is not logged, and its operations end at once.
    pub async fn call(
        &self,
        service: Service,
        method: &str,
        target: &str,
        body: Value,
    ) -> Result<Reply, Error> {
        self.run(Command::Call {
            service,
            method: method.to_owned(),
            target: target.to_owned(),
            body,
        })
        .await
    }

    /// The harm that the machines have seen done, such as a second founder or a lost quorum.
    pub async fn violations(&self) -> Result<Vec<String>, Error> {
        self.run(Command::Violations).await
    }

    /// Why the cluster autoscaler's last scan ended early, if it did.
    pub async fn autoscaler_failure(&self) -> Result<Option<String>, Error> {
        self.run(Command::AutoscalerFailure).await
    }

    /// The simulated machines, unless they are another handle's or were replaced in the options.
    pub fn machines(&self) -> Option<&Simulated> {
        self.serving.as_ref()?.hub.simulated.as_deref()
    }

    /// The user data of each machine that has some, by the machine's name.
    pub async fn user_data(&self) -> Result<BTreeMap<String, String>, Error> {
        self.run(Command::UserData).await
    }

    /// Every request that the services have had since the last reset, oldest first.
    pub fn requests(&self) -> Result<Vec<LoggedRequest>, Error> {
        let path = self.folder.requests();
        LoggedRequest::read_all(&path).map_err(Error::at(&path))
    }

    /// Replaces the faults in force, mends a cut, and counts writes from the start again.
    pub async fn set_faults(&self, faults: Faults) -> Result<(), Error> {
        self.run(Command::SetFaults(faults)).await
    }

    /// Waits until a [`Cut`](crate::Cut) has struck, which is the moment to kill the client. On a
    /// handle that joined another, it waits for ever.
    pub async fn await_cut(&self) {
        match &self.serving {
            Some(serving) => serving.hub.await_cut().await,
            None => std::future::pending().await,
        }
    }

    async fn run<T: DeserializeOwned>(&self, command: Command) -> Result<T, Error> {
        let result = match &self.serving {
            Some(serving) => serving.hub.run(command).await?,
            None => control::send(&self.address, &command).await?,
        };
        serde_json::from_value(result).map_err(|error| Error::Owner(error.to_string()))
    }
}

impl std::fmt::Debug for Sandbox {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Sandbox")
            .field("folder", &self.folder)
            .field("proxy", &self.proxy())
            .finish_non_exhaustive()
    }
}
