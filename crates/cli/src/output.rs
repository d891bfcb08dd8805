//! Results go to stdout, and everything else to stderr. Colour is dropped for pipes and NO_COLOR.

use std::fmt::Display;
use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;

use anstream::AutoStream;
use anstream::stream::RawStream;
use anstyle::{AnsiColor, Style};
use serde::Serialize;

use crate::activity;
use crate::arguments::Form;
use crate::failure::{Failure, Result};

pub(crate) const BOLD: Style = Style::new().bold();
pub(crate) const DIM: Style = Style::new().dimmed();
pub(crate) const GOOD: Style = AnsiColor::Green.on_default();
pub(crate) const NOTABLE: Style = AnsiColor::Yellow.on_default().bold();
pub(crate) const BAD: Style = AnsiColor::Red.on_default().bold();

const NARROWEST: usize = 40;
/// Half of what a pipe holds on Linux, so that a write seldom waits for the reader.
const PIPE_BYTES: usize = 32 << 10;

/// Writes a result that is already in its final form.
pub(crate) fn print(text: impl Display) -> Result {
    let (text, mut stdout) = (text.to_string(), io::stdout().lock());
    activity::aside(false, || finish(write_whole(&mut stdout, &text), stdout))
}

/// Dropping colours cuts a text into pieces, between which another program's output could land.
fn write_whole(stream: &mut impl RawStream, text: &str) -> io::Result<()> {
    let mut whole = AutoStream::new(Vec::new(), AutoStream::choice(stream));
    whole.write_all(text.as_bytes())?;
    stream.write_all(&whole.into_inner())
}

/// JSON holds no colour, and is spared the search for it.
pub(crate) fn json(value: &impl Serialize) -> Result {
    let mut stdout = BufWriter::with_capacity(PIPE_BYTES, io::stdout().lock());
    activity::aside(false, || {
        let written = serde_json::to_writer_pretty(&mut stdout, value).map_err(io::Error::from);
        finish(written.and_then(|()| stdout.write_all(b"\n")), stdout)
    })
}

fn finish(written: io::Result<()>, mut stdout: impl Write) -> Result {
    match written.and_then(|()| stdout.flush()) {
        // Whoever reads through `head` has seen enough.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(Failure::System(error)),
        _ => Ok(()),
    }
}

impl Form {
    /// Writes a result in the form that was asked for.
    pub(crate) fn print(self, data: &impl Serialize, text: impl Display) -> Result {
        match self {
            Self::Text | Self::Markdown => print(text),
            Self::Json | Self::Terraform => json(data),
        }
    }
}

/// A closed stderr must not stop a run halfway.
pub(crate) fn say(line: impl Display) {
    let line = format!("{line}\n");
    activity::aside(true, || write_whole(&mut io::stderr(), &line).ok());
}

/// `COLUMNS`, or else the width of the terminal that a stream leads to.
fn columns(stream: impl AsFd) -> Option<usize> {
    let stated = std::env::var("COLUMNS").ok().and_then(|it| it.parse().ok());
    let measured = || Some(rustix::termios::tcgetwinsize(stream).ok()?.ws_col.into());
    stated.or_else(measured).filter(|it| *it >= NARROWEST)
}

/// The width that results are laid out for.
pub(crate) fn width() -> usize {
    columns(io::stdout()).unwrap_or(80)
}

/// A message stays one line in a log, where it is searched for.
pub(crate) fn message_width() -> usize {
    columns(io::stderr()).unwrap_or(usize::MAX)
}

/// Breaks lines between words, so that a name or a path stays whole.
pub(crate) fn wrapped(text: &str, width: usize, first: &str, rest: &str) -> String {
    let options = textwrap::Options::new(width)
        .initial_indent(first)
        .subsequent_indent(rest)
        .break_words(false)
        .word_splitter(textwrap::WordSplitter::NoHyphenation);
    textwrap::fill(text, options)
}

/// A line of a result, with its ending. What does not fit goes on further in.
pub(crate) fn line(indent: usize, text: impl Display) -> String {
    let first = " ".repeat(indent);
    wrapped(&text.to_string(), width(), &first, &format!("{first}  ")) + "\n"
}

pub(crate) fn error(message: impl Display) {
    say(format_args!("{BAD}error{BAD:#}: {message}"));
}

/// `1 node`, `2 nodes`.
pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub(crate) fn joined<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    items
        .into_iter()
        .map(|item| item.to_string())
        .collect::<Vec<_>>()
        .join(", ")
}
