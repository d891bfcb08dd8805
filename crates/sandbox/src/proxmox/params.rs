//! A call's parameters, read and verified as Proxmox does.

use std::collections::BTreeMap;
use std::str::FromStr;

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::error::{Failure, Result};
use crate::multipart;
use crate::wire::Request;

const LARGEST_BODY: usize = 512 << 10;

/// What a parameter may hold.
#[derive(Clone, Copy)]
pub(super) enum Type {
    Text,
    Flag,
    Integer(u64, u64),
    /// One of these words, which are separated by spaces.
    OneOf(&'static str),
    /// A property string with these keys, of which the first may go unnamed.
    Properties(&'static str),
    Format(fn(&str) -> bool),
}

/// Names, separated by spaces, with their type. `net#` stands for `net0`, `net1` and so on.
pub(super) type Schema = [(&'static str, Type)];

pub(super) const NUMBER: Type = Type::Integer(0, u64::MAX);
pub(super) const VMID: Type = Type::Integer(100, 999_999_999);

fn has_word(words: &str, word: &str) -> bool {
    words.split_whitespace().any(|candidate| candidate == word)
}

/// Whether `key` is `family` with a number, as `scsi0` is for `scsi`.
pub(super) fn is_numbered(key: &str, family: &str) -> bool {
    key.strip_prefix(family)
        .is_some_and(|number| number.parse::<u8>().is_ok_and(|number| number < 32))
}

impl Type {
    fn admits(self, text: &str) -> bool {
        match self {
            Self::Text => true,
            Self::Flag => text == "0" || text == "1",
            Self::Integer(least, most) => text
                .parse()
                .is_ok_and(|number| (least..=most).contains(&number)),
            Self::OneOf(words) => has_word(words, text),
            Self::Format(is_valid) => is_valid(text),
            Self::Properties(keys) => {
                let unnamed = keys.split_whitespace().next().unwrap_or_default();
                let Properties(pairs) = Properties::parse(text, unnamed);
                let is_single = |key| pairs.iter().filter(|(other, _)| other == key).count() == 1;
                !text.contains('\n')
                    && pairs.iter().all(|(key, value)| {
                        has_word(keys, key) && is_single(key) && !value.is_empty()
                    })
            }
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Params(pub(super) BTreeMap<String, String>);

impl Params {
    pub(super) fn of(request: &Request) -> Result<Self> {
        let refuse = |message| Err(Failure::new(501, message));
        if request.header("transfer-encoding").is_some() {
            return refuse("chunked transfer encoding not supported");
        }
        let mut params: BTreeMap<_, _> = form(&request.raw_query).collect();
        match (request.method.as_str(), request.content_type()) {
            _ if request.body.is_empty() => {}
            ("GET" | "DELETE", _) => return refuse("Unexpected content for this method"),
            (_, "multipart/form-data") => params.extend(
                multipart::parts(request)
                    .iter()
                    .map(multipart::Part::as_field),
            ),
            _ if request.body.len() > LARGEST_BODY => return refuse("for data too large"),
            (_, "application/json") => {
                let fields: BTreeMap<String, Value> = serde_json::from_slice(&request.body)
                    .map_err(|error| Failure::new(400, error))?;
                params.extend(
                    fields
                        .into_iter()
                        .filter(|(_, value)| !value.is_null())
                        .map(|(key, value)| (key, text_of(value))),
                );
            }
            _ => params.extend(form(&String::from_utf8_lossy(&request.body))),
        }
        Ok(Self(params))
    }

    /// Refuses any parameter that none of the schemas has, or that is not of its type.
    pub(super) fn verify(&self, schemas: &[&Schema]) -> Result<()> {
        for (key, text) in &self.0 {
            let kind = type_of(key, schemas).ok_or_else(|| {
                Failure::parameter(key, "property is not defined in schema and the schema does not allow additional properties")
            })?;
            if !kind.admits(text) {
                return Err(Failure::parameter(
                    key,
                    format!("invalid format - got '{text}'"),
                ));
            }
        }
        Ok(())
    }

    pub(super) fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    pub(super) fn flag(&self, key: &str) -> bool {
        self.get(key) == Some("1")
    }

    pub(super) fn optional<T: FromStr>(&self, key: &str) -> Option<T> {
        self.get(key)?.parse().ok()
    }

    pub(super) fn required<T: FromStr>(&self, key: &str) -> Result<T> {
        self.optional(key)
            .ok_or_else(|| Failure::parameter(key, "property is missing and it is not optional"))
    }

    pub(super) fn list(&self, key: &str) -> impl Iterator<Item = &str> {
        words(self.get(key).unwrap_or_default())
    }
}

pub(super) fn words(list: &str) -> impl Iterator<Item = &str> {
    list.split([',', ';', ' ']).filter(|word| !word.is_empty())
}

pub(super) fn type_of(key: &str, schemas: &[&Schema]) -> Option<Type> {
    let is_named = |name: &str| {
        name == key
            || name
                .strip_suffix('#')
                .is_some_and(|family| is_numbered(key, family))
    };
    schemas
        .iter()
        .copied()
        .flatten()
        .find(|(names, _)| names.split_whitespace().any(is_named))
        .map(|(_, kind)| *kind)
}

/// Proxmox splits at `;` as well as `&`, and ends a value at a second `=`.
fn form(text: &str) -> impl Iterator<Item = (String, String)> {
    let decode = |text: &str| {
        percent_decode_str(&text.replace('+', " "))
            .decode_utf8_lossy()
            .into_owned()
    };
    text.split(['&', ';']).filter_map(move |pair| {
        let mut halves = pair.split('=').map(decode);
        halves.next().zip(halves.next())
    })
}

fn text_of(value: Value) -> String {
    match value {
        Value::String(text) => text,
        Value::Bool(flag) => u8::from(flag).to_string(),
        other => other.to_string(),
    }
}

/// A property string, `value,key=value,…`.
pub(super) struct Properties(pub(super) Vec<(String, String)>);

impl Properties {
    pub(super) fn parse(text: &str, unnamed: &str) -> Self {
        let pairs = text
            .split(',')
            .filter(|part| !part.is_empty())
            .map(|part| part.split_once('=').unwrap_or((unnamed, part)));
        Self(
            pairs
                .map(|(key, value)| (key.to_owned(), value.to_owned()))
                .collect(),
        )
    }

    pub(super) fn get(&self, key: &str) -> Option<&str> {
        self.0
            .iter()
            .find(|(name, _)| name == key)
            .map(|(_, value)| value.as_str())
    }

    pub(super) fn take(&mut self, key: &str) -> Option<String> {
        let index = self.0.iter().position(|(name, _)| name == key)?;
        Some(self.0.remove(index).1)
    }

    /// The stored form: `head`, then the properties in order of their keys.
    pub(super) fn after(mut self, head: String) -> String {
        self.0.sort();
        self.0
            .iter()
            .fold(head, |text, (key, value)| format!("{text},{key}={value}"))
    }
}

/// Bytes in a size such as `32G`, which counts in `bare_unit` if it has no suffix.
pub(super) fn bytes(size: &str, bare_unit: u64) -> Option<u64> {
    let suffixes = [
        ('K', 1 << 10),
        ('M', 1 << 20),
        ('G', 1 << 30),
        ('T', 1 << 40),
    ];
    let suffixed = suffixes
        .into_iter()
        .find_map(|(suffix, unit)| Some((size.strip_suffix(suffix)?, unit)));
    let (number, unit): (&str, u64) = suffixed.unwrap_or((size, bare_unit));
    number
        .parse::<f64>()
        .ok()
        .filter(|number| number.is_finite() && *number >= 0.0)
        .map(|number| (number * unit as f64) as u64)
}

/// A size in the largest unit that divides it.
pub(super) fn size_text(bytes: u64) -> String {
    let units = [("T", 40), ("G", 30), ("M", 20), ("K", 10)];
    let (suffix, shift) = units
        .into_iter()
        .find(|(_, shift)| bytes.trailing_zeros() >= *shift)
        .unwrap_or(("", 0));
    format!("{}{suffix}", bytes >> shift)
}
