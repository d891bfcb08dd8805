//! What an inventory was made from, kept for the graph and the preflight.

use std::sync::{Arc, Mutex};

use crate::{Error, Result, locked};

/// It holds what is not ours too: other people's machines, hosts, storages.
pub(crate) struct LastListing<T>(Mutex<Option<Arc<T>>>);

impl<T> LastListing<T> {
    pub(crate) fn none() -> Self {
        Self(Mutex::default())
    }

    pub(crate) fn set(&self, listing: T) {
        *locked(&self.0) = Some(Arc::new(listing));
    }

    pub(crate) fn get(&self) -> Result<Arc<T>> {
        locked(&self.0).clone().ok_or_else(unlisted)
    }
}

pub(crate) fn unlisted() -> Error {
    Error::permanent("the inventory has not been taken")
}
