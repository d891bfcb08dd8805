//! Which secrets belong to a project.

use std::time::SystemTime;

use keelwright_netplan::Lock;
use keelwright_pki::Secrets;

use super::Project;
use crate::{Refusal, Result};

impl Project {
    /// The cluster's secrets. New ones are made only for a lock that has never known any.
    pub(crate) fn secrets_for(&self, lock: &mut Lock) -> Result<Secrets> {
        self.store.refuse_to_decrypt(self.cluster().recipients())?;
        let profile = keelwright_render::profile(self.cluster());
        let secrets = match (self.store.load_secrets()?, &lock.secrets_fingerprint) {
            (Some(secrets), Some(known)) if secrets.fingerprint() != *known => {
                return Err(Refusal::WrongSecrets.into());
            }
            (Some(secrets), Some(_)) => secrets,
            (Some(secrets), None) => {
                self.refuse_foreign_secrets()?;
                secrets
            }
            (None, Some(_)) => {
                let path = self.store.secrets_path(self.cluster().recipients());
                return Err(Refusal::SecretsMissing { path }.into());
            }
            (None, None) if lock.is_adopting() => return Err(Refusal::AdoptionUnfinished.into()),
            (None, None) => Secrets::generate(profile, SystemTime::now())?,
        };
        if secrets.profile() != profile {
            let (built, named) = (secrets.profile().to_string(), profile.to_string());
            return Err(Refusal::OtherDistribution { built, named }.into());
        }
        if secrets.revision() < lock.secrets_revision {
            return Err(Refusal::OutdatedSecrets.into());
        }
        (lock.secrets_fingerprint, lock.secrets_revision) =
            (Some(secrets.fingerprint()), secrets.revision());
        Ok(secrets)
    }

    /// A lock must never vouch for secrets that were not saved, and secrets with no lock look like
    /// a lost lock. So new secrets are written between a lock that does not know them and one that does.
    pub(crate) fn save(&self, secrets: &Secrets, lock: &Lock) -> Result<()> {
        if let Some(settings) = &self.unsaved {
            self.store.save_adopted(settings)?;
        }
        if !self.store.has_secrets() {
            let mut without_secrets = lock.clone();
            without_secrets.secrets_fingerprint = None;
            self.store.save_lock(&without_secrets)?;
        }
        self.store.save_secrets(secrets, self.cluster())?;
        self.store.save_lock(lock)
    }
}
