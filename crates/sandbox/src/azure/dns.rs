//! Public and private DNS zones, their records and their links.

use std::net::IpAddr;

use serde_json::{Value, json};

use super::error::{Result, ensure, require};
use super::id::{Id, is_within, last_segment, top_level};
use super::write::Write;
use super::{Tenant, kinds};
use crate::json::Document;
use crate::machines::World;

/// Each record type with its field in a public zone, and in a private one.
const FIELDS: [(&str, &str, &str); 5] = [
    ("A", "ARecords", "aRecords"),
    ("AAAA", "AAAARecords", "aaaaRecords"),
    ("CNAME", "CNAMERecord", "cnameRecord"),
    ("SRV", "SRVRecords", "srvRecords"),
    ("TXT", "TXTRecords", "txtRecords"),
];

fn is_private(document: &Value) -> bool {
    document.text("type").contains("/privateDnsZones")
}

fn data(record: &Value) -> &Value {
    let fields = FIELDS
        .iter()
        .find(|(kind, ..)| *kind == last_segment(record.text("type")));
    fields.map_or(&Value::Null, |(_, public, private)| {
        record
            .at("properties")
            .at(if is_private(record) { private } else { public })
    })
}

fn addresses(record: &Value) -> impl Iterator<Item = Option<IpAddr>> {
    let entries = data(record).as_array().into_iter().flatten();
    entries
        .filter_map(|entry| entry.get("ipv4Address").or(entry.get("ipv6Address")))
        .map(|address| address.as_str()?.parse().ok())
}

/// A private zone drops tags with a space or a colon in their key, and does not say so.
pub(super) fn prepare_zone(_: &mut Tenant, write: &mut Write<'_, '_>) -> Result<()> {
    let body = &mut write.entry.body;
    if is_private(body)
        && let Some(Value::Object(tags)) = body.get_mut("tags")
    {
        tags.retain(|key, _| !key.contains([' ', ':']));
    }
    Ok(())
}

pub(super) fn prepare_link(tenant: &mut Tenant, write: &mut Write<'_, '_>) -> Result<()> {
    let body = &mut write.entry.body;
    require(
        body.at("properties/registrationEnabled").is_boolean(),
        "BadRequest",
        "registrationEnabled is required.",
    )?;
    let zone = top_level(&write.id.key());
    let is_rival = |link: &Value| {
        is_within(&link.text("id").to_lowercase(), &zone)
            && link.is(
                "properties/virtualNetwork/id",
                body.text("properties/virtualNetwork/id"),
            )
            && !link.is("id", &write.id.text)
    };
    ensure(
        !tenant.all(kinds::LINK).any(|link| is_rival(&link.body)),
        "Conflict",
        "The zone is already linked to that network.",
    )?;
    body.set("properties/virtualNetworkLinkState", "Completed");
    Ok(())
}

pub(super) fn prepare_record(tenant: &mut Tenant, write: &mut Write<'_, '_>) -> Result<()> {
    let (zone, record) = (top_level(&write.id.key()), &mut write.entry.body);
    let ttl = if is_private(record) {
        "properties/ttl"
    } else {
        "properties/TTL"
    };
    require(
        record.number(ttl).is_some(),
        "BadRequest",
        format!("The record set has no {ttl}."),
    )?;
    require(
        !data(record).is_null(),
        "BadRequest",
        "The record set has no records of its own type.",
    )?;
    let is_ipv6 = record.text("type").ends_with("/AAAA");
    let are_valid = addresses(record)
        .all(|address| address.is_some_and(|address| address.is_ipv6() == is_ipv6));
    require(
        are_valid,
        "BadRequest",
        "The record set has an invalid address.",
    )?;

    let is_alias = |record: &Value| record.text("type").ends_with("/CNAME");
    let clashes = tenant
        .records(&zone)
        .any(|other| other.is("name", record.text("name")) && is_alias(other) != is_alias(record));
    ensure(
        !clashes,
        "Conflict",
        "A CNAME record set cannot share its name with another record set.",
    )?;
    let name = format!("{}.{}.", record.text("name"), last_segment(&zone));
    record.set("properties/fqdn", name.trim_start_matches("@."));
    Ok(())
}

impl Tenant {
    fn records(&self, scope: &str) -> impl Iterator<Item = &Value> {
        let records = self
            .entries
            .tagged(&super::store::Tag::Record)
            .map(|entry| &entry.body);
        records.filter(move |record| is_within(&record.text("id").to_lowercase(), scope))
    }

    /// A zone's record sets, with the SOA that every zone has.
    pub(super) fn record_sets(&self, zone: &Id) -> Vec<Value> {
        let authority = json!({"id": format!("{}/SOA/@", zone.text), "name": "@", "type": format!("{}/SOA", zone.kind.name), "properties": {}});
        self.records(&zone.key())
            .cloned()
            .chain([authority])
            .collect()
    }

    /// Adds the names of public addresses and of records.
    pub(super) fn add_names(&self, world: &mut World) {
        let name =
            |document: &Value, path| document.text(path).trim_end_matches('.').to_lowercase();
        for address in self
            .all(kinds::ADDRESS)
            .map(|entry| &entry.body)
            .filter(|address| address.has("properties/dnsSettings/fqdn"))
        {
            let known = world
                .names
                .entry(name(address, "properties/dnsSettings/fqdn"))
                .or_default();
            known.extend(address.text("properties/ipAddress").parse::<IpAddr>());
        }
        for record in self.records("") {
            world
                .names
                .entry(name(record, "properties/fqdn"))
                .or_default()
                .extend(addresses(record).flatten());
        }
        for alias in self.records("").filter(|record| data(record).has("cname")) {
            let target = world
                .names
                .get(&name(data(alias), "cname"))
                .cloned()
                .unwrap_or_default();
            world
                .names
                .entry(name(alias, "properties/fqdn"))
                .or_default()
                .extend(target);
        }
    }
}
