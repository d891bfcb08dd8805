//! Virtual networks with their subnets and peerings; public addresses, NAT gateways and routes.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use serde_json::{Value, json};

use super::error::{ArmError, Result, require};
use super::hosts::Environment;
use super::write::Write;
use super::{Tenant, kinds, names};
use crate::json::Document;

pub(super) const PEERINGS: &str = "properties/virtualNetworkPeerings";
const PEERING_STATE: &str = "properties/peeringState";

fn ranges<'a>(texts: impl IntoIterator<Item = &'a Value>) -> Result<Vec<IpNet>> {
    let parse = |text: &Value| {
        let range = text
            .as_str()
            .and_then(|text| text.parse().ok())
            .filter(|range: &IpNet| *range == range.trunc());
        range.ok_or_else(|| {
            ArmError::bad(
                "InvalidCIDRNotation",
                format!("The address prefix {text} is not valid."),
            )
        })
    };
    texts
        .into_iter()
        .filter(|text| !text.is_null())
        .map(parse)
        .collect()
}

fn address_space(network: &Value) -> Result<Vec<IpNet>> {
    ranges(network.items("properties/addressSpace/addressPrefixes"))
}

pub(super) fn subnet_ranges(subnet: &Value) -> Result<Vec<IpNet>> {
    ranges(
        subnet
            .items("properties/addressPrefixes")
            .iter()
            .chain([subnet.at("properties/addressPrefix")]),
    )
}

fn overlap(ranges: &[IpNet], others: &[IpNet]) -> bool {
    ranges.iter().any(|range| {
        others
            .iter()
            .any(|other| range.contains(other) || other.contains(range))
    })
}

pub(super) fn prepare_network(tenant: &mut Tenant, write: &mut Write<'_, '_>) -> Result<()> {
    let body = &mut write.entry.body;
    let space = address_space(body)?;
    require(
        space.iter().any(|range| range.addr().is_ipv4()),
        "VnetMustHaveIPv4AddressSpace",
        "A network needs an IPv4 range.",
    )?;
    let mut taken = Vec::new();
    for subnet in body.items_mut("properties/subnets") {
        tenant.check_subnet(subnet, &space, &taken)?;
        taken.extend(subnet_ranges(subnet)?);
        subnet.set_default("properties/delegations", json!([]));
        subnet.set_default("properties/privateEndpointNetworkPolicies", "Disabled");
    }
    for peering in body.items_mut(PEERINGS) {
        let remote = tenant.follow(peering, "properties/remoteVirtualNetwork");
        require(
            !overlap(&space, &address_space(remote)?),
            "VnetAddressSpacesOverlap",
            "The peered networks' address spaces overlap.",
        )?;
        let old = tenant.find(peering.text("id"));
        let is_cut = reverse(remote, &write.id.text)
            .is_some_and(|reverse| reverse.is(PEERING_STATE, "Disconnected"));
        require(
            !(old.is_null() && is_cut),
            "RemotePeeringIsDisconnected",
            "Delete the remote peering, and create both again.",
        )?;
        peering.set(
            PEERING_STATE,
            old.at(PEERING_STATE).as_str().unwrap_or("Initiated"),
        );
        peering.set_default("properties/allowVirtualNetworkAccess", true);
        peering.set_default("properties/allowForwardedTraffic", false);
    }
    body.set_default("properties/enableDdosProtection", false);
    Ok(())
}

fn reverse<'a>(remote: &'a Value, network_id: &str) -> Option<&'a Value> {
    remote
        .items(PEERINGS)
        .iter()
        .find(|peering| peering.is("properties/remoteVirtualNetwork/id", network_id))
}

impl Tenant {
    fn check_subnet(&self, subnet: &Value, space: &[IpNet], taken: &[IpNet]) -> Result<()> {
        let (id, ranges) = (subnet.text("id"), subnet_ranges(subnet)?);
        let has_one_form = subnet.has("properties/addressPrefix")
            == subnet.items("properties/addressPrefixes").is_empty();
        require(
            has_one_form,
            "NoAddressPrefixOrPoolProvided",
            format!("{id} needs addressPrefix or addressPrefixes, not both."),
        )?;
        for range in &ranges {
            let is_sized = if range.addr().is_ipv4() {
                range.prefix_len() <= 29
            } else {
                range.prefix_len() == 64
            };
            require(
                is_sized,
                "NetcfgInvalidSubnet",
                format!("{range} must be /29 or larger, or an IPv6 /64."),
            )?;
            require(
                space.iter().any(|whole| whole.contains(range)),
                "NetcfgSubnetRangeOutsideVnet",
                format!("{range} is outside the network."),
            )?;
        }
        require(
            !overlap(&ranges, taken),
            "NetcfgSubnetRangesOverlap",
            format!("{id} overlaps another subnet."),
        )?;
        let keeps_ranges = subnet_ranges(self.find(id))?
            .iter()
            .all(|old| ranges.contains(old));
        require(
            keeps_ranges || self.users(id).next().is_none(),
            "InUseSubnetCannotBeUpdated",
            format!("{id} is in use."),
        )
    }

    /// A peering is connected while both sides have it, and stays disconnected once one side has gone.
    pub(super) fn settle_peerings(&mut self) {
        let mut states = Vec::new();
        for network in self.all(kinds::NETWORK) {
            let id = network.body.text("id");
            let next = network.body.items(PEERINGS).iter().map(|peering| {
                match (
                    peering.text(PEERING_STATE),
                    reverse(self.follow(peering, "properties/remoteVirtualNetwork"), id),
                ) {
                    ("Initiated", None) => "Initiated",
                    ("Disconnected", _) | (_, None) => "Disconnected",
                    _ => "Connected",
                }
            });
            let next = Vec::from_iter(next);
            let now = network.body.items(PEERINGS).iter();
            if now
                .map(|peering| peering.text(PEERING_STATE))
                .ne(next.iter().copied())
            {
                states.push((id.to_lowercase(), next));
            }
        }
        for (key, states) in states {
            let peerings = self
                .entries
                .get_mut(&key)
                .into_iter()
                .flat_map(|network| network.body.items_mut(PEERINGS));
            peerings
                .zip(states)
                .for_each(|(peering, state)| peering.set(PEERING_STATE, state));
        }
    }

    /// Refuses a public address that something else has.
    pub(super) fn check_address_free(
        &self,
        write: &Write<'_, '_>,
        reference: &Value,
    ) -> Result<()> {
        let id = reference.text("id");
        match self.other_user(id, write.id) {
            Some(user) => Err(ArmError::bad(
                "PublicIPAddressInUse",
                format!("{id} is already allocated to {user}."),
            )),
            None => Ok(()),
        }
    }
}

pub(super) fn prepare_address(tenant: &mut Tenant, write: &mut Write<'_, '_>) -> Result<()> {
    write.keep(&["properties/publicIPAddressVersion", "sku/name", "zones"])?;
    let (used, limit) =
        tenant.address_usage(write.entry.body.text("location"), write.call.context.faults);
    require(
        used < limit || !write.old.is_null(),
        "PublicIPCountLimitReached",
        format!("Cannot create more than {limit} public IP addresses in this region."),
    )?;
    let body = &mut write.entry.body;
    require(
        body.text("sku/name").starts_with("Standard"),
        "IPv4BasicSkuPublicIpCountLimitReached",
        "Basic public addresses are retired.",
    )?;
    let is_static = body.is("properties/publicIPAllocationMethod", "Static");
    require(
        is_static,
        "StandardAndStandardV2SkuPublicIPAddressesMustBeStatic",
        "A Standard public address must be static.",
    )?;
    super::catalogue::check_zones(body)?;
    body.set_default("sku/tier", "Regional");
    body.set_default("properties/idleTimeoutInMinutes", 4);
    body.set_default("properties/publicIPAddressVersion", "IPv4");

    let [.., high, low] = write.entry.uid.to_be_bytes();
    let address = match body.is("properties/publicIPAddressVersion", "IPv6") {
        true => IpAddr::from(Ipv6Addr::new(
            0x2001,
            0xdb8,
            0x19,
            0,
            0,
            0,
            high.into(),
            low.into(),
        )),
        false => Ipv4Addr::new(198, 19, high, low).into(),
    };
    body.set("properties/ipAddress", address.to_string());

    if let Some(label) = body.at("properties/dnsSettings/domainNameLabel").as_str() {
        let is_valid = names::is_dns_label(label)
            && label.starts_with(|first: char| first.is_ascii_lowercase());
        require(
            is_valid,
            "InvalidDomainNameLabel",
            format!("The domain name label {label} is invalid."),
        )?;
        let name = format!(
            "{label}.{}.{}",
            body.text("location"),
            Environment::at(write.call.request.host()).address_suffix
        );
        // An IPv4 and an IPv6 address may share a name.
        let is_rival = |other: &Value| {
            other.is("properties/dnsSettings/fqdn", &name)
                && other.at("properties/publicIPAddressVersion")
                    == body.at("properties/publicIPAddressVersion")
                && !other.is("id", &write.id.text)
        };
        require(
            !tenant
                .all(kinds::ADDRESS)
                .any(|other| is_rival(&other.body)),
            "DnsRecordInUse",
            format!("{name} is already used."),
        )?;
        body.set("properties/dnsSettings/fqdn", name);
    }
    Ok(())
}

pub(super) fn prepare_nat_gateway(tenant: &mut Tenant, write: &mut Write<'_, '_>) -> Result<()> {
    let body = &write.entry.body;
    let (ipv4, ipv6) = (
        body.items("properties/publicIpAddresses"),
        body.items("properties/publicIpAddressesV6"),
    );
    require(
        ipv6.is_empty() || body.is("sku/name", "StandardV2"),
        "NatGatewayDoesNotSupportIPv6",
        "IPv6 needs the StandardV2 SKU.",
    )?;
    ipv4.iter().chain(ipv6).try_for_each(|reference| {
        let is_same_sku = tenant
            .find(reference.text("id"))
            .is("sku/name", body.text("sku/name"));
        require(
            is_same_sku,
            "PublicIPAndNatGatewaySkuDoNotMatch",
            "A NAT gateway and its addresses need the same SKU.",
        )?;
        tenant.check_address_free(write, reference)
    })
}

pub(super) fn prepare_route_table(_: &mut Tenant, write: &mut Write<'_, '_>) -> Result<()> {
    write
        .entry
        .body
        .items("properties/routes")
        .iter()
        .try_for_each(|route| {
            ranges([route.at("properties/addressPrefix")])?;
            let has_next_hop = route
                .text("properties/nextHopIpAddress")
                .parse::<IpAddr>()
                .is_ok();
            require(
                has_next_hop == route.is("properties/nextHopType", "VirtualAppliance"),
                "InvalidNextHopIpAddress",
                "A next hop's address goes with VirtualAppliance.",
            )
        })
}
