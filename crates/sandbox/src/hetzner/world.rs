//! The project as its machines experience it.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv6Addr};

use super::Project;
use super::load_balancers::LoadBalancer;
use super::servers::{Server, Status, mac_address};
use super::table::{Entry, Id, Tag};
use crate::cloud::Machines;
use crate::machines::{self, Backend, Image, Interface, Machine, Network, WayOut, World};
use crate::table::Revision;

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
        if self.firewalls.revision().max(self.networks.revision()) > since {
            ids.extend(self.servers.keys());
        }
        let machine = |id| {
            let server = self.servers.get(id).ok();
            let server = server.filter(|server| server.status != Status::Initializing);
            (global(id), server.map(|server| self.machine(server)))
        };
        ids.into_iter().map(machine).collect()
    }

    pub(super) fn add_to(&self, world: &mut World) {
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
            way_out: self.way_out(server),
            boot_disk_size: u64::from(server.disk) << 30,
            disks: self
                .volumes
                .tagged(&Tag::With(server.id))
                .map(Entry::disk)
                .collect(),
            ..Machine::default()
        }
    }

    /// IPv6 alone is no way out, since release downloads are not served over it.
    fn way_out(&self, server: &Server) -> WayOut {
        if server.ipv4.is_some() {
            return WayOut::Direct;
        }
        let networks = server
            .attachments
            .iter()
            .filter_map(|at| self.networks.get(at.network).ok());
        let default_route = networks
            .flat_map(|network| &network.routes)
            .find(|route| route.destination.prefix_len() == 0);
        default_route.map_or(WayOut::None, |route| WayOut::Through(route.gateway.into()))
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
