//! Aligned columns.

use std::fmt;

use crate::output::{self, BOLD};

/// A table with no rows shows nothing.
pub(crate) struct Table<const N: usize> {
    heading: [String; N],
    rows: Vec<[String; N]>,
    wraps: bool,
}

impl<const N: usize> Table<N> {
    pub(crate) fn new(heading: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> Self {
        Self {
            heading: heading.map(str::to_owned),
            rows: rows.into_iter().collect(),
            wraps: false,
        }
    }

    /// Keeps to the width, by going on in the last column of further lines.
    pub(crate) fn wrapping(self) -> Self {
        Self {
            wraps: true,
            ..self
        }
    }
}

impl<const N: usize> fmt::Display for Table<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.rows.is_empty() {
            return Ok(());
        }
        let mut widths = [0; N];
        for row in self.rows.iter().chain([&self.heading]) {
            for (width, cell) in widths.iter_mut().zip(row) {
                *width = cell.chars().count().max(*width);
            }
        }
        let line = |row: &[String; N]| {
            let cells: String = row
                .iter()
                .zip(widths)
                .map(|(cell, width)| format!("{cell:width$}  "))
                .collect();
            let indent = widths.iter().rev().skip(1).map(|it| it + 2).sum();
            let width = if self.wraps {
                output::width()
            } else {
                usize::MAX
            };
            output::wrapped(cells.trim_end(), width, "", &" ".repeat(indent))
        };
        writeln!(f, "{BOLD}{}{BOLD:#}", line(&self.heading))?;
        self.rows
            .iter()
            .try_for_each(|row| writeln!(f, "{}", line(row)))
    }
}

/// The parts that are not empty, with a blank line between them.
pub(crate) fn paragraphs(parts: &[&dyn fmt::Display]) -> String {
    let texts = parts.iter().map(ToString::to_string);
    texts
        .filter(|text| !text.is_empty())
        .collect::<Vec<_>>()
        .join("\n")
}
