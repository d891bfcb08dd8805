//! The load balancers that we share with the cloud controller.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Cx, Link, Managed, PublicIp, ScaleSet, Spec, Subnet, family};
use crate::azure::arm::{Api, Id};
use crate::azure::document::{Ours, entry_name, list, number, text};
use crate::{Effect, InventoryEntry, Result};

const FRONTENDS: &str = "/properties/frontendIPConfigurations";
const POOLS: &str = "/properties/backendAddressPools";

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub(in crate::azure) enum Frontend {
    Public(Link<PublicIp>),
    /// Azure chooses the address unless one is given.
    Internal {
        subnet: Link<Subnet>,
        address: Option<IpAddr>,
        ipv6: bool,
    },
}

/// A port of a frontend, spread over a pool. Its probe has the rule's name.
#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub(in crate::azure) struct Balancing {
    pub(in crate::azure) frontend: String,
    pub(in crate::azure) pool: String,
    pub(in crate::azure) protocol: String,
    pub(in crate::azure) port: u16,
    pub(in crate::azure) target_port: u16,
    pub(in crate::azure) health_check: Probe,
}

/// A health probe, in ARM's own form.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(in crate::azure) struct Probe {
    pub(in crate::azure) protocol: String,
    pub(in crate::azure) port: u16,
    pub(in crate::azure) request_path: Option<String>,
    pub(in crate::azure) interval_in_seconds: u32,
    pub(in crate::azure) probe_threshold: u32,
}

/// Our parts of a load balancer, each by name.
#[derive(Clone, Default, Serialize)]
pub(in crate::azure) struct LoadBalancer {
    pub(in crate::azure) frontends: BTreeMap<String, Frontend>,
    pub(in crate::azure) pools: BTreeSet<String>,
    pub(in crate::azure) rules: BTreeMap<String, Balancing>,
    /// Outbound rules. Each has a frontend and a pool of its own name.
    pub(in crate::azure) outbound: BTreeSet<String>,
}

impl LoadBalancer {
    /// Whether the cloud controller serves anything from this load balancer.
    pub(in crate::azure) fn serves_others(document: &Value) -> bool {
        list(document, FRONTENDS)
            .iter()
            .any(|frontend| !Ours::SHARED.owns(entry_name(frontend)))
    }
}

#[async_trait]
impl Spec for LoadBalancer {
    const KIND: &'static str = "loadBalancer";
    const API: Api = Api::network("loadBalancers");

    fn read(document: &Value) -> Self {
        let own = |pointer| {
            Ours::SHARED
                .among(document, pointer)
                .map(|entry| (entry_name(entry).to_lowercase(), entry))
        };
        let probes: BTreeMap<_, _> = own("/properties/probes").collect();
        let rules = own("/properties/loadBalancingRules").map(|(name, rule)| {
            let target = |key: &str| entry_name(&rule["properties"][key]).to_lowercase();
            let probe = probes
                .get(&name)
                .and_then(|probe| Probe::deserialize(&probe["properties"]).ok());
            let balancing = Balancing {
                frontend: target("frontendIPConfiguration"),
                pool: target("backendAddressPool"),
                protocol: text(rule, "/properties/protocol").to_owned(),
                port: number(rule, "/properties/frontendPort"),
                target_port: number(rule, "/properties/backendPort"),
                health_check: probe.unwrap_or_default(),
            };
            (name, balancing)
        });
        Self {
            frontends: own(FRONTENDS)
                .map(|(name, frontend)| (name, Frontend::read(frontend)))
                .collect(),
            pools: list(document, POOLS)
                .iter()
                .map(|pool| entry_name(pool).to_owned())
                .collect(),
            rules: rules.collect(),
            outbound: own("/properties/outboundRules")
                .map(|(name, _)| name)
                .collect(),
        }
    }

    fn document(&self, id: &Id, found: &Value) -> Value {
        // Interfaces leave a pool only after this write, so one that is no longer wanted goes with a later one.
        let in_use = Ours::SHARED
            .among(found, POOLS)
            .filter(|pool| !list(pool, "/properties/backendIPConfigurations").is_empty());
        let pools: BTreeSet<&str> = self
            .pools
            .iter()
            .map(String::as_str)
            .chain(in_use.map(entry_name))
            .collect();
        json!({
            "sku": {"name": "Standard"},
            "properties": {
                "frontendIPConfigurations": named(&self.frontends, |_, frontend| frontend.properties()),
                "backendAddressPools": pools.iter().map(|pool| json!({"name": pool})).collect::<Vec<_>>(),
                "probes": named(&self.rules, |_, rule| json!(rule.health_check)),
                "loadBalancingRules": named(&self.rules, |name, rule| rule.properties(id, name)),
                "outboundRules": self.outbound.iter().map(|name| outbound_rule(id, name, found)).collect::<Vec<_>>(),
            },
        })
    }

    fn effect(&self, field: &str, found: &Self) -> Option<Effect> {
        let exists = |pool: &String| {
            found
                .pools
                .iter()
                .any(|other| other.eq_ignore_ascii_case(pool))
        };
        (field == "pools" && self.pools.iter().all(exists)).then_some(Effect::Ignore)
    }

    /// A scale set holds on to a pool even while it has no instance in it.
    async fn write(wanted: &Managed<Self>, found: &Value, cx: &Cx<'_>) -> Result<Value> {
        let mut wanted = wanted.clone();
        cx.with_inventory(|inventory| {
            let sets = inventory.all::<Managed<ScaleSet>>();
            let held = sets.flat_map(|(_, set)| &set.spec.spec.wiring.pools);
            let held = held.filter(|it| it.balancer.id == wanted.id && Ours::SHARED.owns(&it.pool));
            wanted.spec.pools.extend(held.map(|it| it.pool.clone()));
        });
        wanted.put(&wanted.body(found, cx), found, cx).await
    }

    fn also_uses<'a>(document: &Value, entry: InventoryEntry<'a>) -> InventoryEntry<'a> {
        list(document, FRONTENDS)
            .iter()
            .fold(entry, |entry, frontend| match Frontend::read(frontend) {
                Frontend::Public(address) => entry.deleted_before(&address.reference()),
                Frontend::Internal { subnet, .. } => entry.deleted_before(&subnet.reference()),
            })
    }
}

fn named<T>(parts: &BTreeMap<String, T>, properties: impl Fn(&str, &T) -> Value) -> Vec<Value> {
    parts
        .iter()
        .map(|(name, part)| json!({"name": name, "properties": properties(name, part)}))
        .collect()
}

impl Frontend {
    fn read(frontend: &Value) -> Self {
        Link::at(frontend, "/properties/publicIPAddress")
            .map(Self::Public)
            .unwrap_or_else(|| Self::Internal {
                subnet: Link::new(Id::of(&frontend["properties"]["subnet"])),
                address: text(frontend, "/properties/privateIPAddress")
                    .parse()
                    .ok()
                    .filter(|_| {
                        text(frontend, "/properties/privateIPAllocationMethod") == "Static"
                    }),
                ipv6: text(frontend, "/properties/privateIPAddressVersion") == family(true),
            })
    }

    fn properties(&self) -> Value {
        match self {
            Self::Public(address) => json!({"publicIPAddress": address.to_json()}),
            Self::Internal {
                subnet,
                address,
                ipv6,
            } => json!({
                "subnet": subnet.to_json(),
                "privateIPAllocationMethod": if address.is_some() { "Static" } else { "Dynamic" },
                "privateIPAddress": address,
                "privateIPAddressVersion": family(*ipv6),
            }),
        }
    }
}

impl Balancing {
    fn properties(&self, balancer: &Id, name: &str) -> Value {
        json!({
            "protocol": self.protocol,
            "frontendPort": self.port,
            "backendPort": self.target_port,
            "frontendIPConfiguration": {"id": balancer.child("frontendIPConfigurations", &self.frontend)},
            "backendAddressPool": {"id": balancer.child("backendAddressPools", &self.pool)},
            "probe": {"id": balancer.child("probes", name)},
            // Watches and `kubectl exec` are quiet for long.
            "idleTimeoutInMinutes": 30,
            "enableTcpReset": self.protocol == "Tcp",
            // The egress that a rule implies carries TCP alone.
            "disableOutboundSnat": true,
        })
    }
}

fn outbound_rule(balancer: &Id, name: &str, found: &Value) -> Value {
    let present = list(found, "/properties/outboundRules")
        .iter()
        .find(|it| entry_name(it) == name);
    // Unless someone has set a number, Azure shares the ports out by the size of the pool.
    let ports: u32 = present.map_or(0, |it| number(it, "/properties/allocatedOutboundPorts"));
    json!({"name": name, "properties": {
        "protocol": "All",
        "frontendIPConfigurations": [{"id": balancer.child("frontendIPConfigurations", name)}],
        "backendAddressPool": {"id": balancer.child("backendAddressPools", name)},
        "allocatedOutboundPorts": ports,
        "enableTcpReset": true,
    }})
}
