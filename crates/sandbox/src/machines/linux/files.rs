//! A file system in memory. Paths are absolute and normalised.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::ROOT;
use crate::machines::text::{decode_base64, encode_base64};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(in crate::machines) struct Files(BTreeMap<String, Entry>);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(in crate::machines) struct Entry {
    pub(super) content: Content,
    pub(super) mode: u32,
    pub(super) owner: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Content {
    Directory,
    Text(String),
    Base64(String),
    Link(String),
}

impl Content {
    pub(super) fn of(bytes: &[u8]) -> Self {
        match std::str::from_utf8(bytes) {
            Ok(text) => Self::Text(text.to_owned()),
            Err(_) => Self::Base64(encode_base64(bytes)),
        }
    }
}

impl Entry {
    pub(super) fn new(content: Content, mode: u32) -> Self {
        Self {
            content,
            mode,
            owner: ROOT.to_owned(),
        }
    }

    pub(super) fn is_directory(&self) -> bool {
        self.content == Content::Directory
    }

    pub(super) fn bytes(&self) -> Option<Cow<'_, [u8]>> {
        match &self.content {
            Content::Text(text) => Some(text.as_bytes().into()),
            Content::Base64(text) => decode_base64(text).map(Cow::Owned),
            Content::Directory | Content::Link(_) => None,
        }
    }
}

impl Files {
    pub(in crate::machines) fn get(&self, path: &str) -> Option<&Entry> {
        self.0.get(path)
    }

    pub(super) fn get_mut(&mut self, path: &str) -> Option<&mut Entry> {
        self.0.get_mut(path)
    }

    pub(in crate::machines) fn text(&self, path: &str) -> Option<&str> {
        match &self.0.get(path)?.content {
            Content::Text(text) => Some(text),
            _ => None,
        }
    }

    /// The text files directly in a directory, by name.
    pub(in crate::machines) fn texts_in(
        &self,
        directory: &str,
    ) -> impl Iterator<Item = (&str, &str)> {
        let prefix = format!("{directory}/");
        self.0.iter().filter_map(move |(path, entry)| {
            match (path.strip_prefix(&prefix), &entry.content) {
                (Some(name), Content::Text(text)) if !name.contains('/') => {
                    Some((name, text.as_str()))
                }
                _ => None,
            }
        })
    }

    pub(super) fn names_in(&self, directory: &str) -> Vec<String> {
        let children = self.0.keys().filter(|path| parent_of(path) == directory);
        children.map(|path| name_of(path).to_owned()).collect()
    }

    /// Writes a file of root's, and the directories above it.
    pub(in crate::machines) fn put(&mut self, path: &str, bytes: &[u8], mode: u32) {
        self.insert(path, Entry::new(Content::of(bytes), mode));
    }

    pub(in crate::machines) fn link(&mut self, path: &str, target: &str) {
        self.insert(path, Entry::new(Content::Link(target.to_owned()), 0o777));
    }

    pub(super) fn insert(&mut self, path: &str, entry: Entry) {
        self.make_directories(parent_of(path));
        self.0.insert(path.to_owned(), entry);
    }

    pub(in crate::machines) fn make_directories(&mut self, mut path: &str) {
        while path != "/" && !self.0.contains_key(path) {
            self.0
                .insert(path.to_owned(), Entry::new(Content::Directory, 0o755));
            path = parent_of(path);
        }
    }

    /// Removes a path with all that is below it, and returns them by what follows that path.
    pub(in crate::machines) fn remove(&mut self, path: &str) -> Vec<(String, Entry)> {
        let gone = self
            .0
            .extract_if(.., |other, _| relative_to(other, path).is_some());
        gone.filter_map(|(other, entry)| Some((relative_to(&other, path)?.to_owned(), entry)))
            .collect()
    }
}

/// What follows `base` in `path`, if `path` is `base` or lies below it.
pub(super) fn relative_to<'a>(path: &'a str, base: &str) -> Option<&'a str> {
    path.strip_prefix(base)
        .filter(|rest| rest.is_empty() || rest.starts_with('/'))
}

pub(super) fn parent_of(path: &str) -> &str {
    match path.rsplit_once('/') {
        Some((parent, _)) if !parent.is_empty() => parent,
        _ => "/",
    }
}

pub(super) fn name_of(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

pub(super) fn normalise(directory: &str, path: &str) -> String {
    let base = if path.starts_with('/') { "" } else { directory };
    let mut parts = Vec::new();
    for part in base.split('/').chain(path.split('/')) {
        match part {
            "" | "." => {}
            ".." => drop(parts.pop()),
            name => parts.push(name),
        }
    }
    format!("/{}", parts.join("/"))
}
