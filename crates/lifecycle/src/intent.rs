//! What a run is to achieve.

use keelwright_model::Stage;

use crate::Backup;

/// What a run is to achieve.
#[derive(Debug, Clone)]
pub struct Intent {
    pub(crate) until: Stage,
    pub(crate) destroy: bool,
    pub(crate) delete_volumes: bool,
    pub(crate) replace: Option<String>,
    pub(crate) backup: Option<Backup>,
}

impl Default for Intent {
    fn default() -> Self {
        Self::apply()
    }
}

impl Intent {
    /// The cluster that the file describes.
    pub fn apply() -> Self {
        Self {
            until: Stage::Cleanup,
            destroy: false,
            delete_volumes: false,
            replace: None,
            backup: None,
        }
    }

    /// The same, with one node built anew under its name, address and volumes.
    pub fn replace(node: impl Into<String>) -> Self {
        Self {
            replace: Some(node.into()),
            ..Self::apply()
        }
    }

    /// The same, with the control plane rebuilt from a backup.
    pub fn restore(backup: Backup) -> Self {
        Self {
            backup: Some(backup),
            ..Self::apply()
        }
    }

    /// No cluster. Data volumes stay.
    pub fn destroy() -> Self {
        Self {
            destroy: true,
            ..Self::apply()
        }
    }

    /// Stops after a stage.
    #[must_use]
    pub fn until(self, until: Stage) -> Self {
        Self { until, ..self }
    }

    /// Sets whether data volumes that are no longer wanted are deleted.
    #[must_use]
    pub fn deleting_volumes(self, delete_volumes: bool) -> Self {
        Self {
            delete_volumes,
            ..self
        }
    }
}
