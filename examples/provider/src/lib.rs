//! A provider written outside Keelwright, for a made-up hypervisor.
//!
//! [`Rack`] says which resources a cluster needs, lists those that exist, and makes the calls.
//! Comparing, ordering and retrying are the engine's work. Give it to
//! `keelwright_lifecycle::Session::with_provider` to run whole clusters on it, as the test does.

mod hypervisor;
mod provider;

pub use self::hypervisor::{Hypervisor, Vm};
pub use self::provider::Rack;
