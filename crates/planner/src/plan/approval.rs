//! Whether a plan that was made midway stays within the one that was approved.

use std::collections::{BTreeMap, BTreeSet};

use keelwright_model::Action;

use super::change::ERASES;
use super::{Line, Operation, Plan, Step};
use crate::{Cause, Effect, World};

impl Plan {
    /// The first disruptive step of [`certain`](Self::certain) that `approved` does not cover.
    ///
    /// Three steps cover what only shows once they have run. Joining covers bringing that node up
    /// to date. A restore covers undoing what the backup wrongly remembers. The bootstrap covers
    /// deleting its own machine. The autoscaler never rests, so a step about it or one of its pools
    /// covers the nodes that it has made since. None of them covers a loss of data, and no disk is erased that
    /// `approved` does not name.
    pub fn beyond(&self, approved: &Self, world: &World) -> Option<Line> {
        let erasures = |step: &Step| {
            let disks = step.reasons.iter().filter(|it| it.field == ERASES);
            Vec::from_iter(disks.map(|it| (step.name.clone(), it.to.clone())))
        };
        let named: BTreeSet<_> = approved.steps.iter().flat_map(erasures).collect();
        let erases_more = |step: &&Step| erasures(step).iter().any(|it| !named.contains(it));
        if let Some(step) = self.certain().iter().find(erases_more) {
            return step.lines().pop();
        }
        let lines = approved.lines();
        let disruptive = lines.iter().filter(|line| line.disruptive);
        let claims: BTreeMap<_, _> = disruptive.map(|it| (identity(it), &it.claims)).collect();
        let is_listed = |line: &Line| {
            let named = claims.get(&identity(line));
            named.is_some_and(|named| line.claims.iter().all(|claim| named.contains(claim)))
        };
        let named_by = |test: fn(&Operation) -> bool| -> BTreeSet<&str> {
            let steps = approved.steps.iter().filter(|step| test(&step.operation));
            steps.map(|step| step.name.as_str()).collect()
        };
        let joining = named_by(|it| matches!(it, Operation::Found | Operation::Join));
        let bootstrapping = named_by(|it| *it == Operation::Bootstrap);
        let blank = world.nodes.iter().filter(|node| node.is_blank());
        let blank: BTreeSet<_> = blank.map(|node| node.name.as_str()).collect();

        let scaling = named_by(|it| *it == Operation::AwaitScaleUp);
        let stops_scaling = approved.steps.iter().any(|it| it.name == World::AUTOSCALER);
        let destroys = !named_by(|it| *it == Operation::StopAutoscaler).is_empty()
            && approved
                .steps
                .iter()
                .all(|it| it.stage == crate::Stage::Cleanup);
        let is_scaled = |node: &&crate::Node| {
            node.group.as_deref().is_some_and(|pool| {
                scaling.contains(pool) || (stops_scaling && world.pool_scaling(node).is_none())
            })
        };
        let autoscaled = world
            .nodes
            .iter()
            .filter(|node| is_scaled(node) || (node.group.is_some() && destroys));
        let autoscaled: BTreeSet<_> = autoscaled
            .filter(|it| it.claims.is_empty())
            .map(|it| it.name.as_str())
            .collect();
        let is_implied = |step: &Step| {
            let joins = joining.contains(step.name.as_str());
            match &step.operation {
                Operation::Cloud(changes) => changes.iter().all(|change| {
                    let machine = change.machine.as_deref().unwrap_or_default();
                    change.action == Action::Delete && bootstrapping.contains(machine)
                }),
                Operation::LeaveEtcd | Operation::DeleteNode => {
                    blank.contains(step.name.as_str()) && (joins || world.restored)
                }
                Operation::Reconfigure(drift) if world.restored => {
                    let mut restarting = drift.iter().filter(|it| it.effect > Effect::Live);
                    joins
                        || restarting
                            .all(|it| matches!(it.cause, Cause::Registration | Cause::Inheritance))
                }
                Operation::Reconfigure(_) | Operation::Unmount | Operation::Drain => joins,
                Operation::Uninstall(_) => world.restored && step.claims.is_empty(),
                _ => false,
            }
        };
        let steps = self.certain().iter().filter(|step| !is_implied(step));
        (steps.flat_map(Step::lines))
            .find(|line| line.disruptive && !is_listed(line) && !autoscaled.contains(&*line.name))
    }
}

fn identity(line: &Line) -> (&str, &str, &str) {
    (&line.action, &line.kind, &line.name)
}
