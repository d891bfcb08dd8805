//! Progress, for whoever wants to show it.

use std::time::Duration;

use keelwright_providers as providers;

use crate::Change;

/// Something that happened during a run.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Event {
    /// Work on a change has begun.
    Started(Change),
    /// An attempt failed for this reason, and another follows.
    Retrying(Change, String),
    /// A change is made, after this long.
    Finished(Change, Duration),
    /// A change failed for good. The run's error says why.
    Failed(Change),
    /// A step within a change, or a wait, has begun.
    Step(String),
    /// Something needs attention, and the run goes on.
    Warning(String),
}

impl Event {
    pub(crate) fn from_engine(event: providers::Event) -> Option<Self> {
        Some(match event {
            providers::Event::Started(change) => Self::Started((&change).into()),
            providers::Event::Retrying(change, error) => {
                Self::Retrying((&change).into(), error.to_string())
            }
            providers::Event::Finished(change, took) => Self::Finished((&change).into(), took),
            providers::Event::Failed(change, _) => Self::Failed((&change).into()),
            _ => return None,
        })
    }
}
