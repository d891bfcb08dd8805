//! The stored resources, and the references between them.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Tenant;
use super::catalogue::{Size, quotas_of};
use super::error::{ArmError, Result};
use super::id::{Id, is_within, top_level};
use super::interfaces::private_address;
use super::kinds::{self, Kind};
use crate::clock::Time;
use crate::json::Document;
use crate::machines::Image;
use crate::table::Row;

/// Fields that say who refers to a resource. They are worked out for each reply, and ignored in requests.
const BACK_REFERENCES: [(&str, &str, &str, bool); 8] = [
    ("/disks/", kinds::VM, "managedBy", false),
    (
        "/networkinterfaces/",
        kinds::VM,
        "properties/virtualMachine",
        false,
    ),
    (
        "/availabilitysets/",
        kinds::VM,
        "properties/virtualMachines",
        true,
    ),
    (
        "/publicipaddresses/",
        "",
        "properties/ipConfiguration",
        false,
    ),
    ("/subnets/", "", "properties/ipConfigurations", true),
    (
        "/backendaddresspools/",
        kinds::INTERFACE,
        "properties/backendIPConfigurations",
        true,
    ),
    (
        "/backendaddresspools/",
        kinds::INSTANCE,
        "properties/backendIPConfigurations",
        true,
    ),
    (
        "/networksecuritygroups/",
        kinds::NETWORK,
        "properties/subnets",
        true,
    ),
];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Entry {
    pub(super) uid: u64,
    pub(super) created: Time,
    /// Whether an operation on it has ever succeeded.
    pub(super) provisioned: bool,
    pub(super) body: Value,
    pub(super) references: Vec<Reference>,
    /// What a VM or an image boots.
    pub(super) image: Image,
    pub(super) guest: Guest,
    /// How many instances a scale set has ever had.
    #[serde(default)]
    pub(super) instances_made: u64,
    /// The private addresses of a scale set's instance.
    #[serde(default)]
    pub(super) addresses: Vec<std::net::IpAddr>,
}

/// What a VM has that its document does not show.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Guest {
    pub(super) custom_data: String,
    pub(super) linked_file: Option<String>,
    pub(super) running: bool,
    pub(super) reboots: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Reference {
    /// The id of the resource, or of the part of it, that refers.
    pub(super) from: String,
    /// A key.
    pub(super) to: String,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Tag {
    /// By its type.
    Is(String),
    Record,
    /// It refers to what has this key.
    Uses(String),
    /// It refers to the resource with this key, or to something inside it.
    Needs(String),
    /// One of its configurations has this private address.
    Address(IpAddr),
    /// A VM, by its region, a quota that it counts against, and the name of its size.
    Counts(String, &'static str, &'static str),
}

impl Row for Entry {
    type Tag = Tag;

    fn tags(&self) -> Vec<Tag> {
        let targets = self.references.iter().map(|reference| &reference.to);
        let is_record = self.kind().is_some_and(|it| it.listed_as == "dnsRecord");
        let parts = self
            .kind()
            .into_iter()
            .flat_map(|kind| parts(kind, &self.body));
        let size = Size::of(&self.body).filter(|_| self.is_machine());
        let quotas = size.into_iter().flat_map(|size| {
            quotas_of(&self.body, size)
                .into_iter()
                .map(|quota| (quota, size.name.as_str()))
        });
        let region = || self.body.text("location").to_lowercase();
        (targets.flat_map(|key| [Tag::Uses(key.clone()), Tag::Needs(top_level(key))]))
            .chain([Tag::Is(self.body.text("type").to_owned())])
            .chain(is_record.then_some(Tag::Record))
            .chain(parts.filter_map(private_address).map(Tag::Address))
            .chain(self.addresses.iter().copied().map(Tag::Address))
            .chain(quotas.map(|(quota, size)| Tag::Counts(region(), quota, size)))
            .collect()
    }
}

impl Entry {
    pub(super) fn kind(&self) -> Option<&'static Kind> {
        Kind::named(self.body.text("type"))
    }

    pub(super) fn is(&self, kind: &str) -> bool {
        self.body.text("type") == kind
    }

    pub(super) fn is_machine(&self) -> bool {
        self.is(kinds::VM) || self.is(kinds::INSTANCE)
    }

    pub(super) fn state(&self) -> &str {
        self.body.text("properties/provisioningState")
    }

    pub(super) fn set_state(&mut self, state: &str) {
        let Some(kind) = self.kind().filter(|kind| kind.has_state) else {
            return;
        };
        self.body.set("properties/provisioningState", state);
        for list in kind.parts {
            for part in self.body.items_mut(&format!("properties/{list}")) {
                part.set("properties/provisioningState", state);
            }
        }
    }
}

pub(super) fn parts<'a>(kind: &Kind, body: &'a Value) -> impl Iterator<Item = &'a Value> {
    kind.parts
        .iter()
        .flat_map(|list| body.at("properties").items(list))
}

/// Every `{"id": …}` in a document, other than its own and its parts'.
pub(super) fn references(kind: &Kind, body: &Value) -> Vec<Reference> {
    fn collect(value: &Value, from: &str, skipped: &[&str], found: &mut Vec<Reference>) {
        match value {
            Value::Array(items) => items
                .iter()
                .for_each(|item| collect(item, from, &[], found)),
            Value::Object(fields) => {
                for (key, field) in fields
                    .iter()
                    .filter(|(key, _)| !skipped.contains(&key.as_str()))
                {
                    match field {
                        Value::String(id) if key == "id" => found.push(Reference {
                            from: from.to_owned(),
                            to: id.to_lowercase(),
                        }),
                        _ => collect(field, from, &[], found),
                    }
                }
            }
            _ => {}
        }
    }
    let mut found = Vec::new();
    collect(
        body.at("properties"),
        body.text("id"),
        &[kind.parts, &["metadata"]].concat(),
        &mut found,
    );
    for part in parts(kind, body) {
        collect(part.at("properties"), part.text("id"), &[], &mut found);
    }
    found
}

/// Applies `change` to a document and to each of its parts.
pub(super) fn each_with_parts(kind: &Kind, body: &mut Value, mut change: impl FnMut(&mut Value)) {
    change(body);
    for list in kind.parts {
        body.items_mut(&format!("properties/{list}"))
            .iter_mut()
            .for_each(&mut change);
    }
}

fn back_references(id: &str) -> impl Iterator<Item = (&'static str, &'static str, bool)> + use<> {
    let key = id.to_lowercase();
    let collection = key
        .get(..=key.rfind('/').unwrap_or_default())
        .unwrap_or_default()
        .to_owned();
    BACK_REFERENCES
        .into_iter()
        .filter(move |(ending, ..)| collection.ends_with(ending))
        .map(|(_, from, path, many)| (from, path, many))
}

pub(super) fn strip_back_references(document: &mut Value) {
    for (_, path, _) in back_references(document.text("id")) {
        document.unset(path);
    }
}

impl Tenant {
    pub(super) fn entry(&self, id: &str) -> Option<&Entry> {
        self.entries.get(&id.to_lowercase())
    }

    pub(super) fn all(&self, kind: &'static str) -> impl Iterator<Item = &Entry> {
        self.entries.tagged(&Tag::Is(kind.to_owned()))
    }

    /// A resource or a part of one; null if there is none.
    pub(super) fn find(&self, id: &str) -> &Value {
        let part = || {
            let owner = self.entry(&top_level(id))?;
            parts(owner.kind()?, &owner.body).find(|part| part.is("id", id))
        };
        self.entry(id)
            .map(|entry| &entry.body)
            .or_else(part)
            .unwrap_or(&Value::Null)
    }

    /// What the reference at `path` leads to; null if there is none.
    pub(super) fn follow(&self, document: &Value, path: &str) -> &Value {
        self.find(document.at(path).text("id"))
    }

    /// Those who refer to `id`, each with the id of the referring part.
    pub(super) fn users(&self, id: &str) -> impl Iterator<Item = (&Entry, &str)> + use<'_> {
        let key = id.to_lowercase();
        let all = self
            .entries
            .tagged(&Tag::Uses(key.clone()))
            .flat_map(|entry| {
                entry
                    .references
                    .iter()
                    .map(move |reference| (entry, reference))
            });
        all.filter(move |(_, reference)| reference.to == key)
            .map(|(entry, reference)| (entry, reference.from.as_str()))
    }

    /// The id of someone other than `owner` who refers to `id`.
    pub(super) fn other_user(&self, id: &str, owner: &Id) -> Option<&str> {
        self.users(id)
            .find(|(entry, _)| !entry.body.is("id", &owner.text))
            .map(|(_, from)| from)
    }

    pub(super) fn check_scope(&self, id: &Id) -> Result<()> {
        for (key, code) in [
            (id.group(), "ResourceGroupNotFound"),
            (id.parent(), "ParentResourceNotFound"),
        ] {
            if let Some(key) = key.filter(|key| !self.entries.contains_key(key)) {
                return Err(ArmError::not_found(code, &key));
            }
        }
        Ok(())
    }

    pub(super) fn get(&self, id: &Id) -> Result<&Entry> {
        self.check_scope(id)?;
        let code = match id.kind.name {
            kinds::GROUP => "ResourceGroupNotFound",
            _ if id.parent().is_some() => "NotFound",
            _ => "ResourceNotFound",
        };
        self.entry(&id.text)
            .ok_or_else(|| ArmError::not_found(code, &id.text))
    }

    pub(super) fn view(&self, entry: &Entry) -> Value {
        let mut view = entry.body.clone();
        let Some(kind) = entry.kind() else {
            return view;
        };
        each_with_parts(kind, &mut view, |document| {
            for (from, path, many) in back_references(document.text("id")) {
                let users = self
                    .users(document.text("id"))
                    .filter(|(user, _)| from.is_empty() || user.is(from));
                for (_, user) in users {
                    match (many, path) {
                        (true, _) => document.push(path, json!({"id": user})),
                        (false, "managedBy") => document.set(path, user),
                        (false, _) => document.set(path, json!({"id": user})),
                    }
                }
            }
        });
        if entry.is(kinds::DISK) {
            view.set(
                "properties/diskState",
                if view.has("managedBy") {
                    "Attached"
                } else {
                    "Unattached"
                },
            );
        }
        view
    }

    /// Azure never lets a reference dangle, so what is made to vanish takes those to it along.
    pub(super) fn drop_dangling_references(&mut self, gone: &str) {
        fn prune(value: &mut Value, gone: &str) {
            let dangles = |item: &Value| {
                [item.text("id"), item.text("managedDisk/id")]
                    .iter()
                    .any(|id| is_within(&id.to_lowercase(), gone))
            };
            match value {
                Value::Array(items) => {
                    items.retain(|item| !dangles(item));
                    items.iter_mut().for_each(|item| prune(item, gone));
                }
                Value::Object(fields) => {
                    fields.retain(|key, field| {
                        key == "imageReference" || key == "remoteVirtualNetwork" || !dangles(field)
                    });
                    fields.values_mut().for_each(|field| prune(field, gone));
                }
                _ => {}
            }
        }
        for key in self.entries.keys() {
            let Some(entry) = self.entries.get_mut(&key) else {
                continue;
            };
            prune(&mut entry.body, gone);
            entry.references = entry
                .kind()
                .map(|kind| references(kind, &entry.body))
                .unwrap_or_default();
        }
    }

    /// Deletes a resource with all that is inside it, and what a VM was told to take along.
    pub(super) fn erase(&mut self, key: &str) {
        self.shrink_by(key);
        let dependants = self
            .entry(key)
            .map(|entry| super::vms::deleted_with_vm(&entry.body))
            .unwrap_or_default();
        let inside = self.entries.under(key.to_owned()).map(|(other, _)| other);
        let inside = inside.filter(|other| is_within(other, key)).cloned();
        for other in Vec::from_iter(inside.chain(dependants)) {
            self.entries.remove(&other);
        }
        self.blobs.retain(|other, _| !is_within(other, key));
        self.fixtures.retain(|other| !is_within(other, key));
        self.settle_peerings();
    }
}
