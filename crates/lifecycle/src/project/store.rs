//! Where a cluster's lock and secrets are kept, and how.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use keelwright_model::{Cluster, Problems, Source};
use keelwright_netplan::Lock;
use keelwright_pki::{Recipients, Secret, Secrets, is_encrypted};

use super::CheckoutLock;
use super::disk::{self, Visibility, failed};
use crate::{Error, Refusal, Result};

pub(super) const WORK_FOLDER: &str = ".keelwright";
const REHEARSAL_FOLDER: &str = "rehearsal";
/// A comment, so that every release reads the secrets file.
const MADE_FOR: &str = "# Made for the cluster ";

#[derive(Debug, Clone)]
pub(crate) struct Store {
    pub(super) cluster_file: PathBuf,
    pub(super) age_identity: Option<super::AgeIdentity>,
    rehearsal: bool,
}

impl Store {
    pub(super) fn beside(cluster_file: &Path) -> Self {
        Self {
            cluster_file: cluster_file.to_owned(),
            age_identity: None,
            rehearsal: false,
        }
    }

    pub(super) fn rehearsal(&self) -> Self {
        Self {
            rehearsal: true,
            ..self.clone()
        }
    }

    /// The real store behind a rehearsal's.
    pub(super) fn rehearsed(&self) -> Option<Self> {
        self.rehearsal.then(|| Self {
            rehearsal: false,
            ..self.clone()
        })
    }

    pub(super) fn folder(&self) -> &Path {
        disk::folder_of(&self.cluster_file)
    }

    pub(super) fn rehearsal_folder(&self) -> PathBuf {
        self.work_path().join(REHEARSAL_FOLDER)
    }

    pub(super) fn work_folder(&self) -> Result<PathBuf> {
        disk::make_ignored_folder(&self.folder().join(WORK_FOLDER))?;
        let folder = self.work_path();
        fs::create_dir_all(&folder).map_err(failed("write", &folder))?;
        Ok(folder)
    }

    fn work_path(&self) -> PathBuf {
        self.folder()
            .join(WORK_FOLDER)
            .join(self.cluster_file.file_stem().unwrap_or_default())
    }

    fn path(&self, ending: &str) -> PathBuf {
        let mut name = self.cluster_file.file_stem().unwrap_or_default().to_owned();
        name.push(ending);
        if self.rehearsal {
            self.rehearsal_folder().join(name)
        } else {
            self.cluster_file.with_file_name(name)
        }
    }

    /// Where snapshots are saved that nobody has named a file for. Git ignores it.
    pub(crate) fn snapshot_folder(&self) -> Result<PathBuf> {
        let work = self.work_folder()?;
        Ok(if self.rehearsal {
            self.rehearsal_folder()
        } else {
            work
        }
        .join("snapshots"))
    }

    pub(crate) fn lock_path(&self) -> PathBuf {
        self.path(".lock")
    }

    /// A rehearsal has the real cluster's.
    pub(super) fn adopted_path(&self) -> PathBuf {
        self.rehearsed()
            .as_ref()
            .unwrap_or(self)
            .path(".adopted.yaml")
    }

    pub(crate) fn load_lock(&self) -> Result<Option<Lock>> {
        let bytes = self.lock_bytes()?;
        bytes.map(|bytes| self.parse_lock(&bytes)).transpose()
    }

    pub(super) fn lock_bytes(&self) -> Result<Option<Vec<u8>>> {
        disk::read_if_present(&self.lock_path())
    }

    pub(super) fn parse_lock(&self, bytes: &[u8]) -> Result<Lock> {
        let path = self.lock_path();
        Lock::from_json(decoded(&path, bytes)?.text()).map_err(stored(&path))
    }

    /// Touches the file only when its meaning changes.
    pub(crate) fn save_lock(&self, lock: &Lock) -> Result<()> {
        if self
            .load_lock()?
            .is_some_and(|stored| stored.stands_for(lock))
        {
            return Ok(());
        }
        self.write_lock(lock)
    }

    /// For a caller that knows the file to be out of date.
    pub(crate) fn write_lock(&self, lock: &Lock) -> Result<()> {
        let path = self.lock_path();
        self.make_room()?;
        disk::replace_durably(
            &path,
            lock.to_json().map_err(stored(&path))?.as_bytes(),
            Visibility::Anyone,
        )
    }

    /// A rehearsal's secrets guard nothing, and are never encrypted: it needs no identity.
    pub(super) fn secrets_path(&self, recipients: &[String]) -> PathBuf {
        if recipients.is_empty() || self.rehearsal {
            self.plain_path()
        } else {
            self.encrypted_path()
        }
    }

    fn plain_path(&self) -> PathBuf {
        self.path(".secrets.yaml")
    }

    fn encrypted_path(&self) -> PathBuf {
        self.path(".secrets.yaml.age")
    }

    pub(crate) fn has_secrets(&self) -> bool {
        disk::is_present(&self.plain_path()) || disk::is_present(&self.encrypted_path())
    }

    /// A line that is lost from the cluster file must not put secrets or backups in the clear.
    pub(super) fn refuse_to_decrypt(&self, recipients: &[String]) -> Result<()> {
        let (plain, encrypted) = (self.plain_path(), self.encrypted_path());
        if recipients.is_empty() && encrypted.exists() {
            return Err(Refusal::NoRecipients { plain, encrypted }.into());
        }
        Ok(())
    }

    /// All that a new cluster must not inherit, as far as it is there.
    pub(super) fn files(&self) -> Vec<PathBuf> {
        let files = [self.lock_path(), self.plain_path(), self.encrypted_path()];
        let rehearsal = self.rehearsal_folder().exists().then(|| self.work_path());
        files
            .into_iter()
            .filter(|file| disk::is_present(file))
            .chain(rehearsal)
            .collect()
    }

    /// The name of the cluster that the secrets were made for, if they say.
    pub(super) fn secrets_owner(&self) -> Result<Option<String>> {
        for path in [self.plain_path(), self.encrypted_path()] {
            if let Some(bytes) = disk::read_if_present(&path)? {
                let plain = self.decrypted(&path, bytes)?;
                let source = decoded(&path, &plain)?;
                let owner = source
                    .text()
                    .lines()
                    .find_map(|line| line.strip_prefix(MADE_FOR));
                return Ok(owner.map(|name| name.trim().to_owned()));
            }
        }
        Ok(None)
    }

    pub(crate) fn load_secrets(&self) -> Result<Option<Secrets>> {
        match (
            self.read_secrets(&self.plain_path())?,
            self.read_secrets(&self.encrypted_path())?,
        ) {
            (Some(plain), Some(encrypted)) if plain.fingerprint() != encrypted.fingerprint() => {
                let (plain, encrypted) = (self.plain_path(), self.encrypted_path());
                Err(Refusal::TwoSecrets { plain, encrypted }.into())
            }
            (plain, encrypted) => Ok(plain
                .into_iter()
                .chain(encrypted)
                .max_by_key(Secrets::revision)),
        }
    }

    fn read_secrets(&self, path: &Path) -> Result<Option<Secrets>> {
        let Some(bytes) = disk::read_if_present(path)? else {
            return Ok(None);
        };
        if !is_encrypted(&bytes) {
            disk::make_private(path);
        }
        let markers = [b"<<<<<<<", b"|||||||", b"=======", b">>>>>>>"];
        let is_marker = |line: &[u8]| markers.iter().any(|marker| line.starts_with(*marker));
        if let Some(index) = bytes.split(|byte| *byte == b'\n').position(is_marker) {
            let (path, line) = (path.to_owned(), index + 1);
            return Err(Refusal::SecretsConflict { path, line }.into());
        }
        let source = decoded(path, &self.decrypted(path, bytes)?)?;
        Secrets::from_yaml(source.text().as_bytes())
            .map(Some)
            .map_err(stored(path))
    }

    /// Writes the secrets in the form that the cluster file asks for. Encrypting removes the plain file.
    pub(super) fn save_secrets(&self, secrets: &Secrets, cluster: &Cluster) -> Result<()> {
        let recipients = cluster.recipients();
        self.refuse_to_decrypt(recipients)?;
        let on_disk = self.load_secrets()?;
        let owner = match on_disk {
            Some(_) => self.secrets_owner()?,
            None => Some(cluster.name().to_owned()),
        };
        let revision = on_disk.as_ref().map(Secrets::revision);
        if revision > Some(secrets.revision())
            || on_disk.is_some_and(|on_disk| on_disk.fingerprint() != secrets.fingerprint())
        {
            return Err(Refusal::Overtaken {
                what: "secrets file",
            }
            .into());
        }
        self.make_room()?;
        let label = owner.map_or_else(String::new, |name| format!("{MADE_FOR}{name}\n"));
        let yaml = Secret::from([secrets.to_yaml()?.expose(), &label].concat());
        let (plain, encrypted) = (self.plain_path(), self.encrypted_path());
        if self.secrets_path(recipients) == plain {
            return match revision {
                None => disk::create_durably(&plain, yaml.expose().as_bytes(), Visibility::Owner),
                Some(revision) if revision == secrets.revision() => Ok(()),
                Some(_) => {
                    disk::replace_durably(&plain, yaml.expose().as_bytes(), Visibility::Owner)
                }
            };
        }
        match fs::read_link(&plain) {
            Ok(target) if !encrypted.exists() => {
                self.save_beside(&target, secrets, yaml.expose(), recipients)?;
            }
            _ => self.save_encrypted(&encrypted, yaml.expose(), recipients)?,
        }
        // The plain file may be the only form that this operator can read, until the other is proven.
        if plain.exists() && self.read_secrets(&encrypted)?.is_some() {
            disk::remove(&plain)?;
        }
        Ok(())
    }

    /// Secrets that are linked to are encrypted where they lie, and linked to again.
    fn save_beside(
        &self,
        target: &Path,
        secrets: &Secrets,
        yaml: &str,
        recipients: &[String],
    ) -> Result<()> {
        let (link, mut target) = (self.encrypted_path(), target.as_os_str().to_owned());
        target.push(".age");
        let encrypted = disk::folder_of(&link).join(&target);
        let found = self.read_secrets(&encrypted)?;
        if found.is_some_and(|found| found.fingerprint() != secrets.fingerprint()) {
            let plain = self.plain_path();
            return Err(Refusal::TwoSecrets { plain, encrypted }.into());
        }
        self.save_encrypted(&encrypted, yaml, recipients)?;
        std::os::unix::fs::symlink(target, &link).map_err(failed("write", &link))
    }

    /// An age file does not say whom it is for, so a comment inside it does.
    fn save_encrypted(&self, path: &Path, yaml: &str, recipients: &[String]) -> Result<()> {
        let keys = Vec::from_iter(recipients.iter().map(|it| it.trim()));
        let plain = format!("# Encrypted to {}\n{yaml}", keys.join(" "));
        let current = disk::read_if_present(path)?
            .filter(|bytes| is_encrypted(bytes))
            .map(|bytes| self.decrypted(path, bytes))
            .transpose()?;
        if current.as_deref() == Some(plain.as_bytes()) {
            return Ok(());
        }
        let encrypted = Recipients::parse(recipients)?.encrypt_armored(plain.as_bytes())?;
        if self.age_identity.is_some() || self.has_secrets() {
            // Secrets that the operator could not open again would be as good as lost.
            self.decrypted(path, encrypted.clone())?;
        }
        disk::replace_durably(path, &encrypted, Visibility::Owner)
    }

    /// The bytes of the file at `path`, decrypted if they are an age file.
    pub(crate) fn decrypted(&self, path: &Path, bytes: Vec<u8>) -> Result<Vec<u8>> {
        if !is_encrypted(&bytes) {
            return Ok(bytes);
        }
        let Some(identity) = &self.age_identity else {
            return Err(Refusal::NoAgeIdentity {
                path: path.to_owned(),
            }
            .into());
        };
        identity.parsed()?.decrypt(&bytes).map_err(stored(path))
    }

    pub(super) fn exposed_secrets(&self) -> Option<PathBuf> {
        let path = disk::followed(&self.plain_path()).ok()?;
        let mut git = Command::new("git");
        git.current_dir(disk::folder_of(&path))
            .args(["check-ignore", "--quiet", "--"])
            .arg(path.file_name()?);
        git.stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        // 1 is "not ignored"; outside a repository git exits with 128.
        (path.exists() && git.status().ok()?.code() == Some(1)).then_some(path)
    }

    pub(crate) fn exclusive(&self) -> Result<CheckoutLock> {
        CheckoutLock::take(&self.work_folder()?.join(if self.rehearsal {
            "rehearsal.running"
        } else {
            "running"
        }))
    }

    fn make_room(&self) -> Result<()> {
        if self.rehearsal {
            self.work_folder().map(drop)
        } else {
            Ok(())
        }
    }
}

fn decoded(path: &Path, bytes: &[u8]) -> Result<Source> {
    match Source::plain(bytes) {
        (source, None) => Ok(source),
        (_, Some(problem)) => Err(stored(path)(Problems(vec![problem]))),
    }
}

pub(crate) fn stored<E: std::error::Error + Send + Sync + 'static>(
    path: &Path,
) -> impl Fn(E) -> Error + '_ {
    move |cause| Error::Stored {
        path: path.to_owned(),
        cause: cause.into(),
    }
}
