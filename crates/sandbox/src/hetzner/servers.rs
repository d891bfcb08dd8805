//! Servers: what they are, and how they are ordered.

use std::net::{Ipv4Addr, Ipv6Addr};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::actions::{Effect, Subject};
use super::catalogue::{INCLUDED_TRAFFIC, Location, ServerType};
use super::error::{ApiError, Result, body, ensure, require, within_limit};
use super::images::Image;
use super::labels::{Selector, is_host_name};
use super::networks::{AttachRequest, Attachment};
use super::placement_groups::PlacementGroup;
use super::table::{Entry, Id, Kind, Tag, stored_in};
use super::{Call, Project, firewalls};
use crate::machines;
use crate::wire::Response;

pub(super) const LARGEST_USER_DATA: usize = 32 << 10;
pub(super) const MOST_NETWORKS: usize = 3;
pub(super) const ROOT_PASSWORD: &str = "no-password-opens-a-simulated-server";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Server {
    pub(super) status: Status,
    /// Whether the guest runs, which it still does while it is stopped or deleted.
    pub(super) powered: bool,
    pub(super) reboots: u32,
    /// Each one makes another machine of it.
    #[serde(default)]
    pub(super) rebuilds: u32,
    pub(super) server_type: String,
    pub(super) location: String,
    pub(super) disk: u32,
    pub(super) image: Id,
    pub(super) contents: machines::Image,
    /// What a rescue system wrote over the contents.
    pub(super) written: Option<machines::Image>,
    /// The keys for the rescue system, if the next boot starts it.
    pub(super) rescue_next: Option<Vec<String>>,
    /// The keys for the rescue system, if the last boot started it.
    pub(super) rescue: Option<Vec<String>>,
    pub(super) user_data: String,
    pub(super) public_keys: Vec<String>,
    pub(super) ipv4: Option<Ipv4Addr>,
    pub(super) ipv6: Option<Ipv6Addr>,
    pub(super) attachments: Vec<Attachment>,
    pub(super) placement_group: Option<Id>,
    /// The firewalls that it was ordered with, until they take it over among their own.
    #[serde(default)]
    pub(super) firewalls: Vec<Id>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Status {
    #[default]
    Initializing,
    Starting,
    Running,
    Stopping,
    Off,
    Deleting,
}

/// Whom a firewall or load balancer is for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum Servers {
    Server { server: ServerRef },
    LabelSelector { label_selector: SelectorRef },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct ServerRef {
    pub(super) id: Id,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct SelectorRef {
    selector: String,
}

impl Servers {
    pub(super) fn one(id: Id) -> Self {
        Self::Server {
            server: ServerRef { id },
        }
    }

    pub(super) fn check(&self) -> Result<()> {
        match self {
            Self::Server { .. } => Ok(()),
            Self::LabelSelector { label_selector } => {
                Selector::parse(&label_selector.selector).map(drop)
            }
        }
    }

    /// At least those that it includes.
    pub(super) fn candidates(&self, project: &Project) -> Vec<Id> {
        let selector = match self {
            Self::Server { server } => return vec![server.id],
            Self::LabelSelector { label_selector } => &label_selector.selector,
        };
        // A term that some server has as a label is an equality, so all of them must have it.
        let terms = selector.split(',').map(|term| Tag::Label(term.to_owned()));
        let counted = terms.map(|tag| (project.servers.count(&tag), tag));
        match counted.filter(|(count, _)| *count > 0).min() {
            Some((_, rarest)) => project.servers.keys_tagged(&rarest),
            None => project.servers.keys(),
        }
    }

    pub(super) fn include(&self, candidate: &Entry<Server>) -> bool {
        match self {
            Self::Server { server } => server.id == candidate.id,
            Self::LabelSelector { label_selector } => Selector::parse(&label_selector.selector)
                .is_ok_and(|selector| selector.matches(&candidate.labels)),
        }
    }
}

impl Server {
    pub(super) fn is_public(&self) -> bool {
        self.ipv4.is_some() || self.ipv6.is_some()
    }

    pub(super) fn is_arm(&self) -> bool {
        ServerType::named(&self.server_type).is_ok_and(ServerType::is_arm)
    }

    pub(super) fn address_in(&self, network: Id) -> Option<Ipv4Addr> {
        self.attachments
            .iter()
            .find(|attachment| attachment.network == network)
            .map(|attachment| attachment.ip)
    }

    pub(super) fn check_startable(&self) -> Result<()> {
        require(
            self.is_public() || !self.attachments.is_empty(),
            "public_net",
            "a server needs a public or private interface to start",
        )
    }

    /// Ends a change of power. The rescue system lasts for one boot.
    pub(super) fn power(&mut self, status: Status) {
        let on = status == Status::Running;
        self.reboots += u32::from(on && self.powered);
        self.rescue = if on { self.rescue_next.take() } else { None };
        (self.status, self.powered) = (status, on);
    }
}

pub(super) fn mac_address(server: Id, network: Id) -> String {
    let ([.., a, b, c], [.., d]) = (server.to_be_bytes(), network.to_be_bytes());
    format!("86:00:{d:02x}:{a:02x}:{b:02x}:{c:02x}")
}

impl Kind for Server {
    const KEY: &'static str = "server";
    const LISTED_AS: &'static str = "machine";
    stored_in!(servers);

    fn fields(server: &Entry<Self>, project: &Project) -> Value {
        let id = server.id;
        let ipv4 = server.ipv4.map(|ip| json!({"id": project.primary_ip_of(ip), "ip": ip, "blocked": false, "dns_ptr": format!("static.{ip}.example")}));
        let ipv6 = server.ipv6.map(|ip| json!({"id": id * 10 + 6, "ip": format!("{ip}/64"), "blocked": false, "dns_ptr": []}));
        let firewalls: Value = project
            .firewalls_of(server)
            .map(|firewall| json!({"id": firewall.id, "status": "applied"}))
            .collect();
        let private = |at: &Attachment| json!({"network": at.network, "ip": at.ip, "alias_ips": [], "mac_address": mac_address(id, at.network)});
        json!({
            "status": server.status, "locked": project.is_locked(&Subject::of::<Self>(id)),
            "public_net": {"ipv4": ipv4, "ipv6": ipv6, "floating_ips": [], "firewalls": firewalls},
            "private_net": server.attachments.iter().map(private).collect::<Value>(),
            "server_type": ServerType::named(&server.server_type).map(ServerType::view).ok(),
            "location": Location::named(&server.location).map(Location::view).ok(),
            "image": project.view::<Image>(server.image).ok(), "iso": null,
            "placement_group": server.placement_group.and_then(|group| project.view::<PlacementGroup>(group).ok()),
            "rescue_enabled": server.rescue_next.is_some(), "backup_window": null, "primary_disk_size": server.disk,
            "outgoing_traffic": 0, "ingoing_traffic": 0, "included_traffic": INCLUDED_TRAFFIC,
            "protection": {"delete": server.protected, "rebuild": server.protected},
            "volumes": project.volumes.keys_tagged(&Tag::With(id)),
            "load_balancers": project.load_balancers.ids_where(|balancer| balancer.reaches(server)),
        })
    }

    fn tags(&self) -> Vec<Tag> {
        let networks = self.attachments.iter().map(|at| at.network);
        let others = networks
            .chain(self.placement_group)
            .chain(self.firewalls.iter().copied());
        (others.map(Tag::With))
            .chain(self.ipv4.map(Tag::Address))
            .chain(
                self.attachments
                    .iter()
                    .map(|at| Tag::Attachment(at.network, at.ip)),
            )
            .chain((self.attachments.len() > 1).then_some(Tag::Router))
            .chain(self.rescue.is_some().then_some(Tag::InRescue))
            .collect()
    }

    fn is_valid_name(name: &str) -> bool {
        is_host_name(name)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Order {
    server_type: String,
    image: Value,
    location: Option<String>,
    datacenter: Option<Value>,
    start_after_create: Option<bool>,
    placement_group: Option<Id>,
    ssh_keys: Vec<Value>,
    volumes: Vec<Id>,
    networks: Vec<Id>,
    firewalls: Vec<FirewallRef>,
    user_data: String,
    public_net: PublicNet,
}

#[derive(Deserialize)]
struct FirewallRef {
    firewall: Id,
}

#[derive(Default, Deserialize)]
struct PublicNet {
    enable_ipv4: Option<bool>,
    enable_ipv6: Option<bool>,
    ipv4: Option<Id>,
}

impl Project {
    /// The server that `order` describes, if all that it refers to is there and fits.
    fn configure(&mut self, order: &Order) -> Result<Server> {
        require(
            order.datacenter.is_none(),
            "datacenter",
            "has been removed, use location",
        )?;
        require(
            order.user_data.len() <= LARGEST_USER_DATA,
            "user_data",
            "is longer than 32 KiB",
        )?;
        let kind = ServerType::named(&order.server_type)?;
        let location = Location::named(order.location.as_deref().unwrap_or("fsn1"))?.name;
        require(
            kind.orderable_in.contains(&location),
            "server_type",
            "unsupported location for server type",
        )?;
        order
            .placement_group
            .iter()
            .try_for_each(|group| self.check_room_in_group(*group))?;
        order
            .volumes
            .iter()
            .try_for_each(|volume| self.check_attachable(*volume, location))?;
        order
            .firewalls
            .iter()
            .try_for_each(|entry| self.firewalls.get(entry.firewall).map(drop))?;
        within_limit(
            order.firewalls.len(),
            firewalls::MOST_PER_SERVER,
            "firewalls_per_server",
        )?;
        within_limit(order.networks.len(), MOST_NETWORKS, "networks_per_server")?;
        let (ipv4, ipv6) = self.public_addresses();
        let ipv4 = (order.public_net.ipv4).map_or(Ok(ipv4), |id| self.assignable(id, location))?;
        let image = self.bootable_image(&order.image, kind.is_arm(), kind.disk)?;
        Ok(Server {
            server_type: kind.name.to_owned(),
            location: location.to_owned(),
            disk: kind.disk,
            image: image.id,
            contents: image.contents.clone(),
            user_data: order.user_data.clone(),
            public_keys: self.public_keys(&order.ssh_keys)?,
            ipv4: order.public_net.enable_ipv4.unwrap_or(true).then_some(ipv4),
            ipv6: order.public_net.enable_ipv6.unwrap_or(true).then_some(ipv6),
            attachments: order
                .networks
                .iter()
                .map(|id| self.place(AttachRequest::anywhere_in(*id), location))
                .collect::<Result<_>>()?,
            placement_group: order.placement_group,
            firewalls: order.firewalls.iter().map(|it| it.firewall).collect(),
            ..Server::default()
        })
    }

    pub(super) fn create_server(&mut self, call: &mut Call<'_, '_>) -> Result<Response> {
        let order: Order = body(call.request)?;
        let server = self.configure(&order)?;
        ServerType::named(&server.server_type)?.check_room(call.context.faults)?;
        let starts = order.start_after_create.unwrap_or(true);
        if starts {
            server.check_startable()?;
        }
        ensure(
            server.is_public() || order.firewalls.is_empty(),
            "private_net_only_server",
        )?;
        if !call.context.faults.allows_machines(self.servers.len() + 1) {
            return Err(ApiError::limit("server_limit"));
        }
        let id = self.create(call, server)?;
        self.settle_primary_ips()?;

        for volume in &order.volumes {
            self.volumes.get_mut(*volume)?.server = Some(id);
        }
        let subjects = vec![Subject::of::<Server>(id)];
        let effect = Effect::Power(id, if starts { Status::Running } else { Status::Off });
        let action = self.act_to_create(call, "create_server", subjects.clone(), effect);
        let commands = order.networks.iter().map(|_| "attach_to_network");
        let commands = commands
            .chain(order.volumes.iter().map(|_| "attach_volume"))
            .chain(starts.then_some("start_server"));
        let next_actions: Value = commands
            .map(|command| self.follow_up(call, command, subjects.clone()))
            .collect();
        let reply = json!({
            "server": self.view::<Server>(id)?, "action": action, "next_actions": next_actions,
            "root_password": order.ssh_keys.is_empty().then_some(ROOT_PASSWORD),
        });
        Ok(Response::json(201, &reply))
    }

    pub(super) fn delete_server(&mut self, call: &mut Call<'_, '_>, id: Id) -> Result<Response> {
        self.servers.get(id)?.check_unprotected()?;
        let action = self.act(
            call,
            "delete_server",
            vec![Subject::of::<Server>(id)],
            |project| {
                project.servers.get_mut(id)?.status = Status::Deleting;
                Ok(Effect::Delete(id))
            },
        )?;
        Ok(Response::json(200, &json!({"action": action})))
    }
}
