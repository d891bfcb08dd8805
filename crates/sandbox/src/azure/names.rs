//! The rules for names and tags.

use serde_json::Value;

use super::error::{Result, require};
use super::id::Id;
use super::kinds::{self, Place};
use crate::json::Document;

fn consists_of(name: &str, lengths: std::ops::RangeInclusive<usize>, punctuation: &str) -> bool {
    lengths.contains(&name.len())
        && name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

fn is_usual(name: &str, lengths: std::ops::RangeInclusive<usize>) -> bool {
    consists_of(name, lengths, "_.-")
        && !name.starts_with(['_', '.', '-'])
        && !name.ends_with(['.', '-'])
}

pub(super) fn is_dns_label(name: &str) -> bool {
    is_usual(name, 3..=63) && !name.contains(['_', '.']) && name == name.to_lowercase()
}

pub(super) fn check_part(name: &str) -> Result<()> {
    require(
        is_usual(name, 1..=80),
        "InvalidResourceName",
        format!("Resource name '{name}' is invalid."),
    )
}

pub(super) fn check(id: &Id, body: &Value) -> Result<()> {
    let name = id.name();
    let is_valid = match (id.kind.name, id.kind.listed_as) {
        (kinds::GROUP, _) => consists_of(name, 1..=90, "_.-()") && !name.ends_with('.'),
        (kinds::NETWORK, _) => is_usual(name, 2..=64),
        (kinds::VM, _) => is_usual(name, 1..=64),
        (kinds::IDENTITY, _) => is_usual(name, 3..=128) && !name.contains('.'),
        (kinds::ROLE_ASSIGNMENT, _) => name.parse::<uuid::Uuid>().is_ok(),
        (kinds::ACCOUNT, _) => consists_of(name, 3..=24, "") && name == name.to_lowercase(),
        (_, "container") => is_dns_label(name) && !name.contains("--"),
        (_, "dnsZone") => {
            name.contains('.') && name.split('.').all(|label| is_usual(label, 1..=63))
        }
        (_, "dnsRecord") => name
            .split('.')
            .all(|label| consists_of(label, 1..=63, "_-*@")),
        _ => is_usual(name, 1..=80),
    };
    require(
        is_valid,
        "InvalidResourceName",
        format!("'{name}' is not a valid name for {}.", id.kind.name),
    )?;
    if !body.has("tags") {
        return Ok(());
    }
    let (most, longest_key) = match (id.kind.name, id.kind.place) {
        (_, Place::Nowhere) => (0, 0),
        (kinds::ACCOUNT, _) => (50, 128),
        (name, _) if name.contains("/privateDnsZones") => (15, 512),
        _ => (50, 512),
    };
    let tags = body
        .at("tags")
        .as_object()
        .filter(|tags| tags.len() <= most);
    require(
        tags.is_some(),
        "InvalidTag",
        format!("{} takes at most {most} tags.", id.kind.name),
    )?;
    tags.into_iter().flatten().try_for_each(|(key, value)| {
        require(
            key.len() <= longest_key && !key.contains(['<', '>', '%', '&', '\\', '?', '/']),
            "InvalidTagNameCharacters",
            key,
        )?;
        require(
            value
                .as_str()
                .is_some_and(|value| value.chars().count() <= 256),
            "InvalidTagValueLength",
            key,
        )
    })
}
