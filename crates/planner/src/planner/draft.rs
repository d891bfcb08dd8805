//! A plan under way, and the world as it will be once the steps so far have run.

use std::collections::{BTreeMap, BTreeSet};

use keelwright_model::{Action, Stage};

use crate::{
    Change, Gate, Goal, Intent, Member, Node, NodeState, Observed, Operation, Origin, Plan, Reason,
    Refusal, Registration, Step, World, kind,
};

/// The steps that whatever comes next must wait for.
pub(super) type Tail = Vec<usize>;

pub(super) struct Draft<'a> {
    pub(super) world: &'a World,
    pub(super) intent: &'a Intent,
    /// Whether a cluster runs or has run.
    pub(super) exists: bool,
    /// The world's nodes, as the steps so far leave them.
    pub(super) nodes: Vec<Node>,
    /// The machines that are still to be built anew or wiped for a reason of ours.
    pub(super) rebuilds: BTreeSet<String>,
    pub(super) stage: Stage,
    pub(super) tail: Tail,
    pub(super) steps: Vec<Step>,
    /// What cannot be done now, beside the cloud's changes.
    pub(super) blocked: Vec<String>,
    /// The cloud changes that no step has yet, by their places in the world.
    open: BTreeSet<usize>,
    /// Those of each machine that replace or restart something.
    disturbances: BTreeMap<&'a str, Vec<usize>>,
    places: BTreeMap<&'a str, usize>,
}

impl<'a> Draft<'a> {
    pub(super) fn new(world: &'a World, intent: &'a Intent) -> Self {
        let open = match &intent.goal {
            Goal::Replace(name) => needed_to_replace(world, name),
            goal if goal.maintenance().is_some() => BTreeSet::new(),
            _ => (0..world.cloud.len()).collect(),
        };
        let mut disturbances: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (place, cloud) in world.cloud.iter().enumerate() {
            if let (Some(machine), true) = (&cloud.change.machine, disrupts(&cloud.change)) {
                disturbances.entry(&**machine).or_default().push(place);
            }
        }
        let names = world.nodes.iter().map(|node| node.name.as_str());
        Self {
            world,
            intent,
            exists: super::exists(world),
            nodes: world.nodes.clone(),
            rebuilds: super::rebuilds(world, intent),
            stage: Stage::Network,
            tail: Tail::new(),
            steps: Vec::new(),
            blocked: Vec::new(),
            open,
            disturbances,
            places: names.zip(0..).collect(),
        }
    }

    /// Begins a stage, and says whether it is to run.
    pub(super) fn enter(&mut self, stage: Stage) -> bool {
        self.stage = stage;
        stage <= self.intent.until
    }

    pub(super) fn is_restoring(&self) -> bool {
        self.intent.goal == Goal::Restore && !self.world.restored
    }

    /// The nodes that pass a test, of those that the intent is about.
    pub(super) fn select(&self, test: impl Fn(&Node) -> bool) -> Vec<Node> {
        let concerns = |node: &&Node| self.intent.goal.concerns(&node.name, node.pool.as_deref());
        let nodes = self.nodes.iter().filter(concerns);
        nodes.filter(|node| test(node)).cloned().collect()
    }

    pub(super) fn node(&self, name: &str) -> Option<&Node> {
        self.nodes.get(*self.places.get(name)?)
    }

    /// Notes what a step does to a node.
    pub(super) fn expect(&mut self, name: &str, edit: impl FnOnce(&mut Node)) {
        if let Some(node) = self.places.get(name).and_then(|it| self.nodes.get_mut(*it)) {
            edit(node);
        }
    }

    /// Adds a step after the tail, and makes it the tail.
    pub(super) fn then(&mut self, operation: Operation, name: &str) {
        let mut step = Step::new(operation, name, self.stage);
        step.after = std::mem::replace(&mut self.tail, vec![self.steps.len()]);
        step.after.sort_unstable();
        step.after.dedup();
        self.steps.push(step);
    }

    /// Edits the step at `place`, if one has been added there.
    pub(super) fn amend(&mut self, place: usize, edit: impl FnOnce(&mut Step)) {
        if let Some(step) = self.steps.get_mut(place) {
            edit(step);
        }
    }

    /// As [`then`](Self::then), with the differences that call for it.
    pub(super) fn because(&mut self, reasons: Vec<Reason>, operation: Operation, name: &str) {
        let place = self.steps.len();
        self.then(operation, name);
        self.amend(place, |step| step.reasons = reasons);
    }

    /// As [`then`](Self::then), behind gates.
    pub(super) fn gated(&mut self, gates: Vec<Gate>, operation: Operation, name: &str) {
        let place = self.steps.len();
        self.then(operation, name);
        self.amend(place, |step| step.gates = gates);
    }

    /// Adds the steps of each item beside those of the others. What comes next waits for all.
    pub(super) fn together<T>(&mut self, items: &[T], mut add: impl FnMut(&mut Self, &T)) {
        let (start, mut ends) = (self.tail.clone(), BTreeSet::new());
        let earlier = BTreeSet::from_iter(&start);
        for item in items {
            add(self, item);
            if self.tail != start {
                let end = std::mem::replace(&mut self.tail, start.clone());
                ends.extend(end.into_iter().filter(|place| !earlier.contains(place)));
            }
        }
        if !ends.is_empty() {
            self.tail = Vec::from_iter(ends);
        }
    }

    /// Ends what is certain: the steps after this one are planned again before they run.
    pub(super) fn observe(&mut self, awaited: Vec<String>) {
        self.then(Operation::Observe(awaited), &self.world.name);
    }

    /// Makes a prepared machine a node.
    pub(super) fn join(&mut self, operation: Operation, node: &Node) {
        let is_whole = (operation == Operation::Join && node.is_control_plane())
            .then_some(Gate::EtcdIsWhole)
            .into_iter();
        let (place, disk) = (self.steps.len(), node.destination());
        self.gated(is_whole.collect(), operation, &node.name);
        let reason = disk.and_then(Reason::of_destination);
        self.amend(place, |step| step.reasons.extend(reason));
        self.expect(&node.name, assume_healthy);
    }

    /// The cloud changes that pass a test and need none that does not, by their places.
    pub(super) fn possible(&self, test: impl Fn(&Change) -> bool) -> BTreeSet<usize> {
        let cloud = |place: &usize| self.world.cloud.get(*place);
        let passes =
            |place: &usize| cloud(place).is_some_and(|it| it.blocked.is_none() && test(&it.change));
        let mut chosen: BTreeSet<_> = self.open.iter().copied().filter(passes).collect();
        loop {
            let is_missing = |it: &usize| self.open.contains(it) && !chosen.contains(it);
            let waits = |it: &&usize| cloud(it).is_some_and(|it| it.after.iter().any(is_missing));
            let waiting: Vec<_> = chosen.iter().filter(waits).copied().collect();
            if waiting.is_empty() {
                return chosen;
            }
            for place in waiting {
                chosen.remove(&place);
            }
        }
    }

    /// Adds a step for the changes that are [`possible`](Self::possible), if there are any.
    pub(super) fn cloud(&mut self, test: impl Fn(&Change) -> bool) {
        let mut changes = Vec::new();
        for place in self.possible(test) {
            self.open.remove(&place);
            changes.extend(self.world.cloud.get(place).map(|it| it.change.clone()));
        }
        for change in &mut changes {
            if change.action == Action::Delete {
                change.stage = self.stage;
            }
            if change.kind == kind::MACHINE && change.action != Action::Update {
                self.rebuilds.remove(&change.name);
                let is_made = change.action != Action::Delete;
                self.expect(&change.name.clone(), |node| {
                    if !node.machine.is_absent() {
                        change.claims = std::mem::take(&mut node.claims);
                        change.loses_data |= !change.claims.is_empty();
                    }
                    node.machine = is_made.then(NodeState::default).into();
                    (node.fresh, node.serves) = (true, false);
                });
            }
        }
        if !changes.is_empty() {
            self.then(Operation::Cloud(changes), "");
        }
    }

    /// What the cloud has yet to do that stops a machine, with its place in the world.
    pub(super) fn disruptions_of(&self, machine: &str) -> Vec<(usize, &'a Change)> {
        let places = self.disturbances.get(machine).into_iter().flatten();
        let open = places.filter(|place| self.open.contains(place));
        open.filter_map(|place| Some((*place, &self.world.cloud.get(*place)?.change)))
            .collect()
    }

    /// Whether a node's machine is still to be built anew, or wiped if it is not ours to build.
    pub(super) fn is_rebuilt(&self, node: &Node) -> bool {
        let replaces = |(_, change): &(usize, &Change)| {
            change.kind == kind::MACHINE && change.action == Action::Replace
        };
        match node.origin {
            Origin::Made => self.disruptions_of(&node.name).iter().any(replaces),
            Origin::Existing => self.rebuilds.contains(&node.name),
            Origin::Foreign | Origin::Autoscaled => false,
        }
    }

    /// A cloud change that no step has is waiting for a later stage or a host, or cannot be made.
    pub(super) fn finish(self) -> Result<Plan, Refusal> {
        let mut plan = Plan {
            blocked: self.blocked,
            ..Plan::default()
        };
        let left = self.open.iter().filter_map(|it| self.world.cloud.get(*it));
        for cloud in left.clone() {
            let (change, why) = (&cloud.change, &cloud.blocked);
            plan.blocked
                .extend(why.iter().map(|why| format!("cannot {change} now: {why}")));
        }
        let must_be_whole = plan.blocked.is_empty() && self.intent.until == Stage::Cleanup;
        let stuck = left
            .map(|it| &it.change)
            .min_by_key(|it| it.machine.is_some());
        if let Some(change) = stuck.filter(|_| must_be_whole) {
            return Err(Refusal::StopsTogether {
                change: change.to_string(),
            });
        }
        plan.steps = self.steps;
        if plan.changes().is_empty() && plan.certain().len() == plan.steps.len() {
            plan.steps.clear();
        }
        Ok(plan)
    }
}

/// A node that has just joined, or of which nothing else can be known yet.
pub(super) fn assume_healthy(node: &mut Node) {
    node.machine = Observed::Present(NodeState {
        joined: true,
        ..NodeState::default()
    });
    node.registration = Observed::Present(Registration::default());
    node.member = node.is_control_plane().then_some(Member::Voter).into();
    node.serves = node.is_control_plane();
}

/// A replacement or a restart. Deletions are the cleanup's business.
pub(super) fn disrupts(change: &Change) -> bool {
    change.is_disruptive() && change.action != Action::Delete
}

/// The changes of one machine, those that they need, and those that its new machine calls for.
fn needed_to_replace(world: &World, name: &str) -> BTreeSet<usize> {
    let places = || world.cloud.iter().zip(0..);
    let own = places().filter(|(cloud, _)| {
        cloud.change.machine.as_deref() == Some(name)
            && (cloud.change.action != Action::Delete || cloud.change.leftover)
    });
    let own: BTreeSet<usize> = own.map(|(_, place)| place).collect();
    let follow = places().filter(|(cloud, _)| {
        let follows = |it: &usize| own.contains(it);
        let is_another = |it: &usize| {
            let other = world.cloud.get(*it).filter(|_| !follows(it));
            other.is_some_and(|other| other.change.machine.is_some())
        };
        !cloud.change.is_disruptive()
            && cloud.after.iter().any(follows)
            && !cloud.after.iter().any(is_another)
    });
    let mut open: Vec<_> = follow.map(|(_, place)| place).chain(own.clone()).collect();
    let mut needed = BTreeSet::new();
    while let Some(place) = open.pop() {
        if let (true, Some(cloud)) = (needed.insert(place), world.cloud.get(place)) {
            open.extend(&cloud.after);
        }
    }
    needed
}
