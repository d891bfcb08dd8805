//! Values that are written as one piece of text and checked as they are read.

mod address;
mod manifest;
mod patch;
mod port;
mod shape;
mod share;
mod size;
mod taint;
mod version;

pub use address::{AddressRange, Cidr, Vip};
pub use manifest::Manifest;
pub use patch::Patch;
pub use port::PortRange;
pub use shape::{OneOrMany, Shorthand};
pub use share::Share;
pub use size::Size;
pub use taint::{Taint, TaintEffect};
pub use version::Version;

/// Text that is not a value of the type it was read as.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{cause}{}{fix}", Self::SEPARATOR)]
#[non_exhaustive]
pub struct InvalidValue {
    /// What is wrong with it.
    pub cause: String,
    /// What to write instead.
    pub fix: String,
}

impl InvalidValue {
    /// Serde carries errors as text; the reader finds the two parts again by this.
    pub(crate) const SEPARATOR: &str = "; ";

    pub(crate) fn new(cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            cause: cause.into(),
            fix: fix.into(),
        }
    }

    pub(crate) fn not_a(what: &str, text: &str, fix: impl Into<String>) -> Self {
        Self::new(format!("{} is not {what}", quoted(text)), fix)
    }

    pub(crate) fn not_one_of(text: &str, choices: &[&str]) -> Self {
        Self::not_a("a value that this key takes", text, suggest(text, choices))
    }
}

/// Users' text as it is shown in a message: short, on one line, with nothing invisible.
pub(crate) fn quoted(text: &str) -> String {
    const LONGEST: usize = 80;
    let mut shown = String::from("`");
    for character in text.chars().take(LONGEST) {
        match character {
            '"' | '\'' | '\\' => shown.push(character),
            _ => shown.extend(character.escape_debug()),
        }
    }
    shown.extend(text.chars().nth(LONGEST).map(|_| '…'));
    shown + "`"
}

/// The choice that `text` is most likely a slip for.
pub(crate) fn nearest<'a>(text: &str, choices: &[&'a str]) -> Option<&'a str> {
    let fold = |text: &str| text.to_lowercase().replace(['_', '-'], "");
    let text = fold(&text.chars().take(64).collect::<String>());
    let distances = choices.iter().map(|choice| {
        let distance = strsim::osa_distance(&text, &fold(choice));
        (distance, *choice)
    });
    distances
        .filter(|(distance, choice)| *distance <= (choice.len() + 1) / 3)
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, choice)| choice)
}

/// The fix for text that is none of `choices`.
pub(crate) fn suggest(text: &str, choices: &[&str]) -> String {
    match nearest(text, choices) {
        Some(choice) => format!("did you mean `{choice}`?"),
        None => format!("use one of `{}`", choices.join("`, `")),
    }
}

/// Implements serde through `FromStr` and `Display`.
macro_rules! serde_as_text {
    ($name:ident) => {
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                let text = String::deserialize(input)?;
                text.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}

/// Gives a type the JSON Schema that is written out.
macro_rules! schema {
    ($name:ident, $schema:tt) => {
        impl schemars::JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!($schema)
            }
        }
    };
}

/// Declares an enum whose variants are each written as one word.
macro_rules! keyword {
    (
        $(#[$attribute:meta])*
        pub enum $name:ident { $($(#[$note:meta])* $variant:ident = $word:literal,)* }
    ) => {
        $(#[$attribute])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $name { $($(#[$note])* $variant,)* }

        impl $name {
            /// Every value, in order.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The word by which it is written.
            pub fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $word,)* }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl std::str::FromStr for $name {
            type Err = $crate::InvalidValue;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                match text {
                    $($word => Ok(Self::$variant),)*
                    _ => Err($crate::InvalidValue::not_one_of(text, &[$($word),*])),
                }
            }
        }

        $crate::value::serde_as_text!($name);
        $crate::value::schema!($name, { "type": "string", "enum": [$($word),*] });
    };
}

pub(crate) use {keyword, schema, serde_as_text};
