//! Errors as the API words them: mostly a 500, with the text in the status line.

use std::fmt::Display;

use serde_json::{Value, json};

use crate::wire::Response;

pub(super) type Result<T, E = Failure> = std::result::Result<T, E>;

#[derive(Debug)]
pub(super) struct Failure {
    status: u16,
    pub(super) message: String,
    errors: Option<Value>,
}

impl Failure {
    pub(super) fn new(status: u16, message: impl Display) -> Self {
        Self {
            status,
            message: message.to_string(),
            errors: None,
        }
    }

    pub(super) fn died(message: impl Display) -> Self {
        Self::new(500, message)
    }

    pub(super) fn parameter(name: &str, reason: impl Display) -> Self {
        Self {
            errors: Some(json!({name: reason.to_string()})),
            ..Self::new(400, "Parameter verification failed.")
        }
    }

    pub(super) fn response(self) -> Response {
        let mut body = json!({"data": null, "message": format!("{}\n", self.message)});
        if let Some(errors) = self.errors {
            body["errors"] = errors;
        }
        // What fails before it reaches the API proper has no body.
        let response = if matches!(self.status, 400 | 403 | 500) {
            Response::json(self.status, &body)
        } else {
            Response::empty(self.status)
        };
        Response {
            reason: Some(self.message),
            ..response
        }
        .with("connection", "close")
    }
}

pub(super) fn ensure(condition: bool, message: impl Display) -> Result<()> {
    if condition {
        Ok(())
    } else {
        Err(Failure::died(message))
    }
}
