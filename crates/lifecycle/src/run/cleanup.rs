//! The last stage: what has left the cluster file leaves the cluster, and then the cloud.

use std::collections::BTreeSet;

use keelwright_providers::Action;

use super::{Crew, Run, each};
use crate::Result;
use crate::change::kind;
use crate::context::Machine;
use crate::kube::Api;
use crate::wait::{Poll, minutes};

impl Run<'_> {
    pub(super) async fn cleanup(&mut self, crew: Crew<'_>) -> Result<()> {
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

    pub(super) async fn remove(&mut self, crew: Crew<'_>, node: &Machine) -> Result<()> {
        let cx = self.cx;
        if self.wiped.insert(node.name.clone()) {
            let (exists, view) = (self.cloud.has(node), &self.view);
            let leave = async {
                if exists {
                    crew.take_out(node).await
                } else {
                    crew.bury(node).await
                }?;
                if !cx.owns_machines() && view.sighting(node).state().is_some() {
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
}
