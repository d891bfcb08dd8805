//! Waiting for nodes to be well, and asking them why they are not.

use std::sync::OnceLock;

use keelwright_model::{Cni, WarningCode};

use super::Executor;
use crate::kube::Api;
use crate::reach::Machine;
use crate::wait::{Poll, minutes};
use crate::{Error, Result};

impl Executor<'_> {
    /// Waits until a new node has registered and, as a control plane, serves and votes.
    pub(super) async fn await_join(self, node: &Machine) -> Result<()> {
        let look = || async { Ok(verdict(self.health_problem(node, false).await?)) };
        let what = format!("{} to be part of the cluster", node.name);
        self.cx.waiter.until(&what, minutes(10), look).await
    }

    /// The same for one that was changed. All that it said before counts for nothing: its kubelet
    /// must speak anew, and its pods must be those of the new configuration.
    pub(super) async fn await_recovery(self, node: &Machine, ready: bool) -> Result<()> {
        let (cx, first) = (self.cx, OnceLock::new());
        let look = || async {
            let heartbeat = Api::probe(cx, None).await?.heartbeat(&node.name).await?;
            let is_stale = *first.get_or_init(|| heartbeat.clone()) == heartbeat;
            // In this order, since an API server that passes may be one that is about to stop.
            let lag = self.control()?.lag(cx, node).await?;
            let health_problem = match lag {
                None => self.health_problem(node, ready).await?,
                lag => lag,
            };
            let silence = is_stale.then(|| "its kubelet has not reported since".to_owned());
            Ok(verdict(health_problem.or(silence)))
        };
        let what = format!("{} to be Ready again, so the roll stops here", node.name);
        cx.waiter.until(&what, cx.waiter.gate_limit, look).await
    }

    async fn health_problem(self, node: &Machine, ready: bool) -> Result<Option<String>> {
        let (cx, name) = (self.cx, node.name.as_str());
        let (api, object) = if node.is_control_plane() {
            let (api, members) = (Api::of(cx, node).await?, self.control()?.members(cx, node));
            if !(members.await?.iter()).any(|it| it.name == name && !it.learner) {
                return Ok(Some("it has no vote in etcd".into()));
            }
            let object = api.node(name).await?;
            (api, object)
        } else {
            Api::with_node(cx, name).await?
        };
        self.label(&api, name, object.as_ref()).await?;
        Ok(match object {
            None => Some("it has not registered".into()),
            Some(object) if ready && !object.is_ready() => object.not_ready_reason(),
            Some(_) => None,
        })
    }

    /// What a node has to say for itself. One that does not answer says nothing.
    pub(super) async fn log_tail(self, name: &str) -> String {
        let (Ok(control), Ok(node)) = (self.control(), self.cx.machine(name)) else {
            return String::new();
        };
        let mut said = control.log_tail(self.cx, &node).await.unwrap_or_default();
        if node.is_control_plane()
            && let Ok(api) = Api::probe(self.cx, None).await
        {
            said += &api.component_log_tails(name).await;
        }
        said
    }

    /// Says whether they are, which with no network plugin of ours they need not be.
    pub(super) async fn await_ready(self, nodes: &[String]) -> Result<bool> {
        let cx = self.cx;
        let ready = || async {
            let objects = Api::probe(cx, None).await?.nodes().await?;
            let trouble = |name: &String| match objects.get(name) {
                Some(object) => object.not_ready_reason(),
                None => Some(format!("{name} has not registered")),
            };
            let unready_workloads: Vec<_> = nodes.iter().filter_map(trouble).take(5).collect();
            Ok(match unready_workloads.is_empty() {
                true => Poll::Done(()),
                false => Poll::Pending(unready_workloads.join("; ")),
            })
        };
        cx.step("waiting for the nodes to be Ready");
        let has_cni = cx.cluster().cni() != Cni::None;
        let limit = minutes(if has_cni { 15 } else { 2 });
        match cx.waiter.until("the nodes to be Ready", limit, ready).await {
            Err(Error::TimedOut { last_seen, .. }) if !has_cni => {
                cx.warn(WarningCode::NoNetworkPlugin, format!("{last_seen}. With `addons.cni: none`, nodes turn Ready once you install a network plugin"));
                Ok(false)
            }
            Err(error) => {
                let said = async {
                    let objects = async { Api::probe(cx, None).await?.nodes().await };
                    let objects = objects.await.unwrap_or_default();
                    let is_down =
                        |name: &&String| !objects.get(*name).is_some_and(|it| it.is_ready());
                    match nodes.iter().find(is_down) {
                        Some(name) => self.log_tail(name).await,
                        None => String::new(),
                    }
                };
                Err(error.explained(said).await)
            }
            Ok(()) => Ok(true),
        }
    }
}

fn verdict(gate_blocker: Option<String>) -> Poll<()> {
    gate_blocker.map_or(Poll::Done(()), Poll::Pending)
}
