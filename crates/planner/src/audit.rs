//! A second opinion on every plan. It knows the rules and not the planner, and shares no code with it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use keelwright_model::Action;

use crate::{
    Effect, Gate, Goal, Intent, Member, Node, Observed, Operation, Origin, Plan, Step, World, kind,
};

/// A step that breaks a rule.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    /// The rule.
    pub rule: Rule,
    /// The node or resource that the step is about.
    pub name: String,
}

/// What a plan must never do.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's text says what it means")]
pub enum Rule {
    #[strum(to_string = "waits for a step that comes after it")]
    Order,
    #[strum(to_string = "stops with pods on it")]
    Undrained,
    #[strum(to_string = "goes while etcd or Kubernetes may still count on it")]
    StillMember,
    #[strum(to_string = "may cost etcd its quorum")]
    Quorum,
    #[strum(to_string = "takes down more of its pool than may be unavailable")]
    Unavailable,
    #[strum(to_string = "would found a second cluster")]
    FoundedTwice,
    #[strum(to_string = "loses data without saying so, or without leave")]
    DataLoss,
    #[strum(to_string = "is given up with no replacement")]
    NoReplacement,
    #[strum(to_string = "is not this run's to disturb")]
    NotOurs,
    #[strum(to_string = "would be left behind by a rotation")]
    LeftBehind,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.name, self.rule)
    }
}

/// The rules that the steps which would now run break. A forecast is audited when its turn comes.
pub fn audit(world: &World, intent: &Intent, plan: &Plan) -> Vec<Finding> {
    let voters = (world.nodes.iter()).filter(|it| it.member == Observed::Present(Member::Voter));
    let mut walk = Walk {
        world,
        intent,
        steps: plan.certain(),
        nodes: world.nodes.iter().map(|it| (&*it.name, it)).collect(),
        history: BTreeMap::new(),
        voters: voters.map(|node| node.name.as_str()).collect(),
        down: BTreeMap::new(),
        last_of_etcd: None,
        findings: Vec::new(),
    };
    for (place, step) in plan.certain().iter().enumerate() {
        walk.step(place, step);
    }
    walk.check_returns(plan);
    walk.findings
}

/// What a step does to a node.
#[derive(Clone, Copy, PartialEq)]
enum Impact {
    Restart,
    Reboot,
    /// Kubernetes is stopped for good.
    Stop,
    /// Its disk is lost.
    Wipe,
}

struct Walk<'a> {
    world: &'a World,
    intent: &'a Intent,
    steps: &'a [Step],
    nodes: BTreeMap<&'a str, &'a Node>,
    /// The places of the steps so far, by their node.
    history: BTreeMap<&'a str, Vec<usize>>,
    voters: BTreeSet<&'a str>,
    /// The nodes that have been taken down, each with the step that found it healthy again.
    down: BTreeMap<&'a str, Option<usize>>,
    last_of_etcd: Option<usize>,
    findings: Vec<Finding>,
}

impl<'a> Walk<'a> {
    fn require(&mut self, holds: bool, rule: Rule, name: &str) {
        if !holds {
            let name = name.to_owned();
            self.findings.push(Finding { rule, name });
        }
    }

    /// Whether the step at `place` waits, directly or not, for the one at `earlier`.
    fn follows(&self, place: usize, earlier: usize) -> bool {
        let (mut open, mut seen) = (vec![place], BTreeSet::new());
        while let Some(place) = open.pop() {
            if place == earlier {
                return true;
            }
            if let (true, Some(step)) =
                (place > earlier && seen.insert(place), self.steps.get(place))
            {
                open.extend(&step.after);
            }
        }
        false
    }

    /// Whether a step of this node that passes `test` has ended when the one at `place` starts.
    fn has_had(&self, name: &str, place: usize, test: impl Fn(&Step) -> bool) -> bool {
        let mut earlier = self.history.get(name).into_iter().flatten();
        earlier.any(|it| self.steps.get(*it).is_some_and(&test) && self.follows(place, *it))
    }

    fn step(&mut self, place: usize, step: &'a Step) {
        let name = step.name.as_str();
        self.require(step.after.iter().all(|it| *it < place), Rule::Order, name);
        self.history.entry(name).or_default().push(place);
        match &step.operation {
            Operation::Cloud(changes) => {
                for change in changes {
                    let mut known = self.world.cloud.iter().filter(|it| it.blocked.is_some());
                    let is_blocked = known.any(|it| it.change.is_like(change));
                    self.require(!is_blocked, Rule::NoReplacement, &change.name);
                    self.require(
                        !change.loses_data || self.may_lose(),
                        Rule::DataLoss,
                        &change.name,
                    );
                    let machine = change.machine.as_deref().unwrap_or_default();
                    if change.kind == kind::MACHINE && change.is_disruptive() && !change.restarts {
                        self.wipe(place, &change.name, &change.claims);
                    } else if change.is_disruptive() && change.action != Action::Delete {
                        self.disrupt(place, machine, Impact::Reboot);
                    }
                }
            }
            Operation::Reset => self.wipe(place, name, &step.claims),
            Operation::Stop => self.disrupt(place, name, Impact::Stop),
            Operation::Unmount | Operation::Reboot | Operation::Patch => {
                self.disrupt(place, name, Impact::Reboot)
            }
            Operation::Renew => self.disrupt(place, name, Impact::Restart),
            Operation::Rotate => {
                for node in self.world.nodes.iter().filter(|node| node.is_wanted()) {
                    self.require(
                        node.has_joined() && node.drift().is_empty(),
                        Rule::LeftBehind,
                        &node.name,
                    );
                }
                for node in self
                    .world
                    .nodes
                    .iter()
                    .filter(|node| node.origin == Origin::Autoscaled)
                {
                    self.require(node.drift().is_empty(), Rule::LeftBehind, &node.name);
                }
            }
            Operation::Reconfigure(drift) => match drift.iter().map(|it| it.effect).max() {
                Some(Effect::Reboot) => self.disrupt(place, name, Impact::Reboot),
                Some(Effect::Restart) => self.disrupt(place, name, Impact::Restart),
                Some(Effect::Live) | None => {}
            },
            Operation::LeaveEtcd => {
                let is_last = self.voters.remove(name) && self.voters.is_empty();
                let is_safe = !is_last && step.gates.contains(&Gate::EtcdCanLose);
                self.require(is_safe, Rule::Quorum, name);
                self.check_etcd_ordering(place, name);
            }
            Operation::Found => self.found(place, name),
            Operation::Join if self.nodes.get(name).is_some_and(|it| it.is_control_plane()) => {
                self.voters.insert(name);
                self.check_etcd_ordering(place, name);
            }
            Operation::AwaitHealth { .. } => {
                self.down.entry(name).and_modify(|back| *back = Some(place));
            }
            Operation::AwaitScaleUp => {
                let is_of_pool = |node: &str| {
                    self.nodes
                        .get(node)
                        .is_some_and(|it| it.group.as_deref() == Some(name))
                };
                self.down
                    .iter_mut()
                    .filter(|(node, back)| back.is_none() && is_of_pool(node))
                    .for_each(|(_, back)| *back = Some(place));
            }
            Operation::Uninstall(_) => {
                let addon = self.world.addons.iter().find(|addon| addon.name == name);
                self.lose(addon.map_or(&[], |it| &it.claims), &step.claims, name);
            }
            Operation::Restore(_) => {
                let is_asked = self.intent.goal == Goal::Restore && !self.world.restored;
                self.require(is_asked, Rule::DataLoss, name);
            }
            _ => {}
        }
    }

    fn may_lose(&self) -> bool {
        self.intent.delete_volumes && !self.world.protected
    }

    fn lose(&mut self, claims: &[String], named: &[String], name: &str) {
        let is_told = claims.iter().all(|claim| named.contains(claim));
        self.require(
            claims.is_empty() || (is_told && self.may_lose()),
            Rule::DataLoss,
            name,
        );
    }

    fn wipe(&mut self, place: usize, name: &'a str, named: &[String]) {
        if let Some(node) = self.nodes.get(name).filter(|node| !node.is_blank()) {
            self.lose(&node.claims, named, name);
        }
        self.disrupt(place, name, Impact::Wipe);
    }

    fn disrupt(&mut self, place: usize, name: &'a str, impact: Impact) {
        let Some(&node) = self.nodes.get(name) else {
            return;
        };
        let is_concerned = match &self.intent.goal {
            Goal::Replace(it) => {
                it == name || (node.is_control_plane() && impact == Impact::Restart)
            }
            Goal::Reboot(Some(it)) | Goal::Patch(Some(it)) => {
                it == name || node.pool.as_ref() == Some(it)
            }
            _ => true,
        };
        self.require(
            is_concerned && node.origin != Origin::Foreign,
            Rule::NotOurs,
            name,
        );
        let restores = self.intent.goal == Goal::Restore && !self.world.restored;
        let is_given_up =
            self.intent.goal == Goal::Destroy || (restores && node.is_control_plane());
        // With no API there is no quorum to keep, and no way to drain.
        let is_cure = !self.world.api_serves
            && (self.steps.get(place)).is_some_and(|it| {
                matches!(it.operation, Operation::Reconfigure(_)) || self.intent.goal == Goal::Renew
            });
        if is_given_up || is_cure || node.is_blank() {
            return;
        }
        let had = |operation: Operation| self.has_had(name, place, |it| it.operation == operation);
        let is_registered = !node.registration.is_absent();
        let is_alone =
            (self.nodes.values()).all(|it| it.name == name || it.registration.is_absent());
        let is_drained = !is_registered || had(Operation::Drain);
        let is_member = !node.member.is_absent() && !had(Operation::LeaveEtcd);
        let is_listed = is_registered && node.origin == Origin::Made && !had(Operation::DeleteNode);
        // A machine that the lock does not know may serve a cluster that could not be asked.
        let is_unseen = node.machine.is_unknown() && !node.in_lock && !self.world.api_serves;
        let counts = match impact {
            Impact::Wipe => {
                is_member || is_unseen || (is_listed && self.world.installation.is_none())
            }
            Impact::Stop => is_member,
            Impact::Restart | Impact::Reboot => false,
        };
        let may_keep_pods = impact == Impact::Restart || (impact == Impact::Reboot && is_alone);
        self.require(is_drained || may_keep_pods, Rule::Undrained, name);
        self.require(!counts, Rule::StillMember, name);
        if is_member {
            let is_gated = self.has_had(name, place, |it| it.gates.contains(&Gate::EtcdCanSpare));
            self.require(is_gated, Rule::Quorum, name);
            self.check_etcd_ordering(place, name);
        }
        if is_registered && (node.is_wanted() || self.world.pool_scaling(node).is_some()) {
            self.take_down(place, node);
        }
    }

    /// Whatever changes etcd's members, or stops one, waits for the last step that did.
    fn check_etcd_ordering(&mut self, place: usize, name: &str) {
        let last = self.last_of_etcd.replace(place);
        let is_in_turn = last.is_none_or(|last| self.follows(place, last));
        self.require(is_in_turn, Rule::Quorum, name);
    }

    fn take_down(&mut self, place: usize, node: &'a Node) {
        let is_back = |back: &Option<usize>| back.is_some_and(|it| self.follows(place, it));
        let down = self.down.iter().filter(|(_, back)| !is_back(back));
        self.down = down.map(|(name, back)| (*name, *back)).collect();
        let was_up = node
            .registration
            .present()
            .is_some_and(|it| it.trouble.is_none())
            && (node.serves || !node.is_control_plane());
        if !was_up {
            return;
        }
        self.down.insert(&node.name, None);
        let beside = self.down.keys().filter_map(|name| self.nodes.get(name));
        let pool = (self.world.pools.iter())
            .find(|pool| Some(&pool.name) == node.pool.as_ref().or(node.group.as_ref()));
        let (count, limit, rule) = if node.is_control_plane() {
            (
                beside.filter(|it| it.is_control_plane()).count(),
                1,
                Rule::Quorum,
            )
        } else {
            let limit = pool.map_or(1, |pool| pool.max_unavailable);
            (
                beside
                    .filter(|it| (&it.pool, &it.group) == (&node.pool, &node.group))
                    .count(),
                limit,
                Rule::Unavailable,
            )
        };
        self.require(count <= limit, rule, &node.name);
    }

    fn found(&mut self, place: usize, name: &'a str) {
        let is_removed = |node: &Node| {
            let removes = |(step, earlier): (&Step, usize)| {
                let mut in_cloud = step.cloud_changes().iter();
                let removes = (step.operation == Operation::Reset && step.name == node.name)
                    || in_cloud.any(|it| {
                        it.kind == kind::MACHINE && it.name == node.name && it.is_disruptive()
                    });
                removes && self.follows(place, earlier)
            };
            self.steps.iter().zip(0..place).any(removes)
        };
        let may_hold_data = |node: &Node| match &node.machine {
            Observed::Present(state) if state.joined => true,
            Observed::Present(state) => state.holds_etcd && node.name != name && !is_removed(node),
            // An existing machine that has left the file cannot be removed, and is never asked again.
            Observed::Unknown(_) if node.origin == Origin::Existing && !node.is_wanted() => false,
            Observed::Unknown(_) => node.is_control_plane() && !is_removed(node),
            Observed::Absent => false,
        };
        let founder = self.nodes.get(name).and_then(|node| node.machine.present());
        let goes_on = founder.is_some_and(|state| state.founding);
        let is_first = self.voters.is_empty()
            && (goes_on || !self.world.founded)
            && !self.world.nodes.iter().any(may_hold_data);
        self.require(is_first, Rule::FoundedTwice, name);
        self.voters.insert(name);
        self.check_etcd_ordering(place, name);
    }

    /// A node of the file that is taken out of the cluster comes back.
    fn check_returns(&mut self, plan: &Plan) {
        let mut out = BTreeSet::new();
        for step in &plan.steps {
            let node = self.nodes.get(step.name.as_str());
            match step.operation {
                Operation::Stop
                | Operation::Reset
                | Operation::LeaveEtcd
                | Operation::DeleteNode => {
                    let stays = node.filter(|node| node.is_wanted() && !node.is_blank());
                    out.extend(stays.map(|_| step.name.as_str()));
                }
                Operation::Join | Operation::Found => drop(out.remove(step.name.as_str())),
                _ => {}
            }
        }
        for name in out {
            self.require(self.intent.goal == Goal::Destroy, Rule::NoReplacement, name);
        }
    }
}
