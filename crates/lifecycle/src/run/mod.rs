//! One pass from what exists to what should.
//!
//! Nothing is remembered between steps that the cloud, the nodes or the lock cannot tell again, so
//! a pass that is killed is finished by the next.

mod api;
mod assemble;
mod cleanup;
mod cloud;
mod control_plane;
mod crew;
mod destroy;
mod outlook;
mod roll;
mod staged;
mod view;

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use keelwright_model::Stage;
use keelwright_providers::{Engine, Kept, Survey};

pub(crate) use self::api::Api;
use self::cloud::Cloud;
use self::crew::Crew;
use self::view::View;
use crate::context::Context;
use crate::distribution::{Assembly, Distribution};
use crate::record::Record;
use crate::{Change, Error, Result};

/// What a run is asked to do.
#[derive(Debug, Clone)]
pub(crate) struct Order {
    pub(crate) until: Stage,
    pub(crate) destroy: bool,
    pub(crate) delete_volumes: bool,
    pub(crate) replace: Option<String>,
    pub(crate) snapshot: Option<Snapshot>,
}

impl Default for Order {
    fn default() -> Self {
        Self {
            until: Stage::Cleanup,
            destroy: false,
            delete_volumes: false,
            replace: None,
            snapshot: None,
        }
    }
}

/// A verified etcd snapshot. It holds every Secret of the cluster.
#[derive(Clone)]
pub(crate) struct Snapshot(pub(crate) Arc<[u8]>);

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Snapshot({} bytes)", self.0.len())
    }
}

pub(crate) struct Run<'a> {
    cx: &'a Context,
    distribution: &'a dyn Distribution,
    order: &'a Order,
    cloud: Cloud<'a>,
    /// The nodes as the plan found them.
    view: View,
    /// The machines that are not ours to build anew, and that this run has wiped instead.
    wiped: BTreeSet<String>,
    changes: Vec<Change>,
    warnings: Vec<String>,
}

impl<'a> Run<'a> {
    /// Looks, and refuses what can be refused by looking. The lock changes in memory only.
    pub(crate) async fn plan(
        cx: &'a Context,
        engine: &'a Engine,
        distribution: &'a dyn Distribution,
        order: &'a Order,
    ) -> Result<Self> {
        if order.destroy && cx.cluster().is_protected() {
            return Err(Error::refused(
                "the cluster file has `protect: true`",
                "remove that line if the cluster really is to be destroyed",
            ));
        }
        let cloud = Cloud::survey(cx, engine, distribution, order).await?;
        let mut run = Self {
            cx,
            distribution,
            order,
            cloud,
            view: View::default(),
            wiped: BTreeSet::new(),
            changes: Vec::new(),
            warnings: Vec::new(),
        };
        let inside = match distribution.assembly() {
            assembly if order.destroy => run.plan_resets(assembly).await?,
            Assembly::ByNode(control) => Box::pin(run.plan_nodes(Crew::new(cx, control))).await?,
            Assembly::Staged(installer) => run.plan_stages(installer).await?,
        };
        run.changes = run
            .cloud
            .changes()
            .map(Change::from)
            .chain(inside)
            .filter(|change| change.stage <= order.until)
            .collect();
        // Within a stage, nodes join after their machines are made and leave before they are deleted.
        run.changes.sort_by_key(|change| {
            (
                change.stage,
                change.stage == Stage::Cleanup && change.kind != crate::change::kind::NODE,
            )
        });
        if !order.destroy {
            distribution.vet(cx, &run.changes)?;
        }
        if run.changes.is_empty() {
            run.settle()?;
        }
        Ok(run)
    }

    pub(crate) fn changes(&self) -> &[Change] {
        &self.changes
    }

    pub(crate) fn warnings(&self) -> &[String] {
        &self.warnings
    }

    pub(crate) fn survey(&self) -> &Survey {
        self.cloud.as_survey()
    }

    pub(crate) async fn execute(mut self) -> Result<Vec<Kept>> {
        if self.order.destroy {
            Box::pin(self.destroy()).await?;
        } else {
            self.distribution.begin(self.cx).await?;
            match self.distribution.assembly() {
                Assembly::ByNode(control) => {
                    Box::pin(self.assemble(Crew::new(self.cx, control))).await?
                }
                Assembly::Staged(installer) => Box::pin(self.run_stages(installer)).await?,
            }
        }
        self.settle()?;
        Ok(self.survey().kept().to_vec())
    }

    /// With nothing left to do, the addresses of what is gone are free again.
    fn settle(&self) -> Result<()> {
        if self.order.until < Stage::Cleanup {
            return Ok(());
        }
        let observed = self.survey().observed();
        self.cx.update_lock(|lock| {
            if self.order.destroy {
                lock.forget_cluster(observed.clone());
                // The next cluster starts with the defaults of its own day.
                lock.resolved.clear();
            }
            let is_gone = |name: &str| !observed.machines.contains_key(name);
            let retired = lock.machines.iter().filter(|(_, machine)| machine.retired);
            for name in Vec::from_iter(retired.map(|(name, _)| name.clone())) {
                lock.forget_machine(&name);
            }
            lock.release(is_gone);
        })
    }
}

/// The refusal for what a self-managing distribution does on its own.
pub(crate) fn self_managed(cx: &Context, done: &str) -> Error {
    let distribution = cx.cluster().distribution_kind();
    Error::refused(
        format!(
            "{distribution} upgrades itself and manages its own etcd, so it is not {done} from here"
        ),
        "use its own tools; Keelwright only scales its workers",
    )
}
