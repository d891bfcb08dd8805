//! The hold on machines that have no cloud: a symbolic link on each control plane.
//!
//! A link is made with its content, and only if there is none, in one step. All runs take the
//! control planes in the same order, so of two that can use any one of them, exactly one goes on.

use keelwright_model::WarningCode;
use keelwright_providers::Hold;

use crate::reach::Host;
use crate::reach::{Context, Machine};
use crate::wait::GLANCE;
use crate::{Error, Result};

/// Resetting a node leaves it alone, and a reboot leaves no trace of it.
const LINK: &str = "/run/keelwright.hold";

pub(super) struct MachineHold<'a> {
    cx: &'a Context,
    keepers: Vec<Machine>,
    /// Whether `keepers` is down to those that are known to have our hold.
    is_taken: bool,
}

impl<'a> MachineHold<'a> {
    /// It has no keepers, and does nothing, in a cloud or where machines have no shell.
    pub(super) fn of(cx: &'a Context) -> Self {
        let mut keepers = Vec::new();
        if !cx.owns_machines() && cx.cluster().distribution_kind().uses_ssh() {
            keepers = cx.control_planes();
            keepers.sort_by_key(|keeper| keeper.address);
        }
        Self {
            cx,
            keepers,
            is_taken: false,
        }
    }

    /// Takes the hold, or returns the other run's that is in the way. A control plane that cannot
    /// be used is passed over, since the run may be about to replace or remove it.
    pub(super) async fn take(&mut self, hold: &Hold) -> Result<Option<Hold>> {
        let cx = self.cx;
        self.is_taken = true;
        for keeper in std::mem::take(&mut self.keepers) {
            let claim = || async { claim(&cx.host(&keeper).await?, hold).await };
            match cx.waiter.retry(&keeper.name, GLANCE, claim).await {
                Ok(found) if found.token == hold.token => self.keepers.push(keeper),
                Ok(other) => return Ok(Some(other)),
                Err(Error::Interrupted) => return Err(Error::Interrupted),
                Err(error) => {
                    let why = match error {
                        Error::TimedOut { last_seen, .. } => last_seen,
                        error => error.to_string(),
                    };
                    let name = &keeper.name;
                    cx.warn(
                        WarningCode::NotHeld,
                        format!("{name} is not held against other operators: {why}"),
                    );
                }
            }
        }
        Ok(None)
    }

    /// Gives back a hold with this token. A failure costs the run nothing but a warning.
    pub(super) async fn release(&self, hold: &Hold) {
        let results = self.clear(|found| found.token == hold.token).await;
        for (keeper, result) in self.keepers.iter().zip(results) {
            if let (true, Err(error)) = (self.is_taken, result) {
                self.cx.warn(
                    WarningCode::StillHeld,
                    format!(
                        "{} may still be held, which `keelwright unlock` clears: {error}",
                        keeper.name
                    ),
                );
            }
        }
    }

    /// Removes anyone's hold, and says whose it was. Fails only if no control plane can be used.
    pub(super) async fn break_any(&self) -> Result<Option<Hold>> {
        let (cleared, failed): (Vec<_>, Vec<_>) =
            (self.clear(|_| true).await.into_iter()).partition(Result::is_ok);
        match failed.into_iter().next() {
            Some(failure) if cleared.is_empty() => failure,
            _ => Ok(cleared.into_iter().flatten().flatten().next()),
        }
    }

    /// From last to first, so that a run that gets the first control plane finds the rest free.
    /// It does not go through the waiter, which starts nothing for an interrupted run.
    async fn clear(&self, may_clear: impl Fn(&Hold) -> bool) -> Vec<Result<Option<Hold>>> {
        let mut results = Vec::new();
        for keeper in self.keepers.iter().rev() {
            let clear = async {
                let host = self.cx.host(keeper).await?;
                let found = read(&host).await?.filter(&may_clear);
                if found.is_some() {
                    host.run(&["rm", "-f", LINK]).await?;
                }
                Ok(found)
            };
            results.insert(0, clear.await);
        }
        results
    }
}

/// Makes the link unless there is one, and returns the hold that the machine then has.
async fn claim(host: &Host, hold: &Hold) -> Result<Hold> {
    let content = serde_json::to_string(hold).map_err(|error| Error::unexpected(LINK, error))?;
    let Err(error) = host.run(&["ln", "-s", &content, LINK]).await else {
        return Ok(hold.clone());
    };
    // The other run may have ended in between, which is worth another try.
    let found = read(host).await?;
    found.ok_or_else(|| Error::unreachable(host.name(), error))
}

/// A link that cannot be understood is still someone's hold.
async fn read(host: &Host) -> Result<Option<Hold>> {
    let content = host.answer(&["readlink", LINK]).await?;
    Ok(content.map(|content| serde_json::from_str(&content).unwrap_or_default()))
}
