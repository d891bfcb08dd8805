//! A source file as data, with a record of which settings were used. Whatever a converter does
//! not take is reported, so nothing can be dropped silently.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::{Path, PathBuf};

use keelwright_model::{KeyPath, Problem, Source, limits};
use serde_json::Value;

use crate::hcl_variables::Variables;
use crate::limits::CopySize;
use crate::outcome::Draft;
use crate::secret_tracker::SecretTracker;
use crate::settings::{Setting, is_blank};
use crate::{Error, Note, NoteKind, SourceError, hcl};

const SIMPLIFY: &str = "make the file simpler";

#[derive(Clone)]
pub(crate) struct Document {
    file: PathBuf,
    source: Source,
    /// Where settings start, for a syntax that `source` does not know.
    offsets: BTreeMap<KeyPath, usize>,
    /// Settings that are given, but by an expression.
    computed: BTreeSet<KeyPath>,
    /// Those, and settings that took a variable's default, which Terraform may have been told to replace.
    uncertain: BTreeSet<KeyPath>,
    pub(crate) value: Value,
    pub(crate) secret_tracker: RefCell<SecretTracker>,
    record: RefCell<Record>,
}

#[derive(Clone, Default)]
struct Record {
    taken: foldhash::HashSet<KeyPath>,
    reasons: BTreeMap<KeyPath, &'static str>,
    /// For parts of the cluster file, the settings that they came from.
    origins: BTreeMap<KeyPath, KeyPath>,
    notes: Vec<Note>,
    mistakes: Vec<SourceError>,
    copied: CopySize,
    /// Past a limit, settings read as absent, and what follows from that is no mistake.
    is_over_limit: bool,
}

/// Reads no further than it takes to see that a file is too large.
pub(crate) fn read(file: &Path) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    let most = limits::FILE_BYTES as u64 + 1;
    match std::fs::File::open(file).and_then(|open| open.take(most).read_to_end(&mut bytes)) {
        Ok(_) => Ok(bytes),
        Err(cause) => Err(Error::Read {
            file: file.to_owned(),
            cause,
        }),
    }
}

pub(crate) fn mistake(file: &Path, source: &Source, problem: Problem) -> SourceError {
    let at = source.locate(&problem);
    SourceError {
        file: file.to_owned(),
        line: at.line,
        column: at.column,
        problem,
    }
}

pub(crate) fn invalid(
    file: &Path,
    source: &Source,
    problems: impl IntoIterator<Item = Problem>,
) -> Error {
    Error::Invalid(
        problems
            .into_iter()
            .map(|problem| mistake(file, source, problem))
            .collect(),
    )
}

/// A file in a syntax that is not YAML's, decoded.
pub(crate) fn plain(file: &Path, bytes: &[u8]) -> Result<Source, Error> {
    match Source::plain(bytes) {
        (source, None) => Ok(source),
        (source, problem) => Err(invalid(file, &source, problem)),
    }
}

impl Document {
    pub(crate) fn yaml(file: &Path) -> Result<Self, Error> {
        let source = Source::new(read(file)?);
        let value = source
            .value()
            .map_err(|problems| invalid(file, &source, problems.0))?;
        Self::new(file, source, value, BTreeMap::new())
    }

    /// `.tfvars`, `.tfvars.json`, or a file with a module block.
    pub(crate) fn terraform(file: &Path, variables: Option<&Variables>) -> Result<Self, Error> {
        let source = plain(file, &read(file)?)?;
        if source.text().trim_start().starts_with('{') {
            return Self::yaml(file);
        }
        let parsed = hcl::parse(source.text(), variables)
            .map_err(|problem| invalid(file, &source, [problem]))?;
        let mut document = Self::new(file, source, parsed.value, parsed.offsets)?;
        document.computed = parsed.computed.into_iter().collect();
        document.uncertain.clone_from(&document.computed);
        for (path, variable) in parsed.assumed {
            if document.uncertain.insert(path.clone()) {
                document.warn(&path, format!("this is the default of `{variable}`: check that Terraform is given no other value"));
            }
        }
        for block in parsed.other_blocks {
            document.note(
                NoteKind::NotCarried,
                block,
                "it is not a setting of the cluster",
            );
        }
        Ok(document)
    }

    fn new(
        file: &Path,
        source: Source,
        value: Value,
        offsets: BTreeMap<KeyPath, usize>,
    ) -> Result<Self, Error> {
        if !value.is_object() || is_blank(&value) {
            let problem = Problem::at(
                0..0,
                "there are no settings here",
                "check that it is the right file",
            );
            return Err(invalid(file, &source, [problem]));
        }
        if let Some(cause) = CopySize::of(&value).excess_as_written() {
            return Err(invalid(file, &source, [Problem::at(0..0, cause, SIMPLIFY)]));
        }
        Ok(Self {
            file: file.to_owned(),
            source,
            offsets,
            computed: BTreeSet::new(),
            uncertain: BTreeSet::new(),
            value,
            secret_tracker: RefCell::default(),
            record: RefCell::default(),
        })
    }

    pub(crate) fn root(&self) -> Setting<'_> {
        Setting::new(self, KeyPath::root(), &self.value)
    }

    pub(crate) fn converted<T: Into<Draft>>(
        self,
        convert: impl FnOnce(&Setting<'_>) -> T,
    ) -> (Self, Draft) {
        let draft = convert(&self.root()).into();
        (self, draft)
    }

    /// The folder that the file's relative paths start from.
    pub(crate) fn folder(&self) -> &Path {
        self.file.parent().unwrap_or(Path::new(""))
    }

    /// Whether the value at `path` is written without quotes, and so has no fixed type.
    pub(crate) fn is_unquoted(&self, path: &KeyPath) -> bool {
        let at = self.source.locate(&Problem::error(path, "", ""));
        let written = self.source.text().get(at.span);
        written.is_some_and(|text| !text.starts_with(['"', '\'']))
    }

    /// Counts what is copied out of the source, and says whether the limits allow it.
    pub(crate) fn charge_copy(&self, weight: impl FnOnce() -> CopySize) -> bool {
        if self.is_over_limit() {
            return false;
        }
        let mut record = self.record.borrow_mut();
        record.copied.add(weight());
        let Some(cause) = record.copied.excess_as_copied() else {
            return true;
        };
        record.is_over_limit = true;
        let problem = Problem::at(0..0, cause, SIMPLIFY);
        record
            .mistakes
            .push(mistake(&self.file, &self.source, problem));
        false
    }

    pub(crate) fn is_over_limit(&self) -> bool {
        self.record.borrow().is_over_limit
    }

    pub(crate) fn is_computed(&self, path: &KeyPath) -> bool {
        self.computed.contains(path)
    }

    /// Whether the file leaves no doubt about the value at `path`, or about any part of it.
    pub(crate) fn is_certain(&self, path: &KeyPath) -> bool {
        !(self.uncertain.iter()).any(|it| it.starts_with(path) || path.starts_with(it))
    }

    /// Makes the contents of a file beside the cluster file, and says whether a secret went into them.
    pub(crate) fn apart<T>(&self, make: impl FnOnce() -> T) -> (T, bool) {
        let outer = std::mem::take(&mut self.secret_tracker.borrow_mut().used);
        let made = make();
        let own = std::mem::replace(&mut self.secret_tracker.borrow_mut().used, outer);
        (made, !own.is_empty())
    }

    pub(crate) fn take(&self, path: &KeyPath) {
        self.secret_tracker.borrow_mut().note_use(path);
        let taken = &mut self.record.borrow_mut().taken;
        if !taken.contains(path) {
            taken.insert(path.clone());
        }
    }

    pub(crate) fn explain(&self, path: &KeyPath, reason: &'static str) {
        self.record
            .borrow_mut()
            .reasons
            .insert(path.clone(), reason);
    }

    pub(crate) fn trace(&self, key: KeyPath, setting: &KeyPath) {
        self.record
            .borrow_mut()
            .origins
            .insert(key, setting.clone());
    }

    pub(crate) fn note(&self, kind: NoteKind, setting: impl ToString, message: impl Into<String>) {
        let (setting, message) = (setting.to_string(), message.into());
        self.record.borrow_mut().notes.push(Note {
            kind,
            setting,
            message,
        });
    }

    pub(crate) fn warn(&self, setting: &KeyPath, message: impl Into<String>) {
        self.note(NoteKind::Warning, setting, message);
    }

    pub(crate) fn defaulted(&self, key: &str, value: impl Into<String>) {
        self.note(NoteKind::Defaulted, key, value);
    }

    /// Takes back the report of a value that the cluster file turns out not to need.
    pub(crate) fn forget_default(&self, key: &str) {
        let notes = &mut self.record.borrow_mut().notes;
        notes.retain(|note| (note.kind, &*note.setting) != (NoteKind::Defaulted, key));
    }

    /// Reports a value that the source leaves to its own tool.
    pub(crate) fn implied(&self, key: &str, value: &str) {
        self.defaulted(key, format!("{value}, the default of the source's tool"));
    }

    pub(crate) fn fail(&self, problem: Problem) {
        if !self.accepts_more_errors() {
            return;
        }
        let mut above = self.offsets.range(..=&problem.path).rev();
        let placed = match above.find(|(path, _)| problem.path.starts_with(path)) {
            Some((_, &offset)) => Problem::at(offset..offset, "", ""),
            None => problem.clone(),
        };
        self.add_error(SourceError {
            problem,
            ..mistake(&self.file, &self.source, placed)
        });
    }

    pub(crate) fn add_error(&self, mistake: SourceError) {
        if self.accepts_more_errors() && !self.record.borrow().mistakes.contains(&mistake) {
            self.record.borrow_mut().mistakes.push(mistake);
        }
    }

    fn accepts_more_errors(&self) -> bool {
        !self.is_over_limit() && self.record.borrow().mistakes.len() < limits::ERRORS
    }

    /// Reports problems of the cluster file at the settings that they came from.
    pub(crate) fn blame(&self, problems: impl IntoIterator<Item = Problem>) {
        let leaves = self.root().leaves();
        for problem in problems {
            self.blame_among(&leaves, problem);
        }
    }

    /// Picks a setting whose value the problem names, in the nearest part whose origin is known.
    fn blame_among(&self, leaves: &[Setting<'_>], problem: Problem) {
        let record = self.record.borrow();
        let traced = record
            .origins
            .iter()
            .rfind(|(key, _)| problem.path.starts_with(key));
        let origin = traced.map(|(_, origin)| origin.clone()).unwrap_or_default();
        drop(record);
        let words: Vec<&str> = problem
            .cause
            .split('`')
            .chain(problem.cause.split([' ', ',']))
            .collect();
        let named = leaves.iter().find(|leaf| {
            leaf.path().starts_with(&origin)
                && leaf
                    .peek()
                    .as_str()
                    .is_some_and(|text| !text.is_empty() && words.contains(&text))
        });
        let path = named.map_or(origin, |leaf| leaf.path().clone());
        let cause = match problem.path {
            key if key == KeyPath::root() => problem.cause,
            key => format!("{} (as `{key}` of the cluster file)", problem.cause),
        };
        self.fail(Problem::error(path, cause, problem.fix));
    }

    pub(crate) fn fail_on_errors(&self) -> Result<(), Error> {
        let mut mistakes = std::mem::take(&mut self.record.borrow_mut().mistakes);
        let secret_tracker = self.secret_tracker.borrow();
        for SourceError { problem, .. } in &mut mistakes {
            problem.cause = secret_tracker.masked(&problem.cause);
            problem.fix = secret_tracker.masked(&problem.fix);
        }
        if mistakes.is_empty() {
            Ok(())
        } else {
            Err(Error::Invalid(mistakes))
        }
    }

    pub(crate) fn into_notes(self) -> Vec<Note> {
        let taken = BTreeSet::from_iter(self.record.borrow_mut().taken.drain());
        self.report_untaken(&self.root(), &taken, "Keelwright has no such setting");
        let record = self.record.into_inner();
        let computed = self.computed.iter().map(|path| Note {
            kind: NoteKind::NotCarried,
            setting: path.to_string(),
            message: (*record
                .reasons
                .get(path)
                .unwrap_or(&"only Terraform can work out its value"))
            .into(),
        });
        let mut notes = Vec::from_iter(computed.chain(record.notes));
        let mut seen = BTreeSet::new();
        notes.retain(|note| seen.insert((note.setting.clone(), note.message.clone())));
        notes.sort_by_key(|note| note.kind);
        let secret_tracker = self.secret_tracker.into_inner();
        for note in &mut notes {
            note.message = secret_tracker.masked(&note.message);
        }
        notes
    }

    /// A block of which nothing was taken is reported once, as a whole.
    fn report_untaken(
        &self,
        setting: &Setting<'_>,
        taken: &BTreeSet<KeyPath>,
        reason: &'static str,
    ) {
        let (path, record) = (setting.path(), self.record.borrow());
        if taken.contains(path) || is_blank(setting.peek()) {
            return;
        }
        let reason = record.reasons.get(path).copied().unwrap_or(reason);
        let below = (std::ops::Bound::Excluded(path), std::ops::Bound::Unbounded);
        let next = [
            taken.range::<KeyPath, _>(below).next(),
            record
                .reasons
                .range::<KeyPath, _>(below)
                .next()
                .map(|(path, _)| path),
        ];
        let is_mixed = next
            .into_iter()
            .flatten()
            .any(|next| next.starts_with(path));
        drop(record);
        let children = setting.children();
        if is_mixed && !children.is_empty() {
            children
                .iter()
                .for_each(|child| self.report_untaken(child, taken, reason));
        } else {
            self.note(NoteKind::NotCarried, path, reason);
        }
    }
}
