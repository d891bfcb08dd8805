//! Reboots, patches, renewals and rotations in generated worlds, from every cut.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use keelwright_planner::*;

use crate::cluster::{Cluster, Host, K3S, KUBEADM, TALOS};
use crate::steps::Halt;

const WORLDS: u64 = 1500;
const KEYS: &str = "keys";

/// A cluster, and what the lock, the secrets and the machines remember of one command.
#[derive(Clone)]
struct Run {
    cluster: Cluster,
    intent: Intent,
    updates: BTreeSet<String>,
    visits: BTreeMap<String, usize>,
    passes: Vec<Pass>,
    /// How often the secrets have been taken on.
    phase: usize,
    /// What must happen before they next are.
    owed: Vec<Operation>,
}

#[derive(Debug, PartialEq)]
enum End {
    Done,
    Waits,
    Refused(&'static str),
}

fn pass(rng: &mut Rng) -> Pass {
    let effects = [
        None,
        Some(Effect::Live),
        Some(Effect::Restart),
        Some(Effect::Reboot),
    ];
    Pass {
        purpose: "a pass".to_owned(),
        control_planes: rng.choice(effects).unwrap(),
        workers: rng.choice(effects).unwrap(),

        restarts_pods: rng.bool(),
        outdates_templates: false,
        rewrites_secrets: rng.bool(),
    }
}

/// Also says how the command must end.
fn generate(rng: &mut Rng) -> (Run, End) {
    let servers = rng.choice([1, 2, 3, 3, 5]).unwrap();
    let mut cluster = Cluster::planned(servers, rng.usize(1..5), Origin::Made).running();
    cluster.rules = rng.choice([K3S, KUBEADM, TALOS]).unwrap();
    cluster.max_unavailable = rng.usize(1..3);
    let target = rng
        .choice([
            None,
            None,
            Some("work"),
            Some("control"),
            Some("work-1"),
            Some("control-1"),
        ])
        .unwrap()
        .map(str::to_owned);
    let goal = rng
        .choice([
            Goal::Reboot(target.clone()),
            Goal::Patch(target),
            Goal::Renew,
            Goal::Rotate,
        ])
        .unwrap();
    let is_pending = rng.u8(..3) == 0;
    match rng.u8(..4) {
        _ if !is_pending => {}
        0 => cluster
            .host("control-1")
            .differs("an edit", Effect::Restart),
        1 => cluster.host("work-1").cloud = Some(Action::Replace),
        2 => cluster.host("work-1").mislabelled = true,
        _ => cluster
            .hosts
            .push(Host::planned("work-9", Role::Worker, Origin::Made)),
    }
    let is_silent = !is_pending && rng.u8(..6) == 0;
    cluster.host("work-1").silent = is_silent;
    let end = match &goal {
        Goal::Patch(_) if cluster.rules.is_immutable => End::Refused("nothing-to-patch"),
        Goal::Rotate if is_pending || is_silent => End::Refused("not-at-rest"),
        _ if is_silent && goal.concerns("work-1", Some("work")) => End::Waits,
        _ => End::Done,
    };
    let names = cluster.hosts.iter().map(|it| it.name.clone());
    let run = Run {
        updates: names.filter(|_| rng.bool()).collect(),
        passes: vec![pass(rng), pass(rng), pass(rng)],
        owed: vec![Operation::Snapshot],
        visits: BTreeMap::new(),
        phase: 0,
        intent: goal.into(),
        cluster,
    };
    (run, end)
}

impl Run {
    fn observe(&mut self, refreshed: bool) -> World {
        let mut world = self.cluster.observe(&self.intent);
        (world.attended, world.refreshed) = (self.visits.keys().cloned().collect(), refreshed);
        for node in world
            .nodes
            .iter_mut()
            .filter(|it| refreshed && self.updates.contains(&it.name))
        {
            if let Observed::Present(state) = &mut node.machine {
                state
                    .drift
                    .push(Drift::new("updates", Effect::Reboot).caused_by(Cause::Updates));
            }
        }
        world.rotation = (self.intent.goal == Goal::Rotate && self.phase < 4).then(|| Rotation {
            subject: KEYS.to_owned(),
            reached: self.passes[..self.phase].last().cloned(),
            ahead: self.passes[self.phase..].to_vec(),
        });
        world
    }

    fn advance(&mut self) {
        assert_eq!(self.owed, [], "the secrets went on too early");
        let pass = self.passes.get(self.phase).cloned().unwrap_or_default();
        self.phase += 1;
        self.owed
            .extend(pass.restarts_pods.then_some(Operation::RestartPods));
        self.owed
            .extend(pass.rewrites_secrets.then_some(Operation::RewriteSecrets));
        for host in &mut self.cluster.hosts {
            assert!(
                host.state.drift.is_empty() && host.is_up(),
                "{} is left behind",
                host.name
            );
            let effect = if host.is_server() {
                pass.control_planes
            } else {
                pass.workers
            };
            host.state
                .drift
                .extend(effect.map(|it| Drift::new(KEYS, it).caused_by(Cause::Keys)));
        }
    }

    fn step(&mut self, step: &Step) -> Result<(), Halt> {
        let mut step = step.clone();
        let is_behind = |it: &Host| !it.state.drift.is_empty();
        match &step.operation {
            Operation::Reboot | Operation::Patch | Operation::Renew => {
                let effect = if step.operation == Operation::Renew {
                    Effect::Restart
                } else {
                    Effect::Reboot
                };
                *self.visits.entry(step.name.clone()).or_default() += 1;
                step.operation = Operation::Reconfigure(vec![Drift::new("the chore", effect)]);
            }
            Operation::Rotate => self.advance(),
            Operation::Snapshot | Operation::RestartPods | Operation::RewriteSecrets => {
                assert!(
                    !self.cluster.hosts.iter().any(is_behind),
                    "{step:?} comes too early"
                );
                self.owed.retain(|it| *it != step.operation);
            }
            Operation::Reconfigure(drift) if drift.iter().any(|it| it.effect > Effect::Live) => {
                let mut servers = self.cluster.hosts.iter().filter(|it| it.is_server());
                assert!(
                    step.name.starts_with("control") || !servers.any(is_behind),
                    "a worker goes before a control plane"
                );
            }
            _ => {}
        }
        self.cluster.run(&step, &self.intent)
    }

    /// One command, with its steps in any order that they allow.
    #[expect(clippy::panic, reason = "a panic is how a test fails")]
    fn command(&mut self, rng: &mut Rng, cuts: &mut Vec<Self>) -> End {
        let (mut approved, mut refreshed) = (None, false);
        for _ in 0..12 {
            if !self.cluster.has_quorum() {
                self.cluster.wait();
            }
            let world = self.observe(refreshed);
            let plan = match plan(&world, &self.intent) {
                Ok(plan) => plan,
                Err(refusal) => return End::Refused(refusal.code()),
            };
            assert_eq!(audit(&world, &self.intent, &plan), []);
            assert_eq!(
                plan.beyond(approved.get_or_insert_with(|| plan.clone()), &world)
                    .map(|it| it.to_string()),
                None
            );
            if plan.steps.is_empty() {
                return if plan.blocked.is_empty() {
                    End::Done
                } else {
                    End::Waits
                };
            }
            let (steps, mut done) = (plan.certain(), BTreeSet::new());
            while let Some(place) = rng.choice(Vec::from_iter((0..steps.len()).filter(|it| {
                !done.contains(it) && steps[*it].after.iter().all(|it| done.contains(it))
            }))) {
                self.step(&steps[place]).unwrap();
                refreshed |= steps[place].operation == Operation::Refresh;
                done.insert(place);
                cuts.push(self.clone());
            }
            self.cluster.wait();
        }
        panic!("the command never ended")
    }

    /// Each machine that it concerns was visited once and no other, and the file's edits still wait.
    fn assert_done(&self, start: &Self) {
        let goal = &self.intent.goal;
        assert_eq!(self.phase, if *goal == Goal::Rotate { 4 } else { 0 });
        for (host, before) in self.cluster.hosts.iter().zip(&start.cluster.hosts) {
            let is_due = *goal != Goal::Rotate
                && host.answers()
                && goal.concerns(&host.name, host.name.split('-').next())
                && (!matches!(goal, Goal::Patch(_)) || self.updates.contains(&host.name));
            assert_eq!(
                self.visits.get(&host.name),
                is_due.then_some(&1),
                "{}",
                host.name
            );
            let state = |it: &Host| {
                (
                    it.exists,
                    it.cloud,
                    it.mislabelled,
                    it.cordoned,
                    it.state.drift.clone(),
                )
            };
            assert_eq!(state(host), state(before), "{}", host.name);
        }
    }
}

#[test]

fn every_chore_and_rotation_ends_well_from_every_cut() {
    for seed in 0..WORLDS {
        let rng = &mut Rng::with_seed(seed);
        let (start, end) = generate(rng);
        println!("seed {seed}: {:?}", start.intent.goal);
        let mut cuts = Vec::new();
        assert_eq!(start.clone().command(rng, &mut cuts), end);
        if matches!(end, End::Refused(_)) {
            assert!(cuts.is_empty());
            continue;
        }
        for mut cut in [start.clone()].into_iter().chain(cuts) {
            assert_eq!(cut.command(rng, &mut Vec::new()), end);
            cut.assert_done(&start);
        }
    }
}
