//! The workers' stage, and how a machine of either role comes to join.

use std::collections::BTreeSet;

use super::draft::{Draft, Tail, assume_healthy};
use super::roll::Reach;
use crate::{Node, NodeState, Observed, Operation, Readiness, Refusal, Step, kind};

impl Draft<'_> {
    /// Newcomers join together, then each pool is rolled. They are prepared once their machines
    /// are `built`, and join once the cluster is `open` to them.
    pub(super) fn workers(&mut self, built: &Tail, open: Option<Tail>) -> Result<(), Refusal> {
        self.await_boots(false);
        let servers = self.tail.clone();
        self.tail = open.unwrap_or_else(|| servers.clone());
        self.together(&self.joining_nodes(false), |draft, node| {
            if node.is_blank() {
                draft.forget(node);
            }
            draft.prepare_after(built, node);
            draft.join(Operation::Join, node);
        });
        self.tail.extend(servers.iter().chain(built));
        self.roll_workers()
    }

    pub(super) fn roll_workers(&mut self) -> Result<(), Refusal> {
        let is_down = |node: &Node| {
            (node.registration.present()).is_some_and(|it| it.readiness != Readiness::Ready)
        };
        for pool in &self.world.pools {
            let is_of_pool = |node: &Node| node.pool.as_ref() == Some(&pool.name);
            let nodes = self.select(|node| is_of_pool(node) && !node.is_control_plane());
            let (mut disrupted, rest): (Vec<_>, Vec<_>) =
                nodes.into_iter().partition(|node| self.is_disrupted(node));
            self.renew(&rest, Reach::Machines)?;
            // Those that are down already go first: they cost nothing, and may free the others.
            let down: Vec<_> = disrupted.extract_if(.., |node| is_down(node)).collect();
            let staying_down = rest.iter().filter(|node| is_down(node)).count();
            let room = pool.max_unavailable.saturating_sub(staying_down).max(1);
            self.renew(&down, Reach::Machines)?;
            for batch in disrupted.chunks(room) {
                self.renew(batch, Reach::Machines)?;
            }
        }
        Ok(())
    }

    /// Waits for silent machines that may only be booting: those that are new or no part of the
    /// cluster, and those that the cloud has just started.
    pub(super) fn await_boots(&mut self, control_planes: bool) {
        let changes = self.steps.iter().flat_map(Step::cloud_changes);
        let started = changes.filter(|change| change.kind == kind::MACHINE);
        let started: BTreeSet<_> = started.map(|change| &change.name).collect();
        let booting = self.select(|node| {
            node.is_wanted()
                && node.is_control_plane() == control_planes
                && node.machine.is_unknown()
                && (node.booting || node.registration.is_absent() || started.contains(&node.name))
                && !node.host_is_down
                && self.disruptions_of(&node.name).is_empty()
        });
        for node in &booting {
            self.expect(&node.name, |node| {
                match (node.booting, node.registration.is_absent()) {
                    (true, _) => node.machine = Observed::Present(NodeState::default()),
                    (false, true) => {
                        node.machine = Observed::Present(NodeState {
                            joining: true,
                            ..NodeState::default()
                        });
                    }
                    (false, false) => assume_healthy(node),
                }
            });
        }
        if !booting.is_empty() {
            self.observe(booting.into_iter().map(|node| node.name).collect());
        }
    }

    /// The nodes whose machines are to join as they are.
    pub(super) fn joining_nodes(&self, control_planes: bool) -> Vec<Node> {
        self.select(|node| {
            node.is_wanted()
                && node.is_control_plane() == control_planes
                && node.machine.present().is_some_and(|state| !state.joined)
                && !self.is_rebuilt(node)
        })
    }

    /// Prepares a machine as soon as it is `built`, beside whatever else goes on.
    pub(super) fn prepare_after(&mut self, built: &Tail, node: &Node) {
        let before = std::mem::replace(&mut self.tail, built.clone());
        self.then(Operation::Prepare, &node.name);
        self.tail.extend(before);
    }
}
