use keelwright_model::{DistributionKind, Problem};

/// The result of rendering.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why something could not be rendered.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The cluster file asks for something that cannot be rendered.
    #[error("{0}")]
    Refused(Problem),
    /// The lock is older than the cluster file.
    #[error("the lock has no address for {0}; run `keelwright addresses`")]
    Unplanned(String),
    /// The name is no machine of the cluster.
    #[error("the cluster has no machine named {0}")]
    UnknownMachine(String),
    /// One distribution's files were asked of a cluster that runs another.
    #[error("the cluster does not run {0}")]
    OtherDistribution(DistributionKind),
    /// An add-on needs a credential or value that the provider did not supply.
    #[error("the add-on {addon} needs {needs}, which the provider did not supply")]
    MissingCredential {
        /// The add-on.
        addon: &'static str,
        /// What it lacks.
        needs: &'static str,
    },
    /// A reference names a secret value that the [`Inputs`](crate::Inputs) lack.
    #[error("the secret value {0} was not supplied")]
    MissingSecret(String),
    /// A text cannot be written into a file without changing its meaning.
    #[error("{text:?} cannot be written into {place}; remove its special characters")]
    Unquotable {
        /// The text.
        text: String,
        /// The kind of file.
        place: &'static str,
    },
    /// The secrets do not fit.
    #[error(transparent)]
    Secrets(#[from] keelwright_pki::Error),
    /// A serializer failed.
    #[error("cannot encode a file: {0}")]
    Encoding(String),
}

impl Error {
    pub(crate) fn encoding(cause: impl ToString) -> Self {
        Self::Encoding(cause.to_string())
    }
}

impl From<Problem> for Error {
    fn from(problem: Problem) -> Self {
        Self::Refused(problem)
    }
}
