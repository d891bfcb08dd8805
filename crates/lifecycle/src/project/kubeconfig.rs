//! Kubeconfigs that are signed here, and adding one to the operator's own.

use std::path::Path;
use std::time::{Duration, SystemTime};

use keelwright_model::Source;
use keelwright_netplan::Lock;
use keelwright_pki::{CertifiedKey, Secrets};
use keelwright_render::Endpoints;
use serde_json::Value;

use super::disk::{self, Visibility};
use super::{Project, stored};
use crate::{Error, Refusal, Result};
use base64::prelude::*;

pub(super) const YEAR: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// Whom a kubeconfig is for, and for how long. By default: the administrator, for a year.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Grant {
    /// A user's name, and perhaps a group. They may do only what RBAC gives them.
    pub user: Option<(String, Option<String>)>,
    /// At most a year.
    pub lifetime: Option<Duration>,
}

impl Project {
    /// An administrator's kubeconfig, signed here and valid for a year. Writes nothing.
    ///
    /// # Errors
    /// If the cluster has no secrets or no endpoint yet.
    pub fn kubeconfig(&self) -> Result<String> {
        match keelwright_render::openshift::kubeconfig(self.cluster(), self.attachments()) {
            Some(installers) => Ok(String::from_utf8_lossy(installers).into_owned()),
            None => self.kubeconfig_for(&Grant::default()),
        }
    }

    /// A kubeconfig for a lesser or shorter credential. Writes nothing.
    ///
    /// # Errors
    /// As [`kubeconfig`](Self::kubeconfig), and on OpenShift, whose installer keeps the authority.
    pub fn kubeconfig_for(&self, grant: &Grant) -> Result<String> {
        if self.cluster().installation().is_some() {
            let cause = "only the installer's can be had; use `oc login` for any other";
            return Err(Error::unexpected("a kubeconfig for OpenShift", cause));
        }
        let lifetime = grant.lifetime.unwrap_or(YEAR);
        if lifetime.as_secs() == 0 || lifetime > YEAR {
            return Err(Error::unexpected(
                "a credential's lifetime",
                "it must be from 1s to 365d",
            ));
        }
        let not_yet = |what| Error::from(Refusal::NotBuilt { what });
        let stored = self.stored_lock()?;
        if stored.is_none() && !self.store.has_secrets() {
            return Err(not_yet("secrets"));
        }
        let mut lock = self.planned(stored)?;
        if lock.secrets_fingerprint.is_none() && !self.store.has_secrets() {
            return Err(not_yet("secrets"));
        }
        let secrets = self.secrets_for(&mut lock)?;
        let endpoints = Endpoints::of(self.cluster(), &lock)?;
        if endpoints.operator_is_provisional {
            return Err(not_yet("public endpoint"));
        }
        let user = (grant.user.as_ref()).map(|(name, group)| (name.as_str(), group.as_deref()));
        let credential = match user {
            Some(_) => secrets.issue_kubernetes_client(user, SystemTime::now(), lifetime)?,
            None => administrator(&lock, &secrets, lifetime)?,
        };
        Ok(keelwright_render::kubeconfig_of(
            self.checked.inputs(&lock, &secrets),
            &endpoints.operator_url(),
            user.map(|(name, _)| name),
            &credential,
        )?)
    }

    /// Adds such a kubeconfig to `file`, in place of an earlier one, and returns its context's name.
    /// That becomes the current context only if there is none.
    ///
    /// # Errors
    /// As [`kubeconfig_for`](Self::kubeconfig_for), and if the file is no kubeconfig or has another
    /// cluster under this one's name. It is then left as it is.
    pub fn merge_kubeconfig(&self, grant: &Grant, file: &Path) -> Result<String> {
        let refuse = |cause: String| Error::unexpected(file.display().to_string(), cause);
        // The reader's own words could quote a key.
        let read = |bytes: &[u8]| {
            Source::new(bytes)
                .value()
                .map_err(|_| refuse("it is not valid YAML".to_owned()))
        };
        let ours = read(self.kubeconfig_for(grant)?.as_bytes())?;
        let theirs = read(&disk::read_if_present(file)?.unwrap_or_default())?;
        let secrets = self.store.load_secrets()?;
        let authorities = secrets
            .iter()
            .flat_map(Secrets::generations)
            .filter_map(|it| it.kubernetes_ca().ok());
        let authorities = Vec::from_iter(authorities.map(|it| it.pem().trim_end()));
        let text = serde_saphyr::to_string(&merged(theirs, &ours, &authorities).map_err(refuse)?)
            .map_err(stored(file))?;
        disk::replace_durably(file, text.as_bytes(), Visibility::Owner)?;
        Ok(ours["current-context"]
            .as_str()
            .unwrap_or_default()
            .to_owned())
    }
}

/// One whose rights can be taken away. Until `apply` has bound that group, only `system:masters` has any.
pub(super) fn administrator(
    lock: &Lock,
    secrets: &Secrets,
    lifetime: Duration,
) -> Result<CertifiedKey> {
    let group = secrets.admin_group();
    let user = lock
        .admins_bound
        .then_some(("keelwright:admin", Some(group.as_str())));
    Ok(secrets.issue_kubernetes_client(user, SystemTime::now(), lifetime)?)
}

/// `authorities` are all that our cluster has ever had.
fn merged(mut theirs: Value, ours: &Value, authorities: &[&str]) -> Result<Value, String> {
    if theirs.is_null() {
        return Ok(ours.clone());
    }
    if theirs["kind"] != "Config" {
        return Err("it is not a kubeconfig".to_owned());
    }
    for list in ["clusters", "users", "contexts"] {
        let mut entries = theirs[list].as_array().cloned().unwrap_or_default();
        for entry in ours[list].as_array().into_iter().flatten() {
            let is_ours = |it: &Value| {
                let data = it["cluster"]["certificate-authority-data"]
                    .as_str()
                    .unwrap_or_default();
                let text = String::from_utf8(BASE64_STANDARD.decode(data).unwrap_or_default())
                    .unwrap_or_default();
                authorities.iter().any(|it| text.contains(it))
            };
            match entries.iter_mut().find(|it| it["name"] == entry["name"]) {
                None => entries.push(entry.clone()),
                Some(old) if list == "clusters" && !is_ours(old) => {
                    return Err(format!(
                        "its cluster {} has another authority\n  fix: rename or delete that entry",
                        entry["name"]
                    ));
                }
                // It may hold the namespace that the operator has chosen.
                Some(old)
                    if list == "contexts"
                        && old["context"]["cluster"] == entry["context"]["cluster"] =>
                {
                    old["context"]["user"] = entry["context"]["user"].clone();
                }
                Some(old) if list == "contexts" => {
                    return Err(format!(
                        "its context {} is for another cluster\n  fix: rename or delete that entry",
                        old["name"]
                    ));
                }
                Some(old) => *old = entry.clone(),
            }
        }
        theirs[list] = entries.into();
    }
    if theirs["current-context"].as_str().is_none_or(str::is_empty) {
        theirs["current-context"] = ours["current-context"].clone();
    }
    Ok(theirs)
}
