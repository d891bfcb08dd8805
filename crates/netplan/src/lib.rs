#![doc = include_str!("../README.md")]

mod audit;
#[cfg(feature = "cluster")]
mod cluster;
mod file;
mod plan;
mod rules;
mod span;

pub use audit::Finding;
#[cfg(feature = "cluster")]
pub use cluster::*;
pub use file::FileError;
pub use ipnet::IpNet;
pub use plan::{Block, BlockKind, Entry, Host, Network, Plan};
pub use rules::{Gateway, Rules};
pub use span::{Span, SpanError};

/// How deep blocks may be nested.
const MAX_DEPTH: usize = 32;
