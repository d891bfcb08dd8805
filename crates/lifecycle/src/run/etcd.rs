//! Who is in etcd, and whether it can spare one of them.

use futures::future::join_all;

use super::Crew;
use crate::Result;
use crate::context::Machine;
use crate::decide::quorum::Voters;
use crate::distribution::Member;
use crate::kube::Api;
use crate::wait::{Poll, minutes};

impl Crew<'_> {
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
}
