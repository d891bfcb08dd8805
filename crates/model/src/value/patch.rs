//! Talos configuration patches as the cluster file holds them.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::Value;

use super::{InvalidValue, schema};

/// A Talos configuration patch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Patch {
    /// A file, written `@path` or just `path`.
    File(String),
    /// YAML in a string, which may hold several documents.
    Text(String),
    /// A mapping (a merge patch or an extra document), or a list of RFC 6902 operations.
    Inline(Value),
}

impl<'de> Deserialize<'de> for Patch {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let is_yaml =
            |text: &str| text.contains('\n') || text.contains(": ") || text.starts_with(['{', '[']);
        match Value::deserialize(input)? {
            Value::String(text) => Ok(match text.strip_prefix('@') {
                Some(path) => Self::File(path.to_owned()),
                None if is_yaml(&text) => Self::Text(text),
                None => Self::File(text),
            }),
            value @ (Value::Object(_) | Value::Array(_)) => Ok(Self::Inline(value)),
            other => Err(de::Error::custom(InvalidValue::not_a(
                "a patch",
                &other.to_string(),
                "write a mapping, a list of operations or a file's path",
            ))),
        }
    }
}

impl Serialize for Patch {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::File(path) => serializer.collect_str(&format_args!("@{path}")),
            Self::Text(text) => text.serialize(serializer),
            Self::Inline(value) => value.serialize(serializer),
        }
    }
}

schema!(Patch, { "type": ["string", "object", "array"] });
