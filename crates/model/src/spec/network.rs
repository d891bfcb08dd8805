//! Address ranges and names.

use std::convert::Infallible;
use std::net::IpAddr;
use std::str::FromStr;

use super::section;
use crate::{AddressRange, Cidr, OneOrMany, Shorthand};

section! {
    /// The nodes' primary network and the cluster's own ranges. A range is one CIDR, or one of
    /// each family.
    pub struct Network {
        /// The nodes' range. Required on Proxmox.
        pub cidr: OneOrMany<Cidr>,
        /// The pods' range. Default: the distribution's usual one, or the next that is free.
        pub pods: OneOrMany<Cidr>,
        /// The services' range. Default: as for `pods`.
        pub services: OneOrMany<Cidr>,
        /// Addresses, CIDRs or `first-last` runs that something else uses.
        pub reserved: OneOrMany<AddressRange>,
        /// The default route of a flat network, for each family.
        pub gateway: OneOrMany<IpAddr>,
        /// The nodes' DNS servers.
        pub nameservers: OneOrMany<IpAddr>,
        /// The domain of services. Default: `cluster.local`.
        pub cluster_domain: Option<String>,
        /// The address of the cluster's DNS service. Default: the tenth of `services`.
        pub cluster_dns: OneOrMany<IpAddr>,
        /// The Proxmox bridge. Default: `vmbr0`.
        pub bridge: Option<String>,
        /// The VLAN tag.
        pub vlan: Option<u16>,
        /// The MTU of the nodes' links where Keelwright sets them up, and the one that Cilium goes by.
        pub mtu: Option<u16>,
        /// More flat networks, which pools and nodes join by name.
        pub extra: Vec<ExtraNetwork>,
    }
}

impl Network {
    /// The name of the primary network, which no extra network may take.
    pub const PRIMARY: &str = "primary";

    /// The domain of services.
    pub fn cluster_domain(&self) -> &str {
        self.cluster_domain.as_deref().unwrap_or("cluster.local")
    }

    /// The Proxmox bridge of the primary network.
    pub fn bridge(&self) -> &str {
        self.bridge.as_deref().unwrap_or("vmbr0")
    }
}

section! {
    /// A further flat network.
    #[schemars(extend("required" = ["name", "cidr"]))]
    pub struct ExtraNetwork {
        /// The name by which pools and nodes join it.
        pub name: String,
        /// Its range.
        pub cidr: OneOrMany<Cidr>,
        /// Its router's address, which no node is given. The default route stays on the primary network.
        pub gateway: OneOrMany<IpAddr>,
        /// Addresses, CIDRs or `first-last` runs that something else uses.
        pub reserved: OneOrMany<AddressRange>,
        /// The Proxmox bridge. Default: the primary network's.
        pub bridge: Option<String>,
        /// The VLAN tag.
        pub vlan: Option<u16>,
        /// The MTU.
        pub mtu: Option<u16>,
    }
}

section! {
    /// DNS zones, on Azure.
    pub struct Dns {
        /// A private zone for the API's and the nodes' records. A name alone makes the zone.
        pub private_zone: Option<Shorthand<PrivateZone>>,
        /// An existing public zone that gets the API's record.
        pub public_zone: Option<PublicZone>,
    }
}

section! {
    /// A private DNS zone.
    #[schemars(extend("required" = ["name"]))]
    pub struct PrivateZone {
        /// Its name, such as `shop.internal`.
        pub name: String,
        /// The resource group that holds it, if it exists already.
        pub resource_group: Option<String>,
    }
}

impl FromStr for PrivateZone {
    type Err = Infallible;

    fn from_str(name: &str) -> Result<Self, Infallible> {
        Ok(Self {
            name: name.to_owned(),
            resource_group: None,
        })
    }
}

section! {
    /// A public DNS zone that exists already.
    #[schemars(extend("required" = ["name", "resourceGroup"]))]
    pub struct PublicZone {
        /// Its name, such as `example.com`.
        pub name: String,
        /// The resource group that holds it.
        pub resource_group: String,
    }
}

impl Network {
    /// The pod and service ranges that lie inside `cidr`, and that `reserved` lists as they are.
    pub fn set_aside(&self) -> impl Iterator<Item = Cidr> {
        self.pods
            .iter()
            .chain(&self.services)
            .copied()
            .filter(|range| {
                let (net, ends) = (range.net(), (range.network(), range.broadcast()));
                self.cidr
                    .iter()
                    .any(|it| it.net() != net && it.contains(&net))
                    && self
                        .reserved
                        .iter()
                        .any(|it| (it.first(), it.last()) == ends)
            })
    }
}
