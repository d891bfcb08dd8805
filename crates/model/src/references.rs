//! References to secret values, written `${secrets.NAME}`. With a second `$` before it, one is text.

use serde_json::Value;

use crate::{ClusterSpec, KeyPath, Problem};

/// How every reference begins.
pub const OPENING: &str = "${secrets.";

/// Whether the cluster file has references at all. One that declares no value may be older than
/// they are, and its text stays text.
pub fn are_used(spec: &ClusterSpec) -> bool {
    !spec.secrets.values.is_empty()
}

/// A part of a text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Piece<'a> {
    /// What stands for itself.
    Text(&'a str),
    /// The name of a secret value.
    Reference(&'a str),
}

/// Splits a text at its references.
pub fn pieces(mut text: &str) -> Vec<Piece<'_>> {
    let mut pieces = Vec::new();
    while let Some((before, rest)) = text.split_once(OPENING) {
        text = if let Some(before) = before.strip_suffix('$') {
            pieces.extend([Piece::Text(before), Piece::Text(OPENING)]);
            rest
        } else {
            // One that is left open is a slip, and is reported as a name that nothing declares.
            let (name, after) = rest.split_once('}').unwrap_or(("", ""));
            pieces.extend([Piece::Text(before), Piece::Reference(name)]);
            after
        };
    }
    pieces.push(Piece::Text(text));
    pieces
}

/// A reference within a value.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reference {
    /// The secret value's name.
    pub name: String,
    /// Where it stands.
    pub path: KeyPath,
    /// Whether it stands in a key, where none is filled in.
    pub is_in_key: bool,
}

impl Reference {
    /// Why it cannot be filled in, if it cannot.
    pub fn problem(&self, spec: &ClusterSpec) -> Option<Problem> {
        let (cause, fix) = if self.is_in_key {
            (
                "a secret cannot stand in a key".to_owned(),
                "use it in a value",
            )
        } else if spec.secrets.values.contains_key(&self.name) {
            return None;
        } else {
            (
                format!(
                    "`secrets.values` has no {}",
                    crate::value::quoted(&self.name)
                ),
                "declare it there and write `${secrets.NAME}`, or write `$${secrets.` for the text itself",
            )
        };
        Some(Problem::error(&self.path, cause, fix))
    }
}

/// The references within a value that lies at `path`.
pub fn within(value: &Value, path: &KeyPath) -> Vec<Reference> {
    let of = |text: &str, path: &KeyPath, is_in_key| {
        Vec::from_iter(pieces(text).into_iter().filter_map(|piece| match piece {
            Piece::Text(_) => None,
            Piece::Reference(name) => Some(Reference {
                name: name.to_owned(),
                path: path.clone(),
                is_in_key,
            }),
        }))
    };
    match value {
        Value::String(text) => of(text, path, false),
        Value::Array(items) => (items.iter().enumerate())
            .flat_map(|(index, item)| within(item, &path.index(index)))
            .collect(),
        Value::Object(entries) => (entries.iter())
            .flat_map(|(key, value)| {
                let path = path.key(key);
                [of(key, &path, true), within(value, &path)].concat()
            })
            .collect(),
        _ => Vec::new(),
    }
}

/// The same test for settings of any shape, where a key may go by any name: it also suspects what
/// is called some kind of key, and what looks random.
pub fn may_hold_key(text: &str) -> bool {
    let lower = text.to_lowercase().replace("topologykey", "");
    let is_compound = |(at, _): (usize, &str)| {
        lower
            .get(..at)
            .is_some_and(|it| it.ends_with(|c: char| c.is_ascii_alphanumeric() || "_-".contains(c)))
    };
    let looks_random = |word: &str| {
        word.len() >= 40
            || (word.len() >= 20 && word.bytes().filter(u8::is_ascii_digit).count() > 1)
    };
    may_hold_credential(text)
        || lower.match_indices("key").any(is_compound)
        || ["cookie", "salt"].iter().any(|it| lower.contains(it))
        || text
            .split(|it: char| !it.is_ascii_alphanumeric())
            .any(looks_random)
}

/// Whether a text from another tool may belong behind a reference. It errs on the side of caution.
pub fn may_hold_credential(text: &str) -> bool {
    const WORDS: &[&str] = &[
        "token",
        "secret",
        "passw",
        "passphrase",
        "authkey",
        "joinkey",
        "apikey",
        "accesskey",
        "privatekey",
        "presharedkey",
        "authorization:",
    ];
    let folded = text.to_lowercase().replace(['_', '-', ' '], "");
    let has_user = |rest: &str| {
        rest.split(['/', ' ', '\n'])
            .next()
            .is_some_and(|host| host.contains('@'))
    };
    WORDS.iter().any(|word| folded.contains(word)) || text.split("://").skip(1).any(has_user)
}

#[cfg(test)]
mod tests {
    use super::Piece::{Reference, Text};
    use super::*;

    #[test]
    fn a_key_is_suspected_by_its_name_or_its_looks() {
        for text in [
            "NB_SETUP_KEY=1",
            "client-key-data: x",
            "encryptionKey",
            "erlangCookie",
            "ca: 3f9a0c1b7d2e4f5a6b8c9d0e",
        ] {
            assert!(may_hold_key(text), "{text}");
        }
        for text in [
            "key: dedicated",
            "topologyKey: zone",
            "kubernetesClusterAutoscalerEnabled",
            "ipv4NativeRoutingCIDR",
        ] {
            assert!(!may_hold_key(text), "{text}");
        }
    }

    #[test]
    fn only_our_own_syntax_is_a_reference() {
        assert_eq!(
            pieces("a${secrets.b}c"),
            [Text("a"), Reference("b"), Text("c")]
        );
        assert_eq!(
            pieces("$${secrets.b}"),
            [Text(""), Text(OPENING), Text("b}")]
        );
        for text in ["${env:HOME}", "${{ secrets.b }}", "$$", "${secrets}"] {
            assert_eq!(pieces(text), [Text(text)]);
        }
    }
}
