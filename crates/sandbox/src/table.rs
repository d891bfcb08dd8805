//! A map that knows which of its rows have changed, and finds rows by what they say of themselves.
//!
//! Whatever follows a table looks only at what is new to it, so a change costs no more among a
//! thousand machines than among ten.

use std::borrow::{Borrow, Cow};
use std::cell::{Ref, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::ops::Bound;
use std::sync::atomic::{AtomicU64, Ordering};

use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

/// A moment in the order of changes. All tables share it, so that one serves to follow many.
pub(crate) type Revision = u64;

static LATEST: AtomicU64 = AtomicU64::new(0);

/// Later changes have a greater one. All have a greater one than zero.
pub(crate) fn present() -> Revision {
    LATEST.load(Ordering::SeqCst)
}

/// Rows by key; `None` is a removal.
pub(crate) type Changes<'a, V, K = String> = BTreeMap<K, Option<Cow<'a, V>>>;

pub(crate) trait Row: Clone {
    type Tag: Clone + Debug + Ord;

    /// What it can be found by.
    fn tags(&self) -> Vec<Self::Tag> {
        Vec::new()
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Table<V: Row, K = String> {
    rows: BTreeMap<K, V>,
    history: History<K>,
    /// Catches up when it is asked, since a row's change is known only once its borrow has ended.
    index: RefCell<Index<V::Tag, K>>,
    /// The rows as they were, while changes may still be taken back.
    before: Option<BTreeMap<K, Option<V>>>,
}

/// When each thing last changed.
#[derive(Clone, Debug)]
struct History<T> {
    last: BTreeMap<T, Revision>,
    in_order: BTreeSet<(Revision, T)>,
}

#[derive(Clone, Debug)]
struct Index<T, K> {
    revision: Revision,
    keys: BTreeMap<T, BTreeSet<K>>,
    tags: BTreeMap<K, Vec<T>>,
    history: History<T>,
}

impl<T> History<T> {
    fn new() -> Self {
        Self {
            last: BTreeMap::new(),
            in_order: BTreeSet::new(),
        }
    }
}

impl<T: Clone + Ord> History<T> {
    fn note(&mut self, thing: &T, revision: Revision) {
        if let Some(earlier) = self.last.insert(thing.clone(), revision) {
            self.in_order.remove(&(earlier, thing.clone()));
        }
        self.in_order.insert((revision, thing.clone()));
    }

    /// The latest comes first.
    fn since(&self, since: Revision) -> impl Iterator<Item = &(Revision, T)> {
        (self.in_order.iter().rev()).take_while(move |(revision, _)| *revision > since)
    }
}

impl<V: Row, K> Default for Table<V, K> {
    fn default() -> Self {
        Self {
            rows: BTreeMap::new(),
            history: History::new(),
            index: RefCell::new(Index {
                revision: 0,
                keys: BTreeMap::new(),
                tags: BTreeMap::new(),
                history: History::new(),
            }),
            before: None,
        }
    }
}

impl<V: Row, K: Clone + Ord> Table<V, K> {
    pub(crate) fn get<Q: Ord + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        self.rows.get(key)
    }

    pub(crate) fn contains_key(&self, key: &K) -> bool {
        self.rows.contains_key(key)
    }

    /// Counts as a change, whatever the caller does with the row.
    pub(crate) fn get_mut<Q: Ord + ?Sized>(&mut self, key: &Q) -> Option<&mut V>
    where
        K: Borrow<Q>,
    {
        self.touch(&self.rows.get_key_value(key)?.0.clone());
        self.rows.get_mut(key)
    }

    pub(crate) fn insert(&mut self, key: impl Into<K>, row: V) {
        let key = key.into();
        self.touch(&key);
        self.rows.insert(key, row);
    }

    pub(crate) fn remove<Q: Ord + ?Sized>(&mut self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
    {
        self.get_mut(key)?;
        self.rows.remove(key)
    }

    pub(crate) fn len(&self) -> usize {
        self.rows.len()
    }

    pub(crate) fn keys(&self) -> Vec<K> {
        self.rows.keys().cloned().collect()
    }

    pub(crate) fn iter(&self) -> impl DoubleEndedIterator<Item = (&K, &V)> {
        self.rows.iter()
    }

    pub(crate) fn values(&self) -> impl DoubleEndedIterator<Item = &V> {
        self.rows.values()
    }

    /// In their order.
    pub(crate) fn keys_tagged(&self, tag: &V::Tag) -> Vec<K> {
        Vec::from_iter(self.index().keys.get(tag).into_iter().flatten().cloned())
    }

    /// Those with a tag from `first` to `last`, in their order.
    pub(crate) fn keys_between(&self, first: &V::Tag, last: &V::Tag) -> BTreeSet<K> {
        let index = self.index();
        let tags = index
            .keys
            .range(first..)
            .take_while(|(tag, _)| *tag <= last);
        tags.flat_map(|(_, keys)| keys).cloned().collect()
    }

    /// In the order of their keys.
    pub(crate) fn tagged(&self, tag: &V::Tag) -> std::vec::IntoIter<&V> {
        let index = self.index();
        let keys = index.keys.get(tag).into_iter().flatten();
        Vec::from_iter(keys.filter_map(|key| self.rows.get(key))).into_iter()
    }

    pub(crate) fn count(&self, tag: &V::Tag) -> usize {
        self.index().keys.get(tag).map_or(0, BTreeSet::len)
    }

    /// The tags in use, from this one on.
    pub(crate) fn tags_from(&self, first: &V::Tag) -> Vec<V::Tag> {
        Vec::from_iter(self.index().keys.range(first..).map(|(tag, _)| tag.clone()))
    }

    /// Removes the rows with a tag that pass a test.
    pub(crate) fn remove_tagged(&mut self, tag: &V::Tag, goes: impl Fn(&V) -> bool) {
        for key in self.keys_tagged(tag) {
            if self.rows.get(&key).is_some_and(&goes) {
                self.remove(&key);
            }
        }
    }

    /// That of its last change.
    pub(crate) fn revision(&self) -> Revision {
        self.history.in_order.last().map_or(0, |(it, _)| *it)
    }

    /// The keys of the rows that were added, changed or removed.
    pub(crate) fn changed(&self, since: Revision) -> impl Iterator<Item = &K> {
        self.history.since(since).map(|(_, key)| key)
    }

    /// The tags that those rows have, and those that they had when tags were last asked for.
    pub(crate) fn changed_tags(&self, since: Revision) -> BTreeSet<V::Tag> {
        let index = self.index();
        (index.history.since(since).map(|(_, tag)| tag.clone())).collect()
    }

    pub(crate) fn changes(&self, since: Revision) -> Changes<'_, V, K> {
        let change = |key: &K| (key.clone(), self.rows.get(key).map(Cow::Borrowed));
        self.changed(since).map(change).collect()
    }

    pub(crate) fn replay(&mut self, changes: Changes<'_, V, K>) {
        for (key, row) in changes {
            match row {
                Some(row) => self.insert(key, row.into_owned()),
                None => drop(self.remove(&key)),
            }
        }
    }

    /// Begins changes that [`end`](Self::end) keeps or takes back.
    pub(crate) fn begin(&mut self) {
        self.before = Some(BTreeMap::new());
    }

    pub(crate) fn end(&mut self, keeps: bool) {
        let before = self.before.take().filter(|_| !keeps).into_iter().flatten();
        self.replay(
            before
                .map(|(key, row)| (key, row.map(Cow::Owned)))
                .collect(),
        );
    }

    fn touch(&mut self, key: &K) {
        if let Some(before) = &mut self.before {
            (before.entry(key.clone())).or_insert_with(|| self.rows.get(key).cloned());
        }
        (self.history).note(key, LATEST.fetch_add(1, Ordering::SeqCst) + 1);
    }

    fn index(&self) -> Ref<'_, Index<V::Tag, K>> {
        if self.index.borrow().revision < self.revision() {
            let index = &mut *self.index.borrow_mut();
            let pending_changes = Vec::from_iter(self.history.since(index.revision));
            for (revision, key) in pending_changes.into_iter().rev() {
                let tags = self.rows.get(key).map(V::tags).unwrap_or_default();
                index.retag(key, tags, *revision);
            }
        }
        self.index.borrow()
    }
}

impl<T: Clone + Ord, K: Clone + Ord> Index<T, K> {
    fn retag(&mut self, key: &K, tags: Vec<T>, revision: Revision) {
        let former = self.tags.remove(key).unwrap_or_default();
        for tag in former.iter().filter(|tag| !tags.contains(tag)) {
            self.history.note(tag, revision);
            if (self.keys.get_mut(tag)).is_some_and(|keys| keys.remove(key) && keys.is_empty()) {
                self.keys.remove(tag);
            }
        }
        for tag in &tags {
            self.history.note(tag, revision);
            if !former.contains(tag) {
                (self.keys.entry(tag.clone()).or_default()).insert(key.clone());
            }
        }
        self.tags.insert(key.clone(), tags);
        self.revision = revision;
    }
}

impl<V: Row> Table<V> {
    pub(crate) fn under(&self, prefix: String) -> impl Iterator<Item = (&String, &V)> {
        self.rows
            .range::<str, _>((Bound::Included(prefix.as_str()), Bound::Unbounded))
            .take_while(move |(key, _)| key.starts_with(&prefix))
    }
}

impl<V: Row> Table<V, usize> {
    /// Adds a row after all others.
    pub(crate) fn push(&mut self, row: V) {
        let next = self.rows.last_key_value().map_or(0, |(last, _)| last + 1);
        self.insert(next, row);
    }
}

/// Keys the rows of a table that was stored as a list by their places.
pub(crate) fn key_rows(stored: &mut Value) {
    if let Value::Array(rows) = stored {
        let rows = rows.drain(..).zip(0_usize..);
        *stored = rows.map(|(row, place)| (place.to_string(), row)).collect();
    }
}

impl<'de, V, K> Deserialize<'de> for Table<V, K>
where
    V: Row + DeserializeOwned,
    K: Clone + Ord + DeserializeOwned,
{
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (mut stored, mut table) = (Value::deserialize(deserializer)?, Self::default());
        key_rows(&mut stored);
        table.replay(serde_json::from_value(stored).map_err(D::Error::custom)?);
        Ok(table)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Clone, Debug, PartialEq, Deserialize)]
    struct Colour(char);

    impl Row for Colour {
        type Tag = char;

        fn tags(&self) -> Vec<char> {
            vec![self.0]
        }
    }

    fn colours() -> Table<Colour, usize> {
        serde_json::from_str(r#"["r", "g", "r", "y"]"#).unwrap()
    }

    #[test]
    fn tags_follow_their_rows_and_tell_what_was_left_too() {
        let mut table = colours();
        assert_eq!(table.keys_tagged(&'r'), [0, 2]);
        let since = present();
        table.get_mut(&0).unwrap().0 = 'b';
        table.remove(&1);
        assert_eq!(table.keys_tagged(&'r'), [2]);
        assert_eq!(table.tags_from(&'a'), ['b', 'r', 'y']);
        assert_eq!(table.changed_tags(since), ['b', 'g', 'r'].into());
        let changes = [(0, Some(Cow::Owned(Colour('b')))), (1, None)];
        assert_eq!(table.changes(since), changes.into());
        assert_eq!(table.changed(present()).count(), 0);
    }

    #[test]
    fn changes_can_be_taken_back() {
        let mut table = colours();
        table.begin();
        table.get_mut(&0).unwrap().0 = 'b';
        table.remove(&0);
        table.push(Colour('r'));
        assert_eq!(table.keys_tagged(&'r'), [2, 4]);
        table.end(false);
        assert!(table.iter().eq(colours().iter()));
        assert_eq!(table.keys_tagged(&'r'), [0, 2]);
    }
}
