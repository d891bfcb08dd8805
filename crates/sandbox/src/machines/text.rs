//! Digests, encodings and time stamps.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::de::DeserializeOwned;
use serde_json::Value;
use sha2::{Digest, Sha256};
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

pub(super) fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

pub(super) fn short_digest(bytes: impl AsRef<[u8]>) -> String {
    sha256(bytes).chars().take(10).collect()
}

pub(super) fn encode_base64(bytes: impl AsRef<[u8]>) -> String {
    STANDARD.encode(bytes)
}

pub(super) fn decode_base64(text: &str) -> Option<Vec<u8>> {
    STANDARD
        .decode(text.split_whitespace().collect::<String>())
        .ok()
}

pub(super) fn decode_base64_text(text: &str) -> Option<String> {
    String::from_utf8(decode_base64(text)?).ok()
}

pub(super) fn random_uuid() -> String {
    uuid::Uuid::from_u128(fastrand::u128(..)).to_string()
}

/// In the shape that kubeadm and Talos use.
pub(super) fn bootstrap_token() -> String {
    format!("{:.6}.{:.16}", sha256(random_uuid()), sha256(random_uuid()))
}

pub(super) fn timestamp() -> String {
    let now = OffsetDateTime::now_utc().truncate_to_second();
    now.format(&Rfc3339).unwrap_or_default()
}

pub(super) fn has_passed(timestamp: &str) -> bool {
    OffsetDateTime::parse(timestamp, &Rfc3339).map_or(true, |time| time < OffsetDateTime::now_utc())
}

/// The minor number of a version such as `v1.34.3+k3s1`.
pub(super) fn minor(version: &str) -> Option<u32> {
    version
        .split('.')
        .nth(1)?
        .parse::<u16>()
        .ok()
        .map(u32::from)
}

/// The tag of an image reference.
pub(super) fn image_tag(image: &str) -> &str {
    let name = image.split('@').next().unwrap_or(image);
    name.rsplit_once(':').map_or("", |(_, tag)| tag)
}

/// The documents of a YAML stream. Errors quote none of it, since it may hold secrets.
pub(super) fn yaml_documents<T: DeserializeOwned>(text: &str) -> Result<Vec<T>, String> {
    let options = serde_saphyr::options! { strict_booleans: true, legacy_octal_numbers: true };
    serde_saphyr::from_multiple_with_options(text, options)
        .map_err(|error| error.without_snippet().to_string())
}

pub(super) fn yaml<T: DeserializeOwned + Default>(text: &str) -> Result<T, String> {
    Ok(yaml_documents(text)?.into_iter().next().unwrap_or_default())
}

/// Reading JSON whose shape is not guaranteed: whatever is missing reads as empty.
pub(super) trait JsonExt {
    fn text(&self) -> &str;
    fn items(&self) -> &[Value];
    fn entries(&self) -> impl Iterator<Item = (&String, &Value)>;
    /// A scalar, or each scalar of a list, as text.
    fn strings(&self) -> Vec<String>;
    /// Sets a nested field, making objects on the way.
    fn set(&mut self, path: &[&str], value: impl Into<Value>);
    fn unset(&mut self, path: &[&str]);
}

impl JsonExt for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn entries(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.as_object().into_iter().flatten()
    }

    fn strings(&self) -> Vec<String> {
        match self {
            Value::Null | Value::Object(_) => Vec::new(),
            Value::Array(items) => items.iter().flat_map(JsonExt::strings).collect(),
            Value::String(text) => vec![text.clone()],
            other => vec![other.to_string()],
        }
    }

    fn set(&mut self, path: &[&str], value: impl Into<Value>) {
        let mut place = self;
        for key in path {
            if !place.is_object() {
                *place = Value::Object(serde_json::Map::new());
            }
            place = &mut place[*key];
        }
        *place = value.into();
    }

    fn unset(&mut self, path: &[&str]) {
        let Some((last, parents)) = path.split_last() else {
            return;
        };
        let parent = parents
            .iter()
            .try_fold(self, |place, key| place.get_mut(*key));
        if let Some(Value::Object(fields)) = parent {
            fields.shift_remove(*last);
        }
    }
}
