//! A model of a cluster: the truth, of which a [`World`] is what can be seen.

use keelwright_planner::*;

#[derive(Debug, Clone, Default)]
pub(crate) struct Cluster {
    pub(crate) hosts: Vec<Host>,
    pub(crate) rules: Rules,
    pub(crate) max_unavailable: usize,
    pub(crate) protected: bool,
    pub(crate) founded_in_lock: bool,
    pub(crate) destroying: bool,
    /// The firewall keeps the operator out, until the cloud has been put right.
    pub(crate) locked_out: bool,
    pub(crate) api_names_follow_machines: bool,
    pub(crate) addons: Vec<Addon>,
    pub(crate) installation: Option<Installation>,
    pub(crate) restored: bool,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Host {
    pub(crate) name: String,
    pub(crate) role: Role,
    pub(crate) origin: Origin,
    pub(crate) wanted: bool,
    pub(crate) in_lock: bool,
    pub(crate) exists: bool,
    pub(crate) fresh: bool,
    /// Its new machine answers only once it has been waited for.
    pub(crate) booting: bool,
    /// It cannot be logged in to.
    pub(crate) silent: bool,
    /// Kubernetes does not work on it, and will not until it is built anew.
    pub(crate) sick: bool,
    pub(crate) host_is_down: bool,
    pub(crate) stopped: bool,
    pub(crate) restarting: bool,
    pub(crate) state: NodeState,
    pub(crate) registered: bool,
    pub(crate) cordoned: bool,
    pub(crate) mislabelled: bool,
    pub(crate) has_pods: bool,
    pub(crate) member: Option<Member>,
    pub(crate) claims: Vec<String>,
    /// What the cloud must do to its machine: an update restarts it.
    pub(crate) cloud: Option<Action>,
}

impl Host {
    /// A node of the file that has yet to be built.
    pub(crate) fn planned(name: &str, role: Role, origin: Origin) -> Self {
        Self {
            name: name.to_owned(),
            role,
            origin,
            wanted: true,
            exists: origin == Origin::Existing,
            ..Self::default()
        }
    }

    pub(crate) fn running(mut self) -> Self {
        (self.exists, self.in_lock, self.has_pods) = (true, true, true);
        self.enter();
        self
    }

    pub(crate) fn enter(&mut self) {
        self.state = NodeState {
            joined: true,
            noted: true,
            holds_etcd: self.is_server(),
            ..NodeState::default()
        };
        (self.registered, self.stopped, self.booting) = (true, false, false);
        self.member = self.is_server().then_some(Member::Voter);
    }

    pub(crate) fn is_server(&self) -> bool {
        self.role == Role::ControlPlane
    }

    /// Whether Kubernetes runs on it, or will in a moment.
    pub(crate) fn runs(&self) -> bool {
        self.exists && self.state.joined && !(self.sick || self.stopped || self.host_is_down)
    }

    pub(crate) fn is_up(&self) -> bool {
        self.runs() && !self.restarting
    }

    pub(crate) fn answers(&self) -> bool {
        self.exists && !(self.silent || self.booting || self.host_is_down)
    }

    pub(crate) fn differs(&mut self, field: &str, effect: Effect) {
        self.state.drift.push(Drift::new(field, effect));
    }

    pub(crate) fn upgrades(&mut self, to: &str, effect: Effect, cause: Cause) {
        let drift = Drift::new("version", effect).caused_by(cause);
        self.state.drift.push(drift.with_values("v1.33.3", to));
    }

    /// What a new disk leaves of it.
    pub(crate) fn wipe(&mut self) {
        self.state = NodeState::default();
        (self.sick, self.silent, self.stopped, self.restarting) = (false, false, false, false);
        (self.has_pods, self.cloud) = (false, None);
        self.claims.clear();
    }
}

impl Cluster {
    /// The pools `control` and `work`, with nodes `control-1` and so on, of which none is built.
    pub(crate) fn planned(servers: usize, workers: usize, origin: Origin) -> Self {
        let pool = |name: &'static str, count, role| {
            (1..=count).map(move |number| Host::planned(&format!("{name}-{number}"), role, origin))
        };
        let servers = pool("control", servers, Role::ControlPlane);
        Self {
            hosts: servers.chain(pool("work", workers, Role::Worker)).collect(),
            rules: K3S,
            max_unavailable: 1,
            ..Self::default()
        }
    }

    pub(crate) fn running(mut self) -> Self {
        self.hosts = self.hosts.into_iter().map(Host::running).collect();
        self.founded_in_lock = true;
        self
    }

    pub(crate) fn host(&mut self, name: &str) -> &mut Host {
        self.hosts.iter_mut().find(|it| it.name == name).unwrap()
    }

    pub(crate) fn voters(&self) -> Voters {
        let voters = (self.hosts.iter()).filter(|it| it.member == Some(Member::Voter));
        Voters(voters.map(|it| (it.name.clone(), it.is_up())).collect())
    }

    pub(crate) fn has_quorum(&self) -> bool {
        let voters = (self.hosts.iter()).filter(|it| it.member == Some(Member::Voter));
        voters.clone().filter(|it| it.is_up()).count() * 2 > voters.count()
    }

    /// What the program would see, with the replacements that the planner asks the cloud for.
    pub(crate) fn observe(&mut self, intent: &Intent) -> World {
        let answers = |host: &Host| host.answers() && !self.locked_out;
        self.founded_in_lock |= self.hosts.iter().any(|it| answers(it) && it.state.joined);
        let is_bootstrapped = self.installation.as_ref().is_none_or(|it| it.bootstrapped);
        let serves = self.founded_in_lock && !self.locked_out && self.has_quorum();
        let is_made = |host: &&Host| host.origin == Origin::Made;
        let mut world = World {
            name: "demo".to_owned(),
            protected: self.protected,
            rules: self.rules,
            founded: self.founded_in_lock && is_bootstrapped,
            destroying: self.destroying,
            restored: self.restored,
            api_serves: serves && is_bootstrapped,
            api_names_follow_machines: self.api_names_follow_machines,
            api_names_pending: self.api_names_follow_machines
                && (self.hosts.iter().filter(is_made))
                    .any(|it| it.is_server() && it.wanted && !it.exists),
            installation: self.installation.clone(),
            ..World::default()
        };
        let pool = |name: &str, max_unavailable| Pool {
            name: name.to_owned(),
            max_unavailable,
            autoscaled: false,
        };
        world.pools = vec![pool("control", 1), pool("work", self.max_unavailable)];
        let nodes = self.hosts.iter().map(|host| self.node(host, &world));
        let is_seen = |node: &Node| {
            let has_machine = node.origin == Origin::Made && !node.machine.is_absent();
            let is_listed =
                node.registration.present().is_some() || node.member.present().is_some();
            node.is_wanted() || node.in_lock || has_machine || is_listed
        };
        world.nodes = Vec::from_iter(nodes.filter(is_seen));
        if world.api_serves || !world.founded {
            world.addons.clone_from(&self.addons);
        }
        world.cloud = self.cloud(intent, &rebuilds(&world, intent));
        world
    }

    fn node(&self, host: &Host, world: &World) -> Node {
        let mut state = host.state.clone();
        if host.stopped && state.joined {
            let stopped = Drift::new("service", Effect::Restart);
            state.drift.push(stopped.caused_by(Cause::Service));
        }
        if !host.wanted {
            state.drift.clear();
        }
        let registration = Registration {
            readiness: if host.is_up() {
                Readiness::Ready
            } else {
                Readiness::Silent
            },
            trouble: (!host.is_up()).then(|| format!("{} is not Ready", host.name)),
            cordoned: host.cordoned,
            marks: Vec::from_iter(
                (host.mislabelled && host.wanted)
                    .then(|| keelwright_planner::Reason::new("labels", None, "differ")),
            ),
        };
        let is_unknown = world.founded && !world.api_serves;
        let has_etcd = world.api_serves && world.installation.is_none();
        Node {
            name: host.name.clone(),
            role: host.role,
            origin: host.origin,
            pool: (host.wanted)
                .then(|| if host.is_server() { "control" } else { "work" }.to_owned()),
            in_lock: host.in_lock,
            machine: match () {
                () if !host.exists || host.origin == Origin::Foreign => Observed::Absent,
                () if host.answers() && !self.locked_out => Observed::Present(state),
                () => Observed::Unknown("it does not answer".to_owned()),
            },
            host_is_down: host.host_is_down,
            fresh: host.fresh,
            booting: host.booting,
            registration: match is_unknown {
                true => Observed::Unknown("no API".to_owned()),
                false => (host.registered && world.api_serves)
                    .then_some(registration)
                    .into(),
            },
            member: match is_unknown && host.is_server() {
                true => Observed::Unknown("no API".to_owned()),
                false => host.member.filter(|_| has_etcd).into(),
            },
            serves: world.api_serves && host.is_up() && host.member == Some(Member::Voter),
            claims: if world.api_serves {
                host.claims.clone()
            } else {
                Vec::new()
            },
            ..Node::default()
        }
    }

    fn cloud(
        &self,
        intent: &Intent,
        forced: &std::collections::BTreeSet<String>,
    ) -> Vec<CloudChange> {
        let destroys = intent.goal == Goal::Destroy;
        let free = |change| CloudChange {
            change,
            after: Vec::new(),
            blocked: None,
        };
        let firewall = Change::new(Action::Update, "firewall", "demo", Stage::Network);
        let mut cloud = Vec::from_iter((self.locked_out && !destroys).then(|| free(firewall)));
        for host in self.hosts.iter().filter(|it| it.origin == Origin::Made) {
            let action = match (host.wanted && !destroys, host.exists) {
                (true, false) => Action::Create,
                (true, true) if forced.contains(&host.name) => Action::Replace,
                (true, true) => match host.cloud.filter(|_| !host.host_is_down) {
                    Some(action) => action,
                    None => continue,
                },
                (false, true) => Action::Delete,
                (false, false) => continue,
            };
            let stage = match action {
                Action::Delete => Stage::Cleanup,
                _ if host.is_server() => Stage::ControlPlane,
                _ => Stage::Workers,
            };
            let mut change = Change::new(action, kind::MACHINE, &host.name, stage);
            (change.machine, change.restarts) = (Some(host.name.clone()), action == Action::Update);
            cloud.push(CloudChange {
                blocked: host.host_is_down.then(|| "its host is offline".to_owned()),
                ..free(change)
            });
        }
        cloud
    }
}

pub(crate) const K3S: Rules = Rules {
    reimages_a_pair: true,
    restore_keeps_disks: true,
    upgrades_by_joining: true,
    is_immutable: false,
};
pub(crate) const KUBEADM: Rules = Rules {
    upgrades_by_joining: false,
    ..K3S
};
pub(crate) const TALOS: Rules = Rules {
    reimages_a_pair: false,
    restore_keeps_disks: false,
    upgrades_by_joining: true,
    is_immutable: true,
};

pub(crate) fn release(namespace: &str, version: &str) -> Release {
    Release {
        namespace: namespace.to_owned(),
        version: version.to_owned(),
    }
}
