//! Bounds on a source file, and on what a converter copies out of it. A block that every node
//! inherits, or a variable that is used again and again, counts each time.

use keelwright_model::limits::FILE_BYTES;
use serde_json::Value;

const MOST_WRITTEN: usize = 50_000;
const MOST_COPIED: usize = 200_000;

#[derive(Clone, Copy, Default)]
pub(crate) struct CopySize {
    values: usize,
    bytes: usize,
}

impl CopySize {
    pub(crate) fn of(value: &Value) -> Self {
        let mut weight = Self::of_text(value.as_str().unwrap_or_default());
        for item in value.as_array().into_iter().flatten() {
            weight.add(Self::of(item));
        }
        for (key, value) in value.as_object().into_iter().flatten() {
            weight.add(Self::of(value));
            weight.bytes += key.len();
        }
        weight
    }

    pub(crate) fn of_text(text: &str) -> Self {
        Self {
            values: 1,
            bytes: text.len(),
        }
    }

    pub(crate) fn add(&mut self, other: Self) {
        self.values += other.values;
        self.bytes += other.bytes;
    }

    /// Why a source file of this weight is refused, if it is.
    pub(crate) fn excess_as_written(self) -> Option<String> {
        (self.values > MOST_WRITTEN)
            .then(|| format!("the file passes the limit of {MOST_WRITTEN} values"))
    }

    /// Why a conversion that has copied this much is given up, if it is.
    pub(crate) fn excess_as_copied(self) -> Option<String> {
        (self.values > MOST_COPIED || self.bytes > FILE_BYTES).then(|| {
            format!(
                "with its variables, files and shared settings written out, the source passes the limit of {MOST_COPIED} values or {} MiB",
                FILE_BYTES >> 20
            )
        })
    }
}
