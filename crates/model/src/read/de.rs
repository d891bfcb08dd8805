//! Serde over a [`Tree`]. A scalar becomes what its key asks for, so `"3"` is a count and `no`
//! is a label's value.

use std::sync::Arc;

use serde::de::value::{MapAccessDeserializer, StrDeserializer};
use serde::de::{self, DeserializeSeed, Error, Unexpected, Visitor};

use super::mistake::{ReadError, Recoveries};
use super::tree::{Entry, Shape, Tree};
use crate::InvalidValue;

#[derive(Clone, Copy)]
pub(super) struct Reader<'a> {
    pub(super) tree: &'a Tree,
    pub(super) repairs: &'a Recoveries,
}

impl<'a> Reader<'a> {
    fn at(self, tree: &'a Tree) -> Self {
        Self { tree, ..self }
    }

    fn mismatch(self, expected: &str) -> ReadError {
        let found = match &self.tree.shape {
            Shape::Scalar { text, .. } => Unexpected::Str(text),
            Shape::List(_) => Unexpected::Seq,
            Shape::Mapping(_) => Unexpected::Map,
        };
        ReadError::invalid_type(found, &expected)
    }

    fn text(self, expected: &str) -> Result<&'a str, ReadError> {
        self.tree.text().ok_or_else(|| self.mismatch(expected))
    }

    fn number<T: std::str::FromStr>(self, most: u32) -> Result<T, ReadError> {
        let text = self.text("a number")?;
        let fix = || format!("write a whole number from 0 to {most}");
        text.parse()
            .map_err(|_| InvalidValue::not_a("a number that fits here", text, fix()).into())
    }

    fn live_entries(self) -> impl Iterator<Item = &'a Entry> {
        let entries = self.tree.entries().iter();
        entries.filter(move |entry| !self.repairs.skips_entry(entry))
    }

    fn mapping<I>(self, entries: I) -> Result<Entries<'a, I>, ReadError> {
        if !matches!(self.tree.shape, Shape::Mapping(_)) && !self.tree.is_null() {
            return Err(self.mismatch("a mapping"));
        }
        Ok(Entries {
            mapping: self,
            entries,
            current: None,
        })
    }
}

/// An untyped scalar is a number only if that keeps its meaning: `0644` is a file mode, but
/// `1.30` is a version.
fn visit_plain<'de, V: Visitor<'de>>(text: &str, visitor: V) -> Result<V::Value, ReadError> {
    let radix = |prefix: &str, radix| u64::from_str_radix(text.strip_prefix(prefix)?, radix).ok();
    let whole = radix("0x", 16).or(radix("0o", 8)).or(radix("0", 8));
    let is_exact = |number: &f64| number.is_finite() && format!("{number:?}") == text;
    match text {
        "true" | "True" | "TRUE" => visitor.visit_bool(true),
        "false" | "False" | "FALSE" => visitor.visit_bool(false),
        _ if let Some(number) = whole => visitor.visit_u64(number),
        _ if let Some(number) = text.parse::<u64>().ok().filter(|n| n.to_string() == text) => {
            visitor.visit_u64(number)
        }
        _ if let Some(number) = text.parse::<i64>().ok().filter(|n| *n < 0) => {
            visitor.visit_i64(number)
        }
        _ if let Some(number) = text.parse().ok().filter(is_exact) => visitor.visit_f64(number),
        _ => visitor.visit_str(text),
    }
}

impl<'de> de::Deserializer<'de> for Reader<'_> {
    type Error = ReadError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ReadError> {
        match &self.tree.shape {
            _ if self.tree.is_null() => visitor.visit_unit(),
            Shape::Scalar { text, plain: true } => visit_plain(text, visitor),
            Shape::Scalar { text, .. } => visitor.visit_str(text),
            Shape::List(_) => self.deserialize_seq(visitor),
            Shape::Mapping(_) => self.deserialize_map(visitor),
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ReadError> {
        let text = self.text("`true` or `false`")?;
        match text.to_lowercase().as_str() {
            "true" | "yes" | "on" => visitor.visit_bool(true),
            "false" | "no" | "off" => visitor.visit_bool(false),
            _ => Err(InvalidValue::not_one_of(text, &["true", "false"]).into()),
        }
    }

    fn deserialize_u16<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ReadError> {
        visitor.visit_u16(self.number(u16::MAX.into())?)
    }

    fn deserialize_u32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ReadError> {
        visitor.visit_u32(self.number(u32::MAX)?)
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ReadError> {
        visitor.visit_str(self.text("a single value")?)
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ReadError> {
        self.deserialize_str(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ReadError> {
        let is_all_skipped =
            !self.tree.entries().is_empty() && self.live_entries().next().is_none();
        if self.tree.is_null() || is_all_skipped {
            visitor.visit_none()
        } else {
            visitor.visit_some(self)
        }
    }

    /// The keys that take two shapes come this way, and want their scalars as written.
    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, ReadError> {
        match self.tree.text() {
            Some(text) if !self.tree.is_null() => visitor.visit_str(text),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ReadError> {
        let Shape::List(items) = &self.tree.shape else {
            return Err(self.mismatch("a list"));
        };
        visitor.visit_seq(Items {
            list: self,
            items: items.iter().enumerate(),
        })
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ReadError> {
        visitor.visit_map(self.mapping(self.live_entries())?)
    }

    /// A known key with no value counts as absent.
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, ReadError> {
        let is_blank =
            |entry: &Entry| entry.value.is_null() && fields.contains(&self.repairs.name(entry));
        visitor.visit_map(self.mapping(self.live_entries().filter(|entry| !is_blank(entry)))?)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, ReadError> {
        let choices = || format!("exactly one of `{}`", variants.join("`, `"));
        if let Some(name) = self.tree.text() {
            return visitor.visit_enum(MapAccessDeserializer::new(NameAlone(name, self.repairs)));
        }
        let (known, unknown): (Vec<_>, Vec<_>) =
            (self.live_entries()).partition(|entry| variants.contains(&self.repairs.name(entry)));
        match (known.as_slice(), unknown.as_slice()) {
            ([only], []) | ([], [only, ..]) => visitor.visit_enum(MapAccessDeserializer::new(
                self.mapping([*only].into_iter())?,
            )),
            ([_, extra, ..], _) | ([_], [extra, ..]) => {
                let fix = format!("keep {}, and indent its settings below it", choices());
                let invalid =
                    InvalidValue::not_a("allowed beside the other key", extra.name(), fix);
                Err(ReadError::from(invalid).in_key(extra, self.tree, self.repairs))
            }
            ([], []) => Err(self.mismatch(&choices())),
        }
    }

    serde::forward_to_deserialize_any! {
        i8 i16 i32 i64 u8 u64 f32 f64 char bytes byte_buf unit unit_struct tuple tuple_struct
        identifier ignored_any
    }
}

struct Items<'a> {
    list: Reader<'a>,
    items: std::iter::Enumerate<std::slice::Iter<'a, Arc<Tree>>>,
}

impl<'de> de::SeqAccess<'de> for Items<'_> {
    type Error = ReadError;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, ReadError> {
        let repairs = self.list.repairs;
        let Some((index, item)) = self.items.find(|(_, item)| !repairs.skips_item(item)) else {
            return Ok(None);
        };
        let value = seed.deserialize(self.list.at(item));
        value
            .map(Some)
            .map_err(|mistake| mistake.in_item(index, item))
    }
}

struct Entries<'a, I> {
    mapping: Reader<'a>,
    entries: I,
    current: Option<&'a Entry>,
}

impl<'de, 'a, I: Iterator<Item = &'a Entry>> de::MapAccess<'de> for Entries<'a, I> {
    type Error = ReadError;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, ReadError> {
        self.current = self.entries.next();
        let Some(entry) = self.current else {
            return Ok(None);
        };
        let Reader { tree, repairs } = self.mapping;
        let key = seed.deserialize(StrDeserializer::<ReadError>::new(repairs.name(entry)));
        key.map(Some)
            .map_err(|mistake| mistake.in_key(entry, tree, repairs))
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, ReadError> {
        let entry = self.current.ok_or_else(|| self.mapping.mismatch("a key"))?;
        let value = seed.deserialize(self.mapping.at(&entry.value));
        value.map_err(|mistake| mistake.in_value(entry))
    }
}

/// `provider: existing`, read as `provider: {existing: {}}`.
struct NameAlone<'a>(&'a str, &'a Recoveries);

impl<'de> de::MapAccess<'de> for NameAlone<'_> {
    type Error = ReadError;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, ReadError> {
        seed.deserialize(StrDeserializer::new(self.0)).map(Some)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, ReadError> {
        seed.deserialize(Reader {
            tree: &Tree::null(),
            repairs: self.1,
        })
    }
}
