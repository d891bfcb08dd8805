//! Time as the clouds store it.

use std::ops::Add;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

/// Milliseconds since the Unix epoch, so that an operation begun by one process ends in the next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Time(u64);

impl Time {
    pub(crate) fn unix(self) -> u64 {
        self.0 / 1000
    }

    pub(crate) fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }

    pub(crate) fn rfc3339(self) -> String {
        (OffsetDateTime::UNIX_EPOCH + Duration::from_secs(self.unix()))
            .format(&Rfc3339)
            .unwrap_or_default()
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(
            self.0
                .saturating_add(duration.as_millis().try_into().unwrap_or(u64::MAX)),
        )
    }
}

/// The wall clock at start-up, advanced by tokio's clock so that tests can pause it.
pub(crate) struct Clock {
    wall: Time,
    started: tokio::time::Instant,
}

impl Clock {
    pub(crate) fn start() -> Self {
        Self {
            wall: Time(0)
                + SystemTime::now()
                    .duration_since(UNIX_EPOCH)
                    .unwrap_or_default(),
            started: tokio::time::Instant::now(),
        }
    }

    pub(crate) fn now(&self) -> Time {
        self.wall + self.started.elapsed()
    }
}

/// How long a simulated span really takes, at `speed` simulated seconds a second.
pub(crate) fn real(simulated: Duration, speed: f64) -> Duration {
    Duration::try_from_secs_f64(simulated.as_secs_f64() / speed).unwrap_or(simulated)
}

/// A rate limit: a bucket that starts full and refills evenly.
#[derive(Clone, Debug, Default)]
pub(crate) struct Bucket {
    used: f64,
    refilled: Time,
}

impl Bucket {
    /// Takes one token and says how many remain, or `None` if the bucket is empty.
    pub(crate) fn take(&mut self, size: u32, per_second: f64, now: Time) -> Option<u32> {
        self.used = (self.used - now.since(self.refilled).as_secs_f64() * per_second).max(0.0);
        self.refilled = now;
        let remaining = f64::from(size) - self.used - 1.0;
        (remaining >= 0.0).then(|| {
            self.used += 1.0;
            remaining.round() as u32
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_empty_bucket_refills_at_its_rate() {
        let mut bucket = Bucket::default();
        let taken = [0, 0, 0, 400, 500, 500].map(|millis| bucket.take(2, 2.0, Time(millis)));
        assert_eq!(taken, [Some(1), Some(0), None, None, Some(0), None]);
    }
}
