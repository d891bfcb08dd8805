//! Ending a cluster. It is asked nothing, so a dead one goes as easily as a live one.

use keelwright_model::Stage;
use keelwright_providers::Action;

use super::view::{Sought, View};
use super::{Crew, Run, each};
use crate::change::kind;
use crate::context::Machine;
use crate::decide::Sighting;
use crate::distribution::Assembly;
use crate::wait::GLANCE;
use crate::{Change, Result};

impl Run<'_> {
    /// Machines that we did not make are wiped instead of deleted.
    pub(super) async fn plan_resets(&mut self, assembly: Assembly<'_>) -> Result<Vec<Change>> {
        let (Assembly::ByNode(control), false) = (assembly, self.cx.owns_machines()) else {
            return Ok(Vec::new());
        };
        let nodes: Vec<_> = self
            .cx
            .nodes()
            .into_iter()
            .map(|node| Sought {
                node,
                patience: Some(GLANCE),
                doomed: false,
            })
            .collect();
        self.view = View::of(Crew::new(self.cx, control), &nodes).await?;
        for Sought { node, .. } in &nodes {
            if let Sighting::Silent(why) = self.view.sighting(node) {
                self.warnings
                    .push(format!("{} is left as it is: {why}", node.name));
            }
        }
        Ok(self.installed().iter().map(reset).collect())
    }

    pub(super) async fn destroy(&mut self) -> Result<()> {
        if let Assembly::ByNode(control) = self.distribution.assembly() {
            // Workers first: the way to them may lead through a control plane.
            let (servers, workers): (Vec<_>, Vec<_>) = self
                .installed()
                .into_iter()
                .partition(Machine::is_control_plane);
            for nodes in [workers, servers] {
                each(
                    nodes
                        .iter()
                        .map(|node| self.cx.make(reset(node), control.reset(self.cx, node))),
                )
                .await?;
            }
        }
        self.cloud.apply(|_| true).await
    }

    fn installed(&self) -> Vec<Machine> {
        let is_installed = |node: &Machine| {
            self.view
                .sighting(node)
                .state()
                .is_some_and(|state| state.noted || !state.is_blank())
        };
        self.cx.nodes().into_iter().filter(is_installed).collect()
    }
}

fn reset(node: &Machine) -> Change {
    Change::new(Action::Delete, kind::NODE, &node.name, Stage::Cleanup)
        .because("machine", "stays, and is reset")
}
