//! Indented JSON in which a list or a host takes one line, so that a plan diffs by entry.

use std::io::{Result, Write};

use serde_json::ser::Formatter;

/// The document, its networks, a network, and that network's blocks or hosts.
const INDENTED_LEVELS: usize = 4;

#[derive(Default)]
pub(super) struct Layout {
    /// For each open object or list, whether its items have lines of their own.
    open: Vec<bool>,
}

impl Layout {
    fn is_indented(&self) -> bool {
        self.open.last().is_none_or(|indented| *indented)
    }

    fn new_line<W: ?Sized + Write>(&self, out: &mut W) -> Result<()> {
        out.write_all(b"\n")?;
        self.open.iter().try_for_each(|_| out.write_all(b"  "))
    }
}

impl Formatter for Layout {
    fn begin_array<W: ?Sized + Write>(&mut self, out: &mut W) -> Result<()> {
        self.open.push(false);
        out.write_all(b"[")
    }

    fn begin_array_value<W: ?Sized + Write>(&mut self, out: &mut W, first: bool) -> Result<()> {
        out.write_all(if first { b"" } else { b", " })
    }

    fn end_array<W: ?Sized + Write>(&mut self, out: &mut W) -> Result<()> {
        self.open.pop();
        out.write_all(b"]")
    }

    fn begin_object<W: ?Sized + Write>(&mut self, out: &mut W) -> Result<()> {
        self.open
            .push(self.is_indented() && self.open.len() < INDENTED_LEVELS);
        out.write_all(b"{")
    }

    fn begin_object_key<W: ?Sized + Write>(&mut self, out: &mut W, first: bool) -> Result<()> {
        if !self.is_indented() {
            return self.begin_array_value(out, first);
        }
        out.write_all(if first { b"" } else { b"," })?;
        self.new_line(out)
    }

    fn begin_object_value<W: ?Sized + Write>(&mut self, out: &mut W) -> Result<()> {
        out.write_all(b": ")
    }

    fn end_object<W: ?Sized + Write>(&mut self, out: &mut W) -> Result<()> {
        if self.open.pop() == Some(true) {
            self.new_line(out)?;
        }
        out.write_all(b"}")
    }
}
