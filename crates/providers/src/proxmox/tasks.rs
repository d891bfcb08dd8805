//! Waiting for the tasks in which Proxmox does its work.

use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

use super::api::{Api, segment};
use super::failure::classify;
use crate::{ErrorClass, Result};

const SHORTEST_INTERVAL: Duration = Duration::from_millis(500);
const LONGEST_INTERVAL: Duration = Duration::from_secs(5);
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
            failure => Err(classify(&failure, ErrorClass::Uncertain).with_code(upid)),
        }
    }

    async fn exit_status(&self, upid: &str) -> Result<String> {
        // It runs on the host that its id names, which for an upload is not the one asked.
        let host = upid.split(':').nth(1).unwrap_or_default();
        let path = format!("nodes/{}/tasks/{}/status", segment(host), segment(upid));
        let what = format!("the task {upid}");
        let patience = self
            .pace()
            .patience(&what, SHORTEST_INTERVAL..=LONGEST_INTERVAL, DEADLINE);
        loop {
            patience.pause(None).await?;
            let task: TaskStatus = self.get(&path, &[]).await?;
            if task.status == "stopped" {
                return Ok(task.exitstatus.unwrap_or_default());
            }
        }
    }
}
