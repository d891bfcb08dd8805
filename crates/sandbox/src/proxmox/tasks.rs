//! Tasks: work that a 200 has only started.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::error::{Failure, Result};
use super::params::Type::{Flag, OneOf, Text};
use super::params::{NUMBER, Params};
use super::storage::Volume;
use super::{Call, Datacenter, TOKEN_ID, Tag};
use crate::clock::Time;
use crate::table::Row;

/// How long a task waits for a storage's lock, and how long one allocation holds it at most.
const LOCK_WAIT: Duration = Duration::from_secs(10);
const LOCK_HOLD: Duration = Duration::from_secs(4);
const DEFAULT_LIMIT: usize = 50;

/// What a task does when it ends.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Work {
    Nothing,
    Create(u32, Params),
    Clone(u32, Params),
    Configure(u32, Params),
    Resize(u32, Params),
    Start(u32),
    Stop(u32),
    Reboot(u32),
    Template(u32),
    Destroy(u32, Params),
    Download(Box<Volume>, Params),
    Store(Box<Volume>),
    Delete(u64),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Task {
    upid: String,
    node: String,
    kind: String,
    subject: String,
    started: Time,
    due: Time,
    /// Gone once the task has ended.
    work: Option<Work>,
    /// Known from the start for a task that is bound to fail.
    failure: Option<String>,
}

impl Row for Task {
    type Tag = Tag;

    fn tags(&self) -> Vec<Tag> {
        let due = self.work.iter().map(|_| Tag::Due(self.due));
        due.chain([Tag::Upid(self.upid.clone())]).collect()
    }
}

/// A task that is about to start.
pub(super) struct Job<'a> {
    pub(super) kind: &'a str,
    pub(super) subject: String,
    pub(super) work: Work,
    /// The storages on which it allocates disks.
    pub(super) allocates_on: Vec<String>,
    pub(super) failure: Option<String>,
}

impl<'a> Job<'a> {
    pub(super) fn new(kind: &'a str, subject: impl ToString, work: Work) -> Self {
        Self {
            kind,
            subject: subject.to_string(),
            work,
            allocates_on: Vec::new(),
            failure: None,
        }
    }
}

impl Task {
    fn outcome(&self) -> Option<&str> {
        self.work
            .is_none()
            .then(|| self.failure.as_deref().unwrap_or("OK"))
    }

    fn view(&self, extra: Value) -> Value {
        let mut view = json!({
            "upid": self.upid, "node": self.node, "type": self.kind, "id": self.subject, "user": TOKEN_ID,
            "starttime": self.started.unix(), "pid": 1, "pstart": 1,
        });
        crate::json::merge(&mut view, extra);
        view
    }

    fn row(&self) -> Value {
        self.view(self.outcome().map_or(
            json!({"status": "RUNNING"}),
            |outcome| json!({"status": outcome, "endtime": self.due.unix()}),
        ))
    }
}

impl Datacenter {
    /// Starts a task on `node` and gives its UPID.
    pub(super) fn start(&mut self, call: &mut Call<'_, '_>, node: &str, mut job: Job<'_>) -> Value {
        let context = &mut *call.context;
        let mut begins = context.now;
        for storage in &job.allocates_on {
            let holder = if self
                .storages
                .get(storage)
                .is_some_and(|storage| storage.shared)
            {
                ""
            } else {
                node
            };
            let free_at = self
                .storage_locks
                .entry(format!("{holder}/{storage}"))
                .or_default();
            let wait = free_at.since(context.now);
            if wait > context.real(LOCK_WAIT) {
                job.failure = Some(format!(
                    "can't lock file '/var/lock/pve-manager/pve-storage-{storage}' - got timeout"
                ));
            } else {
                begins = begins.max(context.now + wait);
                *free_at = begins + context.delay.min(context.real(LOCK_HOLD));
            }
        }
        if context.faults.will_fail(job.kind) {
            job.failure =
                Some("can't lock file '/var/lock/pve-manager/pve-task' - got timeout".to_owned());
        }
        let Job {
            kind,
            subject,
            work,
            failure,
            ..
        } = job;
        let pid = self.tasks.len() + 1000;
        let upid = format!(
            "UPID:{node}:{pid:08X}:{pid:08X}:{:08X}:{kind}:{subject}:{TOKEN_ID}:",
            context.now.unix()
        );
        self.tasks.push(Task {
            upid: upid.clone(),
            node: node.to_owned(),
            kind: kind.to_owned(),
            subject,
            started: context.now,
            due: begins + context.delay,
            work: Some(work),
            failure,
        });
        upid.into()
    }

    pub(super) fn finish_tasks(&mut self, now: Time) -> bool {
        let due = self
            .tasks
            .keys_between(&Tag::Due(Time::default()), &Tag::Due(now));
        for place in &due {
            let task = self.tasks.get_mut(place);
            let Some((work, failure)) =
                task.and_then(|it| Some((it.work.take()?, it.failure.take())))
            else {
                continue;
            };
            let failure = failure.or_else(|| {
                let outcome = self.atomically(|datacenter| datacenter.perform(&work, now));
                outcome.err().map(|failure| failure.message)
            });
            if let (Some(_), Work::Create(vmid, _) | Work::Clone(vmid, _)) = (&failure, work) {
                self.vms.remove(&vmid);
            }
            if let Some(task) = self.tasks.get_mut(place) {
                task.failure = failure;
            }
        }
        !due.is_empty()
    }

    /// Leaves VMs and volumes as they were if `change` fails.
    pub(super) fn atomically(
        &mut self,
        change: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        self.vms.begin();
        self.volumes.begin();
        let outcome = change(self);
        self.vms.end(outcome.is_ok());
        self.volumes.end(outcome.is_ok());
        outcome
    }

    fn perform(&mut self, work: &Work, now: Time) -> Result<()> {
        match work {
            Work::Nothing => Ok(()),
            Work::Create(vmid, params) => self.finish_create(*vmid, params, now),
            Work::Clone(vmid, params) => self.finish_clone(*vmid, params, now),
            Work::Configure(vmid, params) => self.configure(*vmid, params),
            Work::Resize(vmid, params) => self.resize(*vmid, params),
            Work::Start(vmid) => self.boot(*vmid),
            Work::Stop(vmid) => self.halt(*vmid),
            Work::Reboot(vmid) => self.reboot(*vmid),
            Work::Template(vmid) => self
                .vm_mut(*vmid)
                .map(|vm| drop(vm.config.insert("template".into(), "1".into()))),
            Work::Destroy(vmid, params) => {
                self.backed_up
                    .retain(|it| it != vmid || !params.flag("purge"));
                self.destroy(*vmid, params.flag("destroy-unreferenced-disks"))
            }
            Work::Download(volume, params) => self.finish_download(volume, params),
            Work::Store(volume) => {
                self.store(Volume::clone(volume));
                Ok(())
            }
            Work::Delete(uid) => {
                let found = self.volumes.iter().find(|(_, volume)| volume.uid == *uid);
                if let Some(place) = found.map(|(place, _)| *place) {
                    self.volumes.remove(&place);
                }
                Ok(())
            }
        }
    }

    fn task(&self, node: &str, upid: &str) -> Result<&Task> {
        let task = self
            .tasks
            .tagged(&Tag::Upid(upid.to_owned()))
            .find(|task| task.node == node);
        task.ok_or_else(|| Failure::parameter("upid", "no such task"))
    }

    pub(super) fn task_status(&self, node: &str, upid: &str) -> Result<Value> {
        let task = self.task(node, upid)?;
        Ok(task.view(task.outcome().map_or(
            json!({"status": "running"}),
            |outcome| json!({"status": "stopped", "exitstatus": outcome}),
        )))
    }

    pub(super) fn task_log(&self, node: &str, upid: &str) -> Result<Value> {
        let task = self.task(node, upid)?;
        let last = match task.outcome() {
            None => "no content".to_owned(),
            Some("OK") => "TASK OK".to_owned(),
            Some(failure) => format!("TASK ERROR: {failure}"),
        };
        // Only the log has QEMU's own words.
        let cause = last
            .contains("QEMU exited")
            .then(|| "kvm: cannot set up guest memory 'pc.ram': Cannot allocate memory".to_owned());
        Ok(cause
            .into_iter()
            .chain([last])
            .zip(1..)
            .map(|(line, number)| json!({"n": number, "t": line}))
            .collect())
    }

    pub(super) fn list_tasks(&self, node: &str, params: &Params) -> Result<Value> {
        params.verify(&[&[
            ("errors", Flag),
            ("limit since start until vmid", NUMBER),
            ("source", OneOf("archive active all")),
            ("statusfilter typefilter userfilter", Text),
        ]])?;
        let source = params.get("source").unwrap_or("archive");
        let is_asked = |task: &&Task| {
            task.node == node
                && (source == "all" || (source == "active") == task.work.is_some())
                && params.get("vmid").is_none_or(|vmid| vmid == task.subject)
                && params
                    .get("typefilter")
                    .is_none_or(|kind| kind == task.kind)
                && params
                    .optional("since")
                    .is_none_or(|since: u64| task.started.unix() >= since)
                && (!params.flag("errors") || task.failure.is_some())
        };
        let tasks = self
            .tasks
            .values()
            .rev()
            .filter(is_asked)
            .skip(params.optional("start").unwrap_or(0));
        Ok(tasks
            .take(params.optional("limit").unwrap_or(DEFAULT_LIMIT))
            .map(Task::row)
            .collect())
    }

    pub(super) fn all_tasks(&self) -> Value {
        self.tasks.values().rev().map(Task::row).collect()
    }
}
