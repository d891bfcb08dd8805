//! Saying what would be done, and doing it.

use keelwright_model::Stage;
use keelwright_providers::{Action, Kept, Price};
use serde::Serialize;

use super::Session;
use crate::run::Run;
use crate::{Change, Error, Intent, Report, Result};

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
    intent: Intent,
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
    pub async fn plan(&self, intent: Intent) -> Result<Plan> {
        // Both end by forgetting what no list shows, and a killed run may have only just made it.
        if intent.destroy || !self.cx.lock().addresses.as_plan().retired().is_empty() {
            self.engine.let_lists_catch_up().await?;
        }
        let run = self.look(&intent).await?;
        Ok(Plan {
            changes: run.changes().to_vec(),
            kept: run.survey().kept().to_vec(),
            price: run.survey().price().cloned(),
            warnings: run.warnings().to_vec(),
            report: self.cx.project.report(run.survey().problems().to_vec()),
            intent,
        })
    }

    /// Carries out a plan. If it fails or is killed, planning and executing again finishes the job.
    ///
    /// # Errors
    /// If someone else is changing the cluster, if more would now be disrupted than the plan says,
    /// or if a step fails.
    pub async fn execute(&self, plan: &Plan) -> Result<Outcome> {
        let _exclusive = self.exclude_others()?;
        self.origin.ensure_unchanged(&self.cx)?;
        if plan.changes.is_empty() {
            if !plan.intent.destroy || self.cx.project.store().has_secrets() {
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
                let run = self.look(&plan.intent).await?;
                ensure_approved(run.changes(), &plan.changes)?;
                if self.cx.lock().observed.machines.is_empty() {
                    self.cx.record_made(made_for_the_hold(run.changes(), plan));
                }
                run.execute().await
            })
            .await?;
        let mut changes = self.cx.take_made();
        changes.sort_by_key(|change| change.stage);
        Ok(Outcome { changes, kept })
    }

    async fn look<'a>(&'a self, intent: &'a Intent) -> Result<Run<'a>> {
        let run = Run::plan(&self.cx, &self.engine, &*self.distribution, intent).await?;
        self.origin.ensure_ours(&self.cx).await?;
        Ok(run)
    }
}

/// A first hold may need a place to be in, such as Azure's resource group, and makes it.
fn made_for_the_hold(now: &[Change], plan: &Plan) -> Vec<Change> {
    let is_made = |change: &&Change| {
        (change.action, change.stage) == (Action::Create, Stage::Network)
            && !now.iter().any(|it| it.is_like(change))
    };
    plan.changes.iter().filter(is_made).cloned().collect()
}

fn ensure_approved(now: &[Change], approved: &[Change]) -> Result<()> {
    let was_approved = |change: &Change| {
        approved
            .iter()
            .any(|it| it.is_disruptive() && it.is_like(change))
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
