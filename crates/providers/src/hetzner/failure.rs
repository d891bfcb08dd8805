//! What Hetzner's errors mean for trying again, and what an operator can do about them.

use serde::Deserialize;
use serde_json::Value;

use crate::http::Reply;
use crate::{Error, ErrorClass, Result};

#[derive(Default, Deserialize)]
pub(super) struct Fault {
    code: String,
    message: String,
    #[serde(default)]
    details: Value,
}

/// The body of a success, or else the error.
pub(super) fn accept(reply: &Reply) -> Result<Value> {
    #[derive(Deserialize)]
    struct Refusal {
        error: Fault,
    }
    if reply.status.as_u16() == 204 {
        return Ok(Value::Null);
    }
    if reply.status.is_success() {
        return reply.json();
    }
    Err(match reply.json::<Refusal>() {
        Ok(refusal) => refusal.error.classify(reply.class()),
        Err(_) => Error::new(reply.class(), format!("Hetzner answered {}", reply.status))
            .with_fix("check the endpoint and any proxy, then run the command again"),
    })
}

/// Counts a refusal with this code as success, because it says that the work is done.
pub(super) fn done_if<T: Default>(code: &str, result: Result<T>) -> Result<T> {
    match result {
        Err(error) if error.code() == Some(code) => Ok(T::default()),
        other => other,
    }
}

impl Fault {
    /// Statuses are shared among codes, so the code decides; `otherwise` is for unknown ones.
    pub(super) fn classify(self, otherwise: ErrorClass) -> Error {
        use ErrorClass::{AlreadyExists, Busy, Capacity, NotFound, Permanent, Uncertain};
        let (class, fix) = match self.code.as_str() {
            "conflict" | "locked" | "rate_limit_exceeded" => (Busy, "try again later"),
            "not_found" => (NotFound, "run the command again to plan afresh"),
            "uniqueness_error" => (AlreadyExists, "remove or rename what holds the name or key"),
            "resource_unavailable" | "placement_error" | "no_space_left_in_location" => (
                Capacity,
                "choose another type or location, or run the command again later",
            ),
            "resource_in_use" => (
                Uncertain,
                "detach what still uses it, then run the command again",
            ),
            "service_error"
            | "no_subnet_available"
            | "server_error"
            | "unavailable"
            | "maintenance"
            | "timeout"
            | "bad_gateway" => (Uncertain, "run the command again later"),
            "resource_limit_exceeded" => (
                Permanent,
                "have Hetzner raise the project's limit, then run the command again",
            ),
            "unauthorized" => (Permanent, "check HCLOUD_TOKEN"),
            "token_readonly" => (
                Permanent,
                "set HCLOUD_TOKEN to a token that may read and write",
            ),
            "protected" => (Permanent, "lift its protection in the Hetzner Console"),
            _ => (otherwise, "run the command again once that is put right"),
        };
        let details = ["fields", "limits"]
            .into_iter()
            .filter_map(|key| self.details.get(key));
        let message = details.fold(self.message, |message, detail| {
            format!("{message} {detail}")
        });
        Error::new(class, message)
            .with_code(self.code)
            .with_fix(fix)
    }
}
