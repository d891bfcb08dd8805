//! The names of a cluster's Azure resources, on which the provider and `azure.json` must agree.

use crate::{Azure, AzureNetwork, Cluster, Pool, Provider, Role};

const LONGEST_NETWORK: usize = 64;
const LONGEST_OTHER: usize = 80;
const INTERNAL: &str = "-internal";

/// The names of a cluster's Azure resources. Each is valid for every cluster.
///
/// On OpenShift they are the ones that the installer has written into its own files.
#[derive(Clone, Copy, Debug)]
pub struct AzureNames<'a> {
    cluster: &'a Cluster,
    settings: &'a Azure,
}

impl Cluster {
    /// The names of its Azure resources, if it is on Azure.
    pub fn azure_names(&self) -> Option<AzureNames<'_>> {
        match self.provider() {
            Provider::Azure(settings) => Some(AzureNames {
                cluster: self,
                settings,
            }),
            _ => None,
        }
    }
}

impl<'a> AzureNames<'a> {
    /// The tag that holds the cluster's id on what its cloud controller and disk driver make.
    pub const MADE_FOR: &'static str = "keelwright-made-for";

    /// The key under which the lock records the `vmType` of a cluster that has had a scale set.
    pub const VM_TYPE: &'static str = "cluster.azure.vmType";

    /// The provider's settings.
    pub fn settings(&self) -> &'a Azure {
        self.settings
    }

    /// What every name starts with.
    pub fn prefix(&self) -> &'a str {
        self.cluster
            .installation()
            .map_or(self.cluster.name(), |installation| &installation.infra_id)
    }

    /// The name of something that the cluster has one of.
    pub fn global(&self, what: &str) -> String {
        fitted(format!("{}-{what}", self.prefix()), LONGEST_OTHER)
    }

    /// The name of something that each region has one of.
    pub fn regional(&self, region: &str, what: &str) -> String {
        fitted(format!("{}-{what}", self.stem(region)), LONGEST_OTHER)
    }

    /// The resource group, made or borrowed.
    pub fn group(&self) -> String {
        let named = self
            .settings
            .existing_resource_group
            .as_ref()
            .or(self.settings.resource_group.as_ref());
        named.cloned().unwrap_or_else(|| self.global("rg"))
    }

    /// The network that is borrowed in a region, if one is.
    pub fn borrowed_network(&self, region: &str) -> Option<&'a AzureNetwork> {
        let is_here = |network: &&AzureNetwork| {
            network.location.as_ref().unwrap_or(&self.settings.location) == region
        };
        self.settings.existing_networks.iter().find(is_here)
    }

    /// A region's virtual network, made or borrowed.
    pub fn network(&self, region: &str) -> String {
        match self.borrowed_network(region) {
            Some(network) => network.name.clone(),
            None => fitted(format!("{}-vnet", self.stem(region)), LONGEST_NETWORK),
        }
    }

    /// The resource group that holds a region's virtual network.
    pub fn network_group(&self, region: &str) -> String {
        self.borrowed_network(region)
            .map_or_else(|| self.group(), |network| network.resource_group.clone())
    }

    /// A pool's subnet, made or borrowed. The pool may have left the cluster file.
    pub fn subnet(&self, pool: &str) -> String {
        match self.cluster.pool(pool) {
            Some(Pool {
                existing_subnet: Some(name),
                ..
            }) => name.clone(),
            Some(Pool {
                role: Role::ControlPlane,
                ..
            }) if self.cluster.installation().is_some() => self.global("master-subnet"),
            _ => self.global(&format!("{pool}-subnet")),
        }
    }

    /// The same for a pool in the file. One that becomes autoscaled gets a subnet beside its old one.
    pub fn subnet_of(&self, pool: &Pool) -> String {
        match (&pool.autoscale, &pool.existing_subnet) {
            (Some(_), None) => self.global(&format!("{}-autoscaled", pool.name)),
            _ => self.subnet(&pool.name),
        }
    }

    /// A region's network security group.
    pub fn security_group(&self, region: &str) -> String {
        self.regional(region, "nsg")
    }

    /// A region's public load balancer.
    pub fn load_balancer(&self, region: &str) -> String {
        fitted(self.stem(region), LONGEST_OTHER - INTERNAL.len())
    }

    /// A region's internal load balancer. The cloud controller derives its name in the same way.
    pub fn internal_load_balancer(&self, region: &str) -> String {
        self.load_balancer(region) + INTERNAL
    }

    /// OpenShift's bootstrap machine.
    pub fn bootstrap(&self) -> String {
        self.global("bootstrap")
    }

    /// Shortens any name to what Azure's network resources and disks allow.
    pub fn fit(name: String) -> String {
        fitted(name, LONGEST_OTHER)
    }

    /// OpenShift has one region, and does not name it.
    fn stem(&self, region: &str) -> String {
        match self.cluster.installation() {
            Some(_) => self.prefix().to_owned(),
            None => format!("{}-{region}", self.prefix()),
        }
    }
}

/// A name that is too long ends in a hash of the whole instead, so that it stays unique.
fn fitted(name: String, longest: usize) -> String {
    if name.len() <= longest {
        return name;
    }
    // FNV-1a, spelled out because these names must never change.
    let hash = name.bytes().fold(0x811c_9dc5_u32, |hash, byte| {
        (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193)
    });
    let start: String = name.chars().take(longest - 9).collect();
    format!("{start}-{hash:08x}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_names_are_cut_to_length_and_stay_apart() {
        let [first, second] = ["a", "b"].map(|end| fitted("x".repeat(70) + end, LONGEST_NETWORK));
        assert_eq!(
            (first.len(), second.len()),
            (LONGEST_NETWORK, LONGEST_NETWORK)
        );
        assert_ne!(first, second);
        assert_eq!(fitted("prod-vnet".into(), LONGEST_NETWORK), "prod-vnet");
    }
}
