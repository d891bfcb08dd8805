//! How a node enters the cluster and is kept in service, the same for every distribution.

use keelwright_model::Stage;
use keelwright_providers::Action;

use crate::change::kind;
use crate::context::{Context, Machine};
use crate::decide::nodes::marks;
use crate::distribution::{Drift, NodeControl};
use crate::kube::{Api, node_path};
use crate::wait::{BOOT, Poll, minutes};
use crate::{Change, Result, upkeep};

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
