//! The first stages of a cluster that does not exist yet. With nothing in service to protect they
//! overlap: the control plane is built while the cloud still makes workers, and workers join while
//! it grows. A run that is cut short is finished by the stages in their usual order.

use futures::future::{join, try_join};
use keelwright_model::Stage;
use tokio::sync::SetOnce;

use super::view::{Sought, View};
use super::{Crew, Run, each};
use crate::context::Machine;
use crate::record::Record;
use crate::wait::BOOT;
use crate::{Change, Error, Result, upkeep};

/// A node, and its line in the plan.
type Arrival = (Machine, Change);

impl Run<'_> {
    pub(super) fn starts_from_nothing(&self) -> bool {
        let is_untouched = |node: &Machine| {
            self.view.sighting(node).is_blank()
                && !self.cx.is_retired(node)
                && !self.is_rebuilt(node)
        };
        self.intent.until >= Stage::ControlPlane
            && self.intent.backup.is_none()
            && !self.cx.lock().is_founded()
            && self.cx.nodes().iter().all(is_untouched)
    }

    /// If the cloud fails, what is under way on the control planes still ends, and the other way round.
    pub(super) async fn build_new_cluster(&mut self, crew: Crew<'_>) -> Result<()> {
        let (servers, workers) = (
            self.arrivals(Stage::ControlPlane),
            self.arrivals(Stage::Workers),
        );
        let suspects = self.may_hold_etcd(&servers);
        let (built, open_to_workers) = (self.cloud.control_planes_built(), SetOnce::new());
        let on_servers = async {
            let outcome = if *built.wait().await {
                Box::pin(build_control_plane(
                    crew,
                    &servers,
                    &suspects,
                    &open_to_workers,
                ))
                .await
            } else {
                Ok(())
            };
            open_to_workers.set(outcome.is_ok()).ok();
            outcome
        };
        let on_the_rest = async {
            let provisioned = Box::pin(self.provision()).await;
            built.set(provisioned.is_ok()).ok();
            provisioned?;
            Box::pin(join_workers(crew, &workers, &open_to_workers)).await
        };
        match join(on_the_rest, on_servers).await {
            (Err(Error::Interrupted), Err(cause)) => Err(cause),
            (rest, servers) => rest.and(servers),
        }
    }

    /// The control planes to look at before founding. A machine that this run makes holds nothing,
    /// unless it comes with a volume, so the founder does not wait for it to boot.
    fn may_hold_etcd(&self, servers: &[Arrival]) -> Vec<Sought> {
        let has_volumes = |node| self.cx.wanted(node).is_ok_and(|it| !it.volumes.is_empty());
        let nodes = servers.iter().map(|(node, _)| node);
        nodes
            .filter(|node| self.cloud.has(node) || has_volumes(node))
            .map(|node| Sought {
                node: node.clone(),
                patience: Some(BOOT),
                doomed: false,
            })
            .collect()
    }

    fn arrivals(&self, stage: Stage) -> Vec<Arrival> {
        let nodes = self.staying(stage).into_iter();
        nodes
            .filter(|_| stage <= self.intent.until)
            .map(|node| (node.clone(), self.arrival(&node)))
            .collect()
    }
}

async fn build_control_plane(
    crew: Crew<'_>,
    servers: &[Arrival],
    suspects: &[Sought],
    open_to_workers: &SetOnce<bool>,
) -> Result<()> {
    let cx = crew.cx;
    // A machine that was there before may just have been restarted.
    cx.dialer.disconnect();
    upkeep::converge_bastion(cx).await?;
    let view = View::of(crew, suspects).await?;
    let founder = view.founder(crew)?;
    let (founding, joining): (Vec<_>, Vec<_>) = servers
        .iter()
        .filter(|(node, _)| !view.sighting(node).has_joined())
        .partition(|(node, _)| Some(node) == founder.as_ref());
    let found = async {
        for (node, change) in founding {
            crew.prepare(node).await?;
            cx.make(change.clone(), crew.found(node)).await?;
        }
        if crew.control.admits_workers_early() {
            open_to_workers.set(true).ok();
        }
        Ok(())
    };
    let prepare = each(joining.iter().map(|(node, _)| crew.prepare(node)));
    let (founded, prepared) = join(found, prepare).await;
    founded.and(prepared)?;
    for (node, change) in joining {
        cx.make(change.clone(), crew.enlist(node)).await?;
    }
    Ok(())
}

async fn join_workers(crew: Crew<'_>, workers: &[Arrival], open: &SetOnce<bool>) -> Result<()> {
    let opening = async { open.wait().await.then_some(()).ok_or(Error::Interrupted) };
    try_join(
        each(workers.iter().map(|(node, _)| crew.prepare(node))),
        opening,
    )
    .await?;
    let joins = workers
        .iter()
        .map(|(node, change)| crew.cx.make(change.clone(), crew.enlist(node)));
    each(joins).await.map(drop)
}
