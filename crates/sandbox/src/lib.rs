#![doc = include_str!("../README.md")]

mod account_store;
mod accounts;
mod autoscaler;
mod azure;
mod clock;
mod cloud;
mod control;
mod error;
mod existing_hosts;
mod factory;
mod faults;
mod fixtures;
mod folder;
mod hetzner;
mod hub;
mod json;
mod log;
pub mod machines;
mod multipart;
mod options;
mod proxmox;
mod sandbox;
mod server;
mod store;
mod table;
mod wire;
mod world_cache;

pub use cloud::{Resource, Service};
pub use error::Error;
pub use faults::{Cut, Faults, Refusal, Weather};
pub use log::LoggedRequest;
pub use options::Options;
pub use sandbox::{Reply, Sandbox};
pub use server::Endpoints;
