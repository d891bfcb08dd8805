//! The YAML files that add-ons name.

use keelwright_model::{Attachments, KeyPath, Problem, Source};
use serde_json::Value;

/// A file of values or manifests, and the key of the cluster file that names it.
pub(super) struct Attached<'a> {
    path: &'a str,
    key: &'a KeyPath,
    source: Source,
}

impl<'a> Attached<'a> {
    pub(super) fn open(
        attachments: &Attachments,
        path: &'a str,
        key: &'a KeyPath,
    ) -> Result<Self, Problem> {
        let unread = || Problem::error(key, format!("{path} was not read"), "check its path");
        let source = Source::stream(attachments.get(path).ok_or_else(unread)?);
        Ok(Self { path, key, source })
    }

    pub(super) fn documents(&self) -> Result<Vec<Value>, Problem> {
        match self.source.value() {
            Ok(Value::Array(documents)) => Ok(documents),
            Ok(_) => Ok(Vec::new()),
            Err(problems) => Err(problems.0.first().map_or_else(
                || {
                    Problem::error(
                        self.key,
                        format!("{} cannot be read", self.path),
                        "correct it",
                    )
                },
                |problem| self.blame(problem),
            )),
        }
    }

    /// Turns a problem within this file into one of the cluster file.
    pub(super) fn blame(&self, problem: &Problem) -> Problem {
        let line = self.source.locate(problem).line;
        Problem::error(
            self.key,
            format!("{}:{line}: {}", self.path, problem.cause),
            &problem.fix,
        )
    }
}
