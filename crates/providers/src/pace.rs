//! How long to wait: poll intervals, back-off and deadlines.

use std::ops::RangeInclusive;
use std::time::Duration;

use tokio::time::Instant;

use crate::{Error, Result};

/// The end of a wait is noticed at most this fraction of its length late.
pub(crate) const AGE_PER_INTERVAL: u32 = 10;
const FIRST_BACK_OFF: Duration = Duration::from_millis(500);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(30);

/// Scales every pause and deadline, so that a far end that is faster than a real cloud is not
/// waited for as if it were one. Callers always state times as they suit a real cloud.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Pace {
    pauses: f64,
    deadlines: f64,
}

impl Default for Pace {
    fn default() -> Self {
        Self::REAL
    }
}

impl Pace {
    /// Times as they suit a real cloud.
    pub const REAL: Self = Self {
        pauses: 1.0,
        deadlines: 1.0,
    };

    /// Multiplies pauses and deadlines, each by its own factor: a busy machine can poll sooner,
    /// but does not finish sooner.
    pub fn scaled(pauses: f64, deadlines: f64) -> Self {
        Self { pauses, deadlines }
    }

    /// The length of a poll interval or back-off.
    pub fn pause(self, real: Duration) -> Duration {
        scale(real, self.pauses)
    }

    /// The length of a deadline or time-out.
    pub fn deadline(self, real: Duration) -> Duration {
        scale(real, self.deadlines)
    }

    /// Sleeps for a scaled pause.
    pub async fn sleep(self, real: Duration) {
        tokio::time::sleep(self.pause(real)).await;
    }

    /// Sleeps after the given number of failures: doubling, with jitter, and at least as long as
    /// the service asked.
    pub(crate) async fn back_off(self, failures: u32, asked: Option<Duration>) {
        let doubled =
            FIRST_BACK_OFF.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1)));
        let jittered = doubled
            .min(LONGEST_BACK_OFF)
            .mul_f64(0.75 + fastrand::f64() / 2.0);
        self.sleep(jittered.max(asked.unwrap_or_default())).await;
    }

    /// Asks `probe` at every `interval` until it has a value.
    ///
    /// # Errors
    /// The probe's own, or a permanent one that names `what` once `deadline` has passed.
    pub async fn wait_for<T, F>(
        self,
        what: &str,
        interval: Duration,
        deadline: Duration,
        mut probe: impl FnMut() -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<Option<T>>>,
    {
        let backoff = self.backoff(what, interval..=interval, deadline);
        loop {
            if let Some(value) = probe().await? {
                return Ok(value);
            }
            backoff.pause(None).await?;
        }
    }

    /// Begins to wait for `what`.
    pub(crate) fn backoff(
        self,
        what: &str,
        intervals: RangeInclusive<Duration>,
        deadline: Duration,
    ) -> Backoff<'_> {
        Backoff {
            pace: self,
            what,
            intervals,
            deadline,
            started: Instant::now(),
        }
    }

    /// The error for having waited for `what` until `deadline`.
    pub(crate) fn timed_out(self, what: &str, deadline: Duration) -> Error {
        let seconds = self.deadline(deadline).as_secs();
        Error::permanent(format!("gave up waiting for {what} after {seconds} s"))
            .with_fix("run the command again to go on from here")
    }
}

/// The pauses of one wait. They grow with the time already waited, and end at its deadline.
pub(crate) struct Backoff<'a> {
    pace: Pace,
    what: &'a str,
    intervals: RangeInclusive<Duration>,
    deadline: Duration,
    started: Instant,
}

impl Backoff<'_> {
    /// Sleeps until the next look, which is when the service `asked`, if it did.
    pub(crate) async fn pause(&self, asked: Option<Duration>) -> Result<()> {
        let (pace, waited) = (self.pace, self.started.elapsed());
        if waited >= pace.deadline(self.deadline) {
            return Err(pace.timed_out(self.what, self.deadline));
        }
        let usual = (waited / AGE_PER_INTERVAL).min(pace.pause(*self.intervals.end()));
        let pause = asked.map_or(usual, |asked| pace.pause(asked));
        tokio::time::sleep(pause.max(pace.pause(*self.intervals.start()))).await;
        Ok(())
    }
}

fn scale(real: Duration, factor: f64) -> Duration {
    Duration::try_from_secs_f64(real.as_secs_f64() * factor).unwrap_or(real)
}
