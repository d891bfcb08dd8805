//! Rebooting, patching and renewing: a roll in which the maintenance is each machine's only difference.

use super::draft::{Draft, assume_healthy};
use super::roll::Reach;
use crate::{Cause, Drift, Effect, Goal, Node, Observed, Operation, Reason, Refusal, Stage};

impl Draft<'_> {
    pub(super) fn plan_maintenance(&mut self) -> Result<(), Refusal> {
        let (world, goal) = (self.world, &self.intent.goal);
        let is_due = |name: &String| !world.attended.contains(name);
        self.await_reboots();
        let due = self.select(|node| node.is_wanted() && is_due(&node.name));
        let silent = due
            .iter()
            .filter(|node| node.machine.is_unknown())
            .map(|node| &node.name);
        let bastion = world
            .bastion
            .iter()
            .filter(|it| *goal != Goal::Renew && goal.concerns(&it.name, None) && is_due(&it.name));
        let silent = silent.chain(
            bastion
                .clone()
                .filter(|it| it.drift.is_unknown())
                .map(|it| &it.name),
        );
        self.blocked
            .extend(silent.map(|name| format!("{name} does not answer")));
        let bastion = bastion
            .filter_map(|it| Some((&it.name, it.drift.present()?)))
            .next();
        let due = Vec::from_iter(due.into_iter().filter(Node::has_joined));

        if matches!(goal, Goal::Patch(_)) && !world.refreshed {
            let machines = due.iter().map(|node| (&node.name, stage_of(node)));
            let machines =
                Vec::from_iter(machines.chain(bastion.map(|(name, _)| (name, Stage::Network))));
            self.together(&machines, |draft, (name, stage)| {
                draft.stage = *stage;
                draft.then(Operation::Refresh, name);
            });
            if !machines.is_empty() {
                self.observe(Vec::new());
            }
        }
        for node in &mut self.nodes {
            if let Observed::Present(registration) = &mut node.registration {
                registration.marks.clear();
            }
            if let Observed::Present(state) = &mut node.machine {
                state.drift.clear();
            }
        }
        for node in &due {
            let maintenance = self.maintenance(node.drift());
            self.expect(&node.name, |node| {
                if let Observed::Present(state) = &mut node.machine {
                    state.drift = maintenance;
                }
            });
        }

        self.stage = Stage::Network;
        if let Some((name, drift)) = bastion {
            self.reconfigure(name, &self.maintenance(drift));
        }
        self.stage = Stage::ControlPlane;
        if !world.api_serves && *goal == Goal::Renew {
            self.renew_all_at_once()?;
        }
        self.roll_control_planes(Reach::Configuration)?;
        self.stage = Stage::Workers;
        self.roll_workers()
    }

    /// A node that is cordoned and silent is one that a killed run has rebooted.
    fn await_reboots(&mut self) {
        let is_cordoned = |node: &Node| node.registration.present().is_some_and(|it| it.cordoned);
        let away = self.select(|node| {
            node.is_wanted() && node.machine.is_unknown() && !node.host_is_down && is_cordoned(node)
        });
        for node in &away {
            self.expect(&node.name, assume_healthy);
        }
        if !away.is_empty() {
            self.observe(away.into_iter().map(|node| node.name).collect());
        }
    }

    /// With expired certificates there is no quorum until most control planes have new ones.
    fn renew_all_at_once(&mut self) -> Result<(), Refusal> {
        let servers = self.select(|node| node.is_control_plane() && !node.drift().is_empty());
        if servers.is_empty() {
            return Err(Refusal::ApiDown {
                seen: "new certificates have not helped, or none answers".to_owned(),
            });
        }
        self.together(&servers, |draft, node| {
            draft.reconfigure(&node.name, node.drift())
        });
        self.observe(Vec::new());
        self.assume_api();
        Ok(())
    }

    /// What is to be done to a machine that has these differences.
    fn maintenance(&self, found: &[Drift]) -> Vec<Drift> {
        let (field, effect, cause) = match self.intent.goal {
            Goal::Patch(_) if self.world.refreshed => {
                return found
                    .iter()
                    .filter(|it| it.cause == Cause::Updates)
                    .cloned()
                    .collect();
            }
            Goal::Patch(_) => ("its updates, if it has any", Effect::Reboot, Cause::Updates),
            Goal::Renew if !self.world.rules.is_immutable => {
                ("certificates", Effect::Restart, Cause::Certificates)
            }
            _ => ("machine", Effect::Reboot, Cause::Reboot),
        };
        vec![Drift::new(field, effect).caused_by(cause)]
    }
}

fn stage_of(node: &Node) -> Stage {
    if node.is_control_plane() {
        Stage::ControlPlane
    } else {
        Stage::Workers
    }
}

/// Unlike a reconfiguration, these carry out none of the file's edits.
pub(super) fn operation(goal: &Goal, drift: &[Drift]) -> Option<Operation> {
    goal.maintenance()?;
    Some(match drift.first()?.cause {
        Cause::Updates => Operation::Patch,
        Cause::Certificates => Operation::Renew,
        _ => Operation::Reboot,
    })
}

pub(super) fn reason(operation: &Operation, drift: &[Drift]) -> Reason {
    let fields = Vec::from_iter(drift.iter().map(|it| it.field.as_str())).join(" and ");
    match operation {
        Operation::Patch => Reason::remark(
            "patch",
            &format!("{fields}; it reboots only if it needs to"),
        ),
        Operation::Renew => Reason::remark(&fields, "are issued anew"),
        _ => Reason::remark(&fields, "reboots"),
    }
}
