//! One operator at a time.

use std::time::{Duration, SystemTime};

use keelwright_providers::{Blueprint, EngineError, Hold, Needs};
use serde::Serialize;

use super::Session;
use crate::project::Exclusive;
use crate::{Error, Result};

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
    /// If the cloud cannot be read or written.
    pub async fn unlock(&self) -> Result<Option<Holder>> {
        let broken = self.engine.break_hold(&self.blueprint()).await?;
        Ok(broken.map(|hold| Holder {
            age: hold.age(SystemTime::now()),
            name: hold.holder,
        }))
    }

    /// Keeps out other runs in this checkout, which the cloud's hold cannot tell from this one.
    pub(super) async fn exclude_others(&self) -> Result<Exclusive> {
        if let Some(exclusive) = self.cx.project.store().try_exclusive()? {
            return Ok(exclusive);
        }
        let hold = self.engine.provider().read_hold(&self.blueprint()).await?;
        Err(held_by(
            &hold.unwrap_or_else(|| self.own_hold()),
            "wait until that run, in this same folder, has ended",
        ))
    }

    /// Does `work` with the cluster held in the cloud, against runs from other checkouts.
    pub(super) async fn holding<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.engine
            .take_hold(&self.blueprint(), &self.own_hold())
            .await
            .map_err(|error| match error {
                EngineError::Held(hold) => held_by(
                    &hold,
                    "wait for that run; if it has died, run `keelwright unlock`",
                ),
                error => error.into(),
            })?;
        let result = Box::pin(work).await;
        let released = self.release_own_hold().await;
        result.and_then(|value| released.map(|()| value))
    }

    /// Also after a run that was killed with nothing else left to do.
    pub(super) async fn release_own_hold(&self) -> Result<()> {
        Ok(self
            .engine
            .release_hold(&self.blueprint(), &self.own_hold())
            .await?)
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

fn held_by(hold: &Hold, fix: &str) -> Error {
    let age = humantime::format_duration(hold.age(SystemTime::now()));
    Error::refused(
        format!("{} has been changing this cluster for {age}", hold.holder),
        fix,
    )
}
