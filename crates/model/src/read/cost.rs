//! What a part of a file would cost if its aliases were written out.

use super::tree::Span;
use crate::{Problem, limits};

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Cost {
    values: usize,
    mappings: usize,
    bytes: usize,
    pub(super) depth: usize,
}

impl Cost {
    pub(super) const LIST: Self = Self {
        values: 1,
        mappings: 0,
        bytes: 0,
        depth: 1,
    };
    pub(super) const MAPPING: Self = Self {
        mappings: 1,
        ..Self::LIST
    };

    /// Where a block of settings is expected, an empty value is read as one.
    pub(super) fn scalar(bytes: usize, is_empty: bool) -> Self {
        Self {
            values: 1,
            mappings: is_empty.into(),
            bytes,
            depth: 0,
        }
    }

    pub(super) fn add(&mut self, part: Self) {
        self.values += part.values;
        self.mappings += part.mappings;
        self.bytes += part.bytes;
    }

    /// The cost of the part that was added to `before`.
    pub(super) fn since(self, before: Self, depth: usize) -> Self {
        Self {
            values: self.values - before.values,
            mappings: self.mappings - before.mappings,
            bytes: self.bytes - before.bytes,
            depth,
        }
    }

    /// Refuses a file that has this much in it, at this depth and place.
    pub(super) fn within_limits(self, depth: usize, span: &Span) -> Result<(), Problem> {
        let (limit, what) = if depth > limits::DEPTH {
            return Err(too_deep(span.clone()));
        } else if self.values > limits::VALUES {
            (limits::VALUES, "values, aliases included")
        } else if self.mappings > limits::MAPPINGS {
            (
                limits::MAPPINGS,
                "mappings and empty values, aliases included",
            )
        } else if self.bytes > limits::FILE_BYTES {
            (limits::FILE_BYTES >> 20, "MiB, aliases included")
        } else {
            return Ok(());
        };
        Err(refusal(span.clone(), limit, what))
    }

    /// How often such a file may be read before the reading gives up: twice for the largest.
    pub(super) fn max_passes(self) -> usize {
        let by_values = limits::VALUES / self.values.max(1);
        let by_mappings = limits::MAPPINGS / self.mappings.max(1);
        let by_bytes = limits::FILE_BYTES / self.bytes.max(1);
        (2 * by_values.min(by_mappings).min(by_bytes)).clamp(2, limits::ERRORS)
    }
}

pub(super) fn too_deep(span: Span) -> Problem {
    refusal(span, limits::DEPTH, "levels of nesting")
}

pub(super) fn refusal(span: Span, limit: usize, what: &str) -> Problem {
    let cause = format!("the file passes the limit of {limit} {what}");
    Problem::at(span, cause, "make the file simpler")
}
