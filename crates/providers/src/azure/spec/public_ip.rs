//! Public addresses.

use std::net::IpAddr;

use keelwright_netplan::Observed;
use serde::Serialize;
use serde_json::{Value, json};

use super::{Spec, family};
use crate::Effect;
use crate::azure::arm::{Api, Id};
use crate::azure::document::text;
use crate::azure::mark::{self, tag};

const PURPOSE: &str = "keelwright-purpose";

/// What a public address is for.
#[derive(Clone, PartialEq, Serialize)]
#[serde(into = "String")]
pub(in crate::azure) enum Purpose {
    Api,
    Pool(String),
    Machine,
    Outbound,
}

impl From<Purpose> for String {
    fn from(purpose: Purpose) -> Self {
        match purpose {
            Purpose::Api => "api".to_owned(),
            Purpose::Pool(pool) => format!("pool {pool}"),
            Purpose::Machine => "machine".to_owned(),
            Purpose::Outbound => "outbound".to_owned(),
        }
    }
}

impl From<&str> for Purpose {
    fn from(text: &str) -> Self {
        match text {
            "api" => Self::Api,
            "machine" => Self::Machine,
            _ => text
                .strip_prefix("pool ")
                .map_or(Self::Outbound, |pool| Self::Pool(pool.to_owned())),
        }
    }
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub(in crate::azure) struct PublicIp {
    pub(in crate::azure) purpose: Purpose,
    pub(in crate::azure) ipv6: bool,
    pub(in crate::azure) dns_label: Option<String>,
    pub(in crate::azure) sku: String,
}

impl PublicIp {
    pub(in crate::azure) fn new(purpose: Purpose, ipv6: bool) -> Self {
        Self {
            purpose,
            ipv6,
            dns_label: None,
            sku: "Standard".to_owned(),
        }
    }
}

impl Spec for PublicIp {
    const KIND: &'static str = "publicIp";
    const API: Api = Api::network("publicIPAddresses");

    fn read(document: &Value) -> Self {
        Self {
            purpose: tag(document, PURPOSE).unwrap_or_default().into(),
            ipv6: text(document, "/properties/publicIPAddressVersion")
                .eq_ignore_ascii_case(family(true)),
            dns_label: document["properties"]["dnsSettings"]["domainNameLabel"]
                .as_str()
                .map(str::to_owned),
            sku: text(document, "/sku/name").to_owned(),
        }
    }

    fn document(&self, _id: &Id, _found: &Value) -> Value {
        let mut document = json!({
            "tags": {PURPOSE: self.purpose},
            "sku": {"name": self.sku},
            "properties": {
                "publicIPAllocationMethod": "Static",
                "publicIPAddressVersion": family(self.ipv6),
            },
        });
        if let Some(label) = &self.dns_label {
            document["properties"]["dnsSettings"] = json!({"domainNameLabel": label});
        }
        document
    }

    fn effect(&self, field: &str, _found: &Self) -> Option<Effect> {
        match field {
            "ipv6" | "sku" => Some(Effect::Replace),
            "dnsLabel" if self.dns_label.is_none() => Some(Effect::Ignore),
            _ => None,
        }
    }

    fn observe(&self, document: &Value, observed: &mut Observed) {
        let Ok(address) = text(document, "/properties/ipAddress").parse::<IpAddr>() else {
            return;
        };
        let addresses = match (&self.purpose, tag(document, mark::MACHINE)) {
            (Purpose::Api, _) => &mut observed.api_addresses,
            (Purpose::Outbound, _) => &mut observed.egress_addresses,
            (Purpose::Pool(pool), _) => observed.load_balancers.entry(pool.clone()).or_default(),
            (Purpose::Machine, Some(machine)) => {
                &mut observed
                    .machines
                    .entry(machine.to_owned())
                    .or_default()
                    .public_addresses
            }
            _ => return,
        };
        let place = if self.ipv6 {
            addresses.len()
        } else {
            addresses.partition_point(IpAddr::is_ipv4)
        };
        addresses.insert(place, address);
        if let (Purpose::Api, Some(name)) = (
            &self.purpose,
            document["properties"]["dnsSettings"]["fqdn"].as_str(),
        ) {
            observed
                .api_names
                .insert(place.min(observed.api_names.len()), name.to_owned());
        }
    }
}
