//! Helpers for documents whose shape belongs to a service.

use serde_json::Value;

/// Lays `patch` over `target`: objects merge key by key, and all else is replaced.
pub(crate) fn merge(target: &mut Value, patch: Value) {
    match (target, patch) {
        (Value::Object(fields), Value::Object(changes)) => {
            for (key, change) in changes {
                merge(fields.entry(key).or_insert(Value::Null), change);
            }
        }
        (target, patch) => *target = patch,
    }
}
