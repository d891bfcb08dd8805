//! What a run is to achieve.

use crate::Backup;
use keelwright_pki::Subject;
use keelwright_planner::{self as planner, Goal, Stage};

/// What a run is to achieve.
#[derive(Debug, Clone, Default)]
pub struct Intent {
    pub(super) aim: planner::Intent,
    pub(super) backup: Option<Backup>,
    pub(super) subject: Option<Subject>,
}

impl Intent {
    fn of(goal: Goal, backup: Option<Backup>) -> Self {
        let aim = goal.into();
        Self {
            aim,
            backup,
            subject: None,
        }
    }

    /// The cluster that the file describes.
    pub fn apply() -> Self {
        Self::of(Goal::Apply, None)
    }

    /// One node built anew under its name, address and volumes. All else stays as it is.
    pub fn replace(node: impl Into<String>) -> Self {
        Self::of(Goal::Replace(node.into()), None)
    }

    /// The cluster that the file describes, with the control plane rebuilt from a backup.
    pub fn restore(backup: Backup) -> Self {
        Self::of(Goal::Restore, Some(backup))
    }

    /// No cluster. Data volumes stay.
    pub fn destroy() -> Self {
        Self::of(Goal::Destroy, None)
    }

    /// The machines of a pool or a name, or all, drained and rebooted in turn. All else stays as it is.
    pub fn reboot(target: Option<String>) -> Self {
        Self::of(Goal::Reboot(target), None)
    }

    /// The same machines with their system's updates, and rebooted where those need it.
    pub fn patch(target: Option<String>) -> Self {
        Self::of(Goal::Patch(target), None)
    }

    /// Every node with new certificates, also if they have expired. All else stays as it is.
    pub fn renew_certificates() -> Self {
        Self::of(Goal::Renew, None)
    }

    /// The cluster with new keys of one kind, and the old ones refused.
    pub fn rotate(subject: Subject) -> Self {
        Self {
            subject: Some(subject),
            ..Self::of(Goal::Rotate, None)
        }
    }

    /// Stops after a stage.
    #[must_use]
    pub fn until(mut self, until: Stage) -> Self {
        self.aim.until = until;
        self
    }

    /// Sets whether data may be lost: volumes that are no longer wanted, and the claims that lie on
    /// a node that is wiped or belong to a chart that is removed.
    #[must_use]
    pub fn deleting_volumes(mut self, delete_volumes: bool) -> Self {
        self.aim.delete_volumes = delete_volumes;
        self
    }

    /// Sets whether the cached images that this cluster no longer needs are deleted.
    #[must_use]
    pub fn deleting_images(mut self, delete_images: bool) -> Self {
        self.aim.delete_images = delete_images;
        self
    }
}
