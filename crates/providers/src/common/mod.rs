//! What is the same on several of the clouds.

#[cfg(any(feature = "hetzner", feature = "proxmox"))]
pub(crate) mod endpoint;
#[cfg(any(feature = "hetzner", feature = "proxmox"))]
pub(crate) mod last_listing;
pub(crate) mod ownership;

use std::collections::BTreeSet;

use keelwright_model::{Node, Problem, Stage};

/// Drops repeats: the counted nodes of a pool share their settings, and so their problems.
pub(crate) fn distinct(mut problems: Vec<Problem>) -> Vec<Problem> {
    let mut seen = BTreeSet::new();
    problems.retain(|problem| seen.insert(problem.to_string()));
    problems
}

/// The stage that makes a node's machine.
pub(crate) fn stage_of(node: &Node) -> Stage {
    if node.is_control_plane() {
        Stage::ControlPlane
    } else {
        Stage::Workers
    }
}
