//! The resources that exist.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use keelwright_netplan::Observed;

use crate::engine::erased::{AnyFound, AnySpec};
use crate::{Found, Key, Ref, Resource};

/// What exists: the resources that carry the cluster's mark, and the names that others hold.
#[derive(Default)]
pub struct Inventory {
    pub(crate) records: BTreeMap<Key, Record>,
    pub(crate) foreign: BTreeMap<Key, String>,
    pub(crate) observed: Observed,
}

#[derive(Clone)]
pub(crate) struct Record {
    pub(crate) found: Arc<dyn AnyFound>,
    pub(crate) machine: Option<String>,
    pub(crate) dependencies: BTreeSet<Key>,
    pub(crate) leftover: bool,
    /// Something it refers to has been made anew since it was read.
    pub(crate) stale: bool,
}

impl Inventory {
    /// Adds a resource that carries the cluster's mark. The engine changes nothing else.
    pub fn add<R: Resource>(
        &mut self,
        name: impl Into<String>,
        spec: R,
        output: R::Output,
    ) -> InventoryEntry<'_> {
        let record = Record {
            dependencies: spec.references(),
            found: Arc::new(Found { spec, output }),
            machine: None,
            leftover: false,
            stale: false,
        };
        let entry = self.records.entry(Key::new(R::KIND, name));
        InventoryEntry {
            record: entry.insert_entry(record).into_mut(),
        }
    }

    /// Notes a name that something without our mark holds; `holder` describes that thing.
    pub fn foreign(&mut self, kind: &str, name: impl Into<String>, holder: impl Into<String>) {
        self.foreign.insert(Key::new(kind, name), holder.into());
    }

    /// The resource of this type and name.
    pub fn get<R: Resource>(&self, name: &str) -> Option<&Found<R>> {
        self.records.get(&Key::new(R::KIND, name))?.found.downcast()
    }

    /// Every resource of this type, with its name.
    pub fn all<R: Resource>(&self) -> impl Iterator<Item = (&str, &Found<R>)> {
        let records = self.records.iter();
        records.filter_map(|(key, record)| Some((key.name.as_str(), record.found.downcast()?)))
    }

    /// Facts that belong to no resource of ours, such as an existing bastion's address.
    pub fn observed_mut(&mut self) -> &mut Observed {
        &mut self.observed
    }

    pub(crate) fn observed(&self) -> Observed {
        let mut observed = self.observed.clone();
        for (key, record) in self.records.iter().filter(|(_, record)| !record.leftover) {
            record.found.observe(&key.name, &mut observed);
        }
        observed
    }
}

/// A resource just added to an [`Inventory`].
pub struct InventoryEntry<'a> {
    record: &'a mut Record,
}

impl InventoryEntry<'_> {
    /// Says that it is, or belongs to, this machine.
    pub fn machine(self, name: impl Into<String>) -> Self {
        self.record.machine = Some(name.into());
        self
    }

    /// Has it deleted before a resource that its spec does not refer to.
    pub fn deleted_before<D: Resource>(self, other: &Ref<D>) -> Self {
        self.record.dependencies.insert(other.key());
        self
    }

    /// Says that the cluster's cloud controller or CSI driver made it: only `destroy` touches it.
    pub fn leftover(self) -> Self {
        self.record.leftover = true;
        self
    }
}
