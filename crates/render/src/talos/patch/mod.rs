//! Configuration patches, applied by Talos's own rules.

mod delete;
mod merge;
mod operations;
mod read;
mod schema;

use serde_json::Value;

use self::delete::Deletion;
use super::document::{Document, DocumentId};

pub(crate) use self::read::documents as read_documents;

/// The YAML reader recurses, and unoptimised it fills a thread's 2 MiB of stack at twice this depth.
const MOST_DEPTH: usize = 32;

/// Why a patch cannot be read or applied. Messages name keys and never values, since patches
/// carry credentials.
#[derive(Debug, thiserror::Error)]
pub(crate) enum PatchError {
    #[error("it is not valid YAML: {0}")]
    Syntax(String),
    #[error("it is neither a part of a machine configuration nor a list of RFC 6902 operations")]
    NotAPatch,
    #[error("it is not a valid list of RFC 6902 operations, each with `op` and `path`")]
    InvalidOperations,
    #[error("`kind` and `apiVersion: v1alpha1` must be given together")]
    IncompleteHeader,
    #[error("it holds {0} twice")]
    Duplicate(DocumentId),
    #[error("Talos has no key `{0}`")]
    UnknownKey(String),
    #[error("`{0}` has a `$patch` other than `delete`, which Talos does not know")]
    UnknownDirective(String),
    #[error("`$patch: delete` cannot reach inside an item of the list `{0}`")]
    DeleteInsideList(String),
    #[error("`$patch: delete` in the list `{0}` needs a key that identifies the item")]
    DeleteUnidentified(String),
    #[error("the main document cannot be deleted")]
    DeleteMain,
    #[error("there is no {0} to delete")]
    NothingToDelete(String),
    #[error("`{0}` has another type than the value it is merged into")]
    TypeMismatch(String),
    #[error("it passes the limit of {} MiB of copied and moved values", operations::MOST_COPIED_BYTES >> 20)]
    CopiesTooMuch,
    #[error("it passes the limit of {MOST_DEPTH} levels of nesting")]
    TooDeep,
    #[error("it passes the limit of {0}")]
    TooLarge(String),
    #[error(transparent)]
    Operation(#[from] json_patch::PatchError),
}

/// A patch that has been read, ready to be applied to any number of nodes.
#[derive(Clone, Debug)]
pub(crate) enum Patch {
    Strategic(Vec<Step>),
    Operations(json_patch::Patch),
}

/// What a strategic patch does with one document.
#[derive(Clone, Debug)]
pub(crate) struct Step {
    target: DocumentId,
    deletions: Vec<Deletion>,
    merged: Option<Document>,
}

impl Patch {
    pub(crate) fn parse(text: &str) -> Result<Self, PatchError> {
        Self::from_values(read::documents(text)?)
    }

    pub(crate) fn from_value(mut value: Value) -> Result<Self, PatchError> {
        read::quote_text_maps(&mut value);
        Self::from_values(vec![value])
    }

    fn from_values(values: Vec<Value>) -> Result<Self, PatchError> {
        if let [operations @ Value::Array(_)] = values.as_slice() {
            return serde_json::from_value(operations.clone())
                .map(Self::Operations)
                .map_err(|_| PatchError::InvalidOperations);
        }
        let mut steps: Vec<Step> = Vec::new();
        for value in values {
            let step = Step::new(value)?;
            let repeats = |other: &Step| other.target == step.target && other.merged.is_some();
            if step.merged.is_some() && steps.iter().any(repeats) {
                return Err(PatchError::Duplicate(step.target));
            }
            steps.push(step);
        }
        Ok(Self::Strategic(steps))
    }

    /// The documents that this patch writes to, without its deletions.
    pub(crate) fn merged(&self) -> impl Iterator<Item = &Document> {
        let steps = match self {
            Self::Strategic(steps) => steps.as_slice(),
            Self::Operations(_) => &[],
        };
        steps.iter().filter_map(|step| step.merged.as_ref())
    }

    /// Whether the patch sets anything at or below `pointer` in the main document.
    pub(crate) fn sets(&self, pointer: &str) -> bool {
        match self {
            Self::Strategic(_) => self.merged().any(|document| document.at(pointer).is_some()),
            Self::Operations(operations) => operations
                .iter()
                .any(|operation| operation.path().as_str().starts_with(pointer)),
        }
    }

    pub(crate) fn apply(&self, documents: &mut Vec<Document>) -> Result<(), PatchError> {
        match self {
            Self::Strategic(steps) => steps.iter().try_for_each(|step| step.apply(documents)),
            // Talos refuses these once there are extra documents; here they address the main one.
            Self::Operations(operations) => {
                for main in documents.iter_mut().filter(|document| document.is_main()) {
                    operations::apply(&mut main.0, operations)?;
                    read::quote_text_maps(&mut main.0);
                    schema::check_keys(&main.0)?;
                }
                Ok(())
            }
        }
    }
}

impl Step {
    fn new(value: Value) -> Result<Self, PatchError> {
        if !value.is_object() {
            return Err(PatchError::NotAPatch);
        }
        let mut document = Document(value);
        let versioned = document.text("/apiVersion") == Some("v1alpha1");
        if versioned == document.is_main() {
            return Err(PatchError::IncompleteHeader);
        }
        let target = document.id();
        if document.is_main() {
            schema::check_keys(&document.0)?;
        }
        let (deletions, emptied) = delete::extract(&mut document.0)?;
        Ok(Self {
            target,
            deletions,
            merged: (!emptied).then_some(document),
        })
    }

    fn apply(&self, documents: &mut Vec<Document>) -> Result<(), PatchError> {
        for deletion in &self.deletions {
            deletion.apply(&self.target, documents)?;
        }
        let Some(patch) = &self.merged else {
            return Ok(());
        };
        match documents
            .iter_mut()
            .find(|document| document.is(&self.target))
        {
            Some(document) => merge::document(document, patch)?,
            None => documents.push(patch.clone()),
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests;
