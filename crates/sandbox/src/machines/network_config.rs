//! The `network-config` file of a NoCloud disk, in version 1 or 2.

use std::net::IpAddr;

use serde_json::Value;

use super::text::{JsonExt, yaml};

/// A link that is chosen by its MAC address. One that is chosen by name matches nothing, since a
/// guest's names depend on its hardware.
pub(super) struct Link {
    pub(super) mac: String,
    pub(super) name: Option<String>,
    pub(super) addresses: Vec<IpAddr>,
}

pub(super) fn parse(text: &str) -> Result<Vec<Link>, String> {
    let document: Value = yaml(text)?;
    let config = document.get("network").unwrap_or(&document);
    let first = config["config"].items().iter().map(|link| {
        let addresses = link["subnets"]
            .items()
            .iter()
            .flat_map(|subnet| subnet["address"].strings());
        Link::new(&link["mac_address"], &link["name"], addresses.collect())
    });
    let second = config["ethernets"].entries().map(|(id, link)| {
        let vlans = config["vlans"]
            .entries()
            .map(|(_, vlan)| vlan)
            .filter(|vlan| vlan["link"] == **id);
        let addresses = vlans
            .chain([link])
            .flat_map(|link| link["addresses"].strings());
        Link::new(
            &link["match"]["macaddress"],
            &link["set-name"],
            addresses.collect(),
        )
    });
    Ok(first.chain(second).collect())
}

/// The address of `192.0.2.1/24`, or of `192.0.2.1`.
pub(super) fn address_of(text: &str) -> Option<IpAddr> {
    text.split('/').next()?.parse().ok()
}

impl Link {
    fn new(mac: &Value, name: &Value, addresses: Vec<String>) -> Self {
        Self {
            mac: mac.text().to_lowercase(),
            name: name.as_str().map(str::to_owned),
            addresses: addresses
                .iter()
                .filter_map(|address| address_of(address))
                .collect(),
        }
    }
}
