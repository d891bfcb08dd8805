//! Rotating keys. A pass begins only once a look has found every node through the one before.

use super::draft::Draft;
use super::removal::is_unmanaged;
use super::roll::Reach;
use crate::Readiness;
use crate::{
    Cause, Change, Drift, Effect, Node, Observed, Operation, Pass, Reason, Refusal, Rotation,
    Stage, Step,
};

impl Draft<'_> {
    pub(super) fn rotate(&mut self) -> Result<(), Refusal> {
        let world = self.world;
        let Some(rotation) = &world.rotation else {
            return self.assemble();
        };

        self.assemble()?;
        self.stage = Stage::ControlPlane;

        let silent = self
            .world
            .nodes
            .iter()
            .filter(|node| node.is_wanted() && node.machine.is_unknown());
        let silent = Vec::from_iter(silent.map(|node| node.name.clone()));
        let bastion = world
            .bastion
            .iter()
            .filter(|it| it.drift.is_unknown())
            .map(|it| &it.name);
        let silence = silent
            .iter()
            .chain(bastion)
            .next()
            .map(|name| format!("{name} does not answer"));
        match (self.pending().or(silence), &rotation.reached) {
            (Some(pending), None) => return Err(Refusal::NotAtRest { pending }),
            (Some(_), Some(_)) => self.observe(silent),
            (None, reached) => {
                self.steps.clear();
                self.tail.clear();
                if reached.is_none() {
                    self.refuse_unmanaged_nodes(rotation)?;
                    self.then(Operation::Snapshot, &world.name);
                }
                // One that a killed run has restarted may not have come back with the new keys.
                let is_unwell = |node: &&Node| {
                    node.is_wanted()
                        && node
                            .registration
                            .present()
                            .is_some_and(|it| it.readiness != Readiness::Ready)
                };
                let unwell = Vec::from_iter(
                    world
                        .nodes
                        .iter()
                        .filter(is_unwell)
                        .map(|node| node.name.clone()),
                );
                if !unwell.is_empty() {
                    self.then(Operation::AwaitReady(unwell), &world.name);
                }
            }
        }

        let mut last = rotation.reached.as_ref();
        for pass in &rotation.ahead {
            self.advance_rotation(rotation, last, &pass.purpose);
            self.observe(Vec::new());
            self.forecast_pass(rotation, pass)?;
            last = Some(pass);
        }
        self.advance_rotation(rotation, last, "the rotation ends");
        Ok(())
    }

    /// The first thing that the steps so far would change.
    fn pending(&self) -> Option<String> {
        let in_cloud = self.steps.iter().flat_map(Step::cloud_changes).cloned();
        let mut changes = in_cloud.chain(
            Change::inside(&self.steps)
                .into_iter()
                .map(|(change, _)| change),
        );
        let blocked = self
            .world
            .cloud
            .iter()
            .find(|it| it.blocked.is_some())
            .map(|it| it.change.clone());
        changes
            .next()
            .or(blocked)
            .map(|change| format!("`{change}` is still to be done"))
    }

    fn refuse_unmanaged_nodes(&self, rotation: &Rotation) -> Result<(), Refusal> {
        let reaches_workers = rotation
            .ahead
            .iter()
            .any(|it| it.workers > Some(Effect::Live));
        match self
            .world
            .nodes
            .iter()
            .find(|node| reaches_workers && is_unmanaged(node))
        {
            Some(node) => Err(Refusal::NotAtRest {
                pending: format!(
                    "{} runs, which someone else has joined and which would be shut out",
                    node.name
                ),
            }),
            None => Ok(()),
        }
    }

    /// Does what must follow the `last` pass, and takes the secrets one phase on.
    fn advance_rotation(&mut self, rotation: &Rotation, last: Option<&Pass>, purpose: &str) {
        let name = &self.world.name;
        self.stage = Stage::ControlPlane;
        if last.is_some_and(|it| it.restarts_pods) {
            self.because(
                vec![Reason::remark(
                    "pods",
                    "all are replaced, each workload in its own way",
                )],
                Operation::RestartPods,
                name,
            );
        }
        if last.is_some_and(|it| it.rewrites_secrets) {
            self.because(
                vec![Reason::remark("Secrets", "are stored anew")],
                Operation::RewriteSecrets,
                name,
            );
        }
        self.because(
            vec![Reason::remark(&rotation.subject, purpose)],
            Operation::Rotate,
            name,
        );
    }

    fn forecast_pass(&mut self, rotation: &Rotation, pass: &Pass) -> Result<(), Refusal> {
        for node in self.nodes.iter_mut().filter(|node| Node::is_wanted(node)) {
            let effect = if node.is_control_plane() {
                pass.control_planes
            } else {
                pass.workers
            };
            if node.machine.is_unknown() {
                super::draft::assume_healthy(node);
            }
            if let Observed::Present(state) = &mut node.machine {
                state.drift.extend(
                    effect.map(|it| Drift::new(&rotation.subject, it).caused_by(Cause::Keys)),
                );
            }
        }
        self.stage = Stage::ControlPlane;
        self.roll_control_planes(Reach::Configuration)?;
        self.stage = Stage::Workers;
        self.roll_workers()?;
        if pass.outdates_templates {
            self.await_scale_ups(vec![Reason::remark("nodes", "are drained and replaced")]);
        }
        Ok(())
    }
}
