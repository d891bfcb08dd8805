//! What rendering yields.

use std::fmt;

use keelwright_pki::CertifiedKey;
use keelwright_pki::Secrets;

/// A file of the `render` command's output.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct File {
    /// Its place in the output folder, with `/` between the parts.
    pub path: String,
    /// Its bytes.
    pub content: Vec<u8>,
    /// Whether it holds a key or token, and so must be private from its creation.
    pub secret: bool,
    /// Whether it lacks something that the cloud has yet to assign.
    pub provisional: bool,
}

impl File {
    pub(crate) fn public(path: impl Into<String>, content: impl Into<Vec<u8>>) -> Self {
        Self {
            path: path.into(),
            content: content.into(),
            secret: false,
            provisional: false,
        }
    }

    pub(crate) fn secret(path: impl Into<String>, content: impl Into<Vec<u8>>) -> Self {
        Self {
            secret: true,
            ..Self::public(path, content)
        }
    }

    pub(crate) fn provisional_if(self, provisional: bool) -> Self {
        Self {
            provisional,
            ..self
        }
    }
}

impl fmt::Debug for File {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("File")
            .field("path", &self.path)
            .field("secret", &self.secret)
            .field("provisional", &self.provisional)
            .finish_non_exhaustive()
    }
}

/// A file that belongs on a node, owned by root.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct NodeFile {
    /// Its absolute path.
    pub path: String,
    /// Its permission bits.
    pub mode: u32,
    /// Its text.
    pub content: String,
}

impl NodeFile {
    const PRIVATE: u32 = 0o600;

    pub(crate) fn public(path: impl Into<String>, content: impl Into<String>) -> Self {
        Self {
            path: path.into(),
            mode: 0o644,
            content: content.into(),
        }
    }

    pub(crate) fn private(path: impl Into<String>, content: impl Into<String>) -> Self {
        Self {
            mode: Self::PRIVATE,
            ..Self::public(path, content)
        }
    }

    /// `NAME.crt` and `NAME.key` in a folder whose path ends with a slash.
    pub(crate) fn authority(
        path: &str,
        secrets: &Secrets,
        of: Authority,
    ) -> crate::Result<[Self; 2]> {
        let accepted = secrets.bundle(|keys| Ok(of(keys)?.certificate.pem().to_owned()))?;
        Ok([
            Self::public(format!("{path}.crt"), accepted),
            Self::private(format!("{path}.key"), of(secrets)?.key.expose_pem()),
        ])
    }

    /// The last part of its path.
    pub(crate) fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    /// The same bytes, as a file of the output folder.
    pub(crate) fn copy_to(self, path: String) -> File {
        File {
            secret: self.mode == Self::PRIVATE,
            ..File::public(path, self.content)
        }
    }
}

impl From<&keelwright_model::OsFile> for NodeFile {
    fn from(file: &keelwright_model::OsFile) -> Self {
        Self {
            mode: file.mode().unwrap_or(Self::PRIVATE),
            ..Self::public(&file.path, &file.content)
        }
    }
}

impl fmt::Debug for NodeFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NodeFile")
            .field("path", &self.path)
            .field("mode", &format_args!("{:04o}", self.mode))
            .finish_non_exhaustive()
    }
}

/// Picks one authority out of a cluster's keys.
pub(crate) type Authority = fn(&Secrets) -> Result<&CertifiedKey, keelwright_pki::Error>;
