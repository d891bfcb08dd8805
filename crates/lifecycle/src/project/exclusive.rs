//! One run at a time in a checkout.

use std::fs::{File, TryLockError};
use std::path::Path;
use std::time::SystemTime;

use keelwright_providers::Hold;

use super::disk::failed;
use crate::{Error, Refusal, Result};

/// Keeps other processes of this checkout out until it is dropped, or its process dies.
pub(crate) struct CheckoutLock(File);

impl CheckoutLock {
    pub(super) fn take(path: &Path) -> Result<Self> {
        let opened = (File::options().read(true).append(true).create(true)).open(path);
        let file = opened.map_err(failed("write", path))?;
        match file.try_lock() {
            Ok(()) => {
                file.set_len(0).map_err(failed("write", path))?;
                Ok(Self(file))
            }
            Err(TryLockError::WouldBlock) => Err(match serde_json::from_reader(file) {
                Ok(hold) => held_by(&hold, "wait until that run, in this same folder, has ended"),
                Err(_) => Refusal::FolderBusy.into(),
            }),
            Err(TryLockError::Error(error)) => Err(failed("write", path)(error)),
        }
    }

    /// Lets a run that is refused say by whom. It is refused all the same if this fails.
    pub(crate) fn sign(&self, hold: &Hold) {
        serde_json::to_writer(&self.0, hold).ok();
    }
}

pub(crate) fn held_by(hold: &Hold, fix: &'static str) -> Error {
    let age = humantime::format_duration(hold.age(SystemTime::now())).to_string();
    let holder = hold.holder.clone();
    Refusal::Held { holder, age, fix }.into()
}
