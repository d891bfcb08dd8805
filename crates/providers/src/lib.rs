#![doc = include_str!("../README.md")]

mod blueprint;
mod connection;
mod engine;
mod error;
mod graph;
pub mod http;
mod pace;
mod provider;
mod resource;

use std::sync::Arc;

pub use async_trait::async_trait;
use keelwright_model::{Attachments, Cluster, Problem};
use keelwright_netplan::Lock;

pub use self::blueprint::{Blueprint, Boot, BootData, Guests, Image, Needs, Owner};
pub use self::connection::{Connection, Transport};
pub use self::engine::{
    Action, Change, Context, Engine, EngineError, Event, Failure, Goal, Hold, Kept, Reason, Survey,
    Turn,
};
pub use self::error::{Error, ErrorClass, Result, optional};
pub use self::graph::{Graph, GraphEntry, Inventory, InventoryEntry};
pub use self::pace::Pace;
pub use self::provider::{MachineTrace, Preflight, Price, Provider, Trace};
pub use self::resource::{Effect, Found, Key, Ref, Resource, Retention, kind};

/// What the cluster's provider would refuse, as far as can be told offline.
pub fn check(_cluster: &Cluster, _lock: &Lock) -> Vec<Problem> {
    Vec::new()
}

/// The provider that the cluster file names. Nothing is sent yet.
///
/// # Errors
/// If a credential is missing, or the provider's Cargo feature is off.
pub fn connect(
    _cluster: &Cluster,
    _attachments: &Attachments,
    _connection: &Connection,
) -> Result<Arc<dyn Provider>> {
    Err(Error::permanent(
        "this build has no support for the cluster's provider",
    ))
}
