//! The stages, for a distribution that assembles itself once its machines start in the right order.

use keelwright_model::{Action, Stage};

use super::draft::Draft;
use super::draft::assume_healthy;
use crate::{Change, Installation, Node, Operation, Origin, Reason, Refusal, kind};

impl Draft<'_> {
    pub(super) fn install(&mut self, installation: &Installation) -> Result<(), Refusal> {
        self.refuse_all_but_scaling(installation)?;
        let bootstrap = &installation.bootstrap_machine;
        self.build(Stage::Network);
        self.configure_bastion();
        if installation.bootstrapped && !self.world.api_serves {
            if !self.changes_access_path() {
                let seen = "none answers".to_owned();
                return Err(Refusal::ApiDown { seen });
            }
            self.observe(Vec::new());
        }
        self.build(Stage::Bootstrap);
        self.build(Stage::ControlPlane);
        if self.enter(Stage::ControlPlane) {
            if !installation.bootstrapped {
                let reason = "its machine is removed once it reports complete";
                let reasons = vec![Reason::remark("bootstrap", reason)];
                self.because(reasons, Operation::Bootstrap, bootstrap);
                self.observe(Vec::new());
                for node in self.select(Node::is_control_plane) {
                    self.expect(&node.name, assume_healthy);
                }
                self.forecast(|made| {
                    let is_its = made.machine.as_ref() == Some(bootstrap);
                    is_its.then(|| (Action::Delete, made.name.clone()))
                });
            }
            // It holds the cluster's keys, so it does not wait for the cleanup.
            self.cloud(|it| it.action == Action::Delete && it.machine.as_ref() == Some(bootstrap));
        }
        if self.enter(Stage::Workers) {
            self.admit(installation);
        }
        self.build(Stage::Addons);
        if self.enter(Stage::Cleanup) {
            // Nodes of its own machine sets are OpenShift's business.
            for node in self.select(|node| !node.is_wanted() && node.origin != Origin::Foreign) {
                self.remove_worker(&node);
            }
            self.cloud(|_| true);
        }
        Ok(())
    }

    fn build(&mut self, stage: Stage) {
        if self.enter(stage) {
            self.cloud(|change| change.stage <= stage && change.action != Action::Delete);
        }
    }

    /// Adds what the cloud will find to do only later, as it follows from what it makes now.
    fn forecast(&mut self, sequel: impl Fn(&Change) -> Option<(Action, String)>) {
        let made = self.world.cloud.iter().map(|it| &it.change);
        let changes = made
            .filter(|it| it.action == Action::Create)
            .filter_map(|made| {
                let (action, name) = sequel(made)?;
                let mut change = Change::new(action, &made.kind, name, self.stage);
                change.machine.clone_from(&made.machine);
                Some(change)
            });
        let changes: Vec<_> = changes.collect();
        if !changes.is_empty() {
            self.then(Operation::Cloud(changes), "");
        }
    }

    fn admit(&mut self, installation: &Installation) {
        // A new machine may register only under a name that no Node has.
        for node in self.select(|node| node.is_wanted() && node.machine.is_absent()) {
            self.forget(&node);
        }
        self.build(Stage::Workers);
        self.together(&self.select(Node::is_wanted), |draft, node| {
            let registration = node.registration.present().cloned().unwrap_or_default();
            if !node.has_joined() {
                draft.then(Operation::Admit, &node.name);
            }
            if !node.has_joined() || !registration.marks.is_empty() {
                draft.because(registration.marks.clone(), Operation::Label, &node.name);
            }
            if registration.cordoned {
                let reasons = vec![Reason::remark("cordon", "left by an unfinished run")];
                draft.because(reasons, Operation::Uncordon, &node.name);
            }
        });
        if !installation.ingress_is_routed {
            let reasons = vec![Reason::remark("*.apps", "is pointed at the router")];
            self.because(reasons, Operation::RouteIngress, &self.world.name);
            self.observe(Vec::new());
            // The router gets an address record wherever the API has a name.
            self.forecast(|made| {
                let domain = made
                    .name
                    .strip_prefix("api.")
                    .filter(|_| made.kind.ends_with("Record"))?;
                Some((
                    Action::Create,
                    format!("*.apps.{}", domain.replace("/CNAME", "/A")),
                ))
            });
        }
    }

    /// Its kubelet cannot be stopped from here, so the Node goes only after the machine.
    fn remove_worker(&mut self, node: &Node) {
        let first = self.steps.len();
        if !node.machine.is_absent() {
            self.drain(node);
        }
        self.cloud(|change| change.machine.as_ref() == Some(&node.name));
        self.delete_node(node);
        let reason = Reason::remark("pools", "no longer has it");
        self.amend(first, |step| step.reasons.push(reason));
    }

    fn refuse_all_but_scaling(&self, installation: &Installation) -> Result<(), Refusal> {
        let is_refused = |change: &&Change| {
            let node = self.node(&change.name);
            node.filter(|_| change.kind == kind::MACHINE)
                .is_some_and(|node| match change.action {
                    Action::Create => node.is_control_plane() && installation.bootstrapped,
                    Action::Delete => node.is_control_plane(),
                    Action::Update | Action::Replace => change.is_disruptive(),
                })
        };
        match (self.world.cloud.iter().map(|it| &it.change)).find(is_refused) {
            Some(change) => Err(Refusal::SelfManaged {
                what: change.to_string(),
            }),
            None => Ok(()),
        }
    }
}
