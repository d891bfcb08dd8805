//! What every provider must do when its service fails: go on where that is safe, stop where
//! repeating cannot help, and say what failed, why, and what to do.

use std::time::Duration;

use keelwright_providers::{EngineError, Goal, Hold};
use keelwright_sandbox::{LoggedRequest, Refusal, Weather};

use crate::trial::{EVERYTHING, Trial};

/// Past the deadline of any one wait, and short of the engine's for a whole step.
const LEAP: Duration = Duration::from_secs(31 * 60);
const YEAR: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// How one service shows its troubles.
pub(crate) struct FaultProfile {
    /// A cluster of one machine.
    pub(crate) small: &'static str,
    /// A pool of two more.
    pub(crate) workers: &'static str,
    pub(crate) machine: &'static str,
    /// The method and the end of the path of the call that creates that machine.
    pub(crate) creation: (&'static str, &'static str),
    /// The end of the path of a list that every plan reads.
    pub(crate) list: &'static str,
    /// Refusals that are final: the status, the service's words, how often it takes to be sure,
    /// and a word of the advice.
    pub(crate) refusals: &'static [(u16, &'static str, usize, &'static str)],
    /// The service's words for an outage.
    pub(crate) outage: &'static str,
    /// The operation that creates the machine, and the service's words when it fails.
    pub(crate) late_failure: (&'static str, &'static str),
    /// How many machines leave room for the first worker only, the service's words for the
    /// second, and a word of the advice.
    pub(crate) quota: (usize, &'static str, &'static str),
    /// Part of the path at which operations are polled, and what an error calls the wait.
    pub(crate) poll: (&'static str, &'static str),
}

/// Makes a test of each of a climate's scenarios.
macro_rules! weather_tests {
    ($profile:expr) => {
        weather_tests!($profile;
            bad_weather_is_survived,
            a_final_refusal_is_not_repeated,
            an_outage_is_given_up_on,
            endless_throttling_is_given_up_on,
            an_endless_operation_is_given_up_on,
            a_late_failure_is_repeated_until_that_is_pointless,
            a_quota_that_runs_out_midway_is_named
        );
    };
    ($profile:expr; $($scenario:ident),*) => {$(
        #[tokio::test]
        async fn $scenario() {
            $profile.$scenario().await;
        }
    )*};
}

fn refusal((method, path): (&str, &str), status: u16, code: &str) -> Refusal {
    Refusal {
        method: method.to_owned(),
        path: path.to_owned(),
        status,
        code: code.to_owned(),
        times: u32::MAX,
    }
}

fn count(log: &[LoggedRequest], (method, path): (&str, &str)) -> usize {
    let calls = log
        .iter()
        .filter(|it| it.method == method && it.path.ends_with(path));
    calls.count()
}

/// The message holds each of `parts`, and ends in advice.
#[track_caller]
fn assert_tells(error: &EngineError, parts: &[&str]) {
    let cause = match error {
        EngineError::Failed(failures) => Some(&failures[0].error),
        EngineError::Provider(error) => Some(error),
        _ => None,
    };
    let (message, fix) = (error.to_string(), cause.and_then(|it| it.fix()));
    assert!(fix.is_some_and(|fix| message.ends_with(fix)), "{message}");
    assert!(parts.iter().all(|part| message.contains(part)), "{message}");
}

/// The error of an apply during which the clock leaps, once three requests to `path` have shown
/// that the wait is under way.
async fn outwait(trial: &Trial, path: &str) -> EngineError {
    let asked = || {
        trial
            .log()
            .iter()
            .filter(|it| it.path.contains(path))
            .count()
    };
    let before = asked();
    let leap = async {
        while asked() < before + 3 {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        tokio::time::pause();
        tokio::time::advance(LEAP).await;
        tokio::time::resume();
        std::future::pending().await
    };
    tokio::select! {
        result = trial.run(Goal::APPLY) => result.unwrap_err(),
        never = leap => never,
    }
}

impl FaultProfile {
    fn cannot_create(&self) -> String {
        format!("cannot create machine {}: ", self.machine)
    }

    /// A cluster that lacks only its machine.
    async fn bereaved(&self) -> Trial {
        let trial = Trial::new(self.small).await;
        trial.run(Goal::APPLY).await.unwrap();
        trial.sandbox.remove("machine", self.machine).await.unwrap();
        trial
    }

    /// The weather clears for each look at the result, so that a lagging list hides nothing.
    pub(crate) async fn bad_weather_is_survived(&self) {
        let trial = Trial::new(&[self.small, self.workers].concat()).await;
        let (engine, blueprint) = (&trial.engine, &trial.blueprint);
        let empty = trial.resources().await;
        trial.reach(Goal::APPLY).await;
        let (whole, calm) = (trial.resources().await, trial.log().len());
        let hold = Hold::new("ada", "laptop", std::time::UNIX_EPOCH);
        for seed in 1..=3 {
            for (goal, expected) in [(EVERYTHING, &empty), (Goal::APPLY, &whole)] {
                // Lists are to lag behind this run's writes, not behind those before it.
                tokio::time::sleep(Duration::from_millis(10)).await;
                trial
                    .fault(|faults| faults.weather = Some(Weather::bad(seed)))
                    .await;
                let run = async {
                    engine.take_hold(blueprint, &hold).await?;
                    trial.run(goal).await?;
                    engine.release_hold(blueprint, &hold).await
                };
                run.await
                    .map_err(|error| format!("seed {seed}: {error}"))
                    .unwrap();
                trial.fault(|_| {}).await;

                assert_eq!(&trial.resources().await, expected, "seed {seed}");
                assert_eq!(trial.survey(goal).await.changes(), [], "seed {seed}");
            }
        }
        let log = trial.log().split_off(calm);
        let lost = log.iter().filter(|it| it.status.is_none()).count();
        let failed = log.iter().filter(|it| it.status >= Some(429)).count();
        assert!(
            lost > 0 && (lost + failed) * 10 > log.len(),
            "of {} calls, only {lost} were lost and {failed} failed",
            log.len()
        );
    }

    pub(crate) async fn a_final_refusal_is_not_repeated(&self) {
        let trial = self.bereaved().await;
        for &(status, words, calls, advice) in self.refusals {
            let refusal = refusal(self.creation, status, words);
            trial.fault(|faults| faults.refusals = vec![refusal]).await;
            let (result, log) = trial.logging(trial.run(Goal::APPLY)).await;
            assert_tells(
                &result.unwrap_err(),
                &[&self.cannot_create(), words, advice],
            );
            assert_eq!(count(&log, self.creation), calls, "{words}");
        }
        trial.fault(|_| {}).await;
        trial.reach(Goal::APPLY).await;
    }

    pub(crate) async fn an_outage_is_given_up_on(&self) {
        let trial = self.bereaved().await;
        let cases = [
            (self.creation, 10, &*self.cannot_create()),
            (("GET", self.list), 8, self.list),
        ];
        for (call, attempts, subject) in cases {
            let refusal = refusal(call, 503, self.outage);
            trial.fault(|faults| faults.refusals = vec![refusal]).await;
            let (result, log) = trial.logging(trial.run(Goal::APPLY)).await;
            assert_tells(&result.unwrap_err(), &[subject, self.outage, "again"]);
            assert_eq!(count(&log, call), attempts, "{subject}");
        }
    }

    pub(crate) async fn endless_throttling_is_given_up_on(&self) {
        let trial = self.bereaved().await;
        let refusal = refusal(("GET", self.list), 429, "SlowDown");
        trial.fault(|faults| faults.refusals = vec![refusal]).await;
        assert_tells(&outwait(&trial, self.list).await, &[self.list, "SlowDown"]);
    }

    pub(crate) async fn an_endless_operation_is_given_up_on(&self) {
        let mut trial = Trial::new(self.small).await;
        trial.run(Goal::APPLY).await.unwrap();
        // One operation, so that none begins after the leap.
        trial.edit(&self.small.replace("10GiB", "20GiB"));
        let (path, wait) = self.poll;
        let error = outwait(&trial.slowed(YEAR).await, path).await;
        assert_tells(
            &error,
            &[
                "cannot update volume ",
                &format!("gave up waiting for {wait}"),
            ],
        );
    }

    pub(crate) async fn a_late_failure_is_repeated_until_that_is_pointless(&self) {
        let (trial, (operation, words)) = (self.bereaved().await, self.late_failure);
        let fail = |times| {
            trial.fault(move |it| it.failing_operations = vec![operation.to_owned(); times])
        };
        fail(99).await;
        assert_tells(
            &trial.run(Goal::APPLY).await.unwrap_err(),
            &[&self.cannot_create(), words],
        );
        fail(2).await;
        trial.reach(Goal::APPLY).await;
    }

    pub(crate) async fn a_quota_that_runs_out_midway_is_named(&self) {
        let (mut trial, (machines, words, advice)) = (Trial::new(self.small).await, self.quota);
        trial.run(Goal::APPLY).await.unwrap();
        trial.edit(&[self.small, self.workers].concat());
        trial
            .fault(|faults| faults.machine_quota = Some(machines))
            .await;
        let (result, log) = trial.logging(trial.run(Goal::APPLY)).await;
        assert_tells(
            &result.unwrap_err(),
            &["cannot create machine ", "-web-0", words, advice],
        );
        let refused = log.iter().filter(|it| it.write && it.status >= Some(400));
        assert_eq!(refused.count(), 1);

        trial.fault(|_| {}).await;
        let rest = trial.reach(Goal::APPLY).await;
        let made = rest.iter().filter(|it| it.starts_with("create machine"));
        assert_eq!(made.count(), 1, "{rest:?}");
    }
}
