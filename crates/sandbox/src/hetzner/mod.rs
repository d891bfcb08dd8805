//! A Hetzner Cloud project.

mod actions;
mod catalogue;
mod error;
mod firewalls;
mod images;
mod labels;
mod load_balancers;
mod networks;
mod placement_groups;
mod primary_ips;
mod routes;
mod server_actions;
mod servers;
mod services;
mod ssh_keys;
mod table;
mod volumes;
mod world;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Resource;
use crate::clock::{Bucket, Time};
use crate::cloud::{Cloud, Context, Machines};
use crate::machines::{Image, World};
use crate::table::Revision;
use crate::wire::{Request, Response};
use error::{ApiError, Result};
use servers::{Server, Servers, Status};
use table::{Id, Kind, Table, Tag};

pub(crate) const TOKEN: &str = "sandbox000000000000000000000000000000000000000000000000readwrite";
const READ_ONLY_TOKEN: &str = "sandbox0000000000000000000000000000000000000000000000000readonly";
const REQUESTS_AN_HOUR: u32 = 3600;
/// Ids do not fit in 32 bits.
const FIRST_ID: Id = 5_000_000_000;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Project {
    ids_used: u64,
    addresses_used: u16,
    pub(crate) operator_inside: bool,
    #[serde(skip_serializing)]
    actions: crate::table::Table<actions::Action, usize>,
    #[serde(skip_serializing)]
    firewalls: Table<firewalls::Firewall>,
    #[serde(skip_serializing)]
    images: Table<images::Image>,
    #[serde(skip_serializing)]
    load_balancers: Table<load_balancers::LoadBalancer>,
    #[serde(skip_serializing)]
    networks: Table<networks::Network>,
    #[serde(skip_serializing)]
    placement_groups: Table<placement_groups::PlacementGroup>,
    #[serde(skip_serializing)]
    primary_ips: Table<primary_ips::PrimaryIp>,
    #[serde(skip_serializing)]
    servers: Table<Server>,
    #[serde(skip_serializing)]
    ssh_keys: Table<ssh_keys::SshKey>,
    #[serde(skip_serializing)]
    volumes: Table<volumes::Volume>,
    #[serde(skip)]
    rate_limit: Bucket,
    /// The primary IPs have followed the servers up to this change.
    #[serde(skip)]
    addresses_settled: Revision,
    /// The networks that each one leads to, as of a change.
    #[serde(skip)]
    peers: RefCell<(Revision, BTreeMap<Id, BTreeSet<String>>)>,
}

struct Call<'a, 'c> {
    request: &'a Request,
    context: &'a mut Context<'c>,
}

impl Project {
    pub(crate) fn changes(&self, since: Revision) -> impl Serialize {
        (
            ("actions", self.actions.changes(since)),
            ("firewalls", self.firewalls.changes(since)),
            ("images", self.images.changes(since)),
            ("load_balancers", self.load_balancers.changes(since)),
            ("networks", self.networks.changes(since)),
            ("placement_groups", self.placement_groups.changes(since)),
            ("primary_ips", self.primary_ips.changes(since)),
            ("servers", self.servers.changes(since)),
            ("ssh_keys", self.ssh_keys.changes(since)),
            ("volumes", self.volumes.changes(since)),
        )
    }

    /// Ids are unique across all kinds.
    fn next_id(&mut self) -> Id {
        self.ids_used += 1;
        FIRST_ID + self.ids_used
    }

    /// A new address and a new /64, from ranges that are never routed on the internet.
    fn public_addresses(&mut self) -> (Ipv4Addr, Ipv6Addr) {
        self.addresses_used = self.addresses_used.wrapping_add(1);
        let [high, low] = self.addresses_used.to_be_bytes();
        (
            Ipv4Addr::new(198, 18, high, low),
            Ipv6Addr::new(0x2001, 0xdb8, 0x18, self.addresses_used, 0, 0, 0, 0),
        )
    }

    /// Adds a running server that belongs to someone else, unless it is there, and gives its address.
    pub(crate) fn furnish_server(
        &mut self,
        name: &str,
        location: &str,
        user_data: String,
        address: Option<Ipv4Addr>,
    ) -> Option<Ipv4Addr> {
        if self.servers.named(name).is_none() {
            let server = Server {
                status: Status::Running,
                powered: true,
                server_type: "ccx13".to_owned(),
                location: location.to_owned(),
                disk: 80,
                contents: Image::Stock("ubuntu-24.04".to_owned()),
                user_data,
                ipv4: Some(address.unwrap_or_else(|| self.public_addresses().0)),
                ..Server::default()
            };
            let id = self
                .insert(
                    name.to_owned(),
                    labels::Labels::new(),
                    Time::default(),
                    server,
                )
                .ok()?;
            self.servers.get_mut(id).ok()?.fixture = true;
        }
        self.servers.get(self.servers.named(name)?).ok()?.ipv4
    }

    /// Deletes the resource with this id, and every reference to it.
    fn erase(&mut self, id: Id) {
        self.firewalls.remove(id);
        self.images.remove(id);
        self.load_balancers.remove(id);
        self.networks.remove(id);
        self.placement_groups.remove(id);
        self.primary_ips.remove(id);
        self.servers.remove(id);
        self.ssh_keys.remove(id);
        self.volumes.remove(id);
        let holders = self
            .firewalls
            .ids_where(|it| it.applied_to.contains(&Servers::one(id)));
        self.firewalls.edit(holders, |firewall| {
            firewall
                .applied_to
                .retain(|servers| *servers != Servers::one(id))
        });
        self.load_balancers
            .edit(self.load_balancers.keys(), |balancer| {
                balancer
                    .targets
                    .retain(|target| target.servers != Servers::one(id));
                if balancer
                    .attachment
                    .is_some_and(|attachment| attachment.network == id)
                {
                    balancer.detach();
                }
            });
        self.servers
            .edit(self.servers.keys_tagged(&Tag::With(id)), |server| {
                server.firewalls.retain(|firewall| *firewall != id);
                server
                    .attachments
                    .retain(|attachment| attachment.network != id);
                server.placement_group.take_if(|group| *group == id);
            });
        self.volumes
            .edit(self.volumes.keys_tagged(&Tag::With(id)), |volume| {
                volume.server = None
            });
    }

    fn find<T: Kind>(table: &Table<T>, resource: &Resource) -> Option<Id> {
        table
            .named(&resource.name)
            .filter(|_| resource.kind == T::LISTED_AS)
    }

    fn answer(&mut self, request: &Request, context: &mut Context<'_>) -> Response {
        let is_new = self.images.iter().next().is_none();
        let stocked = if is_new {
            self.add_system_images()
        } else {
            Ok(())
        };
        stocked
            .and_then(|()| self.settle_primary_ips())
            .and_then(|()| self.route(&mut Call { request, context }))
            .unwrap_or_else(ApiError::response)
    }
}

fn authenticate(request: &Request) -> Result<()> {
    match request
        .header("authorization")
        .and_then(|value| value.strip_prefix("Bearer "))
    {
        Some(TOKEN) => Ok(()),
        Some(READ_ONLY_TOKEN) if request.is_read() => Ok(()),
        Some(READ_ONLY_TOKEN) => Err(ApiError::new(
            401,
            "token_readonly",
            "the token is only allowed to read",
        )),
        _ => Err(ApiError::new(401, "unauthorized", "unable to authenticate")),
    }
}

impl Cloud for Project {
    fn handle(&mut self, request: &Request, context: &mut Context<'_>) -> Response {
        if context.is_owner {
            return self.answer(request, context);
        }
        if let Err(error) = authenticate(request) {
            return error.response();
        }
        let remaining = self
            .rate_limit
            .take(REQUESTS_AN_HOUR, context.speed, context.now);
        let until_full = Duration::from_secs((REQUESTS_AN_HOUR - remaining.unwrap_or(0)).into());
        let response = match remaining {
            Some(_) => self.answer(request, context),
            None => self.error(429, None),
        };
        response
            .with("ratelimit-limit", REQUESTS_AN_HOUR)
            .with("ratelimit-remaining", remaining.unwrap_or(0))
            .with(
                "ratelimit-reset",
                (context.now + context.real(until_full)).unix(),
            )
            .with("x-correlation-id", format!("{:016x}", fastrand::u64(..)))
    }

    fn advance(&mut self, now: Time) -> bool {
        self.finish_actions(now)
    }

    fn error(&self, status: u16, code: Option<&str>) -> Response {
        ApiError::usual(status, code).response()
    }

    fn resources(&self) -> Vec<Resource> {
        (self.firewalls.resources())
            .chain(self.images.resources())
            .chain(self.load_balancers.resources())
            .chain(self.networks.resources())
            .chain(self.placement_groups.resources())
            .chain(self.primary_ips.resources())
            .chain(self.servers.resources())
            .chain(self.ssh_keys.resources())
            .chain(self.volumes.resources())
            .collect()
    }

    fn remove(&mut self, resource: &Resource) -> bool {
        let id = Self::find(&self.firewalls, resource)
            .or(Self::find(&self.images, resource))
            .or(Self::find(&self.load_balancers, resource))
            .or(Self::find(&self.networks, resource))
            .or(Self::find(&self.placement_groups, resource))
            .or(Self::find(&self.primary_ips, resource))
            .or(Self::find(&self.servers, resource))
            .or(Self::find(&self.ssh_keys, resource))
            .or(Self::find(&self.volumes, resource));
        id.map(|id| self.erase(id)).is_some()
    }

    fn describe(&self, world: &mut World) {
        self.add_to(world);
    }

    fn machines(&self, since: Revision) -> Machines {
        self.changed_machines(since)
    }
}
