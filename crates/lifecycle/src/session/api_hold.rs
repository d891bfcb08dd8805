//! The hold on machines that have neither a cloud nor a shell: a ConfigMap in the cluster itself.
//!
//! Of two runs that create it, exactly one succeeds. It needs an API that serves, so a run that
//! begins without one takes the hold as soon as there is.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use keelwright_model::WarningCode;
use keelwright_providers::Hold;
use serde::Deserialize;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use crate::kube::Api;
use crate::reach::Context;
use crate::wait::GLANCE;
use crate::{Error, Result};

const COLLECTION: &str = "/api/v1/namespaces/kube-system/configmaps";
const NAME: &str = "keelwright-hold";
const KEY: &str = "hold";
const BETWEEN_TRIES: Duration = Duration::from_secs(5);

pub(super) struct ApiHold<'a> {
    /// `None` in a cloud and where machines have a shell. It does nothing then.
    cx: Option<&'a Context>,
    is_taken: AtomicBool,
}

impl<'a> ApiHold<'a> {
    pub(super) fn of(cx: &'a Context) -> Self {
        let is_needed = !cx.owns_machines() && !cx.cluster().distribution_kind().uses_ssh();
        Self {
            cx: is_needed.then_some(cx),
            is_taken: AtomicBool::new(false),
        }
    }

    /// Takes the hold, or returns the other run's that is in the way. An API that does not serve
    /// stops nothing, since the run may be about to found, mend or end the cluster.
    pub(super) async fn take(&self, hold: &Hold) -> Result<Option<Hold>> {
        let Some(cx) = self.cx else { return Ok(None) };
        let is_founded = cx.lock().founded;
        let timeout = if is_founded { GLANCE } else { Duration::ZERO };
        let claim = || self.claim(cx, hold, false);
        match cx.waiter.retry("the API", timeout, claim).await {
            Err(Error::TimedOut { last_seen, .. }) => {
                if is_founded {
                    cx.warn(WarningCode::NotHeld, format!(
                        "the cluster is not held against other operators until its API answers: {last_seen}"
                    ));
                }
                Ok(None)
            }
            claimed => claimed,
        }
    }

    /// Goes on trying until it has the hold or the run has `ended`, and returns another run's if
    /// that came first. A run that `restores` loses its hold with etcd's data, and so never stops.
    pub(super) async fn keep(
        &self,
        hold: &Hold,
        restores: bool,
        ended: &CancellationToken,
    ) -> Option<Hold> {
        let cx = self.cx?;
        while restores || !self.is_taken.load(Ordering::SeqCst) {
            let pause = tokio::time::sleep(cx.connection.pace.pause(BETWEEN_TRIES));
            let has_ended = ended.run_until_cancelled(pause).await.is_none();
            if has_ended && !restores {
                break;
            }
            let rival = self.claim(cx, hold, restores).await.unwrap_or_default();
            if has_ended || rival.is_some() {
                return rival.filter(|_| !has_ended);
            }
        }
        None
    }

    /// Gives back a hold with this token. A failure costs the run nothing but a warning.
    pub(super) async fn release(&self, hold: &Hold) {
        let Some(cx) = self.cx else { return };
        let cleared = clear(cx, |found| found.token == hold.token).await;
        // The hold of a cluster that has been destroyed has gone with it.
        let may_remain = self.is_taken.load(Ordering::SeqCst) && cx.lock().founded;
        if let (true, Err(error)) = (may_remain, cleared) {
            cx.warn(
                WarningCode::StillHeld,
                format!("the cluster may still be held, which `keelwright unlock` clears: {error}"),
            );
        }
    }

    /// Removes anyone's hold, and says whose it was.
    pub(super) async fn break_any(&self) -> Result<Option<Hold>> {
        let Some(cx) = self.cx else { return Ok(None) };
        match clear(cx, |_| true).await {
            Err(error) if error.is_transient() && !cx.lock().founded => Ok(None),
            cleared => cleared,
        }
    }

    /// Makes the ConfigMap unless there is one, and returns the hold in it if that is another's.
    async fn claim(&self, cx: &Context, hold: &Hold, restores: bool) -> Result<Option<Hold>> {
        let api = Api::probe(cx, None).await?;
        let content = serde_json::to_string(hold).map_err(|it| Error::unexpected(NAME, it))?;
        let object = json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": NAME, "namespace": "kube-system"},
            "data": {KEY: content},
        });
        match read(&api).await? {
            // If another run is faster, this fails for a passing reason, and the next try finds it.
            None => api.post(COLLECTION, &object).await?,
            Some(found) if found.token == hold.token => {}
            // A backup that was taken during a run brings that run's hold back.
            Some(found) if restores && found.since <= hold.since => {
                api.put(&path(), &object).await?
            }
            other => return Ok(other),
        }
        self.is_taken.store(true, Ordering::SeqCst);
        Ok(None)
    }
}

fn path() -> String {
    format!("{COLLECTION}/{NAME}")
}

/// It does not go through the waiter, which starts nothing for an interrupted run.
async fn clear(cx: &Context, may_clear: impl Fn(&Hold) -> bool) -> Result<Option<Hold>> {
    let api = Api::probe(cx, None).await?;
    let found = read(&api).await?.filter(may_clear);
    if found.is_some() {
        api.delete(&path()).await?;
    }
    Ok(found)
}

/// A ConfigMap that cannot be understood is still someone's hold.
async fn read(api: &Api<'_>) -> Result<Option<Hold>> {
    #[derive(Deserialize)]
    struct ConfigMap {
        #[serde(default)]
        data: BTreeMap<String, String>,
    }
    let found = api.get::<ConfigMap>(&path()).await?;
    let hold = |it: ConfigMap| serde_json::from_str(it.data.get(KEY)?).ok();
    Ok(found.map(|it| hold(it).unwrap_or_default()))
}
