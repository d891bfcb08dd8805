//! One link, written as a field of the main document or as documents of its own.

use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::{Value, json};

use super::document::{Document, non_empty, without_nulls};

pub(super) struct Link {
    pub port: Port,
    pub settings: Settings,
    pub vlans: Vec<(u16, Settings)>,
}

/// How a link is found.
pub(super) enum Port {
    Named(String),
    /// By hardware address, since names depend on the kernel and the order of devices.
    Mac(String),
    /// The machine's one physical link.
    Only,
}

#[derive(Default)]
pub(super) struct Settings {
    pub dhcp: bool,
    pub addresses: Vec<IpNet>,
    pub default_gateways: Vec<IpAddr>,
    pub mtu: Option<u16>,
    pub vip: Option<IpAddr>,
}

impl Link {
    pub(super) fn named(name: &str, settings: Settings) -> Self {
        Self {
            port: Port::Named(name.to_owned()),
            settings,
            vlans: Vec::new(),
        }
    }

    pub(super) fn interface(&self) -> Value {
        let port = match &self.port {
            Port::Named(name) => json!({"interface": name}),
            Port::Mac(mac) => json!({"deviceSelector": {"hardwareAddr": mac, "physical": true}}),
            Port::Only => json!({"deviceSelector": {"physical": true}}),
        };
        let mut interface = self.settings.beside(port);
        let vlans: Vec<Value> = self
            .vlans
            .iter()
            .map(|(id, it)| it.beside(json!({"vlanId": id})))
            .collect();
        json_patch::merge(&mut interface, &json!({"vlans": non_empty(vlans)}));
        interface
    }

    pub(super) fn documents(&self, index: usize) -> Vec<Document> {
        let alias = format!("net{index}");
        let aliased = |condition: String| {
            Document::extra(
                "LinkAliasConfig",
                json!({"name": alias, "selector": {"match": condition}}),
            )
        };
        let (name, mut documents) = match &self.port {
            Port::Named(name) => (name, Vec::new()),
            Port::Mac(mac) => (
                &alias,
                vec![aliased(format!(
                    "mac(link.hardware_addr) == {}",
                    json!(mac)
                ))],
            ),
            Port::Only => (&alias, vec![aliased("true".into())]),
        };
        documents.extend(self.settings.documents("LinkConfig", name, json!({})));
        for (id, settings) in &self.vlans {
            let identity = json!({"vlanID": id, "parent": name});
            documents.extend(settings.documents("VLANConfig", &format!("vlan{id}"), identity));
        }
        documents
    }
}

impl Settings {
    fn beside(&self, mut identity: Value) -> Value {
        let route = |gateway: &IpAddr| json!({"network": if gateway.is_ipv4() { "0.0.0.0/0" } else { "::/0" }, "gateway": gateway});
        let fields = json!({
            "dhcp": self.dhcp.then_some(true),
            "addresses": non_empty(self.addresses.clone()),
            "routes": non_empty(self.default_gateways.iter().map(route).collect()),
            "mtu": self.mtu,
            "vip": self.vip.map(|ip| json!({"ip": ip})),
        });
        json_patch::merge(&mut identity, &fields);
        identity
    }

    fn documents(&self, kind: &str, name: &str, identity: Value) -> Vec<Document> {
        let mut body = without_nulls(json!({
            "name": name,
            "up": true,
            "mtu": self.mtu,
            "addresses": non_empty(self.addresses.iter().map(|it| json!({"address": it})).collect()),
            "routes": non_empty(self.default_gateways.iter().map(|it| json!({"gateway": it})).collect()),
        }));
        json_patch::merge(&mut body, &identity);
        // One link document switches off Talos's fallback DHCP on every link.
        let dhcp = self
            .dhcp
            .then(|| Document::extra("DHCPv4Config", json!({"name": name})));
        let vip = self
            .vip
            .map(|ip| Document::extra("Layer2VIPConfig", json!({"name": ip, "link": name})));
        [Some(Document::extra(kind, body)), dhcp, vip]
            .into_iter()
            .flatten()
            .collect()
    }
}
