//! Deciding what to change. Pure: no client, no clock.

use std::collections::BTreeSet;

use keelwright_model::Stage;

use super::{Action, Goal, Kept, Reason, ResourceChange, order};
use crate::graph::Wanted;
use crate::inventory::{Presence, Record};
use crate::{Effect, Graph, Inventory, Key, Retention, kind};

/// Everything that a plan is made from.
pub(super) struct Diff<'a> {
    pub(super) graph: &'a Graph,
    pub(super) inventory: &'a Inventory,
    pub(super) goal: Goal,
    pub(super) forced: &'a BTreeSet<Key>,
}

#[derive(Default)]
pub(super) struct Plan {
    pub(super) changes: Vec<ResourceChange>,
    pub(super) kept: Vec<Kept>,
    pub(super) refusals: Vec<String>,
}

impl Diff<'_> {
    pub(super) fn plan(&self) -> Plan {
        let mut changes = self.wanted_changes();
        let kept = self.kept();
        let doomed = self.unwanted().filter(|(key, _)| !kept.contains(key));
        changes.extend(doomed.map(|(key, record)| deletion(key, record)));
        for change in &mut changes {
            change.blocked = self.obstacle(change);
        }
        let changes = order::arrange(self.graph, self.inventory, changes);
        let kept = self
            .unwanted()
            .filter(|(key, _)| kept.contains(key))
            .map(|(key, record)| Kept {
                kind: key.kind.clone(),
                name: key.name.clone(),
                leftover: record.leftover,
            });
        let refusals = changes
            .iter()
            .flat_map(|change| self.refusals(change))
            .collect();
        Plan {
            kept: kept.collect(),
            changes,
            refusals,
        }
    }

    /// Making a resource anew changes what refers to it, so this repeats until nothing more is.
    fn wanted_changes(&self) -> Vec<ResourceChange> {
        let mut renewed = BTreeSet::new();
        loop {
            let new = renewed.iter().filter_map(|key| self.graph.wanted.get(key));
            let demanded: BTreeSet<_> = new.flat_map(Wanted::dependencies).collect();
            let exists = |key| self.inventory.records.contains_key(key);
            let wanted = self.graph.wanted.iter();
            let changes: Vec<_> = wanted
                .filter(|(key, wanted)| !wanted.on_demand || exists(*key) || demanded.contains(key))
                .filter_map(|(key, wanted)| self.change(key, wanted, &renewed))
                .collect();
            let known = renewed.len();
            renewed.extend(
                changes
                    .iter()
                    .filter(|change| change.creates())
                    .map(ResourceChange::key),
            );
            if renewed.len() == known {
                return changes;
            }
        }
    }

    fn change(
        &self,
        key: &Key,
        wanted: &Wanted,
        renewed: &BTreeSet<Key>,
    ) -> Option<ResourceChange> {
        let mut change = ResourceChange {
            action: Action::Create,
            kind: key.kind.clone(),
            name: key.name.clone(),
            stage: wanted.stage,
            machine: wanted.machine.clone(),
            reasons: Vec::new(),
            restarts: false,
            loses_data: false,
            leftover: false,
            after: Vec::new(),
            blocked: None,
        };
        let Some(record) = self.inventory.records.get(key) else {
            return Some(change);
        };
        if record.unreachable().is_none() {
            change.reasons = wanted.spec.differences(&*record.found, renewed);
        }
        if self.forced.contains(key) {
            change
                .reasons
                .push(Reason::note("replace", "asked for", Effect::Replace));
        }
        if record.stale && change.reasons.is_empty() {
            change.reasons.push(Reason::note(
                "references",
                "were made anew",
                Effect::InPlace,
            ));
        }
        let takes = |effect| change.reasons.iter().any(|reason| reason.effect == effect);
        let (replaces, restarts) = (takes(Effect::Replace), takes(Effect::Restart));
        change.action = match record.presence {
            _ if replaces => Action::Replace,
            Presence::Lost => Action::Create,
            _ => Action::Update,
        };
        change.restarts = restarts && !replaces;
        change.loses_data = replaces && record.found.retention() == Retention::Data;
        (!change.reasons.is_empty()).then_some(change)
    }

    /// A change needs to reach its resource, its machine, and all that it takes up or lets go of.
    fn obstacle(&self, change: &ResourceChange) -> Option<String> {
        let (key, records) = (change.key(), &self.inventory.records);
        let wanted = self.graph.wanted.get(&key);
        let machine = change
            .machine
            .as_ref()
            .map(|it| Key::new(kind::MACHINE, it));
        let none = BTreeSet::new();
        let old = records.get(&key).map_or(&none, |it| &it.dependencies);
        let new = wanted.map_or(&none, |it| &it.references);
        let is_untouched = |it: &Key| !change.creates() && old.contains(it) && new.contains(it);
        let touched = old.union(new).filter(|it| !is_untouched(it));
        let mut needed = [&key].into_iter().chain(&machine).chain(touched);
        let unreachable = needed.find_map(|key| records.get(key)?.unreachable());
        unreachable
            .map(str::to_owned)
            .or_else(|| wanted.filter(|_| change.creates())?.cannot_be_made.clone())
    }

    fn unwanted(&self) -> impl Iterator<Item = (&Key, &Record)> {
        self.inventory.records.iter().filter(|(key, record)| {
            !self.graph.wanted.contains_key(key)
                && (self.goal.destroy || !record.leftover || self.forced.contains(key))
        })
    }

    /// What is retained, and all that it depends on: deleting a group would take its disks along.
    fn kept(&self) -> BTreeSet<&Key> {
        let retained = self
            .unwanted()
            .filter(|(key, record)| match record.found.retention() {
                Retention::Disposable => false,
                Retention::Data => !self.goal.delete_volumes,
                Retention::Cache => {
                    !self.goal.delete_images || key.kind != kind::IMAGE || record.shared
                }
            });
        let mut open: Vec<&Key> = retained.map(|(key, _)| key).collect();
        let mut kept = BTreeSet::new();
        while let Some(key) = open.pop() {
            if let (true, Some(record)) = (kept.insert(key), self.inventory.records.get(key)) {
                open.extend(
                    record
                        .dependencies
                        .iter()
                        .filter(|key| key.kind != kind::MACHINE),
                );
            }
        }
        kept
    }

    fn refusals(&self, change: &ResourceChange) -> Vec<String> {
        let key = change.key();
        let mut refusals = Vec::new();
        if let (Action::Create, Some(holder)) = (change.action, self.inventory.foreign.get(&key)) {
            refusals.push(format!(
                "{key}: the name is held by {holder}; rename or remove that, or rename this cluster"
            ));
        }
        for reason in &change.reasons {
            match reason.effect {
                Effect::Refuse(fix) => refusals.push(format!("{key}: {reason}: {fix}")),
                Effect::Replace if change.loses_data && !self.goal.delete_volumes => refusals.push(
                    format!("{key}: {reason} loses its data; undo that, or pass --delete-volumes"),
                ),
                _ => {}
            }
        }
        refusals
    }
}

fn deletion(key: &Key, record: &Record) -> ResourceChange {
    ResourceChange {
        action: Action::Delete,
        kind: key.kind.clone(),
        name: key.name.clone(),
        stage: Stage::Cleanup,
        machine: record.machine.clone(),
        reasons: Vec::new(),
        restarts: false,
        loses_data: record.found.retention() == Retention::Data,
        leftover: record.leftover,
        after: Vec::new(),
        blocked: None,
    }
}
