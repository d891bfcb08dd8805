//! Indented JSON in which a list or a host takes one line, so that a plan diffs by entry.

use std::io::{Result, Write};

use serde_json::ser::Formatter;

/// The document, its networks, a network, and that network's blocks or hosts.
const INDENTED_LEVELS: usize = 4;

#[derive(Default)]
pub(super) struct Layout {
    /// How many objects and lists are open.
    open: usize,
    /// How many of them, from the outside, give each item a line of its own.
    indented: usize,
}

impl Layout {
    fn is_indented(&self) -> bool {
        self.open == self.indented
    }

    fn new_line<W: ?Sized + Write>(&self, out: &mut W) -> Result<()> {
        out.write_all(b"\n")?;
        (0..self.open).try_for_each(|_| out.write_all(b"  "))
    }
}

impl Formatter for Layout {
    fn begin_array<W: ?Sized + Write>(&mut self, out: &mut W) -> Result<()> {
        self.open += 1;
        out.write_all(b"[")
    }

    fn begin_array_value<W: ?Sized + Write>(&mut self, out: &mut W, first: bool) -> Result<()> {
        if first { Ok(()) } else { out.write_all(b", ") }
    }

    fn end_array<W: ?Sized + Write>(&mut self, out: &mut W) -> Result<()> {
        self.open -= 1;
        out.write_all(b"]")
    }

    fn begin_object<W: ?Sized + Write>(&mut self, out: &mut W) -> Result<()> {
        self.indented += usize::from(self.is_indented() && self.open < INDENTED_LEVELS);
        self.open += 1;
        out.write_all(b"{")
    }

    fn begin_object_key<W: ?Sized + Write>(&mut self, out: &mut W, first: bool) -> Result<()> {
        if !self.is_indented() {
            return self.begin_array_value(out, first);
        }
        if !first {
            out.write_all(b",")?;
        }
        self.new_line(out)
    }

    fn begin_object_value<W: ?Sized + Write>(&mut self, out: &mut W) -> Result<()> {
        out.write_all(b": ")
    }

    fn end_object<W: ?Sized + Write>(&mut self, out: &mut W) -> Result<()> {
        self.open -= 1;
        if self.indented > self.open {
            self.indented = self.open;
            self.new_line(out)?;
        }
        out.write_all(b"}")
    }
}
