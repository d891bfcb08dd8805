//! etcd snapshots: fetched, verified and kept.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use keelwright_pki::Recipients;
use sha2::{Digest, Sha256};

use super::Session;
use crate::distribution::Assembly;
use crate::project::disk::{self, Readers};
use crate::run::{self, Api};
use crate::{Error, Project, Result};

/// An etcd snapshot whose checksum holds.
#[derive(Clone)]
pub struct Backup(Arc<[u8]>);

impl fmt::Debug for Backup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Backup({} bytes)", self.0.len())
    }
}

impl Backup {
    /// Reads a backup, with the project's age identity if it is encrypted.
    ///
    /// # Errors
    /// If it cannot be read or decrypted, or is not a whole snapshot.
    pub fn read(project: &Project, path: &Path) -> Result<Self> {
        let bytes = std::fs::read(path).map_err(disk::failed("read", path))?;
        Self::verified(project.store().decrypted(path, bytes)?).map_err(|cause| Error::Stored {
            path: path.to_owned(),
            cause: cause.into(),
        })
    }

    /// Writes a new private file, encrypted if the project's secrets are, and returns its size.
    ///
    /// # Errors
    /// If the file exists or cannot be written.
    pub fn write(&self, project: &Project, path: &Path) -> Result<usize> {
        let encrypted = match project.cluster().recipients() {
            [] => None,
            recipients => Some(Recipients::parse(recipients)?.encrypt(&self.0)?),
        };
        let bytes = encrypted.as_deref().unwrap_or(&self.0);
        disk::create_durably(path, bytes, Readers::Owner).map(|()| bytes.len())
    }

    /// etcd sends its database, in whole sectors, and then the database's SHA-256.
    fn verified(snapshot: Vec<u8>) -> Result<Self, &'static str> {
        match snapshot.split_last_chunk::<32>() {
            Some((database, checksum)) if !database.is_empty() && database.len() % 512 == 0 => {
                if Sha256::digest(database).as_slice() == checksum {
                    Ok(Self(snapshot.into()))
                } else {
                    Err("the snapshot is damaged: its checksum does not match")
                }
            }
            _ => Err("this is not a whole etcd snapshot"),
        }
    }

    pub(super) fn into_snapshot(self) -> run::Snapshot {
        run::Snapshot(self.0)
    }
}

impl Session {
    /// Fetches a snapshot of etcd from a healthy control plane.
    ///
    /// # Errors
    /// If none answers, or the distribution manages its own etcd.
    pub async fn backup(&self) -> Result<Backup> {
        let Assembly::ByNode(control) = self.distribution.assembly() else {
            return Err(run::self_managed(&self.cx, "backed up"));
        };
        self.locate().await?;
        let api = Api::find(&self.cx, None).await?;
        let snapshot = control.snapshot(&self.cx, api.server()).await?;
        Backup::verified(snapshot)
            .map_err(|cause| Error::unexpected(api.server().name.clone(), cause))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn snapshot() -> Vec<u8> {
        let database = vec![7; 1024];
        [database.as_slice(), &Sha256::digest(&database)].concat()
    }

    #[test]
    fn only_a_whole_snapshot_is_a_backup() {
        assert!(Backup::verified(snapshot()).is_ok());
        let mut flipped = snapshot();
        flipped[3] ^= 1;
        assert!(Backup::verified(flipped).unwrap_err().contains("checksum"));
        assert!(Backup::verified(snapshot()[..600].to_vec()).is_err());
        assert!(Backup::verified(Sha256::digest([]).to_vec()).is_err());
    }
}
