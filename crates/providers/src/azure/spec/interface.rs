//! A machine's network interface.

use std::net::IpAddr;

use serde::Serialize;
use serde_json::{Value, json};

use super::{Link, LoadBalancer, PublicIp, SecurityGroup, Spec, Subnet, family};
use crate::Effect;
use crate::azure::arm::{Api, Id};
use crate::azure::document::{Ours, entry_name, list, text};

/// Our IP configurations, for IPv4 and IPv6. OpenShift's machine API expects these names.
const NAMES: [&str; 2] = ["pipConfig", "pipConfig-v6"];

/// A place in a load balancer's backend pool.
#[derive(Clone, Serialize)]
pub(in crate::azure) struct Membership {
    pub(in crate::azure) balancer: Link<LoadBalancer>,
    pub(in crate::azure) pool: String,
    #[serde(skip)]
    pub(in crate::azure) ipv6: bool,
}

impl Membership {
    pub(super) fn id(&self) -> Id {
        self.balancer.id.child("backendAddressPools", &self.pool)
    }

    /// Those of an IP configuration.
    pub(super) fn of(configuration: &Value, ipv6: bool) -> impl Iterator<Item = Self> {
        let pools = list(configuration, "/properties/loadBalancerBackendAddressPools");
        pools.iter().map(Id::of).map(move |pool| Self {
            balancer: Link::new(pool.parent()),
            pool: pool.name().to_owned(),
            ipv6,
        })
    }

    /// The cloud controller puts nodes into pools of its own, which do not count.
    pub(super) fn are_met(wanted: &[Self], found: &[Self]) -> bool {
        let within =
            |pool: &Self, pools: &[Self]| pools.iter().any(|other| other.id() == pool.id());
        wanted.iter().all(|pool| within(pool, found))
            && found
                .iter()
                .all(|pool| !Ours::SHARED.owns(&pool.pool) || within(pool, wanted))
    }
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub(in crate::azure) struct Interface {
    pub(in crate::azure) subnet: Option<Link<Subnet>>,
    /// IPv4 first.
    pub(in crate::azure) addresses: Vec<IpAddr>,
    /// One for each address, or none.
    pub(in crate::azure) public_ip: Vec<Link<PublicIp>>,
    pub(in crate::azure) pools: Vec<Membership>,
    /// Only in a subnet that is not ours to attach it to.
    pub(in crate::azure) security_group: Option<Link<SecurityGroup>>,
}

impl Spec for Interface {
    const KIND: &'static str = "networkInterface";
    const API: Api = Api::network("networkInterfaces");

    fn read(document: &Value) -> Self {
        let is_ipv6 = |configuration: &Value| {
            text(configuration, "/properties/privateIPAddress").contains(':')
        };
        let all = list(document, "/properties/ipConfigurations");
        let named = |name: &&str| {
            all.iter()
                .find(|it| entry_name(it).eq_ignore_ascii_case(name))
        };
        let configurations: Vec<_> = NAMES.iter().filter_map(named).collect();
        let pools = configurations
            .iter()
            .flat_map(|it| Membership::of(it, is_ipv6(it)));
        Self {
            subnet: configurations
                .first()
                .and_then(|first| Link::at(first, "/properties/subnet")),
            addresses: configurations
                .iter()
                .filter_map(|it| text(it, "/properties/privateIPAddress").parse().ok())
                .collect(),
            public_ip: configurations
                .iter()
                .filter_map(|it| Link::at(it, "/properties/publicIPAddress"))
                .collect(),
            pools: pools.collect(),
            security_group: Link::at(document, "/properties/networkSecurityGroup"),
        }
    }

    fn document(&self, _id: &Id, found: &Value) -> Value {
        let group = self
            .security_group
            .clone()
            .or_else(|| Link::at(found, "/properties/networkSecurityGroup"));
        let configurations = self.addresses.iter().enumerate().map(|(index, address)| {
            let pools = self.pools.iter().filter(|pool| pool.ipv6 == address.is_ipv6());
            json!({
                "name": NAMES[usize::from(address.is_ipv6())],
                "properties": {
                    "primary": address.is_ipv4(),
                    "subnet": self.subnet.as_ref().map(Link::to_json),
                    "privateIPAllocationMethod": "Static",
                    "privateIPAddress": address,
                    "privateIPAddressVersion": family(address.is_ipv6()),
                    "publicIPAddress": self.public_ip.get(index).map(Link::to_json),
                    "loadBalancerBackendAddressPools": pools.map(|pool| json!({"id": pool.id()})).collect::<Vec<_>>(),
                },
            })
        });
        json!({"properties": {
            "ipConfigurations": configurations.collect::<Vec<_>>(),
            "networkSecurityGroup": group.as_ref().map(Link::to_json),
        }})
    }

    fn effect(&self, field: &str, found: &Self) -> Option<Effect> {
        match field {
            "subnet" | "addresses" => Some(Effect::Replace),
            "securityGroup" if self.security_group.is_none() => Some(Effect::Ignore),
            "pools" => Membership::are_met(&self.pools, &found.pools).then_some(Effect::Ignore),
            _ => None,
        }
    }
}
