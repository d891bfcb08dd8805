//! The readers of users' files, as `fuzz/` drives them. Each takes any bytes, follows what it
//! accepts as far as the product would, and panics if a promise is broken on the way.
#![expect(
    clippy::panic,
    clippy::unwrap_used,
    reason = "a panic is how a fuzzer learns of a fault"
)]

mod cluster_file;
mod imports;
mod lock;
mod patches;
pub mod pipeline;

use std::fs;
use std::path::Path;

/// One reader under test.
pub struct Target {
    /// Its name in `fuzz/`.
    pub name: &'static str,
    /// Reads the bytes, and says whether they were accepted.
    pub read: fn(&[u8]) -> bool,
    /// Valid inputs to start from.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

pub use cluster_file::CLUSTER_FILE;
pub use imports::{IMPORT_SAMPLES, IMPORTS, import_sample};
pub use lock::LOCK;
pub use patches::{PATCHES, patch_problems};

/// Every reader.
pub const TARGETS: [Target; 4] = [CLUSTER_FILE, LOCK, PATCHES, IMPORTS];

fn repository() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."))
}

/// A file of this repository.
pub fn repository_file(path: &str) -> Vec<u8> {
    fs::read(repository().join(path)).unwrap()
}

/// The YAML files in a folder of this repository, in the order of their names.
pub fn yaml_files(folder: &str) -> Vec<Vec<u8>> {
    let entries = fs::read_dir(repository().join(folder)).unwrap();
    let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|ending| ending == "yaml"));
    paths.sort();
    paths.iter().map(|path| fs::read(path).unwrap()).collect()
}
