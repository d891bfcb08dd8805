//! How a cluster is doing.

use keelwright_lifecycle::Status;
use serde_json::Value;

use super::plan::Changes;
use super::table::{Table, paragraphs};
use crate::output::{counted, joined};

pub(crate) fn text(status: &Status) -> String {
    let nodes = status.nodes.iter().map(|node| {
        let state = match (node.ready, &node.version) {
            (true, _) => "Ready",
            (false, Some(_)) => "NotReady",
            (false, None) if status.api_down => "Unknown",
            (false, None) => "Absent",
        };
        let etcd = if status.etcd_members.contains(&node.name) {
            "member"
        } else {
            ""
        };
        [
            node.name.clone(),
            state.into(),
            node.version.clone().unwrap_or_default(),
            etcd.into(),
            node.os.clone().unwrap_or_default(),
            node.kernel.clone().unwrap_or_default(),
            if node.reboot_pending == Some(true) {
                "pending"
            } else {
                ""
            }
            .into(),
        ]
    });
    let is_node = |member: &&String| status.nodes.iter().any(|node| node.name == **member);
    let strays = status.etcd_members.iter().filter(|member| !is_node(member));
    let strays = strays.map(|name| {
        [
            name.clone(),
            "Absent".into(),
            String::new(),
            "member".into(),
            String::new(),
            String::new(),
            String::new(),
        ]
    });
    let outputs = status
        .outputs
        .iter()
        .map(|(name, value)| [name.clone(), plain(value)]);
    let certificates = status.certificates.iter();
    let certificates = certificates.map(|it| {
        [
            it.name.clone(),
            it.expires.clone(),
            it.days_left.to_string(),
        ]
    });
    let drift = match status.drift.len() {
        0 if status.warnings.is_empty() => "The cluster matches its file.\n".to_owned(),
        0 => String::new(),
        count => format!(
            "`apply` would make {}:\n{}",
            counted(count, "change"),
            Changes(&status.drift)
        ),
    };
    paragraphs(&[
        &Table::new(
            [
                "NODE", "STATUS", "VERSION", "ETCD", "OS", "KERNEL", "REBOOT",
            ],
            nodes.chain(strays),
        ),
        &Table::new(["OUTPUT", "VALUE"], outputs),
        &Table::new(["CERTIFICATE", "EXPIRES", "DAYS LEFT"], certificates),
        &status
            .backup
            .as_ref()
            .map(|it| format!("The newest backup is {}.\n", backup(it)))
            .unwrap_or_default(),
        &drift,
    ])
}

pub(crate) fn backup(backup: &keelwright_lifecycle::BackupStatus) -> String {
    let age = humantime::format_duration(std::time::Duration::from_secs(backup.age_seconds));
    format!("{}, taken {age} ago", backup.name)
}

fn plain(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => joined(items.iter().map(plain)),
        other => other.to_string(),
    }
}
