//! The old and new values of a setting, as a plan may show them: never a secret.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use keelwright_planner::Drift;
use serde_json::Value;

use crate::Project;

pub(super) const HIDDEN: &str = "(hidden)";
pub(super) const UNSET: &str = "unset";

/// A key or a text with one of these in it may be a credential, or hold one.
const TELLING: [&str; 15] = [
    "auth",
    "bearer",
    "content",
    "cookie",
    "cred",
    "crt",
    "datastore",
    "dsn",
    "key",
    "pass",
    "private",
    "pwd",
    "salt",
    "secret",
    "token",
];
/// Keys below which any name may hold anything.
const OPAQUE: [&str; 6] = ["_proxy", "annotation", "env", "header", "hook", "license"];
const LONGEST: usize = 200;
/// An unbroken run of so many letters and digits may be a random key.
const LONGEST_WORD: usize = 20;

/// Whether a setting can take `${secrets.NAME}`. A secret that it held may have left the file
/// since, and then nothing tells it from other text.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Takes {
    Literals,
    Secrets,
}

/// The scalars and the lists of scalars in a value, by their dotted keys.
pub(super) fn leaves(value: &Value, takes: Takes) -> BTreeMap<String, Value> {
    let pair = |item: &Value| -> Option<(String, Value)> {
        match item {
            // Half of a secret value would not be recognised.
            Value::String(text) if takes == Takes::Literals => text
                .split_once('=')
                .map(|(key, it)| (key.to_owned(), it.into())),
            _ => Some((
                item["name"].as_str()?.to_owned(),
                item.get("value")?.clone(),
            )),
        }
    };
    // What stands before an `=` may as well be most of a key in base64.
    let is_name = |key: &str| !key.is_empty() && !is_opaque(key);
    let below: Vec<(String, Value)> = match value {
        Value::Null => Vec::new(),
        Value::Object(map) => map.clone().into_iter().collect(),
        Value::Array(items) => {
            let pairs = items.iter().filter_map(pair);
            let pairs = pairs.filter(|(key, it)| {
                is_name(key)
                    && !it
                        .as_str()
                        .is_some_and(|it| it.trim_matches('=').is_empty())
            });
            let pairs = BTreeMap::from_iter(pairs);
            if pairs.len() == items.len() {
                pairs.into_iter().collect()
            } else if items.iter().any(|it| it.is_object() || it.is_array()) {
                let places = items.iter().enumerate();
                places
                    .map(|(place, it)| (place.to_string(), it.clone()))
                    .collect()
            } else {
                return [(String::new(), value.clone())].into();
            }
        }
        _ => return [(String::new(), value.clone())].into(),
    };
    let all = below.iter().flat_map(|(key, value)| {
        leaves(value, takes)
            .into_iter()
            .map(move |(rest, it)| match rest.as_str() {
                "" => (key.clone(), it),
                rest => (format!("{key}.{rest}"), it),
            })
    });
    all.collect()
}

fn text(leaf: &Value) -> String {
    match leaf {
        Value::String(text) if !text.is_empty() => text.clone(),
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(text)).join(", ")),
        other => other.to_string(),
    }
}

fn is_opaque(text: &str) -> bool {
    let mut words = text.split(|it: char| !it.is_ascii_alphanumeric());
    text.len() > LONGEST
        || text.contains(['@', '?'])
        || text.contains(char::is_control)
        || words.any(|it| it.len() >= LONGEST_WORD)
}

/// A leaf's text, unless it or its key suggests a secret. `redact` takes out those that are known.
pub(super) fn shown(key: &str, leaf: &Value, redact: impl Fn(&str) -> String) -> Option<String> {
    let text = text(leaf);
    let has = |text: &str, words: &[&str]| {
        let text = text.to_lowercase();
        words.iter().any(|word| text.contains(word))
    };
    let is_suspect =
        has(key, &TELLING) || has(key, &OPAQUE) || has(&text, &TELLING) || is_opaque(&text);
    (leaf.is_boolean() || (!is_suspect && redact(&text) == text)).then_some(text)
}

/// A number, a quantity such as `512Mi`, or an address.
fn is_measure(leaf: &Value) -> bool {
    match leaf {
        Value::String(text) => {
            let number = text.trim_end_matches(['K', 'M', 'G', 'T', 'i', 'm', 's', 'h', '%']);
            (number.len() <= 3 && number.parse::<u16>().is_ok())
                || text.parse::<bool>().is_ok()
                || text.parse::<IpAddr>().is_ok()
                || text.parse::<keelwright_model::Cidr>().is_ok()
        }
        Value::Array(items) => items.iter().all(is_measure),
        _ => true,
    }
}

/// What a setting is and what it should be. Of a mapping, only the keys that differ.
fn sides(
    field: &str,
    [from, to]: [&Value; 2],
    takes: Takes,
    redact: impl Fn(&str) -> String,
) -> Option<[String; 2]> {
    let (from, to) = (leaves(from, takes), leaves(to, takes));
    let mut sides = [Vec::new(), Vec::new()];
    for key in BTreeSet::from_iter(from.keys().chain(to.keys())) {
        let (old, new) = (from.get(key), to.get(key));
        if old == new {
            continue;
        }
        let show = |leaf| shown(&format!("{field}.{key}"), leaf, &redact);
        let (mut before, after) = (old.map(show), new.map(show));
        let words = |leaf: &Value| text(leaf).replace(|it: char| it.is_ascii_digit(), "");
        // As two versions of one image do, it may differ from the new one only in its numbers.
        let is_harmless = |old: &Value| {
            takes == Takes::Literals
                || is_measure(old)
                || new.is_some_and(|new| words(new) == words(old) && !words(old).is_empty())
        };
        if after == Some(None) || !old.is_none_or(is_harmless) {
            before = before.map(|_| None);
        }
        for (side, value) in sides.iter_mut().zip([before, after]) {
            let value = value.map(|it| it.unwrap_or_else(|| HIDDEN.to_owned()));
            side.extend(value.map(|value| match key.as_str() {
                "" => value,
                key => format!("{}={value}", redact(key).escape_debug()),
            }));
        }
    }
    let differs = sides.iter().any(|side| !side.is_empty());
    differs.then(|| {
        sides.map(|side| {
            if side.is_empty() {
                UNSET.to_owned()
            } else {
                side.join(", ")
            }
        })
    })
}

/// Gives a difference its values.
pub(super) fn explained(
    project: &Project,
    drift: Drift,
    values: [&Value; 2],
    takes: Takes,
) -> Drift {
    match sides(&drift.field, values, takes, |text| project.redacted(text)) {
        Some([from, to]) => drift.with_values(from, to),
        None => drift,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn told(field: &str, from: Value, to: Value, takes: Takes) -> String {
        let redact = |text: &str| text.replace("plum", "*");
        sides(field, [&from, &to], takes, redact)
            .unwrap()
            .join(" -> ")
    }

    #[test]
    fn only_what_differs_is_shown() {
        let told = |from, to| told("option", from, to, Takes::Literals);
        assert_eq!(told(json!(null), json!(true)), "unset -> true");
        assert_eq!(told(json!(["a"]), json!(["a", "b"])), "[a] -> [a, b]");
        assert_eq!(
            told(
                json!(["v=2", "max-pods=110"]),
                json!(["v=2", "max-pods=250"])
            ),
            "max-pods=110 -> max-pods=250"
        );
        assert_eq!(
            told(json!([]), json!([{"name": "v", "value": "4"}])),
            "unset -> v=4"
        );
    }

    #[test]
    fn what_may_be_a_credential_is_hidden_on_both_sides() {
        for (field, old, new) in [
            ("agent-token", json!("abc"), json!("def")),
            ("machine.env", json!("abc"), json!("def")),
            ("url", json!("https://a:b@host"), json!("https://a:c@host")),
            (
                "args",
                json!(["--password", "abc"]),
                json!(["--password", "def"]),
            ),
            (
                "id",
                json!("0123456789abcdef01234567"),
                json!("76543210fedcba9876543210"),
            ),
            ("list", json!(["YWJjZA=="]), json!(["a plum"])),
            ("text", json!("a\nb"), json!("a\nc")),
            ("fruit", json!("pear"), json!("plum")),
        ] {
            assert_eq!(
                told(field, old, new, Takes::Literals),
                "(hidden) -> (hidden)",
                "{field}"
            );
        }
    }

    #[test]
    fn text_that_may_have_been_a_secret_value_stays_hidden_once_it_is_gone() {
        let told = |from, to| told("fruit", from, to, Takes::Secrets);
        assert_eq!(told(json!("pear"), json!(null)), "(hidden) -> unset");
        assert_eq!(told(json!(["pe=ar"]), json!(["a"])), "(hidden) -> [a]");
        assert_eq!(told(json!("4711"), json!("1")), "(hidden) -> 1");
        assert_eq!(told(json!("512Mi"), json!("1Gi")), "512Mi -> 1Gi");
        assert_eq!(
            told(json!("web:1.2"), json!("web:1.3")),
            "web:1.2 -> web:1.3"
        );
    }
}
