//! The lines of a plan.
//!
//! These are what users read and what `-o json` prints. The engine's own changes also carry what
//! it needs for ordering, which is no part of that contract.

use std::fmt;

use keelwright_model::Stage;
use keelwright_providers::Action;
use serde::Serialize;

use crate::context::Machine;
use crate::distribution::{Drift, Effect};

/// The kinds of change that are made inside the cluster. Providers name the others.
pub(crate) mod kind {
    pub(crate) const NODE: &str = "node";
    pub(crate) const BASTION: &str = "bastion";
    pub(crate) const ADDON: &str = "addon";
    pub(crate) const CLUSTER: &str = "cluster";
}

/// One difference between what exists and what should, in the cloud or in the cluster.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Change {
    /// What is done.
    pub action: Action,
    /// A provider's kind, such as `machine` or `volume`; or `node`, `bastion`, `addon` or `cluster`.
    pub kind: String,
    /// The name of what is changed.
    pub name: String,
    /// The stage that does it.
    pub stage: Stage,
    /// The fields that cause it.
    pub reasons: Vec<Reason>,
    /// Whether a machine, or Kubernetes on it, restarts.
    pub restarts: bool,
    /// Whether a data volume's contents, or the cluster's state, are lost.
    pub loses_data: bool,
    /// Whether the cloud controller or the CSI driver made it.
    pub leftover: bool,
}

/// A field that differs.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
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
    pub(crate) fn new(action: Action, kind: &str, name: impl Into<String>, stage: Stage) -> Self {
        Self {
            action,
            kind: kind.to_owned(),
            name: name.into(),
            stage,
            reasons: Vec::new(),
            restarts: false,
            loses_data: false,
            leftover: false,
        }
    }

    /// The removal of a node that has left the cluster file.
    pub(crate) fn departure(node: &Machine) -> Self {
        Self::new(Action::Delete, kind::NODE, &node.name, Stage::Cleanup)
            .because("pools", "no longer has it")
    }

    /// Whether both do the same to the same thing, whatever their reasons.
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        (self.action, &self.kind, &self.name) == (other.action, &other.kind, &other.name)
    }

    pub(crate) fn because(mut self, field: &str, remark: &str) -> Self {
        self.reasons.push(Reason {
            field: field.to_owned(),
            from: None,
            to: remark.to_owned(),
        });
        self
    }

    pub(crate) fn removing(mut self, drift: &[Drift]) -> Self {
        for Drift {
            field,
            values,
            effect,
        } in drift
        {
            let (from, to) = values
                .clone()
                .map_or((None, "differs".to_owned()), |(from, to)| (Some(from), to));
            self.reasons.push(Reason {
                field: field.clone(),
                from,
                to,
            });
            self.restarts |= *effect > Effect::Live;
        }
        self
    }

    /// Whether something that runs is stopped or removed.
    pub fn is_disruptive(&self) -> bool {
        self.restarts || matches!(self.action, Action::Replace | Action::Delete)
    }
}

impl From<&keelwright_providers::Change> for Change {
    fn from(change: &keelwright_providers::Change) -> Self {
        let reasons = change.reasons.iter().map(|reason| Reason {
            field: reason.field.clone(),
            from: reason.from.clone(),
            to: reason.to.clone(),
        });
        Self {
            reasons: reasons.collect(),
            restarts: change.restarts,
            loses_data: change.loses_data,
            leftover: change.leftover,
            ..Self::new(change.action, &change.kind, &change.name, change.stage)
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
