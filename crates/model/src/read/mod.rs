//! From a file's bytes to a cluster, and from a problem back to its place in the file.
//!
//! Serde stops at its first error. To report every mistake, the reader notes the part at fault,
//! leaves it out, and tries again.

mod bases;
mod cost;
mod de;
mod merge;
mod mistake;
mod outside;
mod stray_characters;
mod tree;

use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use serde::de::DeserializeOwned;

use self::cost::Cost;
use self::de::Reader;
use self::mistake::Recoveries;
use self::tree::{Entry, Parsed, Shape, Span, Tree};
use crate::problem::Step;
use crate::{
    Cluster, ClusterSpec, FORMAT_VERSION, KeyPath, OutsideSettings, Problem, Problems, Provider,
    limits, validate,
};

/// A YAML or JSON file that remembers where each key was written.
#[derive(Clone, Debug)]
pub struct Source {
    text: String,
    line_starts: OnceLock<Vec<usize>>,
    /// The files that it extends, each with the offset at which it follows in `text`.
    bases: Vec<(usize, PathBuf)>,
    root: Option<Arc<Tree>>,
    cost: Cost,
    syntax: Vec<Problem>,
}

/// A place in a [`Source`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Location {
    /// The file, if it is one that the source extends.
    pub file: Option<PathBuf>,
    /// The line, from 1.
    pub line: usize,
    /// The column in characters, from 1.
    pub column: usize,
    /// The bytes of [`Source::text`] to underline, all on that line.
    pub span: Range<usize>,
}

impl Source {
    /// Takes a file as it was saved: UTF-8, or UTF-16 with a byte-order mark. Whatever is wrong
    /// with it is reported by [`Self::cluster`] and [`Self::value`].
    pub fn new(bytes: impl AsRef<[u8]>) -> Self {
        let (text, checked) = decode(bytes.as_ref());
        let tree = checked.and_then(|()| tree::parse(&text));
        Self::parsed(text, tree)
    }

    /// Takes a file of any number of YAML documents. Its [`value`](Self::value) is the list of
    /// those that are not empty.
    pub fn stream(bytes: impl AsRef<[u8]>) -> Self {
        let (text, checked) = decode(bytes.as_ref());
        let tree = checked.and_then(|()| tree::parse_stream(&text));
        Self::parsed(text, tree)
    }

    /// Takes a file in a syntax of its own, to decode it and to locate [`Problem::at`] in it.
    /// Beside it comes the reason why it is not text, if it is not.
    pub fn plain(bytes: impl AsRef<[u8]>) -> (Self, Option<Problem>) {
        let (text, checked) = decode(bytes.as_ref());
        (Self::parsed(text, tree::parse("")), checked.err())
    }

    fn parsed(text: String, tree: Result<Parsed, Problem>) -> Self {
        let (root, cost, syntax) = match tree {
            Ok(parsed) => (Some(parsed.root), parsed.cost, parsed.problems),
            Err(problem) => (None, Cost::default(), vec![problem]),
        };
        Self {
            text,
            line_starts: OnceLock::new(),
            bases: Vec::new(),
            root,
            cost,
            syntax,
        }
    }

    /// The file as text, followed by those that it [extends](Self::with_bases).
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Reads and checks it as a cluster file. Problems come in the file's order.
    pub fn cluster(&self) -> Result<Cluster, Problems> {
        self.checked(None)
    }

    /// The same for a file whose `provider` is the outside one with these settings.
    pub fn cluster_with<S: OutsideSettings>(&self) -> Result<Cluster, Problems> {
        self.checked(Some(outside::provider::<S>(self)))
    }

    /// `outside` is a provider that was read apart, with the mistakes in its block.
    fn checked(&self, outside: Option<(Provider, Vec<Problem>)>) -> Result<Cluster, Problems> {
        if let Some(problem) = self.newer_format() {
            return Err(Problems(vec![problem]));
        }
        if let Some(entry) = self.entry(bases::KEY) {
            let cause = "the files that this one extends were not read";
            let fix = "open it as a project, or call `Source::with_bases`";
            return Err(Problems(vec![Problem::at(
                entry.key.span.clone(),
                cause,
                fix,
            )]));
        }
        let mut skipped = Recoveries::default();
        let entries = self.root.iter().flat_map(|root| root.entries());
        entries
            .filter(|it| it.is_extension())
            .for_each(|it| skipped.skip(it));
        if let (Some(_), Some(entry)) = (&outside, self.entry("provider")) {
            skipped.skip(entry);
        }
        let (spec, mut problems, repairs) = self.read::<ClusterSpec>(skipped);
        let Some(mut spec) = spec else {
            return Err(Problems(problems));
        };
        if let Some((provider, mistakes)) = outside {
            spec.provider = Some(provider);
            problems.extend(mistakes);
        }
        let of_settings = match &spec.provider {
            Some(Provider::Outside(own)) => own.problems.clone(),
            _ => Vec::new(),
        };
        let found = if problems.is_empty() {
            match Cluster::new(spec) {
                Ok(cluster) => return Ok(cluster),
                Err(Problems(found)) => found,
            }
        } else {
            validate::remainder(spec)
        };
        problems.extend(
            found
                .into_iter()
                .filter_map(|found| self.as_written(found, &repairs)),
        );
        // These lie in the block that was skipped, so they were dropped above.
        problems.extend(of_settings);
        problems.sort_by_cached_key(|problem| self.span(problem).start);
        Err(Problems(problems))
    }

    /// Reads it as plain data, for files of other formats.
    pub fn value(&self) -> Result<serde_json::Value, Problems> {
        match self.read(Recoveries::default()) {
            (Some(value), problems, _) if problems.is_empty() => Ok(value),
            (_, problems, _) => Err(Problems(problems)),
        }
    }

    fn line_starts(&self) -> &[usize] {
        self.line_starts.get_or_init(|| {
            let after_breaks = self.text.match_indices('\n').map(|(at, _)| at + 1);
            [0].into_iter().chain(after_breaks).collect()
        })
    }

    /// Where a problem lies. One about a key that is absent lies at the nearest key above it.
    pub fn locate(&self, problem: &Problem) -> Location {
        let span = self.span(problem);
        let line = self
            .line_starts()
            .partition_point(|start| *start <= span.start);
        let line_start = self.line_starts().get(line - 1).map_or(0, |start| *start);
        let before = self.text.get(line_start..span.start).unwrap_or_default();
        let marked = self
            .text
            .get(span.clone())
            .and_then(|text| text.lines().next());
        let start = line_start + before.len();
        let base = self.bases.iter().rfind(|(from, _)| *from <= start);
        let lines_before = base.map_or(0, |(from, _)| {
            self.line_starts().partition_point(|it| it < from)
        });
        Location {
            file: base.map(|(_, path)| path.clone()),
            line: line - lines_before,
            column: before.chars().count() + 1,
            span: start..start + marked.map_or(0, str::len),
        }
    }

    /// The line of a location and the offset at which it starts, unless it is too long to show
    /// or seems to hold a secret that was put there by mistake.
    pub fn line(&self, at: &Location) -> Option<(usize, &str)> {
        const LONGEST: usize = 4096;
        const SIGNS: &[&str] = &[
            "private key",
            "age-secret-key",
            "token",
            "password",
            "secret:",
            "secret\"",
        ];
        let after = self
            .line_starts()
            .partition_point(|it| *it <= at.span.start);
        let start = *self.line_starts().get(after.checked_sub(1)?)?;
        let line = self
            .text
            .get(start..)?
            .lines()
            .next()
            .filter(|line| line.len() <= LONGEST)?;
        let folded = line.to_lowercase();
        let has_user = line.contains("://") && line.contains('@');
        (!has_user && !SIGNS.iter().any(|sign| folded.contains(sign))).then_some((start, line))
    }

    fn span(&self, problem: &Problem) -> Span {
        let by_path = || Some(self.walk(&problem.path, &Recoveries::default())?.1);
        problem.span.clone().or_else(by_path).unwrap_or_default()
    }

    fn read<T: DeserializeOwned>(
        &self,
        mut repairs: Recoveries,
    ) -> (Option<T>, Vec<Problem>, Recoveries) {
        let mut problems = self.syntax.clone();
        let Some(tree) = &self.root else {
            return (None, problems, repairs);
        };
        for _ in 0..self.cost.max_passes() {
            let mistake = match T::deserialize(Reader {
                tree,
                repairs: &repairs,
            }) {
                Ok(value) => return (Some(value), problems, repairs),
                Err(mistake) => mistake,
            };
            let can_go_on = repairs.learn(&mistake);
            problems.push(mistake.into_problem());
            if !can_go_on {
                return (None, problems, repairs);
            }
        }
        let cause = format!("reading stopped after {} mistakes", problems.len());
        problems.push(Problem::error("", cause, "fix these and check again"));
        (None, problems, repairs)
    }

    fn entry(&self, key: &str) -> Option<&Entry> {
        let mut entries = self.root.as_ref()?.entries().iter();
        entries.find(|entry| entry.name() == key)
    }

    /// A newer file's keys would only be reported as unknown, one by one.
    fn newer_format(&self) -> Option<Problem> {
        let version = self.entry("version")?.value.text()?;
        let version = version
            .parse()
            .ok()
            .filter(|version| *version > FORMAT_VERSION)?;
        Some(validate::newer_format(version))
    }

    /// Points a problem of the repaired file at the file as written, or drops it if it only
    /// follows from a part that was left out.
    fn as_written(&self, problem: Problem, repairs: &Recoveries) -> Option<Problem> {
        let (path, _) = self.walk(&problem.path, repairs)?;
        Some(Problem { path, ..problem })
    }

    /// Follows a path through the repaired tree as far as it leads.
    fn walk(&self, path: &KeyPath, repairs: &Recoveries) -> Option<(KeyPath, Span)> {
        let mut tree = self.root.as_deref()?;
        let mut span = tree
            .entries()
            .first()
            .map_or(0..0, |entry| entry.key.span.clone());
        let mut written = path.clone();
        for step in &mut written.0 {
            match step {
                Step::Key(key) => {
                    let mut entries = tree.entries().iter();
                    let Some(entry) = entries.find(|entry| repairs.name(entry) == &**key) else {
                        return Some((written, span));
                    };
                    if repairs.skips_entry(entry) {
                        return None;
                    }
                    *key = entry.name().into();
                    (tree, span) = (&entry.value, entry.focus().clone());
                }
                Step::Index(index) => {
                    let items = tree.items().iter().enumerate();
                    let mut kept = items.filter(|(_, item)| !repairs.skips_item(item));
                    if let Some((position, item)) = kept.nth(*index) {
                        *index = position;
                        (tree, span) = (item, item.focus().clone());
                    }
                }
            }
        }
        let is_gutted = match &tree.shape {
            Shape::List(_) => repairs.skips_within(tree),
            Shape::Mapping(entries) => {
                !entries.is_empty() && entries.iter().all(|entry| repairs.skips_entry(entry))
            }
            Shape::Scalar { .. } => false,
        };
        (!is_gutted).then_some((written, span))
    }
}

fn decode(bytes: &[u8]) -> (String, Result<(), Problem>) {
    if bytes.len() > limits::FILE_BYTES {
        let limit = limits::FILE_BYTES >> 20;
        let cause = format!("the file is larger than the limit of {limit} MiB");
        return (
            String::new(),
            Err(Problem::at(0..0, cause, "check that it is the right file")),
        );
    }
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    let garbage = if is_malformed {
        text.find(['\0', char::REPLACEMENT_CHARACTER])
    } else {
        text.find('\0')
    };
    let checked = match garbage {
        Some(at) => Err(Problem::at(
            at..at,
            "this is not UTF-8 text",
            "save the file as UTF-8",
        )),
        None => Ok(()),
    };
    (text.into_owned(), checked)
}
