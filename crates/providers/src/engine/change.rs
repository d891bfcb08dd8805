//! The words of a plan and of its progress.

use std::fmt;
use std::time::Duration;

pub use keelwright_model::Action;
use keelwright_model::Stage;
use serde::Serialize;

use crate::{Effect, Error, Key};

/// What a survey aims at.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Goal {
    /// Whether nothing should remain, instead of what the blueprint describes.
    pub destroy: bool,
    /// Whether data volumes that are no longer wanted go too.
    pub delete_volumes: bool,
    /// Whether cached images that are no longer wanted go too, unless others use them.
    pub delete_images: bool,
}

impl Goal {
    /// What the blueprint describes.
    pub const APPLY: Self = Self {
        destroy: false,
        delete_volumes: false,
        delete_images: false,
    };
    /// Nothing but data volumes and caches.
    pub const DESTROY: Self = Self {
        destroy: true,
        delete_volumes: false,
        delete_images: false,
    };

    /// Sets whether unwanted data volumes are deleted.
    #[must_use]
    pub fn deleting_volumes(mut self, delete: bool) -> Self {
        self.delete_volumes = delete;
        self
    }
}

/// One difference between what exists and what should.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ResourceChange {
    /// What is done.
    pub action: Action,
    /// The resource's kind.
    pub kind: String,
    /// The resource's name.
    pub name: String,
    /// The stage that does it. Deletes belong to the cleanup.
    pub stage: Stage,
    /// The machine that the resource is, or belongs to.
    pub machine: Option<String>,
    /// The fields that cause an update or a replacement.
    pub reasons: Vec<Reason>,
    /// Whether an update restarts the machine.
    pub restarts: bool,
    /// Whether a data volume's contents are lost.
    pub loses_data: bool,
    /// Whether the cloud controller, the CSI driver or the autoscaler made the resource.
    pub leftover: bool,
    /// The other changes of the survey that it cannot be made without. Either half of a
    /// replacement counts, so two replacements may name each other: those are made together.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<Key>,
    /// Why it cannot be made now. An apply leaves it undone, and with it all that comes `after` it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub blocked: Option<String>,
}

impl ResourceChange {
    /// The resource's key.
    pub fn key(&self) -> Key {
        Key::new(&self.kind, &self.name)
    }

    /// Whether it only adds or adjusts, so that nothing running is disturbed.
    pub fn is_harmless(&self) -> bool {
        matches!(self.action, Action::Create | Action::Update) && !self.restarts
    }

    /// Whether a new resource comes of it.
    pub fn creates(&self) -> bool {
        matches!(self.action, Action::Create | Action::Replace)
    }
}

/// A field that differs. Of a list or a map, only the items that differ are shown.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Reason {
    /// The field's name.
    pub field: String,
    /// Its value now, or `None` if `to` is a remark instead of a value.
    pub from: Option<String>,
    /// The value wanted.
    pub to: String,
    /// What changing it takes.
    pub effect: Effect,
}

impl Reason {
    pub(super) fn note(field: &str, remark: &str, effect: Effect) -> Self {
        Self {
            field: field.to_owned(),
            from: None,
            to: remark.to_owned(),
            effect,
        }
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

/// A resource that is no longer wanted but stays, and may still be billed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Kept {
    /// Its kind: a volume, a cached image, or something that one of those lies in.
    pub kind: String,
    /// Its name.
    pub name: String,
    /// Whether the cloud controller or the CSI driver made it.
    pub leftover: bool,
}

/// Progress of an apply.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Event {
    /// Work on a change has begun.
    Started(ResourceChange),
    /// An attempt failed, and another follows.
    Retrying(ResourceChange, Error),
    /// A change is made, after this long.
    Finished(ResourceChange, Duration),
    /// A change failed for good.
    Failed(ResourceChange, Error),
}
