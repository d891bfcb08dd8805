//! The add-ons' stage, which ends when the nodes are Ready.

use std::collections::BTreeSet;

use super::draft::Draft;
use crate::{Addon, Cause, Goal, Installed, Node, Operation, Reason, Step};

impl Draft<'_> {
    pub(super) fn addons(&mut self) {
        let world = self.world;
        if matches!(self.intent.goal, Goal::Replace(_)) {
            return;
        }
        // They can differ only once the control plane is new or upgraded, so no look has shown it.
        let outdates = |step: &Step| match &step.operation {
            Operation::Found => true,
            Operation::Reconfigure(drift) => {
                (drift.iter()).any(|it| matches!(it.cause, Cause::Kubernetes | Cause::Image))
            }
            _ => false,
        };
        if !world.components.is_empty() || self.steps.iter().any(outdates) {
            let reasons = world.components.iter().map(Reason::from).collect();
            self.because(reasons, Operation::UpdateComponents, &world.name);
        }
        // In order, since each may need the ones before it to run.
        for addon in &world.addons {
            self.addon(addon);
        }
        self.await_readiness();
    }

    fn addon(&mut self, addon: &Addon) {
        let name = &addon.name;
        let differs = |field: &str, from: &String, to: &String| {
            (from != to).then(|| Reason::new(field, Some(from.clone()), to))
        };
        let Some((installed, state)) = &addon.installed else {
            return self.then(Operation::Install, name);
        };
        let moved = (addon.wanted.as_ref())
            .and_then(|wanted| differs("namespace", &installed.namespace, &wanted.namespace));
        match (&addon.wanted, state) {
            (Some(_), Installed::Current) if moved.is_none() => {}
            (Some(_), Installed::Partly) if moved.is_none() => self.then(Operation::Install, name),
            (Some(wanted), _) if moved.is_none() => {
                let reason = differs("version", &installed.version, &wanted.version);
                let mut reasons = Vec::from_iter(reason.into_iter().chain(addon.reasons.clone()));
                if reasons.is_empty() {
                    reasons.push(Reason::remark("values", "differ"));
                }
                self.because(reasons, Operation::Upgrade, name);
            }
            // The old release goes first: both would own the chart's cluster-wide objects.
            (wanted, _) => {
                if name == crate::World::AUTOSCALER {
                    self.then(Operation::StopAutoscaler, name);
                }
                let (place, namespace) = (self.steps.len(), installed.namespace.clone());
                let reasons = moved.into_iter().chain(addon.reasons.clone()).collect();
                self.because(reasons, Operation::Uninstall(namespace), name);
                self.amend(place, |step| step.claims.clone_from(&addon.claims));
                if wanted.is_some() {
                    self.then(Operation::Install, name);
                }
            }
        }
    }

    /// A node that was in trouble before, and has nothing to do with the run, does not fail it.
    fn await_readiness(&mut self) {
        let inside =
            (self.steps.iter()).filter(|step| !matches!(step.operation, Operation::Cloud(_)));
        let leaves = self
            .nodes
            .iter()
            .any(|node| !node.is_wanted() && node.group.is_none());
        if inside.clone().next().is_none() && !leaves {
            return;
        }
        let worked_on = inside.filter(|step| step.is_disruptive());
        let worked_on: BTreeSet<_> = worked_on.map(|step| &step.name).collect();
        let is_fine = |node: &Node| node.registration.present().map(|it| it.trouble.is_none());
        let none_was_fine = (self.world.nodes.iter()).all(|node| is_fine(node) != Some(true));
        let awaited = self.world.nodes.iter().filter(|node| {
            let is_there = self.node(&node.name).is_some_and(Node::has_joined);
            let concerns = none_was_fine || worked_on.contains(&node.name);
            node.is_wanted() && is_there && (concerns || is_fine(node) != Some(false))
        });
        let awaited = awaited.map(|node| node.name.clone()).collect();
        self.then(Operation::AwaitReady(awaited), &self.world.name);
    }
}
