//! Carrying out steps: many at once, each repeated only after a look at what became of it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;

use tokio::time::Instant;

use super::context::{Run, STOPPED, Scope};
use super::erased::Shared;
use super::order::{Queue, Step};
use super::{Action, Event, Failure, ResourceChange};
use crate::graph::Wanted;
use crate::inventory::{Presence, Record};
use crate::{Effect, Error, ErrorClass, Key, Result, locked, optional};

/// A net under the providers' own deadlines. Importing an image can take most of an hour.
const STEP_DEADLINE: Duration = Duration::from_secs(2 * 60 * 60);

/// What came of a run.
#[derive(Default)]
pub(super) struct Outcome {
    pub(super) made: Vec<ResourceChange>,
    pub(super) failures: Vec<Failure>,
    /// Resources whose steps were never finished.
    pub(super) left: BTreeSet<Key>,
}

impl Run<'_> {
    /// After a failure or a cancellation nothing new starts, and what is under way may finish.
    pub(super) async fn execute(
        &self,
        changes: &BTreeMap<Key, ResourceChange>,
        waiting: BTreeMap<Step, BTreeSet<Step>>,
    ) -> Outcome {
        let places = self.engine.provider.concurrency().max(1);
        let mut outcome = Outcome::default();
        let mut began = BTreeMap::new();
        let mut running = FuturesUnordered::new();
        let mut queue = Queue::new(&waiting, changes);
        let mut stage = queue.earliest_stage();
        loop {
            let free = if self.stopping.is_cancelled() {
                0
            } else {
                places - running.len()
            };
            for step in std::iter::from_fn(|| queue.next_ready()).take(free) {
                let Some(change) = changes.get(step.key()) else {
                    continue;
                };
                began.entry(change.key()).or_insert_with(|| {
                    self.engine.emit(Event::Started(change.clone()));
                    Instant::now()
                });
                running.push(async move { (self.step(step, change).await, step, change) });
            }
            let Some((result, step, change)) = running.next().await else {
                break;
            };
            if let Err(error) = result {
                self.fail(change, error, &mut outcome);
                continue;
            }
            queue.finish(step);
            if step.ends(change) {
                let took = began
                    .get(step.key())
                    .map(Instant::elapsed)
                    .unwrap_or_default();
                self.unfinished
                    .send_if_modified(|keys| keys.remove(step.key()));
                self.engine.emit(Event::Finished(change.clone(), took));
                outcome.made.push(change.clone());
            }
            if let Some(next) = queue.earliest_stage()
                && stage.replace(next) != Some(next)
            {
                let observed = locked(self.inventory).observed();
                self.guests.stage_reached(next, &observed);
            }
        }
        outcome.left = self.unfinished.borrow().clone();
        outcome
    }

    fn fail(&self, change: &ResourceChange, error: Error, outcome: &mut Outcome) {
        self.stopping.cancel();
        self.engine
            .emit(Event::Failed(change.clone(), error.clone()));
        if error.code() != Some(STOPPED) {
            outcome.failures.push(Failure {
                action: change.action,
                key: change.key(),
                error,
            });
        }
    }

    async fn step(&self, step: &Step, change: &ResourceChange) -> Result<()> {
        let pace = self.engine.pace;
        let attempts =
            tokio::time::timeout(pace.deadline(STEP_DEADLINE), self.persist(step, change));
        attempts
            .await
            .unwrap_or_else(|_| Err(pace.timed_out("it", STEP_DEADLINE)))
    }

    async fn persist(&self, step: &Step, change: &ResourceChange) -> Result<()> {
        let scope = Scope {
            run: self,
            key: step.key(),
        };
        let mut failures = 0;
        loop {
            let result = match (step, self.graph.wanted.get(step.key())) {
                (Step::Converge(_), Some(wanted)) => {
                    self.converge(scope, wanted, change, failures > 0).await
                }
                (Step::Converge(_), None) => Ok(()),
                (Step::Remove(_), _) => self.remove(scope, failures > 0).await,
            };
            let Err(error) = result else { return Ok(()) };
            failures += 1;
            if failures >= most_attempts(error.class()) {
                return Err(error.given_up());
            }
            self.engine
                .emit(Event::Retrying(change.clone(), error.clone()));
            let pause = self.engine.pace.back_off(failures, error.retry_after());
            if self.stopping.run_until_cancelled(pause).await.is_none() {
                return Err(error.with_code(STOPPED));
            }
        }
    }

    async fn converge(
        &self,
        scope: Scope<'_>,
        wanted: &Wanted,
        change: &ResourceChange,
        in_doubt: bool,
    ) -> Result<()> {
        let record = self.record(scope.key);
        let stale = record.as_ref().is_some_and(|record| record.stale);
        let found = if in_doubt || stale {
            wanted.spec.find_in(scope).await?
        } else {
            record.map(|record| record.found)
        };
        let made = match found {
            Some(found) => update(scope, wanted, change, found).await?,
            // It was to be changed, not made: making it could found what should have joined.
            None if !change.creates() => return Err(Error::vanished()),
            None => wanted.spec.create_in(scope).await?,
        };
        self.remember(scope.key, wanted, made, change.creates());
        Ok(())
    }

    async fn remove(&self, scope: Scope<'_>, in_doubt: bool) -> Result<()> {
        let Some(record) = self.record(scope.key) else {
            return Ok(());
        };
        // A list that lags may already omit it, so only the delete's own "not found" is believed.
        let fresh = if in_doubt {
            record.found.find_in(scope).await?
        } else {
            None
        };
        optional(fresh.unwrap_or(record.found).delete_in(scope).await)?;
        locked(self.inventory).records.remove(scope.key);
        Ok(())
    }

    fn record(&self, key: &Key) -> Option<Record> {
        locked(self.inventory).records.get(key).cloned()
    }

    fn remember(&self, key: &Key, wanted: &Wanted, found: Shared, is_new: bool) {
        let mut inventory = locked(self.inventory);
        if is_new {
            let renewed = BTreeSet::from([key.clone()]);
            for &(user, spec) in self.users.get(key).into_iter().flatten() {
                if let Some(record) = inventory.records.get_mut(user) {
                    record.stale |= !spec.spec.differences(&*record.found, &renewed).is_empty();
                }
            }
        }
        let record = Record {
            made: None,
            found,
            machine: wanted.machine.clone(),
            dependencies: wanted.dependencies().cloned().collect(),
            leftover: false,
            shared: false,
            stale: false,
            presence: Presence::Present,
        };
        inventory.records.insert(key.clone(), record);
    }
}

async fn update(
    scope: Scope<'_>,
    wanted: &Wanted,
    change: &ResourceChange,
    found: Shared,
) -> Result<Shared> {
    let reasons = wanted.spec.differences(&*found, &BTreeSet::new());
    if reasons.is_empty() {
        return Ok(found);
    }
    let unplanned = reasons.iter().find(|reason| match reason.effect {
        Effect::Replace | Effect::Refuse(_) => true,
        Effect::Restart => change.action == Action::Update && !change.restarts,
        Effect::Ignore | Effect::InPlace => false,
    });
    match unplanned {
        Some(reason) => Err(
            Error::uncertain(format!("it differs from the plan in {reason}"))
                .with_fix("run the command again to plan afresh"),
        ),
        None => wanted.spec.update_in(&*found, scope).await,
    }
}

/// An unreachable service has been waited for call by call. "Busy" comes from a failed operation.
fn most_attempts(class: ErrorClass) -> u32 {
    match class {
        ErrorClass::Uncertain | ErrorClass::AlreadyExists | ErrorClass::Busy => 10,
        ErrorClass::NotFound | ErrorClass::Capacity => 5,
        ErrorClass::Unreachable | ErrorClass::Permanent => 1,
    }
}
