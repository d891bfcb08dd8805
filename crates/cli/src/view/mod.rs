//! Results as people read them.

pub(crate) mod addresses;
pub(crate) mod adoption;
pub(crate) mod changes;
pub(crate) mod markdown;
pub(crate) mod next;
pub(crate) mod notes;
pub(crate) mod plan;
pub(crate) mod problems;
pub(crate) mod progress;
pub(crate) mod ranges;
pub(crate) mod status;
pub(crate) mod table;
