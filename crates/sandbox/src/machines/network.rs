//! Who can reach what.

use std::io::{Error, ErrorKind, Result};
use std::net::IpAddr;

use super::guest::{ApiServer, Guest, System, Tag};
use super::state::State;
use super::{Egress, Listener, LoadBalancer, Network};

/// Where a connection starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Origin<'a> {
    Operator,
    /// The machine with this id.
    Machine(&'a str),
}

/// A machine, and the port on it that a connection arrives at.
type Destination<'a> = (&'a Guest, u16);

impl State {
    /// Follows a connection to a port on which something listens.
    pub(super) fn route(
        &self,
        origin: Origin<'_>,
        host: &str,
        port: u16,
    ) -> Result<Destination<'_>> {
        let mut failure = Error::new(ErrorKind::NotFound, "no such host");
        for address in self.resolve(host) {
            match self.route_to(origin, address, port) {
                Ok((guest, port)) if guest.listener(port).is_some() => return Ok((guest, port)),
                Ok(_) => failure = Error::new(ErrorKind::ConnectionRefused, "connection refused"),
                Err(error) => failure = error,
            }
        }
        Err(Error::new(
            failure.kind(),
            format!("dial tcp {host}:{port}: {failure}"),
        ))
    }

    /// The API server that the machine `id` finds at `endpoint`, a URL or a host and port, if its
    /// certificate bears that name.
    pub(super) fn find_api(
        &self,
        id: &str,
        endpoint: &str,
    ) -> std::result::Result<&ApiServer, String> {
        let (host, port) = host_and_port(endpoint)
            .ok_or_else(|| format!("invalid server address {endpoint:?}"))?;
        // Go's resolver takes every line of the hosts file, and its dialer tries them in turn.
        let hosts = self
            .linux(id)
            .and_then(|linux| linux.files.text("/etc/hosts"));
        let listed = hosts.unwrap_or_default().lines().filter_map(|line| {
            let (address, names) = line.split_once([' ', '\t'])?;
            names
                .split_whitespace()
                .any(|name| name == host)
                .then_some(address)
        });
        let mut reached = listed.filter_map(|it| self.route(Origin::Machine(id), it, port).ok());
        let (guest, _) = match reached.next() {
            Some(found) => found,
            None => {
                (self.route(Origin::Machine(id), &host, port)).map_err(|error| error.to_string())?
            }
        };
        let api = guest
            .api()
            .ok_or_else(|| format!("{endpoint} is no Kubernetes API"))?;
        if !api.tls.names.iter().any(|name| same_host(name, &host)) {
            return Err(format!(
                "x509: certificate is valid for {}, not {host}",
                api.tls.names.join(", ")
            ));
        }
        Ok(api)
    }

    pub(super) fn has_egress(&self, id: &str) -> bool {
        let Some(guest) = self.guests.get(id) else {
            return false;
        };
        let Egress::Through(gateway) = guest.spec.egress else {
            return guest.spec.egress == Egress::Direct;
        };
        let routed = match &guest.system {
            System::Linux(linux) => linux.has_route_and_resolver(),
            System::Talos(talos) => talos.has_route_and_resolver(),
            _ => false,
        };
        routed
            && self
                .holder(Origin::Machine(id), gateway)
                .is_some_and(|router| {
                    router.spec.egress == Egress::Direct
                        && router.linux().is_some_and(|linux| linux.masquerades())
                })
    }

    fn resolve(&self, host: &str) -> Vec<IpAddr> {
        if let Ok(address) = host.trim_matches(['[', ']']).parse() {
            return vec![address];
        }
        match host.trim_end_matches('.').to_lowercase().as_str() {
            "localhost" => vec![IpAddr::from([127, 0, 0, 1])],
            name => self.site.names.get(name).cloned().unwrap_or_default(),
        }
    }

    fn route_to(&self, origin: Origin<'_>, address: IpAddr, port: u16) -> Result<Destination<'_>> {
        if let Some(own) = self.guest_at(origin)
            && (address.is_loopback() || own.loopback.contains(&address))
        {
            return Ok((own, port));
        }
        if let Some(guest) = self
            .holder(origin, address)
            .or_else(|| self.announcer(origin, address))
        {
            return Ok((guest, port));
        }
        let inside = |balancer: &&LoadBalancer| {
            balancer.private_addresses.contains(&address)
                && balancer
                    .network
                    .as_ref()
                    .is_some_and(|network| self.sees(origin, network))
        };
        if let Some(balancer) = self.site.load_balancers.iter().find(inside) {
            let is_origin = |guest: &Guest| origin == Origin::Machine(&guest.spec.id);
            return self.balance(balancer, port, |guest, _| {
                !(balancer.passthrough && is_origin(guest))
            });
        }
        match origin {
            Origin::Machine(id) if !self.has_egress(id) => Err(no_route()),
            _ => self.route_over_internet(origin, address, port),
        }
    }

    fn route_over_internet(
        &self,
        origin: Origin<'_>,
        address: IpAddr,
        port: u16,
    ) -> Result<Destination<'_>> {
        let mut balancers = self.site.load_balancers.iter();
        if let Some(balancer) =
            balancers.find(|balancer| balancer.public_addresses.contains(&address))
        {
            let admits =
                |guest: &Guest, port| !balancer.passthrough || self.admits(guest, origin, port);
            return self.balance(balancer, port, admits);
        }
        let holds =
            |guest: &&Guest| guest.is_up() && guest.spec.public_addresses.contains(&address);
        let guest =
            (self.guests.tagged(&Tag::Address(address)).find(holds)).ok_or_else(no_route)?;
        if !self.admits(guest, origin, port) {
            return Err(Error::new(ErrorKind::TimedOut, "dropped by a firewall"));
        }
        Ok((guest, port))
    }

    fn balance(
        &self,
        balancer: &LoadBalancer,
        port: u16,
        usable: impl Fn(&Guest, u16) -> bool,
    ) -> Result<Destination<'_>> {
        let pick = |listener: &Listener| {
            let port = listener.target_port;
            let mut targets = listener.targets.iter().filter_map(|id| self.guests.get(id));
            Some((
                targets.find(|guest| guest.listener(port).is_some() && usable(guest, port))?,
                port,
            ))
        };
        let mut listeners = balancer
            .listeners
            .iter()
            .filter(|listener| listener.port == port);
        listeners.find_map(pick).ok_or_else(|| {
            Error::new(
                ErrorKind::ConnectionRefused,
                "the load balancer has no healthy target",
            )
        })
    }

    fn admits(&self, guest: &Guest, origin: Origin<'_>, port: u16) -> bool {
        let Some(rules) = &guest.spec.firewall else {
            return true;
        };
        let mut sources = rules
            .iter()
            .filter(|rule| rule.ports.contains(&port))
            .flat_map(|rule| &rule.sources);
        sources.any(|source| match self.guest_at(origin) {
            None => true,
            Some(from) => {
                source.prefix_len() == 0
                    || from
                        .spec
                        .public_addresses
                        .iter()
                        .any(|own| source.contains(own))
            }
        })
    }

    /// The running machine with this private address, if `origin` has a route to it.
    pub(super) fn holder(&self, origin: Origin<'_>, address: IpAddr) -> Option<&Guest> {
        self.guests
            .tagged(&Tag::Address(address))
            .filter(|guest| guest.is_up())
            .find(|guest| {
                guest
                    .private_addresses()
                    .any(|(network, own)| own == address && self.sees(origin, network))
            })
    }

    /// The machine that answers for a virtual IP. An election needs etcd, and ARP a flat network.
    fn announcer(&self, origin: Origin<'_>, address: IpAddr) -> Option<&Guest> {
        let switched = |id: &str| {
            self.network(id).is_some_and(|network| network.flat) && self.sees(origin, id)
        };
        self.servers().find(|guest| {
            guest.running.vips.contains(&address)
                && guest.api().is_some_and(|api| self.has_quorum(&api.cluster))
                && guest
                    .private_addresses()
                    .any(|(network, _)| switched(network))
        })
    }

    fn sees(&self, origin: Origin<'_>, target: &str) -> bool {
        let network = self.network(target);
        match self.guest_at(origin) {
            None => {
                origin == Origin::Operator && network.is_some_and(|network| network.operator_inside)
            }
            Some(guest) => guest
                .private_addresses()
                .any(|(own, _)| own == target || self.are_peers(own, target)),
        }
    }

    fn are_peers(&self, one: &str, other: &str) -> bool {
        let leads = |from, to| {
            self.network(from)
                .is_some_and(|network| network.peers.contains(to))
        };
        leads(one, other) && leads(other, one)
    }

    fn network(&self, id: &str) -> Option<&Network> {
        self.site.networks.iter().find(|network| network.id == id)
    }

    fn guest_at(&self, origin: Origin<'_>) -> Option<&Guest> {
        match origin {
            Origin::Operator => None,
            Origin::Machine(id) => self.guests.get(id),
        }
    }
}

fn no_route() -> Error {
    Error::new(ErrorKind::HostUnreachable, "no route to host")
}

pub(super) fn host_and_port(endpoint: &str) -> Option<(String, u16)> {
    let authority = endpoint.strip_prefix("https://").unwrap_or(endpoint);
    let url = url::Url::parse(&format!("https://{authority}")).ok()?;
    let host = url.host_str()?.trim_matches(['[', ']']).to_owned();
    Some((host, url.port_or_known_default()?))
}

fn same_host(name: &str, host: &str) -> bool {
    match (name.parse::<IpAddr>(), host.parse::<IpAddr>()) {
        (Ok(name), Ok(host)) => name == host,
        _ => name.eq_ignore_ascii_case(host),
    }
}
