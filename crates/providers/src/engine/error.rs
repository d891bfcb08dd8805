//! How a survey, an apply or a hold fails.

use super::{Action, Hold};
use crate::{Error, Key};

/// Why a survey, an apply or a hold did not succeed.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum EngineError {
    /// A call outside any one change failed.
    #[error(transparent)]
    Provider(Error),
    /// Nothing was written, for these reasons.
    #[error("{}", .0.join("\n"))]
    Refused(Vec<String>),
    /// These changes failed. What was made stays, and another run goes on from there.
    #[error("{}", lines(.0))]
    Failed(Vec<Failure>),
    /// These resources wait for one another, which is a fault in the provider's graph.
    #[error("these resources wait for one another:\n{}", lines(.0))]
    Cycle(Vec<Key>),
    /// Someone else is changing the cluster.
    #[error("the cluster is held by {}", .0.holder)]
    Held(Hold),
    /// The run was cancelled. What was under way has ended.
    #[error("interrupted; run the same command again to finish")]
    Cancelled,
}

impl From<Error> for EngineError {
    fn from(error: Error) -> Self {
        Self::Provider(error.given_up())
    }
}

fn lines(items: &[impl ToString]) -> String {
    items
        .iter()
        .map(ToString::to_string)
        .collect::<Vec<_>>()
        .join("\n")
}

/// A change that failed for good.
#[derive(Debug, Clone, thiserror::Error)]
#[error("cannot {action} {key}: {error}")]
#[non_exhaustive]
pub struct Failure {
    /// What was tried.
    pub action: Action,
    /// The resource.
    pub key: Key,
    /// The last error.
    pub error: Error,
}
