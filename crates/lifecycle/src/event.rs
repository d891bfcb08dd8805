//! Progress, for whoever wants to show it.

use std::time::Duration;

use keelwright_planner::{Change, Reason};
use keelwright_providers as providers;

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
    Warning(keelwright_model::Warning),
    /// This is being read, which changes nothing and may take a while.
    Reading(String),
    /// A shell has been opened, and what follows is its own output.
    Connected,
    /// A snapshot of etcd has been saved here, before an upgrade or a rotation.
    Saved(std::path::PathBuf),
}

impl Event {
    pub(crate) fn from_engine(event: providers::Event) -> Option<Self> {
        Some(match event {
            providers::Event::Started(change) => Self::Started(shown(&change)),
            providers::Event::Retrying(change, error) => {
                Self::Retrying(shown(&change), error.to_string())
            }
            providers::Event::Finished(change, took) => Self::Finished(shown(&change), took),
            providers::Event::Failed(change, _) => Self::Failed(shown(&change)),
            _ => return None,
        })
    }
}

/// A change of the engine's as plans show it.
pub(crate) fn shown(change: &providers::ResourceChange) -> Change {
    let mut shown = Change::new(change.action, &change.kind, &change.name, change.stage);
    let reasons = change.reasons.iter();
    shown.reasons =
        Vec::from_iter(reasons.map(|it| Reason::new(&it.field, it.from.clone(), &it.to)));
    shown.machine.clone_from(&change.machine);
    shown.restarts = change.restarts;
    shown.loses_data = change.loses_data;
    shown.leftover = change.leftover;
    shown
}
