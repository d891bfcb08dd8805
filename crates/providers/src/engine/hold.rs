//! A mark in the cloud that keeps a second operator out.

use std::time::{Duration, SystemTime};

use tokio::time::Instant;

use super::{Engine, EngineError};
use crate::digest::digest;
use crate::{Blueprint, Error, ErrorClass, locked, optional};

const MOST_ATTEMPTS: u32 = 8;
const LONGEST_HOLDER: usize = 63;

/// Who is changing a cluster, and since when. Each field fits any cloud's labels.
#[derive(Debug, Clone, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct Hold {
    /// A name for people to read, such as `ada.laptop`.
    pub holder: String,
    /// Tells checkouts apart, so that a crashed run does not block its own rerun.
    pub token: String,
    /// Seconds since the Unix epoch.
    pub since: u64,
}

impl Hold {
    /// A hold for `holder`, working in the checkout that `checkout` identifies.
    pub fn new(holder: &str, checkout: &str, now: SystemTime) -> Self {
        let words = holder.split(|c: char| !c.is_ascii_alphanumeric() && c != '-');
        let holder = words
            .filter(|word| !word.is_empty())
            .collect::<Vec<_>>()
            .join(".");
        let holder: String = holder.chars().take(LONGEST_HOLDER).collect();
        Self {
            holder: holder.trim_matches(['.', '-']).to_owned(),
            token: digest(checkout, 32),
            since: unix_seconds(now),
        }
    }

    /// How long it has been held.
    pub fn age(&self, now: SystemTime) -> Duration {
        Duration::from_secs(unix_seconds(now).saturating_sub(self.since))
    }
}

fn unix_seconds(time: SystemTime) -> u64 {
    let age = time.duration_since(SystemTime::UNIX_EPOCH);
    age.unwrap_or_default().as_secs()
}

impl Engine {
    /// Takes the hold on a cluster, or takes over one with the same token.
    ///
    /// # Errors
    /// [`EngineError::Held`] if someone else has it.
    pub async fn take_hold(&self, blueprint: &Blueprint, hold: &Hold) -> Result<(), EngineError> {
        let mut failures = 0;
        loop {
            let error = match self.provider.read_hold(blueprint).await? {
                Some(held) if held.token == hold.token => return Ok(()),
                Some(held) => return Err(EngineError::Held(held)),
                None => match self.provider.place_hold(blueprint, hold).await {
                    Ok(()) => {
                        *locked(&self.hold_placed) = Some(Instant::now());
                        return Ok(());
                    }
                    Err(error) => error,
                },
            };
            self.pause_after(error, &mut failures).await?;
        }
    }

    /// Gives the hold back, unless it has since passed to someone else.
    ///
    /// # Errors
    /// If the cloud cannot be read or written.
    pub async fn release_hold(
        &self,
        blueprint: &Blueprint,
        hold: &Hold,
    ) -> Result<(), EngineError> {
        let (asked, placed) = (Instant::now(), locked(&self.hold_placed).take());
        let clear = || self.clear_hold(blueprint, |held| held.token == hold.token);
        // After a short run, the hold itself may not be listed yet.
        if let (None, Some(placed)) = (clear().await?, placed)
            && asked - placed < self.list_lag()
        {
            self.caught_up_with(placed).await;
            clear().await?;
        }
        Ok(())
    }

    /// Removes anyone's hold, and says whose it was.
    ///
    /// # Errors
    /// If the cloud cannot be read or written.
    pub async fn break_hold(&self, blueprint: &Blueprint) -> Result<Option<Hold>, EngineError> {
        self.clear_hold(blueprint, |_| true).await
    }

    async fn clear_hold(
        &self,
        blueprint: &Blueprint,
        may_clear: impl Fn(&Hold) -> bool,
    ) -> Result<Option<Hold>, EngineError> {
        let (mut failures, mut cleared) = (0, None);
        while let Some(held) = self.provider.read_hold(blueprint).await?.filter(&may_clear) {
            cleared = Some(held);
            match optional(self.provider.clear_hold(blueprint).await) {
                Ok(_) => break,
                Err(error) => self.pause_after(error, &mut failures).await?,
            }
        }
        Ok(cleared)
    }

    async fn pause_after(&self, error: Error, failures: &mut u32) -> Result<(), Error> {
        *failures += 1;
        let worth_a_look = matches!(
            error.class(),
            ErrorClass::Uncertain | ErrorClass::AlreadyExists
        );
        if !worth_a_look || *failures >= MOST_ATTEMPTS {
            return Err(error.about("the run lock"));
        }
        self.pace.back_off(*failures, error.retry_after()).await;
        Ok(())
    }
}
