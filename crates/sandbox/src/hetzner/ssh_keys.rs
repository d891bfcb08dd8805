//! SSH keys.

use russh::keys::PublicKey;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::error::{ApiError, Result, body, require};
use super::table::{Entry, Kind, stored_in};
use super::{Call, Project};
use crate::wire::Response;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct SshKey {
    public_key: String,
}

impl SshKey {
    /// It has the shape of the real one, which is an MD5.
    fn fingerprint(&self) -> String {
        let digest = Sha256::digest(
            self.public_key
                .split_whitespace()
                .nth(1)
                .unwrap_or_default(),
        );
        digest
            .iter()
            .take(16)
            .map(|byte| format!("{byte:02x}"))
            .collect::<Vec<_>>()
            .join(":")
    }
}

impl Kind for SshKey {
    const KEY: &'static str = "ssh_key";
    const LISTED_AS: &'static str = "sshKey";
    stored_in!(ssh_keys);

    fn fields(key: &Entry<Self>, _: &Project) -> Value {
        json!({"public_key": key.public_key, "fingerprint": key.fingerprint()})
    }
}

impl Project {
    pub(super) fn create_ssh_key(&mut self, call: &Call<'_, '_>) -> Result<Response> {
        let key: SshKey = body(call.request)?;
        require(
            PublicKey::from_openssh(&key.public_key).is_ok(),
            "public_key",
            "is not a valid SSH key",
        )?;
        if self
            .ssh_keys
            .iter()
            .any(|other| other.fingerprint() == key.fingerprint())
        {
            return Err(ApiError::not_unique("public_key"));
        }
        let id = self.create(call, key)?;
        self.show::<SshKey>(201, id)
    }

    /// The text of keys that are given by id or name.
    pub(super) fn public_keys(&self, references: &[Value]) -> Result<Vec<String>> {
        let find = |reference: &Value| {
            let is_meant = |key: &&Entry<SshKey>| {
                *reference == key.id
                    || *reference == key.name
                    || reference.as_str().map(str::parse) == Some(Ok(key.id))
            };
            let key = self
                .ssh_keys
                .iter()
                .find(is_meant)
                .ok_or_else(|| ApiError::invalid("ssh_keys", "SSH key not found"))?;
            Ok(key.public_key.clone())
        };
        references.iter().map(find).collect()
    }
}
