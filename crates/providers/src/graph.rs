//! The resources that should exist.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use keelwright_model::Stage;

use crate::engine::erased::AnySpec;
use crate::{Key, Ref, Resource};

/// The resources that a cluster should have.
#[derive(Default)]
pub struct Graph {
    pub(crate) wanted: BTreeMap<Key, Wanted>,
    pub(crate) duplicates: Vec<Key>,
}

pub(crate) struct Wanted {
    pub(crate) spec: Arc<dyn AnySpec>,
    pub(crate) stage: Stage,
    pub(crate) machine: Option<String>,
    pub(crate) references: BTreeSet<Key>,
    pub(crate) after: BTreeSet<Key>,
    pub(crate) on_demand: bool,
    pub(crate) cannot_be_made: Option<String>,
}

impl Wanted {
    pub(crate) fn dependencies(&self) -> impl Iterator<Item = &Key> {
        self.references.union(&self.after)
    }
}

impl Graph {
    /// Adds a resource, to the network stage unless the entry is told otherwise.
    pub fn add<R: Resource>(&mut self, name: impl Into<String>, spec: R) -> GraphEntry<'_, R> {
        let reference = Ref::new(name);
        if self.wanted.remove(&reference.key()).is_some() {
            self.duplicates.push(reference.key());
        }
        let wanted = self.wanted.entry(reference.key()).or_insert(Wanted {
            references: spec.references(),
            spec: Arc::new(spec),
            stage: Stage::Network,
            machine: None,
            after: BTreeSet::new(),
            on_demand: false,
            cannot_be_made: None,
        });
        GraphEntry { wanted, reference }
    }

    pub(crate) fn spec<R: Resource>(&self, name: &str) -> Option<&R> {
        (&*self.wanted.get(&Key::new(R::KIND, name))?.spec as &dyn Any).downcast_ref()
    }

    /// Whether the graph has the resource.
    pub fn contains<R: Resource>(&self, reference: &Ref<R>) -> bool {
        self.wanted.contains_key(&reference.key())
    }
}

/// A resource just added to a [`Graph`].
pub struct GraphEntry<'a, R> {
    wanted: &'a mut Wanted,
    reference: Ref<R>,
}

impl<R: Resource> GraphEntry<'_, R> {
    /// Sets the stage that creates it.
    pub fn stage(self, stage: Stage) -> Self {
        self.wanted.stage = stage;
        self
    }

    /// Says that it is, or belongs to, this machine.
    pub fn machine(self, name: impl Into<String>) -> Self {
        self.wanted.machine = Some(name.into());
        self
    }

    /// Orders it after a resource that its spec does not refer to.
    pub fn after<D: Resource>(self, other: &Ref<D>) -> Self {
        self.wanted.after.insert(other.key());
        self
    }

    /// Creates it only when something that depends on it is to be created, as suits an image.
    pub fn on_demand(self) -> Self {
        self.wanted.on_demand = true;
        self
    }

    /// Blocks its creation, and so its replacement, if there is a reason, such as a host that is down.
    pub fn cannot_be_made(self, reason: Option<String>) -> Self {
        self.wanted.cannot_be_made = reason;
        self
    }

    /// A reference for other specs to hold.
    pub fn reference(self) -> Ref<R> {
        self.reference
    }
}
