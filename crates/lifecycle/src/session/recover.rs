//! Finding the lock: on disk, or again from the cloud.

use std::collections::BTreeSet;

use keelwright_netplan::Lock;
use keelwright_providers::{Provider, Trace};

use crate::nodes::Distribution;
use crate::project::{may_be_imported, stored};
use crate::reach::Context;
use crate::{Error, Project, Refusal, Result};

/// Where a session's lock came from.
pub(super) struct Origin {
    on_disk: Option<Lock>,
    rebuilt: bool,
    /// The machines that the lock knew to exist when it was read.
    pub(super) known: BTreeSet<String>,
}

pub(super) async fn lock(project: &Project, provider: &dyn Provider) -> Result<(Lock, Origin)> {
    let owns_machines = project.cluster().platform().owns_machines;
    let mut origin = Origin {
        on_disk: project.store().load_lock()?,
        rebuilt: false,
        known: BTreeSet::new(),
    };
    if let Some(lock) = project.unsaved_lock() {
        origin.known = lock.machines.keys().cloned().collect();
        return Ok((lock, origin));
    }
    if let Some(lock) = project.stored_lock()? {
        let seen = (lock.machines.iter()).filter(|(_, it)| !owns_machines || it.login.is_some());
        let names = seen
            .map(|(name, _)| name)
            .chain(lock.observed.machines.keys());
        origin.known = names.cloned().collect();
        return Ok((project.planned(Some(lock))?, origin));
    }
    let mut traces = provider.discover(project.cluster()).await?;
    traces.retain(|trace| !trace.machines.is_empty());
    let name = project.cluster().name().to_owned();
    let mut lock = match (traces.as_slice(), project.store().has_secrets()) {
        ([], false) => project.planned(None)?,
        // No cloud lists existing machines, so only they can tell whose the secrets are.
        ([], true) if !owns_machines => {
            origin.rebuilt = !may_be_imported(project.cluster());
            project.planned(None)?
        }
        ([], true) => {
            let cause = format!("though there are secrets, and no cluster named {name} runs there");
            return Err(not_rebuilt(cause, project.if_secrets_are_a_copy()));
        }
        ([trace], true) => {
            origin.rebuilt = true;
            rebuild(project, trace)?
        }
        ([trace], false) => {
            let id = trace.owner.id.clone();
            return Err(Refusal::NameTaken { name, id }.into());
        }
        (several, _) => {
            let cause = format!("and {} clusters named {name} run there", several.len());
            return Err(not_rebuilt(cause, "nothing else tells which is this one"));
        }
    };
    if origin.rebuilt {
        // Only the control planes can tell.
        lock.encryption = keelwright_netplan::Encryption::Off;
    }
    origin.known = lock.machines.keys().cloned().collect();
    Ok((lock, origin))
}

fn not_rebuilt(cause: impl Into<String>, otherwise: impl Into<String>) -> Error {
    let (cause, otherwise) = (cause.into(), otherwise.into());
    Refusal::LockNotRebuilt { cause, otherwise }.into()
}

/// Plans afresh under the old id, which is right only if every machine is then where it runs.
fn rebuild(project: &Project, trace: &Trace) -> Result<Lock> {
    let id = trace
        .owner
        .id
        .parse()
        .map_err(stored(&project.store().lock_path()))?;
    let mut lock = project.planned(Some(Lock::new(id)))?;
    for (name, found) in &trace.machines {
        let planned = if *name == project.cluster().bastion_name() {
            lock.addresses.bastion()
        } else {
            lock.addresses.node(name)
        };
        if planned.is_empty()
            || !(found.addresses.is_empty()
                || planned
                    .iter()
                    .any(|address| found.addresses.contains(address)))
        {
            return Err(not_rebuilt(
                format!(
                    "and the cluster file alone does not give {name} the address it runs at ({:?})",
                    found.addresses
                ),
                "or list the node in the cluster file with that address and its pool's `subnet` pinned",
            ));
        }
        if let (Some(machine), Some(location)) = (lock.machines.get_mut(name), &found.location) {
            machine.location = Some(location.clone());
        }
    }
    Ok(lock)
}

impl Origin {
    /// Whether the lock's id was drawn by this session.
    pub(super) fn is_new(&self) -> bool {
        self.on_disk.is_none() && !self.rebuilt
    }

    /// A run that ended while this one was planning has made this session's lock stale.
    pub(super) fn ensure_unchanged(&self, cx: &Context) -> Result<()> {
        let now = cx.project.store().load_lock()?;
        if now == self.on_disk || now.as_ref() == Some(&*cx.lock()) {
            return Ok(());
        }
        Err(Refusal::Overtaken { what: "lock" }.into())
    }

    /// A name is no proof of ownership: a rebuilt lock counts once a control plane knows our secrets.
    pub(super) async fn ensure_ours(
        &self,
        cx: &Context,
        distribution: &dyn Distribution,
    ) -> Result<()> {
        if !self.rebuilt || cx.lock().founded {
            return Ok(());
        }
        for node in cx.control_planes() {
            let knows_us = match distribution.control() {
                Some(control) => control.inspect(cx, &node).await.is_ok_and(|it| it.joined),
                None => crate::kube::Api::of(cx, &node).await.is_ok(),
            };
            if knows_us {
                return cx.note_founded();
            }
        }
        let cause = "and no control plane of the cluster of this name answers to these secrets";
        Err(not_rebuilt(cause, cx.project.if_secrets_are_a_copy()))
    }
}
