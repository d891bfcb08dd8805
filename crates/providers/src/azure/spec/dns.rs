//! Private zones with their links, and record sets in private and public zones.

use serde::Serialize;
use serde_json::{Value, json};

use super::{Link, Network, Spec};
use crate::Effect;
use crate::azure::arm::{Api, Id};
use crate::azure::document::{list, member, number, text};
use crate::azure::mark::Marked;

const TTL: u32 = 300;

#[derive(Clone, Serialize)]
pub(in crate::azure) struct PrivateZone {}

impl Spec for PrivateZone {
    const KIND: &'static str = "privateZone";
    const API: Api = Api::private_dns("privateDnsZones");

    fn read(_document: &Value) -> Self {
        Self {}
    }

    fn document(&self, _id: &Id, _found: &Value) -> Value {
        json!({})
    }
}

/// Has a private zone answer in a network. Peering alone does not.
#[derive(Clone, Serialize)]
pub(in crate::azure) struct ZoneLink {
    pub(in crate::azure) zone: Link<PrivateZone>,
    pub(in crate::azure) network: Link<Network>,
}

impl Spec for ZoneLink {
    const KIND: &'static str = "zoneLink";
    const API: Api = Api::private_dns("virtualNetworkLinks");

    fn read(document: &Value) -> Self {
        Self {
            zone: Link::new(Id::of(document).parent()),
            network: Link::new(Id::of(&document["properties"]["virtualNetwork"])),
        }
    }

    fn document(&self, _id: &Id, _found: &Value) -> Value {
        json!({"properties": {"virtualNetwork": self.network.to_json(), "registrationEnabled": false}})
    }

    fn patch(&self) -> Option<Value> {
        Some(json!({}))
    }

    fn effect(&self, field: &str, _found: &Self) -> Option<Effect> {
        (field == "network").then_some(Effect::Replace)
    }

    fn turns(&self, _id: &Id) -> Vec<Id> {
        vec![self.zone.id.clone()]
    }
}

#[derive(Clone, Copy)]
pub(in crate::azure) enum RecordType {
    A,
    Aaaa,
    Cname,
    Srv,
}

impl RecordType {
    pub(in crate::azure) fn name(self) -> &'static str {
        match self {
            Self::A => "A",
            Self::Aaaa => "AAAA",
            Self::Cname => "CNAME",
            Self::Srv => "SRV",
        }
    }
}

/// A record set's values as a zone file would have them, sorted.
#[derive(Clone, Serialize)]
struct Records {
    values: Vec<String>,
    ttl: u32,
}

impl Records {
    fn new(mut values: Vec<String>) -> Self {
        values.sort();
        Self { values, ttl: TTL }
    }

    /// The two services spell the same keys in different letter case.
    fn read(document: &Value) -> Self {
        let of = |key| member(&document["properties"], key);
        let addresses = [
            ("aRecords", "/ipv4Address"),
            ("aaaaRecords", "/ipv6Address"),
        ]
        .into_iter();
        let addresses = addresses.flat_map(|(key, field)| {
            list(of(key), "")
                .iter()
                .map(move |record| text(record, field).to_lowercase())
        });
        let services = list(of("srvRecords"), "").iter().map(|record| {
            format!(
                "{} {}",
                number::<u16>(record, "/port"),
                text(record, "/target")
            )
        });
        let alias = of("cnameRecord")["cname"].as_str().map(str::to_owned);
        Self {
            ttl: number(of("ttl"), ""),
            ..Self::new(addresses.chain(services).chain(alias).collect())
        }
    }

    /// The records of the type that `id` names, in ARM's form.
    fn of_type(&self, id: &Id, record_type: RecordType) -> Option<Value> {
        let values = self.values.iter();
        id.collection().eq_ignore_ascii_case(record_type.name()).then(|| match record_type {
            RecordType::A => values.map(|address| json!({"ipv4Address": address})).collect(),
            RecordType::Aaaa => values.map(|address| json!({"ipv6Address": address})).collect(),
            RecordType::Cname => json!({"cname": self.values.first()}),
            RecordType::Srv => values
                .filter_map(|value| value.split_once(' '))
                .map(|(port, target)| json!({"priority": 0, "weight": 0, "port": port.parse::<u16>().ok(), "target": target}))
                .collect(),
        })
    }
}

fn record_label(id: &Id) -> String {
    format!(
        "{}.{}/{}",
        id.name().to_lowercase(),
        id.parent().label(),
        id.collection().to_uppercase()
    )
}

#[derive(Clone, Serialize)]
pub(in crate::azure) struct PrivateRecord {
    zone: Link<PrivateZone>,
    #[serde(flatten)]
    records: Records,
}

impl PrivateRecord {
    /// A service record's value is its port and its target, with a space between.
    pub(in crate::azure) fn new(zone: Link<PrivateZone>, values: Vec<String>) -> Self {
        Self {
            zone,
            records: Records::new(values),
        }
    }
}

impl Spec for PrivateRecord {
    const KIND: &'static str = "privateRecord";
    const API: Api = Api::private_dns("ALL");
    const MARKED: Marked = Marked::Metadata;

    fn read(document: &Value) -> Self {
        Self {
            zone: Link::new(Id::of(document).parent()),
            records: Records::read(document),
        }
    }

    fn document(&self, id: &Id, _found: &Value) -> Value {
        let of = |record_type| self.records.of_type(id, record_type);
        json!({"properties": {"ttl": self.records.ttl, "aRecords": of(RecordType::A), "aaaaRecords": of(RecordType::Aaaa), "srvRecords": of(RecordType::Srv)}})
    }

    fn label(id: &Id) -> String {
        record_label(id)
    }
}

#[derive(Clone, Serialize)]
pub(in crate::azure) struct PublicRecord {
    #[serde(flatten)]
    records: Records,
}

impl PublicRecord {
    pub(in crate::azure) const ZONES: Api = Api {
        collection: "dnsZones",
        ..Self::API
    };

    pub(in crate::azure) fn new(values: Vec<String>) -> Self {
        Self {
            records: Records::new(values),
        }
    }
}

impl Spec for PublicRecord {
    const KIND: &'static str = "publicRecord";
    const API: Api = Api::new("Microsoft.Network", "recordsets", "2018-05-01");
    const MARKED: Marked = Marked::Metadata;

    fn read(document: &Value) -> Self {
        Self {
            records: Records::read(document),
        }
    }

    fn document(&self, id: &Id, _found: &Value) -> Value {
        let of = |record_type| self.records.of_type(id, record_type);
        json!({"properties": {"TTL": self.records.ttl, "ARecords": of(RecordType::A), "AAAARecords": of(RecordType::Aaaa), "CNAMERecord": of(RecordType::Cname)}})
    }

    fn label(id: &Id) -> String {
        record_label(id)
    }
}
