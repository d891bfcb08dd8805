//! One pass from what exists to what should.
//!
//! Nothing is remembered between steps that the cloud, the nodes or the lock cannot tell again, so
//! a pass that is killed is finished by the next.

mod addons;
mod assemble;
mod cleanup;
mod cloud;
mod control_plane;
mod crew;
mod departure;
mod destroy;
mod each;
mod etcd;
mod new_cluster;
mod outlook;
mod refusals;
mod roll;
mod staged;
mod view;
mod workers;

use std::collections::BTreeSet;

use keelwright_model::Stage;
use keelwright_providers::{Engine, Kept, Survey};

use self::cloud::Cloud;
use self::crew::Crew;
use self::each::each;
use self::view::View;
use crate::context::Context;
use crate::distribution::{Assembly, Distribution};
use crate::record::Record;
use crate::{Change, Error, Intent, Result};

pub(crate) struct Run<'a> {
    cx: &'a Context,
    distribution: &'a dyn Distribution,
    intent: &'a Intent,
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
        intent: &'a Intent,
    ) -> Result<Self> {
        if intent.destroy && cx.cluster().is_protected() {
            return Err(Error::refused(
                "the cluster file has `protect: true`",
                "remove that line if the cluster really is to be destroyed",
            ));
        }
        if intent.destroy && intent.until < Stage::Cleanup {
            return Err(Error::refused(
                "a destroy has no stages to stop after",
                "leave out `until`",
            ));
        }
        let cloud = Cloud::survey(cx, engine, distribution, intent).await?;
        let mut run = Self {
            cx,
            distribution,
            intent,
            cloud,
            view: View::default(),
            wiped: BTreeSet::new(),
            changes: Vec::new(),
            warnings: Vec::new(),
        };
        let inside = match distribution.assembly() {
            assembly if intent.destroy => run.plan_resets(assembly).await?,
            Assembly::ByNode(control) => Box::pin(run.plan_nodes(Crew::new(cx, control))).await?,
            Assembly::Staged(installer) => run.plan_stages(installer).await?,
        };
        run.changes = run
            .cloud
            .changes()
            .map(Change::from)
            .chain(inside)
            .filter(|change| change.stage <= intent.until)
            .collect();
        // Within a stage, nodes join after their machines are made and leave before they are deleted.
        run.changes.sort_by_key(|change| {
            (
                change.stage,
                change.stage == Stage::Cleanup && change.kind != crate::change::kind::NODE,
            )
        });
        if !intent.destroy {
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
        if self.intent.destroy {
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
        if self.intent.until < Stage::Cleanup {
            return Ok(());
        }
        let observed = self.survey().observed();
        self.cx.update_lock(|lock| {
            if self.intent.destroy {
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
