//! A chart's values. `NAME_values` replaces the module's own, and `NAME_merge_values` adds to either.

use keelwright_model::references::OPENING;
use keelwright_model::{Options, Source};
use serde_json::Value;

use crate::document::Document;
use crate::outcome::Draft;
use crate::settings::{Setting, may_hold_credential};

pub(super) fn read(root: &Setting<'_>, name: &str, usual: impl FnOnce() -> Value) -> Value {
    let mut values = written(&root.get(&format!("{name}_values"))).unwrap_or_else(usual);
    if let Some(more) = written(&root.get(&format!("{name}_merge_values"))) {
        merge(&mut values, more);
    }
    values
}

fn written(setting: &Setting<'_>) -> Option<Value> {
    match Source::new(setting.text()?).value() {
        Ok(values) if values.is_object() => Some(values),
        Ok(Value::Null) => Some(Options::new().into()),
        _ => {
            setting.fail(
                "this text is not a mapping in YAML",
                "write it as Helm takes values",
            );
            None
        }
    }
}

pub(super) fn merge(values: &mut Value, more: Value) {
    match (values, more) {
        (Value::Object(values), Value::Object(more)) => {
            for (key, value) in more {
                merge(values.entry(key).or_insert(Value::Null), value);
            }
        }
        (values, more) => *values = more,
    }
}

/// Moves each text that may be a credential into a secret file, and leaves a reference to it.
pub(super) struct Secrets<'a> {
    pub(super) chart: &'a str,
    pub(super) document: &'a Document,
    pub(super) draft: &'a mut Draft,
}

impl Secrets<'_> {
    /// `key` is the nearest one above `value` that speaks of a credential, if any does.
    pub(super) fn refer(&mut self, value: &mut Value, key: Option<&str>) {
        match value {
            Value::Object(entries) => {
                // A variable of a container's environment.
                let named = entries.get("name").and_then(Value::as_str);
                let named = named.filter(|it| names_credential(it)).map(str::to_owned);
                for (own, value) in entries {
                    let key = match own.as_str() {
                        "value" if named.is_some() => named.as_deref(),
                        own if names_object(own) => continue,
                        own if names_credential(own) => Some(own),
                        _ => key,
                    };
                    self.refer(value, key);
                }
            }
            Value::Array(items) => items.iter_mut().for_each(|item| self.refer(item, key)),
            Value::String(text)
                if !text.is_empty() && (key.is_some() || may_hold_credential(text)) =>
            {
                *text = self.keep(key, text);
            }
            Value::Number(number)
                if key.is_some_and(|it| it.to_lowercase().ends_with("password")) =>
            {
                *value = self.keep(key, &number.to_string()).into();
            }
            _ => {}
        }
    }

    fn keep(&mut self, key: Option<&str>, text: &str) -> String {
        let words = key
            .unwrap_or("value")
            .split(|c: char| !c.is_ascii_alphanumeric());
        let mut stem = format!("{}-{}", self.chart, Vec::from_iter(words).join("-"));
        stem.truncate(100);
        let taken = &self.draft.spec.secrets.values;
        let name = match taken.contains_key(&stem) {
            true => format!("{stem}.{}", taken.len()),
            false => stem,
        };
        self.draft.keep_secret(self.document, &name, text);
        format!("{OPENING}{name}}}")
    }
}

fn names_credential(key: &str) -> bool {
    may_hold_credential(key) || key.ends_with("_KEY")
}

/// Such as `secretName` or `existingSecret`, which only say where a credential is.
fn names_object(key: &str) -> bool {
    key == "name" || key.starts_with("existing") || key.ends_with("Name") || key.ends_with("Ref")
}
