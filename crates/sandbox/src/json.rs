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

/// Access by paths such as `properties/subnet/id`, which never fails on a document of the wrong shape.
pub(crate) trait Document {
    fn at(&self, path: &str) -> &Value;

    /// The value at `path`, with objects made on the way to it.
    fn slot(&mut self, path: &str) -> &mut Value;

    fn items_mut(&mut self, path: &str) -> &mut [Value];

    fn unset(&mut self, path: &str) -> Option<Value>;

    fn has(&self, path: &str) -> bool {
        !self.at(path).is_null()
    }

    fn text(&self, path: &str) -> &str {
        self.at(path).as_str().unwrap_or_default()
    }

    fn is(&self, path: &str, word: &str) -> bool {
        self.text(path).eq_ignore_ascii_case(word)
    }

    fn number(&self, path: &str) -> Option<u64> {
        self.at(path).as_u64()
    }

    fn items(&self, path: &str) -> &[Value] {
        self.at(path).as_array().map_or(&[], Vec::as_slice)
    }

    fn set(&mut self, path: &str, value: impl Into<Value>) {
        *self.slot(path) = value.into();
    }

    fn set_default(&mut self, path: &str, value: impl Into<Value>) {
        if !self.has(path) {
            self.set(path, value);
        }
    }

    fn push(&mut self, path: &str, item: Value) {
        match self.slot(path) {
            Value::Array(items) => items.push(item),
            slot => *slot = vec![item].into(),
        }
    }
}

impl Document for Value {
    fn at(&self, path: &str) -> &Value {
        path.split('/').fold(self, |value, key| &value[key])
    }

    fn slot(&mut self, path: &str) -> &mut Value {
        path.split('/').fold(self, |value, key| {
            if !value.is_object() {
                *value = Value::Null;
            }
            &mut value[key]
        })
    }

    fn items_mut(&mut self, path: &str) -> &mut [Value] {
        let items = path
            .split('/')
            .try_fold(self, |value, key| value.get_mut(key))
            .and_then(Value::as_array_mut);
        items.map_or(&mut [], Vec::as_mut_slice)
    }

    fn unset(&mut self, path: &str) -> Option<Value> {
        let mut keys = path.split('/');
        let last = keys.next_back()?;
        keys.try_fold(self, |value, key| value.get_mut(key))?
            .as_object_mut()?
            .shift_remove(last)
    }
}
