//! The stages, for a distribution that assembles itself.

use std::collections::BTreeSet;

use keelwright_model::Stage;
use keelwright_providers::Action;

use super::{Api, Run, self_managed};
use crate::change::kind;
use crate::context::Machine;
use crate::distribution::Installer;
use crate::kube::node_path;
use crate::wait::minutes;
use crate::{Change, Result, upkeep};

impl Run<'_> {
    pub(super) async fn plan_stages(&mut self, installer: &dyn Installer) -> Result<Vec<Change>> {
        if self.order.snapshot.is_some() {
            return Err(self_managed(self.cx, "restored"));
        }
        if self.order.replace.is_some() {
            return Err(self_managed(self.cx, "repaired"));
        }
        let removals = self
            .removed_workers()
            .into_iter()
            .map(|node| removal(&node));
        Ok(installer
            .pending(self.cx)
            .await?
            .into_iter()
            .chain(removals)
            .collect())
    }

    pub(super) async fn run_stages(&mut self, installer: &dyn Installer) -> Result<()> {
        let cx = self.cx;
        let mut surveyed = cx.lock();
        for &stage in Stage::ALL
            .iter()
            .filter(|stage| **stage <= self.order.until)
        {
            if surveyed.resolved != cx.lock().resolved {
                self.cloud
                    .survey_again(self.distribution, self.order)
                    .await?;
                surveyed = cx.lock();
            }
            let leaving = self.removed_workers();
            let in_service: BTreeSet<&String> = leaving.iter().map(|node| &node.name).collect();
            if stage == Stage::Cleanup {
                for node in &leaving {
                    cx.make(removal(node), async {
                        Api::find(cx, None)
                            .await?
                            .drain(&cx.waiter, &node.name)
                            .await
                    })
                    .await?;
                    self.cloud
                        .apply(|change| change.machine.as_ref() == Some(&node.name))
                        .await?;
                    Api::find(cx, None)
                        .await?
                        .delete(&node_path(&node.name))
                        .await?;
                }
            }
            // The bootstrap machine goes as soon as it is not wanted, and before any worker comes.
            if stage >= Stage::Workers {
                self.cloud
                    .apply(|change| {
                        change.action == Action::Delete
                            && change
                                .machine
                                .as_ref()
                                .is_none_or(|name| !in_service.contains(name))
                    })
                    .await?;
            }
            self.cloud.apply(|change| change.stage <= stage).await?;
            if let Some(bastion) = cx.bastion().filter(|_| stage == Stage::Network) {
                cx.waiter
                    .retry("the bastion", minutes(15), || {
                        upkeep::converge(cx, &bastion)
                    })
                    .await?;
            }
            installer.finish(cx, stage).await?;
        }
        Ok(())
    }

    fn removed_workers(&self) -> Vec<Machine> {
        self.cx
            .nodes()
            .into_iter()
            .filter(|node| self.cx.is_retired(node) && self.cloud.has(node))
            .collect()
    }
}

fn removal(node: &Machine) -> Change {
    Change::new(Action::Delete, kind::NODE, &node.name, Stage::Cleanup)
        .because("pools", "no longer has it")
}
