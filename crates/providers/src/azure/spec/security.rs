//! Network security groups. Azure's default rules admit the virtual network and deny the rest.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Value, json};

use super::{Link, Spec};
use crate::azure::arm::{Api, Id};
use crate::azure::document::{Ours, entry_name, one_or_more, singular_and_plural, text};
use crate::azure::mark::Marked;

/// The last priority below those that the cloud controller uses.
const BOOTSTRAP_PRIORITY: u16 = 499;

/// Inbound traffic to let in. Each list is sorted and holds one address family, or `*`.
#[derive(Clone, Serialize)]
pub(in crate::azure) struct InboundRule {
    protocol: String,
    ports: Vec<String>,
    from: Vec<String>,
    to: Vec<String>,
}

impl InboundRule {
    pub(in crate::azure) fn new(
        protocol: &str,
        ports: Vec<String>,
        from: Vec<String>,
        to: Vec<String>,
    ) -> Self {
        let [ports, from, to] = [ports, from, to].map(|mut values| {
            values.sort();
            values.dedup();
            values
        });
        Self {
            protocol: protocol.to_owned(),
            ports,
            from,
            to,
        }
    }

    fn read(rule: &Value) -> Self {
        let properties = &rule["properties"];
        let admits =
            text(properties, "/access") == "Allow" && text(properties, "/direction") == "Inbound";
        Self {
            protocol: text(properties, "/protocol").to_owned(),
            ports: if admits {
                one_or_more(properties, "destinationPortRange", "destinationPortRanges")
            } else {
                Vec::new()
            },
            from: one_or_more(properties, "sourceAddressPrefix", "sourceAddressPrefixes"),
            to: one_or_more(
                properties,
                "destinationAddressPrefix",
                "destinationAddressPrefixes",
            ),
        }
    }

    fn properties(&self) -> Value {
        let [ports, from, to] =
            [&self.ports, &self.from, &self.to].map(|values| singular_and_plural(values));
        json!({
            "direction": "Inbound",
            "access": "Allow",
            "protocol": self.protocol,
            "sourcePortRange": "*",
            "sourceAddressPrefix": from.0,
            "sourceAddressPrefixes": from.1,
            "destinationPortRange": ports.0,
            "destinationPortRanges": ports.1,
            "destinationAddressPrefix": to.0,
            "destinationAddressPrefixes": to.1,
        })
    }
}

#[derive(Clone, Serialize)]
pub(in crate::azure) struct SecurityGroup {
    pub(in crate::azure) rules: BTreeMap<String, InboundRule>,
}

impl Spec for SecurityGroup {
    const KIND: &'static str = "securityGroup";
    const API: Api = Api::network("networkSecurityGroups");

    fn read(document: &Value) -> Self {
        let own = Ours::SHARED.among(document, "/properties/securityRules");
        Self {
            rules: own
                .map(|rule| (entry_name(rule).to_lowercase(), InboundRule::read(rule)))
                .collect(),
        }
    }

    fn document(&self, _id: &Id, _found: &Value) -> Value {
        let rules = self
            .rules
            .iter()
            .map(|(name, opening)| json!({"name": name, "properties": opening.properties()}));
        json!({"properties": {"securityRules": rules.collect::<Vec<_>>()}})
    }

    fn turns(&self, id: &Id) -> Vec<Id> {
        vec![id.clone()]
    }
}

/// SSH to the bootstrap machine. A resource of its own, so that it comes and goes with that machine.
#[derive(Clone, Serialize)]
pub(in crate::azure) struct BootstrapRule {
    pub(in crate::azure) group: Link<SecurityGroup>,
    #[serde(flatten)]
    pub(in crate::azure) opening: InboundRule,
}

impl BootstrapRule {
    pub(in crate::azure) const NAME: &str = "bootstrap_ssh_in";
}

impl Spec for BootstrapRule {
    const KIND: &'static str = "securityRule";
    const API: Api = Api::network("securityRules");
    const MARKED: Marked = Marked::Parent;

    fn read(document: &Value) -> Self {
        Self {
            group: Link::new(Id::of(document).parent()),
            opening: InboundRule::read(document),
        }
    }

    fn document(&self, _id: &Id, _found: &Value) -> Value {
        Ours::SHARED.merge(
            &json!({"properties": {"priority": BOOTSTRAP_PRIORITY}}),
            &json!({"properties": self.opening.properties()}),
        )
    }

    fn turns(&self, _id: &Id) -> Vec<Id> {
        vec![self.group.id.clone()]
    }
}
