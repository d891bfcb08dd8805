//! etcd snapshots: verified, and kept in files.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use keelwright_pki::Recipients;
use sha2::{Digest, Sha256};

use super::disk::{self, Visibility};
use crate::{Error, Project, Result};

/// From the description of the ConfigMap `kube-root-ca.crt`.
const PUBLISHED_AUTHORITY: &str =
    "Contains a CA bundle that can be used to verify the kube-apiserver";
const PEM_LINE: usize = 64;

/// A certificate's last full line lies in its signature, which no other certificate shares.
pub(crate) fn signature(pem: &str) -> Option<&str> {
    pem.lines().rfind(|line| line.len() == PEM_LINE)
}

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
        Self::open(
            project,
            path,
            std::fs::read(path).map_err(disk::failed("read", path))?,
        )
    }

    /// `path` says where the bytes came from.
    pub(crate) fn open(project: &Project, path: &Path, bytes: Vec<u8>) -> Result<Self> {
        Self::verified(project.store().decrypted(path, bytes)?).map_err(|cause| Error::Stored {
            path: path.to_owned(),
            cause: cause.into(),
        })
    }

    /// A file name for a backup that is taken now.
    pub fn file_name(project: &Project) -> String {
        let time = humantime::format_rfc3339_seconds(std::time::SystemTime::now())
            .to_string()
            .replace([':', '-'], "");
        let suffix = if project.cluster().recipients().is_empty() {
            ""
        } else {
            ".age"
        };
        format!("{}-{time}.snapshot{suffix}", project.cluster().name())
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
        disk::create_durably(path, bytes, Visibility::Owner).map(|()| bytes.len())
    }

    /// etcd sends its database, in whole sectors, and then the database's SHA-256.
    pub(crate) fn verified(snapshot: Vec<u8>) -> Result<Self, &'static str> {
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

    /// Whether it shows another authority than ours. Kubernetes publishes its authority in a
    /// ConfigMap, which etcd stores as it is. A cluster that encrypts ConfigMaps shows none.
    pub(crate) fn is_foreign_to(&self, authority_pem: &str) -> bool {
        signature(authority_pem).is_some_and(|line| !self.holds(line))
            && self.holds(PUBLISHED_AUTHORITY)
    }

    pub(crate) fn holds(&self, text: &str) -> bool {
        self.0
            .windows(text.len())
            .any(|window| window == text.as_bytes())
    }

    pub(crate) fn snapshot(&self) -> &[u8] {
        &self.0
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
    fn a_backup_is_foreign_only_if_it_shows_another_authority() {
        let pem = |signature: &str| format!("{}\n{}\nAA==\n", "M".repeat(64), signature.repeat(64));
        let backup = |text: String| Backup(text.into_bytes().into());
        let ours = pem("a");
        assert!(backup(pem("b") + PUBLISHED_AUTHORITY).is_foreign_to(&ours));
        assert!(!backup(pem("a") + PUBLISHED_AUTHORITY).is_foreign_to(&ours));
        assert!(!backup(pem("b")).is_foreign_to(&ours));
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
