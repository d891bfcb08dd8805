//! The cloud's side of a run: the engine's survey, kept in step with the lock.

use std::collections::BTreeSet;
use std::sync::Arc;

use keelwright_model::Problem;
use keelwright_providers::{Action, Change, Engine, Goal, Needs, Provider, Survey, kind};
use tokio::sync::SetOnce;

use crate::context::{Context, Machine};
use crate::distribution::Distribution;
use crate::guests::Guests;
use crate::{Intent, Result};

pub(super) struct Cloud<'a> {
    cx: &'a Context,
    engine: &'a Engine,
    guests: Guests<'a>,
    survey: Survey,
    machines: BTreeSet<String>,
    /// The machines that this run has made, started or restarted, and that may still be booting.
    touched: BTreeSet<String>,
}

impl<'a> Cloud<'a> {
    pub(super) async fn survey(
        cx: &'a Context,
        engine: &'a Engine,
        distribution: &'a dyn Distribution,
        intent: &Intent,
    ) -> Result<Self> {
        let (goal, needs) = if intent.destroy {
            (Goal::DESTROY, Needs::default())
        } else {
            (Goal::APPLY, distribution.needs(cx)?)
        };
        let survey = engine
            .survey(
                cx.blueprint(needs),
                goal.deleting_volumes(intent.delete_volumes),
            )
            .await?;
        if survey.problems().iter().any(Problem::is_error) {
            return Err(cx.project.invalid(survey.problems().to_vec()));
        }
        survey.verdict()?;
        cx.update_lock(|lock| {
            lock.observed = survey.observed();
            lock.resolved.extend(survey.resolved().clone());
        })?;
        Ok(Self {
            cx,
            engine,
            guests: Guests::new(cx, distribution),
            machines: survey.machines(),
            survey,
            touched: BTreeSet::new(),
        })
    }

    pub(super) async fn survey_again(
        &mut self,
        distribution: &'a dyn Distribution,
        intent: &Intent,
    ) -> Result<()> {
        *self = Self::survey(self.cx, self.engine, distribution, intent).await?;
        Ok(())
    }

    pub(super) fn as_survey(&self) -> &Survey {
        &self.survey
    }

    pub(super) fn provider(&self) -> &dyn Provider {
        &**self.engine.provider()
    }

    pub(super) fn changes(&self) -> impl Iterator<Item = &Change> {
        self.survey.changes().iter()
    }

    /// Machines that we did not make are taken to be there.
    pub(super) fn has(&self, machine: &Machine) -> bool {
        self.machines.contains(&machine.name) || !self.cx.owns_machines()
    }

    pub(super) fn has_touched(&self, machine: &Machine) -> bool {
        self.touched.contains(&machine.name)
    }

    pub(super) fn control_planes_built(&self) -> Arc<SetOnce<bool>> {
        Arc::clone(&self.guests.control_planes_built)
    }

    pub(super) fn rebuild(&mut self, machine: &Machine) {
        self.survey.force_replace(&machine.name);
    }

    pub(super) fn rebuilds(&self, machine: &Machine) -> bool {
        self.changes().any(|change| {
            change.action == Action::Replace
                && change.kind == kind::MACHINE
                && change.name == machine.name
        })
    }

    /// Whether a change that is still to be made would stop what runs on the machine.
    pub(super) fn disturbs(&self, machine: &Machine) -> bool {
        self.changes()
            .any(|change| is_disturbance(change) && change.machine.as_ref() == Some(&machine.name))
    }

    pub(super) async fn apply(&mut self, choose: impl Fn(&Change) -> bool) -> Result<()> {
        if !self.changes().any(&choose) {
            return Ok(());
        }
        self.cx.waiter.proceed()?;
        let building = self
            .changes()
            .filter(|change| change.kind == kind::MACHINE && change.creates() && choose(change));
        self.guests.building = building.map(|change| change.name.clone()).collect();
        if !self.guests.building.is_empty() {
            // A connection may still lead to a predecessor, or through one.
            self.cx.dialer.disconnect();
        }
        self.survey.set_lock((*self.cx.lock()).clone());
        let applied = self
            .engine
            .apply(&mut self.survey, choose, &self.guests)
            .await;
        self.machines = self.survey.machines();
        let noted = self
            .cx
            .update_lock(|lock| lock.observed = self.survey.observed());
        let made = applied?;
        let machines: Vec<_> = made
            .iter()
            .filter(|change| change.kind == kind::MACHINE)
            .collect();
        if machines
            .iter()
            .any(|change| change.action != Action::Create)
        {
            self.cx.dialer.disconnect();
        }
        self.touched
            .extend(machines.iter().map(|change| change.name.clone()));
        self.cx.record_made(made.iter().map(Into::into));
        noted
    }
}

/// A replacement or a restart. Deletions are the cleanup's business.
pub(super) fn is_disturbance(change: &Change) -> bool {
    !change.is_harmless() && change.action != Action::Delete
}
