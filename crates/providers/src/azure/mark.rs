//! The ownership mark, and the user's tags beside it.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::document::{Ours, member};
use crate::Owner;
use crate::common::ownership;
use crate::digest::digest;

const CLUSTER: &str = "keelwright-cluster";
const ID: &str = "keelwright-id";
/// Metadata keys must be identifiers.
const METADATA_ID: &str = "keelwright_id";
/// A short digest of each tag key that the cluster file set. It tells a tag that has left the file
/// from one that Azure Policy or the cloud controller added.
const OWN_KEYS: &str = "keelwright-tags";
pub(super) const MACHINE: &str = "keelwright-machine";

pub(super) type Tags = BTreeMap<String, String>;

/// How a kind of resource shows whose it is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Marked {
    Tags,
    Metadata,
    /// It can carry nothing, and is ours by its name in a parent that is.
    Parent,
}

impl Marked {
    /// The part of a document that marks it, and that drops the tags of ours that `found` has over.
    pub(super) fn document(
        self,
        owner: &Owner,
        tags: &Tags,
        machine: Option<&str>,
        found: &Value,
    ) -> Value {
        match self {
            Self::Parent => json!({}),
            Self::Metadata => {
                let metadata = Ours::SHARED.merge(
                    &json!({METADATA_ID: owner.id}),
                    &found["properties"]["metadata"],
                );
                json!({"properties": {"metadata": metadata}})
            }
            Self::Tags => {
                let mut all: Map<String, Value> = user_tags(found)
                    .into_keys()
                    .map(|key| (key, Value::Null))
                    .collect();
                all.retain(|old, _| !tags.keys().any(|key| key.eq_ignore_ascii_case(old)));
                all.extend(
                    tags.iter()
                        .map(|(key, value)| (key.clone(), value.as_str().into())),
                );
                let keys = (!tags.is_empty()).then(|| {
                    tags.keys()
                        .map(|key| key_digest(key))
                        .collect::<Vec<_>>()
                        .join(" ")
                });
                let own = [
                    (CLUSTER, Some(&*owner.name)),
                    (ID, Some(&*owner.id)),
                    (OWN_KEYS, keys.as_deref()),
                    (MACHINE, machine),
                ];
                all.extend(own.map(|(key, value)| (key.to_owned(), value.into())));
                json!({"tags": all})
            }
        }
    }

    pub(super) fn is_ours(self, document: &Value, owner: &Owner) -> bool {
        match self {
            Self::Parent => true,
            Self::Metadata => {
                member(&document["properties"]["metadata"], METADATA_ID) == owner.id.as_str()
            }
            Self::Tags => tag(document, ID) == Some(&owner.id),
        }
    }
}

pub(super) fn tag<'a>(document: &'a Value, key: &str) -> Option<&'a str> {
    member(&document["tags"], key).as_str()
}

/// The cluster that a resource is marked as belonging to.
pub(super) fn owner_of(document: &Value) -> Option<Owner> {
    Some(Owner {
        name: tag(document, CLUSTER)?.to_owned(),
        id: tag(document, ID)?.to_owned(),
    })
}

/// Describes a resource that is not ours, for an error.
pub(super) fn holder(document: &Value) -> String {
    let id = document["id"].as_str().unwrap_or("a resource");
    ownership::holder(id, owner_of(document))
}

/// The tags that came from the cluster file.
pub(super) fn user_tags(document: &Value) -> Tags {
    let own: Vec<&str> = tag(document, OWN_KEYS)
        .unwrap_or_default()
        .split(' ')
        .collect();
    let tags = document["tags"].as_object().into_iter().flatten();
    let tags = tags.filter(|(key, _)| {
        !key.starts_with("keelwright-") && own.contains(&key_digest(key).as_str())
    });
    tags.filter_map(|(key, value)| Some((key.clone(), value.as_str()?.to_owned())))
        .collect()
}

/// Five digits, so that the most tags that a cluster file may set fit into one value.
fn key_digest(key: &str) -> String {
    digest(&key.to_lowercase(), 5)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tag_that_left_the_file_goes_and_a_policys_stays() {
        let owner = Owner {
            name: "prod".into(),
            id: "1".into(),
        };
        let write = |tags: &[(&str, &str)], found: &Value| {
            let tags = tags
                .iter()
                .map(|(key, value)| (key.to_string(), value.to_string()))
                .collect();
            Ours::SHARED.merge(&Marked::Tags.document(&owner, &tags, None, found), found)
        };
        let mut found = write(&[("team", "a"), ("tier", "gold")], &Value::Null);
        found["tags"]["costCentre"] = "7".into();
        let found = write(&[("Team", "b")], &found);

        assert_eq!(user_tags(&found), Tags::from([("Team".into(), "b".into())]));
        assert_eq!(
            (tag(&found, "tier"), tag(&found, "costcentre")),
            (None, Some("7"))
        );
        assert!(Marked::Tags.is_ours(&found, &owner));
        assert!(!Marked::Tags.is_ours(
            &found,
            &Owner {
                id: "2".into(),
                ..owner
            }
        ));
    }
}
