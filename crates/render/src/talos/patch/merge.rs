//! Strategic merge. Talos merges typed values, so a field left at its zero value says nothing.

use serde_json::{Map, Value};

use super::PatchError;
use super::schema::{self, Rule};
use crate::talos::document::Document;

pub(super) fn document(target: &mut Document, patch: &Document) -> Result<(), PatchError> {
    Merger {
        kind: patch.kind(),
        path: Vec::new(),
    }
    .value(&mut target.0, &patch.0)
}

struct Merger<'a> {
    kind: Option<&'a str>,
    path: Vec<&'a str>,
}

impl<'a> Merger<'a> {
    fn value(&mut self, target: &mut Value, patch: &'a Value) -> Result<(), PatchError> {
        if is_zero(patch) {
            return Ok(());
        }
        match (schema::rule(self.kind, &self.path), target, patch) {
            (Rule::Replace, target, _) | (_, target @ Value::Null, _) => *target = patch.clone(),
            (_, Value::Object(pair), Value::Object(patch)) if schema::is_key_pair(&self.path) => {
                for half in ["crt", "key"] {
                    pair.insert(
                        half.into(),
                        patch.get(half).cloned().unwrap_or_else(|| "".into()),
                    );
                }
            }
            (_, Value::Object(target), Value::Object(patch)) => self.fields(target, patch)?,
            (Rule::Keyed(keys), Value::Array(target), Value::Array(patch)) => {
                self.items(keys, target, patch)?;
            }
            (_, Value::Array(target), Value::Array(patch)) => target.extend(patch.iter().cloned()),
            (_, target, _) if self.overwrites(target, patch) => *target = patch.clone(),
            _ => return Err(PatchError::TypeMismatch(self.path.join("."))),
        }
        Ok(())
    }

    fn fields(
        &mut self,
        target: &mut Map<String, Value>,
        patch: &'a Map<String, Value>,
    ) -> Result<(), PatchError> {
        for (key, value) in patch {
            if let Some(existing) = target.get_mut(key) {
                self.path.push(key);
                self.value(existing, value)?;
                self.path.pop();
            } else if !value.is_null() || schema::is_map(&self.path) {
                target.insert(key.clone(), value.clone());
            }
        }
        Ok(())
    }

    fn items(
        &mut self,
        keys: &[&str],
        target: &mut Vec<Value>,
        patch: &'a [Value],
    ) -> Result<(), PatchError> {
        for item in patch {
            let key = keys
                .iter()
                .find(|key| item.get(key).is_some_and(|value| !is_zero(value)));
            let twin =
                key.and_then(|key| target.iter_mut().find(|it| it.get(key) == item.get(key)));
            match twin {
                Some(twin) => self.value(twin, item)?,
                None => target.push(item.clone()),
            }
        }
        Ok(())
    }

    fn overwrites(&self, target: &Value, patch: &Value) -> bool {
        let is_scalar = |value: &Value| !value.is_object() && !value.is_array();
        if schema::is_free_form(&self.path) {
            return std::mem::discriminant(target) == std::mem::discriminant(patch);
        }
        // From 1.13 an extra argument is one value or a list of them.
        let is_argument = matches!(self.path.as_slice(), [.., "extraArgs", _]);
        is_argument || (is_scalar(target) && is_scalar(patch))
    }
}

/// `false` is missing on purpose: Talos lets it overwrite.
fn is_zero(value: &Value) -> bool {
    value.is_null() || value == "" || value == 0
}
