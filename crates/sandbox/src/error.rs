use std::io;
use std::path::{Path, PathBuf};

/// Why the sandbox could not do something.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file of the sandbox could not be read or written.
    #[error("cannot use the sandbox's {}: {source}", path.display())]
    Storage {
        /// The file or folder.
        path: PathBuf,
        /// What the system said.
        source: io::Error,
    },
    /// No loopback port could be opened.
    #[error("the sandbox cannot listen on loopback: {0}")]
    Listen(#[source] io::Error),
    /// The sandbox's certificates could not be made.
    #[error("the sandbox cannot make its certificates: {0}")]
    Certificates(String),
    /// The back end could not bring the machines in line with the clouds.
    #[error("the sandbox's machines failed: {0}")]
    Machines(#[source] io::Error),
    /// Another process has the folder open.
    #[error("the sandbox in {} is in use by another process: stop it and try again", .0.display())]
    InUse(PathBuf),
    /// The process that serves the folder failed or has gone.
    #[error("the process that serves this sandbox failed: {0}")]
    Owner(String),
    /// There is no such resource to remove.
    #[error("the sandbox has no {kind} named {name}")]
    NotFound {
        /// The kind that was asked for.
        kind: String,
        /// The name that was asked for.
        name: String,
    },
    /// A request could not be put together.
    #[error("not a request that the sandbox can send: {0}")]
    BadCall(String),
}

impl Error {
    pub(crate) fn at(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Storage {
            path: path.to_owned(),
            source,
        }
    }
}
