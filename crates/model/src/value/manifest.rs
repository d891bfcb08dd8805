//! Kubernetes objects as the cluster file names them.

use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::Value;

use super::{InvalidValue, schema};
use crate::Options;

/// An item of `addons.manifests`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(untagged)]
pub enum Manifest {
    /// A file, or a folder of files.
    Path(String),
    /// One object.
    Inline(Options),
}

impl<'de> Deserialize<'de> for Manifest {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        match Value::deserialize(input)? {
            Value::String(path) => Ok(Self::Path(path)),
            Value::Object(object) => Ok(Self::Inline(object)),
            other => Err(de::Error::custom(InvalidValue::not_a(
                "a manifest",
                &other.to_string(),
                "write one Kubernetes object, or the path of a file or folder",
            ))),
        }
    }
}

schema!(Manifest, { "type": ["string", "object"] });
