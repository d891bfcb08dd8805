//! The operator's age identity.

use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, OnceLock};

use keelwright_model::limits::FILE_BYTES;
use keelwright_pki::{Identities, Secret};

use super::{disk, stored};
use crate::Result;

/// It is read when first needed and then kept, since a pipe can be read only once.
#[derive(Debug, Clone)]
pub(crate) struct AgeIdentity {
    /// Its file, or what to call it.
    origin: PathBuf,
    text: Arc<OnceLock<Secret>>,
}

impl AgeIdentity {
    pub(super) fn in_file(origin: PathBuf) -> Self {
        Self {
            origin,
            text: Arc::default(),
        }
    }

    pub(super) fn of(text: String) -> Self {
        Self {
            origin: "the age key".into(),
            text: Arc::new(Secret::from(text).into()),
        }
    }

    fn text(&self) -> Result<&Secret> {
        if let Some(text) = self.text.get() {
            return Ok(text);
        }
        let bytes = disk::read_bounded(&self.origin, FILE_BYTES)?;
        Ok(self
            .text
            .get_or_init(|| String::from_utf8_lossy(&bytes).into_owned().into()))
    }

    /// `sops` takes an SSH key only from a file, and fails on one among its age keys.
    pub(super) fn pass_to_sops(&self, sops: &mut Command) -> Result<()> {
        let text = self.text()?.expose();
        if !Identities::is_ssh_key(text.as_bytes()) {
            sops.env("SOPS_AGE_KEY", text);
            return Ok(());
        }
        sops.env_remove("SOPS_AGE_KEY")
            .env_remove("SOPS_AGE_KEY_FILE");
        if self.origin.is_file() {
            sops.env("SOPS_AGE_SSH_PRIVATE_KEY_FILE", &self.origin);
        }
        Ok(())
    }

    pub(super) fn parsed(&self) -> Result<Identities> {
        Identities::parse(self.text()?.expose().as_bytes()).map_err(stored(&self.origin))
    }
}
