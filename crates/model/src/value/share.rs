//! A number of nodes, outright or as a percentage of a pool.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::{InvalidValue, schema};

/// `2`, or `25%`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Share {
    /// So many nodes.
    Count(u32),
    /// From 1 to 100.
    Percent(u8),
}

impl Share {
    /// How many that is of `total`: rounded down, but at least one.
    pub fn of(self, total: usize) -> usize {
        match self {
            Self::Count(count) => count as usize,
            Self::Percent(percent) => (total.saturating_mul(percent.into()) / 100).max(1),
        }
    }
}

impl<'de> Deserialize<'de> for Share {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let text = match serde_json::Value::deserialize(input)? {
            serde_json::Value::String(text) => text,
            other => other.to_string(),
        };
        let share = match text.strip_suffix('%') {
            Some(number) => number
                .trim_end()
                .parse()
                .ok()
                .filter(|it| (1..=100).contains(it))
                .map(Self::Percent),
            None => text.parse().ok().map(Self::Count),
        };
        let fix = "write a whole number, or a percentage from `1%` to `100%`";
        share.ok_or_else(|| de::Error::custom(InvalidValue::not_a("a number of nodes", &text, fix)))
    }
}

impl Serialize for Share {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Count(count) => count.serialize(serializer),
            Self::Percent(percent) => serializer.collect_str(&format_args!("{percent}%")),
        }
    }
}

schema!(Share, { "type": ["integer", "string"], "minimum": 1, "pattern": "^[0-9]+ ?%?$" });
