//! What a provider needs from inside machines.

use std::net::IpAddr;

use async_trait::async_trait;
use keelwright_model::Stage;
use keelwright_netplan::Observed;

use crate::Result;

/// What a machine reads at its first boot.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct BootData {
    /// The user data. Empty for a machine that is configured over its API.
    pub user_data: Vec<u8>,
    /// A cloud-init network configuration, where the cloud does not hand out addresses.
    pub network_config: Option<Vec<u8>>,
}

impl BootData {
    /// Boot data of these two parts.
    pub fn new(user_data: Vec<u8>, network_config: Option<Vec<u8>>) -> Self {
        Self {
            user_data,
            network_config,
        }
    }
}

/// What a provider needs from inside machines. Whoever drives the engine implements it.
#[async_trait]
pub trait Guests: Send + Sync {
    /// What `machine` reads at its first boot. Asked before each attempt to create it, once its
    /// dependencies exist. Here and in the next call, `observed` may lack the other workers.
    async fn boot_data(&self, machine: &str, observed: &Observed) -> Result<BootData>;

    /// Waits until the bastion forwards traffic. Asked before a node behind it is powered on.
    async fn await_way_out(&self, observed: &Observed) -> Result<()>;

    /// Runs a shell command as root in the rescue system that is starting at `address`, logging
    /// in with Keelwright's SSH key once port 22 answers. The command ends by powering the
    /// machine off, so the call may be dropped before it returns.
    async fn run_in_rescue(&self, address: IpAddr, command: &str) -> Result<()>;

    /// Hears that all that an apply still has to do belongs to this stage or a later one, so that
    /// work on the machines of earlier stages can begin.
    fn stage_reached(&self, _stage: Stage, _observed: &Observed) {}
}
