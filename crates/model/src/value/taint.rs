//! Kubernetes taints.

use std::fmt;
use std::str::FromStr;

use super::{InvalidValue, keyword, schema, serde_as_text};

keyword! {
    /// What a taint does to pods that do not tolerate it.
    pub enum TaintEffect {
        /// They are not placed on the node.
        #[default]
        NoSchedule = "NoSchedule",
        /// They are placed elsewhere if possible.
        PreferNoSchedule = "PreferNoSchedule",
        /// They are evicted too.
        NoExecute = "NoExecute",
    }
}

/// A taint, written `key=value:Effect` or `key:Effect`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct Taint {
    /// Its key.
    pub key: String,
    /// Its value, which may be empty.
    pub value: String,
    /// Its effect.
    pub effect: TaintEffect,
}

impl FromStr for Taint {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let (pair, effect) = text.rsplit_once(':').ok_or_else(|| {
            InvalidValue::not_a("a taint", text, "write it like `key=value:NoSchedule`")
        })?;
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        let effect = effect.parse().map_err(|error: InvalidValue| {
            InvalidValue::not_a("a taint's effect", effect, error.fix)
        })?;
        Ok(Self {
            key: key.to_owned(),
            value: value.to_owned(),
            effect,
        })
    }
}

impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.value.as_str() {
            "" => write!(f, "{}:{}", self.key, self.effect),
            value => write!(f, "{}={value}:{}", self.key, self.effect),
        }
    }
}

serde_as_text!(Taint);
schema!(Taint, { "type": "string", "pattern": ":(NoSchedule|PreferNoSchedule|NoExecute)$" });
