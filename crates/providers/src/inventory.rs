//! The resources that exist.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use keelwright_netplan::Observed;

use crate::engine::erased::{AnyFound, AnySpec, Unread};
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
    /// Others use it too.
    pub(crate) shared: bool,
    pub(crate) made: Option<std::time::SystemTime>,
    /// Something it refers to has been made anew since it was read.
    pub(crate) stale: bool,
    pub(crate) presence: Presence,
}

/// In what sense a resource exists.
#[derive(Clone, PartialEq, Eq)]
pub(crate) enum Presence {
    Present,
    /// It is made along with the hold, so it does not show that a cluster was ever built.
    MadeForHold,
    /// What carries its mark is there, and its substance is not.
    Lost,
    /// It could not be read, for this reason.
    Unreachable(String),
}

impl Record {
    pub(crate) fn unreachable(&self) -> Option<&str> {
        match &self.presence {
            Presence::Unreachable(reason) => Some(reason),
            _ => None,
        }
    }
}

impl Inventory {
    /// Adds a resource that carries the cluster's mark. The engine changes nothing else.
    pub fn add<R: Resource>(
        &mut self,
        name: impl Into<String>,
        spec: R,
        output: R::Output,
    ) -> InventoryEntry<'_> {
        let (key, dependencies) = (Key::new(R::KIND, name), spec.references());
        let found = Arc::new(Found { spec, output });
        self.insert(key, found, dependencies, Presence::Present)
    }

    /// Adds a resource that exists but cannot be read, as on a host that is down. It is taken to
    /// be as wanted, and every change that would have to reach it is blocked.
    pub fn add_unreachable<R: Resource>(
        &mut self,
        name: impl Into<String>,
        reason: impl Into<String>,
    ) -> InventoryEntry<'_> {
        let (key, found) = (Key::new(R::KIND, name), Arc::new(Unread(R::RETENTION)));
        let presence = Presence::Unreachable(reason.into());
        self.insert(key, found, BTreeSet::new(), presence)
    }

    fn insert(
        &mut self,
        key: Key,
        found: Arc<dyn AnyFound>,
        dependencies: BTreeSet<Key>,
        presence: Presence,
    ) -> InventoryEntry<'_> {
        let record = Record {
            found,
            machine: None,
            dependencies,
            leftover: false,
            shared: false,
            made: None,
            stale: false,
            presence,
        };
        let entry = self.records.entry(key);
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
        self.observed_of(|_| true)
    }

    /// What the cloud has assigned to the resources that `counts` accepts.
    pub(crate) fn observed_of(&self, counts: impl Fn(&Record) -> bool) -> Observed {
        self.observed_in(self.records.iter().filter(|(_, record)| counts(record)))
    }

    pub(crate) fn observed_among<'a>(&'a self, keys: impl Iterator<Item = &'a Key>) -> Observed {
        self.observed_in(keys.filter_map(|key| self.records.get_key_value(key)))
    }

    fn observed_in<'a>(&self, records: impl Iterator<Item = (&'a Key, &'a Record)>) -> Observed {
        let mut observed = self.observed.clone();
        for (key, record) in records.filter(|(_, record)| !record.leftover) {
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

    /// Says that only its shell is left, as of a volume whose disk is gone. Its spec must differ
    /// from the wanted one: the update that restores it is then planned as a creation.
    pub fn lost(self) -> Self {
        self.record.presence = Presence::Lost;
        self
    }

    /// Says that placing the hold makes it, so that [`Survey::is_empty`](crate::Survey::is_empty)
    /// does not count it.
    pub fn made_for_hold(self) -> Self {
        self.record.presence = Presence::MadeForHold;
        self
    }

    /// Says that the cluster's cloud controller, CSI driver or autoscaler made it: only `destroy`
    /// and [`Engine::replace_machines`](crate::Engine::replace_machines) touch it.
    pub fn leftover(self) -> Self {
        self.record.leftover = true;
        self
    }

    /// Says whether another cluster uses this image, so that deleting images spares it.
    pub fn shared(self, is_shared: bool) -> Self {
        self.record.shared = is_shared;
        self
    }

    /// Says when it was made, if the cloud tells.
    pub fn made(self, time: Option<std::time::SystemTime>) -> Self {
        self.record.made = time;
        self
    }
}
