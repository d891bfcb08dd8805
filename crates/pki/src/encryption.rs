use std::fmt;
use std::io::{self, Read, Write};

use age::armor::{ArmoredReader, ArmoredWriter, Format};

use crate::Error;

/// Whether the bytes are an age file, binary or armored.
pub fn is_encrypted(bytes: &[u8]) -> bool {
    bytes.starts_with(b"age-encryption.org/")
        || bytes.starts_with(b"-----BEGIN AGE ENCRYPTED FILE-----")
}

/// The age or SSH public keys to which a file is encrypted.
pub struct Recipients(Vec<Box<dyn age::Recipient + Send + Sync>>);

impl Recipients {
    /// Parses `age1…` keys, classic or post-quantum, and `ssh-ed25519` and `ssh-rsa` ones.
    pub fn parse(keys: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, Error> {
        let recipients = keys.into_iter().zip(1..).map(|(key, position)| {
            parse_recipient(key.as_ref().trim()).ok_or(Error::InvalidRecipient { position })
        });
        recipients.collect::<Result<_, _>>().map(Self)
    }

    /// Encrypts to age's binary form, which suits a backup.
    pub fn encrypt(&self, plain: &[u8]) -> Result<Vec<u8>, Error> {
        self.encrypt_as(Format::Binary, plain)
    }

    /// Encrypts to age's text form, which suits a file kept in git.
    pub fn encrypt_armored(&self, plain: &[u8]) -> Result<Vec<u8>, Error> {
        self.encrypt_as(Format::AsciiArmor, plain)
    }

    fn encrypt_as(&self, format: Format, plain: &[u8]) -> Result<Vec<u8>, Error> {
        let recipients = self
            .0
            .iter()
            .map(|recipient| recipient.as_ref() as &dyn age::Recipient);
        let encryptor = age::Encryptor::with_recipients(recipients)
            .map_err(|error| Error::Encrypt(error.to_string()))?;
        let write = || -> io::Result<Vec<u8>> {
            let mut writer =
                encryptor.wrap_output(ArmoredWriter::wrap_output(Vec::new(), format)?)?;
            writer.write_all(plain)?;
            writer.finish()?.finish()
        };
        write().map_err(|error| Error::Encrypt(error.to_string()))
    }
}

#[expect(deprecated, reason = "classic keys and SSH keys are what people have")]
fn parse_recipient(key: &str) -> Option<Box<dyn age::Recipient + Send + Sync>> {
    if let Ok(ssh) = key.parse::<age::ssh::Recipient>() {
        return Some(Box::new(ssh));
    }
    match key.parse::<age::x25519::Recipient>() {
        Ok(classic) => Some(Box::new(classic)),
        Err(_) => Some(Box::new(key.parse::<age::pq::Recipient>().ok()?)),
    }
}

impl fmt::Debug for Recipients {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Recipients({})", self.0.len())
    }
}

/// The age or SSH private keys with which a file is decrypted.
pub struct Identities(Vec<Box<dyn age::Identity + Send + Sync>>);

impl Identities {
    /// Reads an identity file as `age-keygen` writes it, or an SSH private key with no passphrase.
    pub fn parse(file: &[u8]) -> Result<Self, Error> {
        if Self::is_ssh_key(file) {
            return match age::ssh::Identity::from_buffer(file.trim_ascii(), None) {
                Ok(key @ age::ssh::Identity::Unencrypted(_)) => Ok(Self(vec![Box::new(key)])),
                Ok(age::ssh::Identity::Encrypted(_)) => Err(Error::LockedIdentity),
                _ => Err(Error::InvalidIdentity),
            };
        }
        age::IdentityFile::from_buffer(file)
            .ok()
            .and_then(|file| file.into_identities().ok())
            .filter(|identities| !identities.is_empty())
            .map(Self)
            .ok_or(Error::InvalidIdentity)
    }

    /// Whether an identity file is in SSH's form and not in age's.
    pub fn is_ssh_key(file: &[u8]) -> bool {
        file.trim_ascii_start().starts_with(b"-----BEGIN ")
    }

    /// Decrypts an age file, binary or armored.
    pub fn decrypt(&self, encrypted: &[u8]) -> Result<Vec<u8>, Error> {
        let identities = self
            .0
            .iter()
            .map(|identity| identity.as_ref() as &dyn age::Identity);
        let mut reader = age::Decryptor::new_buffered(ArmoredReader::new(encrypted))
            .and_then(|decryptor| decryptor.decrypt(identities))
            .map_err(|error| match error {
                age::DecryptError::NoMatchingKeys => Error::NotARecipient,
                other => Error::Decrypt(other.to_string()),
            })?;
        let mut plain = Vec::new();
        reader
            .read_to_end(&mut plain)
            .map_err(|error| Error::Decrypt(error.to_string()))?;
        Ok(plain)
    }
}

impl fmt::Debug for Identities {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Identities({})", self.0.len())
    }
}
