//! Network security groups.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::ops::RangeInclusive;

use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use serde_json::{Value, json};

use super::Tenant;
use super::error::{ArmError, Result, require};
use super::write::Write;
use crate::json::Document;
use crate::machines::FirewallRule;

const RULES: &str = "properties/securityRules";
const MOST_RULES: usize = 1000;
const TAGS: [&str; 4] = ["*", "Internet", "VirtualNetwork", "AzureLoadBalancer"];

/// Fields that come in a singular and a plural form.
const SOURCES: [&str; 2] = ["sourceAddressPrefix", "sourceAddressPrefixes"];
const DESTINATIONS: [&str; 2] = ["destinationAddressPrefix", "destinationAddressPrefixes"];
const SOURCE_PORTS: [&str; 2] = ["sourcePortRange", "sourcePortRanges"];
const PORTS: [&str; 2] = ["destinationPortRange", "destinationPortRanges"];

fn values<'a>(rule: &'a Value, [one, many]: [&str; 2]) -> impl Iterator<Item = &'a str> {
    rule.items(many)
        .iter()
        .chain([rule.at(one)])
        .filter_map(Value::as_str)
}

fn range(text: &str) -> Option<IpNet> {
    text.parse()
        .ok()
        .or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from))
}

fn ports(text: &str) -> Option<RangeInclusive<u16>> {
    let (first, last) = if text == "*" {
        ("0", "65535")
    } else {
        text.split_once('-').unwrap_or((text, text))
    };
    Some(first.parse().ok()?..=last.parse().ok()?).filter(|ports| !ports.is_empty())
}

fn check(rule: &Value) -> Result<()> {
    let is_priority = rule
        .number("priority")
        .is_some_and(|priority| (100..=4096).contains(&priority));
    require(
        is_priority,
        "SecurityRuleInvalidPriority",
        "A rule's priority must be from 100 to 4096.",
    )?;
    require(
        rule.text("description").chars().count() <= 140,
        "SecurityRuleDescriptionTooLong",
        "At most 140 characters are allowed.",
    )?;
    require(
        ["access", "direction", "protocol"]
            .iter()
            .all(|key| rule.has(key)),
        "SecurityRuleParametersMissing",
        "A rule lacks a required field.",
    )?;
    for [one, many] in [SOURCES, DESTINATIONS, SOURCE_PORTS, PORTS] {
        require(
            rule.has(one) == rule.items(many).is_empty(),
            "SecurityRuleParametersMissing",
            format!("Give {one} or {many}, not both."),
        )?;
        let has_tag = rule
            .items(many)
            .iter()
            .any(|value| TAGS.iter().any(|tag| value == tag));
        require(
            !has_tag,
            "SecurityRuleParameterContainsUnsupportedValue",
            format!("{many} takes neither '*' nor tags."),
        )?;
    }
    let mut port_ranges = values(rule, PORTS).chain(values(rule, SOURCE_PORTS));
    require(
        port_ranges.all(|text| ports(text).is_some()),
        "SecurityRuleInvalidPortRange",
        "A rule has an invalid port range.",
    )?;
    for field in [SOURCES, DESTINATIONS] {
        let mut ranges: Vec<_> = values(rule, field).filter_map(range).collect();
        ranges.sort();
        require(
            ranges
                .windows(2)
                .all(|pair| !matches!(pair, [a, b] if a.contains(b))),
            "OverlappingSubnetsNotPermittedInSecurityRule",
            format!("{} has overlapping subnets.", field[0]),
        )?;
    }
    let families = values(rule, SOURCES)
        .chain(values(rule, DESTINATIONS))
        .filter(|text| !TAGS.contains(text))
        .map(|text| {
            range(text)
                .map(|range| range.addr().is_ipv4())
                .ok_or_else(|| ArmError::bad("SecurityRuleInvalidAddressPrefix", text))
        });
    let families: BTreeSet<_> = families.collect::<Result<_>>()?;
    require(
        families.len() <= 1,
        "ResourceCannotContainAddressPrefixesFromDifferentAddressFamilies",
        "A rule mixes IPv4 and IPv6.",
    )
}

pub(super) fn prepare(_: &mut Tenant, write: &mut Write<'_, '_>) -> Result<()> {
    write.entry.body.unset("properties/defaultSecurityRules");
    let rules = write.entry.body.items_mut(RULES);
    require(
        rules.len() <= MOST_RULES,
        "SecurityRuleCountLimitReached",
        "A group takes at most 1000 rules.",
    )?;
    let mut priorities = BTreeSet::new();
    for rule in rules.iter_mut().map(|rule| rule.slot("properties")) {
        check(rule)?;
        let is_first = priorities.insert((
            rule.text("direction").to_lowercase(),
            rule.number("priority"),
        ));
        require(
            is_first,
            "SecurityRuleConflict",
            "Rules cannot have the same priority and direction.",
        )?;
        for [_, many] in [SOURCES, DESTINATIONS, SOURCE_PORTS, PORTS] {
            rule.set_default(many, json!([]));
        }
    }
    Ok(())
}

/// What a group lets in over TCP from the internet, for a machine with these private addresses.
pub(super) fn openings(group: &Value, addresses: &[IpAddr]) -> Vec<FirewallRule> {
    let is_here = |text: &str| {
        text == "*"
            || text == "VirtualNetwork"
            || range(text)
                .is_some_and(|range| addresses.iter().any(|address| range.contains(address)))
    };
    let mut rules: Vec<_> = group
        .items(RULES)
        .iter()
        .map(|rule| rule.at("properties"))
        .collect();
    rules.retain(|rule| {
        rule.is("direction", "Inbound")
            && (rule.is("protocol", "Tcp") || rule.is("protocol", "*"))
            && values(rule, DESTINATIONS).any(is_here)
    });
    rules.sort_by_key(|rule| rule.number("priority"));

    let everyone = [IpNet::from(Ipv4Net::default()), Ipv6Net::default().into()];
    let (mut open, mut closed) = (Vec::new(), Vec::<RangeInclusive<u16>>::new());
    for rule in rules {
        let is_for_all = values(rule, SOURCES).any(|text| text == "*" || text == "Internet");
        let sources: Vec<_> = if is_for_all {
            everyone.to_vec()
        } else {
            values(rule, SOURCES).filter_map(range).collect()
        };
        for ports in values(rule, PORTS).filter_map(ports) {
            let is_closed = closed
                .iter()
                .any(|closed| closed.contains(ports.start()) && closed.contains(ports.end()));
            match rule.is("access", "Allow") {
                true if !is_closed && !sources.is_empty() => open.push(FirewallRule {
                    ports,
                    sources: sources.clone(),
                }),
                false if is_for_all => closed.push(ports),
                _ => {}
            }
        }
    }
    open
}
