//! Everything behind a simulated cloud's API: the network and the machines on it.
//!
//! A simulated machine decides only from what it was sent: its user data, the files and commands
//! that arrive by SSH, and its Talos configuration. Its servers speak the real protocols.

mod backend;
mod cluster;
mod guest;
mod journal;
mod k3s;
mod keys;
mod kube;
mod kubeadm;
mod linux;
mod network;
mod network_config;
mod openshift;
mod simulated;
mod state;

mod talos;
#[cfg(test)]
mod tests;
mod text;
mod tls;
mod watch;
mod world;

pub(crate) use kube::{Started, would_schedule};

pub use backend::{Backend, Stream, Violation, ViolationKind};
pub use guest::Health;
pub use openshift::write_installer_files;
pub use simulated::Simulated;
pub use talos::{Drive, generate_talos_secrets};
pub use world::{
    Disk, Egress, FirewallRule, HealthCheck, Image, Interface, Listener, LoadBalancer, Machine,
    Network, World,
};
