//! Cloud resources as a graph, and one engine that diffs and applies it.
