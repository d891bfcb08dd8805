//! What a cloud holds of a cluster that another tool made.

use std::collections::BTreeMap;
use std::net::IpAddr;

use keelwright_model::{KeyPath, Problem};
use keelwright_netplan::Adoption;
use serde::Serialize;
use serde_json::Value;

/// The answer of [`Provider::locate`](crate::Provider::locate). Start from `Default`.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Located {
    /// Each node's machine, by the name that the cluster file gives the node.
    pub nodes: BTreeMap<String, LocatedNode>,
    /// What the cluster file may leave unsaid of each pool, in its syntax and by the pool's name.
    pub pools: BTreeMap<String, Value>,
    /// The same for the cluster as a whole.
    pub cluster: Value,
    /// What the lock must keep.
    pub adoption: Adoption,
    /// The resources that become ours, a line each.
    pub found: Vec<String>,
    /// What stays unlike a cluster of our own making.
    pub differences: Vec<Difference>,
    /// How to make the tool that made them let go.
    pub letting_go: Vec<String>,
    /// What cannot be managed.
    pub problems: Vec<Problem>,
}

/// The machine of one node. Start from `Default`.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct LocatedNode {
    /// The name that it goes by.
    pub name: String,
    /// Its location or host.
    pub location: String,
    /// Its address in the cluster's network, if the cloud knows that.
    pub address: Option<IpAddr>,
    /// What else the cluster file may leave unsaid of it, in its syntax.
    pub settings: Value,
}

/// Something of an adopted cluster that stays as it is.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Difference {
    /// What it is.
    pub what: String,
    /// What would bring it in line.
    pub edit: String,
}

impl Difference {
    /// A difference, and what would remove it.
    pub fn new(what: impl Into<String>, edit: impl Into<String>) -> Self {
        Self {
            what: what.into(),
            edit: edit.into(),
        }
    }
}

impl Located {
    /// Notes something that cannot be managed.
    pub fn refuse(
        &mut self,
        path: impl Into<KeyPath>,
        cause: impl Into<String>,
        fix: impl Into<String>,
    ) {
        self.problems.push(Problem::error(path, cause, fix));
    }

    /// Notes something that stays as it is, unless that has been said.
    pub fn differs(&mut self, what: impl Into<String>, edit: impl Into<String>) {
        let difference = Difference::new(what, edit);
        if !self.differences.contains(&difference) {
            self.differences.push(difference);
        }
    }

    /// Notes a resource that becomes ours, under the name that we would have given it.
    pub fn take(&mut self, kind: &str, our_name: &str, its_name: &str, id: u64) {
        self.found.push(format!("{kind} {its_name} (id {id})"));
        self.adoption
            .resources
            .entry(kind.to_owned())
            .or_default()
            .insert(our_name.to_owned(), id);
    }
}
