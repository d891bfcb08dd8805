//! Drawing the new keys, and moving from phase to phase.

use std::time::SystemTime;

use super::{ActiveRotation, Phase, Seed, Subject};
use crate::Error;
use crate::secrets::{FORMAT_VERSION, Material, Secrets, Stored};
use crate::ssh::SshSeed;

impl Secrets {
    /// These secrets one phase on. With no rotation under way, one of `subject` begins.
    pub fn advanced(&self, subject: Subject, now: SystemTime) -> Result<Self, Error> {
        let (mut keys, mut former) = (self.alone(), self.0.former.clone());
        let rotation = match self.0.rotation.clone() {
            None => Some((
                subject,
                Phase::Trust,
                Some(Box::new(self.renewed(subject, now)?)),
            )),
            Some(ActiveRotation {
                subject,
                next: Some(next),
                ..
            }) => {
                former.push(std::mem::replace(&mut keys, *next));
                Some((subject, Phase::Switch, None))
            }
            Some(ActiveRotation {
                phase: Phase::Distrust,
                ..
            }) => None,
            Some(ActiveRotation { subject, .. }) => Some((subject, Phase::Distrust, None)),
        };
        let rotation = rotation.map(|(subject, phase, next)| ActiveRotation {
            subject,
            phase,
            next,
        });
        Ok(Self(Stored {
            version: FORMAT_VERSION,
            rotation,
            former,
            ..keys.0
        }))
    }

    fn renewed(&self, subject: Subject, now: SystemTime) -> Result<Self, Error> {
        let (Self(mut next), Self(drawn)) = (self.alone(), Self::generate(self.profile(), now)?);
        match subject {
            Subject::Ssh => next.ssh_seed = drawn.ssh_seed,
            Subject::Tokens => next.token_seed = self.token_seed().successor()?,
            Subject::Encryption => next.encryption_seed = self.encryption_seed().successor()?,
            Subject::ServiceAccounts | Subject::Ca => {}
        }
        next.distribution.take(subject, drawn.distribution);
        Ok(Self(next))
    }
}

impl Seed {
    fn successor(&self) -> Result<Option<Self>, Error> {
        let (number, value) = (self.number.saturating_add(1), SshSeed::generate()?);
        Ok(Some(Self { number, value }))
    }
}

impl Material {
    fn take(&mut self, subject: Subject, drawn: Self) {
        use Material::{K3s, Kubeadm, Talos};
        match (subject, self, drawn) {
            (Subject::Tokens, K3s(own), K3s(new)) => {
                (own.server_password, own.agent_password) =
                    (new.server_password, new.agent_password);
            }
            (Subject::Tokens, Talos(own), Talos(new)) => {
                (own.trustd_token, own.bootstrap_token) = (new.trustd_token, new.bootstrap_token);
            }
            (Subject::Encryption, Talos(own), Talos(new)) => {
                own.secretbox_encryption_secret = new.secretbox_encryption_secret
            }
            (Subject::ServiceAccounts, K3s(own), K3s(new)) => {
                own.service_account_key = new.service_account_key
            }
            (Subject::ServiceAccounts, Kubeadm(own), Kubeadm(new)) => {
                own.service_account_key = new.service_account_key
            }
            (Subject::ServiceAccounts, Talos(own), Talos(new)) => {
                own.service_account_key = new.service_account_key
            }
            (Subject::Ca, K3s(own), K3s(new)) => {
                (own.server_ca, own.client_ca, own.request_header_ca) =
                    (new.server_ca, new.client_ca, new.request_header_ca);
                (own.etcd_server_ca, own.etcd_peer_ca) = (new.etcd_server_ca, new.etcd_peer_ca);
            }
            (Subject::Ca, Kubeadm(own), Kubeadm(new)) => {
                (own.ca, own.front_proxy_ca, own.etcd_ca) =
                    (new.ca, new.front_proxy_ca, new.etcd_ca);
            }
            // Talos cannot have etcd trust two authorities.
            (Subject::Ca, Talos(own), Talos(new)) => {
                (own.os_ca, own.kubernetes_ca, own.aggregator_ca) =
                    (new.os_ca, new.kubernetes_ca, new.aggregator_ca);
            }
            _ => {}
        }
    }
}
