//! `$patch: delete`: finding the directives in a patch, and carrying them out.

use serde_json::{Map, Value};

use super::{PatchError, schema};
use crate::talos::document::{Document, DocumentId};

const DIRECTIVE: &str = "$patch";

#[derive(Clone, Debug)]
pub(super) struct Deletion {
    /// Empty for a whole document.
    path: Vec<String>,
    /// When the path names a list: the key and value of the item to remove.
    item: Option<(String, Value)>,
}

/// Takes the directives out of `document`, and says whether they were all that it held.
pub(super) fn extract(document: &mut Value) -> Result<(Vec<Deletion>, bool), PatchError> {
    let mut finder = Finder::default();
    let emptied = finder.strip(document)?;
    Ok((finder.found, emptied))
}

#[derive(Default)]
struct Finder {
    found: Vec<Deletion>,
    path: Vec<String>,
    /// The outermost list that is being walked.
    list: Option<String>,
}

impl Finder {
    /// Returns whether nothing but directives was in `value`.
    fn strip(&mut self, value: &mut Value) -> Result<bool, PatchError> {
        match value {
            Value::Object(map) if self.is_directive(map)? => {
                self.record(None)?;
                Ok(true)
            }
            Value::Object(map) if !map.is_empty() => {
                for (key, mut value) in std::mem::take(map) {
                    self.path.push(key.clone());
                    if !self.strip(&mut value)? {
                        map.insert(key, value);
                    }
                    self.path.pop();
                }
                Ok(map.is_empty())
            }
            Value::Array(items) if !items.is_empty() => {
                for mut item in std::mem::take(items) {
                    if !self.strip_item(&mut item)? {
                        items.push(item);
                    }
                }
                Ok(items.is_empty())
            }
            _ => Ok(false),
        }
    }

    fn strip_item(&mut self, item: &mut Value) -> Result<bool, PatchError> {
        if let Value::Object(map) = item
            && self.is_directive(map)?
        {
            let (key, value) = map
                .iter()
                .find(|(key, _)| *key != DIRECTIVE)
                .ok_or_else(|| PatchError::DeleteUnidentified(self.path.join(".")))?;
            self.record(Some((key.clone(), value.clone())))?;
            return Ok(true);
        }
        let outer = self.list.clone();
        self.list.get_or_insert_with(|| self.path.join("."));
        let emptied = self.strip(item)?;
        self.list = outer;
        Ok(emptied)
    }

    fn is_directive(&self, map: &Map<String, Value>) -> Result<bool, PatchError> {
        match map.get(DIRECTIVE) {
            None => Ok(false),
            Some(verb) if verb == "delete" => Ok(true),
            Some(_) => Err(PatchError::UnknownDirective(self.path.join("."))),
        }
    }

    fn record(&mut self, item: Option<(String, Value)>) -> Result<(), PatchError> {
        if let Some(list) = &self.list {
            return Err(PatchError::DeleteInsideList(list.clone()));
        }
        self.found.push(Deletion {
            path: self.path.clone(),
            item,
        });
        Ok(())
    }
}

impl Deletion {
    pub(super) fn apply(
        &self,
        target: &DocumentId,
        documents: &mut Vec<Document>,
    ) -> Result<(), PatchError> {
        let absent = || PatchError::NothingToDelete(target.to_string());
        if self.path.is_empty() {
            if target.kind.is_none() {
                return Err(PatchError::DeleteMain);
            }
            let position = documents
                .iter()
                .position(|it| it.is(target))
                .ok_or_else(absent)?;
            documents.remove(position);
            return Ok(());
        }
        let document = documents
            .iter_mut()
            .find(|it| it.is(target))
            .ok_or_else(absent)?;
        self.remove(&mut document.0).ok_or_else(|| {
            let what = if self.item.is_some() {
                "such item of "
            } else {
                ""
            };
            PatchError::NothingToDelete(format!("{what}`{}`", self.path.join(".")))
        })
    }

    fn remove(&self, root: &mut Value) -> Option<()> {
        let path: Vec<&str> = self.path.iter().map(String::as_str).collect();
        let (last, parents) = path.split_last()?;
        let Some(parent) = parents
            .iter()
            .try_fold(root, |value, key| value.get_mut(key))
        else {
            // The one section that Talos holds by value, so that it exists even when unwritten.
            return (parents == ["machine", "registries"]).then_some(());
        };
        let parent = parent.as_object_mut()?;
        match &self.item {
            Some((key, value)) => {
                let items = parent.get_mut(*last)?.as_array_mut()?;
                let position = items.iter().position(|item| item.get(key) == Some(value))?;
                items.remove(position);
                Some(())
            }
            // An unset field can be deleted; a missing map entry cannot.
            None => {
                (parent.shift_remove(*last).is_some() || !schema::is_map(parents)).then_some(())
            }
        }
    }
}
