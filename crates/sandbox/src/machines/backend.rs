//! The seam between a simulated cloud's API and whatever runs its machines.

use std::fmt;
use std::io;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite};

use super::{Machine, World};

/// A two-way byte stream to a port of a machine.
pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// Runs the machines of a simulated cloud.
#[async_trait]
pub trait Backend: Send + Sync {
    /// Makes the machines match `world`, which is always the whole truth.
    ///
    /// A machine that is no longer listed is destroyed with its boot disk. Data disks keep their
    /// contents under their ids. Repeating a call changes nothing.
    async fn reconcile(&self, world: &World) -> io::Result<()>;

    /// As [`reconcile`](Self::reconcile), for a back end that has been told of all machines but
    /// those that have `changed` since, and those whose ids are `gone`.
    async fn update(
        &self,
        world: &World,
        _changed: &[Machine],
        _gone: &[String],
    ) -> io::Result<()> {
        self.reconcile(world).await
    }

    /// Connects an operator to `host`, an address or a DNS name.
    ///
    /// Fails where the operator has no route, a firewall is closed or nothing listens.
    async fn connect(&self, host: &str, port: u16) -> io::Result<Box<dyn Stream>>;

    /// The URL of the disk image that a rescue system wrote to this machine's boot disk.
    fn written_image(&self, _machine_id: &str) -> Option<String> {
        None
    }

    /// Whether this machine has powered itself off since the cloud last started it.
    fn has_powered_off(&self, _machine_id: &str) -> bool {
        false
    }

    /// Says that this machine is about to vanish by accident, so that its loss is no violation.
    fn expect_loss(&self, _machine_id: &str) {}

    /// What was done to the machines that no careful operator would do.
    fn violations(&self) -> Vec<Violation> {
        Vec::new()
    }
}

/// A harmful step that the machines saw.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Violation {
    /// The rule that was broken.
    pub kind: ViolationKind,
    /// The name of the machine that it happened to.
    pub machine: String,
}

/// The rules that the machines watch over.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum ViolationKind {
    /// A cluster was founded while another machine still held its etcd data.
    SecondFounder,
    /// Stopping or removing a member left etcd without a majority.
    LostQuorum,
    /// A node was destroyed or reset before it was cordoned and drained.
    UndrainedDelete,
    /// A disk that held a file system was formatted or overwritten, or detached while mounted.
    DataLoss,
    /// Kubernetes was downgraded, or upgraded by more than one minor version.
    VersionSkew,
    /// A certificate request was approved for a machine that is not the cluster's.
    StrangerAdmitted,
    /// An API server took another issuer or audience than the pods' tokens have.
    TokensRefused,
    /// A control plane was taken out of etcd while it held the API's virtual address.
    AddressDropped,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = match self.kind {
            ViolationKind::SecondFounder => "founded the cluster a second time",
            ViolationKind::LostQuorum => "was taken away at the cost of etcd's quorum",
            ViolationKind::UndrainedDelete => "was removed without being drained",
            ViolationKind::DataLoss => "overwrote a disk that held data, or lost one in use",
            ViolationKind::TokensRefused => "refuses the tokens that pods already have",
            ViolationKind::AddressDropped => "left etcd while it held the API's address",
            ViolationKind::VersionSkew => "was downgraded or skipped a minor version",
            ViolationKind::StrangerAdmitted => {
                "is not one of the cluster's machines, but was let in"
            }
        };
        write!(f, "{} {what}", self.machine)
    }
}
