//! Labels and label selectors.

use std::collections::BTreeMap;

use super::error::{ApiError, Result, require};

pub(super) type Labels = BTreeMap<String, String>;

/// At most `longest` letters, digits and `punctuation`, with a letter or digit at both ends.
pub(super) fn is_word(text: &str, longest: usize, punctuation: &str) -> bool {
    let is_alphanumeric = |c: char| c.is_ascii_alphanumeric();
    text.len() <= longest
        && text.starts_with(is_alphanumeric)
        && text.ends_with(is_alphanumeric)
        && text
            .chars()
            .all(|c| is_alphanumeric(c) || punctuation.contains(c))
}

pub(super) fn is_host_name(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(|label| is_word(label, 63, "-"))
}

fn is_key(key: &str) -> bool {
    match key.split_once('/') {
        Some((prefix, name)) => is_host_name(prefix) && is_word(name, 63, "._-"),
        None => is_word(key, 63, "._-"),
    }
}

fn is_value(value: &str) -> bool {
    value.is_empty() || is_word(value, 63, "._-")
}

pub(super) fn check(labels: &Labels) -> Result<()> {
    labels.iter().try_for_each(|(key, value)| {
        require(
            is_key(key) && !key.starts_with("hetzner.cloud/"),
            "labels",
            &format!("invalid key {key}"),
        )?;
        require(
            is_value(value),
            "labels",
            &format!("invalid value for {key}"),
        )
    })
}

/// Conditions that must all hold.
pub(super) struct Selector<'a>(Vec<Condition<'a>>);

struct Condition<'a> {
    key: &'a str,
    /// `None` asks only whether the key is there.
    values: Option<Vec<&'a str>>,
    negated: bool,
}

impl<'a> Selector<'a> {
    pub(super) fn parse(text: &'a str) -> Result<Self> {
        let mut in_list = false;
        let terms = text.split(|c| {
            in_list = (in_list || c == '(') && c != ')';
            c == ',' && !in_list
        });
        let conditions = terms
            .map(str::trim)
            .filter(|term| !term.is_empty())
            .map(Condition::parse);
        let conditions = conditions.collect::<Option<_>>();
        conditions
            .map(Self)
            .ok_or_else(|| ApiError::invalid("label_selector", "unable to parse the selector"))
    }

    pub(super) fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(
            |Condition {
                 key,
                 values,
                 negated,
             }| {
                let is_wanted = |value: &String| {
                    values
                        .as_ref()
                        .is_none_or(|values| values.contains(&value.as_str()))
                };
                labels.get(*key).is_some_and(is_wanted) != *negated
            },
        )
    }
}

impl<'a> Condition<'a> {
    fn parse(term: &'a str) -> Option<Self> {
        let operators = [
            (" notin ", true),
            (" in ", false),
            ("!=", true),
            ("==", false),
            ("=", false),
        ];
        let split = operators.iter().find_map(|(operator, negated)| {
            Some((term.split_once(operator)?, *operator, *negated))
        });
        let condition = match split {
            Some(((key, list), " in " | " notin ", negated)) => {
                let values = list
                    .trim()
                    .strip_prefix('(')?
                    .strip_suffix(')')?
                    .split(',')
                    .map(str::trim);
                Self {
                    key: key.trim(),
                    values: Some(values.collect()),
                    negated,
                }
            }
            Some(((key, value), _, negated)) => Self {
                key: key.trim(),
                values: Some(vec![value.trim()]),
                negated,
            },
            None => Self {
                key: term.strip_prefix('!').unwrap_or(term),
                values: None,
                negated: term.starts_with('!'),
            },
        };
        (is_key(condition.key)
            && condition
                .values
                .iter()
                .flatten()
                .all(|value| is_value(value)))
        .then_some(condition)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_operator_selects() {
        let labels = Labels::from([
            ("env".into(), "prod".into()),
            ("example.com/role".into(), String::new()),
        ]);
        let selects = |text| Selector::parse(text).unwrap().matches(&labels);
        for text in [
            "",
            "env=prod",
            "env==prod",
            "env!=test",
            "other!=x",
            "example.com/role",
            "!other",
            "env in (a, prod),!b",
        ] {
            assert!(selects(text), "{text}");
        }
        for text in [
            "env=pro",
            "!env",
            "other",
            "env notin (prod,b)",
            "env=prod,other",
        ] {
            assert!(!selects(text), "{text}");
        }
        assert!(Selector::parse("env in prod").is_err());
    }

    #[test]
    fn a_hex_sha256_is_one_character_too_long() {
        let value = |length| check(&Labels::from([("digest".into(), "a".repeat(length))]));
        assert!(value(63).is_ok() && value(64).is_err());
    }
}
