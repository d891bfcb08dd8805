//! Waiting for the tasks in which Proxmox does its work.

use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

use super::api::{Api, segment};
use super::failure::classify;
use super::site::Fields;
use crate::{ErrorClass, Result};

const SHORTEST_INTERVAL: Duration = Duration::from_millis(500);
const LONGEST_INTERVAL: Duration = Duration::from_secs(5);
const LINES_SHOWN: usize = 5;
const DEADLINE: Duration = Duration::from_secs(60 * 60);

#[derive(Deserialize)]
struct TaskStatus {
    status: String,
    exitstatus: Option<String>,
}

#[derive(Deserialize)]
struct Task {
    upid: String,
    id: Option<Value>,
}

impl Api {
    /// Waits until no task on `host` works on a VM that `is_ours` accepts, however they end.
    /// Says whether there was one.
    pub(super) async fn await_tasks(
        &self,
        host: &str,
        is_ours: impl Fn(u32) -> bool,
    ) -> Result<bool> {
        let path = format!("nodes/{}/tasks", segment(host));
        let tasks: Vec<Task> = self
            .get(&path, &[("source", "active"), ("limit", "1000")])
            .await?;
        let mut waited = false;
        for task in tasks {
            let vmid = task
                .id
                .as_ref()
                .and_then(super::site::number)
                .and_then(|id| u32::try_from(id).ok());
            // A console or a backup is a task too, and may stay open for hours.
            let changes_vm = task
                .upid
                .split(':')
                .nth(5)
                .is_some_and(|kind| kind.starts_with("qm") || kind == "resize");
            if changes_vm && vmid.is_some_and(&is_ours) {
                self.exit_status(&task.upid).await?;
                waited = true;
            }
        }
        Ok(waited)
    }

    /// Waits until a task has succeeded.
    pub(super) async fn finish(&self, upid: &str) -> Result<()> {
        match self.exit_status(upid).await? {
            status if status == "OK" || status.starts_with("WARNINGS") => Ok(()),
            failure => {
                let error = classify(&failure, ErrorClass::Uncertain).with_code(upid);
                // The failure is worth reporting without its log too.
                let log = self
                    .get::<Vec<Fields>>(&path_of(upid, "log"), &[("limit", "10000")])
                    .await;
                Err(match log_tail(&log.unwrap_or_default()) {
                    words if words.is_empty() => error,
                    words => error.about(&words),
                })
            }
        }
    }

    async fn exit_status(&self, upid: &str) -> Result<String> {
        let path = path_of(upid, "status");
        let what = format!("the task {upid}");
        let backoff = self
            .pace()
            .backoff(&what, SHORTEST_INTERVAL..=LONGEST_INTERVAL, DEADLINE);
        loop {
            backoff.pause(None).await?;
            let task: TaskStatus = self.get(&path, &[]).await?;
            if task.status == "stopped" {
                return Ok(task.exitstatus.unwrap_or_default());
            }
        }
    }
}

/// A task runs on the host that its id names, which for an upload is not the one asked.
fn path_of(upid: &str, rest: &str) -> String {
    let host = upid.split(':').nth(1).unwrap_or_default();
    format!("nodes/{}/tasks/{}/{rest}", segment(host), segment(upid))
}

/// The end of a log. A download's repeats its URL, in which a query may be a signature.
fn log_tail(log: &[Fields]) -> String {
    let lines = log.iter().map(|line| line.text("t"));
    let lines =
        lines.filter(|it| !it.trim().is_empty() && !it.starts_with("TASK ") && !it.contains("://"));
    let mut last: Vec<_> = lines
        .rev()
        .take(LINES_SHOWN)
        .map(|it| it.trim().replace(char::is_control, " "))
        .collect();
    last.reverse();
    last.join(" / ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_is_shown_without_its_urls() {
        let lines = [
            "downloading https://a.example/b?sig=secret to /b",
            "",
            "ERROR 403: Forbidden.",
            "TASK ERROR: exit code 8",
        ];
        let log = lines.map(|it| serde_json::from_value(serde_json::json!({"t": it})).unwrap());
        assert_eq!(log_tail(&log), "ERROR 403: Forbidden.");
    }
}
