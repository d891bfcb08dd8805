use hmac::{Hmac, KeyInit, Mac};
use serde::{Deserialize, Serialize};
use sha2::Sha256;
use ssh_key::LineEnding;
use ssh_key::private::Ed25519Keypair;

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
    #[cfg(feature = "generate")]
    pub(crate) fn generate() -> Result<Self, Error> {
        crate::generate::random_hex().map(Self)
    }

    pub(crate) fn is_whole(&self) -> bool {
        hex::decode(self.0.expose()).is_ok_and(|bytes| bytes.len() == 32)
    }

    /// Purposes are part of the file format: changing one would lock operators out of their nodes.
    pub(crate) fn derive(&self, purpose: &str) -> [u8; 32] {
        #[expect(clippy::expect_used, reason = "HMAC takes a key of any length")]
        let mac = Hmac::<Sha256>::new_from_slice(self.0.expose().as_bytes()).expect("any key");
        mac.chain_update(purpose).finalize().into_bytes().into()
    }

    pub(crate) fn key(&self, purpose: &str) -> Result<SshKey, Error> {
        let failed = || Error::Crypto("derive an SSH key");
        let seed = self.derive(purpose);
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
