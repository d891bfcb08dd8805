//! Which settings took a secret value, and whether the file being made has taken any of those.
//! A secret is followed from its origin, since a short one cannot be recognised in a text.

use std::collections::{BTreeMap, BTreeSet};

use keelwright_model::KeyPath;

#[derive(Clone, Default)]
pub(crate) struct SecretTracker {
    settings: BTreeSet<KeyPath>,
    /// The secret settings that have gone into the file being made.
    pub(crate) used: BTreeSet<KeyPath>,
    /// The secret values that were filled in, by their variables' names.
    values: BTreeMap<String, String>,
}

impl SecretTracker {
    pub(crate) fn mark(&mut self, setting: &KeyPath) {
        self.settings.insert(setting.clone());
    }

    /// Whether `setting` or anything below it is secret.
    pub(crate) fn covers(&self, setting: &KeyPath) -> bool {
        let next = self.settings.range(setting..).next();
        next.is_some_and(|next| next.starts_with(setting))
    }

    pub(crate) fn note_use(&mut self, setting: &KeyPath) {
        if self.covers(setting) {
            self.used.insert(setting.clone());
        }
    }

    pub(crate) fn hide(&mut self, name: &str, value: &str) {
        if !self.values.contains_key(name) {
            self.values.insert(name.to_owned(), value.to_owned());
        }
    }

    /// The secret variables that were filled in.
    pub(crate) fn variables(&self) -> Vec<String> {
        self.values.keys().cloned().collect()
    }

    /// A message with `${NAME}` for each secret value that stands in it as a word of its own.
    pub(crate) fn masked(&self, message: &str) -> String {
        let (mut masked, mut rest) = (String::new(), message);
        while let Some(next) = rest.chars().next() {
            let starts_word = !masked.ends_with(char::is_alphanumeric);
            let found = self.values.iter().filter_map(|(name, value)| {
                let (head, tail) = rest.split_at_checked(value.len())?;
                let is_word = starts_word && !tail.starts_with(char::is_alphanumeric);
                (is_word && head.eq_ignore_ascii_case(value)).then_some((name, tail))
            });
            rest = match found.min_by_key(|(_, tail)| tail.len()) {
                Some((name, tail)) => {
                    masked.extend(["${", name, "}"]);
                    tail
                }
                None => {
                    masked.push(next);
                    rest.split_at(next.len_utf8()).1
                }
            };
        }
        masked
    }
}
