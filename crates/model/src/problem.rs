//! Findings about a cluster file, and the keys that they point at.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use serde::{Serialize, Serializer};

use crate::WarningCode;

/// One step of a [`KeyPath`].
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Step {
    Key(Arc<str>),
    Index(usize),
}

/// A place in a cluster file, such as `pools[1].machine.type`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct KeyPath(pub(crate) Vec<Step>);

impl KeyPath {
    /// The whole file.
    pub fn root() -> Self {
        Self::default()
    }

    /// The path of one key below this one. The key may hold dots.
    #[must_use]
    pub fn key(&self, key: impl AsRef<str>) -> Self {
        self.then(Step::Key(key.as_ref().into()))
    }

    /// The path of an item of this list.
    #[must_use]
    pub fn index(&self, index: usize) -> Self {
        self.then(Step::Index(index))
    }

    /// Whether this is `other` or lies below it.
    pub fn starts_with(&self, other: &KeyPath) -> bool {
        self.0.starts_with(&other.0)
    }

    pub(crate) fn last_key(&self) -> &str {
        let mut keys = self.0.iter().filter_map(|step| match step {
            Step::Key(key) => Some(&**key),
            Step::Index(_) => None,
        });
        keys.next_back().unwrap_or_default()
    }

    fn then(&self, step: Step) -> Self {
        Self(self.0.iter().cloned().chain([step]).collect())
    }
}

/// Reads the form that [`Display`](fmt::Display) writes: `pools[1].machine.type`.
impl From<&str> for KeyPath {
    fn from(text: &str) -> Self {
        let step = |part: &str| match part.strip_suffix(']').map(str::parse) {
            Some(Ok(index)) => Step::Index(index),
            _ => Step::Key(part.into()),
        };
        let parts = text.split(['.', '[']).filter(|part| !part.is_empty());
        Self(parts.map(step).collect())
    }
}

impl From<&KeyPath> for KeyPath {
    fn from(path: &KeyPath) -> Self {
        path.clone()
    }
}

impl fmt::Display for KeyPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, step) in self.0.iter().enumerate() {
            match step {
                Step::Key(key) if position == 0 => write!(f, "{key}")?,
                Step::Key(key) => write!(f, ".{key}")?,
                Step::Index(index) => write!(f, "[{index}]")?,
            }
        }
        Ok(())
    }
}

impl Serialize for KeyPath {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// Whether a [`Problem`] stops the work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Severity {
    /// Nothing is done until it is fixed.
    Error,
    /// Allowed, but probably not meant.
    Warning,
}

/// Something wrong with a cluster file that can be seen offline.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
#[non_exhaustive]
pub struct Problem {
    /// Whether it stops the work.
    pub severity: Severity,
    /// What a warning is acknowledged by. An error has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<WarningCode>,
    /// The key at fault. It need not be present in the file.
    pub path: KeyPath,
    /// What is wrong: a short headline in lower case.
    pub cause: String,
    /// What to do about it.
    pub fix: String,
    /// The exact bytes at fault, where the reader knows better than `path`.
    #[serde(skip)]
    pub(crate) span: Option<Range<usize>>,
}

impl Problem {
    /// A problem that stops the work.
    pub fn error(
        path: impl Into<KeyPath>,
        cause: impl Into<String>,
        fix: impl Into<String>,
    ) -> Self {
        Self {
            severity: Severity::Error,
            code: None,
            path: path.into(),
            cause: cause.into(),
            fix: fix.into(),
            span: None,
        }
    }

    /// A problem that is only pointed out.
    pub fn warning(
        code: WarningCode,
        path: impl Into<KeyPath>,
        cause: impl Into<String>,
        fix: impl Into<String>,
    ) -> Self {
        Self::error(path, cause, fix).tolerated(code)
    }

    /// The same, as a warning.
    #[must_use]
    pub fn tolerated(self, code: WarningCode) -> Self {
        Self {
            severity: Severity::Warning,
            code: Some(code),
            ..self
        }
    }

    /// An error in the text of a file, where there is no key to speak of.
    pub fn at(span: Range<usize>, cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            span: Some(span),
            ..Self::error(KeyPath::root(), cause, fix)
        }
    }

    /// Whether it stops the work.
    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.path.0.is_empty() {
            write!(f, "{}: ", self.path)?;
        }
        write!(f, "{}; {}", self.cause, self.fix)
    }
}

/// Everything that was found in an invalid cluster: at least one error, and any warnings.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", .0.iter().map(Problem::to_string).collect::<Vec<_>>().join("\n"))]
pub struct Problems(pub Vec<Problem>);
