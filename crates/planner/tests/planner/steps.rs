//! What each step does to the model, and which harm. It asks neither the planner nor the audit.

use keelwright_planner::Cause;
use keelwright_planner::*;

use crate::cluster::{Cluster, Host};

/// Why a step did not end well.
#[derive(Debug)]
pub(crate) enum Halt {
    /// It waited in vain, for a node that is sick or silent.
    Stuck,
    Harm(String),
}

fn require(holds: bool, harm: &str, name: &str) -> Result<(), Halt> {
    holds
        .then_some(())
        .ok_or_else(|| Halt::Harm(format!("{name} {harm}")))
}

fn until(holds: bool) -> Result<(), Halt> {
    holds.then_some(()).ok_or(Halt::Stuck)
}

impl Cluster {
    /// Lets every boot and restart end.
    pub(crate) fn wait(&mut self) {
        self.hosts
            .iter_mut()
            .for_each(|it| (it.booting, it.restarting) = (false, false));
    }

    pub(crate) fn run(&mut self, step: &Step, intent: &Intent) -> Result<(), Halt> {
        if step.gates.iter().any(|gate| self.is_shut(gate, &step.name)) {
            self.wait();
            until(!step.gates.iter().any(|gate| self.is_shut(gate, &step.name)))?;
        }
        let was_tolerant = self.has_quorum() && self.voters().0.len() >= 3;
        self.operate(step, intent)?;
        let gives_up = intent.goal == Goal::Destroy || intent.goal == Goal::Restore;
        require(
            !was_tolerant || gives_up || self.has_quorum(),
            "cost the quorum",
            &step.name,
        )?;
        let workers = self.hosts.iter().filter(|it| it.wanted && !it.is_server());
        let down = workers.filter(|it| it.restarting && it.runs() && it.has_pods);
        require(
            down.count() <= self.max_unavailable,
            "overdrew its pool",
            &step.name,
        )
    }

    fn is_shut(&self, gate: &Gate, name: &str) -> bool {
        let objection = match gate {
            Gate::EtcdCanSpare => self.voters().restart_blocker(name),
            Gate::EtcdCanLose => self.voters().removal_blocker(name),
            Gate::EtcdIsWhole => self.voters().join_blocker(name),
            Gate::PoolHasRoom { pool, batch } => {
                let is_of_pool =
                    |it: &&Host| it.wanted && it.registered && it.name.starts_with(pool);
                let ready = self
                    .hosts
                    .iter()
                    .filter(is_of_pool)
                    .map(|it| (&*it.name, it.is_up()));
                let limit = if pool == "work" {
                    self.max_unavailable
                } else {
                    1
                };
                Gate::batch_blocker(batch, &ready.collect(), limit)
            }
            Gate::HoldsOnly(_) => None,
        };
        objection.is_some() || !self.has_quorum()
    }

    fn api(&mut self) -> Result<(), Halt> {
        if !self.has_quorum() {
            self.wait();
        }
        until(self.has_quorum() && !self.locked_out)
    }

    fn operate(&mut self, step: &Step, intent: &Intent) -> Result<(), Halt> {
        let name = step.name.as_str();
        match &step.operation {
            Operation::Cloud(changes) => {
                return changes.iter().try_for_each(|it| self.change(it, intent));
            }
            Operation::Prepare => {
                self.host(name).booting = false;
                return until(!self.locked_out && self.host(name).answers());
            }
            Operation::Found => {
                let holds_data = |it: &Host| it.exists && it.state.holds_etcd && it.name != name;
                require(
                    !self.hosts.iter().any(holds_data),
                    "founded a second cluster",
                    name,
                )?;
                self.host(name).enter();
                self.founded_in_lock = true;
            }
            Operation::Join | Operation::Admit => {
                self.host(name).booting = false;
                self.join(name)?;
            }
            Operation::Restore(others) => self.restore(name, others)?,
            Operation::Stop => {
                self.check_drained(name, intent)?;
                self.host(name).stopped = true;
            }
            Operation::Reset => {
                until(self.host(name).answers())?;
                self.wipe(name, intent)?;
            }
            Operation::Reconfigure(drift) => {
                until(self.host(name).answers())?;
                let effect = drift.iter().map(|it| it.effect).max();
                if effect == Some(Effect::Reboot) && self.has_quorum() {
                    self.check_drained(name, intent)?;
                }
                let host = self.host(name);
                host.state
                    .drift
                    .retain(|it| drift.iter().all(|done| done.field != it.field));
                if effect > Some(Effect::Live) {
                    (host.restarting, host.stopped) = (host.runs(), false);
                    host.registered |= !host.sick;
                }
            }
            Operation::Unmount => {
                until(self.host(name).answers())?;
                self.check_drained(name, intent)?;
                let drift = &mut self.host(name).state.drift;
                drift.retain(|it| it.cause != Cause::Release);
            }
            Operation::Bootstrap => {
                (self.hosts.iter_mut().filter(|it| it.is_server())).for_each(Host::enter);
                self.installation.as_mut().unwrap().bootstrapped = true;
            }
            Operation::RouteIngress => self.installation.as_mut().unwrap().ingress_is_routed = true,
            _ => {
                self.api()?;
                return self.call_api(step, intent);
            }
        }
        Ok(())
    }

    fn call_api(&mut self, step: &Step, intent: &Intent) -> Result<(), Halt> {
        let name = step.name.as_str();
        let addon = self.addons.iter().position(|it| it.name == name);
        match &step.operation {
            Operation::Cordon => self.host(name).cordoned = true,
            Operation::Drain => {
                let host = self.host(name);
                (host.cordoned, host.has_pods) = (true, false);
            }
            Operation::LeaveEtcd => {
                self.host(name).member = None;
                require(self.has_quorum(), "left etcd without a quorum", name)?;
            }
            Operation::DeleteNode => {
                self.check_drained(name, intent)?;
                let host = self.host(name);
                (host.registered, host.cordoned) = (false, false);
            }
            Operation::AwaitHealth { .. } => {
                self.host(name).restarting = false;
                until(self.host(name).is_up())?;
            }
            Operation::Label => self.host(name).mislabelled = false,
            Operation::Uncordon => {
                let host = self.host(name);
                (host.cordoned, host.has_pods) = (false, true);
            }
            Operation::Install | Operation::Upgrade => {
                let addon = &mut self.addons[addon.unwrap()];
                let wanted = addon.wanted.clone().unwrap();
                let orphans =
                    (addon.installed.iter()).any(|(it, _)| it.namespace != wanted.namespace);
                addon.installed = Some((wanted, Installed::Current));
                require(!orphans, "was left in its old namespace", name)?;
            }
            Operation::Uninstall(_) => {
                let addon = &mut self.addons[addon.unwrap()];
                let claims = std::mem::take(&mut addon.claims);
                addon.installed = None;
                self.addons
                    .retain(|it| it.wanted.is_some() || it.installed.is_some());
                self.check_loss(&claims, intent, name)?;
            }
            Operation::AwaitReady(nodes) => {
                self.wait();
                until(nodes.iter().all(|name| self.host(name).is_up()))?;
            }
            _ => {}
        }
        Ok(())
    }

    fn join(&mut self, name: &str) -> Result<(), Halt> {
        self.api()?;
        let is_learning = |it: &Host| it.member == Some(Member::Learner) && it.name != name;
        let has_learner = self.hosts.iter().any(is_learning);
        let host = self.host(name);
        until(host.answers() && !host.sick && !(host.is_server() && has_learner))?;
        let is_taken = host.state.is_blank() && (host.registered || host.member.is_some());
        require(!is_taken, "joined under its dead predecessor's name", name)?;
        host.enter();
        (host.mislabelled, host.fresh) = (false, true);
        Ok(())
    }

    fn restore(&mut self, name: &str, others: &[String]) -> Result<(), Halt> {
        for host in &mut self.hosts {
            if host.name == name || others.contains(&host.name) {
                until(host.answers())?;
                let claims = std::mem::take(&mut host.claims);
                host.wipe_distribution();
                host.claims = if self.rules.restore_keeps_disks {
                    claims
                } else {
                    Vec::new()
                };
            }
            // One that could not be wiped is cut off: etcd has a new identity.
            host.sick |= host.member.take().is_some() && host.state.joined;
        }
        self.host(name).enter();
        (self.restored, self.founded_in_lock) = (true, true);
        Ok(())
    }

    fn change(&mut self, change: &Change, intent: &Intent) -> Result<(), Halt> {
        if change.kind != kind::MACHINE {
            self.locked_out = false;
            return Ok(());
        }
        let name = change.name.as_str();
        require(
            !self.host(name).host_is_down,
            "was changed on a host that is down",
            name,
        )?;
        if change.action == Action::Update {
            self.check_drained(name, intent)?;
            let host = self.host(name);
            (host.cloud, host.restarting) = (None, host.runs());
            return Ok(());
        }
        self.wipe(name, intent)?;
        let host = self.host(name);
        host.exists = change.action != Action::Delete;
        host.in_lock |= host.exists;
        host.booting = host.exists;
        if self.api_names_follow_machines && self.host(name).is_server() && self.host(name).exists {
            for server in self
                .hosts
                .iter_mut()
                .filter(|it| it.is_server() && it.state.joined)
            {
                server.differs("certificate names", Effect::Restart);
            }
        }
        Ok(())
    }

    fn wipe(&mut self, name: &str, intent: &Intent) -> Result<(), Halt> {
        let host = self.host(name).clone();
        require(host.origin != Origin::Foreign, "is someone else's", name)?;
        if host.exists && host.state.joined && !self.is_given_up(&host, intent) {
            self.check_drained(name, intent)?;
            require(host.member.is_none(), "was wiped as a member of etcd", name)?;
        }
        // With no API, no one can know of the claims.
        if host.exists && self.has_quorum() && !self.locked_out && self.founded_in_lock {
            self.check_loss(&host.claims, intent, name)?;
        }
        self.host(name).wipe();
        self.host(name).fresh = true;
        Ok(())
    }

    fn is_given_up(&self, host: &Host, intent: &Intent) -> bool {
        intent.goal == Goal::Destroy
            || (intent.goal == Goal::Restore && !self.restored && host.is_server())
    }

    fn check_drained(&mut self, name: &str, intent: &Intent) -> Result<(), Halt> {
        let host = self.host(name).clone();
        let is_alone = self.hosts.iter().filter(|it| it.registered).count() == 1;
        let has_work = host.runs() && host.registered && host.has_pods;
        let is_excused = is_alone || self.is_given_up(&host, intent);
        require(!has_work || is_excused, "stopped with pods on it", name)
    }

    fn check_loss(&self, claims: &[String], intent: &Intent, name: &str) -> Result<(), Halt> {
        let may_lose = intent.delete_volumes && !self.protected;
        require(claims.is_empty() || may_lose, "lost its claims", name)
    }
}

impl Host {
    fn wipe_distribution(&mut self) {
        let cloud = self.cloud;
        self.wipe();
        (self.cloud, self.state.noted) = (cloud, true);
    }
}
