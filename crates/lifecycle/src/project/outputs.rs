//! What a project yields offline: its files.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use keelwright_netplan::Lock;
use keelwright_pki::{Profile, Secrets};
use keelwright_render::{Inputs, Operator};
use serde::Serialize;

use super::kubeconfig::{YEAR, administrator};
use super::{Project, disk, output_folder};
use crate::{Error, Result};

/// A file that [`Project::render`] wrote.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Rendered {
    /// Its path below the output folder.
    pub path: PathBuf,
    /// Whether it holds a key or token. Only its owner can read it then.
    pub secret: bool,
    /// Whether it lacks something that the cloud has yet to assign.
    pub provisional: bool,
}

impl Project {
    /// Writes every file of the cluster into `folder`, and removes those that it wrote there before
    /// and that the cluster no longer has. Makes the lock and the secrets if absent.
    ///
    /// # Errors
    /// If a file cannot be rendered or written, or the secrets are not the lock's.
    pub fn render(&self, folder: &Path) -> Result<Vec<Rendered>> {
        let _exclusive = self.store.exclusive()?;
        let mut lock = Lock::clone(&self.plan_for_writing()?.lock);
        let secrets = self.secrets_for(&mut lock)?;
        self.resolve(&mut lock);

        let now = SystemTime::now();
        let kubernetes_admin = (secrets.profile() != Profile::SshOnly)
            .then(|| administrator(&lock, &secrets, YEAR))
            .transpose()?;
        let talos_admin = (secrets.profile() == Profile::Talos)
            .then(|| secrets.issue_talos_admin(now))
            .transpose()?;
        let absolute = std::path::absolute(folder).map_err(disk::failed("write", folder))?;
        let directory = absolute.to_string_lossy();
        let mut operator = Operator::new(&directory);
        (operator.kubernetes_admin, operator.talos_admin) =
            (kubernetes_admin.as_ref(), talos_admin.as_ref());

        // Everything is rendered first, so that a refusal leaves nothing behind.
        let files: Vec<_> = keelwright_render::files(self.inputs(&lock, &secrets), operator)
            .collect::<Result<_, _>>()
            .map_err(|error| self.render_error(error))?;
        if !self.awaits_installer() {
            self.save(&secrets, &lock)?;
        }
        output_folder::write(folder, self.cluster().name(), &files)?;
        let written = files.into_iter().map(|file| Rendered {
            path: file.path.into(),
            secret: file.secret,
            provisional: file.provisional,
        });
        Ok(written.collect())
    }

    pub(crate) fn inputs<'a>(&'a self, lock: &'a Lock, secrets: &'a Secrets) -> Inputs<'a> {
        let mut inputs = self.checked.inputs(lock, secrets);
        inputs.secret_values = self.secret_values();
        inputs
    }

    pub(crate) fn resolve(&self, lock: &mut Lock) {
        keelwright_render::resolve(self.cluster(), lock);
    }

    /// A refusal that is about a key of the cluster file is shown at that key.
    pub(crate) fn render_error(&self, error: keelwright_render::Error) -> Error {
        match error {
            keelwright_render::Error::Refused(problem) => self.invalid(vec![problem]),
            keelwright_render::Error::MissingSecret(_) => {
                self.invalid(self.read_secret_values().problems.clone())
            }
            error => error.into(),
        }
    }
}
