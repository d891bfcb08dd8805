//! Deciding what waits for what. Pure: no client, no clock.

use std::collections::{BTreeMap, BTreeSet};

use keelwright_model::Stage;

use super::{Action, ResourceChange};
use crate::graph::Wanted;
use crate::{Graph, Inventory, Key};

/// Half of a replacement, or the whole of any other change.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Step {
    Remove(Key),
    Converge(Key),
}

impl Step {
    pub(super) fn key(&self) -> &Key {
        match self {
            Self::Remove(key) | Self::Converge(key) => key,
        }
    }

    /// Whether it is the last step of its change.
    pub(super) fn ends(&self, change: &ResourceChange) -> bool {
        change.action != Action::Replace || matches!(self, Self::Converge(_))
    }
}

/// The steps of a run, each handed out once those that it waits for have finished.
pub(super) struct Queue<'a> {
    changes: &'a BTreeMap<Key, ResourceChange>,
    waits: BTreeMap<&'a Step, usize>,
    followers: BTreeMap<&'a Step, Vec<&'a Step>>,
    /// Earlier stages come first, since more follows from them.
    ready: BTreeSet<(Option<Stage>, &'a Step)>,
    unfinished: BTreeSet<(Option<Stage>, &'a Step)>,
}

impl<'a> Queue<'a> {
    pub(super) fn new(
        steps: &'a BTreeMap<Step, BTreeSet<Step>>,
        changes: &'a BTreeMap<Key, ResourceChange>,
    ) -> Self {
        let mut followers = BTreeMap::<_, Vec<_>>::new();
        for (step, earlier) in steps {
            for earlier in earlier {
                followers.entry(earlier).or_default().push(step);
            }
        }
        let free = steps.iter().filter(|(_, earlier)| earlier.is_empty());
        Self {
            changes,
            waits: steps.iter().map(|(step, it)| (step, it.len())).collect(),
            followers,
            ready: free.map(|(step, _)| staged(changes, step)).collect(),
            unfinished: steps.keys().map(|step| staged(changes, step)).collect(),
        }
    }

    pub(super) fn next_ready(&mut self) -> Option<&'a Step> {
        self.ready.pop_first().map(|(_, step)| step)
    }

    pub(super) fn finish(&mut self, step: &'a Step) {
        self.unfinished.remove(&staged(self.changes, step));
        for follower in self.followers.remove(step).unwrap_or_default() {
            if let Some(waits) = self.waits.get_mut(follower) {
                *waits -= 1;
                (self.ready).extend((*waits == 0).then(|| staged(self.changes, follower)));
            }
        }
    }

    /// The earliest stage that has a step still to finish.
    pub(super) fn earliest_stage(&self) -> Option<Stage> {
        self.unfinished.first()?.0
    }
}

fn staged<'a>(
    changes: &BTreeMap<Key, ResourceChange>,
    step: &'a Step,
) -> (Option<Stage>, &'a Step) {
    (changes.get(step.key()).map(|change| change.stage), step)
}

/// Fills in [`ResourceChange::after`], and sorts by stage and then by what waits for what.
pub(super) fn arrange(
    graph: &Graph,
    inventory: &Inventory,
    changes: Vec<ResourceChange>,
) -> Vec<ResourceChange> {
    let mut changes: BTreeMap<_, _> = changes.into_iter().map(|it| (it.key(), it)).collect();
    let edges = edges(graph, inventory, &changes);
    let mut waits: BTreeMap<Step, usize> = changes
        .values()
        .flat_map(halves)
        .map(|step| (step, 0))
        .collect();
    let mut followers = BTreeMap::<_, Vec<_>>::new();
    let mut needs = BTreeSet::new();
    for Edge { first, then, vital } in &edges {
        *waits.entry(then.clone()).or_default() += 1;
        followers.entry(first).or_default().push(then);
        if *vital && first.key() != then.key() {
            needs.insert((then.key(), first.key()));
        }
    }
    for (key, needed) in needs {
        if let Some(change) = changes.get_mut(key) {
            change.after.push(needed.clone());
        }
    }
    let free = waits.iter().filter(|(_, count)| **count == 0);
    let mut ready: BTreeSet<Step> = free.map(|(step, _)| step.clone()).collect();
    let mut arranged = Vec::new();
    while let Some(step) = ready.pop_first() {
        for &follower in followers.get(&step).into_iter().flatten() {
            if let Some(count) = waits.get_mut(follower) {
                *count -= 1;
                ready.extend((*count == 0).then(|| follower.clone()));
            }
        }
        if changes.get(step.key()).is_some_and(|it| step.ends(it)) {
            arranged.extend(changes.remove(step.key()));
        }
    }
    // What is left waits in a circle, which an apply reports.
    arranged.extend(changes.into_values());
    arranged.sort_by_key(|change| change.stage);
    arranged
}

/// The steps of the chosen changes, each with the steps that it waits for.
///
/// A change that cannot do without one that was not chosen is left out, both halves of it.
pub(super) fn steps(
    graph: &Graph,
    inventory: &Inventory,
    changes: &BTreeMap<Key, ResourceChange>,
    mut chosen: BTreeSet<Key>,
) -> BTreeMap<Step, BTreeSet<Step>> {
    let edges = edges(graph, inventory, changes);
    loop {
        let blocked = edges
            .iter()
            .filter(|edge| edge.vital && !chosen.contains(edge.first.key()));
        let blocked: Vec<_> = blocked.map(|edge| edge.then.key()).collect();
        let before = chosen.len();
        for key in blocked {
            chosen.remove(key);
        }
        if chosen.len() == before {
            break;
        }
    }
    let chosen = chosen.iter().filter_map(|key| changes.get(key));
    let mut steps: BTreeMap<_, _> = chosen
        .flat_map(halves)
        .map(|step| (step, BTreeSet::new()))
        .collect();
    for edge in edges {
        if let (true, Some(waits)) = (steps.contains_key(&edge.first), steps.get_mut(&edge.then)) {
            waits.insert(edge.first);
        }
    }
    steps
}

fn halves(change: &ResourceChange) -> Vec<Step> {
    match change.action {
        Action::Create | Action::Update => vec![Step::Converge(change.key())],
        Action::Replace => vec![Step::Remove(change.key()), Step::Converge(change.key())],
        Action::Delete => vec![Step::Remove(change.key())],
    }
}

struct Edge {
    first: Step,
    then: Step,
    /// Whether `then` cannot be done at all until `first` is.
    vital: bool,
}

/// The replacements, and the changes that wait for one, directly or not.
fn after_a_removal<'a>(
    graph: &'a Graph,
    changes: &'a BTreeMap<Key, ResourceChange>,
) -> BTreeSet<&'a Key> {
    let mut users = BTreeMap::<_, Vec<_>>::new();
    for key in changes.keys() {
        let wanted = graph.wanted.get(key);
        for needed in wanted.into_iter().flat_map(Wanted::dependencies) {
            users.entry(needed).or_default().push(key);
        }
    }
    let replaced = changes
        .iter()
        .filter(|(_, it)| it.action == Action::Replace);
    let mut open: Vec<_> = replaced.map(|(key, _)| key).collect();
    let mut late = BTreeSet::new();
    while let Some(key) = open.pop() {
        if late.insert(key) {
            open.extend(users.remove(key).unwrap_or_default());
        }
    }
    late
}

fn edges(
    graph: &Graph,
    inventory: &Inventory,
    changes: &BTreeMap<Key, ResourceChange>,
) -> Vec<Edge> {
    let action = |key: &Key| changes.get(key).map(|change| change.action);
    let late = after_a_removal(graph, changes);
    let mut edges = Vec::new();
    for (key, change) in changes {
        let (remove, converge) = (Step::Remove(key.clone()), Step::Converge(key.clone()));
        let mut add = |first: &Step, then: &Step, vital| {
            edges.push(Edge {
                first: first.clone(),
                then: then.clone(),
                vital,
            });
        };
        if change.action == Action::Replace {
            add(&remove, &converge, true);
        }
        if let Some(wanted) = graph.wanted.get(key) {
            for needed in wanted.dependencies() {
                let vital = match action(needed) {
                    Some(Action::Create) => true,
                    Some(Action::Replace) => wanted.references.contains(needed),
                    // An image that an earlier run left unfinished is as good as none.
                    Some(Action::Update) => {
                        change.creates() && graph.wanted.get(needed).is_some_and(|it| it.on_demand)
                    }
                    Some(Action::Delete) | None => continue,
                };
                // The old one goes only once all that can be had for the new one is there.
                let is_ahead = change.action == Action::Replace && !late.contains(needed);
                let then = if is_ahead { &remove } else { &converge };
                add(&Step::Converge(needed.clone()), then, vital);
            }
        }
        for used in inventory
            .records
            .get(key)
            .iter()
            .flat_map(|record| &record.dependencies)
        {
            let free = Step::Remove(used.clone());
            match (change.action, action(used)) {
                (Action::Update, Some(Action::Delete)) => add(&converge, &free, true),
                (Action::Delete | Action::Replace, Some(Action::Delete | Action::Replace)) => {
                    add(&remove, &free, true);
                }
                _ => {}
            }
        }
    }
    edges
}
