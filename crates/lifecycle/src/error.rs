//! Why a command stopped.

use std::io;
use std::path::PathBuf;

use keelwright_providers::EngineError;

use crate::{Refusal, Report};

/// The result of everything in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a command stopped. No variant holds a secret.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The cluster file has errors. The report locates each of them.
    #[error("{0}")]
    Invalid(Box<Report>),

    /// A local file could not be read or written.
    #[error("cannot {action} {}: {cause}", path.display())]
    #[non_exhaustive]
    File {
        /// `read` or `write`.
        action: &'static str,
        /// The file.
        path: PathBuf,
        /// The operating system's reason.
        cause: io::Error,
    },

    /// The lock, the secrets or a backup cannot be used. The file is left as it is.
    #[error("{}: {cause}", path.display())]
    #[non_exhaustive]
    Stored {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        cause: Box<dyn std::error::Error + Send + Sync>,
    },

    /// Going on would be unsafe or cannot work.
    #[error(transparent)]
    Refused(#[from] Refusal),

    /// A machine of the cluster file serves another cluster. It is left as it is.
    #[error("{machine} {sign}\n  fix: {fix}")]
    #[non_exhaustive]
    Foreign {
        /// The node's name in the cluster file.
        machine: String,
        /// What shows it.
        sign: String,
        /// What to do about it.
        fix: &'static str,
    },

    /// The provider failed or refused.
    #[error(transparent)]
    Provider(EngineError),

    /// A file could not be rendered.
    #[error(transparent)]
    Render(#[from] keelwright_render::Error),

    /// A key or certificate could not be made or read.
    #[error(transparent)]
    Pki(#[from] keelwright_pki::Error),

    /// A machine does not answer, which may pass.
    #[error("cannot reach {target}: {cause}")]
    #[non_exhaustive]
    Unreachable {
        /// The machine, or the service on it.
        target: String,
        /// What happened instead.
        cause: String,
    },

    /// A machine showed another SSH host key than the pinned one, and was sent nothing.
    #[error(
        "{machine} shows the SSH host key {offered}, which is not the one we know\n  \
         fix: find out why: the connection may be intercepted. If the machine was rebuilt by hand, \
         run `keelwright replace {machine}`, or correct known_hosts for a machine that we did not make"
    )]
    #[non_exhaustive]
    HostKey {
        /// The machine.
        machine: String,
        /// The fingerprint of the key that it showed.
        offered: String,
    },

    /// A command on a machine failed.
    #[error("on {machine}, `{command}` exited with {status}: {stderr}")]
    #[non_exhaustive]
    Command {
        /// The machine.
        machine: String,
        /// The command.
        command: String,
        /// Its exit status.
        status: u32,
        /// The end of its error output.
        stderr: String,
    },

    /// The Kubernetes API answered with an error.
    #[error("Kubernetes answered {request} with {status}: {message}")]
    #[non_exhaustive]
    Kubernetes {
        /// The method and path.
        request: String,
        /// The HTTP status.
        status: u16,
        /// The server's own words.
        message: String,
    },

    /// A node or service said something that cannot be used.
    #[error("{subject}: {cause}")]
    #[non_exhaustive]
    Unexpected {
        /// What was being read or done.
        subject: String,
        /// What was wrong.
        cause: String,
    },

    /// A wait reached its deadline.
    #[error(
        "timed out waiting for {what}: {last_seen}\n  fix: put that right, then run the same command again to go on from here"
    )]
    #[non_exhaustive]
    TimedOut {
        /// What was waited for.
        what: String,
        /// What the last look found.
        last_seen: String,
    },

    /// The run was cancelled between two steps.
    #[error("interrupted; run the same command again to go on from here")]
    Interrupted,
}

impl From<EngineError> for Error {
    fn from(error: EngineError) -> Self {
        match error {
            EngineError::Cancelled => Self::Interrupted,
            EngineError::Refused(reasons) => Refusal::Cloud { reasons }.into(),
            error => Self::Provider(error),
        }
    }
}

impl From<keelwright_planner::Refusal> for Error {
    fn from(refusal: keelwright_planner::Refusal) -> Self {
        Refusal::Planner(refusal).into()
    }
}

impl From<keelwright_providers::Error> for Error {
    fn from(error: keelwright_providers::Error) -> Self {
        Self::Provider(error.into())
    }
}

impl Error {
    /// Adds what a node has said, as [`quote`](crate::excerpt::quote) gives it, to a time-out.
    pub(crate) async fn explained(mut self, said: impl Future<Output = String>) -> Self {
        if let Self::TimedOut { last_seen, .. } = &mut self {
            last_seen.push_str(&said.await);
        }
        self
    }

    pub(crate) fn unreachable(target: &str, cause: impl ToString) -> Self {
        Self::Unreachable {
            target: target.to_owned(),
            cause: cause.to_string(),
        }
    }

    pub(crate) fn unexpected(subject: impl Into<String>, cause: impl ToString) -> Self {
        Self::Unexpected {
            subject: subject.into(),
            cause: cause.to_string(),
        }
    }

    /// The message, without saying again what could not be reached.
    pub(crate) fn cause(&self) -> String {
        match self {
            Self::Unreachable { cause, .. } => cause.clone(),
            other => other.to_string(),
        }
    }

    /// Whether trying again may help.
    pub(crate) fn is_transient(&self) -> bool {
        matches!(
            self,
            Self::Unreachable { .. }
                | Self::Kubernetes {
                    status: 409 | 429 | 500..,
                    ..
                }
        )
    }
}
