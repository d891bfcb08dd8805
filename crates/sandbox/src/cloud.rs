//! What the sandbox asks of each simulated cloud.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::clock::{self, Time};
use crate::factory::Factory;
use crate::faults::Injector;
use crate::machines::{Machine, World};
use crate::table::Revision;
use crate::wire::{Request, Response};

/// A service that the sandbox stands in for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum Service {
    /// The Hetzner Cloud API.
    Hetzner,
    /// The Proxmox VE API.
    Proxmox,
    /// Azure Resource Manager, with its token service and blob storage.
    Azure,
    /// The Talos Image Factory.
    Factory,
}

impl Service {
    pub(crate) fn usual_host(self) -> &'static str {
        match self {
            Self::Hetzner => "api.hetzner.cloud",
            Self::Proxmox => "localhost:8006",
            Self::Azure => "management.azure.com",
            Self::Factory => "factory.talos.dev",
        }
    }
}

/// Something that was made in a simulated cloud.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Resource {
    /// `machine`, `volume`, `image`, `network`, `loadBalancer` and so on.
    pub kind: String,
    /// Its name in the cloud.
    pub name: String,
}

impl Resource {
    pub(crate) fn new(kind: &str, name: impl Into<String>) -> Self {
        Self {
            kind: kind.to_owned(),
            name: name.into(),
        }
    }
}

/// The circumstances of one request.
pub(crate) struct Context<'a> {
    pub(crate) now: Time,
    pub(crate) delay: Duration,
    pub(crate) speed: f64,
    pub(crate) faults: &'a mut Injector,
    /// What a simulated host can download.
    pub(crate) factory: Factory,
    /// The account's owner is acting, who needs no credentials and has no rate limit.
    pub(crate) is_owner: bool,
}

impl Context<'_> {
    /// When a slow operation that starts now ends.
    pub(crate) fn due(&self) -> Time {
        self.now + self.delay
    }

    /// How long a span on a service's own clock really takes.
    pub(crate) fn real(&self, simulated: Duration) -> Duration {
        clock::real(simulated, self.speed)
    }

    /// Whether lists have caught up with something made at `created`.
    pub(crate) fn is_listed(&self, created: Time) -> bool {
        self.now.since(created) >= self.real(self.faults.list_lag())
    }
}

/// Machines by a key of their account's own, with `None` for one that is not there.
pub(crate) type Machines = Vec<(String, Option<Machine>)>;

/// A service as a state machine, with no I/O and no clock of its own.
pub(crate) trait Cloud {
    fn handle(&mut self, request: &Request, context: &mut Context<'_>) -> Response;

    /// Ends the operations that are due, and says whether there were any.
    fn advance(&mut self, now: Time) -> bool;

    /// An injected error in the service's own format.
    fn error(&self, status: u16, code: Option<&str>) -> Response;

    /// Whether the request asks for a change.
    fn is_write(&self, request: &Request) -> bool {
        !request.is_read()
    }

    /// What has been made, leaving out the catalogue and fixtures.
    fn resources(&self) -> Vec<Resource>;

    /// Makes a resource vanish, whatever depends on it, and says whether it was there.
    fn remove(&mut self, resource: &Resource) -> bool;

    /// Adds what surrounds the machines: networks, load balancers and names.
    fn describe(&self, world: &mut World);

    /// At least those of its machines that have changed.
    fn machines(&self, _since: Revision) -> Machines {
        Vec::new()
    }
}
