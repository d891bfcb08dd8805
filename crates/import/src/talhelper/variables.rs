//! talhelper's `${VAR}`: where values come from, and how they are put in.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use keelwright_model::references::OPENING;
use keelwright_model::{KeyPath, Problem, Source, limits};
use serde_json::Value;

use super::sops;
use crate::document::Document;
use crate::limits::CopySize;
use crate::settings::may_hold_credential;
use crate::{Error, File, Options};

const USUAL_FILES: &[&str] = &[
    "talenv.yaml",
    "talenv.sops.yaml",
    "talenv.yml",
    "talenv.sops.yml",
];

/// Where a value comes from, in rising order of secrecy.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Origin {
    #[default]
    Public,
    NamedLikeASecret,
    Encrypted,
}

/// Where a cluster file can find a variable's value.
#[derive(Clone)]
pub(super) enum VariableSource {
    Environment,
    PlainFile,
    Sops(Rc<File>),
}

#[derive(Clone, Default)]
pub(super) struct Variables {
    values: BTreeMap<String, (String, Origin)>,
    pub(super) homes: BTreeMap<String, VariableSource>,
    /// Those that are written as `${secrets.NAME}` instead of being filled in.
    pub(super) referred: BTreeSet<String>,
    encrypted_files: usize,
    /// If any file was encrypted, the age keys that open all such files.
    pub(super) recipients: Option<Vec<String>>,
}

/// A text with its variables filled in.
#[derive(Default)]
pub(super) struct Filled {
    pub(super) text: String,
    /// That of the most secret value that went in.
    pub(super) origin: Origin,
    pub(super) unset: Vec<Problem>,
}

const FIX: &str = "export it, add it to talenv.yaml, or write `$$` for a literal `$`";

impl Variables {
    /// As in talhelper, the files win over the environment.
    pub(super) fn load(document: &Document, options: &Options) -> Result<Self, Error> {
        let mut variables = Self::default();
        for (name, value) in &options.variables {
            variables.set(name, value, false);
            variables
                .homes
                .insert(name.clone(), VariableSource::Environment);
        }
        for file in &options.env_files {
            variables.read(file, &sops::open(file)?);
        }
        let usual = USUAL_FILES.iter().map(|name| document.folder().join(name));
        for file in usual.filter(|file: &PathBuf| options.env_files.is_empty() && file.exists()) {
            match sops::open(&file) {
                Ok(opened) => variables.read(&file, &opened),
                Err(error) => document.warn(
                    &KeyPath::root(),
                    format!("{error}; its variables are not set"),
                ),
            }
        }
        Ok(variables)
    }

    /// Lines of `NAME: value` or `NAME=value`.
    fn read(&mut self, path: &Path, file: &sops::Opened) {
        let copy = self.copy_of(path, file);
        let parsed = Source::new(&file.text).value().unwrap_or_default();
        if let Some(own) = &file.recipients {
            let shared = self.recipients.get_or_insert_with(|| own.clone());
            shared.retain(|key| own.contains(key));
        }
        let lines = file.text.lines().map(|line| without_comment(line).trim());
        for (name, value) in lines.filter_map(|line| line.split_once([':', '='])) {
            let value = value.trim();
            let unquoted = ['"', '\'']
                .iter()
                .find_map(|quote| value.strip_prefix(*quote)?.strip_suffix(*quote));
            let (name, value) = (
                name.trim_start_matches("export ").trim(),
                unquoted.unwrap_or(value),
            );
            self.set(name, value, file.recipients.is_some());
            // talhelper reads lines and sops reads YAML, which need not agree.
            match copy.clone().filter(|_| parsed[name] == value) {
                Some(copy) => self
                    .homes
                    .insert(name.to_owned(), VariableSource::Sops(copy)),
                None if file.sealed.is_some() => self.homes.remove(name),
                None => self
                    .homes
                    .insert(name.to_owned(), VariableSource::PlainFile),
            };
        }
    }

    /// An encrypted YAML file as it would lie beside the cluster file.
    fn copy_of(&mut self, path: &Path, file: &sops::Opened) -> Option<Rc<File>> {
        let is_yaml = path
            .extension()
            .is_some_and(|it| it == "yaml" || it == "yml");
        let text = file.sealed.clone().filter(|_| is_yaml)?;
        self.encrypted_files += 1;
        let path = match self.encrypted_files {
            1 => "values.sops.yaml".to_owned(),
            number => format!("values-{number}.sops.yaml"),
        };
        Some(Rc::new(File {
            path,
            text,
            secret: false,
        }))
    }

    pub(super) fn value(&self, name: &str) -> &str {
        self.values.get(name).map_or("", |(value, _)| value)
    }

    fn set(&mut self, name: &str, value: &str, was_encrypted: bool) {
        let origin = if was_encrypted {
            Origin::Encrypted
        } else if may_hold_credential(name) || name.to_lowercase().ends_with("key") {
            Origin::NamedLikeASecret
        } else {
            Origin::Public
        };
        self.values
            .insert(name.to_owned(), (value.to_owned(), origin));
    }

    /// Fills in every text of the document, and records the variables that are not set.
    pub(super) fn fill_document(&self, document: &mut Document) {
        let mut value = std::mem::take(&mut document.value);
        self.fill_value(&mut value, &KeyPath::root(), document);
        document.value = value;
    }

    fn fill_value(&self, value: &mut Value, path: &KeyPath, document: &Document) {
        match value {
            Value::String(text) if text.contains('$') => {
                let Filled {
                    text: filled,
                    origin,
                    unset,
                } = self.fill(text, document);
                if origin != Origin::Public {
                    document.secret_tracker.borrow_mut().mark(path);
                }
                for unset in unset {
                    document.fail(Problem::error(path, unset.cause, unset.fix));
                }
                // `mtu: ${MTU}` is a number once it is filled in.
                let typed = filled
                    .parse()
                    .ok()
                    .filter(|typed: &Value| typed.is_u64() || typed.is_boolean());
                *value = typed
                    .filter(|_| document.is_unquoted(path))
                    .unwrap_or(filled.into());
            }
            Value::Array(items) => {
                for (index, item) in items.iter_mut().enumerate() {
                    self.fill_value(item, &path.index(index), document);
                }
            }
            Value::Object(entries) => {
                for (key, item) in entries {
                    self.fill_value(item, &path.key(key), document);
                }
            }
            _ => {}
        }
    }

    /// Comments are left as they are.
    pub(super) fn fill(&self, text: &str, document: &Document) -> Filled {
        let (mut filled, mut start) = (Filled::default(), 0);
        for line in text.split_inclusive('\n') {
            let code = without_comment(line);
            let mut rest = code;
            while let Some((before, after)) = rest.split_once('$') {
                if document.is_over_limit() || filled.unset.len() >= limits::ERRORS {
                    return filled;
                }
                let (reference, tail) = split_reference(after);
                filled.text += before;
                match self.expand(reference, document) {
                    Ok((value, origin)) if document.charge_copy(|| CopySize::of_text(&value)) => {
                        filled.text += &value;
                        filled.origin = filled.origin.max(origin);
                    }
                    Ok(_) => {}
                    Err(name) => {
                        let end = start + code.len() - tail.len();
                        let cause = format!("the variable `{name}` is not set");
                        filled
                            .unset
                            .push(Problem::at(end - reference.len() - 1..end, cause, FIX));
                    }
                }
                rest = tail;
            }
            filled.text += rest;
            filled.text += line.strip_prefix(code).unwrap_or_default();
            start += line.len();
        }
        filled
    }

    /// What `$reference` stands for, or the name of the variable that is not set.
    fn expand<'a>(
        &self,
        reference: &'a str,
        document: &Document,
    ) -> Result<(String, Origin), &'a str> {
        let inner = reference.trim_start_matches('{').trim_end_matches('}');
        let (name, modifier) = inner.split_at(name_length(inner));
        let default = modifier.trim_start_matches(':').strip_prefix(['-', '=']);
        let public = |text: &str| (text.to_owned(), Origin::Public);
        match self.values.get(name).filter(|(value, _)| !value.is_empty()) {
            _ if reference == "$" => Ok(public("$")),
            // `$patch: delete` is Talos's own syntax.
            _ if name.is_empty() || reference == "patch" => Ok(public(&format!("${reference}"))),
            Some(_) if self.referred.contains(name) => Ok(public(&format!("{OPENING}{name}}}"))),
            Some((value, origin)) => {
                if *origin != Origin::Public {
                    document.secret_tracker.borrow_mut().hide(name, value);
                }
                Ok((value.clone(), *origin))
            }
            None => default.map(public).ok_or(name),
        }
    }
}

fn name_length(text: &str) -> usize {
    if text.starts_with(|c: char| c.is_ascii_digit()) {
        return 0;
    }
    text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_')
        .unwrap_or(text.len())
}

/// Splits what follows a `$` into the reference and the rest.
fn split_reference(text: &str) -> (&str, &str) {
    text.split_at(match text.chars().next() {
        Some('$') => 1,
        Some('{') => text.find('}').map_or(text.len(), |end| end + 1),
        _ => name_length(text),
    })
}

fn without_comment(line: &str) -> &str {
    let (mut quote, mut previous) = (None, ' ');
    for (at, character) in line.char_indices() {
        match (quote, character) {
            (None, '#') if previous.is_whitespace() => return line.split_at(at).0,
            (None, '"' | '\'') => quote = Some(character),
            (Some(open), _) if open == character => quote = None,
            _ => {}
        }
        previous = character;
    }
    line
}
