//! The project as its machines experience it.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv6Addr};

use super::Project;
use super::load_balancers::LoadBalancer;
use super::networks::{self, Attachment};
use super::servers::{Server, Status, mac_address};
use super::table::{Entry, Id, Tag};
use crate::cloud::Machines;
use crate::existing_hosts;
use crate::machines::{self, Backend, Egress, Image, Interface, Machine, Network, World};
use crate::table::Revision;
use std::net::Ipv4Addr;

const MOST_HOPS: usize = 4;

#[derive(PartialEq)]
enum End {
    Network(Id),
    Gateway(Ipv4Addr),
}

fn global(id: Id) -> String {
    format!("hetzner-{id}")
}

impl Entry<Server> {
    fn machine_id(&self) -> String {
        match self.rebuilds {
            0 => global(self.id),
            rebuilds => format!("{}-{rebuilds}", global(self.id)),
        }
    }
}

impl Project {
    pub(super) fn changed_machines(&self, since: Revision) -> Machines {
        let mut ids = BTreeSet::from_iter(self.servers.changed(since).copied());
        for tag in self.volumes.changed_tags(since) {
            if let Tag::With(server) = tag {
                ids.insert(server);
            }
        }
        if self.firewalls.revision() > since || self.routes_changed(since) {
            ids.extend(self.servers.keys());
        }
        let machine = |id| {
            let server = self.servers.get(id).ok();
            let server = server.filter(|server| server.status != Status::Initializing);
            (global(id), server.map(|server| self.machine(server)))
        };
        ids.into_iter().map(machine).collect()
    }

    fn routes_changed(&self, since: Revision) -> bool {
        self.networks.revision() > since || self.servers.changed_tags(since).contains(&Tag::Router)
    }

    pub(super) fn add_to(&self, world: &mut World) {
        let (seen, peers) = &mut *self.peers.borrow_mut();
        if self.routes_changed(std::mem::replace(seen, crate::table::present())) {
            *peers = self
                .networks
                .iter()
                .map(|it| (it.id, self.peers(it)))
                .collect();
        }
        world.load_balancers.extend(
            self.load_balancers
                .iter()
                .map(|balancer| self.forwarder(balancer)),
        );
        world
            .networks
            .extend(self.networks.iter().map(|network| Network {
                id: global(network.id),
                operator_inside: self.operator_inside,
                peers: peers.get(&network.id).cloned().unwrap_or_default(),
                ..Network::default()
            }));
    }

    /// Notes what rescue systems have written, for snapshots to copy, and which have shut down.
    pub(crate) fn inspect_disks(
        &mut self,
        backend: &dyn Backend,
        is_downloadable: impl Fn(&str) -> bool,
    ) {
        self.servers
            .edit(self.servers.keys_tagged(&Tag::InRescue), |server| {
                if let Some(url) = backend.written_image(&server.machine_id()) {
                    server.written = Some(if is_downloadable(&url) {
                        Image::Url(url)
                    } else {
                        Image::Blank
                    });
                }
                if backend.has_powered_off(&server.machine_id()) {
                    server.power(Status::Off);
                }
            });
    }

    fn machine(&self, server: &Entry<Server>) -> Machine {
        let first_host = |prefix: Ipv6Addr| IpAddr::from(prefix | Ipv6Addr::LOCALHOST);
        let firewalls: Vec<_> = self.firewalls_of(server).collect();
        let interfaces = server.attachments.iter().map(|at| Interface {
            network: global(at.network),
            mac: mac_address(server.id, at.network),
            addresses: vec![at.ip.into()],
        });
        Machine {
            id: server.machine_id(),
            name: server.name.clone(),
            provider_id: format!("hcloud://{}", server.id),
            running: server.powered,
            reboots: server.reboots,
            arm: server.is_arm(),
            guest_agent: true,
            image: server.contents.clone(),
            rescue: server.rescue.clone(),
            user_data: server.user_data.clone(),
            authorized_keys: server.public_keys.clone(),
            interfaces: interfaces.collect(),
            public_addresses: server
                .ipv4
                .map(IpAddr::from)
                .into_iter()
                .chain(server.ipv6.map(first_host))
                .collect(),
            firewall: (!firewalls.is_empty()).then(|| {
                firewalls
                    .iter()
                    .flat_map(|firewall| firewall.openings())
                    .collect()
            }),
            egress: self.egress(server),
            boot_disk_size: u64::from(server.disk) << 30,
            disks: self
                .volumes
                .tagged(&Tag::With(server.id))
                .map(Entry::disk)
                .collect(),
            ..Machine::default()
        }
    }

    /// The networks that its routes lead to, and its vSwitch.
    fn peers(&self, network: &Entry<networks::Network>) -> BTreeSet<String> {
        let is_reached = |other: &&Entry<networks::Network>| {
            // A router's own subnet needs no route.
            let gateways = Vec::from_iter(other.routes.iter().map(|it| it.gateway));
            let mut routed = other
                .subnets
                .iter()
                .filter(|it| !gateways.iter().any(|own| it.ip_range.contains(own)));
            other.id != network.id
                && routed.clone().count() > 0
                && routed.all(|it| {
                    self.follow(network.id, it.ip_range.broadcast()) == Some(End::Network(other.id))
                })
        };
        let has_vswitch = network.subnets.iter().any(|it| it.vswitch_id.is_some());
        let reached = self
            .networks
            .iter()
            .filter(is_reached)
            .map(|it| global(it.id));
        reached
            .chain(has_vswitch.then(|| existing_hosts::NETWORK.to_owned()))
            .collect()
    }

    /// Where the routes take a packet. A running server in two networks is taken to forward from
    /// each to the other.
    fn follow(&self, mut id: Id, destination: Ipv4Addr) -> Option<End> {
        for _ in 0..MOST_HOPS {
            let network = self.networks.get(id).ok()?;
            if network
                .subnets
                .iter()
                .any(|it| it.ip_range.contains(&destination))
            {
                return Some(End::Network(id));
            }
            let routes = network
                .routes
                .iter()
                .filter(|it| it.destination.contains(&destination));
            let gateway = routes.max_by_key(|it| it.destination.prefix_len())?.gateway;
            let router = self
                .servers
                .tagged(&Tag::Attachment(id, gateway))
                .find(|it| it.powered);
            match router.and_then(|it| it.attachments.iter().find(|at| at.network != id)) {
                Some(onward) => id = onward.network,
                None => return Some(End::Gateway(gateway)),
            }
        }
        None
    }

    /// IPv6 alone is no egress, since release downloads are not served over it.
    fn egress(&self, server: &Server) -> Egress {
        if server.ipv4.is_some() {
            return Egress::Direct;
        }
        let leads = |at: &Attachment| match self.follow(at.network, Ipv4Addr::UNSPECIFIED)? {
            End::Gateway(gateway) => Some(Egress::Through(gateway.into())),
            End::Network(_) => None,
        };
        server
            .attachments
            .iter()
            .find_map(leads)
            .unwrap_or(Egress::None)
    }

    fn forwarder(&self, balancer: &LoadBalancer) -> machines::LoadBalancer {
        let targets: Vec<_> = balancer
            .candidates(self)
            .into_iter()
            .filter(|server| balancer.reaches(server))
            .map(Entry::machine_id)
            .collect();
        let listeners = balancer.services.listeners(&targets);
        let (ipv4, ipv6) = balancer.addresses;
        machines::LoadBalancer {
            public_addresses: if balancer.public {
                vec![ipv4.into(), ipv6.into()]
            } else {
                Vec::new()
            },
            network: balancer.attachment.map(|at| global(at.network)),
            private_addresses: balancer.attachment.iter().map(|at| at.ip.into()).collect(),
            listeners: listeners.collect(),
            passthrough: false,
        }
    }
}
