//! The differences that a plan removes, as users read them and as `-o json` prints them.

use std::fmt;

use keelwright_model::{Action, Stage};
use serde::{Deserialize, Serialize};

use crate::{Destination, Drift};

/// The field of a [`Reason`] that names a disk whose contents are lost.
pub(super) const ERASES: &str = "erases";

/// The kinds of [`Change`] that the planner knows. Providers name the others.
pub mod kind {
    /// A virtual machine.
    pub const MACHINE: &str = "machine";
    /// A member of the Kubernetes cluster.
    pub const NODE: &str = "node";
    /// What is on the dedicated bastion.
    pub const BASTION: &str = "bastion";
    /// A Helm release, or an object of the manifests.
    pub const ADDON: &str = "addon";
    /// The nodes of an autoscaled pool, whichever they are by then.
    pub const POOL: &str = "pool";
    /// Something of the cluster as a whole.
    pub const CLUSTER: &str = "cluster";
}

/// One difference between what exists and what should, in the cloud or in the cluster.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Change {
    /// What is done.
    pub action: Action,
    /// A provider's kind, such as `machine` or `volume`; or `node`, `pool`, `bastion`, `addon` or `cluster`.
    pub kind: String,
    /// The name of what is changed.
    pub name: String,
    /// The stage that does it.
    pub stage: Stage,
    /// The machine that a cloud resource is, or belongs to.
    pub machine: Option<String>,
    /// The fields that cause it.
    pub reasons: Vec<Reason>,
    /// Whether a machine, or Kubernetes on it, restarts.
    pub restarts: bool,
    /// Whether a data volume's contents, a claim's, or the cluster's state are lost.
    pub loses_data: bool,
    /// The claims whose data is lost, as `NAMESPACE/NAME`.
    pub claims: Vec<String>,
    /// The pods that are evicted and that no controller starts again, as `NAMESPACE/NAME`.
    pub pods: Vec<String>,
    /// Whether the cloud controller or the CSI driver made it.
    pub leftover: bool,
}

/// A field that differs.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Reason {
    /// The field's name.
    pub field: String,
    /// Its value now, where that can be shown.
    pub from: Option<String>,
    /// The value wanted; without `from`, a remark.
    pub to: String,
}

impl Change {
    /// A change with no reasons yet, which disturbs and loses nothing beyond its action.
    pub fn new(action: Action, kind: &str, name: impl Into<String>, stage: Stage) -> Self {
        Self {
            action,
            kind: kind.to_owned(),
            name: name.into(),
            stage,
            machine: None,
            reasons: Vec::new(),
            restarts: false,
            loses_data: false,
            claims: Vec::new(),
            pods: Vec::new(),
            leftover: false,
        }
    }

    /// Whether both do the same to the same thing, whatever their reasons.
    pub fn is_like(&self, other: &Self) -> bool {
        (self.action, &self.kind, &self.name) == (other.action, &other.kind, &other.name)
    }

    /// Whether something that runs is stopped or removed.
    pub fn is_disruptive(&self) -> bool {
        self.restarts || matches!(self.action, Action::Replace | Action::Delete)
    }
}

impl Reason {
    /// A field that goes from one value to another.
    pub fn new(field: impl Into<String>, from: Option<String>, to: impl Into<String>) -> Self {
        Self {
            field: field.into(),
            from,
            to: to.into(),
        }
    }

    pub(crate) fn remark(field: &str, remark: &str) -> Self {
        Self::new(field, None, remark)
    }

    pub(crate) fn of_destination(destination: &Destination) -> Option<Self> {
        match destination {
            Destination::Erased(disk) => Some(Self::remark(ERASES, disk)),
            Destination::Kept(disk) => Some(Self::remark("stays on", disk)),
            Destination::Refused(_) => None,
        }
    }
}

impl From<&Drift> for Reason {
    fn from(drift: &Drift) -> Self {
        match drift.values.clone() {
            Some((from, to)) => Self::new(&drift.field, Some(from), to),
            None => Self::remark(&drift.field, "differs"),
        }
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {}", self.action, self.kind, self.name)
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.from {
            Some(from) => write!(f, "{}: {from} -> {}", self.field, self.to),
            None => write!(f, "{}: {}", self.field, self.to),
        }
    }
}
