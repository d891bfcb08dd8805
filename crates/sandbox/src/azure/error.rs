//! Errors as Resource Manager words them.

use std::fmt::Display;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::wire::Response;

pub(super) type Result<T, E = ArmError> = std::result::Result<T, E>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct ArmError {
    status: u16,
    code: String,
    message: String,
}

impl ArmError {
    pub(super) fn new(status: u16, code: &str, message: impl Display) -> Self {
        Self {
            status,
            code: code.to_owned(),
            message: message.to_string(),
        }
    }

    pub(super) fn bad(code: &str, message: impl Display) -> Self {
        Self::new(400, code, message)
    }

    pub(super) fn not_found(code: &str, id: &str) -> Self {
        Self::new(404, code, format!("{id} was not found."))
    }

    /// The error that usually comes with `status`, or with another code.
    pub(super) fn usual(status: u16, code: Option<&str>) -> Self {
        let code = code.unwrap_or(match status {
            429 => "TooManyRequests",
            502 => "BadGateway",
            503 => "ServiceUnavailable",
            504 => "GatewayTimeout",
            _ => "InternalServerError",
        });
        Self::new(status, code, "The request could not be carried out.")
    }

    pub(super) fn body(&self) -> Value {
        json!({"error": {"code": self.code, "message": self.message, "details": []}})
    }

    pub(super) fn response(self) -> Response {
        let response = Response::json(self.status, &self.body());
        if self.status == 429 {
            response.with("retry-after", 1)
        } else {
            response
        }
    }
}

/// Refuses with a 400 unless the condition holds.
pub(super) fn require(condition: bool, code: &str, message: impl Display) -> Result<()> {
    if condition {
        Ok(())
    } else {
        Err(ArmError::bad(code, message))
    }
}

/// Refuses with a 409 unless the condition holds.
pub(super) fn ensure(condition: bool, code: &str, message: impl Display) -> Result<()> {
    if condition {
        Ok(())
    } else {
        Err(ArmError::new(409, code, message))
    }
}
