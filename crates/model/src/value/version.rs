//! Release versions.

use std::fmt;
use std::str::FromStr;

use super::{InvalidValue, schema, serde_as_text};

/// An exact release, such as `v1.37.1` or `v1.37.1+k3s1`. The `v` is optional when read and
/// always written.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Version {
    numbers: [u32; 3],
    suffix: String,
}

impl Version {
    /// A release with no suffix.
    pub const fn new(major: u32, minor: u32, patch: u32) -> Self {
        Self {
            numbers: [major, minor, patch],
            suffix: String::new(),
        }
    }

    /// The first number.
    pub fn major(&self) -> u32 {
        self.numbers[0]
    }

    /// The second number.
    pub fn minor(&self) -> u32 {
        self.numbers[1]
    }

    /// The third number.
    pub fn patch(&self) -> u32 {
        self.numbers[2]
    }

    /// What follows the numbers, with its sign: `+k3s1`, `-rc.1` or nothing.
    pub fn suffix(&self) -> &str {
        &self.suffix
    }

    /// A pre-release comes before its release, and `+k3s2` before `+k3s10`.
    fn rank(&self) -> impl Ord {
        let released = !self.suffix.starts_with('-');
        let stem = self.suffix.trim_end_matches(|c: char| c.is_ascii_digit());
        (
            self.numbers,
            released,
            stem,
            self.suffix.len(),
            &self.suffix,
        )
    }
}

impl Ord for Version {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.rank().cmp(&other.rank())
    }
}

impl PartialOrd for Version {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl FromStr for Version {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let invalid = |fix: &str| InvalidValue::not_a("an exact version", text, fix);
        let bare = text.strip_prefix(['v', 'V']).unwrap_or(text);
        let (numbers, suffix) = bare.split_at(bare.find(['-', '+']).unwrap_or(bare.len()));
        let numbers: Result<Vec<u32>, _> = numbers.split('.').map(str::parse).collect();
        let plain = |c: char| c.is_ascii_alphanumeric() || "+-.".contains(c);
        match numbers.as_deref() {
            Ok(&[major, minor, patch]) if suffix.chars().all(plain) => Ok(Self {
                numbers: [major, minor, patch],
                suffix: suffix.to_owned(),
            }),
            Ok([major, minor]) => Err(invalid(&format!(
                "add the patch number, like `v{major}.{minor}.0`, so that nodes change only when this file does"
            ))),
            _ => Err(invalid("write all three numbers, like `v1.37.1`")),
        }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [major, minor, patch] = self.numbers;
        write!(f, "v{major}.{minor}.{patch}{}", self.suffix)
    }
}

serde_as_text!(Version);
schema!(Version, {
    "type": "string",
    "pattern": "^[vV]?[0-9]+\\.[0-9]+\\.[0-9]+([-+][-+.0-9A-Za-z]*)?$",
});
