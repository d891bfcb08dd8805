//! Waiting for a condition, always with a deadline.

use std::time::Duration;

use keelwright_providers::Pace;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::{Error, Result};

const SHORTEST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// A condition is noticed at most this fraction of the wait late.
const WAIT_PER_PAUSE: u32 = 20;

/// One look at a condition.
pub(crate) enum Poll<T> {
    Done(T),
    /// Not yet; the text says what was seen, and ends up in the time-out error.
    Pending(String),
}

#[derive(Clone)]
pub(crate) struct Waiter {
    pace: Pace,
    cancel: CancellationToken,
    /// How long the pods of one node may take to leave it.
    pub(crate) drain_limit: Duration,
    /// How long a roll waits at each health gate.
    pub(crate) gate_limit: Duration,
}

impl Waiter {
    pub(crate) fn new(pace: Pace, cancel: CancellationToken) -> Self {
        Self {
            pace,
            cancel,
            drain_limit: minutes(10),
            gate_limit: minutes(10),
        }
    }

    /// Called before each step, so that an interrupted run starts nothing new.
    pub(crate) fn proceed(&self) -> Result<()> {
        if self.cancel.is_cancelled() {
            Err(Error::Interrupted)
        } else {
            Ok(())
        }
    }

    /// Looks until the condition holds. A transient error counts as "not yet".
    /// `what` completes the sentence "timed out waiting for …".
    pub(crate) async fn until<T, F>(
        &self,
        what: &str,
        limit: Duration,
        mut look: impl FnMut() -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<Poll<T>>>,
    {
        let deadline = Instant::now() + self.pace.deadline(limit);
        let mut waited = Duration::ZERO;
        loop {
            self.proceed()?;
            let last_seen = match look().await {
                Ok(Poll::Done(value)) => return Ok(value),
                Ok(Poll::Pending(seen)) => seen,
                Err(error) if error.is_transient() => error.to_string(),
                Err(error) => return Err(error),
            };
            tracing::trace!("waiting for {what}: {last_seen}");
            if Instant::now() >= deadline {
                return Err(Error::TimedOut {
                    what: what.to_owned(),
                    last_seen,
                });
            }
            let pause = (waited / WAIT_PER_PAUSE).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
            self.cancel
                .run_until_cancelled(sleep(self.pace.pause(pause)))
                .await;
            waited += pause;
        }
    }

    /// Repeats an idempotent action while it fails for a passing reason.
    pub(crate) async fn retry<T, F>(
        &self,
        what: &str,
        limit: Duration,
        mut act: impl FnMut() -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        self.until(what, limit, || {
            // Boxed, or every step's future would hold it, and a debug build would run out of stack.
            let attempt = Box::pin(act());
            async { attempt.await.map(Poll::Done) }
        })
        .await
    }
}

/// Long enough to outlast a dropped connection.
pub(crate) const GLANCE: Duration = Duration::from_secs(10);
/// Long enough for a machine to boot and run its cloud-init.
pub(crate) const BOOT: Duration = minutes(15);

pub(crate) const fn minutes(count: u64) -> Duration {
    Duration::from_secs(count * 60)
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    fn waiter() -> Waiter {
        Waiter::new(Pace::default(), CancellationToken::new())
    }

    #[tokio::test(start_paused = true)]
    async fn a_time_out_says_what_was_last_seen() {
        let started = Instant::now();
        let look = || async { Ok(Poll::<()>::Pending("it is booting".into())) };
        let error = waiter()
            .until("the node", minutes(1), look)
            .await
            .unwrap_err();
        assert!(
            error
                .to_string()
                .contains("waiting for the node: it is booting"),
            "{error}"
        );
        assert!(started.elapsed() >= minutes(1) && started.elapsed() <= minutes(1) + LONGEST_PAUSE);
    }

    #[tokio::test(start_paused = true)]
    async fn a_condition_is_noticed_within_a_twentieth_of_the_wait() {
        for seconds in [11, 33, 58, 400] {
            let (started, due) = (Instant::now(), Duration::from_secs(seconds));
            let look = || async {
                Ok(if started.elapsed() >= due {
                    Poll::Done(())
                } else {
                    Poll::Pending(String::new())
                })
            };
            waiter().until("it", BOOT, look).await.unwrap();
            assert!(started.elapsed() <= due.mul_f64(1.05), "{seconds} s");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn only_passing_errors_are_retried() {
        let calls = Cell::new(0);
        let result: Result<()> = waiter()
            .retry("the node", minutes(1), || async {
                calls.set(calls.get() + 1);
                Err(if calls.get() < 3 {
                    Error::unreachable("a", "refused")
                } else {
                    Error::unexpected("a", "stop")
                })
            })
            .await;
        assert!(matches!(result, Err(Error::Unexpected { .. })));
        assert_eq!(calls.get(), 3);
    }

    #[tokio::test(start_paused = true)]
    async fn an_interrupt_ends_the_wait() {
        let waiter = waiter();
        let look = || async {
            waiter.cancel.cancel();
            Ok(Poll::<()>::Pending(String::new()))
        };
        assert!(matches!(
            waiter.until("x", minutes(1), look).await,
            Err(Error::Interrupted)
        ));
    }
}
