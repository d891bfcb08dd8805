//! What a run is to achieve.

use keelwright_model::Stage;
use serde::{Deserialize, Serialize};

/// What a run is to achieve. The default is a whole `apply` that loses no data.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Intent {
    /// The command.
    pub goal: Goal,
    /// The last stage to run.
    pub until: Stage,
    /// Whether data may be lost: volumes, and claims that lie on a node or belong to a chart.
    pub delete_volumes: bool,
    /// Whether cached images that are no longer needed are deleted.
    #[serde(default)]
    pub delete_images: bool,
}

/// The command behind an [`Intent`].
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum Goal {
    /// The cluster that the file describes.
    #[default]
    Apply,
    /// This node built anew, and nothing else.
    Replace(String),
    /// The cluster that the file describes, with etcd's data from a backup.
    Restore,
    /// No cluster.
    Destroy,
    /// The machines of this pool or this name, or all, rebooted, and nothing else.
    Reboot(Option<String>),
    /// The same machines with their system's updates, and rebooted where those need it.
    Patch(Option<String>),
    /// Every node with new certificates, and nothing else.
    Renew,
    /// The cluster that the file describes, through the rest of [`World::rotation`](crate::World::rotation).
    Rotate,
}

impl Goal {
    /// The words of its command, if that visits each machine once and leaves the file's edits alone.
    pub fn maintenance(&self) -> Option<String> {
        let verb = match self {
            Self::Reboot(_) => "reboot",
            Self::Patch(_) => "patch",
            Self::Renew => "rotate certificates",
            Self::Apply | Self::Replace(_) | Self::Restore | Self::Destroy | Self::Rotate => {
                return None;
            }
        };
        Some(
            self.target()
                .map_or(verb.to_owned(), |target| format!("{verb} {target}")),
        )
    }

    /// Whether it is about the machine of this name and pool.
    pub fn concerns(&self, name: &str, pool: Option<&str>) -> bool {
        match self {
            Self::Replace(node) => node == name,
            _ => self
                .target()
                .is_none_or(|it| it == name || Some(it) == pool),
        }
    }

    pub(crate) fn target(&self) -> Option<&str> {
        match self {
            Self::Reboot(target) | Self::Patch(target) => target.as_deref(),
            _ => None,
        }
    }
}

impl From<Goal> for Intent {
    fn from(goal: Goal) -> Self {
        Self {
            goal,
            until: Stage::Cleanup,
            delete_volumes: false,
            delete_images: false,
        }
    }
}

impl Default for Intent {
    fn default() -> Self {
        Goal::Apply.into()
    }
}
