//! How a cluster is doing, with what is wrong first.

use keelwright_lifecycle::{BackupStatus, CertificateStatus, NodeStatus, Status};
use serde_json::Value;

use super::changes::{items, listed};
use super::ranges::{self, FEW, grouped, names};
use super::table::{Table, paragraphs};
use crate::output::{BAD, BOLD, joined, line};

/// `apply` is the command that would remove the drift.
pub(crate) fn text(status: &Status, apply: &str) -> String {
    let mut addons = Vec::from_iter(&status.addons);
    addons.sort_by_key(|it| it.ready);
    let addons = addons.into_iter().map(|it| {
        let state = if it.ready { "Ready" } else { "NotReady" };
        [&it.name, state, &it.version, &it.namespace].map(str::to_owned)
    });
    let outputs = status
        .outputs
        .iter()
        .flat_map(|(name, value)| rows(name, value));
    paragraphs(&[
        &problems(status),
        &nodes(status),
        &Table::new(["ADD-ON", "STATUS", "VERSION", "NAMESPACE"], addons),
        &Table::new(["OUTPUT", "VALUE"], outputs).wrapping(),
        &facts(status),
        &drift(status, apply),
    ])
}

/// What many nodes suffer from is said once.
fn problems(status: &Status) -> String {
    let nodes =
        std::collections::HashSet::<&str>::from_iter(status.nodes.iter().map(|it| &*it.name));
    let split = status.problems.iter().map(|problem| {
        let node = problem.split([' ', ':']).find(|word| nodes.contains(word));
        let around = node.and_then(|node| problem.split_once(node));
        (problem, node, around)
    });
    let mut lines = Vec::new();
    for group in grouped(split, |(_, _, around)| *around) {
        match group.first() {
            Some((_, _, Some((before, after)))) if group.len() > FEW => {
                lines.push(format!(
                    "{before}{}{after}",
                    names(group.iter().filter_map(|it| it.1))
                ));
            }
            _ => lines.extend(group.iter().map(|it| it.0.clone())),
        }
    }
    if lines.is_empty() {
        return String::new();
    }
    let lines: String = lines.iter().map(|it| line(2, it)).collect();
    format!("{BAD}PROBLEMS{BAD:#}\n{lines}")
}

fn nodes(status: &Status) -> Table<5> {
    let cells = |node: &&NodeStatus| {
        let state = match (node.ready, &node.version) {
            (true, _) => "Ready",
            (false, Some(_)) => "NotReady",
            (false, None) if status.api_down => "Unknown",
            (false, None) => "Absent",
        };
        [
            Some(state.to_owned()),
            node.version.clone(),
            node.os.clone(),
            node.kernel.clone(),
        ]
        .map(Option::unwrap_or_default)
    };
    let mut nodes = Vec::from_iter(&status.nodes);
    nodes.sort_by_key(|it| it.ready);
    let mut rows = Vec::new();
    for like in grouped(nodes, |it| {
        (
            it.name.trim_end_matches(|it: char| it.is_ascii_digit()),
            cells(it),
        )
    }) {
        for nodes in like.chunks(if like.len() > FEW { like.len() } else { 1 }) {
            let [state, version, os, kernel] = nodes.first().map(cells).unwrap_or_default();
            rows.push([
                names(nodes.iter().map(|it| &*it.name)),
                state,
                version,
                os,
                kernel,
            ]);
        }
    }
    Table::new(["NODE", "STATUS", "VERSION", "OS", "KERNEL"], rows)
}

fn facts(status: &Status) -> String {
    let pending = status
        .nodes
        .iter()
        .filter(|it| it.reboot_pending == Some(true));
    let first_to_expire = |authority: bool| {
        let own = status
            .certificates
            .iter()
            .filter(|it| it.name.ends_with(" authority") == authority);
        own.min_by_key(|it| it.days_left)
            .map(expiry)
            .unwrap_or_default()
    };
    let facts = [
        ("Awaiting a reboot", names(pending.map(|it| &*it.name))),
        (
            "Members of etcd",
            names(status.etcd_members.iter().map(String::as_str)),
        ),
        (
            "Newest backup",
            status.backup.as_ref().map(backup).unwrap_or_default(),
        ),
        ("First certificate to expire", first_to_expire(false)),
        ("First authority to expire", first_to_expire(true)),
    ];
    let known = facts.iter().filter(|(_, fact)| !fact.is_empty());
    known
        .map(|(label, fact)| line(0, format_args!("{BOLD}{label}:{BOLD:#} {fact}")))
        .collect()
}

fn expiry(certificate: &CertificateStatus) -> String {
    format!(
        "{:.10}, in {} days",
        certificate.expires, certificate.days_left
    )
}

fn drift(status: &Status, apply: &str) -> String {
    if status.matches_file {
        return "The cluster matches its file.\n".to_owned();
    }
    let items = items(&status.drift, &status.machines);
    if items.is_empty() {
        return String::new();
    }
    let summary = super::plan::tally(&items, |action, _| format!("to {action}"));
    format!(
        "{BOLD}Drift:{BOLD:#} {summary}.\n\n{}{BOLD}Next:{BOLD:#} {apply}\n",
        listed(&items)
    )
}

pub(crate) fn backup(backup: &BackupStatus) -> String {
    let age = humantime::format_duration(std::time::Duration::from_secs(backup.age_seconds));
    format!("{}, taken {age} ago", backup.name)
}

/// A mapping gets a row for each key.
fn rows(name: &str, value: &Value) -> Vec<[String; 2]> {
    let plain = |value: &Value| {
        value
            .as_str()
            .map_or_else(|| value.to_string(), str::to_owned)
    };
    let cell = match value {
        Value::Object(map) => {
            return map
                .iter()
                .flat_map(|(key, it)| rows(&format!("{name}.{key}"), it))
                .collect();
        }
        Value::Array(items) => {
            let addresses: Option<Vec<_>> =
                items.iter().map(|it| it.as_str()?.parse().ok()).collect();
            addresses.map_or_else(
                || joined(items.iter().map(plain)),
                |it| ranges::addresses(&it),
            )
        }
        other => plain(other),
    };
    vec![[name.to_owned(), cell]]
}
