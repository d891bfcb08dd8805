//! What is done to a single node, the same for every distribution.

use std::collections::BTreeMap;

use futures::future::join_all;
use futures::{StreamExt, stream};
use keelwright_model::Stage;
use keelwright_providers::Action;

use super::Api;
use super::view::{BOOT, GLANCE};
use crate::change::kind;
use crate::context::{Context, Machine};
use crate::decide::nodes::marks;
use crate::decide::quorum::Voters;
use crate::distribution::{Drift, Member, NodeControl};
use crate::kube::node_path;
use crate::record::Record;
use crate::wait::{Poll, minutes};
use crate::{Change, Error, Result, upkeep};

/// How many nodes are worked on at once.
const AT_ONCE: usize = 32;

/// Runs all of the jobs, even after one has failed, and returns their results in order.
pub(super) fn each<T, F: Future<Output = Result<T>>>(
    jobs: impl IntoIterator<Item = F>,
) -> impl Future<Output = Result<Vec<T>>> {
    let numbered = jobs
        .into_iter()
        .enumerate()
        .map(|(place, job)| async move { (place, Box::pin(job).await) });
    let running = stream::iter(Vec::from_iter(numbered)).buffer_unordered(AT_ONCE);
    async {
        running
            .collect::<BTreeMap<_, _>>()
            .await
            .into_values()
            .collect()
    }
}

#[derive(Clone, Copy)]
pub(super) struct Crew<'a> {
    pub(super) cx: &'a Context,
    pub(super) control: &'a dyn NodeControl,
}

impl<'a> Crew<'a> {
    pub(super) fn new(cx: &'a Context, control: &'a dyn NodeControl) -> Self {
        Self { cx, control }
    }

    pub(super) async fn prepare(self, node: &Machine) -> Result<()> {
        let prepare = || async {
            upkeep::converge(self.cx, node).await?;
            self.control.prepare(self.cx, node).await
        };
        self.cx
            .waiter
            .retry(&format!("{} to boot", node.name), BOOT, prepare)
            .await
    }

    pub(super) async fn found(self, node: &Machine) -> Result<()> {
        self.cx
            .step(format!("founding the cluster on {}", node.name));
        self.cx
            .waiter
            .retry(
                &format!("{} to found the cluster", node.name),
                minutes(10),
                || self.control.found(self.cx, node),
            )
            .await?;
        self.cx.note_founded()?;
        self.await_membership(node).await
    }

    /// Prepares a node, if that is still to do, and joins it.
    pub(super) async fn enlist(self, node: &Machine) -> Result<()> {
        self.prepare(node).await?;
        let join = || async {
            self.control
                .join(
                    self.cx,
                    node,
                    Api::probe(self.cx, Some(node)).await?.server(),
                )
                .await
        };
        self.cx
            .waiter
            .retry(&format!("{} to join", node.name), minutes(10), join)
            .await?;
        self.await_membership(node).await
    }

    pub(super) async fn reconfigure(self, node: &Machine, drift: &[Drift]) -> Result<()> {
        if drift.iter().any(|drift| drift.field == Drift::REGISTRATION) {
            self.control
                .forget(
                    self.cx,
                    &node.name,
                    Api::find(self.cx, None).await?.server(),
                )
                .await?;
        }
        self.cx
            .waiter
            .retry(
                &format!("{} to take its configuration", node.name),
                BOOT,
                || self.control.reconfigure(self.cx, node, drift),
            )
            .await
    }

    /// Waits until the node has registered and, as a control plane, serves and votes. Then marks it.
    pub(super) async fn await_membership(self, node: &Machine) -> Result<()> {
        let is_member = || async {
            let api = if node.is_control_plane() {
                Api::of(self.cx, node).await?
            } else {
                Api::probe(self.cx, None).await?
            };
            if node.is_control_plane()
                && !self
                    .control
                    .members(self.cx, node)
                    .await?
                    .iter()
                    .any(|it| it.name == node.name && !it.learner)
            {
                return Ok(Poll::Pending("it has no vote in etcd".into()));
            }
            Ok(if self.mark(&api, node).await? {
                Poll::Done(())
            } else {
                Poll::Pending("it has not registered".into())
            })
        };
        self.cx
            .waiter
            .until(
                &format!("{} to be part of the cluster", node.name),
                minutes(10),
                is_member,
            )
            .await
    }

    /// Corrects the node's labels and taints. False if it has no Node object.
    async fn mark(self, api: &Api<'_>, node: &Machine) -> Result<bool> {
        let cluster = self.cx.cluster();
        let (Some(wanted), Some(object)) = (cluster.node(&node.name), api.node(&node.name).await?)
        else {
            return Ok(false);
        };
        if let Some(correction) = marks(cluster, &self.cx.lock(), wanted).correction(&object) {
            api.merge(&node_path(&node.name), &correction.patch).await?;
        }
        Ok(true)
    }

    /// Corrects the node's labels and taints, and lifts a cordon of ours.
    pub(super) async fn put_in_service(self, node: &Machine) -> Result<()> {
        let put = || async {
            let api = Api::probe(self.cx, None).await?;
            self.mark(&api, node).await?;
            match api.node(&node.name).await? {
                Some(object) => api.uncordon(&object).await,
                None => Ok(()),
            }
        };
        self.cx
            .waiter
            .retry(
                &format!("Kubernetes to update {}", node.name),
                minutes(5),
                put,
            )
            .await
    }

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

    pub(super) async fn members(self) -> Result<Vec<Member>> {
        let list = || async {
            self.control
                .members(self.cx, Api::probe(self.cx, None).await?.server())
                .await
        };
        self.cx
            .waiter
            .retry("etcd's list of members", minutes(5), list)
            .await
    }

    pub(super) async fn voters(self) -> Result<Voters> {
        let names: Vec<String> = self
            .members()
            .await?
            .into_iter()
            .filter(|member| !member.learner)
            .map(|member| member.name)
            .collect();
        let checks: Vec<_> = names
            .iter()
            .map(|name| async { Api::of(self.cx, &self.cx.machine(name)?).await.map(drop) })
            .collect();
        let health = join_all(checks).await;
        Ok(Voters(
            names
                .iter()
                .cloned()
                .zip(health.iter().map(Result::is_ok))
                .collect(),
        ))
    }

    /// Waits until `objection` has none to what is about to be done to `node`.
    pub(super) async fn await_quorum(
        self,
        node: &Machine,
        objection: fn(&Voters, &str) -> Option<String>,
    ) -> Result<()> {
        let safe = || async {
            Ok(objection(&self.voters().await?, &node.name).map_or(Poll::Done(()), Poll::Pending))
        };
        self.cx
            .waiter
            .until(
                &format!("etcd to be able to spare {}", node.name),
                self.cx.waiter.gate_limit,
                safe,
            )
            .await
    }

    pub(super) async fn cluster_change(self, api: &Api<'_>) -> Result<Option<Change>> {
        let drift = self.control.cluster_drift(self.cx, api.server()).await?;
        let change = Change::new(
            Action::Update,
            kind::CLUSTER,
            self.cx.cluster().name(),
            Stage::Addons,
        );
        Ok((!drift.is_empty()).then(|| change.removing(&drift)))
    }
}
