//! The stages, for a distribution that we assemble node by node.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::try_join;
use keelwright_model::{Cni, Stage};
use keelwright_providers::Action;

use super::cloud::is_disturbance;
use super::crew::each;
use super::outlook::restoration;
use super::roll::Reach;
use super::view::{BOOT, GLANCE, Sought, View};
use super::{Api, Crew, Run, Snapshot};
use crate::addons::Addons;
use crate::change::kind;
use crate::context::Machine;
use crate::decide::Sighting;
use crate::reach::manages_host_keys;
use crate::record::Record;
use crate::wait::{Poll, minutes};
use crate::{Change, Error, Result, upkeep};

impl Run<'_> {
    pub(super) async fn assemble(&mut self, crew: Crew<'_>) -> Result<()> {
        let until = self.order.until;
        self.provision().await?;
        if until < Stage::ControlPlane {
            return Ok(());
        }
        // New workers download and install while the control plane is being built.
        let newcomers = self
            .staying(Stage::Workers)
            .into_iter()
            .filter(|node| until >= Stage::Workers && self.view.sighting(node).is_blank());
        let newcomers: Vec<_> = newcomers.collect();
        try_join(
            Box::pin(self.control_plane(crew)),
            each(newcomers.iter().map(|node| crew.prepare(node))),
        )
        .await?;
        if until >= Stage::Workers {
            Box::pin(self.workers(crew)).await?;
        }
        if until >= Stage::Addons {
            Box::pin(self.addons(crew)).await?;
        }
        if until >= Stage::Cleanup {
            Box::pin(self.cleanup(crew)).await?;
        }
        Ok(())
    }

    /// Makes every cloud change that disturbs no node which may be in service.
    async fn provision(&mut self) -> Result<()> {
        let cx = self.cx;
        let expendable = |node: &Machine| {
            let is_idle = !cx.lock().is_founded()
                || (self.view.sighting(node).is_blank() && !self.view.is_registered(node));
            is_idle || (self.order.snapshot.is_some() && node.is_control_plane())
        };
        let guarded: BTreeSet<String> = cx
            .nodes()
            .into_iter()
            .filter(|node| !expendable(node))
            .map(|node| node.name)
            .collect();
        let until = self.order.until;
        let endangers = |change: &keelwright_providers::Change| {
            is_disturbance(change)
                && change
                    .machine
                    .as_ref()
                    .is_some_and(|name| guarded.contains(name))
        };
        self.cloud
            .apply(|change| {
                change.action != Action::Delete && change.stage <= until && !endangers(change)
            })
            .await?;

        let Some(bastion) = cx.bastion() else {
            return Ok(());
        };
        let converge = cx
            .waiter
            .retry("the bastion", BOOT, || upkeep::converge(cx, &bastion));
        match self
            .changes
            .iter()
            .find(|change| change.kind == kind::BASTION)
        {
            Some(change) => cx.make(change.clone(), converge).await,
            None => converge.await,
        }
    }

    async fn control_plane(&mut self, crew: Crew<'_>) -> Result<()> {
        let (cx, servers) = (self.cx, self.staying(Stage::ControlPlane));
        let mut view = self.look_at(crew, &cx.control_planes()).await?;
        let newcomers = self.newcomers(&servers, &view);
        each(newcomers.iter().map(|node| crew.prepare(node))).await?;

        let was_running = self.order.snapshot.is_none() && view.has_a_joined_node();
        if let Some(snapshot) = &self.order.snapshot {
            cx.make(restoration(), self.restore(crew, &servers, snapshot))
                .await?;
            view = self.look_at(crew, &cx.control_planes()).await?;
        } else if let Some(founder) = view.founder(crew)? {
            cx.make(self.arrival(&founder), crew.found(&founder))
                .await?;
            view = self.look_at(crew, &cx.control_planes()).await?;
        }
        self.mend_control_planes(crew, &servers, &view).await?;

        // Those in service go first: a newcomer may depend on a name that their certificates lack.
        // With two members that would pause the API, so there they wait for the third.
        let newcomers = self.newcomers(&servers, &view);
        let voters = crew.voters().await?.0;
        if was_running
            && !newcomers.is_empty()
            && voters.len() != 2
            && voters.values().all(|healthy| *healthy)
        {
            self.roll_control_planes(crew, Reach::Configuration).await?;
        }
        for node in &newcomers {
            cx.make(self.arrival(node), crew.enlist(node)).await?;
        }
        self.roll_control_planes(crew, Reach::Machines).await?;
        // A rebuilt control plane can bring a new address for the others' certificates.
        self.roll_control_planes(crew, Reach::Configuration).await
    }

    /// etcd admits no one while a member is down, so the dead and the sick come first.
    async fn mend_control_planes(
        &mut self,
        crew: Crew<'_>,
        servers: &[Machine],
        view: &View,
    ) -> Result<()> {
        let cx = self.cx;
        if self.view.objects.is_none()
            && cx
                .waiter
                .retry("the Kubernetes API", minutes(1), || Api::probe(cx, None))
                .await
                .is_err()
        {
            cx.waiter.proceed()?;
            // With no API there is no quorum to protect, and the cluster file may hold the cure.
            let drifts: Vec<_> = servers
                .iter()
                .map(|server| (server, view.facts(server, false).drift()))
                .filter(|(_, drift)| !drift.is_empty())
                .collect();
            each(
                drifts
                    .iter()
                    .map(|(server, drift)| crew.reconfigure(server, drift)),
            )
            .await?;
        }
        let (members, objects) = (
            crew.members().await?,
            Api::find(cx, None).await?.nodes().await?,
        );
        for server in cx
            .control_planes()
            .iter()
            .filter(|server| view.sighting(server).is_blank())
        {
            if objects.contains_key(&server.name)
                || members.iter().any(|member| member.name == server.name)
            {
                crew.bury(server).await?;
            }
        }
        let voters = crew.voters().await?.0;
        for server in cx
            .control_planes()
            .iter()
            .filter(|server| voters.get(&server.name) == Some(&false))
        {
            if cx.is_retired(server) {
                self.remove(crew, server).await?;
            } else {
                self.renew(crew, std::slice::from_ref(server), Reach::Machines)
                    .await?;
            }
        }
        Ok(())
    }

    async fn restore(
        &self,
        crew: Crew<'_>,
        servers: &[Machine],
        snapshot: &Snapshot,
    ) -> Result<()> {
        // A survivor is best: the snapshot's Node of that name is still its own.
        let survivor = servers.iter().find(|server| {
            self.view.sighting(server).has_joined() && !self.cloud.has_touched(server)
        });
        let Some(first) = survivor.or(servers.first()) else {
            return Ok(());
        };
        let others: Vec<_> = self
            .cx
            .control_planes()
            .into_iter()
            .filter(|server| server != first && self.cloud.has(server))
            .collect();
        crew.control
            .restore(self.cx, first, &others, &snapshot.0)
            .await?;
        self.cx.note_founded()?;
        Api::find(self.cx, None).await.map(drop)
    }

    async fn workers(&mut self, crew: Crew<'_>) -> Result<()> {
        let (cx, workers) = (self.cx, self.staying(Stage::Workers));
        let mut view = self.look_at(crew, &workers).await?;
        view.objects = Some(Api::find(cx, None).await?.nodes().await?);
        let newcomers = self.newcomers(&workers, &view);
        let arrivals = newcomers.iter().map(|node| {
            let has_predecessor = view.sighting(node).is_blank() && view.is_registered(node);
            cx.make(self.arrival(node), async move {
                if has_predecessor {
                    crew.bury(node).await?;
                }
                crew.enlist(node).await
            })
        });
        each(arrivals).await?;
        let due = workers
            .iter()
            .filter(|node| !newcomers.contains(node) && self.is_due(node, &view, Reach::Machines));
        self.roll_workers(crew, &due.cloned().collect::<Vec<_>>())
            .await
    }

    async fn addons(&mut self, crew: Crew<'_>) -> Result<()> {
        let (cx, api) = (self.cx, Api::find(self.cx, None).await?);
        if let Some(change) = crew.cluster_change(&api).await? {
            let reconfigure = cx
                .waiter
                .retry("the cluster's own components", minutes(10), || {
                    crew.control.reconfigure_cluster(cx, api.server())
                });
            cx.make(change, reconfigure).await?;
        }
        Addons::survey(cx, self.cloud.provider(), Some(&api))
            .await?
            .converge(cx, &api)
            .await?;
        self.await_readiness(&api).await
    }

    /// Of the nodes that this run has worked on, or all if it has installed add-ons. A node that
    /// was in trouble before and has nothing to do with the run does not fail it.
    async fn await_readiness(&self, api: &Api<'_>) -> Result<()> {
        let cx = self.cx;
        let all = self
            .changes
            .iter()
            .any(|change| change.kind == kind::CLUSTER)
            || self
                .view
                .objects
                .iter()
                .flatten()
                .all(|(_, node)| node.trouble().is_some());
        let was_fine = |name: &str| {
            self.view
                .objects
                .as_ref()
                .and_then(|objects| objects.get(name))
                .is_none_or(|node| node.trouble().is_none())
        };
        let worked_on = |name: &str| {
            self.changes
                .iter()
                .any(|change| change.name == name && change.is_disruptive())
        };
        let awaited: Vec<_> = cx
            .cluster()
            .nodes()
            .iter()
            .map(|node| &node.name)
            .filter(|name| all || was_fine(name) || worked_on(name))
            .collect();
        let ready = || async {
            let objects = api.nodes().await?;
            let trouble = |name: &&String| {
                objects.get(*name).map_or_else(
                    || Some(format!("{name} has not registered")),
                    |node| node.trouble(),
                )
            };
            let troubles: Vec<_> = awaited.iter().filter_map(trouble).take(5).collect();
            Ok(if troubles.is_empty() {
                Poll::Done(())
            } else {
                Poll::Pending(troubles.join("; "))
            })
        };
        cx.step("waiting for the nodes to be Ready");
        let has_cni = cx.cluster().cni() != Cni::None;
        match cx
            .waiter
            .until(
                "the nodes to be Ready",
                minutes(if has_cni { 15 } else { 2 }),
                ready,
            )
            .await
        {
            Err(Error::TimedOut { last_seen, .. }) if !has_cni => {
                cx.warn(format!("{last_seen}. With `addons.cni: none`, nodes turn Ready once you install a network plugin"));
                Ok(())
            }
            waited => waited,
        }
    }

    async fn cleanup(&mut self, crew: Crew<'_>) -> Result<()> {
        let mut retired: Vec<_> = self
            .cx
            .nodes()
            .into_iter()
            .filter(|node| self.cx.is_retired(node))
            .collect();
        retired.sort_by_key(Machine::is_control_plane);
        // All are cordoned first, so that no pod moves to a node that is about to go.
        let api = Api::find(self.cx, None).await?;
        each(retired.iter().map(|node| api.cordon(&node.name))).await?;
        for node in &retired {
            self.remove(crew, node).await?;
        }
        self.cloud.apply(|_| true).await?;
        self.verify_membership(crew).await
    }

    async fn remove(&mut self, crew: Crew<'_>, node: &Machine) -> Result<()> {
        let cx = self.cx;
        if self.wiped.insert(node.name.clone()) {
            let (exists, view) = (self.cloud.has(node), &self.view);
            let leave = async {
                if exists {
                    crew.take_out(node).await
                } else {
                    crew.bury(node).await
                }?;
                if !manages_host_keys(cx) && view.sighting(node).state().is_some() {
                    crew.control.reset(cx, node).await?;
                }
                Ok(())
            };
            match self
                .changes
                .iter()
                .find(|change| change.kind == kind::NODE && change.name == node.name)
            {
                Some(change) => cx.make(change.clone(), leave).await?,
                None => leave.await?,
            }
        }
        self.cloud
            .apply(|change| {
                change.action == Action::Delete && change.machine.as_ref() == Some(&node.name)
            })
            .await
    }

    async fn verify_membership(&self, crew: Crew<'_>) -> Result<()> {
        let wanted: BTreeSet<String> = self
            .cx
            .cluster()
            .control_planes()
            .map(|node| node.name.clone())
            .collect();
        let matches = || async {
            let members: BTreeSet<String> = crew
                .members()
                .await?
                .into_iter()
                .map(|member| member.name)
                .collect();
            Ok(if members == wanted {
                Poll::Done(())
            } else {
                Poll::Pending(format!(
                    "its members are {}",
                    Vec::from_iter(members).join(", ")
                ))
            })
        };
        self.cx
            .waiter
            .until(
                "etcd's members to be the control planes of the cluster file",
                minutes(2),
                matches,
            )
            .await
    }

    /// The nodes of the cluster file that belong to a stage.
    pub(super) fn staying(&self, stage: Stage) -> Vec<Machine> {
        self.cx
            .nodes()
            .into_iter()
            .filter(|node| node.stage() == stage && !self.cx.is_retired(node))
            .collect()
    }

    /// Those that are to join as they are. One that is silent and was never a member counts, so
    /// that its silence becomes the run's error.
    fn newcomers(&self, nodes: &[Machine], view: &View) -> Vec<Machine> {
        let is_new = |node: &&Machine| match view.sighting(node) {
            Sighting::Silent(_) => {
                self.view.objects.is_some()
                    && (self.cloud.has_touched(node) || !self.view.is_registered(node))
            }
            sighting => !sighting.has_joined(),
        };
        nodes
            .iter()
            .filter(|node| !self.is_rebuilt(node))
            .filter(is_new)
            .cloned()
            .collect()
    }

    pub(super) async fn look_at(&self, crew: Crew<'_>, nodes: &[Machine]) -> Result<View> {
        let sought = nodes.iter().map(|node| Sought {
            node: node.clone(),
            patience: self.patience(node),
            doomed: self.is_rebuilt(node),
        });
        View::of(crew, &Vec::from_iter(sought)).await
    }

    /// A machine is waited for if there is reason to think that it is booting.
    fn patience(&self, node: &Machine) -> Option<Duration> {
        let never_joined = self.view.objects.is_some()
            && !self.view.is_registered(node)
            && !self.cx.is_retired(node)
            && !self.is_rebuilt(node);
        let booting =
            self.cloud.has_touched(node) || never_joined || self.wiped.contains(&node.name);
        self.cloud
            .has(node)
            .then_some(if booting { BOOT } else { GLANCE })
    }

    /// The plan's line for a node that joins.
    fn arrival(&self, node: &Machine) -> Change {
        let planned = self.changes.iter().find(|change| {
            change.kind == kind::NODE && change.name == node.name && change.action != Action::Update
        });
        planned
            .cloned()
            .unwrap_or_else(|| Change::new(Action::Create, kind::NODE, &node.name, node.stage()))
    }
}
