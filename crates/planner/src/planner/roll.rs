//! Changing nodes that are in service: few at a time, each behind a health gate.

use keelwright_model::Action;

use super::draft::{Draft, disrupts};
use crate::{
    Cause, Change, Drift, Effect, Gate, Member, Node, Observed, Operation, Origin, Readiness,
    Reason, Refusal, Registration,
};

/// How far a roll goes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Reach {
    /// What runs on the machines, also on those that are about to be built anew.
    Agreement,
    /// What runs on the machines.
    Configuration,
    /// The machines too: they are resized or built anew.
    Machines,
}

/// What is to be done to one node.
struct Renewal {
    node: Node,
    drift: Vec<Drift>,
    /// Its machine is built anew, or wiped.
    rebuilt: bool,
    /// The cloud restarts its machine.
    restarted: bool,
}

impl Renewal {
    fn effect(&self) -> Effect {
        let of_the_machine = (self.rebuilt || self.restarted).then_some(Effect::Reboot);
        let effects = self.drift.iter().map(|drift| drift.effect);
        effects.chain(of_the_machine).max().unwrap_or(Effect::Live)
    }
}

impl Draft<'_> {
    pub(super) fn is_disrupted(&self, node: &Node) -> bool {
        let renewal = self.renewal(&node.name, Reach::Machines);
        renewal.is_some_and(|it| it.effect() > Effect::Live)
    }

    /// Brings nodes of one pool up to date together. What follows waits until they are healthy.
    pub(super) fn renew(&mut self, batch: &[Node], reach: Reach) -> Result<(), Refusal> {
        let renewals = batch.iter().filter_map(|it| self.renewal(&it.name, reach));
        let renewals: Vec<_> = renewals.collect();
        let disrupted = renewals.iter().filter(|it| it.effect() > Effect::Live);
        let disrupted: Vec<_> = disrupted.map(|it| it.node.name.clone()).collect();
        let first = self.steps.len();

        let mut refusal = Ok(());
        self.together(&renewals, |draft, renewal| {
            refusal = refusal.clone().and_then(|()| draft.take_down(renewal));
        });
        refusal?;
        let stopped = renewals.iter().filter(|it| it.rebuilt || it.restarted);
        let stopped: Vec<_> = stopped.map(|it| &it.node).collect();
        if !stopped.is_empty() {
            let until = self.intent.until;
            self.cloud(|change| change.stage <= until && goes_with(change, &stopped));
        }
        self.together(&renewals, Self::return_to_service);

        for renewal in renewals.iter().filter(|it| it.effect() > Effect::Live) {
            self.guard(first, &renewal.node, &disrupted);
        }
        Ok(())
    }

    fn renewal(&self, name: &str, reach: Reach) -> Option<Renewal> {
        let node = self.node(name)?;
        let is_disturbed = !self.disruptions_of(name).is_empty();
        let stops = reach == Reach::Machines && self.can_disrupt(node);
        let rebuilt = reach != Reach::Agreement && self.is_rebuilt(node);
        let is_in_service = node.has_joined() || node.registration.present().is_some();
        if (rebuilt && !stops) || (!rebuilt && (node.is_blank() || !is_in_service)) {
            return None;
        }
        let mut drift = node.drift().to_vec();
        if node.has_joined()
            && node.registration.is_absent()
            && self.intent.goal.maintenance().is_none()
        {
            drift.push(Drift::new("registration", Effect::Restart).caused_by(Cause::Registration));
        }
        Some(Renewal {
            node: node.clone(),
            drift,
            rebuilt,
            restarted: !rebuilt && is_disturbed && stops,
        })
    }

    /// Makes sure of the new before giving up the old: the cloud can do all that stops the machine.
    pub(super) fn can_disrupt(&self, node: &Node) -> bool {
        let disturbances = self.disruptions_of(&node.name);
        disturbances.is_empty() || {
            let until = self.intent.until;
            let possible = self.possible(|it| it.stage <= until && goes_with(it, &[node]));
            (disturbances.iter()).all(|(place, _)| possible.contains(place))
        }
    }

    fn take_down(&mut self, renewal: &Renewal) -> Result<(), Refusal> {
        let node = &renewal.node;
        let reimages = renewal.drift.iter().any(|it| it.cause == Cause::Image);
        let is_of_pair = node.member.present().is_some() && self.voters().count() == 2;
        if renewal.rebuilt {
            return self.remove_for_rebuild(node);
        } else if reimages && is_of_pair && !self.world.rules.reimages_a_pair {
            return Err(Refusal::UpgradesPair {
                node: node.name.clone(),
            });
        }
        // The pods of an only node have nowhere to go.
        let registered = self.nodes.iter().filter(|it| !it.registration.is_absent());
        if renewal.effect() == Effect::Reboot && registered.take(2).count() > 1 {
            self.drain(node);
        }
        let releases = renewal.drift.iter().filter(|it| is_release(it));
        let reasons: Vec<_> = releases.map(Reason::from).collect();
        if !reasons.is_empty() {
            self.because(reasons, Operation::Unmount, &node.name);
        }
        Ok(())
    }

    /// Takes a node out of the cluster so that its machine can be built anew.
    pub(super) fn remove_for_rebuild(&mut self, node: &Node) -> Result<(), Refusal> {
        if node.member == Observed::Present(Member::Voter) && self.voters().count() == 1 {
            return Err(Refusal::OnlyControlPlane {
                node: node.name.clone(),
            });
        }
        let others = self.voters().filter(|it| it.serves && it.name != node.name);
        let (silent, answering): (Vec<_>, Vec<_>) = others.partition(|it| it.machine.is_unknown());
        // In a forecast all are silent, and this very run may be what opens the way to them.
        let serves = node.serves && self.world.api_serves;
        if let (true, Some(silent), []) = (serves, silent.first(), answering.as_slice()) {
            let (node, silent) = (node.name.clone(), silent.name.clone());
            return Err(Refusal::NoSponsor { node, silent });
        }
        self.remove_from_cluster(node, Reason::remark("machine", "is built anew"));
        if node.origin == Origin::Existing {
            self.rebuilds.remove(&node.name);
        }
        Ok(())
    }

    fn return_to_service(&mut self, renewal: &Renewal) {
        let (node, name) = (&renewal.node, &renewal.node.name);
        // Until a network plugin runs no node is Ready, and readiness tells nothing.
        let mut registrations =
            (self.world.nodes.iter()).filter_map(|it| it.registration.present());
        let is_networked = registrations.any(|it| it.readiness == Readiness::Ready);
        let await_health = Operation::AwaitHealth {
            ready: is_networked,
        };
        if renewal.rebuilt {
            self.then(Operation::Prepare, name);
            self.join(Operation::Join, node);
            return self.then(await_health, name);
        }
        if renewal.restarted {
            let reason = Reason::remark("machine", "restarts");
            self.because(vec![reason], Operation::Prepare, name);
        }
        self.reconfigure(name, &renewal.drift);
        let registration = node.registration.present().cloned().unwrap_or_default();
        // A node that does not answer would only hold the run up. It is left cordoned.
        let is_unfinished = registration.cordoned && !node.machine.is_unknown();
        if renewal.effect() > Effect::Live || is_unfinished {
            self.then(await_health, name);
            self.expect(name, |node| node.serves = node.is_control_plane());
        }
        if !registration.marks.is_empty() {
            self.because(registration.marks.clone(), Operation::Label, name);
        }
        if renewal.effect() == Effect::Reboot || is_unfinished {
            let reason =
                is_unfinished.then(|| Reason::remark("cordon", "left by an unfinished run"));
            self.because(Vec::from_iter(reason), Operation::Uncordon, name);
        }
        self.expect(name, |node| {
            node.registration = Observed::Present(Registration {
                cordoned: registration.cordoned && !is_unfinished && !renewal.restarted,
                marks: Vec::new(),
                ..registration
            });
        });
    }

    /// Removes all differences but mounts, which only a drained node gives up.
    pub(super) fn reconfigure(&mut self, name: &str, drift: &[Drift]) {
        let drift = Vec::from_iter(drift.iter().filter(|it| !is_release(it)).cloned());
        if !drift.is_empty() {
            match super::maintenance::operation(&self.intent.goal, &drift) {
                Some(maintenance) => self.because(
                    vec![super::maintenance::reason(&maintenance, &drift)],
                    maintenance,
                    name,
                ),
                None => self.because(
                    drift.iter().map(Reason::from).collect(),
                    Operation::Reconfigure(drift),
                    name,
                ),
            }
        }
        self.expect(name, |node| {
            if let Observed::Present(state) = &mut node.machine {
                state.drift.clear();
            }
        });
    }

    /// Puts the gates before the first step, from `first` on, that disrupts a node.
    fn guard(&mut self, first: usize, node: &Node, batch: &[String]) {
        let spares = node.member.present().map(|_| Gate::EtcdCanSpare);
        let has_room = node.pool.clone().map(|pool| Gate::PoolHasRoom {
            pool,
            batch: batch.to_vec(),
        });
        let mut steps = self.steps.iter_mut().skip(first);
        let step = steps.find(|step| {
            let mut in_cloud = step.cloud_changes().iter();
            (step.name == node.name && step.is_disruptive())
                || in_cloud.any(|it| disrupts(it) && it.machine.as_ref() == Some(&node.name))
        });
        if let Some(step) = step {
            // A cloud step has no name of its own for the gates to be about.
            step.name.clone_from(&node.name);
            step.gates.splice(..0, spares.into_iter().chain(has_room));
        }
    }
}

/// Whether a change can be made while these nodes, and no others, are out of service.
fn goes_with(change: &Change, stopped: &[&Node]) -> bool {
    let is_stopped = |name: &String| stopped.iter().any(|node| node.name == *name);
    change.action != Action::Delete
        && (!disrupts(change) || change.machine.as_ref().is_none_or(is_stopped))
}

pub(super) fn is_release(drift: &Drift) -> bool {
    drift.cause == Cause::Release
}
