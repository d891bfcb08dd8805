//! One setting of a source file. Reading it marks it as carried over; a value of the wrong kind
//! is recorded as a mistake and reads as absent, so that converters go on and find the rest.

use std::fmt::Display;
use std::str::FromStr;

pub(crate) use keelwright_model::references::may_hold_credential;
use keelwright_model::{KeyPath, Problem};
use serde_json::Value;

use crate::document::Document;
use crate::limits::CopySize;

pub(crate) const CREDENTIAL: &str =
    "it may hold a credential, and those do not belong in the cluster file";

#[derive(Clone)]
pub(crate) struct Setting<'a> {
    pub(crate) document: &'a Document,
    path: KeyPath,
    value: &'a Value,
}

pub(crate) fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(entries) => entries.is_empty(),
        Value::Bool(_) | Value::Number(_) => false,
    }
}

/// k3s takes a bare host for one that speaks HTTPS.
pub(crate) fn as_url(endpoint: String) -> String {
    match endpoint.contains("://") {
        true => endpoint,
        false => format!("https://{endpoint}"),
    }
}

impl<'a> Setting<'a> {
    pub(crate) fn new(document: &'a Document, path: KeyPath, value: &'a Value) -> Self {
        Self {
            document,
            path,
            value,
        }
    }

    pub(crate) fn path(&self) -> &KeyPath {
        &self.path
    }

    /// The value, without marking it as carried over.
    pub(crate) fn peek(&self) -> &'a Value {
        self.value
    }

    pub(crate) fn is_set(&self) -> bool {
        !is_blank(self.value)
    }

    /// Whether it, or anything below it, took a secret value.
    pub(crate) fn is_secret(&self) -> bool {
        self.document.secret_tracker.borrow().covers(&self.path)
    }

    /// The setting below this one at `a.b.c`.
    pub(crate) fn get(&self, keys: &str) -> Self {
        if let Some((parent, key)) = keys.rsplit_once('.') {
            return self.get(parent).get(key);
        }
        if self.is_set() && !self.value.is_object() {
            self.fail("expected a mapping", "write keys and values here");
        }
        Self::new(self.document, self.path.key(keys), &self.value[keys])
    }

    /// The first of several spellings that is set, or else the first.
    pub(crate) fn any(&self, first: &str, others: &[&str]) -> Self {
        let mut spellings = std::iter::once(&first)
            .chain(others)
            .map(|keys| self.get(keys));
        spellings
            .find(Self::is_set)
            .unwrap_or_else(|| self.get(first))
    }

    pub(crate) fn entries(&self) -> Vec<(&'a str, Self)> {
        if self.is_set() && !self.value.is_object() {
            self.fail("expected a mapping", "write keys and values here");
        }
        let entries = self
            .value
            .as_object()
            .filter(|_| !self.document.is_over_limit());
        entries
            .into_iter()
            .flatten()
            .map(|(key, value)| {
                (
                    key.as_str(),
                    Self::new(self.document, self.path.key(key), value),
                )
            })
            .collect()
    }

    /// A list's items. A single value counts as a list of one.
    pub(crate) fn items(&self) -> Vec<Self> {
        match self.value {
            _ if self.document.is_over_limit() => Vec::new(),
            Value::Array(_) => self.children(),
            _ => self.is_set().then(|| self.clone()).into_iter().collect(),
        }
    }

    /// A list's items or a mapping's values.
    pub(crate) fn children(&self) -> Vec<Self> {
        let item = |(index, value)| Self::new(self.document, self.path.index(index), value);
        match self.value {
            Value::Array(items) => items.iter().enumerate().map(item).collect(),
            Value::Object(_) => self.entries().into_iter().map(|(_, value)| value).collect(),
            _ => Vec::new(),
        }
    }

    pub(crate) fn leaves(&self) -> Vec<Self> {
        match self.value {
            Value::Array(_) | Value::Object(_) => {
                self.children().iter().flat_map(Self::leaves).collect()
            }
            _ => vec![self.clone()],
        }
    }

    /// The whole value, if it is set.
    pub(crate) fn take(&self) -> Option<&'a Value> {
        (self.is_set() && self.document.charge_copy(|| CopySize::of(self.value))).then(|| {
            self.document.take(&self.path);
            self.value
        })
    }

    pub(crate) fn text(&self) -> Option<String> {
        match self.take()? {
            Value::String(text) => Some(text.clone()),
            Value::Array(_) | Value::Object(_) => {
                self.fail("expected a single value", "write one value here");
                None
            }
            other => Some(other.to_string()),
        }
    }

    pub(crate) fn texts(&self) -> Vec<String> {
        self.items().iter().filter_map(Self::text).collect()
    }

    /// A list's texts, but for those that may hold a credential.
    pub(crate) fn harmless_texts(&self) -> Vec<String> {
        self.items()
            .iter()
            .filter(|item| item.is_harmless())
            .filter_map(Self::text)
            .collect()
    }

    pub(crate) fn is_harmless(&self) -> bool {
        let is_suspect = self.value.as_str().is_some_and(may_hold_credential);
        if is_suspect {
            self.leave(CREDENTIAL);
        }
        !is_suspect
    }

    pub(crate) fn parse<T: FromStr<Err: Display>>(&self) -> Option<T> {
        self.parse_as(&self.text()?)
    }

    /// Parses text that was made from this setting.
    pub(crate) fn parse_as<T: FromStr<Err: Display>>(&self, text: &str) -> Option<T> {
        let report = |error: T::Err| match error.to_string().rsplit_once("; ") {
            Some((cause, fix)) => self.fail(cause, fix),
            None => self.fail(format!("this value cannot be used: {error}"), "correct it"),
        };
        text.trim().parse().map_err(report).ok()
    }

    pub(crate) fn parse_all<T: FromStr<Err: Display>>(&self) -> Vec<T> {
        self.items().iter().filter_map(Self::parse).collect()
    }

    pub(crate) fn flag(&self) -> Option<bool> {
        match self.text()?.to_lowercase().as_str() {
            "true" | "yes" | "on" => Some(true),
            "false" | "no" | "off" => Some(false),
            _ => {
                self.fail("this is neither `true` nor `false`", "write one of the two");
                None
            }
        }
    }

    /// Records a mistake if it is not set.
    pub(crate) fn required(self) -> Self {
        if !self.is_set() {
            self.fail(
                "this setting is missing",
                "add it with a literal value, or check the format's name",
            );
        }
        self
    }

    /// Its value, or else `default`, which is reported under the cluster file's `key`.
    pub(crate) fn or_default<T: FromStr<Err: Display> + Default>(
        &self,
        key: &str,
        default: &str,
    ) -> T {
        if self.is_set() {
            return self.parse().unwrap_or_default();
        }
        self.document.defaulted(key, default);
        self.parse_as(default).unwrap_or_default()
    }

    /// Its values, or else the `default` of the source's tool, reported under the cluster file's `key`.
    pub(crate) fn or_implied<T: FromStr<Err: Display>>(&self, key: &str, default: &str) -> Vec<T> {
        if self.is_set() {
            return self.parse_all();
        }
        self.document.implied(key, default);
        self.parse_as(default).into_iter().collect()
    }

    /// The same for a single value.
    pub(crate) fn one_or_implied<T: FromStr<Err: Display>>(
        &self,
        key: &str,
        default: &str,
    ) -> Option<T> {
        if self.is_set() {
            return self.parse();
        }
        self.or_implied(key, default).pop()
    }

    /// Gives the reason why it, or whatever part of it is not read, is not carried over.
    pub(crate) fn leave(&self, reason: &'static str) {
        if self.is_set() {
            self.document.explain(&self.path, reason);
        }
    }

    /// Gives the reason why it would not be carried over, even if only Terraform knows its value.
    pub(crate) fn dismiss(&self, reason: &'static str) {
        if self.is_set() || self.document.is_computed(&self.path) {
            self.document.explain(&self.path, reason);
        }
    }

    /// [`Self::leave`] for each of the settings below this one.
    pub(crate) fn leave_each(&self, reasons: &[(&str, &'static str)]) {
        for (keys, reason) in reasons {
            self.get(keys).leave(reason);
        }
    }

    /// Reports it as not carried over although it was read.
    pub(crate) fn give_up(&self, reason: impl Into<String>) {
        self.document
            .note(crate::NoteKind::NotCarried, &self.path, reason);
    }

    /// Notes that the cluster file's `key` is made from it, so that problems there point here.
    pub(crate) fn becomes(&self, key: KeyPath) {
        self.document.trace(key, &self.path);
    }

    pub(crate) fn warn(&self, message: impl Into<String>) {
        self.document.warn(&self.path, message);
    }

    pub(crate) fn fail(&self, cause: impl Into<String>, fix: impl Into<String>) {
        self.document.fail(Problem::error(&self.path, cause, fix));
    }

    /// A name as Keelwright takes it: other tools allow capitals, dots and underscores.
    pub(crate) fn as_name(&self, written: String) -> String {
        let name = written.to_lowercase().replace(['_', '.', ' '], "-");
        if name != written {
            self.warn(format!("renamed to `{}`", name.escape_debug()));
        }
        name
    }
}
