//! [Proptest](proptest) strategies, for testing code that makes or uses address plans.
//!
//! Spaces are small and names are few, so that pins clash, subnets fill up and removed entries
//! come back. Some requests are therefore refused, as some real ones are.

#[cfg(feature = "cluster")]
mod cluster;
mod request;

#[cfg(feature = "cluster")]
pub use cluster::{ClusterEdit, cluster, cluster_edits};
pub use request::{RequestEdit, request, request_edits};
