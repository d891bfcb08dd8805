//! Waits for writes that ARM finishes in the background.

use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

use super::failure::{self, Fault};
use super::{Api, Arm, Id, Request};
use crate::azure::document::text;
use crate::http::{Method, Reply, StatusCode};
use crate::pace::Backoff;
use crate::{Error, ErrorClass, Result};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// Azure itself gives up on a machine that does not boot after about twenty minutes.
const DEADLINE: Duration = Duration::from_secs(60 * 60);

/// How far Azure has come with a resource.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub(in crate::azure) enum State {
    Ready,
    Unfinished,
    Failed,
    Deleting,
}

impl State {
    /// Some types have no provisioning state, and are ready as soon as they exist.
    pub(in crate::azure) fn of(document: &Value) -> Self {
        match text(document, "/properties/provisioningState") {
            "" => Self::Ready,
            status => Self::named(status),
        }
    }

    fn named(status: &str) -> Self {
        match status.to_ascii_lowercase().as_str() {
            "succeeded" => Self::Ready,
            "failed" | "canceled" => Self::Failed,
            "deleting" => Self::Deleting,
            _ => Self::Unfinished,
        }
    }

    fn is_final(self) -> bool {
        matches!(self, Self::Ready | Self::Failed)
    }
}

#[derive(Deserialize)]
struct Operation {
    status: String,
    error: Option<Fault>,
}

impl Arm {
    pub(super) fn backoff(&self) -> Backoff<'static> {
        self.http
            .pace()
            .backoff("Azure to finish", FIRST_PAUSE..=LONGEST_PAUSE, DEADLINE)
    }

    /// Follows the operation that `accepted` started. Says whether there was one to follow.
    pub(super) async fn follow(&self, accepted: &Reply) -> Result<bool> {
        let location = accepted
            .header("location")
            .filter(|_| accepted.status == StatusCode::ACCEPTED);
        let status = accepted.header("azure-asyncoperation");
        let Some(link) = status.or(location) else {
            return Ok(false);
        };
        let request = Request::new(Method::GET, self.link(link)?);
        let (backoff, mut asked) = (self.backoff(), accepted.retry_after());
        loop {
            backoff.pause(asked).await?;
            let read = |reply: Reply| {
                let operation = status.map(|_| reply.json::<Operation>()).transpose()?;
                Ok((operation, reply))
            };
            // An operation that ARM has forgotten says nothing about its resource.
            let (operation, reply) =
                self.send(&request, read)
                    .await
                    .map_err(|error| match error.class() {
                        ErrorClass::NotFound => error.with_class(ErrorClass::Uncertain),
                        _ => error,
                    })?;
            match operation {
                None if reply.status != StatusCode::ACCEPTED => return Ok(true),
                Some(Operation { status, error }) => match State::named(&status) {
                    State::Ready => return Ok(true),
                    State::Failed => {
                        return Err(failure::of_operation(&status, error.unwrap_or_default()));
                    }
                    State::Unfinished | State::Deleting => {}
                },
                None => {}
            }
            asked = reply.retry_after();
        }
    }

    /// A resource, once no operation on it is under way.
    pub(in crate::azure) async fn settled(&self, id: &Id, api: Api) -> Result<Option<Value>> {
        let backoff = self.backoff();
        loop {
            match self.get(id, api).await? {
                Some(document) if !State::of(&document).is_final() => backoff.pause(None).await?,
                settled => return Ok(settled),
            }
        }
    }

    /// The resource that a PUT or PATCH has brought about.
    pub(super) async fn outcome(&self, id: &Id, api: Api, accepted: &Reply) -> Result<Value> {
        if !self.follow(accepted).await?
            && let Ok(document) = accepted.json::<Value>()
            && document["id"].is_string()
            && State::of(&document) == State::Ready
        {
            return Ok(document);
        }
        match self.settled(id, api).await? {
            Some(document) if State::of(&document) == State::Ready => Ok(document),
            Some(_) => Err(Error::uncertain("Azure left it in the state Failed")
                .with_fix("see its activity log in the portal")),
            None => Err(Error::uncertain("Azure accepted it, but does not show it")),
        }
    }
}
