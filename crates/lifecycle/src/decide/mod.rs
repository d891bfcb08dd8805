//! The decisions that keep a cluster safe, free of I/O.

pub(crate) mod founding;
pub(crate) mod marks;
pub(crate) mod nodes;
pub(crate) mod quorum;
pub(crate) mod skew;

use std::collections::BTreeMap;

use crate::distribution::NodeState;

/// What is known of one node's machine.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Sighting {
    /// There is no machine.
    Absent,
    /// There is one, and it does not answer, for this reason.
    Silent(String),
    Seen(NodeState),
}

impl Sighting {
    pub(crate) fn state(&self) -> Option<&NodeState> {
        match self {
            Self::Seen(state) => Some(state),
            Self::Absent | Self::Silent(_) => None,
        }
    }

    pub(crate) fn has_joined(&self) -> bool {
        self.state().is_some_and(|state| state.joined)
    }

    /// Nothing of an earlier life is on the machine, so a Node or member of its name is a dead one.
    pub(crate) fn is_blank(&self) -> bool {
        matches!(self, Self::Absent) || self.state().is_some_and(NodeState::is_blank)
    }
}

/// Sightings by node name.
pub(crate) type Sightings = BTreeMap<String, Sighting>;
