//! Clusters after edits, mishaps and killed runs, each from a seed.

use fastrand::Rng;
use keelwright_planner::*;

use crate::cluster::{Cluster, Host, K3S, KUBEADM, TALOS, release};

pub(crate) struct Case {
    pub(crate) cluster: Cluster,
    pub(crate) intent: Intent,
    /// Nothing is broken or at stake, so one run must do with no one stepping in.
    pub(crate) is_plain: bool,
}

pub(crate) fn case(seed: u64) -> Case {
    let rng = &mut Rng::with_seed(seed);
    let origin = if rng.u8(..4) == 0 {
        Origin::Existing
    } else {
        Origin::Made
    };
    let servers = rng.choice([1, 2, 3, 3, 3, 5]).unwrap();
    let mut case = Case {
        cluster: Cluster::planned(servers, rng.usize(..4), origin),
        intent: Intent::default(),
        is_plain: true,
    };
    case.cluster.rules = rng.choice([K3S, KUBEADM, TALOS]).unwrap();
    case.cluster.max_unavailable = rng.usize(1..3);
    match rng.u8(..20) {
        0 => case.openshift(rng),
        1 | 2 => case.unfounded(rng),
        _ => case.running(rng, origin),
    }
    case
}

impl Case {
    fn any(&mut self, rng: &mut Rng) -> &mut Host {
        let place = rng.usize(..self.cluster.hosts.len());
        &mut self.cluster.hosts[place]
    }

    fn openshift(&mut self, rng: &mut Rng) {
        let is_built = rng.bool();
        self.cluster = Cluster::planned(3, 3, Origin::Made);
        if is_built {
            self.cluster = self.cluster.clone().running();
            self.cluster.host("work-1").exists = rng.bool();
            self.cluster.host("work-2").mislabelled = rng.bool();
            let leaving = self.cluster.host("work-3");
            (leaving.wanted, leaving.in_lock) = (rng.bool(), rng.bool());
        }
        self.cluster.installation = Some(Installation {
            bootstrap_machine: "bootstrap".to_owned(),
            bootstrapped: is_built,
            ingress_is_routed: is_built,
        });
    }

    /// A first run that was killed, and a file that may have changed since.
    fn unfounded(&mut self, rng: &mut Rng) {
        for host in &mut self.cluster.hosts {
            host.exists |= rng.bool();
            host.in_lock = host.exists;
            host.cloud = (host.exists && rng.u8(..6) == 0).then_some(Action::Replace);
            host.cloud = host.cloud.filter(|_| host.origin == Origin::Made);
        }
        let has_others = self
            .cluster
            .hosts
            .iter()
            .filter(|it| it.is_server())
            .count()
            > 1;
        let first = self.cluster.host("control-1");
        if first.exists && rng.bool() {
            (first.state.founding, first.state.holds_etcd) = (true, true);
        }
        first.wanted = !has_others || rng.bool();
        if rng.u8(..4) == 0 {
            let host = self.any(rng);
            host.silent = host.exists && host.origin == Origin::Made;
            self.is_plain = false;
        }
    }

    fn running(&mut self, rng: &mut Rng, origin: Origin) {
        self.cluster = self.cluster.clone().running();
        self.cluster.api_names_follow_machines = origin == Origin::Made && rng.u8(..4) == 0;
        for _ in 0..rng.usize(1..4) {
            self.edit(rng, origin);
        }
        for _ in 0..rng.choice([0, 0, 1, 1, 2]).unwrap() {
            self.mishap(rng);
        }
        // A lock from before any of it, or none at all.
        if rng.u8(..8) == 0 {
            self.cluster.founded_in_lock = false;
            self.cluster
                .hosts
                .iter_mut()
                .for_each(|it| it.in_lock = false);
            let is_there = |it: &Host| it.wanted && it.is_server() && it.state.joined;
            self.cluster.founded_in_lock =
                !self.is_plain || !self.cluster.hosts.iter().any(is_there);
        }
        let name = self.any(rng).name.clone();
        let is_wanted = self.cluster.host(&name).wanted;
        self.intent.goal = match rng.u8(..12) {
            0 if is_wanted => Goal::Replace(name),
            1 => Goal::Restore,
            2 => Goal::Destroy,
            _ => Goal::Apply,
        };
        let hosts = &self.cluster.hosts;
        let servers = hosts
            .iter()
            .filter(|it| it.is_server() && it.member.is_some());
        let is_rebuilt = servers.clone().any(|it| it.cloud == Some(Action::Replace));
        self.is_plain &= match self.intent.goal {
            Goal::Replace(_) => false,
            _ => servers.count() > 1 || !is_rebuilt,
        };
    }

    fn edit(&mut self, rng: &mut Rng, origin: Origin) {
        let (cluster, role) = (
            &mut self.cluster,
            if rng.bool() {
                Role::ControlPlane
            } else {
                Role::Worker
            },
        );
        let pool = if role == Role::Worker {
            "work"
        } else {
            "control"
        };
        let name = format!("{pool}-{}", cluster.hosts.len() + 10);
        let is_reimaged = !cluster.rules.reimages_a_pair;
        let joined = cluster
            .hosts
            .iter_mut()
            .filter(|it| it.state.joined && it.origin != Origin::Foreign);
        let of_pool = joined.filter(|it| it.role == role);
        match rng.u8(..11) {
            0 => cluster.hosts.push(Host::planned(&name, role, origin)),
            // Either the file shrinks, or it has gone back together with its lock.
            1 | 2 => {
                let (stay, in_lock) = (usize::from(role == Role::ControlPlane), rng.bool());
                for host in of_pool
                    .filter(|it| it.wanted)
                    .skip(stay.max(rng.usize(..3)))
                {
                    (host.wanted, host.in_lock) = (false, in_lock);
                }
            }
            3 => {
                let effect = rng
                    .choice([Effect::Live, Effect::Restart, Effect::Reboot])
                    .unwrap();
                of_pool.for_each(|it| it.differs(&format!("{effect:?}"), effect));
            }
            // An upgrade, which a killed run may have left half done.
            4 => {
                let cause = if is_reimaged {
                    Cause::Image
                } else {
                    Cause::Kubernetes
                };
                for (host, place) in of_pool.skip(rng.usize(..2)).zip(0..) {
                    host.upgrades("v1.34.0", Effect::Reboot, cause);
                    host.cordoned |= place == 0 && rng.bool();
                }
                self.is_plain &= !is_reimaged;
            }
            5 | 6 if origin == Origin::Made => {
                let action = if rng.bool() {
                    Action::Update
                } else {
                    Action::Replace
                };
                of_pool.for_each(|it| it.cloud = Some(action));
            }
            7 => of_pool.for_each(|it| it.mislabelled = true),
            8 => {
                let mut foreign = Host::planned(&name, Role::Worker, Origin::Foreign).running();
                (foreign.wanted, foreign.in_lock, foreign.sick) = (false, false, rng.bool());
                cluster.hosts.push(foreign);
            }
            _ => {
                let wanted = [
                    None,
                    Some(release("apps", "2")),
                    Some(release("other", "1")),
                ];
                let state = rng
                    .choice([Installed::Partly, Installed::Outdated])
                    .unwrap();
                let claims = Vec::from_iter((rng.u8(..4) == 0).then(|| "apps/db".to_owned()));
                self.is_plain &= claims.is_empty();
                cluster.addons.push(Addon {
                    reasons: Vec::new(),
                    name: format!("chart-{}", cluster.addons.len()),
                    wanted: rng.choice(wanted).unwrap(),
                    installed: Some((release("apps", "1"), state)),
                    claims,
                });
            }
        }
    }

    fn mishap(&mut self, rng: &mut Rng) {
        self.is_plain = false;
        let (kind, protected) = (rng.u8(..9), rng.u8(..4) == 0);
        let host = self.any(rng);
        let is_made = host.origin == Origin::Made;
        if !host.state.joined || host.origin == Origin::Foreign {
            return;
        }
        match kind {
            0 => {
                host.wipe();
                host.exists = !is_made;
            }
            1 => host.sick = true,
            2 => host.silent = true,
            3 => (host.sick, host.silent) = (true, true),
            4 => host.host_is_down = is_made,
            5 => host.stopped = true,
            6 => (host.registered, host.has_pods) = (host.is_server(), host.is_server()),
            7 => self.cluster.locked_out = is_made,
            _ => {
                host.claims = vec![format!("apps/on-{}", host.name)];
                self.cluster.protected = protected;
            }
        }
    }
}
