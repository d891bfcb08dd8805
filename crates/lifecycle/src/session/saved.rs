//! A plan that is kept in a file, reviewed, and carried out later.

use std::path::Path;

use keelwright_netplan::ClusterId;
use keelwright_planner::{self as planner, Goal};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{Intent, Plan, Session};
use crate::project::disk::{self, Visibility};
use crate::project::stored;
use crate::{Change, Error, Refusal, Result, Step};

const FORMAT: u32 = 1;

/// What [`Session::plan_saved`] needs to make sure that a plan still holds. It has no secret.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SavedPlan {
    format: u32,
    cluster: ClusterId,
    /// A digest of the cluster file, the files that it names, its secret values and the address plan.
    inputs: String,
    intent: planner::Intent,
    changes: Vec<Change>,
    steps: Vec<Step>,
    /// It was made without the cluster's secrets, and so shows only what follows from the cloud.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    partial: bool,
}

impl SavedPlan {
    /// Reads what [`write`](Self::write) wrote.
    ///
    /// # Errors
    /// If the file cannot be read, or is not a plan that this release has saved.
    pub fn read(path: &Path) -> Result<Self> {
        let bytes = std::fs::read(path).map_err(disk::failed("read", path))?;
        let saved = serde_json::from_slice::<Self>(&bytes).ok();
        let saved = saved.filter(|it| it.format == FORMAT && it.intent.goal == Goal::Apply);
        saved.ok_or_else(|| {
            Refusal::NotAPlan {
                path: path.to_owned(),
            }
            .into()
        })
    }

    /// Writes it as JSON, in place of an earlier plan but of no other file.
    ///
    /// # Errors
    /// If the file cannot be written, or holds something else.
    pub fn write(&self, path: &Path) -> Result<()> {
        if path.metadata().is_ok_and(|file| file.len() > 0) {
            Self::read(path)?;
        }
        let bytes = serde_json::to_vec_pretty(self).map_err(stored(path))?;
        disk::replace(path, &bytes, Visibility::Anyone)
    }
}

impl Session {
    /// The plan of an `apply`, in the form in which it can be kept.
    ///
    /// # Errors
    /// If the address plan cannot be written out.
    pub fn save(&self, plan: &Plan) -> Result<SavedPlan> {
        Ok(SavedPlan {
            format: FORMAT,
            cluster: self.cx.lock().id,
            inputs: self.inputs(!plan.unseen.is_empty())?,
            partial: !plan.unseen.is_empty(),
            intent: plan.intent.aim.clone(),
            changes: plan.changes.clone(),
            steps: plan.steps.clone(),
        })
    }

    /// Plans afresh, and returns that plan only if it is exactly the saved one. Where that had
    /// [`unseen`](Plan::unseen) parts, it may have more steps, but none that disrupts or that makes
    /// something in the cloud.
    ///
    /// # Errors
    /// If the cluster file or the cluster has changed since, and as [`plan`](Self::plan).
    pub async fn plan_saved(&self, saved: &SavedPlan) -> Result<Plan> {
        let stale = |what: String| Err(Refusal::StalePlan { what }.into());
        // A first plan wrote no lock, and some names are made from the id that it drew.
        if self.origin.is_new() {
            self.cx.update_lock(|lock| lock.id = saved.cluster)?;
        }
        if saved.cluster != self.cx.lock().id {
            return stale("it is another cluster's".to_owned());
        }
        self.cx.project.ensure_secret_values()?;
        if saved.inputs != self.inputs(saved.partial)? {
            return stale("the cluster file, a file that it names, a secret value, the addresses or the use of --sandbox has changed".to_owned());
        }
        let aim = saved.intent.clone();
        let plan = self
            .plan(Intent {
                aim,
                ..Intent::default()
            })
            .await?;
        if saved.partial {
            let in_cloud = plan.world().cloud.iter().map(|it| &it.change);
            let mut unshown =
                in_cloud.filter(|it| !saved.changes.iter().any(|shown| shown.is_like(it)));
            let unshown = unshown.find(|it| plan.changes.iter().any(|own| own.is_like(it)));
            let unapproved =
                (plan.steps.iter()).find(|it| it.disruptive && !saved.steps.contains(it));
            return match unapproved
                .map(Step::to_string)
                .or(unshown.map(Change::to_string))
            {
                Some(step) => stale(format!(
                    "it was made without the cluster's secrets, and lacks `{step}`"
                )),
                None => Ok(plan),
            };
        }
        let missing =
            |from: &[Step], other: &[Step]| from.iter().find(|it| !other.contains(it)).cloned();
        if (&plan.steps, &plan.changes) == (&saved.steps, &saved.changes) {
            return Ok(plan);
        }
        stale(
            match (
                missing(&plan.steps, &saved.steps),
                missing(&saved.steps, &plan.steps),
            ) {
                (Some(step), _) => format!("the cluster has changed, and now needs `{step}`"),
                (_, Some(step)) => format!("the cluster has changed, and no longer needs `{step}`"),
                (None, None) => "the cluster has changed, and differs in other ways now".to_owned(),
            },
        )
    }

    fn inputs(&self, partial: bool) -> Result<String> {
        let (project, lock) = (&self.cx.project, self.cx.lock());
        let named = project.cluster().attachments();
        let named = named
            .iter()
            .flat_map(|file| project.attachments().files_at(&file.path))
            .map(|path| project.attachments().get(path));
        // Before a first run there is no key under which a digest of them could be kept.
        let mut values = Vec::new();
        if !partial && project.store().has_secrets() {
            for value in project.secret_values().values() {
                values.push(self.cx.secrets()?.keyed_digest(value.expose()));
            }
        }
        let is_rehearsal = (project.store().lock_path()).starts_with(project.rehearsal_folder());
        let inputs = (
            project.warnings().source().value().ok(),
            Vec::from_iter(named),
            values,
            &lock.addresses,
            is_rehearsal,
        );
        let bytes = serde_json::to_vec(&inputs).map_err(|it| Error::unexpected("a plan", it))?;
        Ok(hex::encode(Sha256::digest(bytes)))
    }
}
