//! The engine against a cloud in memory, and the providers against the sandbox's stand-ins.

#![allow(
    clippy::unwrap_used,
    reason = "a helper that fails should fail its test"
)]

mod engine;
#[cfg(feature = "hetzner")]
mod hetzner;
mod http;
mod memory;
#[cfg(feature = "proxmox")]
mod proxmox;
mod support;
#[cfg(any(feature = "hetzner", feature = "proxmox"))]
mod trial;
