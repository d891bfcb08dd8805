//! Maps that refuse a repeated key, which a merge can leave and JSON readers pass over.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fmt;
use std::marker::PhantomData;

use serde::de::{Deserialize, Deserializer, Error, MapAccess, Visitor};

pub(crate) fn unique_keys<'de, D, V>(deserializer: D) -> Result<BTreeMap<String, V>, D::Error>
where
    D: Deserializer<'de>,
    V: Deserialize<'de>,
{
    unique_keys_up_to::<{ usize::MAX }, D, V>(deserializer)
}

/// For entries that take far more room in memory than in the file.
pub(crate) fn unique_keys_up_to<'de, const MOST: usize, D, V>(
    deserializer: D,
) -> Result<BTreeMap<String, V>, D::Error>
where
    D: Deserializer<'de>,
    V: Deserialize<'de>,
{
    deserializer.deserialize_map(Unique::<MOST, V>(PhantomData))
}

struct Unique<const MOST: usize, V>(PhantomData<V>);

impl<'de, const MOST: usize, V: Deserialize<'de>> Visitor<'de> for Unique<MOST, V> {
    type Value = BTreeMap<String, V>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self::Value, A::Error> {
        let next_key = |entries: &mut A, read: usize| match entries.next_key::<String>()? {
            Some(_) if read >= MOST => Err(A::Error::custom(format!(
                "a section has more than {MOST} entries"
            ))),
            key => Ok(key),
        };
        // Ascending keys, as we write them, cannot repeat and need no search.
        let mut ascending: Vec<(String, V)> = Vec::new();
        let mut next = next_key(&mut entries, 0)?;
        while let Some(key) =
            next.take_if(|key| ascending.last().is_none_or(|(last, _)| last < &*key))
        {
            ascending.push((key, entries.next_value()?));
            next = next_key(&mut entries, ascending.len())?;
        }
        let mut map = BTreeMap::from_iter(ascending);
        while let Some(key) = next {
            match map.entry(key) {
                Entry::Vacant(entry) => entry.insert(entries.next_value()?),
                Entry::Occupied(entry) => {
                    return Err(Error::custom(format!("`{}` is listed twice", entry.key())));
                }
            };
            next = next_key(&mut entries, map.len())?;
        }
        Ok(map)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> serde_json::Result<BTreeMap<String, u8>> {
        unique_keys(&mut serde_json::Deserializer::from_str(text))
    }

    #[test]
    fn entries_past_the_limit_are_refused_in_any_order() {
        let read =
            |text| unique_keys_up_to::<2, _, u8>(&mut serde_json::Deserializer::from_str(text));
        assert_eq!(read(r#"{"b": 1, "a": 2}"#).unwrap().len(), 2);
        for text in [r#"{"a": 1, "b": 2, "c": 3}"#, r#"{"c": 1, "b": 2, "a": 3}"#] {
            assert!(
                read(text)
                    .unwrap_err()
                    .to_string()
                    .contains("more than 2 entries")
            );
        }
    }

    #[test]
    fn keys_may_come_in_any_order_but_only_once() {
        let map = read(r#"{"a": 1, "c": 3, "b": 2, "d": 4}"#).unwrap();
        assert_eq!(Vec::from_iter(map.into_values()), [1, 2, 3, 4]);
        for text in [r#"{"a": 1, "a": 2}"#, r#"{"a": 1, "b": 2, "a": 3}"#] {
            assert!(
                read(text)
                    .unwrap_err()
                    .to_string()
                    .starts_with("`a` is listed twice")
            );
        }
    }
}
