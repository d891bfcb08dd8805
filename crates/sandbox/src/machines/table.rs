//! A map that knows which of its rows have changed.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

/// Rows by key; `None` is a removal.
pub(super) type Changes<'a, V> = BTreeMap<String, Option<Cow<'a, V>>>;

#[derive(Debug)]
pub(super) struct Table<V> {
    rows: BTreeMap<String, V>,
    changed: BTreeSet<String>,
    revision: u64,
}

impl<V> Default for Table<V> {
    fn default() -> Self {
        Self {
            rows: BTreeMap::new(),
            changed: BTreeSet::new(),
            revision: 0,
        }
    }
}

impl<V: Clone> Table<V> {
    pub(super) fn get(&self, key: &str) -> Option<&V> {
        self.rows.get(key)
    }

    /// Counts as a change, whatever the caller does with the row.
    pub(super) fn get_mut(&mut self, key: &str) -> Option<&mut V> {
        if self.rows.contains_key(key) {
            self.touch(key);
        }
        self.rows.get_mut(key)
    }

    pub(super) fn insert(&mut self, key: &str, row: V) {
        self.touch(key);
        self.rows.insert(key.to_owned(), row);
    }

    pub(super) fn remove(&mut self, key: &str) -> Option<V> {
        let row = self.rows.remove(key)?;
        self.touch(key);
        Some(row)
    }

    pub(super) fn keys(&self) -> Vec<String> {
        self.rows.keys().cloned().collect()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&String, &V)> {
        self.rows.iter()
    }

    pub(super) fn values(&self) -> impl Iterator<Item = &V> {
        self.rows.values()
    }

    pub(super) fn under(&self, prefix: String) -> impl Iterator<Item = &V> {
        self.rows
            .range::<str, _>((Bound::Included(prefix.as_str()), Bound::Unbounded))
            .take_while(move |(key, _)| key.starts_with(&prefix))
            .map(|(_, row)| row)
    }

    /// Grows with every change.
    pub(super) fn revision(&self) -> u64 {
        self.revision
    }

    /// The rows that changed since the last call, or all of them.
    pub(super) fn take_changes(&mut self, all: bool) -> Changes<'_, V> {
        let mut keys = std::mem::take(&mut self.changed);
        if all {
            keys.extend(self.keys());
        }
        let change = |key: String| {
            let row = self.rows.get(&key).map(Cow::Borrowed);
            (key, row)
        };
        keys.into_iter().map(change).collect()
    }

    pub(super) fn replay(&mut self, changes: Changes<'_, V>) {
        for (key, row) in changes {
            match row {
                Some(row) => self.rows.insert(key, row.into_owned()),
                None => self.rows.remove(&key),
            };
        }
    }

    fn touch(&mut self, key: &str) {
        self.revision += 1;
        self.changed.insert(key.to_owned());
    }
}
