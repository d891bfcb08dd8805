//! Patches, each of which becomes a file beside the cluster file.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use keelwright_model::{KeyPath, Patch, Source};
use serde_json::Value;

use super::sops;
use super::variables::Variables;
use crate::limits::Weight;
use crate::outcome::to_yaml;
use crate::settings::{Setting, may_hold_credential};
use crate::{Error, File, document};

const MOST_FILES: usize = 2_000;

pub(super) struct Patches<'a> {
    variables: &'a Variables,
    pub(super) files: Vec<File>,
    paths: HashSet<String>,
    /// Patches that several nodes share are read once.
    read: BTreeMap<KeyPath, Option<Patch>>,
}

impl<'a> Patches<'a> {
    pub(super) fn new(variables: &'a Variables) -> Self {
        Self {
            variables,
            files: Vec::new(),
            paths: HashSet::new(),
            read: BTreeMap::new(),
        }
    }

    /// The patches of a list, inline or `@file`. Inline ones are named after their `owner`.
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
        let patch = match item.take()? {
            Value::String(path) if is_path || path.starts_with('@') => {
                let path = path.trim_start_matches('@').trim();
                let name = Path::new(path)
                    .file_stem()
                    .map(|stem| stem.to_string_lossy())
                    .unwrap_or_default();
                self.file(item, path, true)
                    .and_then(|(text, is_secret)| self.keep(item, &name, text, is_secret))
            }
            Value::String(text) => self.keep(item, owner, text.clone(), false),
            value => self.of_documents(item, owner, std::slice::from_ref(value)),
        };
        self.read.insert(item.path().clone(), patch.clone());
        patch
    }

    /// A patch that is made of settings, unless there are none.
    pub(super) fn of_documents(
        &mut self,
        origin: &Setting<'_>,
        name: &str,
        documents: &[Value],
    ) -> Option<Patch> {
        let texts: Result<Vec<String>, Error> = documents.iter().map(to_yaml).collect();
        let texts = texts
            .map_err(|error| origin.fail(error.to_string(), "simplify it"))
            .ok()?;
        self.keep(origin, name, texts.join("---\n"), false)
    }

    /// The text of `key` in `block`, which may be `@file`.
    pub(super) fn contents(&self, block: &Setting<'_>, key: &str) -> Option<String> {
        let setting = block.get(key);
        let is_filled = block.get("skipEnvsubst").flag() != Some(true);
        let text = setting.text()?;
        match text.strip_prefix('@') {
            Some(path) => self
                .file(&setting, path.trim(), is_filled)
                .map(|(text, _)| text),
            None => Some(text),
        }
    }

    /// A file's text, and whether it was encrypted.
    fn file(&self, setting: &Setting<'_>, path: &str, is_filled: bool) -> Option<(String, bool)> {
        if setting.document.has_given_up() {
            return None;
        }
        let file = setting.document.folder().join(path);
        let opened = sops::open(&file)
            .map_err(|error| setting.fail(error.to_string(), "correct the path or the file"))
            .ok()?;
        if !setting.document.affords(|| Weight::of_text(&opened.text)) {
            return None;
        }
        if !is_filled {
            return Some((opened.text, opened.was_encrypted));
        }
        let (text, unset) = self.variables.fill(&opened.text, setting.document);
        let (source, _) = Source::plain(&opened.text);
        for problem in unset {
            setting
                .document
                .add_mistake(document::mistake(&file, &source, problem));
        }
        Some((text, opened.was_encrypted))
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
        let secret = is_secret || may_hold_credential(&text) || self.variables.shows_secret(&text);
        let path = self.free_path(if secret { "secret-patches" } else { "patches" }, name);
        if secret {
            origin.warn(format!(
                "{path} may hold credentials, so it is private and ignored by git: keep a copy"
            ));
        }
        self.paths.insert(path.clone());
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
        let is_free = |path: &String| !self.paths.contains(path);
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
