//! Maps that refuse a repeated key, which a merge can leave and JSON readers pass over.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fmt;

use serde::de::{Deserialize, Deserializer, Error, MapAccess, Visitor};

pub(crate) fn unique_keys<'de, D, V>(deserializer: D) -> Result<BTreeMap<String, V>, D::Error>
where
    D: Deserializer<'de>,
    V: Deserialize<'de>,
{
    deserializer.deserialize_map(Unique(BTreeMap::new()))
}

struct Unique<V>(BTreeMap<String, V>);

impl<'de, V: Deserialize<'de>> Visitor<'de> for Unique<V> {
    type Value = BTreeMap<String, V>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self::Value, A::Error> {
        while let Some(key) = entries.next_key()? {
            match self.0.entry(key) {
                Entry::Vacant(entry) => entry.insert(entries.next_value()?),
                Entry::Occupied(entry) => {
                    return Err(Error::custom(format!("`{}` is listed twice", entry.key())));
                }
            };
        }
        Ok(self.0)
    }
}
