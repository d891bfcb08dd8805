//! Bounds on what is read, all far above real use. Past one, a file is refused by name.

/// The most bytes in a file, and in its text once aliases are expanded.
pub const FILE_BYTES: usize = 16 << 20;

/// The most keys and values in a file once aliases are expanded.
pub const VALUES: usize = 500_000;

/// The most mappings and empty values among them, each of which may become a block of settings.
pub const MAPPINGS: usize = 100_000;

/// The most bytes in a key.
pub const KEY_BYTES: usize = 1024;

/// The deepest nesting of mappings and lists.
pub const DEPTH: usize = 64;

/// The most nodes in a cluster.
pub const NODES: usize = 10_000;

/// The most pools in a cluster.
pub const POOLS: usize = 1_000;

/// The most items in a list of a pool's or node's settings, and the most extra networks.
pub const LIST_ITEMS: usize = 256;

/// The most bytes of settings that all nodes together inherit from their pools.
pub const INHERITED_BYTES: usize = 16 << 20;

/// The most errors that are reported at once.
pub const ERRORS: usize = 100;
