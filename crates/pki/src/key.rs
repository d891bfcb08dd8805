use serde::{Deserialize, Serialize};

use crate::{Error, Secret};

const PKCS8_LABEL: &str = "PRIVATE KEY";
/// Talos's own label. The body is ordinary PKCS#8.
pub(crate) const ED25519_LABEL: &str = "ED25519 PRIVATE KEY";

/// A private key in PEM form.
///
/// New keys take the forms that every Talos release can sign with, which k3s and kubeadm read too.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "Secret")]
pub struct PrivateKey(Secret);

impl PrivateKey {
    /// Checks that the text holds a usable key, and keeps it as written.
    pub fn from_pem(text: impl Into<String>) -> Result<Self, Error> {
        Self::try_from(Secret::from(text.into()))
    }

    /// The key as it is stored.
    pub fn expose_pem(&self) -> &str {
        self.0.expose()
    }

    /// The key with Talos's Ed25519 label replaced by the one that TLS libraries know.
    pub fn to_standard_pem(&self) -> Secret {
        self.expose_pem().replace(ED25519_LABEL, PKCS8_LABEL).into()
    }

    /// The public half, as a `PUBLIC KEY` block.
    pub fn public_pem(&self) -> Result<String, Error> {
        Ok(encode_pem("PUBLIC KEY", &self.public_der()?))
    }

    #[cfg(not(feature = "generate"))]
    pub(crate) fn public_der(&self) -> Result<Vec<u8>, Error> {
        crate::public_key::of(self.expose_pem()).ok_or(Error::InvalidKey)
    }
}

impl TryFrom<Secret> for PrivateKey {
    type Error = Error;

    fn try_from(text: Secret) -> Result<Self, Error> {
        let key = Self(text);
        key.public_der()?;
        Ok(key)
    }
}

pub(crate) fn encode_pem(label: &str, der: &[u8]) -> String {
    let config = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    pem::encode_config(&pem::Pem::new(label, der), config)
}
