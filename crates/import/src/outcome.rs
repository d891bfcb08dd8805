//! What an import gives back, and the checks that it passes first.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use keelwright_model::{
    Attachments, Cluster, ClusterSpec, Distribution, KeyPath, Patch, Problem, Provider,
};
use keelwright_netplan::{ClusterId, Lock};

use crate::document::Document;
use crate::{Format, autoscale, hetzner, plain};

/// The result of an import.
#[derive(Debug)]
#[non_exhaustive]
pub struct Imported {
    /// The files to write, with `cluster.yaml` first.
    pub files: Vec<File>,
    /// What was left out, filled in, or needs attention.
    pub notes: Vec<Note>,
    /// Whether `check` refuses the cluster file until the edit that a warning names is made.
    pub needs_edit: bool,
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
    #[error("{}", .0.iter().map(SourceError::to_string).collect::<Vec<_>>().join("\n"))]
    Invalid(Vec<SourceError>),
    /// A result could not be written as YAML.
    #[error("cannot write YAML: {0}")]
    Encoding(String),
}

/// A mistake in a source file. It does not quote the line, which may hold a credential.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}:{line}:{column}: {problem}", file.display())]
#[non_exhaustive]
pub struct SourceError {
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
    /// For each patch among the files, the setting that it was made from.
    pub(crate) origins: BTreeMap<String, KeyPath>,
}

impl From<ClusterSpec> for Draft {
    fn from(spec: ClusterSpec) -> Self {
        Self {
            spec,
            files: Vec::new(),
            origins: BTreeMap::new(),
        }
    }
}

impl Draft {
    /// Declares a secret value that lies in a private file of its own.
    pub(crate) fn keep_secret(&mut self, document: &Document, name: &str, value: &str) {
        let path = format!("secret-values/{name}");
        document.warn(
            &KeyPath::root(),
            format!(
                "{path} holds a secret value, so it is private and ignored by git: keep a copy"
            ),
        );
        let source = self.spec.secrets.values.entry(name.to_owned()).or_default();
        source.file = Some(path.clone());
        self.files.push(File {
            path,
            text: value.to_owned(),
            secret: true,
        });
    }

    /// Whether it would be imported.
    pub(crate) fn passes(&self, document: &Document) -> bool {
        let is_sound = || document.fail_on_errors().is_ok();
        is_sound()
            && to_yaml(&self.spec).is_ok_and(|text| {
                validate(document, &text, self);
                is_sound()
            })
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
    document.fail_on_errors()?;
    complete(&document, &mut draft.spec);
    plain::drop_defaults(&document, &mut draft.spec);
    let text = format!(
        "# Imported from {format}.\n{}",
        to_yaml(&plain::data(&draft.spec))?
    );
    let raised = autoscale::with_raised_version(&document, &draft.spec);
    match &raised {
        Some(raised) => validate(&document, &to_yaml(raised)?, &draft),
        None => validate(&document, &text, &draft),
    }
    if let Some(problems) = raised
        .as_ref()
        .and_then(|_| Cluster::from_yaml(&text).err())
    {
        document.blame(problems.0.into_iter().filter(Problem::is_error));
    }
    document.fail_on_errors()?;
    let cluster_file = File {
        path: "cluster.yaml".into(),
        text,
        secret: holds_secrets(&document),
    };
    draft.files.insert(0, cluster_file);
    Ok(Imported {
        files: draft.files,
        notes: document.into_notes(),
        needs_edit: raised.is_some(),
    })
}

/// What every format that makes machines has in common.
fn complete(document: &Document, spec: &mut ClusterSpec) {
    autoscale::fit_names(document, spec);
    if matches!(spec.provider, Some(Provider::Hetzner(_))) && spec.access.allow.is_empty() {
        spec.access.allow = hetzner::everyone().into();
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

/// Whether a secret value went into the cluster file itself.
fn holds_secrets(document: &Document) -> bool {
    let used = std::mem::take(&mut document.secret_tracker.borrow_mut().used);
    for setting in &used {
        document.warn(
            setting,
            "it takes a secret value, so cluster.yaml is private, and git ignores it and its lock: keep a copy",
        );
    }
    !used.is_empty()
}

/// Judges the very text that will be written, and its patches.
fn validate(document: &Document, text: &str, draft: &Draft) {
    let blame =
        |problems: Vec<Problem>| document.blame(problems.into_iter().filter(Problem::is_error));
    let cluster = match Cluster::from_yaml(text) {
        Ok(cluster) => cluster,
        Err(problems) => return blame(problems.0),
    };
    let lock = match keelwright_netplan::plan(&cluster, &Lock::new(ClusterId::from_bytes([0; 8]))) {
        Ok(lock) => lock,
        Err(error) => return blame(error.into_problems()),
    };
    let mut attachments = Attachments::new();
    for file in &draft.files {
        attachments.insert(&file.path, file.text.as_bytes());
    }
    let declared = cluster.distinct_nodes().flat_map(|node| &node.patches);
    let patches: BTreeMap<_, _> = declared
        .filter_map(|declared| match &declared.patch {
            Patch::File(path) => Some((&declared.path, draft.origins.get_key_value(path)?)),
            _ => None,
        })
        .collect();
    let mut others = Vec::new();
    let mut problems = keelwright_render::check(&cluster, &attachments);
    // These find the options that k3s does not have.
    if matches!(cluster.distribution(), Distribution::K3s(_)) {
        problems.extend(keelwright_render::check_planned(
            &cluster,
            &lock,
            &attachments,
        ));
    }
    for problem in problems {
        match patches.get(&problem.path).filter(|_| problem.is_error()) {
            // The file that the problem names is never written.
            Some((file, origin)) => {
                let cause = problem.cause.replacen(file.as_str(), "made from this", 1);
                document.fail(Problem::error(*origin, cause, problem.fix));
            }
            None => others.push(problem),
        }
    }
    blame(others);
}
