//! The engine against a cloud in memory, and the providers against the sandbox's stand-ins.

#![allow(
    clippy::unwrap_used,
    reason = "a helper that fails should fail its test"
)]
#![cfg_attr(
    not(all(feature = "azure", feature = "hetzner", feature = "proxmox")),
    allow(
        dead_code,
        unused_macros,
        reason = "each cloud uses its own part of the helpers"
    )
)]

#[macro_use]
mod weather;

#[cfg(feature = "azure")]
mod azure;
#[cfg(feature = "azure")]
mod azure_edits;
mod azure_hardening;
#[cfg(feature = "azure")]
mod azure_neighbours;
#[cfg(feature = "azure")]
mod azure_preflight;
#[cfg(feature = "azure")]
mod azure_scale_sets;
mod azure_sharing;
mod engine;
#[cfg(all(feature = "azure", feature = "hetzner"))]
mod health_checks;
#[cfg(feature = "hetzner")]
mod hetzner;
#[cfg(feature = "hetzner")]
mod hetzner_edits;
mod hetzner_egress;
#[cfg(feature = "hetzner")]
mod hetzner_rebuilds;
#[cfg(feature = "hetzner")]
mod hetzner_sharing;
mod http;
#[cfg(all(feature = "azure", feature = "hetzner", feature = "proxmox"))]
mod images;
mod memory;
mod origins;
#[cfg(feature = "proxmox")]
mod proxmox;
#[cfg(feature = "proxmox")]
mod proxmox_edits;
#[cfg(feature = "proxmox")]
mod proxmox_sharing;
#[cfg(feature = "proxmox")]
mod proxmox_text;
mod support;
mod trial;
mod tunnels;
