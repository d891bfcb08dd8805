//! Collects problems, in the few forms that most checks take.

use std::collections::{HashMap, HashSet};
use std::fmt::Display;
use std::ops::RangeInclusive;

use super::text::Rule;
use crate::spec::is_unset;
use crate::value::quoted;
use crate::{
    DistributionKind, KeyPath, Platform, PlatformKey, Problem, ProviderKind, WarningCode, limits,
};

pub(super) struct Findings {
    pub(super) platform: Option<&'static Platform>,
    pub(super) distribution: Option<DistributionKind>,
    problems: Vec<Problem>,
    /// Every counted node of a pool finds the same fault in it.
    seen: HashSet<Problem>,
    errors: usize,
}

impl Findings {
    pub(super) fn new(
        platform: Option<&'static Platform>,
        distribution: Option<DistributionKind>,
    ) -> Self {
        Self {
            platform,
            distribution,
            problems: Vec::new(),
            seen: HashSet::new(),
            errors: 0,
        }
    }

    pub(super) fn add(&mut self, problem: Problem) {
        if !self.is_full() && self.seen.insert(problem.clone()) {
            self.errors += usize::from(problem.is_error());
            self.problems.push(problem);
        }
    }

    /// Whether more would go unreported.
    pub(super) fn is_full(&self) -> bool {
        self.errors >= limits::ERRORS
    }

    pub(super) fn into_problems(mut self) -> Vec<Problem> {
        if self.is_full() {
            let cause = format!("checking stopped after {} errors", limits::ERRORS);
            self.problems
                .push(Problem::error("", cause, "fix these and check again"));
        }
        self.problems
    }

    pub(super) fn error(
        &mut self,
        path: impl Into<KeyPath>,
        cause: impl Into<String>,
        fix: impl Into<String>,
    ) {
        self.add(Problem::error(path, cause, fix));
    }

    pub(super) fn warning(
        &mut self,
        code: WarningCode,
        path: impl Into<KeyPath>,
        cause: impl Into<String>,
        fix: impl Into<String>,
    ) {
        self.add(Problem::warning(code, path, cause, fix));
    }

    pub(super) fn has_errors(&self) -> bool {
        self.errors > 0
    }

    /// Whether the provider is known, and passes a test.
    pub(super) fn is_on(&self, test: impl FnOnce(&Platform) -> bool) -> bool {
        self.platform.is_some_and(test)
    }

    /// `example` is a value for the missing key.
    pub(super) fn require<T: Default + PartialEq>(
        &mut self,
        path: impl Into<KeyPath>,
        value: &T,
        example: &str,
    ) {
        if is_unset(value) {
            let path = path.into();
            let key = path.last_key();
            let fix = format!("add it, like `{key}: {example}`");
            self.error(&path, format!("`{key}` is missing"), fix);
        }
    }

    pub(super) fn text(&mut self, path: impl Into<KeyPath>, text: &str, rule: &Rule) {
        if !self.is_full() && !(rule.allows)(text) {
            let is_secret = text.contains("PRIVATE KEY") || text.starts_with("AGE-SECRET-KEY");
            let has_password = text.contains("://") && text.contains('@');
            let shown = if is_secret || has_password {
                "this".to_owned()
            } else {
                quoted(text)
            };
            self.error(path, format!("{shown} is not {}", rule.what), rule.fix);
        }
    }

    pub(super) fn required_text(
        &mut self,
        path: impl Into<KeyPath>,
        text: &str,
        rule: &Rule,
        example: &str,
    ) {
        match text {
            "" => self.require(path, &text, example),
            _ => self.text(path, text, rule),
        }
    }

    pub(super) fn optional_text(
        &mut self,
        path: impl Into<KeyPath>,
        text: &Option<String>,
        rule: &Rule,
    ) {
        if let Some(text) = text {
            self.text(path, text, rule);
        }
    }

    pub(super) fn texts(&mut self, list: impl Into<KeyPath>, texts: &[String], rule: &Rule) {
        let list = list.into();
        for (index, text) in texts.iter().enumerate() {
            self.text(list.index(index), text, rule);
        }
    }

    pub(super) fn within<T: PartialOrd + Display>(
        &mut self,
        path: impl Into<KeyPath>,
        number: Option<T>,
        range: RangeInclusive<T>,
    ) {
        if let Some(number) = number.filter(|number| !range.contains(number)) {
            let fix = format!("use a number from {} to {}", range.start(), range.end());
            self.error(path, format!("{number} is out of range"), fix);
        }
    }

    pub(super) fn port(&mut self, path: impl Into<KeyPath>, port: Option<u16>) {
        self.within(path, port, 1..=u16::MAX);
    }

    /// Refuses each of `keys` that is set, unless the provider passes a test.
    pub(super) fn only_on(
        &mut self,
        test: impl Fn(&Platform) -> bool,
        block: &KeyPath,
        keys: &[(&str, bool)],
    ) {
        let Some(Platform { name, .. }) = self.platform.filter(|own| !test(own)) else {
            return;
        };
        for (key, _) in keys.iter().filter(|(_, is_set)| *is_set) {
            let others = ProviderKind::names_where(&test).join(" and ");
            self.error(
                block.key(*key),
                format!("`{key}` does not apply to the {name} provider"),
                format!("remove it: it is for {others}"),
            );
        }
    }

    /// Refuses each of `keys` that is set, unless the provider takes it.
    pub(super) fn platform_keys(&mut self, block: &KeyPath, keys: &[(PlatformKey, bool)]) {
        for (key, is_set) in keys {
            self.only_on(
                |it| it.keys.contains(key),
                block,
                &[(key.as_str(), *is_set)],
            );
        }
    }

    /// Refuses two keys of one block that are both set.
    pub(super) fn exclusive(&mut self, block: &KeyPath, one: (&str, bool), other: (&str, bool)) {
        if let ((one, true), (other, true)) = (one, other) {
            let cause = format!("`{one}` and `{other}` cannot both be set");
            self.error(block.key(other), cause, "remove one of them");
        }
    }

    /// Refuses a list whose items repeat their `name`.
    pub(super) fn unique_names<'a>(
        &mut self,
        list: &KeyPath,
        names: impl Iterator<Item = &'a String>,
    ) {
        let mut first_uses = HashMap::new();
        for (index, name) in names.enumerate().filter(|(_, name)| !name.is_empty()) {
            let first = *first_uses.entry(name).or_insert(index);
            if first != index {
                let (first, again) = (list.index(first), list.index(index));
                let cause = format!("{first} and {again} are both named {}", quoted(name));
                self.error(again.key("name"), cause, "rename one of them");
            }
        }
    }
}
