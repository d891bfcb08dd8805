//! Finding the files that a cluster file `extends`.
//!
//! Their texts are appended to its own, so that a span still names one place in one file.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::cost::Cost;
use super::tree::{self, Parsed, Shape, Span, Tree};
use super::{Source, decode, merge};
use crate::{Problem, limits};

pub(super) const KEY: &str = "extends";

impl Source {
    /// Merges in the files that this one `extends`. `file` is its own path. `read` gives a path's
    /// canonical form, by which a file is known again, and its bytes.
    #[must_use]
    pub fn with_bases(
        self,
        file: &Path,
        mut read: impl FnMut(&Path) -> io::Result<(PathBuf, Vec<u8>)>,
    ) -> Self {
        let (Some(root), Some(_)) = (&self.root, self.entry(KEY)) else {
            return self;
        };
        let mut search = Search {
            folder: file.parent().unwrap_or(Path::new("")),
            read: &mut read,
            text: self.text.clone(),
            cost: self.cost,
            problems: self.syntax.clone(),
            starts: Vec::new(),
            open: Vec::new(),
            done: Vec::new(),
            merged: Arc::new(Tree::null()),
        };
        let found = search.visit(root, Path::new(""));
        let Search {
            text,
            cost,
            problems,
            starts,
            merged,
            ..
        } = search;
        let parsed = found.map(|()| Parsed {
            root: merged,
            cost,
            problems,
        });
        Self {
            bases: starts,
            ..Self::parsed(text, parsed)
        }
    }
}

type Read<'a> = &'a mut dyn FnMut(&Path) -> io::Result<(PathBuf, Vec<u8>)>;

struct Search<'a> {
    folder: &'a Path,
    read: Read<'a>,
    text: String,
    cost: Cost,
    problems: Vec<Problem>,
    starts: Vec<(usize, PathBuf)>,
    /// The bases that lead to the one being read.
    open: Vec<PathBuf>,
    done: Vec<PathBuf>,
    merged: Arc<Tree>,
}

impl Search<'_> {
    /// Merges a file's bases and then the file, which lies in `within` as the cluster file sees it.
    fn visit(&mut self, root: &Arc<Tree>, within: &Path) -> Result<(), Problem> {
        let named = root.entries().iter().find(|it| it.name() == KEY);
        let bases = match named.map(|it| &it.value) {
            Some(list) if matches!(list.shape, Shape::List(_)) => list.items(),
            Some(one) if !one.is_null() => std::slice::from_ref(one),
            _ => &[],
        };
        for base in bases {
            let path = base.text().filter(|_| !base.is_null()).ok_or_else(|| {
                Problem::at(
                    base.span.clone(),
                    "this is not a file's path",
                    "give `extends` one path, or a list of them",
                )
            })?;
            self.include(&within.join(path), &base.span)?;
        }
        self.merged = merge::file(&self.merged, root, within);
        Ok(())
    }

    fn include(&mut self, relative: &Path, named_at: &Span) -> Result<(), Problem> {
        let refuse = |cause: String, fix: &str| Problem::at(named_at.clone(), cause, fix);
        let path = self.folder.join(relative);
        let (canonical, bytes) = (self.read)(&path).map_err(|cause| {
            refuse(
                format!("cannot read {}: {cause}", path.display()),
                "correct the path, which starts at this file's folder",
            )
        })?;
        if self.open.contains(&canonical) {
            return Err(refuse(
                format!("{} extends itself, in a circle", path.display()),
                "remove one `extends` of the circle",
            ));
        }
        // Merged again, a shared base would undo what the files in between have set.
        if self.done.contains(&canonical) {
            return Ok(());
        }
        if self.open.len() >= limits::BASE_DEPTH || self.starts.len() >= limits::BASES {
            let cause = format!(
                "`extends` passes the limit of {} levels or {} files",
                limits::BASE_DEPTH,
                limits::BASES
            );
            return Err(refuse(cause, "use fewer files"));
        }
        let (text, checked) = decode(&bytes);
        if self.text.len() + text.len() > limits::FILE_BYTES {
            let cause = format!(
                "together the files pass the limit of {} MiB",
                limits::FILE_BYTES >> 20
            );
            return Err(refuse(cause, "check that it is the right file"));
        }
        self.text.push('\n');
        let start = self.text.len();
        self.text.push_str(&text);
        self.starts.push((start, path));
        let moved = |mut problem: Problem| {
            problem.span = problem.span.map(|it| it.start + start..it.end + start);
            problem
        };
        let parsed = checked.and_then(|()| tree::parse(&text)).map_err(moved)?;
        self.problems.extend(parsed.problems.into_iter().map(moved));
        self.cost.add(parsed.cost);
        self.cost.within_limits(0, named_at)?;
        if !matches!(parsed.root.shape, Shape::Mapping(_)) && !parsed.root.is_null() {
            return Err(Problem::at(
                start..start,
                "this file is not a mapping",
                "write it with the keys of a cluster file",
            ));
        }
        self.open.push(canonical);
        self.visit(
            &parsed.root.moved_by(start),
            relative.parent().unwrap_or(Path::new("")),
        )?;
        self.done.extend(self.open.pop());
        Ok(())
    }
}
