//! Replacing keys in three phases, so that whoever is one phase behind still gets in.

#[cfg(feature = "generate")]
mod advance;

use serde::{Deserialize, Serialize};

use super::{FORMAT_VERSION, Material, Secrets, Stored};
use crate::ssh::SshSeed;
use crate::{Error, Secret};

/// The keys that one rotation replaces.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Subject {
    /// The key that logs in to machines, and their host keys.
    Ssh,
    /// What nodes join with, and the administrators' group.
    Tokens,
    /// The key that encrypts Secrets in etcd.
    Encryption,
    /// The key that signs service account tokens.
    ServiceAccounts,
    /// The certificate authorities.
    Ca,
}

impl Subject {
    /// Every subject.
    pub const ALL: [Self; 5] = [
        Self::Ssh,
        Self::Tokens,
        Self::Encryption,
        Self::ServiceAccounts,
        Self::Ca,
    ];

    /// Its word on the command line.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Ssh => "ssh",
            Self::Tokens => "tokens",
            Self::Encryption => "encryption",
            Self::ServiceAccounts => "service-accounts",
            Self::Ca => "ca",
        }
    }
}

/// How far a rotation has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Phase {
    /// The old keys are used, and the new ones are accepted too.
    Trust,
    /// The new keys are used, and the old ones are still accepted.
    Switch,
    /// Only the new keys are accepted.
    Distrust,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ActiveRotation {
    subject: Subject,
    phase: Phase,
    /// The new keys, until they are used.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    next: Option<Box<Secrets>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Seed {
    /// Counted from 1.
    pub(super) number: u32,
    pub(super) value: SshSeed,
}

impl Secrets {
    /// The rotation that has begun and not ended.
    pub fn rotation(&self) -> Option<(Subject, Phase)> {
        self.0.rotation.as_ref().map(|it| (it.subject, it.phase))
    }

    /// Grows with each call of `advanced`, from 0.
    pub fn revision(&self) -> usize {
        let switched = 4 * self.0.former.len();
        match self.rotation() {
            None => switched,
            Some((_, Phase::Trust)) => switched + 1,
            Some((_, Phase::Switch)) => switched.saturating_sub(2),
            Some((_, Phase::Distrust)) => switched.saturating_sub(1),
        }
    }

    /// The keys that are accepted: first those in use, and during a rotation the others.
    pub fn accepted(&self) -> impl Iterator<Item = &Self> {
        let has_both = self
            .rotation()
            .is_some_and(|(_, phase)| phase != Phase::Distrust);
        self.generations().take(if has_both { 2 } else { 1 })
    }

    /// The keys in use, those that are about to be, and then the former ones, newest first.
    pub fn generations(&self) -> impl Iterator<Item = &Self> {
        let next = self.0.rotation.as_ref().and_then(|it| it.next.as_deref());
        [self]
            .into_iter()
            .chain(next)
            .chain(self.0.former.iter().rev())
    }

    /// One PEM text of each of the [`accepted`](Self::accepted) keys, without repeats.
    pub fn bundle(&self, part: impl Fn(&Self) -> Result<String, Error>) -> Result<String, Error> {
        let mut parts = self.accepted().map(part).collect::<Result<Vec<_>, _>>()?;
        parts.dedup();
        let last = parts.pop();
        Ok(parts
            .iter()
            .map(|it| format!("{}\n", it.trim_end()))
            .chain(last)
            .collect())
    }

    /// Every key that Secrets in etcd or in a backup may be encrypted with, each with its number.
    /// The first is the one to write with. k3s keeps its own.
    pub fn encryption_keys(&self) -> Vec<(u32, Secret)> {
        let mut keys: Vec<(u32, Secret)> = Vec::new();
        for generation in self.generations() {
            let number = generation.encryption_seed().number;
            let key = match generation.talos() {
                Ok(talos) => talos.secretbox_encryption_secret.clone(),
                Err(_) => Some(generation.encryption_key()),
            };
            let is_new = keys.iter().all(|(known, _)| *known != number);
            keys.extend(key.filter(|_| is_new).map(|key| (number, key)));
        }
        keys
    }

    /// Changes whenever a k3s or kubeadm node in this role must restart to take other keys.
    /// `None` while those are the keys that the cluster was founded with.
    pub fn stamp(&self, control_plane: bool) -> Option<String> {
        let own = self.loaded(control_plane);
        (own != self.first().alone().loaded(control_plane)).then(|| self.keyed_digest(&own))
    }

    /// What such a node reads as it starts.
    fn loaded(&self, control_plane: bool) -> String {
        let accepted =
            |part: fn(&Self) -> String| self.bundle(|keys| Ok(part(keys))).unwrap_or_default();
        let authorities = self.kubernetes_trust().unwrap_or_default();
        let of_control_planes = match &self.0.distribution {
            Material::K3s(own) if control_plane => [
                accepted(|it| {
                    it.k3s()
                        .map_or("", |it| it.service_account_key.expose_pem())
                        .to_owned()
                }),
                accepted(|it| it.encryption_seed().number.to_string())
                    + own.server_password.expose(),
            ],
            Material::Kubeadm(_) if control_plane => [
                accepted(|it| {
                    it.kubeadm()
                        .map_or("", |it| it.service_account_key.expose_pem())
                        .to_owned()
                }),
                self.encryption_keys()
                    .iter()
                    .map(|(_, key)| key.expose())
                    .collect(),
            ],
            _ => Default::default(),
        };
        authorities + &of_control_planes.concat()
    }

    /// The keys that the cluster was founded with.
    pub(super) fn first(&self) -> &Self {
        self.0.former.first().unwrap_or(self)
    }

    pub(super) fn token_seed(&self) -> Seed {
        self.0
            .token_seed
            .clone()
            .unwrap_or_else(|| self.first_seed())
    }

    pub(super) fn encryption_seed(&self) -> Seed {
        self.0
            .encryption_seed
            .clone()
            .unwrap_or_else(|| self.first_seed())
    }

    fn first_seed(&self) -> Seed {
        Seed {
            number: 1,
            value: self.0.ssh_seed.clone(),
        }
    }

    pub(super) fn has_whole_seeds(&self) -> bool {
        [
            &self.0.ssh_seed,
            &self.token_seed().value,
            &self.encryption_seed().value,
        ]
        .iter()
        .all(|it| it.is_whole())
    }

    /// The keys in use, with no others.
    fn alone(&self) -> Self {
        Self(Stored {
            version: FORMAT_VERSION,
            ssh_seed: self.0.ssh_seed.clone(),
            distribution: self.0.distribution.clone(),
            token_seed: Some(self.token_seed()),
            encryption_seed: Some(self.encryption_seed()),
            rotation: None,
            former: Vec::new(),
        })
    }
}
