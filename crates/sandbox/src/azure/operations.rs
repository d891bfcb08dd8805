//! Long-running operations, and the two kinds of URL at which they are polled.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::error::{ArmError, Result};
use super::id::Id;
use super::kinds::ResponseMode;
use super::{Call, Tenant};
use crate::clock::Time;
use crate::json::merge;
use crate::table::Row;
use crate::wire::Response;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) enum Effect {
    /// The document that is stored already becomes the truth.
    Settle,
    Delete,
    Power(bool),
    Restart,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Operation {
    key: String,
    due: Time,
    running: bool,
    effect: Effect,
    failure: Option<ArmError>,
}

/// Of one that is running.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Tag {
    Due(Time),
    On(String),
}

impl Row for Operation {
    type Tag = Tag;

    fn tags(&self) -> Vec<Tag> {
        let tags = [Tag::Due(self.due), Tag::On(self.key.clone())];
        tags.into_iter().filter(|_| self.running).collect()
    }
}

impl Tenant {
    /// Starts an operation, unless the manner has none, and gives a 202 with the headers that point to it.
    pub(super) fn begin(
        &mut self,
        call: &mut Call<'_, '_>,
        id: &Id,
        response_mode: ResponseMode,
        effect: Effect,
        failure: Option<ArmError>,
    ) -> Response {
        let accepted = Response::empty(202);
        if matches!(response_mode, ResponseMode::Done(_)) {
            return accepted;
        }
        let subscription: Vec<_> = id.text.split('/').take(3).collect();
        let url = |collection| {
            let (host, version) = (
                call.request.host(),
                call.request.parameter("api-version").unwrap_or_default(),
            );
            let (subscription, namespace, number) = (
                subscription.join("/"),
                id.kind.namespace(),
                self.operations.len(),
            );
            format!(
                "https://{host}{subscription}/providers/{namespace}/{collection}/{number}?api-version={version}"
            )
        };
        let response = match response_mode {
            ResponseMode::Accepted => accepted
                .with("azure-asyncoperation", url("operations"))
                .with("location", url("operationResults")),
            ResponseMode::Redirected => accepted.with("location", url("operationResults")),
            _ => accepted.with("azure-asyncoperation", url("operations")),
        };
        let injected = call.context.faults.will_fail(&id.text).then(|| {
            ArmError::new(
                409,
                "InternalServerError",
                "An error occurred. Please retry.",
            )
        });
        self.operations.push(Operation {
            key: id.key(),
            due: call.context.due(),
            running: true,
            effect,
            failure: failure.or(injected),
        });
        if id.kind.is_networking() {
            response.with("retry-after", 1)
        } else {
            response
        }
    }

    pub(super) fn is_busy(&self, key: &str) -> bool {
        self.operations.count(&Tag::On(key.to_owned())) > 0
    }

    pub(super) fn finish_operations(&mut self, now: Time) -> bool {
        let mut ended = Vec::new();
        for number in self
            .operations
            .keys_between(&Tag::Due(Time::default()), &Tag::Due(now))
        {
            let Some(operation) = self.operations.get_mut(&number) else {
                continue;
            };
            operation.running = false;
            ended.push((
                operation.key.clone(),
                operation.effect,
                operation.failure.is_some(),
            ));
        }
        for (key, effect, failed) in &ended {
            let Some(entry) = self.entries.get_mut(key) else {
                continue;
            };
            match effect {
                _ if *failed => entry.set_state("Failed"),
                Effect::Delete => self.erase(key),
                Effect::Settle if entry.state() == "Deleting" => {}
                Effect::Settle => {
                    entry.set_state("Succeeded");
                    entry.guest.running |= !entry.provisioned;
                    entry.provisioned = true;
                    if entry.is(super::kinds::SCALE_SET) {
                        self.start_instances(key);
                    }
                }
                Effect::Power(on) => {
                    entry.set_state("Succeeded");
                    entry.guest.running = *on;
                }
                Effect::Restart => entry.guest.reboots += 1,
            }
        }
        !ended.is_empty()
    }

    fn operation(&self, number: &str) -> Result<&Operation> {
        number
            .parse()
            .ok()
            .and_then(|number: usize| self.operations.get(&number))
            .ok_or_else(|| ArmError::not_found("NotFound", "The operation"))
    }

    /// The `Azure-AsyncOperation` URL answers 200 even for a failure.
    pub(super) fn operation_status(&self, number: &str) -> Result<Response> {
        let operation = self.operation(number)?;
        let mut status = json!({"name": number, "status": if operation.running { "InProgress" } else { "Succeeded" }});
        if let Some(failure) = operation.failure.as_ref().filter(|_| !operation.running) {
            merge(&mut status, failure.body());
            merge(&mut status, json!({"status": "Failed"}));
        }
        Ok(Response::json(200, &status))
    }

    /// The `Location` URL answers 202 until the end, and then as the request itself would have.
    pub(super) fn operation_result(&self, call: &Call<'_, '_>, number: &str) -> Result<Response> {
        let (operation, request) = (self.operation(number)?, call.request);
        if operation.running {
            return Ok(Response::empty(202).with(
                "location",
                format!(
                    "https://{}{}?{}",
                    request.host(),
                    request.path,
                    request.raw_query
                ),
            ));
        }
        match (
            &operation.failure,
            operation.effect,
            self.entry(&operation.key),
        ) {
            (Some(failure), ..) => Err(failure.clone()),
            (None, Effect::Settle, Some(entry)) => Ok(Response::json(200, &self.view(entry))),
            _ => Ok(Response::empty(200)),
        }
    }
}
