//! Errors as the API words them.

use std::fmt::Display;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::wire::{Request, Response};

pub(super) type Result<T, E = ApiError> = std::result::Result<T, E>;

#[derive(Debug)]
pub(super) struct ApiError {
    status: u16,
    code: String,
    message: String,
    details: Box<Value>,
}

impl ApiError {
    pub(super) fn new(status: u16, code: &str, message: impl Display) -> Self {
        Self {
            status,
            code: code.to_owned(),
            message: message.to_string(),
            details: Box::default(),
        }
    }

    pub(super) fn refused(code: &str, message: impl Display) -> Self {
        Self::new(422, code, message)
    }

    pub(super) fn not_found(what: &str) -> Self {
        Self::new(404, "not_found", format!("{what} not found"))
    }

    pub(super) fn invalid(field: &str, reason: impl Display) -> Self {
        Self {
            details: Box::new(
                json!({"fields": [{"name": field, "messages": [reason.to_string()]}]}),
            ),
            ..Self::refused(
                "invalid_input",
                format!("invalid input in field '{field}': {reason}"),
            )
        }
    }

    pub(super) fn not_unique(field: &str) -> Self {
        Self {
            details: Box::new(json!({"fields": [{"name": field}]})),
            ..Self::new(409, "uniqueness_error", format!("{field} is already used"))
        }
    }

    pub(super) fn limit(name: &str) -> Self {
        Self {
            details: Box::new(json!({"limits": [{"name": name}]})),
            ..Self::new(
                403,
                "resource_limit_exceeded",
                format!("limit {name} exceeded"),
            )
        }
    }

    /// The error that usually comes with `status`, or with another code.
    pub(super) fn usual(status: u16, code: Option<&str>) -> Self {
        let code = code.unwrap_or(match status {
            429 => "rate_limit_exceeded",
            502 => "bad_gateway",
            503 => "unavailable",
            504 => "timeout",
            _ => "server_error",
        });
        Self::new(status, code, code.replace('_', " "))
    }

    pub(super) fn response(self) -> Response {
        let error = json!({"code": self.code, "message": self.message, "details": self.details});
        Response::json(self.status, &json!({"error": error}))
    }
}

/// Refuses `field` for `reason` unless the condition holds.
pub(super) fn require(condition: bool, field: &str, reason: &str) -> Result<()> {
    if condition {
        Ok(())
    } else {
        Err(ApiError::invalid(field, reason))
    }
}

/// Refuses with a 422 and its own code unless the condition holds.
pub(super) fn ensure(condition: bool, code: &str) -> Result<()> {
    if condition {
        Ok(())
    } else {
        Err(ApiError::usual(422, Some(code)))
    }
}

pub(super) fn within_limit(count: usize, limit: usize, name: &str) -> Result<()> {
    if count <= limit {
        Ok(())
    } else {
        Err(ApiError::limit(name))
    }
}

/// The request's body; none at all counts as an empty object.
pub(super) fn body<T: DeserializeOwned>(request: &Request) -> Result<T> {
    let text: &[u8] = if request.body.is_empty() {
        b"{}"
    } else {
        &request.body
    };
    serde_json::from_slice(text).map_err(|error| match error.is_data() {
        true => ApiError::invalid("body", error),
        false => ApiError::new(400, "json_error", error),
    })
}
