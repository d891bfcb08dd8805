//! Comparing specs field by field, and finding the references in them.

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::{Map, Value};

use super::Reason;
use crate::reference::REFERENCE;
use crate::{Effect, Key};

/// A spec's top-level fields. A spec that is no struct has the one field `value`.
pub(super) fn of(spec: &impl Serialize) -> Value {
    match serde_json::to_value(spec) {
        Ok(fields @ Value::Object(_)) => fields,
        Ok(other) => Map::from_iter([("value".to_owned(), other)]).into(),
        Err(error) => Map::from_iter([("error".to_owned(), error.to_string().into())]).into(),
    }
}

pub(super) fn references(value: &Value) -> BTreeSet<Key> {
    match (as_reference(value), value) {
        (Some(key), _) => BTreeSet::from([key]),
        (None, Value::Array(items)) => items.iter().flat_map(references).collect(),
        (None, Value::Object(fields)) => fields.values().flat_map(references).collect(),
        (None, _) => BTreeSet::new(),
    }
}

fn as_reference(value: &Value) -> Option<Key> {
    match value.get(REFERENCE)?.as_array()?.as_slice() {
        [Value::String(kind), Value::String(name)] => Some(Key::new(kind, name)),
        _ => None,
    }
}

pub(super) fn compare(
    found: &Value,
    wanted: &Value,
    renewed: &BTreeSet<Key>,
    effect: impl Fn(&str) -> Effect,
) -> Vec<Reason> {
    let objects = [found, wanted].into_iter().filter_map(Value::as_object);
    let names: BTreeSet<&String> = objects.flat_map(Map::keys).collect();
    let reason = |field: &String| {
        let [old, new] = [found, wanted].map(|spec| spec.get(field).unwrap_or(&Value::Null));
        let changed = (old != new)
            .then(|| effect(field))
            .filter(|it| *it != Effect::Ignore);
        if let Some(effect) = changed {
            let (from, to) = (Some(only_in(old, new)), only_in(new, old));
            return Some(Reason {
                field: field.clone(),
                from,
                to,
                effect,
            });
        }
        let key = references(new)
            .into_iter()
            .find(|key| renewed.contains(key))?;
        let reason = Reason::note(field, &format!("{key} is made anew"), effect(field));
        (reason.effect != Effect::Ignore).then_some(reason)
    };
    names.into_iter().filter_map(reason).collect()
}

/// Shows `value`, leaving out the list items and map entries that `other` has too.
fn only_in(value: &Value, other: &Value) -> String {
    match (value, other) {
        (Value::Array(items), Value::Array(others)) => show(
            &items
                .iter()
                .filter(|item| !others.contains(item))
                .cloned()
                .collect(),
        ),
        (Value::Object(fields), Value::Object(others)) => {
            let mut fields = fields.clone();
            fields.retain(|name, field| others.get(name) != Some(field));
            show(&fields.into())
        }
        _ => show(value),
    }
}

fn show(value: &Value) -> String {
    if let Some(key) = as_reference(value) {
        return key.name;
    }
    match value {
        Value::Null => "none".to_owned(),
        Value::String(text) => text.escape_debug().to_string(),
        Value::Array(items) => format!(
            "[{}]",
            items.iter().map(show).collect::<Vec<_>>().join(", ")
        ),
        Value::Object(fields) => {
            let set = fields.iter().filter(|(_, field)| !field.is_null());
            let shown: Vec<_> = set
                .map(|(name, field)| format!("{name}: {}", show(field)))
                .collect();
            format!("{{{}}}", shown.join(", "))
        }
        Value::Bool(_) | Value::Number(_) => value.to_string(),
    }
}
