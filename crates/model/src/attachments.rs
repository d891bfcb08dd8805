//! Files that a cluster file names. This crate lists them; its caller reads them.

use std::collections::BTreeMap;
use std::fmt;

use crate::KeyPath;

/// A file that the cluster file names.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Attachment {
    /// The path as written, relative to the cluster file's folder unless absolute.
    pub path: String,
    /// The first key that names it.
    pub key: KeyPath,
    /// What it is for.
    pub kind: AttachmentKind,
}

/// What an [`Attachment`] is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum AttachmentKind {
    /// A Talos configuration patch.
    Patch,
    /// CA certificates in PEM form.
    CaFile,
    /// One of the OpenShift installer's files, which may not have been made yet.
    InstallerAsset,
    /// A chart's values.
    Values,
    /// Kubernetes objects: a file, or a folder of files.
    Manifests,
}

/// The contents of attachments, by [`Attachment::path`].
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Attachments {
    files: BTreeMap<String, Vec<u8>>,
    folders: BTreeMap<String, Vec<String>>,
}

impl Attachments {
    /// For a cluster that names no files.
    pub const NONE: &Self = &Self {
        files: BTreeMap::new(),
        folders: BTreeMap::new(),
    };

    /// No files.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds or replaces a file.
    pub fn insert(&mut self, path: impl Into<String>, bytes: impl Into<Vec<u8>>) {
        self.files.insert(path.into(), bytes.into());
    }

    /// Says that a path is a folder, and gives the paths of its files, each to be inserted too.
    pub fn insert_folder(&mut self, path: impl Into<String>, files: Vec<String>) {
        self.folders.insert(path.into(), files);
    }

    /// The files of a folder; for any other path, that path.
    pub fn files_at<'a>(&'a self, path: &'a str) -> Vec<&'a str> {
        match self.folders.get(path) {
            Some(files) => files.iter().map(String::as_str).collect(),
            None => vec![path],
        }
    }

    /// A file's bytes, if it was read.
    pub fn get(&self, path: &str) -> Option<&[u8]> {
        self.files.get(path).map(Vec::as_slice)
    }
}

/// Shows paths only: installer files hold secrets.
impl fmt::Debug for Attachments {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.files.keys()).finish()
    }
}
