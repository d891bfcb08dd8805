//! New secrets, and credentials that are signed with them.

use std::time::{Duration, SystemTime};

use super::{Material, Profile, Secrets, Stored};
use crate::certificate::ADMIN_LIFETIME;
use crate::ssh::SshSeed;
use crate::{CertifiedKey, Error, K3sSecrets, KubeadmSecrets, TalosSecrets};

impl Secrets {
    /// Makes what the distribution needs, valid from `now`.
    pub fn generate(profile: Profile, now: SystemTime) -> Result<Self, Error> {
        Self::with(match profile {
            Profile::K3s => Material::K3s(K3sSecrets::generate(now)?.into()),
            Profile::Kubeadm => Material::Kubeadm(KubeadmSecrets::generate(now)?.into()),
            Profile::Talos => Material::Talos(TalosSecrets::generate(now)?.into()),
            Profile::SshOnly => Material::SshOnly,
        })
    }

    /// Takes over the secrets of a running Talos cluster from its talosctl or talhelper bundle.
    pub fn from_talos_bundle(yaml: &[u8]) -> Result<Self, Error> {
        Self::with(Material::Talos(TalosSecrets::from_bundle(yaml)?.into()))
    }

    pub(super) fn with(distribution: Material) -> Result<Self, Error> {
        Ok(Self(Stored {
            version: 1,
            ssh_seed: SshSeed::generate()?,
            distribution,
            token_seed: None,
            encryption_seed: None,
            rotation: None,
            former: Vec::new(),
        }))
    }

    /// Signs a Kubernetes credential in the group `system:masters`, valid for a year.
    pub fn issue_kubernetes_admin(&self, now: SystemTime) -> Result<CertifiedKey, Error> {
        self.issue_kubernetes_client(None, now, ADMIN_LIFETIME)
    }

    /// Signs a Kubernetes credential for a user and perhaps a group, or else for the administrator.
    pub fn issue_kubernetes_client(
        &self,
        user: Option<(&str, Option<&str>)>,
        now: SystemTime,
        lifetime: Duration,
    ) -> Result<CertifiedKey, Error> {
        let (authority, admin) = match &self.0.distribution {
            Material::K3s(secrets) => (&secrets.client_ca, "system:admin"),
            Material::Kubeadm(secrets) => (&secrets.ca, "kubernetes-super-admin"),
            Material::Talos(secrets) => (&secrets.kubernetes_ca, "admin"),
            Material::SshOnly => return Err(Error::NoAuthority),
        };
        let (user, group) = user.unwrap_or((admin, Some("system:masters")));
        authority.issue(Some(user), group, now, lifetime)
    }

    /// Signs a Talos API credential with the role `os:admin`, valid for a year.
    pub fn issue_talos_admin(&self, now: SystemTime) -> Result<CertifiedKey, Error> {
        self.talos()?
            .os_ca
            .issue_client(None, "os:admin", now, ADMIN_LIFETIME)
    }
}
