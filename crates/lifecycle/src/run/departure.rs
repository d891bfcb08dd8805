//! How a node leaves the cluster, the same for every distribution.

use super::Crew;
use crate::context::Machine;
use crate::decide::quorum::Voters;
use crate::kube::{Api, node_path};
use crate::record::Record;
use crate::wait::{GLANCE, minutes};
use crate::{Error, Result};

impl Crew<'_> {
    pub(super) async fn drain(self, node: &Machine) -> Result<()> {
        self.cx.step(format!("draining {}", node.name));
        Api::find(self.cx, None)
            .await?
            .drain(&self.cx.waiter, &node.name)
            .await
    }

    /// Takes a node out of the cluster: drained, out of etcd, stopped, and gone from Kubernetes.
    /// From its drain on, the lock says that its machine cannot serve again as it is.
    pub(super) async fn take_out(self, node: &Machine) -> Result<()> {
        if node.is_control_plane() {
            self.await_quorum(node, Voters::against_removing).await?;
        }
        self.drain(node).await?;
        if node.is_control_plane() {
            self.await_quorum(node, Voters::against_removing).await?;
        }
        self.cx.update_lock(|lock| lock.set_leaving(&node.name))?;
        self.leave_etcd(node).await?;
        match self
            .cx
            .waiter
            .retry(&node.name, GLANCE, || self.control.stop(self.cx, node))
            .await
        {
            Ok(()) => {}
            Err(Error::Interrupted) => return Err(Error::Interrupted),
            Err(error) => self.cx.warn(format!(
                "Kubernetes could not be stopped on {}: {}",
                node.name,
                error.to_string().lines().next().unwrap_or_default()
            )),
        }
        self.unregister(node).await
    }

    /// Clears away what the cluster remembers of a machine that is gone.
    pub(super) async fn bury(self, node: &Machine) -> Result<()> {
        self.leave_etcd(node).await?;
        self.unregister(node).await
    }

    async fn leave_etcd(self, node: &Machine) -> Result<()> {
        if !node.is_control_plane() {
            return Ok(());
        }
        let leave = || async {
            let api = Api::probe(self.cx, Some(node)).await?;
            for member in self
                .control
                .members(self.cx, api.server())
                .await?
                .iter()
                .filter(|member| member.name == node.name)
            {
                self.cx.step(format!("taking {} out of etcd", node.name));
                self.control
                    .remove_member(self.cx, member, api.server())
                    .await?;
            }
            Ok(())
        };
        self.cx
            .waiter
            .retry(&format!("{} to leave etcd", node.name), minutes(5), leave)
            .await
    }

    async fn unregister(self, node: &Machine) -> Result<()> {
        let delete = || async {
            let api = Api::probe(self.cx, Some(node)).await?;
            // The Node goes last: while it is there, a rerun knows that this is not done.
            self.control
                .forget(self.cx, &node.name, api.server())
                .await?;
            api.delete(&node_path(&node.name)).await
        };
        self.cx
            .waiter
            .retry(
                &format!("Kubernetes to forget {}", node.name),
                minutes(5),
                delete,
            )
            .await
    }
}
