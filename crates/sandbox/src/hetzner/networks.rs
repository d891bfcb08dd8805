//! Networks, their subnets and routes, and the addresses of their members.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::actions::{Effect, Subject, accepted};
use super::catalogue::Location;
use super::error::{ApiError, Result, body, ensure, require, within_limit};
use super::table::{Entry, Id, Kind, page, stored_in};
use super::{Call, Project};
use crate::wire::{Request, Response};

const MOST_SUBNETS: usize = 50;
const MOST_ROUTES: usize = 100;
const MOST_MEMBERS: usize = 100;
/// The gateway of every server's public interface.
const PUBLIC_GATEWAY: Ipv4Addr = Ipv4Addr::new(172, 31, 1, 1);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Network {
    ip_range: Ipv4Net,
    #[serde(default)]
    pub(super) subnets: Vec<Subnet>,
    #[serde(default)]
    pub(super) routes: Vec<Route>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Subnet {
    #[serde(rename = "type")]
    kind: String,
    pub(super) ip_range: Ipv4Net,
    network_zone: String,
    #[serde(default)]
    pub(super) vswitch_id: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Route {
    pub(super) destination: Ipv4Net,
    pub(super) gateway: Ipv4Addr,
}

#[derive(Deserialize)]
struct Range {
    ip_range: Ipv4Net,
}

/// A server's or load balancer's place in a network.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Attachment {
    pub(super) network: Id,
    pub(super) ip: Ipv4Addr,
}

#[derive(Clone, Copy, Deserialize)]
pub(super) struct AttachRequest {
    pub(super) network: Id,
    ip: Option<Ipv4Addr>,
    ip_range: Option<Ipv4Net>,
}

impl AttachRequest {
    pub(super) fn anywhere_in(network: Id) -> Self {
        Self {
            network,
            ip: None,
            ip_range: None,
        }
    }
}

fn overlap(a: Ipv4Net, b: Ipv4Net) -> bool {
    a.contains(&b) || b.contains(&a)
}

fn is_private(range: Ipv4Net) -> bool {
    range == range.trunc() && range.network().is_private() && range.broadcast().is_private()
}

impl Network {
    fn new(ip_range: Ipv4Net) -> Result<Self> {
        require(
            is_private(ip_range) && ip_range.prefix_len() <= 24,
            "ip_range",
            "must be a private range of /24 or larger",
        )?;
        Ok(Self {
            ip_range,
            subnets: Vec::new(),
            routes: Vec::new(),
        })
    }

    fn gateway(&self) -> Option<Ipv4Addr> {
        self.ip_range.hosts().next()
    }

    fn is_reserved(&self, ip: Ipv4Addr) -> bool {
        Some(ip) == self.gateway() || ip == PUBLIC_GATEWAY
    }

    fn is_free(&self, range: Ipv4Net) -> bool {
        let routed = self
            .routes
            .iter()
            .map(|route| route.destination)
            .filter(|destination| destination.prefix_len() > 0);
        !self
            .subnets
            .iter()
            .map(|subnet| subnet.ip_range)
            .chain(routed)
            .any(|taken| overlap(taken, range))
    }

    fn add_subnet(&mut self, subnet: Subnet) -> Result<()> {
        let range = subnet.ip_range;
        require(
            ["cloud", "server", "vswitch"].contains(&subnet.kind.as_str()),
            "type",
            "must be cloud or vswitch",
        )?;
        require(
            (subnet.kind == "vswitch") == subnet.vswitch_id.is_some(),
            "vswitch_id",
            "is for subnets of type vswitch, which need it",
        )?;
        require(
            subnet.vswitch_id.is_none() || self.subnets.iter().all(|it| it.vswitch_id.is_none()),
            "vswitch_id",
            "a network has one vSwitch at most",
        )?;
        Location::first_in(&subnet.network_zone)?;
        let is_in_zone = self
            .subnets
            .iter()
            .all(|other| other.network_zone == subnet.network_zone);
        require(
            is_in_zone,
            "network_zone",
            "must be that of the other subnets",
        )?;
        require(
            range == range.trunc() && range.prefix_len() <= 30,
            "ip_range",
            "must be a range of /30 or larger",
        )?;
        require(
            self.ip_range.contains(&range),
            "ip_range",
            "must be inside the network's range",
        )?;
        require(
            self.is_free(range),
            "ip_range",
            "overlaps a subnet or a route",
        )?;
        within_limit(self.subnets.len() + 1, MOST_SUBNETS, "subnets_per_network")?;
        self.subnets.push(subnet);
        Ok(())
    }

    fn add_route(&mut self, route: Route) -> Result<()> {
        let is_allowed = match route.destination == Ipv4Net::default() {
            true => self
                .routes
                .iter()
                .all(|other| other.destination != route.destination),
            false => {
                is_private(route.destination)
                    && self.is_free(route.destination)
                    && self
                        .gateway()
                        .is_none_or(|it| !route.destination.contains(&it))
            }
        };
        require(
            is_allowed,
            "destination",
            "must be private and overlap no subnet or route",
        )?;
        let is_usable = self.ip_range.contains(&route.gateway) && !self.is_reserved(route.gateway);
        require(
            is_usable,
            "gateway",
            "must be an address of the network that is not reserved",
        )?;
        within_limit(self.routes.len() + 1, MOST_ROUTES, "routes_per_network")?;
        self.routes.push(route);
        Ok(())
    }

    fn delete_route(&mut self, route: &Route) -> Result<()> {
        let index = self
            .routes
            .iter()
            .position(|other| other == route)
            .ok_or_else(|| ApiError::not_found("route"))?;
        self.routes.remove(index);
        Ok(())
    }

    fn delete_subnet(&mut self, range: Ipv4Net, members: &[Member]) -> Result<()> {
        let index = self
            .subnets
            .iter()
            .position(|subnet| subnet.ip_range == range)
            .ok_or_else(|| ApiError::not_found("subnet"))?;
        if members.iter().any(|member| range.contains(&member.ip)) {
            return Err(ApiError::refused(
                "service_error",
                "cannot remove subnet because servers are attached to it",
            ));
        }
        self.subnets.remove(index);
        Ok(())
    }

    fn grow(&mut self, range: Ipv4Net) -> Result<()> {
        require(
            Self::new(range)?.ip_range.contains(&self.ip_range)
                && range.addr() == self.ip_range.addr(),
            "ip_range",
            "can only be extended at its end",
        )?;
        self.ip_range = range;
        Ok(())
    }
}

impl Kind for Network {
    const KEY: &'static str = "network";
    const LISTED_AS: &'static str = "network";
    stored_in!(networks);

    fn fields(network: &Entry<Self>, project: &Project) -> Value {
        let subnet = |subnet: &Subnet| {
            json!({
                "type": subnet.kind, "ip_range": subnet.ip_range, "network_zone": subnet.network_zone,
                "gateway": network.gateway(), "vswitch_id": subnet.vswitch_id,
            })
        };
        let members = project.members(network.id);
        let ids = |kind| {
            members
                .iter()
                .filter(|member| member.kind == kind)
                .map(|member| member.id)
                .collect::<Value>()
        };
        json!({
            "ip_range": network.ip_range, "subnets": network.subnets.iter().map(subnet).collect::<Value>(),
            "routes": network.routes, "servers": ids("server"), "load_balancers": ids("load_balancer"),
            "protection": {"delete": network.protected}, "expose_routes_to_vswitch": false,
        })
    }
}

struct Member {
    id: Id,
    kind: &'static str,
    ip: Ipv4Addr,
}

impl Project {
    fn members(&self, network: Id) -> Vec<Member> {
        let servers = self
            .servers
            .tagged(&super::Tag::With(network))
            .flat_map(|server| {
                server
                    .attachments
                    .iter()
                    .map(|at| (server.id, "server", at))
            });
        let balancers = self
            .load_balancers
            .iter()
            .filter_map(|lb| Some((lb.id, "load_balancer", lb.attachment.as_ref()?)));
        servers
            .chain(balancers)
            .filter(|(.., at)| at.network == network)
            .map(|(id, kind, at)| Member {
                id,
                kind,
                ip: at.ip,
            })
            .collect()
    }

    pub(super) fn list_members(&self, id: Id, request: &Request) -> Result<Response> {
        let ranges = self
            .networks
            .get(id)?
            .subnets
            .iter()
            .map(|subnet| subnet.ip_range);
        let members = self.members(id).into_iter().map(|Member { id, kind, ip }| {
            let subnet = ranges.clone().find(|range| range.contains(&ip));
            json!({"id": id, "type": kind, "ip": ip, "alias_ips": [], "subnet": subnet, "status": "ok"})
        });
        page("members", members, request)
    }

    pub(super) fn networks_overlap(&self, a: Id, b: Id) -> bool {
        matches!((self.networks.get(a), self.networks.get(b)), (Ok(a), Ok(b)) if overlap(a.ip_range, b.ip_range))
    }

    /// The address that was asked for, or else a free one, from the last subnet first.
    pub(super) fn place(&self, request: AttachRequest, location: &str) -> Result<Attachment> {
        let network = self.networks.get(request.network)?;
        let members = self.members(network.id);
        within_limit(members.len() + 1, MOST_MEMBERS, "servers_per_network")?;
        let zone = Location::named(location)?.zone;
        let is_eligible = |subnet: &&Subnet| {
            subnet.network_zone == zone
                && subnet.vswitch_id.is_none()
                && request
                    .ip_range
                    .is_none_or(|range| range == subnet.ip_range)
        };
        let ranges: Vec<_> = network
            .subnets
            .iter()
            .rev()
            .filter(is_eligible)
            .map(|subnet| subnet.ip_range)
            .collect();
        ensure(!ranges.is_empty(), "no_subnet_available")?;
        let is_free = |ip: &Ipv4Addr| {
            !network.is_reserved(*ip) && members.iter().all(|member| member.ip != *ip)
        };
        let ip = match request.ip {
            Some(ip) => {
                let range = ranges.iter().find(|range| range.contains(&ip));
                let range = range
                    .ok_or_else(|| ApiError::invalid("ip", "is in no subnet of the network"))?;
                ensure(
                    is_free(&ip) && ip != range.network() && ip != range.broadcast(),
                    "ip_not_available",
                )?;
                ip
            }
            None => ranges
                .iter()
                .flat_map(Ipv4Net::hosts)
                .find(is_free)
                .ok_or_else(|| ApiError::usual(422, Some("no_subnet_available")))?,
        };
        Ok(Attachment {
            network: network.id,
            ip,
        })
    }

    pub(super) fn create_network(&mut self, call: &Call<'_, '_>) -> Result<Response> {
        let wanted: Network = body(call.request)?;
        let mut network = Network::new(wanted.ip_range)?;
        wanted
            .subnets
            .into_iter()
            .try_for_each(|subnet| network.add_subnet(subnet))?;
        wanted
            .routes
            .into_iter()
            .try_for_each(|route| network.add_route(route))?;
        let id = self.create(call, network)?;
        self.show::<Network>(201, id)
    }

    pub(super) fn network_action(
        &mut self,
        call: &mut Call<'_, '_>,
        id: Id,
        command: &str,
    ) -> Result<Response> {
        let request = call.request;
        let action = self.act(call, command, vec![Subject::of::<Network>(id)], |project| {
            let members = project.members(id);
            let network = project.networks.get_mut(id)?;
            match command {
                "add_subnet" => network.add_subnet(body(request)?),
                "delete_subnet" => {
                    network.delete_subnet(body::<Range>(request)?.ip_range, &members)
                }
                "add_route" => network.add_route(body(request)?),
                "delete_route" => network.delete_route(&body(request)?),
                "change_ip_range" => network.grow(body::<Range>(request)?.ip_range),
                _ => Err(ApiError::not_found("action")),
            }?;
            Ok(Effect::None)
        });
        action.map(accepted)
    }
}
