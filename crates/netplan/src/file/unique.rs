//! Maps that refuse a repeated key, which a merge can leave and JSON readers pass over.

use std::collections::BTreeMap;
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
        let mut list: Vec<(String, V)> = Vec::new();
        while let Some(entry) = entries.next_entry()? {
            if list.len() == MOST {
                return Err(Error::custom(format!(
                    "a section has more than {MOST} entries"
                )));
            }
            list.push(entry);
        }
        list.sort_by(|(a, _), (b, _)| a.cmp(b));
        match list.array_windows().find(|[(a, _), (b, _)]| a == b) {
            Some([(key, _), _]) => Err(Error::custom(format!("`{key}` is listed twice"))),
            None => Ok(list.into_iter().collect()),
        }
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
