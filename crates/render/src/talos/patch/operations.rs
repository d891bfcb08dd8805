//! RFC 6902 operations, which could double a document or deepen it with each step.

use json_patch::PatchOperation;
use serde_json::Value;

use super::{MOST_DEPTH, PatchError};

/// The most that one patch copies and moves, counted as it lies in memory.
pub(super) const MOST_COPIED_BYTES: usize = 1 << 20;

pub(super) fn apply(document: &mut Value, operations: &[PatchOperation]) -> Result<(), PatchError> {
    let mut copied = 0;
    for (position, operation) in operations.iter().enumerate() {
        let placed = match operation {
            PatchOperation::Add(add) => Some(&add.value),
            PatchOperation::Replace(replace) => Some(&replace.value),
            PatchOperation::Copy(json_patch::CopyOperation { from, .. })
            | PatchOperation::Move(json_patch::MoveOperation { from, .. }) => {
                let source = document.pointer(from.as_str());
                copied += source.map_or(0, bytes);
                source
            }
            PatchOperation::Remove(_) | PatchOperation::Test(_) => None,
        };
        if copied > MOST_COPIED_BYTES {
            return Err(PatchError::CopiesTooMuch);
        }
        if placed.is_some_and(|value| operation.path().count() + depth(value) > MOST_DEPTH) {
            return Err(PatchError::TooDeep);
        }
        json_patch::patch(document, std::slice::from_ref(operation)).map_err(|mut error| {
            error.operation = position;
            error
        })?;
    }
    Ok(())
}

fn bytes(value: &Value) -> usize {
    let held = match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(bytes).sum(),
        Value::Object(map) => map
            .iter()
            .map(|(key, value)| key.len() + bytes(value))
            .sum(),
        _ => 0,
    };
    size_of::<Value>() + held
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(map) => 1 + map.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}
