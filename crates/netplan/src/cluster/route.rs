//! How a cluster and its machines were last reached, which an edit to the file does not change.

use std::net::IpAddr;

use keelwright_model::{AccessPath, Cluster, ExistingBastion};
use serde::{Deserialize, Serialize};

/// An [`AccessPath`] that outlives the cluster file that asked for it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Route {
    /// Straight to the nodes' private addresses.
    Private,
    /// Straight to their public addresses.
    Public,
    /// Through a control plane that has a public address.
    ControlPlane,
    /// Through the bastion that was made with the cluster.
    Dedicated,
    /// Through a bastion that was already running. Its paths are as the file wrote them.
    Existing(ExistingBastion),
}

impl Route {
    /// The access path that the cluster file asks for.
    pub fn of(cluster: &Cluster) -> Self {
        match cluster.access_path() {
            AccessPath::Private => Self::Private,
            AccessPath::Public => Self::Public,
            AccessPath::ControlPlane => Self::ControlPlane,
            AccessPath::Dedicated(_) => Self::Dedicated,
            AccessPath::Existing(bastion) => Self::Existing(bastion.clone()),
        }
    }
}

/// How to log in to one machine.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Login {
    /// The SSH user.
    pub user: String,
    /// The SSH port.
    pub port: u16,
    /// The address to dial, if that is not the machine's own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reach_at: Option<IpAddr>,
}
