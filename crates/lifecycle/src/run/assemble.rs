//! The stages, for a distribution that we assemble node by node.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::try_join;
use keelwright_model::{Cni, Stage};
use keelwright_providers::Action;

use super::cloud::is_disturbance;
use super::crew::each;
use super::roll::Reach;
use super::view::{BOOT, GLANCE, Sought, View};
use super::{Api, Crew, Run};
use crate::addons::Addons;
use crate::change::kind;
use crate::context::Machine;
use crate::decide::Sighting;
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
    pub(super) fn newcomers(&self, nodes: &[Machine], view: &View) -> Vec<Machine> {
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
    pub(super) fn arrival(&self, node: &Machine) -> Change {
        let planned = self.changes.iter().find(|change| {
            change.kind == kind::NODE && change.name == node.name && change.action != Action::Update
        });
        planned
            .cloned()
            .unwrap_or_else(|| Change::new(Action::Create, kind::NODE, &node.name, node.stage()))
    }
}
