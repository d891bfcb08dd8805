//! The add-ons' stage, which ends when the nodes are Ready.

use keelwright_model::Cni;

use super::{Crew, Run};
use crate::addons::Addons;
use crate::change::kind;
use crate::kube::Api;
use crate::wait::{Poll, minutes};
use crate::{Error, Result};

impl Run<'_> {
    pub(super) async fn addons(&mut self, crew: Crew<'_>) -> Result<()> {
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
}
