//! One operator at a time.

use std::time::{Duration, SystemTime};

use futures::future::BoxFuture;
use keelwright_planner::Goal;
use keelwright_providers::{Blueprint, EngineError, Hold, Needs};
use serde::Serialize;
use tokio_util::sync::CancellationToken;

use super::Session;
use super::api_hold::ApiHold;
use super::machine_hold::MachineHold;
use crate::Result;
use crate::project::{CheckoutLock, held_by};
use crate::reach::Context;

const WAIT_OR_UNLOCK: &str = "wait for that run; if it has died, run `keelwright unlock`";

/// Whoever was changing a cluster.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Holder {
    /// Their user and host name.
    pub name: String,
    /// For how long.
    #[serde(skip)]
    pub age: Duration,
}

impl Session {
    /// Clears the hold of a run that has died elsewhere, and says whose it was.
    ///
    /// # Errors
    /// If the cloud cannot be read or written or, on existing machines, no control plane can.
    pub fn unlock(&self) -> BoxFuture<'_, Result<Option<Holder>>> {
        Box::pin(async move {
            let broken = self.engine.break_hold(&self.blueprint()).await?;
            let broken = broken.or(MachineHold::of(&self.cx).break_any().await?);
            let broken = broken.or(ApiHold::of(&self.cx).break_any().await?);
            Ok(broken.map(|hold| Holder {
                age: hold.age(SystemTime::now()),
                name: hold.holder,
            }))
        })
    }

    /// Keeps out other runs in this checkout, which the hold cannot tell from this one.
    pub(super) fn exclude_others(&self) -> Result<CheckoutLock> {
        let exclusive = self.cx.project.store().exclusive()?;
        exclusive.sign(&self.own_hold());
        Ok(exclusive)
    }

    /// Does `work` with the cluster held against runs from other checkouts.
    pub(super) async fn holding<T>(
        &self,
        goal: &Goal,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let (hold, mut on_machines) = (self.own_hold(), MachineHold::of(&self.cx));
        self.engine
            .take_hold(&self.blueprint(), &hold)
            .await
            .map_err(|error| match error {
                EngineError::Held(other) => held_by(&other, WAIT_OR_UNLOCK),
                error => error.into(),
            })?;
        let result = match on_machines.take(&hold).await {
            Ok(None) => holding_in_api(&self.cx, &hold, goal, Box::pin(work)).await,
            Ok(Some(other)) => Err(held_by(&other, WAIT_OR_UNLOCK)),
            Err(error) => Err(error),
        };
        let released = self.release(&on_machines).await;
        result.and_then(|value| released.map(|()| value))
    }

    /// For a run that was killed with nothing else left to do.
    pub(super) async fn release_own_hold(&self) -> Result<()> {
        ApiHold::of(&self.cx).release(&self.own_hold()).await;
        self.release(&MachineHold::of(&self.cx)).await
    }

    async fn release(&self, on_machines: &MachineHold<'_>) -> Result<()> {
        let hold = self.own_hold();
        on_machines.release(&hold).await;
        Ok(self.engine.release_hold(&self.blueprint(), &hold).await?)
    }

    fn own_hold(&self) -> Hold {
        let user = self.cx.connection.variable("USER").unwrap_or("someone");
        let system = rustix::system::uname();
        let host = system.nodename().to_string_lossy();
        let folder = self.cx.project.folder();
        let checkout = folder.canonicalize().unwrap_or_else(|_| folder.to_owned());
        Hold::new(
            &format!("{user}@{host}"),
            &format!("{host}:{}", checkout.display()),
            SystemTime::now(),
        )
    }

    fn blueprint(&self) -> Blueprint {
        self.cx.blueprint(Needs::default())
    }
}

/// If the hold can be had only midway and is another run's by then, `work` stops as if killed.
async fn holding_in_api<T>(
    cx: &Context,
    hold: &Hold,
    goal: &Goal,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let (in_api, ended) = (ApiHold::of(cx), CancellationToken::new());
    let refuse = |rival: Option<Hold>| rival.map_or(Ok(()), |it| Err(held_by(&it, WAIT_OR_UNLOCK)));
    refuse(in_api.take(hold).await?)?;
    let work = async {
        let _ended = ended.drop_guard_ref();
        Ok(work.await)
    };
    let keep = async { refuse(in_api.keep(hold, *goal == Goal::Restore, &ended).await) };
    let result = futures::try_join!(work, keep);
    in_api.release(hold).await;
    result?.0
}
