//! Problems, with the file that they are in.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use keelwright_model::{Location, Problem, Source, Warning};
use serde::Serializer;

/// What was found in a cluster file.
#[derive(Debug, Clone)]
pub struct Report {
    file: PathBuf,
    source: Arc<Source>,
    problems: Vec<Problem>,
}

impl Report {
    pub(crate) fn new(file: &Path, source: Source) -> Self {
        Self {
            file: file.to_owned(),
            source: Arc::new(source),
            problems: Vec::new(),
        }
    }

    /// A report on the same file, in the order of its lines.
    pub(crate) fn with_problems(&self, mut problems: Vec<Problem>) -> Self {
        problems.sort_by_cached_key(|problem| {
            let place = self.source.locate(problem);
            (place.file, place.line)
        });
        problems.dedup();
        Self {
            file: self.file.clone(),
            source: Arc::clone(&self.source),
            problems,
        }
    }

    /// The cluster file's path, as it was given.
    pub fn file(&self) -> &Path {
        &self.file
    }

    /// The file that a place lies in: the cluster file, or one that it extends.
    pub fn file_of<'a>(&'a self, place: &'a Location) -> &'a Path {
        place.file.as_deref().unwrap_or(&self.file)
    }

    /// The file's text, which can locate each problem.
    pub fn source(&self) -> &Source {
        &self.source
    }

    /// Errors and warnings.
    pub fn problems(&self) -> &[Problem] {
        &self.problems
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines = self.problems.iter().map(|problem| {
            let place = self.source.locate(problem);
            format!(
                "{}:{}:{}: {problem}",
                self.file_of(&place).display(),
                place.line,
                place.column
            )
        });
        f.write_str(&lines.collect::<Vec<_>>().join("\n"))
    }
}

/// In JSON, `warnings` is a list of texts.
pub(crate) fn messages<S: Serializer>(
    warnings: &[Warning],
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(warnings.iter().map(|it| &it.message))
}
