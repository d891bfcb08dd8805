//! The YAML documents that a machine configuration is made of.

use std::fmt;

use serde::Serialize;
use serde_json::{Value, json};

/// One document. Its content is Talos's and open to patches, so it stays untyped.
#[derive(Clone, PartialEq, Serialize)]
#[serde(transparent)]
pub(crate) struct Document(pub Value);

/// What pairs a document with its patch. The main document has neither kind nor name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct DocumentId {
    pub kind: Option<String>,
    name: Option<String>,
}

impl Document {
    /// An extra document of `kind` with the fields of `body`, less those that are null.
    pub(crate) fn extra(kind: &str, body: Value) -> Self {
        let mut document = json!({"apiVersion": "v1alpha1", "kind": kind});
        json_patch::merge(&mut document, &body);
        Self(document)
    }

    pub(crate) fn at(&self, pointer: &str) -> Option<&Value> {
        self.0.pointer(pointer).filter(|value| !value.is_null())
    }

    pub(crate) fn text(&self, pointer: &str) -> Option<&str> {
        self.at(pointer)?.as_str()
    }

    pub(crate) fn kind(&self) -> Option<&str> {
        self.0.get("kind")?.as_str()
    }

    fn name(&self) -> Option<&str> {
        self.0.get("name")?.as_str()
    }

    pub(crate) fn is_main(&self) -> bool {
        self.kind().is_none()
    }

    pub(crate) fn is(&self, id: &DocumentId) -> bool {
        self.kind() == id.kind.as_deref() && self.name() == id.name.as_deref()
    }

    pub(crate) fn id(&self) -> DocumentId {
        DocumentId {
            kind: self.kind().map(str::to_owned),
            name: self.name().map(str::to_owned),
        }
    }
}

/// Shows the identity alone: the content holds keys.
impl fmt::Debug for Document {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.id())
    }
}

impl fmt::Display for DocumentId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.kind, &self.name) {
            (Some(kind), Some(name)) => write!(f, "{kind} {name}"),
            (Some(kind), None) => f.write_str(kind),
            (None, _) => f.write_str("the main document"),
        }
    }
}

/// `value` less the fields that are null, which is how optional settings are left out.
pub(super) fn without_nulls(value: Value) -> Value {
    let mut kept = json!({});
    json_patch::merge(&mut kept, &value);
    kept
}

pub(super) fn non_empty<T>(items: Vec<T>) -> Option<Vec<T>> {
    (!items.is_empty()).then_some(items)
}
