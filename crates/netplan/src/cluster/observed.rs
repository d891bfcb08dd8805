//! What a cloud assigned, as opposed to what was planned.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

/// The values that are known only once resources exist. Start from `Default`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
#[non_exhaustive]
pub struct Observed {
    /// Nodes, a dedicated bastion and a bootstrap machine, by machine name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub machines: BTreeMap<String, ObservedMachine>,
    /// The public addresses of the API's load balancers.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub api_addresses: Vec<IpAddr>,
    /// The DNS names that the cloud gave those addresses.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub api_names: Vec<String>,
    /// The public addresses of each pool's load balancer, by pool name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub load_balancers: BTreeMap<String, Vec<IpAddr>>,
    /// The lasting addresses from which nodes without a public one reach the internet.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub egress_addresses: Vec<IpAddr>,
    /// The public address of a bastion that was there before the cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub existing_bastion: Option<IpAddr>,
    /// Other values of the provider's, such as a network's id.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub cloud: BTreeMap<String, String>,
}

/// What a cloud assigned to one machine. Start from `Default`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
#[non_exhaustive]
pub struct ObservedMachine {
    /// The cloud's id for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// What Kubernetes calls its `providerID`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provider_id: Option<String>,
    /// Its public addresses, IPv4 first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub public_addresses: Vec<IpAddr>,
    /// The device path of each data volume, by the name that the cluster file gives it.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub volumes: BTreeMap<String, String>,
}

impl Observed {
    /// Whether nothing has been assigned.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// What concerns the cluster as a whole.
    #[must_use]
    pub fn without_machines(&self) -> Self {
        Self {
            machines: BTreeMap::new(),
            api_addresses: self.api_addresses.clone(),
            api_names: self.api_names.clone(),
            load_balancers: self.load_balancers.clone(),
            egress_addresses: self.egress_addresses.clone(),
            existing_bastion: self.existing_bastion,
            cloud: self.cloud.clone(),
        }
    }

    /// The public addresses of a machine; none if it has none or does not exist.
    pub fn public_addresses(&self, machine: &str) -> &[IpAddr] {
        self.machines
            .get(machine)
            .map_or(&[], |machine| &machine.public_addresses)
    }
}
