//! The one loop that diffs, orders and applies resources for every provider.

mod change;
mod context;
mod diff;
pub(crate) mod erased;
mod error;
mod fields;
mod hold;
mod lag;
mod order;
mod run;
mod survey;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

pub use self::change::{Action, Event, Goal, Kept, Reason, ResourceChange};
use self::context::Run;
pub use self::context::{Context, Permit};
pub use self::error::{EngineError, Failure};
pub use self::hold::Hold;
pub use self::survey::Survey;
use crate::{Blueprint, Graph, Guests, Key, Pace, Provider, kind, locked};

/// Surveys a provider's cloud, and applies what it found to be missing.
///
#[doc = include_str!("engine.md")]
#[derive(Clone)]
pub struct Engine {
    provider: Arc<dyn Provider>,
    pace: Pace,
    listener: Arc<dyn Fn(Event) + Send + Sync>,
    cancellation: CancellationToken,
    /// When it placed a hold that it has yet to give back.
    hold_placed: Arc<Mutex<Option<Instant>>>,
    reviews: bool,
}

impl Engine {
    /// An engine that tells no one of its progress and is never cancelled.
    pub fn new(provider: Arc<dyn Provider>, pace: Pace) -> Self {
        Self {
            provider,
            pace,
            listener: Arc::new(drop),
            cancellation: CancellationToken::new(),
            hold_placed: Arc::default(),
            reviews: false,
        }
    }

    /// Tells `listener` of progress.
    #[must_use]
    pub fn on_event(mut self, listener: impl Fn(Event) + Send + Sync + 'static) -> Self {
        self.listener = Arc::new(listener);
        self
    }

    /// Starts nothing new once `cancellation` fires.
    #[must_use]
    pub fn cancelled_by(mut self, cancellation: CancellationToken) -> Self {
        self.cancellation = cancellation;
        self
    }

    /// For a plan that is only read: its surveys warn of the rights to write that are lacking.
    #[must_use]
    pub fn reviewing(mut self) -> Self {
        self.reviews = true;
        self
    }

    /// The provider that it drives.
    pub fn provider(&self) -> &Arc<dyn Provider> {
        &self.provider
    }

    /// Lists, compares and checks, and writes nothing. See [`Survey::verdict`] for the result.
    ///
    /// # Errors
    /// If the cloud cannot be read, or the provider cannot build the graph.
    pub async fn survey(&self, blueprint: Blueprint, goal: Goal) -> Result<Survey, EngineError> {
        let inventory = self.provider.inventory(&blueprint).await?;
        if goal.destroy {
            return Ok(Survey::new(blueprint, goal, Graph::default(), inventory));
        }
        let graph = self.provider.graph(&blueprint, &inventory)?;
        if !graph.duplicates.is_empty() {
            let twice = graph
                .duplicates
                .iter()
                .map(|key| format!("{key} is wanted twice; rename one"));
            return Err(EngineError::Refused(twice.collect()));
        }
        let mut survey = Survey::new(blueprint, goal, graph, inventory);
        survey.check(&*self.provider, self.reviews).await?;
        Ok(survey)
    }

    /// Has machines replaced although nothing about them differs, and checks the changes again:
    /// see [`Survey::verdict`]. A missing machine is simply created, and one that the autoscaler
    /// has made is only deleted. No request is made unless this adds a change.
    ///
    /// # Errors
    /// If the cloud cannot be read. The survey is then as it was.
    pub async fn replace_machines(
        &self,
        survey: &mut Survey,
        machines: &BTreeSet<String>,
    ) -> Result<(), EngineError> {
        let keys = machines.iter().map(|name| Key::new(kind::MACHINE, name));
        let added: BTreeSet<_> = keys.filter(|key| !survey.forced.contains(key)).collect();
        if added.is_empty() {
            return Ok(());
        }
        let creations = |it: &Survey| {
            it.changes()
                .iter()
                .filter(|it| it.creates() || it.leftover)
                .count()
        };
        let before = creations(survey);
        survey.forced.extend(added.iter().cloned());
        survey.replan();
        if creations(survey) > before
            && let Err(error) = survey.check(&*self.provider, self.reviews).await
        {
            survey.forced.retain(|key| !added.contains(key));
            survey.replan();
            return Err(error.into());
        }
        Ok(())
    }

    /// Makes the changes that `choose` picks, as many at once as their dependencies allow, and
    /// returns the ones made. One that is blocked, or cannot do without a change that is blocked
    /// or was not picked, stays in [`Survey::changes`].
    ///
    /// A destroy is not over until a fresh list, taken once lists have caught up, shows nothing new.
    /// What it does show joins the survey, and is offered to `choose` like the rest.
    ///
    /// # Errors
    /// The survey's verdict, before any write; or the failures, once all work under way has ended.
    pub async fn apply(
        &self,
        survey: &mut Survey,
        choose: impl Fn(&ResourceChange) -> bool,
        guests: &dyn Guests,
    ) -> Result<Vec<ResourceChange>, EngineError> {
        let mut made = Vec::new();
        loop {
            made.extend(self.apply_known(survey, &choose, guests).await?);
            if !survey.goal.destroy || !self.find_newly_listed(survey).await? {
                return Ok(made);
            }
        }
    }

    async fn apply_known(
        &self,
        survey: &mut Survey,
        choose: impl Fn(&ResourceChange) -> bool,
        guests: &dyn Guests,
    ) -> Result<Vec<ResourceChange>, EngineError> {
        survey.verdict()?;
        let changes: BTreeMap<_, _> = survey
            .changes()
            .iter()
            .map(|change| (change.key(), change.clone()))
            .collect();
        let chosen = changes
            .values()
            .filter(|change| change.blocked.is_none() && choose(change))
            .map(ResourceChange::key)
            .collect();
        let steps = order::steps(&survey.graph, &locked(&survey.inventory), &changes, chosen);
        let unfinished: BTreeSet<_> = steps.keys().map(|step| step.key().clone()).collect();
        let parts = context::parts(&survey.blueprint, &survey.graph, &locked(&survey.inventory));
        let run = Run {
            engine: self,
            blueprint: &survey.blueprint,
            graph: &survey.graph,
            users: context::users(&survey.graph),
            parts,
            guests,
            inventory: &survey.inventory,
            unfinished: watch::Sender::new(unfinished),
            stopping: self.cancellation.child_token(),
            turns: Mutex::default(),
        };
        let outcome = run.execute(&changes, steps).await;
        for change in outcome.made.iter().filter(|change| change.creates()) {
            survey.forced.remove(&change.key());
        }
        survey.replan();
        if !outcome.failures.is_empty() {
            Err(EngineError::Failed(outcome.failures))
        } else if outcome.left.is_empty() {
            Ok(outcome.made)
        } else if self.cancellation.is_cancelled() {
            Err(EngineError::Cancelled)
        } else {
            Err(EngineError::Cycle(outcome.left.into_iter().collect()))
        }
    }

    fn emit(&self, event: Event) {
        (self.listener)(event);
    }
}
