//! What a cluster file names as existing.

use serde::{Deserialize, Serialize};

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Fixtures {}

impl Fixtures {
    pub(crate) fn of<C>(_: &C) -> Self {
        Self {}
    }
}
