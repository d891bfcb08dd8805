//! What the API answers, cut down to the fields that are read.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::{IpNet, Ipv6Net};
use serde::Deserialize;

use super::api::Object;
use super::balancer::{Service, Target};
use super::firewall::Rule;
use super::labels::Labels;

/// An object with a name that is unique in its project.
pub(super) trait Named: Object {
    fn id(&self) -> u64;
    fn name(&self) -> &str;
    fn labels(&self) -> &Labels;
    fn parts_mut(&mut self) -> (&mut String, &mut Labels);
}

macro_rules! named {
    ($type:ident, $collection:literal, $item:literal { $($field:ident: $kind:ty),* $(,)? }) => {
        #[derive(Clone, Deserialize)]
        pub(super) struct $type {
            pub(super) id: u64,
            pub(super) name: String,
            pub(super) labels: Labels,
            $(pub(super) $field: $kind,)*
        }

        impl Object for $type {
            const COLLECTION: &'static str = $collection;
            const ITEM: &'static str = $item;
        }

        impl Named for $type {
            fn id(&self) -> u64 {
                self.id
            }
            fn name(&self) -> &str {
                &self.name
            }
            fn labels(&self) -> &Labels {
                &self.labels
            }

            fn parts_mut(&mut self) -> (&mut String, &mut Labels) {
                (&mut self.name, &mut self.labels)
            }
        }
    };
}

named!(Network, "networks", "network" { ip_range: IpNet, subnets: Vec<Subnet>, routes: Vec<Route> });
named!(SshKey, "ssh_keys", "ssh_key" { public_key: String });
named!(Firewall, "firewalls", "firewall" { rules: Vec<Rule>, applied_to: Vec<Application> });
named!(PlacementGroup, "placement_groups", "placement_group" {});
named!(PrimaryIp, "primary_ips", "primary_ip" {
    location: Name,
    auto_delete: bool,
    protection: Protection,
    assignee_id: Option<u64>,
});
named!(Volume, "volumes", "volume" {
    size: f64,
    location: Name,
    linux_device: String,
    server: Option<u64>,
    assignee: Option<Id>,
});
named!(Server, "servers", "server" {
    created: String,
    status: Status,
    locked: bool,
    protection: Protection,
    server_type: ServerShape,
    location: Name,
    primary_disk_size: f64,
    public_net: ServerPublicNet,
    private_net: Vec<PrivateNet>,
    placement_group: Option<Id>,
    image: Option<Id>,
    volumes: Option<Vec<u64>>,
});
named!(LoadBalancer, "load_balancers", "load_balancer" {
    load_balancer_type: Name,
    location: Name,
    public_net: BalancerPublicNet,
    private_net: Vec<PrivateNet>,
    services: Vec<Service>,
    targets: Vec<Target>,
});

#[derive(Clone, Deserialize)]
pub(super) struct Image {
    pub(super) id: u64,
    pub(super) status: String,
    pub(super) architecture: String,
    /// The smallest disk that it fits, in GB.
    pub(super) disk_size: f64,
    pub(super) labels: Labels,
}

impl Object for Image {
    const COLLECTION: &'static str = "images";
    const ITEM: &'static str = "image";
}

#[derive(Clone, Deserialize)]
pub(super) struct Id {
    pub(super) id: u64,
}

#[derive(Clone, Deserialize)]
pub(super) struct Name {
    pub(super) name: String,
}

#[derive(Clone, Deserialize)]
pub(super) struct Subnet {
    pub(super) ip_range: IpNet,
    pub(super) network_zone: String,
    pub(super) vswitch_id: Option<u32>,
}

/// What a firewall is applied to.
#[derive(Clone, Deserialize)]
pub(super) struct Application {
    pub(super) label_selector: Option<super::balancer::Selector>,
}

#[derive(Clone, Deserialize)]
pub(super) struct Route {
    pub(super) destination: IpNet,
    pub(super) gateway: IpAddr,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Status {
    Running,
    Off,
    Deleting,
    #[serde(other)]
    Changing,
}

/// Hetzner keeps the protection against a rebuild the same.
#[derive(Clone, Deserialize)]
pub(super) struct Protection {
    pub(super) delete: bool,
}

#[derive(Clone, Deserialize)]
pub(super) struct ServerShape {
    pub(super) name: String,
    pub(super) architecture: String,
}

#[derive(Clone, Deserialize)]
pub(super) struct ServerPublicNet {
    pub(super) ipv4: Option<Address<Ipv4Addr>>,
    pub(super) ipv6: Option<Address<Ipv6Net>>,
    #[serde(default)]
    pub(super) firewalls: Vec<Id>,
}

#[derive(Clone, Deserialize)]
pub(super) struct BalancerPublicNet {
    pub(super) enabled: bool,
    pub(super) ipv4: Address<Option<IpAddr>>,
    pub(super) ipv6: Address<Option<IpAddr>>,
}

#[derive(Clone, Deserialize)]
pub(super) struct Address<T> {
    /// Of its Primary IP.
    pub(super) id: Option<u64>,
    pub(super) ip: T,
}

#[derive(Clone, Deserialize)]
pub(super) struct PrivateNet {
    pub(super) network: u64,
    pub(super) ip: IpAddr,
}

pub(super) fn address_in(attachments: &[PrivateNet], network: u64) -> Option<IpAddr> {
    attachments
        .iter()
        .find(|it| it.network == network)
        .map(|it| it.ip)
}

impl Server {
    /// The id of the Primary IP that is its IPv4 address.
    pub(super) fn primary_ip(&self) -> Option<u64> {
        self.public_net.ipv4.as_ref()?.id
    }

    /// IPv4 first. A server is given a /64, and takes its first address.
    pub(super) fn public_addresses(&self) -> Vec<IpAddr> {
        let v4 = self
            .public_net
            .ipv4
            .as_ref()
            .map(|address| address.ip.into());
        let v6 = self
            .public_net
            .ipv6
            .as_ref()
            .and_then(|range| range.ip.hosts().nth(1));
        v4.into_iter().chain(v6.map(IpAddr::V6)).collect()
    }
}

impl Volume {
    /// The server that it is attached to. `assignee` is taking the place of `server`.
    pub(super) fn holder(&self) -> Option<u64> {
        self.assignee
            .as_ref()
            .map(|assignee| assignee.id)
            .or(self.server)
    }
}

impl LoadBalancer {
    pub(super) fn public_addresses(&self) -> Vec<IpAddr> {
        let addresses = [self.public_net.ipv4.ip, self.public_net.ipv6.ip];
        addresses
            .into_iter()
            .flatten()
            .filter(|_| self.public_net.enabled)
            .collect()
    }
}
