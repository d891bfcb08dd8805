//! What the lock keeps of a cluster that another tool made.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::ops::Not;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::{Lock, Login};

/// What was found of an adopted cluster, where a cluster file has no key for it. Start from `Default`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
#[non_exhaustive]
pub struct Adoption {
    /// Whether some of our marks may be missing: `adopt`, or its undoing, has not ended.
    #[serde(skip_serializing_if = "Not::not")]
    pub unfinished: bool,
    /// The cloud's id of each resource, by the kind and the name that we would have given it.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub resources: BTreeMap<String, BTreeMap<String, u64>>,
    /// What the cloud calls the network.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub network: Option<String>,
    /// The subnet of all pools that pin none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shared_subnet: Option<IpNet>,
    /// The private address of each pool's load balancer.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub load_balancers: BTreeMap<String, IpAddr>,
    /// The bastion's private address.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bastion: Option<IpAddr>,
    /// The hardware addresses, by machine and network.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub macs: BTreeMap<String, BTreeMap<String, String>>,
    /// The cluster file's SSH login at the time. Adopted machines keep their own until it changes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stated_login: Option<Login>,
}

impl Lock {
    /// Whether `adopt` has begun and not ended.
    pub fn is_adopting(&self) -> bool {
        self.adoption.as_ref().is_some_and(|it| it.unfinished)
    }

    /// Whether a machine still runs the system that another tool set up.
    pub fn is_adopted(&self, machine: &str) -> bool {
        self.machines.get(machine).is_some_and(|it| it.adopted)
    }

    /// Whether it is an adopted machine whose system we cannot change.
    pub fn is_transactional(&self, machine: &str) -> bool {
        self.machines
            .get(machine)
            .is_some_and(|it| it.transactional)
    }

    /// The cloud's id of an adopted resource.
    pub fn adopted_id(&self, kind: &str, name: &str) -> Option<u64> {
        self.adoption
            .as_ref()?
            .resources
            .get(kind)?
            .get(name)
            .copied()
    }

    /// The name for a resource that we make even for an adopted cluster, whose tool may have taken `usual`.
    pub fn unclaimed_name(&self, usual: &str) -> String {
        match self.adoption {
            Some(_) => format!("{usual}--keelwright"),
            None => usual.to_owned(),
        }
    }

    /// What the cloud calls the network that we would call `usual`.
    pub fn network_name<'a>(&'a self, usual: &'a str) -> &'a str {
        self.adoption
            .as_ref()
            .and_then(|it| it.network.as_deref())
            .unwrap_or(usual)
    }

    /// The hardware address of a machine on a network, in lower case with colons.
    pub fn mac(&self, machine: &str, network: &str) -> String {
        let found = self
            .adoption
            .as_ref()
            .and_then(|it| it.macs.get(machine)?.get(network));
        found
            .cloned()
            .unwrap_or_else(|| self.id.mac(machine, network).to_string())
    }
}
