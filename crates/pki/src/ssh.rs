use aws_lc_rs::hmac;
use serde::{Deserialize, Serialize};
use ssh_key::LineEnding;
use ssh_key::private::Ed25519Keypair;

use crate::token::random_hex;
use crate::{Error, Secret};

/// An Ed25519 SSH key.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SshKey {
    /// The private key in OpenSSH's file format.
    pub private: Secret,
    /// `ssh-ed25519 AAAA…`, with no comment.
    pub public: String,
}

/// The one stored value from which SSH keys and join tokens follow, so that a new machine needs no new secret.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct SshSeed(Secret);

impl SshSeed {
    pub(crate) fn generate() -> Result<Self, Error> {
        random_hex().map(Self)
    }

    pub(crate) fn is_whole(&self) -> bool {
        hex::decode(self.0.expose()).is_ok_and(|bytes| bytes.len() == 32)
    }

    /// Purposes are part of the file format: changing one would lock operators out of their nodes.
    pub(crate) fn derive(&self, purpose: &str) -> hmac::Tag {
        let key = hmac::Key::new(hmac::HMAC_SHA256, self.0.expose().as_bytes());
        hmac::sign(&key, purpose.as_bytes())
    }

    pub(crate) fn key(&self, purpose: &str) -> Result<SshKey, Error> {
        let failed = || Error::Crypto("derive an SSH key");
        let seed = self
            .derive(purpose)
            .as_ref()
            .try_into()
            .map_err(|_| failed())?;
        let key = ssh_key::PrivateKey::from(Ed25519Keypair::from_seed(&seed));
        Ok(SshKey {
            private: key
                .to_openssh(LineEnding::LF)
                .map_err(|_| failed())?
                .to_string()
                .into(),
            public: key.public_key().to_openssh().map_err(|_| failed())?,
        })
    }
}
