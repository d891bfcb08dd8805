//! Waiting at a step's gates, on a fresh look.

use std::collections::BTreeMap;

use futures::future::join_all;
use keelwright_planner::{self as planner, Gate, Step, Voters};

use super::Executor;
use crate::Result;
use crate::kube::Api;
use crate::nodes::local_claims;
use crate::wait::Poll;

impl Executor<'_> {
    pub(super) async fn pass_gates(self, step: &Step) -> Result<()> {
        let (waiter, name) = (&self.cx.waiter, step.name.as_str());
        for gate in &step.gates {
            let what = match gate {
                Gate::EtcdCanSpare | Gate::EtcdCanLose => {
                    format!("etcd to be able to spare {name}")
                }
                Gate::EtcdIsWhole => format!("etcd to be able to admit {name}"),
                Gate::PoolHasRoom { pool, .. } => {
                    format!("the pool {pool} to be able to spare {name}")
                }
                Gate::HoldsOnly(_) => format!("the list of the claims on {name}"),
            };
            let is_open = || async {
                let gate_blocker = self.gate_blocker(gate, name).await?;
                Ok(gate_blocker.map_or(Poll::Done(()), Poll::Pending))
            };
            waiter.until(&what, waiter.gate_limit, is_open).await?;
        }
        Ok(())
    }

    async fn gate_blocker(self, gate: &Gate, name: &str) -> Result<Option<String>> {
        let (cx, api) = (self.cx, self.api_besides(name).await?);
        Ok(match gate {
            Gate::EtcdCanSpare => {
                let (mut voters, control) = (self.voters(&api).await?, self.control()?);
                // A killed run may have left one whose API server is about to be replaced.
                for (other, is_healthy) in voters.0.iter_mut().filter(|(_, it)| **it) {
                    let lag = control.lag(cx, &cx.machine(other)?).await;
                    *is_healthy = !matches!(lag, Ok(Some(_)));
                }
                voters.restart_blocker(name)
            }
            Gate::EtcdCanLose => self.voters(&api).await?.removal_blocker(name),
            Gate::EtcdIsWhole => self.voters(&api).await?.join_blocker(name),
            Gate::PoolHasRoom { pool, batch } => {
                let (objects, cluster) = (api.nodes().await?, cx.cluster());
                let Some(pool) = cluster.pool(pool) else {
                    return Ok(None);
                };
                let nodes = cluster.nodes_of(pool).iter();
                let ready =
                    nodes.filter_map(|it| Some((&*it.name, objects.get(&it.name)?.is_ready())));
                Gate::batch_blocker(batch, &ready.collect(), pool.max_unavailable)
            }
            Gate::HoldsOnly(named) => {
                let mut claims = local_claims(cx, &api.volumes().await?, name).await;
                claims.retain(|claim| !named.contains(claim));
                if !claims.is_empty() {
                    let claims = vec![format!("{} ({name})", claims.join(", "))];
                    return Err(planner::Refusal::LosesClaims { claims }.into());
                }
                None
            }
        })
    }

    /// The API of another control plane than this one, if there is one.
    async fn api_besides(&self, name: &str) -> Result<Api<'_>> {
        match Api::first_of(self.cx, |server| server.name != name).await {
            Ok(api) => Ok(api),
            Err(_) => Api::probe(self.cx, None).await,
        }
    }

    async fn voters(self, api: &Api<'_>) -> Result<Voters> {
        let cx = self.cx;
        let members = self.control()?.members(cx, api.server()).await?.into_iter();
        let checks = members.filter(|it| !it.learner).map(|member| async {
            let serves = async { Api::of(cx, &cx.machine(&member.name)?).await };
            let is_healthy = serves.await.is_ok();
            (member.name, is_healthy)
        });
        let health = join_all(Vec::from_iter(checks)).await;
        Ok(Voters(BTreeMap::from_iter(health)))
    }
}
