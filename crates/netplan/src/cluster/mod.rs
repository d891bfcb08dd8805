//! The address layouts of Keelwright's providers, and the lock file.

mod addresses;
mod identity;
mod lock;
mod names;
mod observed;

pub use addresses::{AddressPlan, Interface};
pub use identity::{ClusterId, ClusterIdError, Mac};
pub use lock::{Lock, Machine, MachineRole};
pub use names::PRIMARY_NETWORK;
pub use observed::{Observed, ObservedMachine};
