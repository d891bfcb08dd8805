//! The first steps: all that the cloud can do without disturbing a node that may be in service.

use std::collections::BTreeSet;

use keelwright_model::{Action, Stage};

use super::draft::{Draft, Tail, disrupts};
use crate::{Change, Goal, Node, Operation, Reason};

impl Draft<'_> {
    /// Leaves the tail at what control planes wait for, and returns what workers do. The cloud
    /// works on both at once, so a cluster is founded while its workers are still being made.
    pub(super) fn provision(&mut self) -> Tail {
        let in_service = self.nodes.iter().filter(|node| !self.is_safe_to_stop(node));
        let in_service: BTreeSet<_> = in_service.map(|node| node.name.clone()).collect();
        let is_safe = |change: &Change, until: Stage| {
            let endangers = (change.machine.as_ref()).is_some_and(|it| in_service.contains(it));
            change.action != Action::Delete
                && change.stage <= until
                && !(endangers && disrupts(change))
        };
        // A scale set waits for the add-ons, so that no node is made ahead of the control plane.
        let until = self.intent.until.min(Stage::Workers);
        self.stage = until.min(Stage::ControlPlane);
        self.cloud(|change| is_safe(change, until.min(Stage::ControlPlane)));
        let for_servers = std::mem::take(&mut self.tail);
        self.stage = until;
        self.cloud(|change| is_safe(change, until));
        let for_workers = std::mem::replace(&mut self.tail, for_servers);

        self.stage = Stage::Network;
        self.configure_bastion();
        [for_workers, self.tail.clone()].concat()
    }

    /// Whether its machine can be stopped as it is: it is known to serve no one.
    fn is_safe_to_stop(&self, node: &Node) -> bool {
        let is_outside = node.registration.is_absent() && node.member.is_absent();
        node.is_blank()
            || (self.is_restoring() && node.is_control_plane())
            || (is_outside && !node.has_joined() && (self.exists || !node.machine.is_unknown()))
    }

    pub(super) fn configure_bastion(&mut self) {
        let Some(bastion) = &self.world.bastion else {
            return;
        };
        let mut changes = self.steps.iter().flat_map(|step| step.cloud_changes());
        let is_touched = changes.any(|change| change.machine.as_ref() == Some(&bastion.name));
        let drift = bastion.drift.present().into_iter().flatten();
        let drift = drift.filter(|_| !is_touched && !matches!(self.intent.goal, Goal::Replace(_)));
        let reasons: Vec<Reason> = drift.map(Reason::from).collect();
        if is_touched || !reasons.is_empty() || (bastion.drift.is_unknown() && !self.exists) {
            self.because(reasons, Operation::ConfigureBastion, &bastion.name);
        }
    }
}
