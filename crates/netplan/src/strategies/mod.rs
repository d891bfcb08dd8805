//! [Proptest](proptest) strategies, for testing code that makes or uses address plans.
//!
//! Spaces are small and names are few, so that pins clash, subnets fill up and removed entries
//! come back. Some requests are therefore refused, as some real ones are.
//!
//! Put your code where the plan is stored and read back below.
//!
//! ```
//! use keelwright_netplan::strategies::{request, request_edits};
//! use keelwright_netplan::{Entry, Plan};
//! use proptest::prelude::*;
//!
//! proptest!(ProptestConfig::with_cases(32), |(mut request in request(), edits in request_edits(6))| {
//!     let mut plan = request.plan(&Plan::default())?;
//!     for edit in edits {
//!         edit.apply(&mut request);
//!         let stored = Plan::from_json(&plan.to_json()?)?;
//!         let Ok(next) = request.plan(&stored) else { break };
//!         let moved = next.moved_since(&plan);
//!         let a_host_moved = moved.iter().any(|entry| matches!(entry, Entry::Host { .. }));
//!         prop_assert!(!a_host_moved);
//!         prop_assert_eq!(next.audit(), []);
//!         plan = next;
//!     }
//! });
//! ```

#[cfg(feature = "cluster")]
mod cluster;
mod request;

#[cfg(feature = "cluster")]
pub use cluster::{ClusterEdit, cluster, cluster_edits};
pub use request::{RequestEdit, request, request_edits};
