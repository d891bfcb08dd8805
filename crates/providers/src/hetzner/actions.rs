//! Waiting for actions with as few requests as will do.
//!
//! The hourly budget is shared with the cluster's own controllers, so one waiter at a time polls
//! for all, and less often the longer the actions have been running.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use serde::Deserialize;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::api::Api;
use super::failure::Fault;
use crate::pace::AGE_PER_INTERVAL;
use crate::{Error, ErrorClass, Result, locked};

const IDS_PER_REQUEST: usize = 25;
/// The budget refills at one request a second.
const SHORTEST_INTERVAL: Duration = Duration::from_secs(1);
const LONGEST_INTERVAL: Duration = Duration::from_secs(5);
const DEADLINE: Duration = Duration::from_secs(60 * 60);

#[derive(Deserialize)]
pub(super) struct Action {
    id: u64,
    command: String,
    status: String,
    error: Option<Fault>,
}

impl Action {
    fn is_running(&self) -> bool {
        self.status == "running"
    }

    fn into_result(self) -> Result<()> {
        match self.error {
            _ if self.status == "success" => Ok(()),
            Some(fault) => Err(fault.classify(ErrorClass::Uncertain)),
            None => Err(Error::uncertain(format!(
                "the action {} failed",
                self.command
            ))),
        }
    }
}

#[derive(Default)]
pub(super) struct PendingActions {
    watched: Mutex<BTreeMap<u64, Watched>>,
    poller: tokio::sync::Mutex<()>,
}

struct Watched {
    since: Instant,
    asked: Instant,
    waiter: oneshot::Sender<Result<()>>,
}

impl PendingActions {
    pub(super) async fn wait(&self, api: &Api, action: Action) -> Result<()> {
        if !action.is_running() {
            return action.into_result();
        }
        let (waiter, ended) = oneshot::channel();
        let now = Instant::now();
        locked(&self.watched).insert(
            action.id,
            Watched {
                since: now,
                asked: now,
                waiter,
            },
        );
        tokio::select! {
            biased;
            Ok(result) = ended => result,
            () = tokio::time::sleep(api.pace().deadline(DEADLINE)) => {
                Err(api.pace().timed_out(&format!("the action {}", action.command), DEADLINE))
            }
            error = self.poll_for_all(api) => Err(error),
        }
    }

    /// Runs until its waiter's own action ends, when the next waiter takes over.
    async fn poll_for_all(&self, api: &Api) -> Error {
        let _poller = self.poller.lock().await;
        loop {
            api.pace().sleep(SHORTEST_INTERVAL).await;
            if let Err(error) = self.round(api, &self.due(api)).await {
                return error;
            }
        }
    }

    /// If any action is due, all of them, starting with those that have waited longest for news.
    fn due(&self, api: &Api) -> Vec<u64> {
        let mut watched = locked(&self.watched);
        watched.retain(|_, action| !action.waiter.is_closed());
        let Some(youngest) = watched.values().map(|action| action.since).max() else {
            return Vec::new();
        };
        let last_round = watched
            .values()
            .filter(|it| it.asked > it.since)
            .map(|it| it.asked)
            .max();
        let interval =
            (youngest.elapsed() / AGE_PER_INTERVAL).min(api.pace().pause(LONGEST_INTERVAL));
        if last_round.is_some_and(|asked| asked.elapsed() < interval) {
            return Vec::new();
        }
        let mut ids: Vec<_> = watched
            .iter()
            .map(|(id, action)| (action.asked, *id))
            .collect();
        ids.sort_unstable();
        ids.into_iter().map(|(_, id)| id).collect()
    }

    /// Actions that start together end together, so a batch with no news ends the round.
    async fn round(&self, api: &Api, ids: &[u64]) -> Result<()> {
        let mut ended = Vec::new();
        for batch in ids.chunks(IDS_PER_REQUEST) {
            let query: Vec<_> = batch.iter().map(|id| ("id", id.to_string())).collect();
            let actions: Vec<Action> = api.read("actions", &query, "actions").await?;
            let mut watched = locked(&self.watched);
            for (_, action) in watched.iter_mut().filter(|(id, _)| batch.contains(id)) {
                action.asked = Instant::now();
            }
            let known = ended.len();
            ended.extend(actions.into_iter().filter(|action| !action.is_running()));
            if ended.len() == known {
                break;
            }
        }
        for action in ended {
            if let Some(watched) = locked(&self.watched).remove(&action.id) {
                // Its waiter may have given up meanwhile.
                drop(watched.waiter.send(action.into_result()));
            }
        }
        Ok(())
    }
}
