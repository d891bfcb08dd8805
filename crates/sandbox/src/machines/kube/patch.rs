//! Merge patches and server-side apply. Lists are replaced whole in both.

use serde_json::Value;

use crate::machines::text::JsonExt;

/// RFC 7386.
pub(super) fn merge(target: &mut Value, patch: &Value) {
    let Value::Object(fields) = patch else {
        return target.clone_from(patch);
    };
    if !target.is_object() {
        *target = Value::Object(serde_json::Map::new());
    }
    for (key, value) in fields {
        if value.is_null() {
            target.unset(&[key]);
        } else {
            merge(&mut target[key], value);
        }
    }
}

/// Sets what is applied, and drops what the same manager applied before but no longer does.
pub(super) fn apply(target: &mut Value, before: &Value, applied: &Value) {
    prune(target, before, applied);
    merge(target, applied);
}

fn prune(target: &mut Value, before: &Value, applied: &Value) {
    for (key, old) in before.entries() {
        if let (true, Some(inner)) = (old.is_object(), target.get_mut(key)) {
            prune(inner, old, &applied[key]);
        }
        if applied.get(key).is_none() && target[key].entries().next().is_none() {
            target.unset(&[key]);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn applying_drops_only_the_managers_own_fields() {
        let mut live = json!({"labels": {"ours": "1", "theirs": "2"}, "data": {"old": "3"}});
        let before = json!({"labels": {"ours": "1"}, "data": {"old": "3"}});
        apply(&mut live, &before, &json!({"data": {"new": "4"}}));
        assert_eq!(
            live,
            json!({"labels": {"theirs": "2"}, "data": {"new": "4"}})
        );
    }
}
