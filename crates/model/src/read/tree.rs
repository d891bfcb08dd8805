//! YAML as a tree that remembers where each part was written.

use std::ops::Range;
use std::sync::Arc;

use foldhash::{HashMap, HashSet, HashSetExt};
use serde_saphyr::granit_parser::{ErrorKind, Event, Parser, ScalarStyle, ScanError, options};

use super::cost::{self, Cost};
use super::stray_characters;
use crate::value::quoted;
use crate::{Problem, limits};

/// Byte offsets into the text.
pub(super) type Span = Range<usize>;

#[derive(Debug)]
pub(super) struct Tree {
    pub(super) span: Span,
    pub(super) shape: Shape,
}

#[derive(Debug)]
pub(super) enum Shape {
    /// Only a plain scalar, one without quotes, can be anything but a string.
    Scalar {
        text: Box<str>,
        plain: bool,
    },
    List(Vec<Arc<Tree>>),
    Mapping(Vec<Entry>),
}

#[derive(Clone, Debug)]
pub(super) struct Entry {
    pub(super) key: Arc<Tree>,
    pub(super) value: Arc<Tree>,
}

impl Tree {
    pub(super) fn null() -> Self {
        let (text, plain) = ("".into(), true);
        Self {
            span: 0..0,
            shape: Shape::Scalar { text, plain },
        }
    }

    /// The same, in a text that has this many bytes before it.
    pub(super) fn moved_by(&self, bytes: usize) -> Arc<Self> {
        let shape = match &self.shape {
            Shape::Scalar { text, plain } => Shape::Scalar {
                text: text.clone(),
                plain: *plain,
            },
            Shape::List(items) => Shape::List(items.iter().map(|it| it.moved_by(bytes)).collect()),
            Shape::Mapping(entries) => {
                Shape::Mapping(Vec::from_iter(entries.iter().map(|it| Entry {
                    key: it.key.moved_by(bytes),
                    value: it.value.moved_by(bytes),
                })))
            }
        };
        Arc::new(Self {
            span: self.span.start + bytes..self.span.end + bytes,
            shape,
        })
    }

    pub(super) fn text(&self) -> Option<&str> {
        match &self.shape {
            Shape::Scalar { text, .. } => Some(text),
            _ => None,
        }
    }

    pub(super) fn is_null(&self) -> bool {
        matches!(&self.shape, Shape::Scalar { text, plain: true }
            if matches!(&**text, "" | "~" | "null" | "Null" | "NULL"))
    }

    pub(super) fn entries(&self) -> &[Entry] {
        match &self.shape {
            Shape::Mapping(entries) => entries,
            _ => &[],
        }
    }

    pub(super) fn items(&self) -> &[Arc<Tree>] {
        match &self.shape {
            Shape::List(items) => items,
            _ => &[],
        }
    }
}

impl Entry {
    pub(super) fn name(&self) -> &str {
        self.key.text().unwrap_or_default()
    }

    /// Whether, at the top of a file, it is only there to hold anchors or notes.
    pub(super) fn is_extension(&self) -> bool {
        self.name().starts_with("x-")
    }

    fn is_merge(&self) -> bool {
        matches!(&self.key.shape, Shape::Scalar { text, plain: true } if &**text == "<<")
    }
}

/// A mapping or list whose end has not been read yet.
struct Open {
    start: usize,
    anchor: usize,
    children: Vec<Arc<Tree>>,
    spent_before: Cost,
    depth: usize,
}

#[derive(Default)]
struct Builder {
    open: Vec<Open>,
    anchors: HashMap<usize, (Arc<Tree>, Cost)>,
    spent: Cost,
    root: Option<Arc<Tree>>,
    /// Set where a file may hold several.
    documents: Option<Vec<Arc<Tree>>>,
    duplicates: Vec<Problem>,
}

pub(super) struct Parsed {
    pub(super) root: Arc<Tree>,
    pub(super) cost: Cost,
    /// What is wrong but did not stop the reading.
    pub(super) problems: Vec<Problem>,
}

/// Reads one YAML document.
pub(super) fn parse(text: &str) -> Result<Parsed, Problem> {
    build(text, Builder::default())
}

/// Reads any number of documents as one list.
pub(super) fn parse_stream(text: &str) -> Result<Parsed, Problem> {
    build(
        text,
        Builder {
            documents: Some(Vec::new()),
            ..Builder::default()
        },
    )
}

fn build(text: &str, mut builder: Builder) -> Result<Parsed, Problem> {
    if let Some(at) = limits::past_last_line(text) {
        return Err(cost::refusal(at..at, limits::LINES, "lines"));
    }

    for event in Parser::new_from_str_with_options(text, options! { emit_comments: false }) {
        let (event, span) = event.map_err(|error| syntax_problem(text, &error))?;
        builder.take(event, span.byte_range().unwrap_or_default())?;
    }
    let list = (builder.documents).map(|items| {
        Arc::new(Tree {
            span: 0..0,
            shape: Shape::List(items),
        })
    });
    Ok(Parsed {
        root: list
            .or(builder.root)
            .unwrap_or_else(|| Arc::new(Tree::null())),
        cost: builder.spent,
        problems: builder.duplicates,
    })
}

fn syntax_problem(text: &str, error: &ScanError) -> Problem {
    let offset = error.marker().byte_offset().unwrap_or_default();
    // The parser reads ahead, and can meet its own bound on brackets before ours is checked.
    if matches!(error.kind(), ErrorKind::RecursionLimitExceeded) {
        return cost::too_deep(offset..offset);
    }
    stray_characters::behind_syntax_error(text, error.marker().line()).unwrap_or_else(|| {
        Problem::at(
            offset..offset,
            format!("this is not valid YAML: {}", error.info()),
            "check the indentation, quotes and brackets here and just above",
        )
    })
}

impl Builder {
    fn take(&mut self, event: Event<'_>, span: Span) -> Result<(), Problem> {
        match event {
            Event::Scalar {
                value,
                style,
                anchor_id,
                tag,
                ..
            } => {
                let is_tagged_text = tag.is_some_and(|tag| tag.is_yaml_core_schema_tag("str"));
                let plain = matches!(style, ScalarStyle::Plain { .. }) && !is_tagged_text;
                // The parser spells a value that was left out as `~`.
                let text = if plain && span.is_empty() { "" } else { &value };
                self.scalar(text, plain, anchor_id, span)
            }
            Event::Alias { anchor_id, .. } => self.alias(anchor_id, span),
            Event::SequenceStart { anchor_id, .. } => self.begin(Cost::LIST, anchor_id, span),
            Event::MappingStart { anchor_id, .. } => self.begin(Cost::MAPPING, anchor_id, span),
            Event::SequenceEnd { .. } => self.end(span, |_, items| Ok(Shape::List(items))),
            Event::MappingEnd { .. } => self.end(span, Self::mapping),
            _ => Ok(()),
        }
    }

    fn scalar(
        &mut self,
        text: &str,
        plain: bool,
        anchor: usize,
        span: Span,
    ) -> Result<(), Problem> {
        // A stream is as a rule some vendor's, with prose in it that only looks like a slip.
        if plain
            && self.documents.is_none()
            && let Some(problem) = stray_characters::in_plain_scalar(text, &span)
        {
            return Err(problem);
        }
        let shape = Shape::Scalar {
            text: text.into(),
            plain,
        };
        let tree = Tree { span, shape };
        let cost = Cost::scalar(text.len(), tree.is_null());
        self.spend(cost, &tree.span)?;
        self.place(Arc::new(tree), anchor, cost)
    }

    fn alias(&mut self, anchor: usize, span: Span) -> Result<(), Problem> {
        let Some((tree, cost)) = self.anchors.get(&anchor).cloned() else {
            let cause = "this alias stands inside its own anchor";
            return Err(Problem::at(span, cause, "write the value out"));
        };
        self.spend(cost, &span)?;
        self.place(tree, 0, cost)
    }

    fn begin(&mut self, cost: Cost, anchor: usize, span: Span) -> Result<(), Problem> {
        let spent_before = self.spent;
        self.spend(cost, &span)?;
        self.open.push(Open {
            start: span.start,
            anchor,
            children: Vec::new(),
            spent_before,
            depth: 0,
        });
        Ok(())
    }

    fn end(
        &mut self,
        span: Span,
        shape: impl FnOnce(&mut Self, Vec<Arc<Tree>>) -> Result<Shape, Problem>,
    ) -> Result<(), Problem> {
        let Some(open) = self.open.pop() else {
            return Ok(());
        };
        let cost = self.spent.since(open.spent_before, open.depth + 1);
        let (span, shape) = (open.start..span.end, shape(self, open.children)?);
        self.place(Arc::new(Tree { span, shape }), open.anchor, cost)
    }

    fn spend(&mut self, cost: Cost, span: &Span) -> Result<(), Problem> {
        self.spent.add(cost);
        self.spent.within_limits(self.open.len() + cost.depth, span)
    }

    fn place(&mut self, tree: Arc<Tree>, anchor: usize, cost: Cost) -> Result<(), Problem> {
        if anchor != 0 {
            if self.anchors.len() == limits::ANCHORS {
                return Err(cost::refusal(tree.span.clone(), limits::ANCHORS, "anchors"));
            }
            self.anchors.insert(anchor, (Arc::clone(&tree), cost));
        }
        match self.open.last_mut() {
            Some(parent) => {
                parent.depth = parent.depth.max(cost.depth);
                parent.children.push(tree);
            }
            None if tree.is_null() => {}
            None if let Some(documents) = &mut self.documents => documents.push(tree),
            None if self.root.is_none() => self.root = Some(tree),
            None => {
                return Err(Problem::at(
                    tree.span.start..tree.span.start,
                    "a second YAML document starts here",
                    "remove the `---` above, or move what follows to a file of its own",
                ));
            }
        }
        Ok(())
    }

    /// Pairs keys with values, and brings in what `<<` merges.
    fn mapping(&mut self, children: Vec<Arc<Tree>>) -> Result<Shape, Problem> {
        let (pairs, _) = children.as_chunks();
        let written = pairs
            .iter()
            .cloned()
            .map(|[key, value]| Entry { key, value });
        let (merges, own): (Vec<_>, Vec<_>) = written.partition(Entry::is_merge);
        let mut seen = HashSet::with_capacity(own.len());
        let mut entries = Vec::with_capacity(own.len());
        for entry in &own {
            let span = entry.key.span.clone();
            let Some(name) = entry.key.text() else {
                let fix = "put quotes around text that starts with `{` or `[`";
                return Err(Problem::at(span, "this key is a mapping or a list", fix));
            };
            if name.len() > limits::KEY_BYTES {
                let cause = format!("this key passes the limit of {} bytes", limits::KEY_BYTES);
                return Err(Problem::at(span, cause, "shorten it"));
            }
            if seen.insert(name) {
                entries.push(entry.clone());
            } else if self.duplicates.len() < limits::ERRORS {
                let cause = format!("duplicate key {}", quoted(name));
                self.duplicates
                    .push(Problem::at(span, cause, "keep one of the two"));
            }
        }
        for merge in &merges {
            let merged = merged_mappings(merge)?
                .iter()
                .flat_map(|from| from.entries());
            entries.extend(merged.filter(|entry| seen.insert(entry.name())).cloned());
        }
        Ok(Shape::Mapping(entries))
    }
}

fn merged_mappings(merge: &Entry) -> Result<&[Arc<Tree>], Problem> {
    let sources = match &merge.value.shape {
        Shape::List(items) => items,
        _ => std::slice::from_ref(&merge.value),
    };
    if sources
        .iter()
        .all(|from| matches!(from.shape, Shape::Mapping(_)))
    {
        return Ok(sources);
    }
    Err(Problem::at(
        merge.key.span.clone(),
        "`<<` can only merge mappings",
        "give it the alias of a mapping, or a list of them",
    ))
}
