use crate::Profile;

/// Why secrets could not be made, read or used. No message quotes secret material.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The file was written by a later release.
    #[error(
        "the secrets file has format version {found}, and this release reads up to version {supported}; upgrade Keelwright"
    )]
    NewerFormat {
        /// The file's version.
        found: u32,
        /// The newest version that this release reads.
        supported: u32,
    },
    /// The file does not have the expected shape.
    #[error("the {file} is damaged{}: {cause}", line.map(|line| format!(" at line {line}")).unwrap_or_default())]
    Malformed {
        /// What was being read.
        file: &'static str,
        /// Where the reader stopped.
        line: Option<u64>,
        /// What it found wrong.
        cause: String,
    },
    /// The secrets were made for another distribution.
    #[error(
        "the secrets are for {found}, not for {wanted}; a cluster cannot change its distribution"
    )]
    WrongProfile {
        /// What the secrets serve.
        found: Profile,
        /// What was asked of them.
        wanted: Profile,
    },
    /// The secrets hold no certificate authority.
    #[error("the secrets hold no Kubernetes certificate authority")]
    NoAuthority,
    /// The text is not an X.509 certificate in PEM form.
    #[error("expected an X.509 certificate in PEM form")]
    InvalidCertificate,
    /// The text is not a usable private key.
    #[error("expected an unencrypted Ed25519, ECDSA or RSA private key in PEM form")]
    InvalidKey,
    /// A key is stored beside a certificate that it does not belong to.
    #[error("the key of the {0} authority does not belong to its certificate")]
    KeyMismatch(&'static str),
    /// An entry of the recipient list is no key that age encrypts to.
    #[error(
        "recipient {position} is not an age public key (age1…), an ssh-ed25519 key or an ssh-rsa key of at least 2048 bits; `age-keygen -y` prints one"
    )]
    InvalidRecipient {
        /// Its place in the list, counted from 1. The text may be a private key, so it is not kept.
        position: usize,
    },
    /// The identity file holds no usable age key.
    #[error(
        "expected an age identity file, with lines that start with AGE-SECRET-KEY-, or an Ed25519 or RSA key of SSH"
    )]
    InvalidIdentity,
    /// The identity is an SSH key that has a passphrase.
    #[error(
        "this SSH key has a passphrase, which Keelwright does not ask for; use a key that has none"
    )]
    LockedIdentity,
    /// Encryption failed.
    #[error("cannot encrypt: {0}")]
    Encrypt(String),
    /// The file was encrypted to other keys.
    #[error("none of the given age identities is a recipient of this file")]
    NotARecipient,
    /// The encrypted file is damaged.
    #[error("cannot decrypt: {0}")]
    Decrypt(String),
    /// The cryptographic library or the system's randomness failed.
    #[error("cannot {0}")]
    Crypto(&'static str),
}

impl Error {
    /// Keeps the position of a YAML error and only those causes that cannot quote a value.
    pub(crate) fn malformed(file: &'static str, error: &serde_saphyr::Error) -> Self {
        let message = error.without_snippet().to_string();
        let harmless = [
            Self::InvalidCertificate.to_string(),
            Self::InvalidKey.to_string(),
        ];
        let missing_field = message
            .split_once("missing field `")
            .and_then(|(_, rest)| rest.split_once('`'))
            .map(|(field, _)| format!("`{field}` is missing"));
        let cause = missing_field
            .or_else(|| harmless.into_iter().find(|known| message.contains(known)))
            .unwrap_or_else(|| "unexpected content".to_owned());
        let line = error.location().map(|location| location.line());
        Self::Malformed { file, line, cause }
    }
}
