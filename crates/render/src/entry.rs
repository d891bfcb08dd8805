//! Founding a cluster, or joining it.

use keelwright_model::{Cluster, Node};

/// How a node enters its cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entry<'a> {
    /// It starts a new cluster. Only for a control plane.
    Found,
    /// It joins a running cluster, even if it was once the founder.
    Join {
        /// A running control plane, to which it turns if no shared endpoint can serve.
        via: &'a str,
    },
}

impl<'a> Entry<'a> {
    /// How the node enters a cluster that is built from nothing: the first control plane founds it.
    pub(crate) fn at_first(cluster: &'a Cluster, node: &Node) -> Self {
        match cluster.control_planes().next() {
            Some(founder) if founder.name != node.name => Self::Join { via: &founder.name },
            _ => Self::Found,
        }
    }
}
