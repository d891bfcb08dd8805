#![doc = include_str!("../README.md")]

mod adoption;
#[cfg(feature = "azure")]
mod azure;
mod blueprint;
#[cfg(any(feature = "azure", feature = "hetzner", feature = "proxmox"))]
mod common;
mod connection;
mod digest;
mod engine;
mod error;
mod existing;
mod graph;
mod guests;
#[cfg(feature = "hetzner")]
mod hetzner;
pub mod http;
mod inventory;
mod pace;
mod provider;
#[cfg(feature = "proxmox")]
mod proxmox;
mod reference;
mod resource;
mod trace;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub use async_trait::async_trait;
use keelwright_model::{Attachments, Cluster, Problem, Provider as Cloud, ProviderKind};
use keelwright_netplan::Lock;
pub use secrecy::SecretString;
pub use tokio_util::sync::CancellationToken;

pub use self::adoption::{Difference, Located, LocatedNode};
pub use self::blueprint::{Blueprint, Boot, Image, Needs, Owner};
pub use self::connection::{Connection, Transport};
pub use self::engine::{
    Action, Context, Engine, EngineError, Event, Failure, Goal, Hold, Kept, Permit, Reason,
    ResourceChange, Survey,
};
pub use self::error::{Error, ErrorClass, Result, optional};
pub use self::graph::{Graph, GraphEntry};
pub use self::guests::{BootData, Guests};
pub use self::inventory::{Inventory, InventoryEntry};
pub use self::pace::Pace;
pub use self::provider::{Preflight, Price, Provider};
pub use self::reference::{Key, Ref};
pub use self::resource::{Effect, Found, Resource, Retention, kind};
pub use self::trace::{MachineTrace, Trace};

/// What the cluster's provider would refuse, as far as can be told offline.
pub fn check(cluster: &Cluster, lock: &Lock) -> Vec<Problem> {
    let mut problems = match cluster.provider_kind() {
        #[cfg(feature = "azure")]
        ProviderKind::Azure => azure::check(cluster, lock),
        #[cfg(feature = "hetzner")]
        ProviderKind::Hetzner => hetzner::check(cluster, lock),
        #[cfg(feature = "proxmox")]
        ProviderKind::Proxmox => proxmox::check(cluster),
        ProviderKind::Existing => Vec::new(),
        #[cfg(not(feature = "azure"))]
        ProviderKind::Azure => Vec::new(),
        #[cfg(not(feature = "hetzner"))]
        ProviderKind::Hetzner => Vec::new(),
        #[cfg(not(feature = "proxmox"))]
        ProviderKind::Proxmox => Vec::new(),
        // It was checked with its settings.
        ProviderKind::Outside(_) => Vec::new(),
    };
    problems.extend(existing::check(cluster, lock));
    problems
}

/// The provider that the cluster file names. Nothing is sent yet.
///
/// # Errors
/// If a credential is missing, or the provider's Cargo feature is off.
#[cfg_attr(not(feature = "proxmox"), expect(unused_variables))]
pub fn connect(
    cluster: &Cluster,
    attachments: &Attachments,
    connection: &Connection,
) -> Result<Arc<dyn Provider>> {
    match cluster.provider() {
        #[cfg(feature = "azure")]
        Cloud::Azure(_) => Ok(Arc::new(azure::Azure::connect(cluster, connection)?)),
        #[cfg(feature = "hetzner")]
        Cloud::Hetzner(_) => hetzner::connect(connection),
        #[cfg(feature = "proxmox")]
        Cloud::Proxmox(settings) => proxmox::connect(settings, attachments, connection),
        Cloud::Existing(_) => Ok(Arc::new(existing::Existing)),
        other => Err(Error::permanent(format!(
            "this build has no support for the {} provider",
            other.kind()
        ))),
    }
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
