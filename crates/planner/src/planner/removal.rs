//! How nodes leave: drained, out of etcd, stopped and gone from Kubernetes, and only then deleted.

use keelwright_model::{Action, Stage};

use super::draft::{Draft, disrupts};
use crate::{
    Change, Gate, Node, NodeState, Observed, Operation, Origin, Readiness, Reason, Refusal,
};

const LEFT_THE_FILE: (&str, &str) = ("pools", "no longer has it");

impl Draft<'_> {
    /// The last stage: what has left the file leaves the cluster, and then the cloud.
    pub(super) fn cleanup(&mut self) -> Result<(), Refusal> {
        let mut leaving = self.select(|node| {
            !node.is_wanted() && !is_unmanaged(node) && node.origin != Origin::Autoscaled
        });
        leaving.sort_by_key(Node::is_control_plane);
        if !self.voters().any(Node::is_wanted)
            && let Some(last) = leaving.iter().rfind(|it| it.member.present().is_some())
        {
            let node = last.name.clone();
            return Err(Refusal::LastMember { node });
        }
        // All are cordoned first, so that no pod moves to a node that is about to go.
        let running: Vec<_> = leaving.iter().filter(|node| has_pods(node)).collect();
        if running.len() > 1 {
            self.together(&running, |draft, node| {
                draft.then(Operation::Cordon, &node.name);
            });
        }
        for node in &leaving {
            self.remove(node);
        }
        // The old access path, such as a bastion, goes here, when no node needs it any more.
        let nodes = &self.world.nodes;
        let is_node = |name: &String| nodes.iter().any(|node| node.name == *name);
        self.cloud(|it| !(disrupts(it) && it.machine.as_ref().is_some_and(is_node)));
        Ok(())
    }

    /// Removes a node that has left the file, and what the cloud has of it.
    pub(super) fn remove(&mut self, node: &Node) {
        let (field, remark) = LEFT_THE_FILE;
        self.remove_from_cluster(node, Reason::remark(field, remark));
        self.cloud(|change: &Change| {
            change.action == Action::Delete && change.machine.as_ref() == Some(&node.name)
        });
    }

    /// Clears away what the cluster remembers of a machine that is gone.
    pub(super) fn forget(&mut self, node: &Node) {
        let (field, remark) = match node.pool {
            Some(_) => ("machine", "was lost"),
            None => LEFT_THE_FILE,
        };
        let first = self.steps.len();
        self.leave_etcd(node);
        self.delete_node(node);
        self.amend(first, |it| it.reasons.push(Reason::remark(field, remark)));
    }

    pub(super) fn remove_from_cluster(&mut self, node: &Node, reason: Reason) {
        let first = self.steps.len();
        if has_pods(node) {
            self.drain(node);
            let can_lose = node.member.present().map(|_| Gate::EtcdCanLose);
            self.amend(first, |step| step.gates.extend(can_lose));
            node.succeeded_by
                .iter()
                .for_each(|pool| self.then(Operation::AwaitScaleUp, pool));
        }
        if node.member.present().is_some() && node.has_joined() {
            self.gated(vec![Gate::EtcdCanLose], Operation::Withdraw, &node.name);
        }
        let irreversible = self.steps.len();
        self.leave_etcd(node);
        match (node.origin, node.machine.present()) {
            (Origin::Made, Some(state)) if !state.is_blank() => {
                self.then(Operation::Stop, &node.name);
                // Until its machine is deleted, it is as one that has yet to join.
                self.expect(&node.name, |node| {
                    node.machine = Observed::Present(NodeState::default());
                });
            }
            (Origin::Existing, Some(state)) if state.noted || !state.is_blank() => self.reset(node),
            _ => {}
        }
        self.delete_node(node);
        if has_pods(node) && node.origin != Origin::Foreign {
            // Pods that an earlier drain moved here may have brought new claims.
            self.amend(irreversible, |step| {
                step.gates.push(Gate::HoldsOnly(node.claims.clone()));
                if node.origin == Origin::Made {
                    step.claims.clone_from(&node.claims);
                }
            });
        }
        self.amend(first, |step| step.reasons.push(reason));
    }

    pub(super) fn drain(&mut self, node: &Node) {
        if node.registration.present().is_some() {
            let place = self.steps.len();
            self.then(Operation::Drain, &node.name);
            self.amend(place, |step| step.pods.clone_from(&node.bare_pods));
        }
    }

    fn leave_etcd(&mut self, node: &Node) {
        if node.member.present().is_some() {
            self.gated(vec![Gate::EtcdCanLose], Operation::LeaveEtcd, &node.name);
            self.expect(&node.name, |node| node.member = Observed::Absent);
        }
    }

    pub(super) fn delete_node(&mut self, node: &Node) {
        if node.registration.present().is_some() {
            self.then(Operation::DeleteNode, &node.name);
            self.expect(&node.name, |node| node.registration = Observed::Absent);
        }
    }

    fn reset(&mut self, node: &Node) {
        let place = self.steps.len();
        self.then(Operation::Reset, &node.name);
        if !node.is_blank() {
            self.amend(place, |step| step.claims.clone_from(&node.claims));
        }
        self.expect(&node.name, |node| {
            node.machine = Observed::Present(NodeState::default());
            node.fresh = true;
        });
    }

    /// Ends a cluster without draining it, so that a dead one goes as easily as a live one.
    pub(super) fn destroy(&mut self) {
        self.enter(Stage::Cleanup);
        let world = self.world;
        if world.founded
            && (world.pools.iter().any(|it| it.autoscaled)
                || world.nodes.iter().any(|it| it.group.is_some()))
            && !world.cloud.is_empty()
        {
            self.then(Operation::StopAutoscaler, crate::World::AUTOSCALER);
        }
        // Workers first: the way to them may lead through a control plane.
        for control_planes in [false, true] {
            let installed = self.select(|node| {
                node.origin == Origin::Existing
                    && node.is_control_plane() == control_planes
                    && (node.machine.present()).is_some_and(|it| it.noted || !it.is_blank())
            });
            self.together(&installed, |draft, node| {
                let place = draft.steps.len();
                draft.reset(node);
                let reason = Reason::remark("machine", "stays, and is reset");
                draft.amend(place, |step| step.reasons.push(reason));
            });
        }
        self.cloud(|_| true);
    }
}

/// Whether pods may still run on it.
fn has_pods(node: &Node) -> bool {
    node.registration.present().is_some() && !node.is_blank()
}

/// A live worker that someone else has joined does not carry the cluster's mark.
pub(super) fn is_unmanaged(node: &Node) -> bool {
    let is_silent =
        (node.registration.present()).is_some_and(|it| it.readiness == Readiness::Silent);
    node.origin == Origin::Foreign && node.member.present().is_none() && !is_silent
}
