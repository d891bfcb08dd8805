//! Firewalls: one for each pool, one for a dedicated bastion, and one that autoscaled servers start with.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, Ipv6Addr};

use async_trait::async_trait;
use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use keelwright_model::{API_PORT, AccessPath, Cidr, Cluster, Pool, Role};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::balancer::Selector;
use super::labels::Labels;
use super::{Cx, Hetzner, wire};
use crate::common::with_former_ssh_ports;
use crate::{Found, Needs, Resource, Result};

const SOURCES_PER_RULE: usize = 100;
const EVERYONE: [IpNet; 2] = [
    IpNet::V4(Ipv4Net::new_assert(Ipv4Addr::UNSPECIFIED, 0)),
    IpNet::V6(Ipv6Net::new_assert(Ipv6Addr::UNSPECIFIED, 0)),
];

#[derive(Clone, Default, Serialize)]
pub(super) struct Firewall {
    pub(super) rules: BTreeSet<Rule>,
    /// The autoscaled servers that it is applied to. Ours are given theirs one by one.
    pub(super) servers: Option<Selector>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Rule {
    direction: String,
    protocol: String,
    port: Option<String>,
    #[serde(default)]
    pub(super) source_ips: BTreeSet<IpNet>,
}

impl Firewall {
    /// Opens only the access path that the cluster uses, the API unless it is private, and `ports`.
    pub(super) fn of_pool(cluster: &Cluster, pool: &Pool, needs: &Needs) -> Self {
        let is_control_plane = pool.role == Role::ControlPlane;
        let is_way_in = match cluster.access_path() {
            AccessPath::Public => pool.autoscale.is_none(),
            AccessPath::ControlPlane => is_control_plane,
            _ => false,
        };
        let ports = if is_control_plane {
            &needs.control_plane_ports
        } else {
            &needs.worker_ports
        };
        let is_open = |port: &&u16| {
            if **port == API_PORT {
                !cluster.api().private
            } else {
                is_way_in
            }
        };
        let allowed = ranges(&cluster.access().allow);
        let open = with_former_ssh_ports(ports.iter().filter(is_open).copied(), cluster, needs);
        let operators = open.iter().flat_map(|port| inbound("tcp", port, &allowed));
        let users = pool.ports.iter().flat_map(|port| {
            let from = if port.from.is_empty() {
                EVERYONE.to_vec()
            } else {
                ranges(&port.from)
            };
            inbound(port.protocol.as_str(), &port.port, &from)
        });
        Self {
            rules: operators.chain(users).collect(),
            servers: None,
        }
    }

    pub(super) fn of_bastion(cluster: &Cluster, needs: &Needs) -> Self {
        let allowed = ranges(&cluster.access().allow);
        let open = with_former_ssh_ports([cluster.ssh_port()], cluster, needs);
        let rules = open.iter().flat_map(|port| inbound("tcp", port, &allowed));
        Self {
            rules: rules.collect(),
            servers: None,
        }
    }

    pub(super) fn read(firewall: &wire::Firewall) -> Found<Self> {
        let mut selectors = firewall.applied_to.iter().flat_map(|it| &it.label_selector);
        Found {
            spec: Self {
                rules: firewall.rules.iter().cloned().collect(),
                servers: selectors.find(|it| it.is_ours(&firewall.labels)).cloned(),
            },
            output: firewall.id,
        }
    }

    fn resources(&self) -> Vec<serde_json::Value> {
        Vec::from_iter(
            self.servers
                .iter()
                .map(|it| json!({"type": "label_selector", "label_selector": it})),
        )
    }
}

fn ranges(cidrs: &[Cidr]) -> Vec<IpNet> {
    cidrs
        .iter()
        .map(|cidr| cidr.net())
        .collect::<BTreeSet<_>>()
        .into_iter()
        .collect()
}

fn inbound(protocol: &str, port: &impl ToString, sources: &[IpNet]) -> Vec<Rule> {
    let rule = |sources: &[IpNet]| Rule {
        direction: "in".to_owned(),
        protocol: protocol.to_owned(),
        port: Some(port.to_string()),
        source_ips: sources.iter().copied().collect(),
    };
    sources.chunks(SOURCES_PER_RULE).map(rule).collect()
}

#[async_trait]
impl Resource for Firewall {
    type Provider = Hetzner;
    type Output = u64;
    const KIND: &'static str = "firewall";

    async fn create(&self, cx: &Cx<'_>) -> Result<u64> {
        let body = json!({"name": cx.name(), "labels": Labels::of(&cx.owner()), "rules": self.rules, "apply_to": self.resources()});
        Ok(cx.provider().api.create::<wire::Firewall>(&body).await?.id)
    }

    async fn update(&self, found: &Found<Self>, cx: &Cx<'_>) -> Result<u64> {
        let (api, id) = (&cx.provider().api, found.output);
        if self.rules != found.spec.rules {
            api.act::<wire::Firewall>(id, "set_rules", json!({"rules": self.rules}))
                .await?;
        }
        if self.servers.is_some() && self.servers != found.spec.servers {
            api.act::<wire::Firewall>(
                id,
                "apply_to_resources",
                json!({"apply_to": self.resources()}),
            )
            .await?;
        }
        Ok(id)
    }

    async fn delete(found: &Found<Self>, cx: &Cx<'_>) -> Result<()> {
        let api = &cx.provider().api;
        if found.spec.servers.is_some() {
            let body = json!({"remove_from": found.spec.resources()});
            crate::optional(
                api.act::<wire::Firewall>(found.output, "remove_from_resources", body)
                    .await,
            )?;
        }
        api.delete::<wire::Firewall>(found.output).await
    }

    async fn find(cx: &Cx<'_>) -> Result<Option<Found<Self>>> {
        Ok(Hetzner::own(cx).await?.as_ref().map(Self::read))
    }
}
