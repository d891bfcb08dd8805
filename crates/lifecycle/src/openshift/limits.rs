//! What is refused on OpenShift, before anything is written.

use std::time::{Duration, SystemTime};

use keelwright_netplan::MachineRole;
use keelwright_providers::{Action, kind};

use crate::{Change, Error, Result};

/// The installer names the resources anew each time it runs.
pub(super) fn same_installation(recorded: Option<&String>, infra_id: &str) -> Result<()> {
    match recorded.filter(|recorded| *recorded != infra_id) {
        Some(recorded) => Err(Error::refused(
            format!(
                "the installer's files are for {infra_id}, and this cluster was begun as {recorded}"
            ),
            "put the earlier files back; to start afresh, run `keelwright destroy` with them first",
        )),
        None => Ok(()),
    }
}

/// `expiry` is in seconds since the Unix epoch.
pub(super) fn unexpired(expiry: Option<i64>, now: SystemTime) -> Result<()> {
    let expiry = expiry.and_then(|seconds| {
        SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(seconds.max(0).unsigned_abs()))
    });
    match expiry.and_then(|expiry| now.duration_since(expiry).ok()) {
        Some(since) => Err(Error::refused(
            format!(
                "the certificates in the installer's files expired {} minutes ago, so no cluster can be founded from them",
                since.as_secs() / 60
            ),
            "run `keelwright destroy` if anything was made, then `openshift-install create ignition-configs` in an empty folder",
        )),
        None => Ok(()),
    }
}

/// `role` is that of the machine that `change` names, if it names one.
pub(super) fn allowed(
    change: &Change,
    role: Option<MachineRole>,
    is_bootstrapped: bool,
) -> Result<()> {
    let rebuilds = change.restarts || change.action == Action::Replace;
    let fix = match role.filter(|_| change.kind == kind::MACHINE) {
        Some(MachineRole::ControlPlane)
            if change.is_disruptive() || is_bootstrapped && change.action == Action::Create =>
        {
            "undo the edit; to replace a control plane, follow OpenShift's own procedure"
        }
        Some(MachineRole::Worker) if rebuilds => {
            "add a pool with the new settings, then shrink this one"
        }
        _ => return Ok(()),
    };
    Err(Error::refused(
        format!(
            "cannot {change}: OpenShift upgrades itself and manages its own etcd, so only its workers can be scaled"
        ),
        fix,
    ))
}

#[cfg(test)]
mod tests {
    use keelwright_model::Stage;

    use super::*;

    #[test]
    fn a_running_cluster_only_scales_its_workers() {
        let is_allowed = |action, role| {
            allowed(
                &Change::new(action, kind::MACHINE, "a", Stage::Workers),
                Some(role),
                true,
            )
            .is_ok()
        };
        assert!(
            is_allowed(Action::Create, MachineRole::Worker)
                && is_allowed(Action::Delete, MachineRole::Worker)
        );
        assert!(
            is_allowed(Action::Update, MachineRole::ControlPlane),
            "new tags disturb nothing"
        );
        assert!(!is_allowed(Action::Replace, MachineRole::Worker));
        assert!(
            [Action::Create, Action::Replace, Action::Delete]
                .iter()
                .all(|action| !is_allowed(*action, MachineRole::ControlPlane))
        );
    }

    #[test]
    fn files_are_good_until_their_first_certificate_expires() {
        let at = |seconds| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
        assert!(unexpired(Some(1000), at(999)).is_ok());
        assert!(
            unexpired(Some(1000), at(1120))
                .unwrap_err()
                .to_string()
                .contains("expired 2 minutes ago")
        );
    }
}
