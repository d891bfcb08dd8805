//! The planner and the audit, on small made-up clusters.

#![expect(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod cluster;
mod generate;
mod operator;
mod properties;
mod scenarios;
mod steps;
mod upkeep;
