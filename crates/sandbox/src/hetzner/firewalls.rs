//! Firewalls, which filter the public interfaces of the servers that they are applied to.

use std::ops::RangeInclusive;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::actions::{Effect, Subject};
use super::error::{ApiError, Result, body, ensure, require, within_limit};
use super::servers::{Server, ServerRef, Servers};
use super::table::{Entry, Id, Kind, Tag, stored_in};
use super::{Call, Project};
use crate::machines::FirewallRule;
use crate::wire::Response;

const MOST_FIREWALLS: usize = 50;
const MOST_RULES: usize = 50;
const MOST_RANGES: usize = 100;
const MOST_EFFECTIVE_RULES: usize = 500;
pub(super) const MOST_PER_SERVER: usize = 5;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Firewall {
    rules: Vec<Rule>,
    pub(super) applied_to: Vec<Servers>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Rule {
    description: Option<String>,
    direction: Direction,
    protocol: Protocol,
    port: Option<String>,
    #[serde(default)]
    source_ips: Vec<IpNet>,
    #[serde(default)]
    destination_ips: Vec<IpNet>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Direction {
    In,
    Out,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Protocol {
    Tcp,
    Udp,
    Icmp,
    Esp,
    Gre,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Change {
    rules: Option<Vec<Rule>>,
    apply_to: Vec<Servers>,
    remove_from: Vec<Servers>,
}

impl Rule {
    fn ports(&self) -> Option<RangeInclusive<u16>> {
        let port = self.port.as_deref()?;
        let (first, last) = if port == "any" {
            ("1", "65535")
        } else {
            port.split_once('-').unwrap_or((port, port))
        };
        Some(first.parse().ok()?..=last.parse().ok()?)
            .filter(|ports| !ports.is_empty() && !ports.contains(&0))
    }

    /// Gives the number of effective rules that it makes.
    fn check(&self) -> Result<usize> {
        match self.protocol {
            Protocol::Tcp | Protocol::Udp => require(
                self.ports().is_some(),
                "rules.port",
                "must be a port or a range of ports",
            ),
            _ => require(self.port.is_none(), "rules.port", "is for tcp and udp only"),
        }?;
        let (ranges, unused) = match self.direction {
            Direction::In => (&self.source_ips, &self.destination_ips),
            Direction::Out => (&self.destination_ips, &self.source_ips),
        };
        require(
            (1..=MOST_RANGES).contains(&ranges.len()) && unused.is_empty(),
            "rules",
            "needs 1 to 100 ranges that suit its direction",
        )?;
        require(
            ranges.iter().all(|range| *range == range.trunc()),
            "rules",
            "has a range with host bits set",
        )?;
        require(
            self.description.iter().all(|text| text.len() <= 255),
            "rules.description",
            "is too long",
        )?;
        Ok(ranges.len())
    }
}

fn checked(rules: Vec<Rule>) -> Result<Vec<Rule>> {
    require(rules.len() <= MOST_RULES, "rules", "has more than 50 rules")?;
    within_limit(
        rules.iter().map(Rule::check).sum::<Result<_>>()?,
        MOST_EFFECTIVE_RULES,
        "effective_rules_per_firewall",
    )?;
    Ok(rules)
}

impl Firewall {
    pub(super) fn openings(&self) -> impl Iterator<Item = FirewallRule> {
        let inbound = self
            .rules
            .iter()
            .filter(|rule| rule.direction == Direction::In && rule.protocol == Protocol::Tcp);
        inbound.filter_map(|rule| {
            Some(FirewallRule {
                ports: rule.ports()?,
                sources: rule.source_ips.clone(),
            })
        })
    }
}

impl Kind for Firewall {
    const KEY: &'static str = "firewall";
    const LISTED_AS: &'static str = "firewall";
    stored_in!(firewalls);

    fn fields(firewall: &Entry<Self>, project: &Project) -> Value {
        let application = |servers: &Servers| match servers {
            Servers::Server { .. } => json!(servers),
            Servers::LabelSelector { label_selector } => {
                let matched = project
                    .servers
                    .iter()
                    .filter(|server| server.is_public() && servers.include(server));
                let matched: Vec<_> = matched.map(|server| Servers::one(server.id)).collect();
                json!({"type": "label_selector", "label_selector": label_selector, "applied_to_resources": matched})
            }
        };
        json!({"rules": firewall.rules, "applied_to": project.applications(firewall).iter().map(application).collect::<Value>()})
    }
}

impl Project {
    fn applications(&self, firewall: &Entry<Firewall>) -> Vec<Servers> {
        let ordered = self.servers.keys_tagged(&Tag::With(firewall.id));
        let ordered = ordered.into_iter().map(Servers::one);
        firewall.applied_to.iter().cloned().chain(ordered).collect()
    }

    pub(super) fn firewalls_of(
        &self,
        server: &Entry<Server>,
    ) -> impl Iterator<Item = &Entry<Firewall>> {
        self.firewalls.iter().filter(move |firewall| {
            server.is_public()
                && (server.firewalls.contains(&firewall.id)
                    || firewall
                        .applied_to
                        .iter()
                        .any(|servers| servers.include(server)))
        })
    }

    fn check_applicable(&self, servers: &Servers) -> Result<()> {
        servers.check()?;
        let Servers::Server {
            server: ServerRef { id },
        } = servers
        else {
            return Ok(());
        };
        let server = self
            .servers
            .get(*id)
            .map_err(|_| ApiError::usual(404, Some("firewall_resource_not_found")))?;
        ensure(server.is_public(), "private_net_only_server")?;
        within_limit(
            self.firewalls_of(server).count() + 1,
            MOST_PER_SERVER,
            "firewalls_per_server",
        )
    }

    pub(super) fn create_firewall(&mut self, call: &Call<'_, '_>) -> Result<Response> {
        let Change {
            rules, apply_to, ..
        } = body(call.request)?;
        within_limit(
            self.firewalls.iter().count() + 1,
            MOST_FIREWALLS,
            "firewalls",
        )?;
        apply_to
            .iter()
            .try_for_each(|servers| self.check_applicable(servers))?;
        let commands = ["set_firewall_rules"]
            .into_iter()
            .chain(std::iter::repeat_n("apply_firewall", apply_to.len()));
        let id = self.create(
            call,
            Firewall {
                rules: checked(rules.unwrap_or_default())?,
                applied_to: apply_to,
            },
        )?;
        let actions: Value = commands
            .map(|command| self.follow_up(call, command, vec![Subject::of::<Firewall>(id)]))
            .collect();
        Ok(Response::json(
            201,
            &json!({"firewall": self.view::<Firewall>(id)?, "actions": actions}),
        ))
    }

    pub(super) fn firewall_action(
        &mut self,
        call: &mut Call<'_, '_>,
        id: Id,
        name: &str,
    ) -> Result<Response> {
        let Change {
            rules,
            apply_to,
            remove_from,
        } = body(call.request)?;
        let mut firewall = self.firewalls.get(id)?.item.clone();
        firewall.applied_to = self.applications(self.firewalls.get(id)?);
        let command = match name {
            "set_rules" => {
                firewall.rules =
                    checked(rules.ok_or_else(|| ApiError::invalid("rules", "is required"))?)?;
                "set_firewall_rules"
            }
            "apply_to_resources" => {
                for servers in apply_to {
                    ensure(
                        !firewall.applied_to.contains(&servers),
                        "firewall_already_applied",
                    )?;
                    self.check_applicable(&servers)?;
                    firewall.applied_to.push(servers);
                }
                "apply_firewall"
            }
            "remove_from_resources" => {
                if !remove_from
                    .iter()
                    .all(|servers| firewall.applied_to.contains(servers))
                {
                    return Err(ApiError::usual(404, Some("firewall_resource_not_found")));
                }
                firewall
                    .applied_to
                    .retain(|servers| !remove_from.contains(servers));
                "remove_firewall"
            }
            _ => return Err(ApiError::not_found("action")),
        };
        let action = self.act(
            call,
            command,
            vec![Subject::of::<Firewall>(id)],
            |project| {
                project.firewalls.get_mut(id)?.item = firewall;
                let ordered = project.servers.keys_tagged(&Tag::With(id));
                project
                    .servers
                    .edit(ordered, |server| server.firewalls.retain(|it| *it != id));
                Ok(Effect::None)
            },
        )?;
        Ok(Response::json(201, &json!({"actions": [action]})))
    }

    pub(super) fn check_firewall_unused(&self, id: Id) -> Result<()> {
        ensure(
            self.applications(self.firewalls.get(id)?).is_empty(),
            "resource_in_use",
        )
    }
}
