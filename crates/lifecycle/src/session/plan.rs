//! Saying what would be done, and doing it.

use keelwright_model::Stage;
use keelwright_providers::{Kept, Price};
use serde::Serialize;

use super::{Backup, Session};
use crate::run::{Order, Run};
use crate::{Change, Error, Report, Result};

/// What a run is to achieve.
#[derive(Debug, Clone, Default)]
pub struct Intent(Order);

impl Intent {
    /// The cluster that the file describes.
    pub fn apply() -> Self {
        Self::default()
    }

    /// The same, with one node built anew under its name, address and volumes.
    pub fn replace(node: impl Into<String>) -> Self {
        Self(Order {
            replace: Some(node.into()),
            ..Order::default()
        })
    }

    /// The same, with the control plane rebuilt from a backup.
    pub fn restore(backup: Backup) -> Self {
        Self(Order {
            snapshot: Some(backup.into_snapshot()),
            ..Order::default()
        })
    }

    /// No cluster. Data volumes stay.
    pub fn destroy() -> Self {
        Self(Order {
            destroy: true,
            ..Order::default()
        })
    }

    /// Stops after a stage.
    #[must_use]
    pub fn until(self, until: Stage) -> Self {
        Self(Order { until, ..self.0 })
    }

    /// Sets whether data volumes that are no longer wanted are deleted.
    #[must_use]
    pub fn deleting_volumes(self, delete_volumes: bool) -> Self {
        Self(Order {
            delete_volumes,
            ..self.0
        })
    }
}

/// What a run would do.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Plan {
    /// The changes, in stage order.
    pub changes: Vec<Change>,
    /// What is no longer wanted but stays, and may still be billed.
    pub kept: Vec<Kept>,
    /// What the cluster will cost, where the provider's API says.
    pub price: Option<Price>,
    /// What could not be looked at, or needs attention.
    pub warnings: Vec<String>,
    /// The provider's warnings about the cluster file.
    #[serde(skip)]
    pub report: Report,
    #[serde(skip)]
    order: Order,
}

/// What a run did.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Outcome {
    /// The changes that were made, in stage order.
    pub changes: Vec<Change>,
    /// What is no longer wanted but stays, and may still be billed.
    pub kept: Vec<Kept>,
}

impl Session {
    /// Compares the cloud and the cluster with the intent. Writes nothing, anywhere.
    ///
    /// # Errors
    /// If they cannot be read, or the intent must be refused.
    pub async fn plan(&self, Intent(order): Intent) -> Result<Plan> {
        let run = self.look(&order).await?;
        Ok(Plan {
            changes: run.changes().to_vec(),
            kept: run.survey().kept().to_vec(),
            price: run.survey().price().cloned(),
            warnings: run.warnings().to_vec(),
            report: self.cx.project.report(run.survey().problems().to_vec()),
            order,
        })
    }

    /// Carries out a plan. If it fails or is killed, planning and executing again finishes the job.
    ///
    /// # Errors
    /// If someone else is changing the cluster, if more would now be disrupted than the plan says,
    /// or if a step fails.
    pub async fn execute(&self, plan: &Plan) -> Result<Outcome> {
        let _exclusive = self.exclude_others().await?;
        self.origin.ensure_unchanged(&self.cx)?;
        if plan.changes.is_empty() {
            if !plan.order.destroy || self.cx.project.store().has_secrets() {
                self.cx.begin_writing()?;
            }
            self.release_own_hold().await?;
            return Ok(Outcome {
                changes: Vec::new(),
                kept: plan.kept.clone(),
            });
        }
        self.cx.begin_writing()?;
        let kept = self
            .holding(async {
                // The cluster may have moved on while the operator read the plan.
                let run = self.look(&plan.order).await?;
                ensure_approved(run.changes(), &plan.changes)?;
                run.execute().await
            })
            .await?;
        let mut changes = self.cx.take_made();
        changes.sort_by_key(|change| change.stage);
        Ok(Outcome { changes, kept })
    }

    async fn look<'a>(&'a self, order: &'a Order) -> Result<Run<'a>> {
        let run = Run::plan(&self.cx, &self.engine, &*self.distribution, order).await?;
        self.origin.ensure_ours(&self.cx).await?;
        Ok(run)
    }
}

fn ensure_approved(now: &[Change], approved: &[Change]) -> Result<()> {
    let was_approved = |change: &Change| {
        approved.iter().any(|it| {
            it.is_disruptive()
                && (it.action, &it.kind, &it.name) == (change.action, &change.kind, &change.name)
        })
    };
    match now
        .iter()
        .find(|change| change.is_disruptive() && !was_approved(change))
    {
        Some(change) => Err(Error::refused(
            format!(
                "the cluster has changed since the plan was made, which did not say to {change}"
            ),
            "run the command again",
        )),
        None => Ok(()),
    }
}
