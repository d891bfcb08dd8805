//! What was found, and what remains to be done about it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, PoisonError};

use keelwright_model::{Problem, Severity, WarningCode};
use keelwright_netplan::{Lock, Observed};
use tokio::time::Instant;

use super::diff::{Diff, Plan};
use super::{EngineError, Goal, Kept, ResourceChange};
use crate::inventory::{Presence, Record};
use crate::{
    Blueprint, Graph, Inventory, Key, Preflight, Price, Provider, Result, Retention, kind, locked,
};

/// The cloud as it was found, held against a goal. Applying it keeps it up to date.
pub struct Survey {
    pub(super) blueprint: Blueprint,
    pub(super) graph: Graph,
    pub(super) inventory: Mutex<Inventory>,
    pub(super) forced: BTreeSet<Key>,
    preflight: Preflight,
    pub(super) goal: Goal,
    pub(super) taken: Instant,
    /// All that a list has shown, deleted since or not.
    listed: BTreeSet<Key>,
    plan: Plan,
}

impl Survey {
    pub(super) fn new(
        blueprint: Blueprint,
        goal: Goal,
        graph: Graph,
        inventory: Inventory,
    ) -> Self {
        let mut survey = Self {
            blueprint,
            graph,
            taken: Instant::now(),
            listed: inventory.records.keys().cloned().collect(),
            inventory: Mutex::new(inventory),
            forced: BTreeSet::new(),
            preflight: Preflight::default(),
            goal,
            plan: Plan::default(),
        };
        survey.replan();
        survey
    }

    pub(super) fn replan(&mut self) {
        let inventory = locked(&self.inventory);
        let diff = Diff {
            graph: &self.graph,
            inventory: &inventory,
            goal: self.goal,
            forced: &self.forced,
        };
        self.plan = diff.plan();
    }

    /// Has the provider look ahead at the changes as they stand now.
    pub(super) async fn check(&mut self, provider: &dyn Provider, reviews: bool) -> Result<()> {
        let inventory = self.inventory.get_mut();
        let inventory = inventory.unwrap_or_else(PoisonError::into_inner);
        let mut preflight = provider
            .preflight(&self.blueprint, inventory, &self.plan.changes)
            .await?;
        for mut denial in preflight.denials.drain(..) {
            if reviews {
                denial = denial.tolerated(WarningCode::ReadOnlyCredentials);
            }
            preflight.problems.push(denial);
        }
        preflight.resolved.append(&mut self.preflight.resolved);
        self.preflight = preflight;
        Ok(())
    }

    /// Takes in what no earlier list has shown, and says whether there was any. Lists lag behind
    /// deletions too, so what was deleted stays so; and what is never deleted is of no concern.
    pub(super) fn add_newly_listed(&mut self, fresh: Inventory) -> bool {
        let mut late = fresh.records;
        late.retain(|key, record| {
            record.found.retention() != Retention::Cache && self.listed.insert(key.clone())
        });
        let found_any = !late.is_empty();
        locked(&self.inventory).records.extend(late);
        self.replan();
        found_any
    }

    /// The changes that have yet to be made, in stage order. Within a stage, each comes after
    /// those that it waits for, and a replacement stands where its new resource is made.
    pub fn changes(&self) -> &[ResourceChange] {
        &self.plan.changes
    }

    /// What is no longer wanted but stays.
    pub fn kept(&self) -> &[Kept] {
        &self.plan.kept
    }

    /// What the provider found amiss with the cluster file, errors and warnings alike.
    pub fn problems(&self) -> &[Problem] {
        &self.preflight.problems
    }

    /// Whether an apply would be let through.
    ///
    /// # Errors
    /// Every problem that is an error, and every name clash, impossible change and loss of data.
    pub fn verdict(&self) -> Result<(), EngineError> {
        let errors = self
            .problems()
            .iter()
            .filter(|it| it.severity == Severity::Error);
        let errors = errors.map(ToString::to_string);
        let reasons: Vec<_> = errors.chain(self.plan.refusals.iter().cloned()).collect();
        if reasons.is_empty() {
            Ok(())
        } else {
            Err(EngineError::Refused(reasons))
        }
    }

    /// What the cluster will cost, where the API says.
    pub fn price(&self) -> Option<&Price> {
        self.preflight.price.as_ref()
    }

    /// Defaults that the provider chose, for the lock to record before the first write.
    pub fn resolved(&self) -> &BTreeMap<String, String> {
        &self.preflight.resolved
    }

    /// What the cloud has assigned. A volume that is kept does not keep its former machine here.
    pub fn observed(&self) -> Observed {
        let inventory = locked(&self.inventory);
        let is_gone = |machine: &String| {
            let key = Key::new(kind::MACHINE, machine);
            !inventory.records.contains_key(&key) && !self.graph.wanted.contains_key(&key)
        };
        inventory.observed_of(|record| {
            record.found.retention() != Retention::Data
                || !record.machine.as_ref().is_some_and(is_gone)
        })
    }

    /// Whether nothing carries the cluster's mark. Images that clusters share do not count, and
    /// neither does the hold, with what is made only to keep it in.
    pub fn is_empty(&self) -> bool {
        let is_trace = |record: &Record| {
            record.found.retention() != Retention::Cache && record.presence != Presence::MadeForHold
        };
        !locked(&self.inventory).records.values().any(is_trace)
    }

    /// The fields of a machine that exists, as plans name them. Null if it could not be read.
    pub fn fields_of(&self, machine: &str) -> serde_json::Value {
        let inventory = locked(&self.inventory);
        let record = inventory.records.get(&Key::new(kind::MACHINE, machine));
        record.map(|it| it.found.spec()).unwrap_or_default()
    }

    /// When a machine was made, if its provider has said.
    pub fn made(&self, machine: &str) -> Option<std::time::SystemTime> {
        locked(&self.inventory)
            .records
            .get(&Key::new(kind::MACHINE, machine))?
            .made
    }

    /// The machines that the provider could not be asked about, each with the reason.
    pub fn unreachable(&self) -> BTreeMap<String, String> {
        let inventory = locked(&self.inventory);
        let records = inventory.records.iter();
        records
            .filter(|(key, _)| key.kind == kind::MACHINE)
            .filter_map(|(key, record)| Some((key.name.clone(), record.unreachable()?.to_owned())))
            .collect()
    }

    /// The names of the machines that exist, wanted or not, whole or half made, in reach or not.
    pub fn machines(&self) -> BTreeSet<String> {
        let inventory = locked(&self.inventory);
        let machines = inventory
            .records
            .keys()
            .filter(|key| key.kind == kind::MACHINE);
        machines.map(|key| key.name.clone()).collect()
    }

    /// Hands later calls a newer lock. The graph stays as it was built.
    pub fn set_lock(&mut self, lock: Lock) {
        self.blueprint.lock = lock;
    }
}
