//! The cloud's side: the engine's survey, kept in step with the lock.

use std::collections::{BTreeMap, BTreeSet};

use keelwright_model::Problem;
use keelwright_planner::{CloudChange, Goal, Intent};
use keelwright_providers::{self as providers, Engine, Needs, Provider, Survey};

use super::first_boot;
use crate::Result;
use crate::event::shown;
use crate::nodes::Distribution;
use crate::reach::Context;

pub(crate) struct Cloud<'a> {
    cx: &'a Context,
    pub(crate) engine: &'a Engine,
    pub(crate) survey: Survey,
    /// What the survey's resources were worked out for.
    needs: Needs,
    /// Something else that they depend on has changed since.
    pub(crate) is_stale: bool,
}

impl<'a> Cloud<'a> {
    pub(super) async fn survey(
        cx: &'a Context,
        engine: &'a Engine,
        distribution: &dyn Distribution,
        intent: &Intent,
    ) -> Result<Self> {
        let mut needs = self::needs(cx, distribution, intent)?;
        let goal = match intent.goal {
            Goal::Destroy => providers::Goal::DESTROY,
            _ => providers::Goal::APPLY,
        };
        let mut goal = goal.deleting_volumes(intent.delete_volumes);
        goal.delete_images = intent.delete_images;
        let mut survey = engine.survey(cx.blueprint(needs.clone()), goal).await?;
        let changes = Vec::from_iter(survey.changes().iter().map(shown));
        if first_boot::recognise(cx, &needs, &changes)? {
            needs = self::needs(cx, distribution, intent)?;
            survey = engine.survey(cx.blueprint(needs.clone()), goal).await?;
        }
        let cloud = Self {
            cx,
            engine,
            survey,
            needs,
            is_stale: false,
        };
        cloud.accept()?;
        Ok(cloud)
    }

    /// Applying keeps a survey current, so the cloud is asked again only when the wishes change.
    pub(super) async fn refresh(
        &mut self,
        distribution: &dyn Distribution,
        intent: &Intent,
    ) -> Result<()> {
        if self.is_stale || self.needs != needs(self.cx, distribution, intent)? {
            // A list that lagged would have what this run has just made be made again.
            self.engine.await_consistent_lists().await?;
            *self = Self::survey(self.cx, self.engine, distribution, intent).await?;
        }
        Ok(())
    }

    /// Has the cloud replace machines, once it has made sure that their successors can be had.
    pub(crate) async fn replace(&mut self, machines: &BTreeSet<String>) -> Result<()> {
        if self.cx.owns_machines() {
            (self.engine.replace_machines(&mut self.survey, machines)).await?;
        }
        self.accept()
    }

    fn accept(&self) -> Result<()> {
        let survey = &self.survey;
        if survey.problems().iter().any(Problem::is_error) {
            return Err(self.cx.project.invalid(survey.problems().to_vec()));
        }
        survey.verdict()?;
        self.cx.update_lock(|lock| {
            lock.observed = survey.observed();
            lock.resolved.extend(survey.resolved().clone());
        })
    }

    pub(crate) fn provider(&self) -> &'a dyn Provider {
        &**self.engine.provider()
    }

    pub(crate) fn changes(&self) -> Vec<CloudChange> {
        let changes = self.survey.changes();
        let places: BTreeMap<_, _> = changes.iter().map(|it| it.key()).zip(0..).collect();
        let changes = changes.iter().map(|change| CloudChange {
            change: first_boot::explain(self.cx, &self.needs, shown(change)),
            after: Vec::from_iter(change.after.iter().filter_map(|it| places.get(it).copied())),
            blocked: change.blocked.clone(),
        });
        changes.collect()
    }
}

fn needs(cx: &Context, distribution: &dyn Distribution, intent: &Intent) -> Result<Needs> {
    match intent.goal {
        Goal::Destroy => Ok(Needs::default()),
        _ => distribution.needs(cx),
    }
}
