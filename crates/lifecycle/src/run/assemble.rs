//! The order of the stages for a distribution that we assemble node by node, and what they share.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::try_join;
use keelwright_model::Stage;
use keelwright_providers::Action;

use super::cloud::is_disturbance;
use super::view::{Sought, View};
use super::{Crew, Run, each};
use crate::change::kind;
use crate::context::Machine;
use crate::decide::Sighting;
use crate::kube::Api;
use crate::record::Record;
use crate::wait::{BOOT, GLANCE};
use crate::{Change, Result, upkeep};

impl Run<'_> {
    pub(super) async fn assemble(&mut self, crew: Crew<'_>) -> Result<()> {
        if self.starts_from_nothing() {
            Box::pin(self.build_new_cluster(crew)).await?;
        } else {
            Box::pin(self.change_nodes(crew)).await?;
        }
        if self.intent.until >= Stage::Addons {
            Box::pin(self.addons(crew)).await?;
        }
        if self.intent.until >= Stage::Cleanup {
            Box::pin(self.cleanup(crew)).await?;
        }
        Ok(())
    }

    /// The stages up to the workers', one after another.
    async fn change_nodes(&mut self, crew: Crew<'_>) -> Result<()> {
        let until = self.intent.until;
        self.provision().await?;
        if until < Stage::ControlPlane {
            return Ok(());
        }
        // New workers download and install while the control plane is being changed.
        let mut newcomers = self.staying(Stage::Workers);
        newcomers.retain(|node| until >= Stage::Workers && self.view.sighting(node).is_blank());
        try_join(
            Box::pin(self.control_plane(crew)),
            each(newcomers.iter().map(|node| crew.prepare(node))),
        )
        .await?;
        if until >= Stage::Workers {
            Box::pin(self.workers(crew)).await?;
        }
        Ok(())
    }

    /// Makes every cloud change that disturbs no node which may be in service.
    pub(super) async fn provision(&mut self) -> Result<()> {
        let cx = self.cx;
        let expendable = |node: &Machine| {
            let is_idle = !cx.lock().is_founded()
                || (self.view.sighting(node).is_blank() && !self.view.is_registered(node));
            is_idle || (self.intent.backup.is_some() && node.is_control_plane())
        };
        let guarded: BTreeSet<String> = cx
            .nodes()
            .into_iter()
            .filter(|node| !expendable(node))
            .map(|node| node.name)
            .collect();
        let until = self.intent.until;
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

        let converge = upkeep::converge_bastion(cx);
        match self
            .changes
            .iter()
            .find(|change| change.kind == kind::BASTION)
        {
            Some(change) => cx.make(change.clone(), converge).await,
            None => converge.await,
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

    pub(super) async fn look_with_objects(
        &self,
        crew: Crew<'_>,
        nodes: &[Machine],
    ) -> Result<View> {
        let mut view = self.look_at(crew, nodes).await?;
        view.objects = Some(Api::find(self.cx, None).await?.nodes().await?);
        Ok(view)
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
