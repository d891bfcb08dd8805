//! Failures, sorted by what may safely be done about them.

use std::time::Duration;

/// The result of a call to a cloud.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What a failure says about the state of the cloud, and so whether to try again.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorClass {
    /// Refused for now (a lock, a conflict, a rate limit). Nothing happened: send it again.
    Busy,
    /// Never left this machine, because the service could not be reached.
    Unreachable,
    /// May or may not have happened (a lost reply, a 5xx, a failed operation): look, then repeat.
    Uncertain,
    /// The resource does not exist.
    NotFound,
    /// The name is taken, perhaps by an earlier attempt of ours.
    AlreadyExists,
    /// The cloud has no room at the moment.
    Capacity,
    /// Repeating cannot help.
    Permanent,
}

/// A classified failure, with the service's own words and what to do about it.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}{}{}", suffix(" (", .code, ")"), suffix("; ", .fix, ""))]
pub struct Error {
    class: ErrorClass,
    message: String,
    code: Option<String>,
    fix: Option<String>,
    retry_after: Option<Duration>,
}

fn suffix(before: &str, text: &Option<String>, after: &str) -> String {
    text.as_ref()
        .map(|text| format!("{before}{text}{after}"))
        .unwrap_or_default()
}

impl Error {
    /// A failure of the given class. The message must hold no secret.
    pub fn new(class: ErrorClass, message: impl Into<String>) -> Self {
        Self {
            class,
            message: message.into(),
            code: None,
            fix: None,
            retry_after: None,
        }
    }

    /// A failure that repeating cannot help.
    pub fn permanent(message: impl Into<String>) -> Self {
        Self::new(ErrorClass::Permanent, message)
    }

    /// A failure that leaves open whether the call took effect.
    pub fn uncertain(message: impl Into<String>) -> Self {
        Self::new(ErrorClass::Uncertain, message)
    }

    /// The failure for finding that something without the cluster's mark has a wanted name.
    pub fn name_held_by(holder: &str) -> Self {
        Self::permanent(format!("the name is held by {holder}")).with_fix("rename or remove that")
    }

    /// The failure for finding that what was to be changed is gone.
    pub(crate) fn vanished() -> Self {
        Self::new(ErrorClass::NotFound, "it vanished during the run")
            .with_fix("run the command again to make it anew")
    }

    /// Says what the failure concerns.
    pub(crate) fn about(mut self, subject: &str) -> Self {
        self.message = format!("{subject}: {}", self.message);
        self
    }

    /// For a passing failure that is given up on: whoever saw it first expected a repeat to help.
    pub(crate) fn given_up(mut self) -> Self {
        if self.class != ErrorClass::Permanent && self.fix.is_none() {
            self.fix = Some("run the command again later to go on from here".to_owned());
        }
        self
    }

    /// Adds the service's own error code.
    #[must_use]
    pub fn with_code(mut self, code: impl Into<String>) -> Self {
        self.code = Some(code.into());
        self
    }

    /// Adds what the operator can do.
    #[must_use]
    pub fn with_fix(mut self, fix: impl Into<String>) -> Self {
        self.fix = Some(fix.into());
        self
    }

    /// Adds the pause that the service asked for.
    #[must_use]
    pub fn with_retry_after(mut self, pause: Duration) -> Self {
        self.retry_after = Some(pause);
        self
    }

    /// Changes the class, where the caller knows more than the reply says.
    #[must_use]
    pub fn with_class(mut self, class: ErrorClass) -> Self {
        self.class = class;
        self
    }

    /// Whether and how the call may be repeated.
    pub fn class(&self) -> ErrorClass {
        self.class
    }

    /// What went wrong, without code or fix.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// The service's own error code.
    pub fn code(&self) -> Option<&str> {
        self.code.as_deref()
    }

    /// What the operator can do.
    pub fn fix(&self) -> Option<&str> {
        self.fix.as_deref()
    }

    /// The pause that the service asked for.
    pub fn retry_after(&self) -> Option<Duration> {
        self.retry_after
    }
}

/// Turns "not found" into `None`.
pub fn optional<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(error) if error.class == ErrorClass::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}
