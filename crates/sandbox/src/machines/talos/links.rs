//! A configuration's network settings, from `machine.network` or from documents of their own.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::machines::network_config::address_of;
use crate::machines::text::JsonExt;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Network {
    pub(super) hostname: Option<String>,
    pub(super) has_default_route: bool,
    pub(super) has_nameservers: bool,
    links: Vec<Link>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Link {
    port: Port,
    addresses: Vec<IpAddr>,
    vips: Vec<IpAddr>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Port {
    Named(String),
    /// A MAC address, or an expression that holds one.
    Mac(String),
    Any,
}

fn addresses(texts: impl IntoIterator<Item = String>) -> Vec<IpAddr> {
    texts
        .into_iter()
        .filter_map(|text| address_of(&text))
        .collect()
}

fn has_default_route(link: &Value) -> bool {
    let is_default = |route: &Value| {
        ["network", "destination"]
            .iter()
            .all(|key| matches!(route[*key].text(), "" | "0.0.0.0/0"))
    };
    link["routes"].items().iter().any(is_default)
}

impl Network {
    pub(super) fn parse(legacy: &Value, documents: &[Value]) -> Result<Self, String> {
        let of_kind = |kind: &'static str| {
            documents
                .iter()
                .filter(move |document| document["kind"] == kind)
        };
        let mut network = Self {
            hostname: legacy["hostname"].as_str().map(str::to_owned),
            has_nameservers: !legacy["nameservers"].items().is_empty()
                || of_kind("ResolverConfig").next().is_some(),
            has_default_route: legacy["interfaces"]
                .items()
                .iter()
                .chain(of_kind("LinkConfig"))
                .any(has_default_route),
            links: legacy["interfaces"]
                .items()
                .iter()
                .map(Link::from_interface)
                .collect(),
        };
        if let Some(document) = of_kind("HostnameConfig").next() {
            if network.hostname.is_some() {
                return Err("static hostname is already set in v1alpha1 config".into());
            }
            network.hostname = document["hostname"].as_str().map(str::to_owned);
        }
        let port = |name: &Value| {
            let parent = of_kind("VLANConfig")
                .find(|vlan| vlan["name"] == *name)
                .map_or(name, |vlan| &vlan["parent"]);
            match of_kind("LinkAliasConfig")
                .find(|alias| alias["name"] == *parent)
                .map(|alias| alias["selector"]["match"].text())
            {
                Some(expression) if expression.contains("mac(") => {
                    Port::Mac(expression.to_lowercase())
                }
                Some(_) => Port::Any,
                None => Port::Named(parent.text().to_owned()),
            }
        };
        for link in of_kind("LinkConfig").chain(of_kind("VLANConfig")) {
            let own = link["addresses"]
                .items()
                .iter()
                .flat_map(|entry| entry["address"].strings());
            network.links.push(Link {
                port: port(&link["name"]),
                addresses: addresses(own),
                vips: Vec::new(),
            });
        }
        for vip in of_kind("Layer2VIPConfig") {
            network.links.push(Link {
                port: port(&vip["link"]),
                addresses: Vec::new(),
                vips: addresses(vip["name"].strings()),
            });
        }
        Ok(network)
    }

    fn links_on<'a>(&'a self, index: usize, mac: &'a str) -> impl Iterator<Item = &'a Link> {
        self.links.iter().filter(move |link| match &link.port {
            Port::Named(name) => *name == format!("eth{index}"),
            Port::Mac(selector) => selector.contains(&mac.to_lowercase()),
            Port::Any => index == 0,
        })
    }

    pub(super) fn addresses_of(&self, index: usize, mac: &str) -> Vec<IpAddr> {
        self.links_on(index, mac)
            .flat_map(|link| link.addresses.clone())
            .collect()
    }

    pub(super) fn vips_of(&self, index: usize, mac: &str) -> Vec<IpAddr> {
        self.links_on(index, mac)
            .flat_map(|link| link.vips.clone())
            .collect()
    }

    pub(super) fn loopback(&self) -> impl Iterator<Item = IpAddr> {
        let local = self
            .links
            .iter()
            .filter(|link| matches!(&link.port, Port::Named(name) if name == "lo"));
        local.flat_map(|link| link.addresses.clone())
    }

    pub(super) fn has_vip(&self) -> bool {
        self.links.iter().any(|link| !link.vips.is_empty())
    }
}

impl Link {
    fn from_interface(interface: &Value) -> Self {
        let selector = &interface["deviceSelector"];
        let port = match (
            interface["interface"].as_str(),
            selector["hardwareAddr"]
                .as_str()
                .or(selector["permanentAddr"].as_str()),
        ) {
            (Some(name), _) => Port::Named(name.to_owned()),
            (None, Some(mac)) => Port::Mac(mac.to_lowercase()),
            (None, None) => Port::Any,
        };
        let with_vlans = || [interface].into_iter().chain(interface["vlans"].items());
        Self {
            port,
            addresses: addresses(with_vlans().flat_map(|link| link["addresses"].strings())),
            vips: addresses(with_vlans().flat_map(|link| link["vip"]["ip"].strings())),
        }
    }
}
