//! What went wrong in one attempt to read a tree, and how the next attempt gets past it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::de::{Expected, Unexpected};

use super::tree::{Entry, Span, Tree};
use crate::problem::Step;
use crate::value::{nearest, quoted, suggest};
use crate::{InvalidValue, KeyPath, Problem};

/// The parts of a tree that earlier attempts found at fault, by where they start.
#[derive(Default)]
pub(super) struct Recoveries {
    skipped_entries: BTreeSet<usize>,
    skipped_items: BTreeSet<usize>,
    renamed: BTreeMap<usize, &'static str>,
}

impl Recoveries {
    pub(super) fn name<'a>(&self, entry: &'a Entry) -> &'a str {
        let renamed = self.renamed.get(&entry.key.span.start);
        renamed.copied().unwrap_or(entry.name())
    }

    pub(super) fn skip(&mut self, entry: &Entry) {
        self.skipped_entries.insert(entry.key.span.start);
    }

    pub(super) fn skips_entry(&self, entry: &Entry) -> bool {
        self.skipped_entries.contains(&entry.key.span.start)
    }

    pub(super) fn skips_item(&self, item: &Tree) -> bool {
        self.skipped_items.contains(&item.span.start)
    }

    pub(super) fn skips_within(&self, tree: &Tree) -> bool {
        let mut skipped = self.skipped_entries.iter().chain(&self.skipped_items);
        skipped.any(|start| tree.span.contains(start))
    }

    /// Returns whether another attempt can get further.
    pub(super) fn learn(&mut self, mistake: &ReadError) -> bool {
        match mistake.0.culprit {
            Some((_, Recovery::SkipEntry(start))) => self.skipped_entries.insert(start),
            Some((_, Recovery::SkipItem(start))) => self.skipped_items.insert(start),
            Some((_, Recovery::Rename(start, name))) => self.renamed.insert(start, name).is_none(),
            None => false,
        }
    }
}

#[derive(Clone, Copy, Debug)]
enum Recovery {
    SkipEntry(usize),
    SkipItem(usize),
    Rename(usize, &'static str),
}

/// The error of one attempt. It learns its place while it travels up the tree.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.invalid)]
pub(super) struct ReadError(Box<Details>);

#[derive(Debug)]
struct Details {
    invalid: InvalidValue,
    meant: Option<&'static str>,
    steps_upward: Vec<Step>,
    culprit: Option<(Span, Recovery)>,
}

impl From<InvalidValue> for ReadError {
    fn from(invalid: InvalidValue) -> Self {
        Self(Box::new(Details {
            invalid,
            meant: None,
            steps_upward: Vec::new(),
            culprit: None,
        }))
    }
}

impl ReadError {
    fn passing(mut self, step: Step, span: &Span, repair: Recovery) -> Self {
        self.0.steps_upward.push(step);
        self.0.culprit.get_or_insert((span.clone(), repair));
        self
    }

    /// A misspelt key is read as the right one from now on, unless that is there too.
    pub(super) fn in_key(self, entry: &Entry, mapping: &Tree, repairs: &Recoveries) -> Self {
        let start = entry.key.span.start;
        let is_free = |name: &&str| {
            !mapping
                .entries()
                .iter()
                .any(|other| repairs.name(other) == *name)
        };
        let repair = match self.0.meant.filter(is_free) {
            Some(name) => Recovery::Rename(start, name),
            None => Recovery::SkipEntry(start),
        };
        self.passing(Step::Key(entry.name().into()), &entry.key.span, repair)
    }

    pub(super) fn in_value(self, entry: &Entry) -> Self {
        let step = Step::Key(entry.name().into());
        self.passing(
            step,
            entry.focus(),
            Recovery::SkipEntry(entry.key.span.start),
        )
    }

    pub(super) fn in_item(self, index: usize, item: &Tree) -> Self {
        self.passing(
            Step::Index(index),
            item.focus(),
            Recovery::SkipItem(item.span.start),
        )
    }

    pub(super) fn into_problem(self) -> Problem {
        let Details {
            invalid,
            steps_upward,
            culprit,
            ..
        } = *self.0;
        let path = KeyPath(steps_upward.into_iter().rev().collect());
        Problem {
            span: culprit.map(|(span, _)| span),
            ..Problem::error(path, invalid.cause, invalid.fix)
        }
    }

    fn unknown(what: &str, name: &str, choices: &[&'static str]) -> Self {
        let cause = format!("unknown {what} {}", quoted(name));
        let meant = nearest(name, choices);
        let is_credential = ["token", "password", "secret"]
            .iter()
            .any(|word| name.to_lowercase().contains(word));
        let fix = match meant {
            None if is_credential => {
                "remove it: credentials come from environment variables".into()
            }
            _ => suggest(name, choices),
        };
        let mut mistake = Self::from(InvalidValue::new(cause, fix));
        mistake.0.meant = meant;
        mistake
    }
}

impl serde::de::Error for ReadError {
    fn custom<T: fmt::Display>(message: T) -> Self {
        let message = message.to_string();
        match message.rsplit_once(InvalidValue::SEPARATOR) {
            Some((cause, fix)) => InvalidValue::new(cause, fix),
            // The standard library's, for an address.
            None if message.ends_with("address syntax") => InvalidValue::new(
                message,
                "write one address, like `10.0.0.5`, with no prefix length",
            ),
            None => InvalidValue::new(message, "correct this value"),
        }
        .into()
    }

    fn invalid_type(found: Unexpected<'_>, expected: &dyn Expected) -> Self {
        let found = match found {
            Unexpected::Map => "a mapping".to_owned(),
            Unexpected::Seq => "a list".to_owned(),
            Unexpected::Unit => "nothing".to_owned(),
            Unexpected::Str(text) => quoted(text),
            other => other.to_string(),
        };
        let cause = format!("expected {expected}, found {found}");
        InvalidValue::new(
            cause,
            format!("write {expected} here, and check the indentation"),
        )
        .into()
    }

    fn missing_field(name: &'static str) -> Self {
        let mut mistake = Self::from(InvalidValue::new(format!("`{name}` is missing"), "add it"));
        mistake.0.steps_upward.push(Step::Key(name.into()));
        mistake
    }

    fn unknown_field(name: &str, choices: &'static [&'static str]) -> Self {
        Self::unknown("key", name, choices)
    }

    fn unknown_variant(name: &str, choices: &'static [&'static str]) -> Self {
        Self::unknown("choice", name, choices)
    }
}

impl Tree {
    /// The part to underline: a mapping's first key stands for it.
    pub(super) fn focus(&self) -> &Span {
        self.entries().first().map_or(&self.span, Entry::focus)
    }
}

impl Entry {
    /// The part to underline: a short value, or else the key.
    pub(super) fn focus(&self) -> &Span {
        match self.value.text() {
            Some(text) if !self.value.span.is_empty() && !text.contains('\n') => &self.value.span,
            _ => &self.key.span,
        }
    }
}
