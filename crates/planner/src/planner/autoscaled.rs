//! Autoscaled nodes. None is ever changed: one that is out of date is drained and deleted, and the
//! autoscaler makes what its pods need.

use super::draft::Draft;
use crate::{Action, Gate, Goal, Intent, Node, Operation, Origin, Reason, Step, World};

/// Whether an autoscaled node is to go.
pub(super) fn is_due_for_removal(world: &World, intent: &Intent, node: &Node) -> bool {
    node.origin == Origin::Autoscaled
        && match &intent.goal {
            Goal::Replace(name) => *name == node.name,
            Goal::Apply | Goal::Restore | Goal::Rotate => {
                world.pool_scaling(node).is_none() || !node.drift().is_empty()
            }
            Goal::Destroy | Goal::Reboot(_) | Goal::Patch(_) | Goal::Renew => false,
        }
}

impl Draft<'_> {
    /// A backup may bring back Nodes whose machines have gone, with the pods that would remove them.
    pub(super) fn forget_autoscaled(&mut self) {
        let lost = self.select(|node| {
            node.origin == Origin::Autoscaled
                && self.world.restored
                && node.machine.is_absent()
                && node.registration.present().is_some()
        });
        self.together(&lost, |draft, node| draft.forget(node));
    }

    /// Ends the add-ons' stage. The autoscaler has gone on by its old settings until now.
    pub(super) fn follow_autoscaler(&mut self) {
        if self.steps.iter().any(|step| step.name == World::AUTOSCALER) {
            // They count towards their pool's least size, and will never serve.
            let stuck = self.select(|node| {
                is_due_for_removal(self.world, self.intent, node)
                    && node.registration.is_absent()
                    && !node.machine.is_absent()
            });
            self.together(&stuck, |draft, node| draft.discard(node));
            self.await_scale_ups(Vec::new());
            if self.exists {
                self.observe(Vec::new());
            }
        }
    }

    pub(super) fn await_scale_ups(&mut self, reasons: Vec<Reason>) {
        for pool in self.world.pools.iter().filter(|pool| pool.autoscaled) {
            self.because(reasons.clone(), Operation::AwaitScaleUp, &pool.name);
        }
    }

    pub(super) fn recycle(&mut self) {
        let (world, intent) = (self.world, self.intent);
        let nodes = self.select(|node| node.origin == Origin::Autoscaled);
        let (spent, current): (Vec<_>, Vec<_>) = nodes
            .into_iter()
            .partition(|node| is_due_for_removal(world, intent, node));
        for node in current
            .iter()
            .filter(|it| it.registration.present().is_some_and(|it| it.cordoned))
        {
            self.because(
                vec![Reason::remark("cordon", "left by an unfinished run")],
                Operation::Uncordon,
                &node.name,
            );
        }
        let is_down = |node: &Node| {
            node.registration
                .present()
                .is_none_or(|it| it.trouble.is_some())
        };
        for pool in world.pools.iter().filter(|pool| pool.autoscaled) {
            let own = spent
                .iter()
                .filter(|node| node.group.as_ref() == Some(&pool.name));
            let (down, up): (Vec<_>, Vec<_>) = own.partition(|node| is_down(node));
            self.together(&down, |draft, node| draft.discard(node));
            if intent.goal == Goal::Restore && !world.restored {
                let lost = Reason::remark("nodes", "those that the backup lacks are deleted");
                self.because(vec![lost], Operation::AwaitScaleUp, &pool.name);
            }
            // Before the first batch too: an earlier run may have left pods with nowhere to go.
            if !(down.is_empty() && up.is_empty()) {
                self.then(Operation::AwaitScaleUp, &pool.name);
            }
            for batch in up.chunks(pool.max_unavailable.max(1)) {
                self.together(batch, |draft, node| draft.discard(node));
                self.then(Operation::AwaitScaleUp, &pool.name);
            }
        }
        let leaving = Vec::from_iter(
            spent
                .iter()
                .filter(|node| world.pool_scaling(node).is_none()),
        );
        let running = Vec::from_iter(
            leaving
                .iter()
                .filter(|it| it.registration.present().is_some()),
        );
        if running.len() > 1 {
            self.together(&running, |draft, node| {
                draft.then(Operation::Cordon, &node.name)
            });
        }
        leaving.into_iter().for_each(|node| self.discard(node));
    }

    /// Its kubelet cannot be stopped from here, so the Node goes only after the machine.
    fn discard(&mut self, node: &Node) {
        let first = self.steps.len();
        if !node.machine.is_absent() {
            self.drain(node);
        }
        let deletion = self.steps.len();
        self.cloud(|it| it.action == Action::Delete && it.machine.as_ref() == Some(&node.name));
        self.amend(deletion, |step: &mut Step| {
            step.name.clone_from(&node.name);
            step.gates.push(Gate::HoldsOnly(node.claims.clone()));
        });
        self.delete_node(node);
        let reasons = match (self.world.pool_scaling(node), node.drift()) {
            (None, _) => vec![Reason::remark("pools", "no longer has it")],
            (_, []) => vec![Reason::remark("replace", "asked for")],
            (_, drift) => drift.iter().map(Reason::from).collect(),
        };
        self.amend(first, |step| step.reasons = reasons);
    }
}
