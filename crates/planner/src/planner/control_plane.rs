//! The control-plane stage: found or restore, mend, join, and roll.

use keelwright_model::{Action, Stage};

use super::draft::{Draft, Tail, assume_healthy};
use super::roll::Reach;
use super::roll::is_release;
use crate::{
    Cause, Change, Drift, Effect, Goal, Member, Node, NodeState, Observed, Operation, Origin,
    Reason, Refusal, Registration, Step,
};

impl Draft<'_> {
    /// Returns the steps after which workers may join, if that is before the stage has ended.
    pub(super) fn control_plane(&mut self) -> Result<Option<Tail>, Refusal> {
        if self.is_restoring() {
            self.restore()?;
        } else if !self.exists {
            return self.found();
        } else if !self.world.api_serves {
            self.revive()?;
        } else if self.world.api_names_pending && !self.steps.is_empty() {
            self.follow_api_names(None);
        }
        self.await_boots(true);
        let ready = self.tail.clone();
        self.snapshot_before_an_upgrade();
        self.repair_control_plane()?;

        let mut joining_nodes = self.joining_nodes(true);
        // etcd takes one learner at a time, so a join that has begun ends first.
        joining_nodes.sort_by_key(Node::is_blank);
        // Those in service go first: a newcomer may depend on a name that their certificates lack.
        // With two members that would pause the API, so there they wait for the third.
        let is_whole = self.voters().all(|node| node.serves);
        let drift = self.voters().flat_map(Node::drift);
        let cannot_wait = drift.map(|it| it.cause).any(|it| it == Cause::Endpoint);
        if !joining_nodes.is_empty() && is_whole && (self.voters().count() != 2 || cannot_wait) {
            self.roll_control_planes(Reach::Configuration)?;
        }
        for node in &joining_nodes {
            self.prepare_after(&ready, node);
            self.join(Operation::Join, node);
        }
        self.roll_control_planes(Reach::Machines)?;
        self.finish_renaming()?;
        Ok(None)
    }

    /// The way back from an upgrade is a backup from before its first step.
    fn snapshot_before_an_upgrade(&mut self) {
        let upgrades = |node: &Node| {
            node.drift()
                .iter()
                .any(|it| matches!(it.cause, Cause::Kubernetes | Cause::Image))
        };
        let servers = self.select(|node| is_staying(node) && node.serves && node.has_joined());
        if self.intent.goal == Goal::Apply && !servers.is_empty() && servers.iter().all(upgrades) {
            self.then(Operation::Snapshot, &self.world.name);
        }
    }

    /// A cluster is founded once: never beside etcd data, or a silence that might hide some.
    fn found(&mut self) -> Result<Option<Tail>, Refusal> {
        self.remove_failed_bootstraps();
        let servers = self.select(|node| is_staying(node) && !node.machine.is_absent());
        let has = |test: fn(&NodeState) -> bool| {
            (servers.iter()).find(move |node| node.machine.present().is_some_and(test))
        };
        if let Some(node) = has(|state| state.holds_etcd && !state.founding) {
            return Err(Refusal::EtcdDataFound {
                node: node.name.clone(),
            });
        }
        let Some(founder) = has(|state| state.founding).or(servers.first()) else {
            return Ok(None);
        };
        let ready = self.tail.clone();
        self.then(Operation::Prepare, &founder.name);
        self.join(Operation::Found, founder);
        let open = self.tail.clone();
        for node in servers.iter().filter(|node| node.name != founder.name) {
            self.prepare_after(&ready, node);
            self.join(Operation::Join, node);
        }
        Ok(Some(open))
    }

    /// Makes sure of every machine that may hold etcd data, and removes those that a failed first
    /// run left and that the file no longer wants as they are.
    fn remove_failed_bootstraps(&mut self) {
        let is_doomed = |node: &Node| node.in_lock && (!node.is_wanted() || self.is_rebuilt(node));
        let is_silent = |node: &Node| node.machine.is_unknown();
        let was_made = |node: &Node| {
            (self.world.nodes.iter()).any(|it| it.name == node.name && it.fresh != node.fresh)
        };
        let suspects = self.select(|node| {
            let may_run = is_silent(node) && !is_doomed(node);
            (node.is_control_plane() && (may_run || (node.inherits_volume && was_made(node))))
                || (may_run && !node.in_lock && !self.disruptions_of(&node.name).is_empty())
        });
        // A change to the cloud may be what makes them answer: a firewall rule, or a bastion.
        let may_answer = self.nodes.iter().any(is_silent) && self.changes_access_path();
        if !suspects.is_empty() || may_answer {
            self.observe(suspects.into_iter().map(|node| node.name).collect());
        }
        for node in self.select(|node| !node.is_wanted() && node.is_control_plane()) {
            self.remove(&node);
        }
        let until = self.intent.until;
        self.cloud(|change| change.action != Action::Delete && change.stage <= until);
    }

    /// With no API there is no quorum to protect, and the cloud or the file may hold the cure.
    fn revive(&mut self) -> Result<(), Refusal> {
        let servers = (self.world.nodes.iter()).filter(|node| node.is_control_plane());
        let (blank, holders): (Vec<_>, Vec<_>) = servers.partition(|node| node.is_blank());
        let lost = blank
            .iter()
            .filter(|node| node.in_lock || holders.is_empty());
        let lost: Vec<_> = lost.map(|node| node.name.clone()).collect();
        let silence = holders.iter().find_map(|node| match &node.machine {
            Observed::Unknown(why) => Some(format!("{} does not answer: {why}", node.name)),
            _ => None,
        });
        let may_answer = self.changes_access_path() && !holders.is_empty();
        if lost.len() >= holders.len() && !(may_answer && silence.is_some()) {
            return Err(Refusal::QuorumLost { lost });
        }
        if !may_answer {
            // An upgrade never makes three members fail together, so it cannot be their cure.
            let is_upgrade = |it: &Drift| matches!(it.cause, Cause::Kubernetes | Cause::Image);
            let upgrades = (holders.iter()).any(|node| node.drift().iter().any(is_upgrade));
            let mut drifted =
                self.select(|it| is_staying(it) && !it.drift().iter().all(is_release));
            // Starting those that have stopped may be enough, and the others can then be drained.
            let has_stopped =
                |node: &Node| node.drift().iter().any(|it| it.cause == Cause::Service);
            if drifted.iter().any(has_stopped) {
                drifted.retain(has_stopped);
            }
            if drifted.is_empty() || (upgrades && holders.len() > 2) {
                let seen = silence.unwrap_or_else(|| "their machines answer".to_owned());
                return Err(Refusal::ApiDown { seen });
            }
            self.together(&drifted, |draft, node| {
                draft.reconfigure(&node.name, node.drift());
            });
        }
        self.observe(Vec::new());
        self.assume_api();
        Ok(())
    }

    /// Whether a step so far changes a firewall, a bastion or the like, or starts a control plane.
    pub(super) fn changes_access_path(&self) -> bool {
        let helps = |change: &Change| {
            let node = change.machine.as_ref().and_then(|name| self.node(name));
            change.stage == Stage::Network
                || node.is_some_and(|node| node.is_control_plane() && node.machine.is_unknown())
        };
        self.steps.iter().flat_map(Step::cloud_changes).any(helps)
    }

    /// For a forecast: what Kubernetes and etcd could not be asked about is as the machines suggest.
    pub(super) fn assume_api(&mut self) {
        for node in &mut self.nodes {
            let is_in = !node.is_blank();
            if node.registration.is_unknown() {
                node.registration = is_in.then(Registration::default).into();
            }
            if node.member.is_unknown() {
                node.serves = is_in && node.is_control_plane();
                node.member = node.serves.then_some(Member::Voter).into();
            }
        }
    }

    fn restore(&mut self) -> Result<(), Refusal> {
        // One that cannot be wiped would go on with the old data once it is back.
        let silent = self.select(|node| node.is_control_plane() && node.machine.is_unknown());
        let is_silent = |name: &String| silent.iter().any(|node| node.name == *name);
        self.cloud(|it| it.action == Action::Delete && it.machine.as_ref().is_some_and(is_silent));

        // A survivor is best: the snapshot's Node of that name is still its own.
        let servers = self.select(|node| node.is_control_plane() && !node.machine.is_absent());
        let staying = servers.iter().filter(|node| node.is_wanted());
        let Some(first) = staying.min_by_key(|node| !node.has_joined()) else {
            let node = self.select(is_staying).first().map(|it| it.name.clone());
            let why = self.world.cloud.iter().find_map(|it| it.blocked.clone());
            return Err(Refusal::CannotRebuild {
                node: node.unwrap_or_default(),
                why: why.unwrap_or_else(|| "the cloud cannot make its machine".to_owned()),
            });
        };
        let reached = |node: &&Node| node.is_wanted() || node.machine.present().is_some();
        let servers: Vec<_> = servers.iter().filter(reached).collect();
        let new = servers
            .iter()
            .filter(|it| it.is_wanted() && !it.has_joined());
        self.together(&Vec::from_iter(new), |draft, node| {
            draft.then(Operation::Prepare, &node.name);
        });

        let others = servers.iter().filter(|node| node.name != first.name);
        let others: Vec<_> = others.map(|node| node.name.clone()).collect();
        let (place, reason) = (self.steps.len(), "goes back to the backup");
        let operation = Operation::Restore(others.clone());
        self.because(
            vec![Reason::remark("state", reason)],
            operation,
            &first.name,
        );
        if !self.world.rules.restore_keeps_disks {
            let claims = servers.iter().flat_map(|node| node.claims.clone());
            self.amend(place, |step| step.claims = claims.collect());
        }
        self.observe(Vec::new());

        self.assume_api();
        for node in self.nodes.iter_mut().filter(|it| it.is_control_plane()) {
            node.member = Observed::Absent;
            node.claims.clear();
            if others.contains(&node.name) {
                node.machine = Observed::Present(NodeState {
                    noted: true,
                    ..NodeState::default()
                });
            }
        }
        self.expect(&first.name, assume_healthy);
        Ok(())
    }

    /// etcd admits no one while a member is down, so the dead and the sick come first.
    fn repair_control_plane(&mut self) -> Result<(), Refusal> {
        for node in self.select(|node| node.is_control_plane() && node.is_blank()) {
            self.forget(&node);
        }
        let is_sick = |node: &Node| match node.member {
            Observed::Present(Member::Voter) => !node.serves,
            Observed::Present(Member::Learner) => !node.is_wanted(),
            _ => false,
        };
        for node in self.select(|node| is_sick(node) && !node.is_wanted()) {
            self.remove(&node);
        }
        let sick = self.select(|node| is_sick(node) && node.is_wanted());
        let (rebuilt, others): (Vec<_>, Vec<_>) = sick.iter().partition(|it| self.is_rebuilt(it));
        // The others may be mended where they stand. Of the rest, each would keep the next one out.
        for node in others {
            self.renew(std::slice::from_ref(node), Reach::Machines)?;
        }
        let outdated_control_planes = self.outdated_control_planes();
        // Any that is down would also keep the laggards from restarting.
        let in_the_way = match outdated_control_planes.is_empty() {
            true => rebuilt.iter().skip(1).map(|it| Node::clone(it)).collect(),
            false => self.select(|it| is_staying(it) && !it.serves && self.is_rebuilt(it)),
        };
        for node in &in_the_way {
            if self.can_disrupt(node) {
                self.remove_for_rebuild(node)?;
            }
        }
        for node in outdated_control_planes {
            self.renew(&[node], Reach::Agreement)?;
        }
        for node in &rebuilt {
            self.renew(std::slice::from_ref(node), Reach::Machines)?;
        }
        Ok(())
    }

    /// The control planes in service that must change where they stand before another can join.
    fn outdated_control_planes(&self) -> Vec<Node> {
        let rebuilt = self.select(|node| is_staying(node) && self.is_rebuilt(node));
        let none_joins = rebuilt.is_empty() && self.joining_nodes(true).is_empty();
        if none_joins || matches!(self.intent.goal, Goal::Replace(_)) {
            return Vec::new();
        }
        let lags = |drift: &Drift| self.world.rules.blocks_joins(drift);
        self.select(|node| is_staying(node) && node.serves && node.drift().iter().any(lags))
    }

    pub(super) fn roll_control_planes(&mut self, reach: Reach) -> Result<(), Refusal> {
        let mut servers = self.select(is_staying);
        // What an unfinished run left comes first, and so does one that has left etcd already.
        let is_cordoned = |node: &Node| node.registration.present().is_some_and(|it| it.cordoned);
        servers.sort_by_key(|node| (node.serves, !is_cordoned(node)));
        let mut servers = servers.iter();
        servers.try_for_each(|node| self.renew(std::slice::from_ref(node), reach))
    }

    /// A control plane that was built anew may have another public address than its predecessor.
    fn finish_renaming(&mut self) -> Result<(), Refusal> {
        let had_another = |node: &Node| {
            let mut before = self.world.nodes.iter().filter(|it| it.name == node.name);
            before.any(|it| !it.fresh && !it.machine.is_absent())
        };
        let rebuilt = self.select(|node| is_staying(node) && node.fresh && had_another(node));
        let follow = self.world.api_names_follow_machines;
        if follow && !rebuilt.is_empty() {
            self.follow_api_names(rebuilt.first().filter(|_| rebuilt.len() == 1));
        }
        // The replacement of one control plane reaches the others only in their certificates.
        let is_new = |node: &Node| follow && node.is_control_plane() && node.fresh;
        if matches!(self.intent.goal, Goal::Replace(_)) && self.select(is_new).is_empty() {
            return Ok(());
        }
        let servers = self.nodes.iter().filter(|node| is_staying(node)).cloned();
        let mut servers = Vec::from_iter(servers).into_iter();
        servers.try_for_each(|node| self.renew(&[node], Reach::Configuration))
    }

    /// Only a look shows whether the names have changed. The forecast is that they have.
    fn follow_api_names(&mut self, except: Option<&Node>) {
        self.observe(Vec::new());
        let is_excepted = |node: &Node| except.is_some_and(|it| it.name == node.name);
        for node in &mut self.nodes {
            let follows = is_staying(node) && node.has_joined() && !is_excepted(node);
            if let (true, Observed::Present(state)) = (follows, &mut node.machine) {
                let names = Drift::new("certificate names", Effect::Restart);
                state.drift.push(names.caused_by(Cause::ApiNames));
            }
        }
    }

    pub(super) fn voters(&self) -> impl Iterator<Item = &Node> {
        let nodes = self.nodes.iter();
        nodes.filter(|node| node.member == Observed::Present(Member::Voter))
    }
}

fn is_staying(node: &Node) -> bool {
    node.is_control_plane() && node.is_wanted() && node.origin != Origin::Foreign
}
