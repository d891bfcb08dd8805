//! What each step does inside the cluster, the same for every distribution.

use std::time::Duration;

use keelwright_model::WarningCode;
use keelwright_planner::{Cause, Drift, Operation, Step};

use super::Executor;
use crate::kube::{Api, NodeObject, node_path};
use crate::nodes::access;
use crate::nodes::autoscaler;
use crate::nodes::cloud_controller;
use crate::nodes::marks::LabelsAndTaints;
use crate::nodes::openshift::{admission, bootstrap, ingress};
use crate::nodes::rotation;
use crate::nodes::{NodeControl, addons, manifests, upkeep};
use crate::reach::Machine;
use crate::wait::{BOOT, GLANCE, minutes};
use crate::{Error, Result};

impl<'a> Executor<'a> {
    pub(super) fn control(self) -> Result<&'a dyn NodeControl> {
        self.distribution.control_to("work on its nodes")
    }

    pub(super) async fn step(self, step: &Step) -> Result<()> {
        let (cx, name) = (self.cx, step.name.as_str());
        cx.waiter.proceed()?;
        self.pass_gates(step).await?;
        if let Some(line) = step.lines().first().filter(|line| line.disruptive) {
            cx.step(line.to_string());
        }
        match Box::pin(self.operate(step)).await {
            Err(error) if starts_a_node(&step.operation) => {
                Err(error.explained(self.log_tail(name)).await)
            }
            outcome => outcome,
        }
    }

    async fn operate(self, step: &Step) -> Result<()> {
        let (cx, name) = (self.cx, step.name.as_str());
        let (node, api) = (|| cx.machine(name), || Api::find(cx, None));
        match &step.operation {
            Operation::Cloud(_) | Operation::Observe(_) => Ok(()),
            Operation::ConfigureBastion => upkeep::converge_bastion(cx).await,
            Operation::Prepare => self.prepare(&node()?).await,
            Operation::Found => self.found(&node()?).await,
            Operation::Join => self.join(&node()?).await,
            Operation::Restore(others) => self.restore(&node()?, others).await,
            Operation::Cordon | Operation::Label | Operation::Uncordon => self.mark(step).await,
            Operation::Drain => {
                let api = api().await?;
                autoscaler::before_draining(cx, &api, name).await?;
                api.drain(&cx.waiter, name).await?;
                self.if_possible(
                    &format!("{name} may keep volumes that no pod uses"),
                    api.await_detachment(&cx.waiter, name),
                )
                .await
            }
            Operation::Withdraw => {
                let (control, node) = (self.control()?, node()?);
                let withdraw =
                    self.persist(name, "withdraw", GLANCE, || control.withdraw(cx, &node));
                self.if_possible(&format!("{name} leaves etcd without a handover"), withdraw)
                    .await
            }
            Operation::Unmount => {
                let (control, node) = (self.control()?, node()?);
                self.persist(name, "answer", BOOT, || control.unmount(cx, &node))
                    .await
            }
            Operation::LeaveEtcd => self.leave_etcd(name).await,
            Operation::Stop => {
                let (control, node) = (self.control()?, node()?);
                let stop = self.persist(name, "stop", GLANCE, || control.stop(cx, &node));
                self.if_possible(&format!("Kubernetes could not be stopped on {name}"), stop)
                    .await
            }
            Operation::Reset => self.reset(&node()?).await,
            Operation::DeleteNode => self.delete_node(name).await,
            Operation::Reconfigure(drift) => self.reconfigure(&node()?, drift).await,
            Operation::Reboot | Operation::Patch | Operation::Renew => {
                self.maintenance(&step.operation, &node()?).await
            }
            Operation::Refresh => {
                let node = node()?;
                self.persist(name, "fetch its updates", BOOT, || {
                    upkeep::refresh(cx, &node)
                })
                .await
            }
            Operation::Snapshot => self.save_snapshot().await,
            Operation::Rotate => match self.subject {
                Some(subject) => rotation::advance(cx, subject).await,
                None => Err(Error::unexpected("a rotation", "it has no subject")),
            },
            Operation::RestartPods => rotation::restart_pods(cx).await,
            Operation::RewriteSecrets => {
                let rewrite = || async { Api::probe(cx, None).await?.rewrite_secrets().await };
                cx.waiter
                    .retry("the Secrets to be stored anew", minutes(10), rewrite)
                    .await
            }
            Operation::AwaitHealth { ready } => self.await_recovery(&node()?, *ready).await,
            Operation::UpdateComponents => {
                let (control, api) = (self.control()?, api().await?);
                let update = || async {
                    control.reconfigure_cluster(cx, api.server()).await?;
                    access::bind(cx, &api).await?;
                    rotation::delete_leftovers(cx, &api).await?;
                    cloud_controller::taint_uninitialized_nodes(cx, &api).await
                };
                (cx.waiter
                    .retry("the cluster's own components", minutes(10), update))
                .await
            }
            Operation::Install | Operation::Upgrade if manifests::is_object(name) => {
                Box::pin(manifests::apply(cx, &*api().await?, name)).await
            }
            Operation::Uninstall(_) if manifests::is_object(name) => {
                Box::pin(manifests::prune(cx, &*api().await?, name)).await
            }
            Operation::Install | Operation::Upgrade => {
                addons::install(cx, self.provider, &*api().await?, name).await
            }
            Operation::Uninstall(namespace) => {
                addons::uninstall(cx, &*api().await?, name, namespace, &step.claims).await
            }
            Operation::AwaitReady(nodes) => {
                let are_ready = self.await_ready(nodes).await?;
                addons::await_pods(cx, &*api().await?, are_ready).await
            }
            Operation::AwaitScaleUp => autoscaler::await_scale_up(cx, name).await,
            // A destroy goes on deleting what it makes, and so does the next look.
            Operation::StopAutoscaler => {
                self.if_possible("the autoscaler could not be stopped", autoscaler::stop(cx))
                    .await
            }
            Operation::Bootstrap => bootstrap::await_completion(cx).await,
            Operation::Admit => admission::admit(cx, name).await,
            Operation::RouteIngress => ingress::record(cx).await,
        }
    }

    /// Repeats an action on a node while it fails for a passing reason.
    pub(super) async fn persist<F: Future<Output = Result<()>>>(
        self,
        name: &str,
        to: &str,
        limit: Duration,
        act: impl FnMut() -> F,
    ) -> Result<()> {
        (self.cx.waiter.retry(&format!("{name} to {to}"), limit, act)).await
    }

    async fn prepare(self, node: &Machine) -> Result<()> {
        let prepare = || async {
            upkeep::converge(self.cx, node).await?;
            self.control()?.prepare(self.cx, node).await
        };
        self.persist(&node.name, "boot", BOOT, prepare).await
    }

    async fn found(self, node: &Machine) -> Result<()> {
        let control = self.control()?;
        self.cx
            .step(format!("founding the cluster on {}", node.name));
        let found = || control.found(self.cx, node);
        self.persist(&node.name, "found the cluster", minutes(10), found)
            .await?;
        self.cx.note_founded()?;
        self.await_join(node).await?;
        let bind = || async { access::bind(self.cx, &*Api::of(self.cx, node).await?).await };
        self.persist(
            &node.name,
            "take the administrators' binding",
            minutes(5),
            bind,
        )
        .await
    }

    async fn join(self, node: &Machine) -> Result<()> {
        let join = || async {
            let via = Api::probe(self.cx, Some(&node.name)).await?;
            self.control()?.join(self.cx, node, via.server()).await
        };
        self.persist(&node.name, "join", minutes(10), join).await?;
        self.await_join(node).await
    }

    async fn restore(self, node: &Machine, others: &[String]) -> Result<()> {
        let others: Result<Vec<_>> = others.iter().map(|name| self.cx.machine(name)).collect();
        (self
            .control()?
            .restore(self.cx, node, &others?, self.snapshot))
        .await?;
        self.cx.note_founded()?;
        Api::find(self.cx, None).await.map(drop)
    }

    async fn leave_etcd(self, name: &str) -> Result<()> {
        let (cx, control) = (self.cx, self.control()?);
        let leave = || async {
            let via = Api::probe(cx, Some(name)).await?;
            let members = control.members(cx, via.server()).await?;
            for member in members.iter().filter(|member| member.name == name) {
                control.remove_member(cx, member, via.server()).await?;
            }
            Ok(())
        };
        self.persist(name, "leave etcd", minutes(5), leave).await
    }

    /// For what eases a node's leaving. A failure must not keep the node here.
    async fn if_possible(
        self,
        otherwise: &str,
        act: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        match act.await {
            Err(error) if !matches!(error, Error::Interrupted) => {
                let error = error.to_string();
                let cause = error.lines().next().unwrap_or_default();
                self.cx
                    .warn(WarningCode::StepSkipped, format!("{otherwise}: {cause}"));
                Ok(())
            }
            outcome => outcome,
        }
    }

    async fn reset(self, node: &Machine) -> Result<()> {
        self.control()?.reset(self.cx, node).await?;
        self.cx.dialer.drop_connection(&node.name);
        Ok(())
    }

    async fn delete_node(self, name: &str) -> Result<()> {
        let delete = || async {
            let api = Api::probe(self.cx, Some(name)).await?;
            // The Node goes last: while it is there, a rerun knows that this is not done.
            if let Some(control) = self.distribution.control() {
                control.forget(self.cx, name, api.server()).await?;
            }
            api.delete(&node_path(name)).await
        };
        self.persist(name, "leave Kubernetes", minutes(5), delete)
            .await
    }

    async fn reconfigure(self, node: &Machine, drift: &[Drift]) -> Result<()> {
        let (cx, control) = (self.cx, self.control()?);
        let name = node.name.as_str();
        let has = |cause| drift.iter().any(|it| it.cause == cause);
        self.persist(name, "answer", BOOT, || upkeep::converge(cx, node))
            .await?;
        if has(Cause::Resolvers) {
            let restart = || async { Api::probe(cx, None).await?.restart_dns_on(name).await };
            self.persist(name, "restart its DNS pods", minutes(5), restart)
                .await?;
        }
        if has(Cause::Inheritance) {
            let disown = || async { Api::probe(cx, None).await?.delete_node_only(name).await };
            self.persist(name, "give up its predecessor's Node", minutes(5), disown)
                .await?;
        }
        if has(Cause::Registration) {
            (control.forget(cx, name, Api::find(cx, None).await?.server())).await?;
        }
        let is_below = |it: &&Drift| {
            matches!(it.cause, Cause::Host | Cause::Resolvers) && upkeep::applies_to(cx, node)
        };
        let drift = &Vec::from_iter(drift.iter().filter(|it| !is_below(it)).cloned());
        if drift.is_empty() {
            return Ok(());
        }
        let reconfigure = || control.reconfigure(cx, node, drift);
        self.persist(&node.name, "take its configuration", BOOT, reconfigure)
            .await
    }

    async fn mark(self, step: &Step) -> Result<()> {
        let name = step.name.as_str();
        let mark = || async {
            let api = Api::probe(self.cx, None).await?;
            match step.operation {
                Operation::Cordon => api.cordon(name).await.map(drop),
                Operation::Uncordon => api.uncordon(name).await,
                _ => self.label(&api, name, api.node(name).await?.as_ref()).await,
            }
        };
        self.persist(name, "be updated in Kubernetes", minutes(5), mark)
            .await
    }

    /// Corrects a node's labels and taints, if it has registered.
    pub(super) async fn label(
        self,
        api: &Api<'_>,
        name: &str,
        object: Option<&NodeObject>,
    ) -> Result<()> {
        let marks = self
            .cx
            .cluster()
            .node(name)
            .map(|it| LabelsAndTaints::of(self.cx, it));
        if let Some(correction) = marks.zip(object).and_then(|(it, node)| it.correction(node)) {
            api.merge(&node_path(name), &correction.patch).await?;
        }
        Ok(())
    }
}

fn starts_a_node(operation: &Operation) -> bool {
    use Operation::*;
    matches!(
        operation,
        Found | Join | Restore(_) | Reconfigure(_) | Renew | AwaitHealth { .. }
    )
}
