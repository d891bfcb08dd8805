//! Everything behind a simulated cloud's API: the network and the machines on it.

mod backend;
mod simulated;
mod world;

pub use backend::{Backend, Stream, Violation, ViolationKind};
pub use simulated::Simulated;
pub use world::{
    Disk, FirewallRule, Image, Interface, Listener, LoadBalancer, Machine, Network, WayOut, World,
};
