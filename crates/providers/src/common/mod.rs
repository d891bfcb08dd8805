//! What is the same on several of the clouds.

pub(crate) mod checksum;
#[cfg(any(feature = "hetzner", feature = "proxmox"))]
pub(crate) mod endpoint;
pub(crate) mod images;
#[cfg(any(feature = "hetzner", feature = "proxmox"))]
pub(crate) mod last_listing;
pub(crate) mod ownership;

use std::collections::BTreeSet;

use keelwright_model::{Node, Problem, Stage};

use crate::{Error, ErrorClass, Result};

/// Drops repeats: the counted nodes of a pool share their settings, and so their problems.
pub(crate) fn distinct(mut problems: Vec<Problem>) -> Vec<Problem> {
    let mut seen = BTreeSet::new();
    problems.retain(|problem| seen.insert(problem.to_string()));
    problems
}

/// The ports, and the former SSH ports too if the present one is among them.
#[cfg(any(feature = "azure", feature = "hetzner"))]
pub(crate) fn with_former_ssh_ports(
    ports: impl IntoIterator<Item = u16>,
    cluster: &keelwright_model::Cluster,
    needs: &crate::Needs,
) -> BTreeSet<u16> {
    let mut ports: BTreeSet<u16> = ports.into_iter().collect();
    if ports.contains(&cluster.ssh_port()) {
        ports.extend(&needs.former_ssh_ports);
    }
    ports
}

/// The error of a change that stopped a machine and failed, given how putting it back went.
pub(crate) fn after_rollback(error: Error, roll_back: Result<()>) -> Error {
    match roll_back {
        // Each further try would stop it again.
        Ok(()) if error.class() == ErrorClass::Capacity => error.with_class(ErrorClass::Permanent),
        Ok(()) => error,
        Err(_) => error.about("it may not be running"),
    }
}

/// Says that a machine which a change would delete has the cloud's protection against that.
#[cfg(any(feature = "hetzner", feature = "proxmox"))]
pub(crate) fn protected_machines(
    changes: &[crate::ResourceChange],
    is_protected: impl Fn(&str) -> bool,
) -> impl Iterator<Item = Problem> {
    use crate::{Action, kind};
    let doomed = changes.iter().filter(|it| {
        it.kind == kind::MACHINE && matches!(it.action, Action::Delete | Action::Replace)
    });
    doomed.filter(move |it| is_protected(&it.name)).map(|it| {
        Problem::error(
            "provider",
            format!("{} is protected against being deleted or rebuilt", it.name),
            "lift its protection in the provider's console",
        )
    })
}

/// The stage that makes a node's machine.
pub(crate) fn stage_of(node: &Node) -> Stage {
    if node.is_control_plane() {
        Stage::ControlPlane
    } else {
        Stage::Workers
    }
}

#[cfg(any(feature = "azure", feature = "hetzner"))]
pub(crate) fn time_of(text: &str) -> Option<std::time::SystemTime> {
    time::OffsetDateTime::parse(text, &time::format_description::well_known::Rfc3339)
        .ok()
        .map(Into::into)
}
