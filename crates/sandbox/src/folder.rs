//! The sandbox's folder, and which process serves it.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::Error;

const LOCK: &str = "lock";

#[derive(Clone, Debug)]
pub(crate) struct Folder(PathBuf);

impl Folder {
    pub(crate) fn create(path: &Path) -> Result<Self, Error> {
        // Its clusters hold the secret values that they are given.
        fs::create_dir_all(path)
            .and_then(|()| fs::set_permissions(path, fs::Permissions::from_mode(0o700)))
            .and_then(|()| std::path::absolute(path))
            .map(Self)
            .map_err(Error::at(path))
    }

    pub(crate) fn in_use(&self) -> Error {
        Error::InUse(self.0.clone())
    }

    pub(crate) fn accounts(&self) -> PathBuf {
        self.0.join("accounts.json")
    }

    pub(crate) fn changes(&self) -> PathBuf {
        self.0.join("accounts.jsonl")
    }

    pub(crate) fn address(&self) -> PathBuf {
        self.0.join("address.json")
    }

    pub(crate) fn ca(&self) -> PathBuf {
        self.0.join("ca.pem")
    }

    pub(crate) fn checksums(&self) -> PathBuf {
        self.0.join("checksums")
    }

    pub(crate) fn identity(&self) -> PathBuf {
        self.0.join("id_ed25519")
    }

    pub(crate) fn known_hosts(&self) -> PathBuf {
        self.0.join("known_hosts")
    }

    pub(crate) fn machines(&self) -> PathBuf {
        self.0.join("machines")
    }

    pub(crate) fn requests(&self) -> PathBuf {
        self.0.join("requests.jsonl")
    }

    /// The right to serve the folder, which ends with the file or the process; `None` if it is taken.
    pub(crate) fn claim(&self) -> Result<Option<File>, Error> {
        let path = self.0.join(LOCK);
        let file = File::create(&path).map_err(Error::at(&path))?;
        match file.try_lock() {
            Ok(()) => Ok(Some(file)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(Error::at(&path)(error)),
        }
    }

    /// Deletes what the sandbox has stored, and nothing else that may lie in the folder.
    pub(crate) fn clear(&self) -> Result<(), Error> {
        let _claim = self.claim()?.ok_or_else(|| self.in_use())?;
        let files = [
            self.accounts(),
            self.address(),
            self.ca(),
            self.changes(),
            self.checksums(),
            self.identity(),
            self.known_hosts(),
            self.requests(),
        ];
        let removals = files.into_iter().map(|path| (fs::remove_file(&path), path));
        for (result, path) in
            removals.chain([(fs::remove_dir_all(self.machines()), self.machines())])
        {
            match result {
                Err(error) if error.kind() != io::ErrorKind::NotFound => {
                    return Err(Error::at(&path)(error));
                }
                _ => {}
            }
        }
        Ok(())
    }
}
