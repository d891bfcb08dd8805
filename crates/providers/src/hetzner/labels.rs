//! The labels that mark what is ours and say what it is for.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Owner;
use crate::common::ownership;

const PREFIX: &str = "keelwright/";
pub(super) const CLUSTER: &str = "keelwright/cluster";
pub(super) const ID: &str = "keelwright/id";
pub(super) const POOL: &str = "keelwright/pool";
pub(super) const ROLE: &str = "keelwright/role";
pub(super) const MACHINE: &str = "keelwright/machine";
pub(super) const VOLUME: &str = "keelwright/volume";
pub(super) const IMAGE: &str = "keelwright/image";
pub(super) const BOOT: &str = "keelwright/boot";
/// The prefix length that the network had when a server last started, once it has another.
pub(super) const ROUTED: &str = "keelwright/routed";
/// The id of the cluster that built a snapshot. It is no ownership mark: any cluster may boot from it.
pub(super) const BUILT_BY: &str = "keelwright/built-by";
/// The cluster's id, on volumes that its CSI driver made.
pub(super) const CSI: &str = "keelwright-csi";
/// On servers that the cluster autoscaler made.
pub(super) const NODE_GROUP: &str = "hcloud/node-group";
/// On servers outside the first segment, which no load balancer can reach.
pub(super) const SEGMENT: &str = "keelwright/segment";
/// On load balancers that a cloud controller made.
pub(super) const SERVICE: &str = "hcloud-ccm/service-uid";

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Labels(BTreeMap<String, String>);

impl Labels {
    /// The ownership mark.
    pub(super) fn of(owner: &Owner) -> Self {
        Self::default()
            .with(CLUSTER, &owner.name)
            .with(ID, &owner.id)
    }

    pub(super) fn with(mut self, key: &str, value: &str) -> Self {
        self.0.insert(key.to_owned(), value.to_owned());
        self
    }

    pub(super) fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    pub(super) fn text(&self, key: &str) -> String {
        self.get(key).unwrap_or_default().to_owned()
    }

    pub(super) fn is_of(&self, owner: &Owner) -> bool {
        (self.get(ID) == Some(&owner.id) && self.get(CLUSTER) == Some(&owner.name))
            || self.autoscaled_pool(owner).is_some()
    }

    /// The pool for which the cluster's autoscaler has made the server with these labels.
    pub(super) fn autoscaled_pool(&self, owner: &Owner) -> Option<&str> {
        owner.node_groups().pool(self.get(NODE_GROUP)?)
    }

    /// These labels, and those of `current` that others put there: a write replaces the whole map.
    pub(super) fn keeping(mut self, current: &Self) -> Self {
        let others = current.0.iter().filter(|(key, _)| !key.starts_with(PREFIX));
        self.0
            .extend(others.map(|(key, value)| (key.clone(), value.clone())));
        self
    }

    /// Those that others put there.
    pub(super) fn of_others(&self) -> Self {
        Self::default().keeping(self)
    }

    pub(super) fn owner(&self) -> Option<Owner> {
        Some(Owner {
            name: self.get(CLUSTER)?.to_owned(),
            id: self.get(ID)?.to_owned(),
        })
    }

    /// Says whose the thing with these labels is.
    pub(super) fn holder(&self, what: &str, id: u64) -> String {
        ownership::holder(&format!("{} {id}", what.replace('_', " ")), self.owner())
    }
}
