//! Virtual networks, their subnets and peerings, and the ways out of a subnet.

use serde::Serialize;
use serde_json::{Value, json};

use super::{Link, PublicIp, SecurityGroup, Spec};
use crate::Effect;
use crate::azure::arm::{Api, Id};
use crate::azure::document::{OWN_PREFIX, Ours, list, one_or_more, singular_and_plural, text};
use crate::azure::mark::Marked;

#[derive(Clone, Serialize)]
pub(in crate::azure) struct Network {
    pub(in crate::azure) cidr: Vec<String>,
    pub(in crate::azure) nameservers: Vec<String>,
}

impl Spec for Network {
    const KIND: &'static str = "network";
    const API: Api = Api::network("virtualNetworks");

    fn read(document: &Value) -> Self {
        let nameservers = list(document, "/properties/dhcpOptions/dnsServers")
            .iter()
            .filter_map(Value::as_str);
        Self {
            cidr: one_or_more(
                &document["properties"]["addressSpace"],
                "addressPrefix",
                "addressPrefixes",
            ),
            nameservers: nameservers.map(str::to_owned).collect(),
        }
    }

    fn document(&self, _id: &Id, _found: &Value) -> Value {
        json!({"properties": {"addressSpace": {"addressPrefixes": self.cidr}, "dhcpOptions": {"dnsServers": self.nameservers}}})
    }

    fn turns(&self, id: &Id) -> Vec<Id> {
        vec![id.clone()]
    }
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub(in crate::azure) struct Subnet {
    pub(in crate::azure) network: Link<Network>,
    pub(in crate::azure) cidr: Vec<String>,
    pub(in crate::azure) security_group: Option<Link<SecurityGroup>>,
    pub(in crate::azure) nat_gateway: Option<Link<NatGateway>>,
    pub(in crate::azure) route_table: Option<Link<RouteTable>>,
}

impl Spec for Subnet {
    const KIND: &'static str = "subnet";
    const API: Api = Api::network("subnets");
    const MARKED: Marked = Marked::Parent;

    fn read(document: &Value) -> Self {
        Self {
            network: Link::new(Id::of(document).parent()),
            cidr: one_or_more(&document["properties"], "addressPrefix", "addressPrefixes"),
            security_group: Link::at(document, "/properties/networkSecurityGroup"),
            nat_gateway: Link::at(document, "/properties/natGateway"),
            route_table: Link::at(document, "/properties/routeTable"),
        }
    }

    fn document(&self, _id: &Id, _found: &Value) -> Value {
        let (prefix, prefixes) = singular_and_plural(&self.cidr);
        json!({"properties": {
            "addressPrefix": prefix,
            "addressPrefixes": prefixes,
            // The default depends on the API version. Every node has an explicit egress.
            "defaultOutboundAccess": false,
            "networkSecurityGroup": self.security_group.as_ref().map(Link::to_json),
            "natGateway": self.nat_gateway.as_ref().map(Link::to_json),
            "routeTable": self.route_table.as_ref().map(Link::to_json),
        }})
    }

    fn turns(&self, _id: &Id) -> Vec<Id> {
        vec![self.network.id.clone()]
    }
}

/// One direction of a peering.
#[derive(Clone, Serialize)]
pub(in crate::azure) struct Peering {
    pub(in crate::azure) network: Link<Network>,
    pub(in crate::azure) remote: Link<Network>,
    /// The other direction was deleted, after which Azure takes only a new pair.
    pub(in crate::azure) disconnected: bool,
}

impl Spec for Peering {
    const KIND: &'static str = "peering";
    const API: Api = Api::network("virtualNetworkPeerings");
    const MARKED: Marked = Marked::Parent;

    fn read(document: &Value) -> Self {
        Self {
            network: Link::new(Id::of(document).parent()),
            remote: Link::new(Id::of(&document["properties"]["remoteVirtualNetwork"])),
            disconnected: text(document, "/properties/peeringState")
                .eq_ignore_ascii_case("disconnected"),
        }
    }

    fn document(&self, _id: &Id, _found: &Value) -> Value {
        json!({"properties": {"remoteVirtualNetwork": self.remote.to_json(), "allowVirtualNetworkAccess": true, "allowForwardedTraffic": true}})
    }

    fn effect(&self, field: &str, _found: &Self) -> Option<Effect> {
        matches!(field, "remote" | "disconnected").then_some(Effect::Replace)
    }

    fn turns(&self, _id: &Id) -> Vec<Id> {
        vec![self.network.id.clone(), self.remote.id.clone()]
    }
}

#[derive(Clone, Serialize)]
pub(in crate::azure) struct NatGateway {
    pub(in crate::azure) ipv4: Option<Link<PublicIp>>,
    pub(in crate::azure) ipv6: Option<Link<PublicIp>>,
}

impl Spec for NatGateway {
    const KIND: &'static str = "natGateway";
    const API: Api = Api::network("natGateways");

    fn read(document: &Value) -> Self {
        // Others add addresses for more ports. Ours are named after the gateway.
        let own = |pointer, suffix| {
            let name = format!("{}-{suffix}", Id::of(document).label());
            let mut addresses = list(document, pointer).iter().map(Id::of);
            addresses.find(|it| it.label() == name).map(Link::new)
        };
        Self {
            ipv4: own("/properties/publicIpAddresses", "v4"),
            ipv6: own("/properties/publicIpAddressesV6", "v6"),
        }
    }

    fn document(&self, _id: &Id, found: &Value) -> Value {
        let addresses = |link: &Option<Link<PublicIp>>, key: &str| {
            let link = link.as_ref()?;
            let others = list(&found["properties"][key], "")
                .iter()
                .filter(|it| Id::of(it) != link.id);
            Some(Vec::from_iter(
                [link.to_json()].into_iter().chain(others.cloned()),
            ))
        };
        let [ipv4, ipv6] = ["publicIpAddresses", "publicIpAddressesV6"];
        json!({
            "sku": {"name": if self.ipv6.is_some() { "StandardV2" } else { "Standard" }},
            "properties": {ipv4: addresses(&self.ipv4, ipv4), ipv6: addresses(&self.ipv6, ipv6)},
        })
    }
}

/// Sends all traffic for the internet to an appliance.
#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub(in crate::azure) struct RouteTable {
    pub(in crate::azure) next_hop: Option<String>,
}

impl Spec for RouteTable {
    const KIND: &'static str = "routeTable";
    const API: Api = Api::network("routeTables");

    fn read(document: &Value) -> Self {
        let route = Ours::SHARED.among(document, "/properties/routes").next();
        Self {
            next_hop: route.map(|route| text(route, "/properties/nextHopIpAddress").to_owned()),
        }
    }

    fn document(&self, _id: &Id, _found: &Value) -> Value {
        let route = self.next_hop.iter().map(|next_hop| {
            json!({
                "name": format!("{OWN_PREFIX}default"),
                "properties": {"addressPrefix": "0.0.0.0/0", "nextHopType": "VirtualAppliance", "nextHopIpAddress": next_hop},
            })
        });
        json!({"properties": {"routes": route.collect::<Vec<_>>()}})
    }
}
