//! Merges what we want into an ARM document, and reads values from one.
//!
//! A PUT replaces a whole resource, and the cloud controller, the disk driver and Azure Policy
//! write to ours too. So a wanted document names only what we manage (`null` meaning "absent"),
//! and everything else that is found is kept.

use serde_json::{Map, Value};

/// Starts the name of each rule, pool, probe and route that we put into a shared resource.
pub(super) const OWN_PREFIX: &str = "keelwright-";

/// Lists that others add entries to. Entries are matched by name.
const SHARED_LISTS: [&str; 11] = [
    "backendAddressPools",
    "dataDisks",
    "frontendIPConfigurations",
    "ipConfigurations",
    "loadBalancerBackendAddressPools",
    "loadBalancingRules",
    "networkInterfaceConfigurations",
    "outboundRules",
    "probes",
    "routes",
    "securityRules",
];

/// Numbers that must be unique in their list: the list, where the number is, and its first value.
/// An entry keeps the one that it has, and a new entry takes the lowest that is free.
const SLOTS: [(&str, &str, u64); 2] = [
    ("securityRules", "/properties/priority", 100),
    ("dataDisks", "/lun", 0),
];

/// Tells our entries in shared lists from other people's, by how their names start.
#[derive(Clone, Copy)]
pub(super) struct Ours<'a>(pub(super) &'a str);

impl Ours<'_> {
    /// Our entries in any list but a machine's disks.
    pub(super) const SHARED: Ours<'static> = Ours(OWN_PREFIX);

    /// Our entries in the list at a JSON pointer.
    pub(super) fn among<'d>(
        self,
        document: &'d Value,
        pointer: &str,
    ) -> impl Iterator<Item = &'d Value> {
        list(document, pointer)
            .iter()
            .filter(move |entry| self.owns(entry_name(entry)))
    }

    pub(super) fn owns(self, name: &str) -> bool {
        name.get(..self.0.len())
            .is_some_and(|start| start.eq_ignore_ascii_case(self.0))
    }

    /// `found`, changed to be as wanted.
    pub(super) fn merge(self, wanted: &Value, found: &Value) -> Value {
        let Value::Object(members) = wanted else {
            return wanted.clone();
        };
        let mut merged = found.as_object().cloned().unwrap_or_default();
        for (key, wanted) in members {
            merged.retain(|other, _| !other.eq_ignore_ascii_case(key));
            let value = match wanted {
                Value::Null => continue,
                list if is_shared(key, list) => self.merge_list(key, list, member(found, key)),
                value => self.merge(value, member(found, key)),
            };
            merged.insert(key.clone(), value);
        }
        Value::Object(merged)
    }

    fn merge_list(self, key: &str, wanted: &Value, found: &Value) -> Value {
        let own = entries(wanted)
            .iter()
            .map(|entry| self.merge(entry, namesake(found, entry).unwrap_or(&Value::Null)));
        let foreign = entries(found)
            .iter()
            .filter(|entry| !self.owns(entry_name(entry)) && namesake(wanted, entry).is_none());
        let mut merged: Vec<Value> = own.chain(foreign.cloned()).collect();
        if let Some((_, pointer, first)) = SLOTS.iter().find(|(list, ..)| *list == key) {
            fill_slots(&mut merged, entries(found), pointer, *first);
        }
        Value::Array(merged)
    }
}

/// Numbers in use before this write stay taken during it: Azure cannot detach a disk from a LUN
/// and attach another there in one step.
fn fill_slots(list: &mut [Value], before: &[Value], pointer: &str, first: u64) {
    let Some((parent, key)) = pointer.rsplit_once('/') else {
        return;
    };
    let taken: Vec<u64> = before
        .iter()
        .filter_map(|entry| entry.pointer(pointer)?.as_u64())
        .collect();
    let free = (first..).filter(|number| !taken.contains(number));
    let holders = list
        .iter_mut()
        .filter_map(|entry| entry.pointer_mut(parent)?.as_object_mut());
    for (holder, number) in holders.filter(|holder| !holder.contains_key(key)).zip(free) {
        holder.insert(key.to_owned(), number.into());
    }
}

fn is_shared(key: &str, value: &Value) -> bool {
    SHARED_LISTS.contains(&key) && value.is_array()
}

/// A member by name in any letter case, as tags and identities need; `null` if there is none.
pub(super) fn member<'a>(object: &'a Value, key: &str) -> &'a Value {
    let any_case = |members: &'a Map<String, Value>| {
        members
            .iter()
            .find(|(other, _)| other.eq_ignore_ascii_case(key))
    };
    object
        .as_object()
        .and_then(any_case)
        .map_or(&Value::Null, |(_, value)| value)
}

fn entries(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// The list at a JSON pointer, or an empty one.
pub(super) fn list<'a>(document: &'a Value, pointer: &str) -> &'a [Value] {
    document.pointer(pointer).map_or(&[], entries)
}

/// The number at a JSON pointer, or zero.
pub(super) fn number<T: TryFrom<u64> + Default>(document: &Value, pointer: &str) -> T {
    document
        .pointer(pointer)
        .and_then(Value::as_u64)
        .and_then(|number| number.try_into().ok())
        .unwrap_or_default()
}

/// The values of a property that ARM spells in the singular for one and in the plural for several.
pub(super) fn one_or_more(properties: &Value, singular: &str, plural: &str) -> Vec<String> {
    let values = entries(&properties[plural])
        .iter()
        .chain([&properties[singular]])
        .filter_map(Value::as_str);
    let mut values: Vec<String> = values
        .filter(|value| !value.is_empty())
        .map(str::to_ascii_lowercase)
        .collect();
    values.sort();
    values.dedup();
    values
}

/// The two spellings of such a property, of which one must be absent.
pub(super) fn singular_and_plural(values: &[String]) -> (Value, Value) {
    match values {
        [only] => (only.as_str().into(), Value::Null),
        several => (Value::Null, several.into()),
    }
}

/// The text at a JSON pointer, or nothing.
pub(super) fn text<'a>(document: &'a Value, pointer: &str) -> &'a str {
    document
        .pointer(pointer)
        .and_then(Value::as_str)
        .unwrap_or_default()
}

/// An entry's name, or the name of what it refers to.
pub(super) fn entry_name(entry: &Value) -> &str {
    entry["name"]
        .as_str()
        .or_else(|| entry["id"].as_str()?.rsplit('/').next())
        .unwrap_or_default()
}

fn namesake<'a>(list: &'a Value, entry: &Value) -> Option<&'a Value> {
    // A NIC refers to pools of two load balancers, which may share a name.
    let key = if entry["name"].is_string() {
        "name"
    } else {
        "id"
    };
    let wanted = entry[key].as_str()?;
    entries(list).iter().find(|other| {
        other[key]
            .as_str()
            .is_some_and(|other| other.eq_ignore_ascii_case(wanted))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn rule(name: &str, priority: Option<u64>) -> Value {
        let mut rule = json!({"name": name, "properties": {"access": "Allow"}});
        if let Some(priority) = priority {
            rule["properties"]["priority"] = priority.into();
        }
        rule
    }

    fn group(rules: &[Value]) -> Value {
        json!({"properties": {"securityRules": rules}})
    }

    #[test]
    fn a_write_keeps_foreign_rules_drops_ours_and_reuses_no_priority() {
        let found = group(&[
            rule("keelwright-ssh", Some(100)),
            rule("keelwright-dropped", Some(101)),
            rule("by-hand", Some(102)),
            rule("k8s-azure-lb_allow", Some(500)),
        ]);
        let wanted = group(&[rule("keelwright-api", None), rule("keelwright-ssh", None)]);

        let merged = Ours::SHARED.merge(&wanted, &found);
        let expected = [
            rule("keelwright-api", Some(103)),
            rule("keelwright-ssh", Some(100)),
            rule("by-hand", Some(102)),
            rule("k8s-azure-lb_allow", Some(500)),
        ];
        assert_eq!(merged, group(&expected));
    }

    #[test]
    fn null_removes_a_value() {
        let wanted = json!({"properties": {"natGateway": null}});
        let found = json!({"properties": {"natGateway": {"id": "a"}, "delegations": [1]}});
        assert_eq!(
            Ours::SHARED.merge(&wanted, &found),
            json!({"properties": {"delegations": [1]}})
        );
    }

    #[test]
    fn pools_of_one_name_in_two_load_balancers_are_two_pools() {
        let pools = |ids: &[&str]| json!({"loadBalancerBackendAddressPools": ids.iter().map(|id| json!({"id": id})).collect::<Vec<_>>()});
        let (wanted, found) = (
            pools(&["/public/p", "/internal/p"]),
            pools(&["/public/p", "/public/kubernetes"]),
        );
        assert_eq!(
            Ours::SHARED.merge(&wanted, &found),
            pools(&["/public/p", "/internal/p", "/public/kubernetes"])
        );
    }
}
