//! The objects of one cluster.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Memory, NODES, pods};
use crate::machines::text::{JsonExt, decode_base64_text, encode_base64, random_uuid, timestamp};
use crate::table::{Revision, Row, Table};

#[derive(Debug, Default)]
pub(in crate::machines) struct Store {
    /// Keyed `Kind/namespace/name`.
    pub(in crate::machines) table: Table<Stored>,
    /// What the controllers saw on their last turn.
    pub(super) memory: Memory,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(in crate::machines) struct Stored {
    object: Value,
    /// What each field manager last applied.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    applied: BTreeMap<String, Value>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::machines) enum Tag {
    /// By its owner's uid.
    Owned(String),
    /// A pod of that owner which is Ready and is not being deleted.
    Serving(String),
    /// A pod, by the name of its Node, which is empty until it is scheduled.
    On(String),
    /// A Node with one of k3s's marks of an etcd member.
    Etcd,
}

impl Row for Stored {
    type Tag = Tag;

    fn tags(&self) -> Vec<Tag> {
        let (object, metadata) = (&self.object, &self.object["metadata"]);
        let owners = metadata["ownerReferences"].items().iter();
        let owners = owners.map(|owner| owner["uid"].text().to_owned());
        let mut tags = Vec::from_iter(owners.clone().map(Tag::Owned));
        if object["kind"] == "Pod" {
            tags.push(Tag::On(pods::node_of(object).to_owned()));
            if has_condition(object, "Ready") && !pods::is_terminating(object) {
                tags.extend(owners.map(Tag::Serving));
            }
        }
        let mut marks = (metadata["labels"].entries()).chain(metadata["annotations"].entries());
        if object["kind"] == NODES && marks.any(|(key, _)| key.contains("etcd")) {
            tags.push(Tag::Etcd);
        }
        tags
    }
}

pub(super) fn uid_of(object: &Value) -> String {
    object["metadata"]["uid"].text().to_owned()
}

pub(in crate::machines) fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].text()
}

pub(super) fn namespace_of(object: &Value) -> &str {
    object["metadata"]["namespace"].text()
}

pub(in crate::machines) fn secret_value(secret: &Value, key: &str) -> Option<String> {
    decode_base64_text(secret["data"][key].as_str()?)
}

/// Whether the object has a condition of this type that is true.
pub(in crate::machines) fn has_condition(object: &Value, kind: &str) -> bool {
    let mut conditions = object["status"]["conditions"].items().iter();
    conditions.any(|condition| condition["type"] == kind && condition["status"] == "True")
}

/// Puts a condition in place of the one of its type, and leaves the others.
pub(in crate::machines) fn set_condition(object: &mut Value, condition: Value) {
    let mut conditions = object["status"]["conditions"].items().to_vec();
    match conditions
        .iter_mut()
        .find(|it| it["type"] == condition["type"])
    {
        Some(old) => *old = condition,
        None => conditions.push(condition),
    }
    object.set(&["status", "conditions"], conditions);
}

pub(super) fn owner_reference(owner: &Value) -> Value {
    json!([{
        "apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name_of(owner),
        "uid": owner["metadata"]["uid"], "controller": true,
    }])
}

pub(super) fn is_owned_by(object: &Value, owner: &Value) -> bool {
    let mut references = object["metadata"]["ownerReferences"].items().iter();
    references.any(|reference| reference["uid"] == owner["metadata"]["uid"])
}

fn key_of(object: &Value) -> String {
    format!(
        "{}/{}/{}",
        object["kind"].text(),
        namespace_of(object),
        name_of(object)
    )
}

impl Store {
    pub(in crate::machines) fn get(
        &self,
        kind: &str,
        namespace: &str,
        name: &str,
    ) -> Option<&Value> {
        self.table
            .get(&format!("{kind}/{namespace}/{name}"))
            .map(|stored| &stored.object)
    }

    pub(in crate::machines) fn list(&self, kind: &str) -> impl Iterator<Item = &Value> {
        self.table
            .under(format!("{kind}/"))
            .map(|(_, stored)| &stored.object)
    }

    pub(in crate::machines) fn tagged(&self, tag: &Tag) -> impl Iterator<Item = &Value> + use<'_> {
        self.table.tagged(tag).map(|stored| &stored.object)
    }

    /// The namespace and name of each object of a kind that was added, changed or removed.
    pub(in crate::machines) fn changed(
        &self,
        kind: &str,
        since: Revision,
    ) -> impl Iterator<Item = (&str, &str)> {
        let keys = self.table.changed(since);
        keys.filter_map(move |key| key.strip_prefix(kind)?.strip_prefix('/')?.split_once('/'))
    }

    pub(in crate::machines) fn copies(&self, kind: &str) -> Vec<Value> {
        self.list(kind).cloned().collect()
    }

    /// Stores an object, unless one of that name exists.
    pub(in crate::machines) fn create(&mut self, object: Value) {
        if self.table.get(&key_of(&object)).is_none() {
            self.put(object);
        }
    }

    /// Stores an object in place of any of that name, and returns it as stored.
    pub(in crate::machines) fn put(&mut self, mut object: Value) -> Value {
        let key = key_of(&object);
        let old = self.table.get(&key);
        encode_string_data(&mut object);
        for field in ["uid", "creationTimestamp", "resourceVersion", "generation"] {
            let value = match (old, field) {
                (Some(old), _) => old.object["metadata"][field].clone(),
                (None, "uid") => random_uuid().into(),
                (None, "creationTimestamp") => timestamp().into(),
                (None, "resourceVersion") => "1".into(),
                (None, _) => 1.into(),
            };
            object.set(&["metadata", field], value);
        }
        if let Some(Stored { object: old, .. }) = old {
            if *old == object {
                return object;
            }
            let version: u64 = old["metadata"]["resourceVersion"]
                .text()
                .parse()
                .unwrap_or(0);
            object.set(&["metadata", "resourceVersion"], (version + 1).to_string());
            if old["spec"] != object["spec"] {
                let generation = old["metadata"]["generation"].as_u64().unwrap_or(0);
                object.set(&["metadata", "generation"], generation + 1);
            }
        }
        let applied = old.map(|old| old.applied.clone()).unwrap_or_default();
        self.table.insert(
            &key,
            Stored {
                object: object.clone(),
                applied,
            },
        );
        object
    }

    pub(in crate::machines) fn edit(
        &mut self,
        kind: &str,
        namespace: &str,
        name: &str,
        edit: impl FnOnce(&mut Value),
    ) {
        if let Some(mut object) = self.get(kind, namespace, name).cloned() {
            edit(&mut object);
            self.put(object);
        }
    }

    /// Removes an object with what it owns, and a namespace with what is in it.
    pub(in crate::machines) fn remove(&mut self, kind: &str, namespace: &str, name: &str) {
        let Some(Stored { object, .. }) = self.table.remove(&format!("{kind}/{namespace}/{name}"))
        else {
            return;
        };
        if kind == "Pod" {
            return;
        }
        let mut dependants = Vec::from_iter(self.tagged(&Tag::Owned(uid_of(&object))).cloned());
        if kind == "Namespace" {
            let all = self.table.values().map(|stored| &stored.object);
            dependants.extend(all.filter(|other| namespace_of(other) == name).cloned());
        }
        for dependant in &dependants {
            self.discard(dependant);
        }
    }

    pub(in crate::machines) fn discard(&mut self, object: &Value) {
        self.remove(object["kind"].text(), namespace_of(object), name_of(object));
    }

    pub(super) fn last_applied(&self, object: &Value, manager: &str) -> Option<&Value> {
        self.table.get(&key_of(object))?.applied.get(manager)
    }

    pub(super) fn record_applied(&mut self, applied: Value, manager: &str) {
        if self.last_applied(&applied, manager) != Some(&applied)
            && let Some(stored) = self.table.get_mut(&key_of(&applied))
        {
            stored.applied.insert(manager.to_owned(), applied);
        }
    }

    pub(in crate::machines) fn replace_all(
        &mut self,
        rows: impl IntoIterator<Item = (String, Stored)>,
    ) {
        for key in self.table.keys() {
            self.table.remove(&key);
        }
        for (key, stored) in rows {
            self.table.insert(&key, stored);
        }
    }
}

/// A Secret's `stringData` can be written but never read.
pub(super) fn encode_string_data(object: &mut Value) {
    if object["kind"] == "Secret" {
        for (key, value) in object["stringData"].clone().entries() {
            object.set(&["data", key], encode_base64(value.text()));
        }
        object.unset(&["stringData"]);
    }
}
