//! What a service answered.

use std::time::Duration;

use reqwest::StatusCode;
use reqwest::header::{HeaderMap, RETRY_AFTER};
use serde::de::DeserializeOwned;

use crate::{Error, ErrorClass, Result};

const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(10 * 60);

/// A whole reply, of any status.
#[derive(Clone)]
#[non_exhaustive]
pub struct Reply {
    /// The status code.
    pub status: StatusCode,
    /// The status line's text, where it is not the usual one for the code.
    pub reason: Option<String>,
    /// The headers.
    pub headers: HeaderMap,
    /// The body.
    pub body: Vec<u8>,
}

impl Reply {
    /// A header's value, if it is text.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// The pause asked for in `Retry-After`, within reason.
    pub fn retry_after(&self) -> Option<Duration> {
        let seconds = self.header(RETRY_AFTER.as_str())?.trim().parse().ok()?;
        Some(Duration::from_secs(seconds).min(LONGEST_RETRY_AFTER))
    }

    /// The body as JSON.
    ///
    /// # Errors
    /// An uncertain one, since the body may have been cut short.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_slice(&self.body)
            .map_err(|error| Error::uncertain(format!("the reply cannot be read: {error}")))
    }

    /// The class that the status alone suggests, for replies with no error code of their own.
    pub fn class(&self) -> ErrorClass {
        match self.status.as_u16() {
            404 => ErrorClass::NotFound,
            429 => ErrorClass::Busy,
            408 | 500 | 502..=599 => ErrorClass::Uncertain,
            _ => ErrorClass::Permanent,
        }
    }
}
