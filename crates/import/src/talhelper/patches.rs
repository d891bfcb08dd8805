//! Patches, each of which becomes a file beside the cluster file.

use std::collections::BTreeMap;
use std::path::Path;

use keelwright_model::{KeyPath, Patch, Source};
use serde_json::Value;

use super::variables::{Origin, Variables};
use super::{references, sops};
use crate::limits::CopySize;
use crate::outcome::to_yaml;
use crate::settings::{Setting, may_hold_credential};
use crate::{Error, File, document};

const MOST_FILES: usize = 2_000;

pub(super) struct Patches<'a> {
    variables: &'a Variables,
    pub(super) files: Vec<File>,
    /// For each file's path, the setting that it was made from.
    pub(super) origins: BTreeMap<String, KeyPath>,
    /// Patches that several nodes share are read once.
    read: BTreeMap<KeyPath, Option<Patch>>,
}

/// Talos's rule for a patch that is written without `@`.
pub(super) fn names_a_file(patch: &str) -> bool {
    !patch.contains(['\n', ' ']) && !patch.starts_with(['[', '{'])
}

fn joined(origin: &Setting<'_>, documents: &[Value]) -> Option<String> {
    let texts: Result<Vec<String>, Error> = documents.iter().map(to_yaml).collect();
    let texts = texts.map_err(|error| origin.fail(error.to_string(), "simplify it"));
    Some(texts.ok()?.join("---\n"))
}

impl<'a> Patches<'a> {
    pub(super) fn new(variables: &'a Variables) -> Self {
        Self {
            variables,
            files: Vec::new(),
            origins: BTreeMap::new(),
            read: BTreeMap::new(),
        }
    }

    /// The patches of a list, inline or in files. Inline ones are named after their `owner`.
    pub(super) fn listed(&mut self, list: &Setting<'_>, owner: &str) -> Vec<Patch> {
        list.items()
            .iter()
            .filter_map(|item| self.one(item, owner, false))
            .collect()
    }

    /// A list of paths, with or without `@`.
    pub(super) fn of_files(&mut self, list: &Setting<'_>) -> Vec<Patch> {
        list.items()
            .iter()
            .filter_map(|item| self.one(item, "manifest", true))
            .collect()
    }

    fn one(&mut self, item: &Setting<'_>, owner: &str, is_path: bool) -> Option<Patch> {
        if let Some(known) = self.read.get(item.path()) {
            return known.clone();
        }
        let mut name = owner.to_owned();
        let (text, is_secret) = item.document.apart(|| match item.take()? {
            Value::String(text) if is_path || text.starts_with('@') || names_a_file(text) => {
                let path = text.trim_start_matches('@').trim();
                if let Some(stem) = Path::new(path).file_stem().filter(|_| !item.is_secret()) {
                    name = stem.to_string_lossy().into_owned();
                }
                // Without `@` it is Talos that reads a patch, and it knows no variables.
                self.file(item, path, is_path || text.starts_with('@'))
            }
            Value::String(text) => Some(text.clone()),
            value => joined(item, std::slice::from_ref(value)),
        });
        let patch = text.and_then(|text| self.keep(item, &name, text, is_secret));
        self.read.insert(item.path().clone(), patch.clone());
        patch
    }

    /// A patch that is made of settings, unless there are none.
    pub(super) fn of_documents(
        &mut self,
        origin: &Setting<'_>,
        name: &str,
        documents: &[Value],
        is_secret: bool,
    ) -> Option<Patch> {
        self.keep(origin, name, joined(origin, documents)?, is_secret)
    }

    /// The text of `key` in `block`, which may be `@file`.
    pub(super) fn contents(&self, block: &Setting<'_>, key: &str) -> Option<String> {
        let setting = block.get(key);
        let is_filled = block.get("skipEnvsubst").flag() != Some(true);
        let text = setting.text()?;
        match text.strip_prefix('@') {
            Some(path) => self.file(&setting, path.trim(), is_filled),
            None => Some(text),
        }
    }

    /// The text of a file that `setting` names, which is as secret as that text.
    fn file(&self, setting: &Setting<'_>, path: &str, is_filled: bool) -> Option<String> {
        let document = setting.document;
        if document.is_over_limit() {
            return None;
        }
        if path.contains("://") {
            setting.fail(
                "an import downloads nothing",
                "save the file, and name it by its path",
            );
            return None;
        }
        let file = document.folder().join(path);
        let opened = sops::open(&file)
            .map_err(|error| setting.fail(error.to_string(), "correct the path or the file"))
            .ok()?;
        if !document.charge_copy(|| CopySize::of_text(&opened.text)) {
            return None;
        }
        let (mut text, mut is_secret) = (opened.text, opened.recipients.is_some());
        if is_filled {
            let filled = self.variables.fill(&text, document);
            let (source, _) = Source::plain(&text);
            for problem in filled.unset {
                document.add_error(document::mistake(&file, &source, problem));
            }
            text = filled.text;
            is_secret |= filled.origin != Origin::Public;
        }
        if is_secret {
            document.secret_tracker.borrow_mut().mark(setting.path());
            setting.take();
        }
        Some(text)
    }

    fn keep(
        &mut self,
        origin: &Setting<'_>,
        name: &str,
        text: String,
        is_secret: bool,
    ) -> Option<Patch> {
        let is_empty = |line: &str| {
            matches!(line.trim().chars().next(), None | Some('#')) || line.trim() == "---"
        };
        if text.lines().all(is_empty) {
            return None;
        }
        if text.contains("{{") {
            origin.warn(
                "Keelwright does not fill in Go templates: write their values into the patch",
            );
        }
        let text = text.replace("\r\n", "\n").trim_end_matches('\n').to_owned() + "\n";
        if let Some(same) = self.files.iter().find(|file| file.text == text) {
            return Some(Patch::File(same.path.clone()));
        }
        if self.files.len() >= MOST_FILES {
            let cause = format!("the source passes the limit of {MOST_FILES} different patches");
            origin.fail(cause, "let nodes share their patches");
            return None;
        }
        let secret = is_secret || may_hold_credential(&references::without_references(&text));
        let path = self.free_path(if secret { "secret-patches" } else { "patches" }, name);
        if secret {
            origin.warn(format!(
                "{path} may hold credentials, so it is private and ignored by git: keep a copy"
            ));
        }
        self.origins.insert(path.clone(), origin.path().clone());
        self.files.push(File {
            path: path.clone(),
            text,
            secret,
        });
        Some(Patch::File(path))
    }

    fn free_path(&self, folder: &str, name: &str) -> String {
        let stem: String = name
            .chars()
            .take(63)
            .map(|c| {
                if c.is_ascii_alphanumeric() {
                    c.to_ascii_lowercase()
                } else {
                    '-'
                }
            })
            .collect();
        let numbered = (2..).map(|number| format!("{folder}/{stem}-{number}.yaml"));
        let mut paths = std::iter::once(format!("{folder}/{stem}.yaml")).chain(numbered);
        let is_free = |path: &String| !self.origins.contains_key(path);
        paths.find(is_free).unwrap_or_default()
    }

    /// Whether any of `patches` has `word` in it.
    pub(super) fn mention(&self, patches: &[Patch], word: &str) -> bool {
        let is_listed = |file: &&File| patches.contains(&Patch::File(file.path.clone()));
        self.files
            .iter()
            .filter(is_listed)
            .any(|file| file.text.contains(word))
    }
}
