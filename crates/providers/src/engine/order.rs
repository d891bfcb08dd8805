//! Deciding what waits for what. Pure: no client, no clock.

use std::collections::{BTreeMap, BTreeSet};

use super::{Action, Change};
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
}

/// The steps of the chosen changes, each with the steps that it waits for.
///
/// A change that cannot do without one that was not chosen is left out, both halves of it.
pub(super) fn steps(
    graph: &Graph,
    inventory: &Inventory,
    changes: &BTreeMap<Key, Change>,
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

fn halves(change: &Change) -> Vec<Step> {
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

fn edges(graph: &Graph, inventory: &Inventory, changes: &BTreeMap<Key, Change>) -> Vec<Edge> {
    let action = |key: &Key| changes.get(key).map(|change| change.action);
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
                    Some(Action::Update) => false,
                    Some(Action::Delete) | None => continue,
                };
                add(&Step::Converge(needed.clone()), &converge, vital);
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
