//! Bounds on what is read, all far above real use. Past one, a file is refused by name.

/// The most bytes in a file, and in its text once aliases are expanded.
pub const FILE_BYTES: usize = 16 << 20;

/// The most keys and values in a file once aliases are expanded.
pub(crate) const VALUES: usize = 300_000;

/// The most lines in a YAML file.
pub const LINES: usize = 1_000_000;

/// The most anchors in a YAML file.
pub const ANCHORS: usize = 50_000;

/// The most mappings and empty values among them, each of which may become a block of settings.
pub(crate) const MAPPINGS: usize = 100_000;

/// The most bytes in a key.
pub(crate) const KEY_BYTES: usize = 1024;

/// The deepest nesting of mappings and lists.
pub(crate) const DEPTH: usize = 64;

/// The most files that a cluster file extends, directly or not.
pub(crate) const BASES: usize = 64;

/// The longest chain of them.
pub(crate) const BASE_DEPTH: usize = 8;

/// The most nodes in a cluster.
pub const NODES: usize = 10_000;

/// The most pools in a cluster.
pub(crate) const POOLS: usize = 1_000;

/// The most items in a list of a pool's or node's settings, and the most extra networks.
pub(crate) const LIST_ITEMS: usize = 256;

/// The most bytes of settings that all nodes together inherit from their pools.
pub(crate) const INHERITED_BYTES: usize = 16 << 20;

/// The most objects in `addons.manifests`. The record of them all must fit into one ConfigMap.
pub const MANIFESTS: usize = 2_000;

/// The most errors that are reported at once.
pub const ERRORS: usize = 100;

/// The offset at which a text passes [`LINES`], if it does. A YAML parser spends time on a line
/// even if it holds no value, so this is asked first.
pub fn past_last_line(text: &str) -> Option<usize> {
    let after_last = |ending: char| Some(text.match_indices(ending).nth(LINES - 1)?.0 + 1);
    let end = after_last('\n').or_else(|| after_last('\r'))?;
    (end < text.len()).then_some(end)
}
