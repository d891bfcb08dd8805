//! What an import gives back, and the checks that it passes first.

use std::fmt;
use std::path::PathBuf;

use keelwright_model::{Cluster, ClusterSpec, KeyPath, Problem, Provider};
use keelwright_netplan::{ClusterId, Lock};

use crate::Format;
use crate::document::Document;

/// The result of an import.
#[derive(Debug)]
#[non_exhaustive]
pub struct Imported {
    /// The files to write, with `cluster.yaml` first.
    pub files: Vec<File>,
    /// What was left out, filled in, or needs attention.
    pub notes: Vec<Note>,
}

/// A file to write.
#[non_exhaustive]
pub struct File {
    /// Its path below the output folder.
    pub path: String,
    /// Its contents.
    pub text: String,
    /// Whether it may hold credentials, and so must be private and kept out of git.
    pub secret: bool,
}

impl fmt::Debug for File {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("File")
            .field("path", &self.path)
            .finish_non_exhaustive()
    }
}

/// Something that the person importing should know.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Note {
    /// What sort of thing it is.
    pub kind: NoteKind,
    /// The source's setting, or for a default the cluster file's key. It may be empty.
    pub setting: String,
    /// The reason, or the value.
    pub message: String,
}

/// The sort of a [`Note`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum NoteKind {
    /// A setting of the source has no place in the cluster file.
    NotCarried,
    /// The cluster file needs a value that the source lacks.
    Defaulted,
    /// Something will differ from what the source's tool does.
    Warning,
}

/// Why nothing was imported.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file could not be read.
    #[error("cannot read {}: {cause}", file.display())]
    Read {
        /// The file.
        file: PathBuf,
        /// The system's reason, or `sops`'s.
        cause: std::io::Error,
    },
    /// The input has mistakes.
    #[error("{}", .0.iter().map(Mistake::to_string).collect::<Vec<_>>().join("\n"))]
    Invalid(Vec<Mistake>),
    /// A result could not be written as YAML.
    #[error("cannot write YAML: {0}")]
    Encoding(String),
}

/// A mistake in a source file. It does not quote the line, which may hold a credential.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}:{line}:{column}: {problem}", file.display())]
#[non_exhaustive]
pub struct Mistake {
    /// The file.
    pub file: PathBuf,
    /// The line, from 1.
    pub line: usize,
    /// The column, from 1.
    pub column: usize,
    /// What is wrong.
    pub problem: Problem,
}

/// A converted cluster that has not been checked yet.
pub(crate) struct Draft {
    pub(crate) spec: ClusterSpec,
    pub(crate) files: Vec<File>,
}

impl From<ClusterSpec> for Draft {
    fn from(spec: ClusterSpec) -> Self {
        Self {
            spec,
            files: Vec::new(),
        }
    }
}

pub(crate) fn to_yaml(value: &impl serde::Serialize) -> Result<String, Error> {
    let options = serde_saphyr::ser_options! { folded_wrap_chars: usize::MAX };
    serde_saphyr::to_string_with_options(value, options)
        .map_err(|error| Error::Encoding(error.to_string()))
}

pub(crate) fn finish(
    format: Format,
    document: Document,
    mut draft: Draft,
) -> Result<Imported, Error> {
    document.refuse_if_mistaken()?;
    complete(&document, &mut draft.spec);
    let text = format!("# Imported from {format}.\n{}", to_yaml(&draft.spec)?);
    document.blame(problems_of(&text).into_iter().filter(Problem::is_error));
    document.refuse_if_mistaken()?;
    let cluster_file = File {
        path: "cluster.yaml".into(),
        text,
        secret: false,
    };
    draft.files.insert(0, cluster_file);
    Ok(Imported {
        files: draft.files,
        notes: document.into_notes(),
    })
}

/// What every format that makes machines has in common.
fn complete(document: &Document, spec: &mut ClusterSpec) {
    if matches!(spec.provider, Some(Provider::Hetzner(_))) && spec.access.allow.is_empty() {
        spec.access.allow = ["0.0.0.0/0", "::/0"]
            .iter()
            .flat_map(|range| range.parse())
            .collect::<Vec<_>>()
            .into();
        document.defaulted(
            "access.allow",
            "open to everyone, as the source names no addresses",
        );
        document.warn(
            &KeyPath::root(),
            "SSH and the API are open to the world: narrow `access.allow`",
        );
    }
    if !matches!(spec.provider, Some(Provider::Existing(_))) {
        let message = "`apply` builds a new cluster; it does not take over the old one's machines. \
                       While they exist, give it another name or another project";
        document.warn(&KeyPath::root(), message);
    }
}

/// Judges the very text that will be written.
fn problems_of(text: &str) -> Vec<Problem> {
    let cluster = match Cluster::from_yaml(text) {
        Ok(cluster) => cluster,
        Err(problems) => return problems.0,
    };
    let planned = keelwright_netplan::plan(&cluster, &Lock::new(ClusterId::from_bytes([0; 8])));
    planned
        .err()
        .map(|error| error.into_problems())
        .unwrap_or_default()
}
