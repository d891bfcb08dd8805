//! The cloud's network, routed as Hetzner's is. The lab's own namespace is the router.
//!
//! Private routes are in a table that only private sources consult. So the operator, who also runs
//! in this namespace, reaches nothing but public addresses, and those through their firewalls.

use std::collections::BTreeSet;
use std::io;
use std::net::{IpAddr, Ipv4Addr};

use keelwright_sandbox::machines::{Egress, Machine, World};

use crate::run;

const PRIVATE: &str = "10.0.0.0/16";
const PRIVATE_GATEWAY: &str = "10.0.0.1";
const PRIVATE_TABLE: u8 = 100;
const INTERNET: &str = "198.18.0.0/15";
const PUBLIC_GATEWAY: &str = "172.31.1.1";
const OPERATOR: IpAddr = IpAddr::V4(Ipv4Addr::new(198, 19, 255, 10));

pub(crate) async fn start_router() -> io::Result<()> {
    // What comes back through NAT has one of the router's own addresses as its source.
    for setting in [
        "ip_forward=1",
        "conf.all.accept_local=1",
        "conf.all.rp_filter=0",
        "conf.default.rp_filter=0",
    ] {
        run(&format!("sysctl -qw net.ipv4.{setting}")).await?;
    }
    ip([
        format!("address add {OPERATOR} dev lo"),
        format!("route add unreachable {PRIVATE} table {PRIVATE_TABLE}"),
        // Ahead of the router's own addresses, or a private machine would reach those without NAT.
        format!("rule add priority 10 from {PRIVATE} to {INTERNET} table {PRIVATE_TABLE}"),
        format!("rule add priority 11 from {PRIVATE} to {INTERNET} unreachable"),
        "rule add priority 20 table local".into(),
        "rule delete priority 0".into(),
        format!("rule add priority 30 from {PRIVATE} table {PRIVATE_TABLE}"),
    ])
    .await
}

async fn ip(commands: impl IntoIterator<Item = String>) -> io::Result<()> {
    for command in commands {
        run(&format!("ip {command}")).await?;
    }
    Ok(())
}

pub(crate) fn ipv4(addresses: &[IpAddr]) -> Option<IpAddr> {
    addresses.iter().copied().find(IpAddr::is_ipv4)
}

pub(crate) fn private_address(server: &Machine) -> Option<IpAddr> {
    ipv4(&server.interfaces.first()?.addresses)
}

/// The router's ends of a machine's links.
pub(crate) struct Links(Vec<String>);

impl Links {
    /// Makes the machine's network namespace, as the cloud's DHCP would leave it.
    pub(crate) async fn make(server: &Machine, serial: u32) -> io::Result<Self> {
        let guest = &server.name;
        let mut links = Self(Vec::new());
        ip([
            format!("netns add {guest}"),
            format!("-n {guest} link set lo up"),
        ])
        .await?;
        if let Some(address) = ipv4(&server.public_addresses) {
            let link = format!("public{serial}");
            links
                .add(&link, PUBLIC_GATEWAY, guest, "eth0", address)
                .await?;
            ip([
                format!("route add {address} dev {link} src {OPERATOR}"),
                format!("-n {guest} route add default via {PUBLIC_GATEWAY}"),
            ])
            .await?;
        }
        if let Some(address) = private_address(server) {
            let link = format!("private{serial}");
            links
                .add(&link, PRIVATE_GATEWAY, guest, "enp7s0", address)
                .await?;
            ip([
                format!("route add {address} dev {link} table {PRIVATE_TABLE}"),
                format!("rule add priority 30 iif {link} table {PRIVATE_TABLE}"),
                format!("-n {guest} link set enp7s0 mtu 1450"),
                format!("-n {guest} route add {PRIVATE} via {PRIVATE_GATEWAY}"),
            ])
            .await?;
        }
        Ok(links)
    }

    async fn add(
        &mut self,
        link: &str,
        gateway: &str,
        guest: &str,
        device: &str,
        address: IpAddr,
    ) -> io::Result<()> {
        self.0.push(link.to_owned());
        ip([
            format!("link add {link} up type veth peer name {device} netns {guest}"),
            format!("address add {gateway} dev {link}"),
            format!("-n {guest} link set {device} up"),
            format!("-n {guest} address add {address} dev {device}"),
            format!("-n {guest} route add {gateway} dev {device}"),
        ])
        .await
    }

    pub(crate) async fn remove(&self) -> io::Result<()> {
        for link in &self.0 {
            run(&format!("ip link delete {link}")).await?;
        }
        Ok(())
    }
}

/// What the router holds for firewalls, load balancers and NAT, in the words of `ip`.
#[derive(Default)]
pub(crate) struct Routing(BTreeSet<(&'static str, String)>);

impl Routing {
    pub(crate) async fn follow(&mut self, world: &World) -> io::Result<()> {
        let wanted = Self::of(world);
        for (kind, words) in self.0.difference(&wanted.0) {
            run(&format!("ip {kind} delete {words}")).await?;
        }
        for (kind, words) in wanted.0.difference(&self.0) {
            run(&format!("ip {kind} add {words}")).await?;
        }
        *self = wanted;
        route_to_nat(world).await
    }

    fn of(world: &World) -> Self {
        let balancers = world.load_balancers.iter();
        let frontends = balancers
            .flat_map(|balancer| [&balancer.public_addresses, &balancer.private_addresses]);
        let frontends = frontends
            .filter_map(|addresses| Some(("address", format!("{}/32 dev lo", ipv4(addresses)?))));
        let firewalls = world
            .machines
            .iter()
            .flat_map(firewall)
            .map(|rule| ("rule", rule));
        Self(frontends.chain(firewalls).collect())
    }
}

/// Rules keep no state, so the ports from which a machine dials out stay open for the replies.
fn firewall(server: &Machine) -> Vec<String> {
    let (Some(address), Some(openings)) = (ipv4(&server.public_addresses), &server.firewall) else {
        return Vec::new();
    };
    let to = format!("to {address} ipproto tcp dport");
    (openings.iter())
        .filter(|opening| {
            opening
                .sources
                .iter()
                .any(|source| source.contains(&OPERATOR))
        })
        .map(|opening| {
            format!(
                "priority 40 {to} {}-{} table main",
                opening.ports.start(),
                opening.ports.end()
            )
        })
        .chain([format!("priority 41 {to} 1-32767 prohibit")])
        .collect()
}

/// The route goes through the NAT machine's link, and vanishes with it.
async fn route_to_nat(world: &World) -> io::Result<()> {
    let is_nat = |address: &IpAddr| {
        world
            .machines
            .iter()
            .any(|server| server.egress == Egress::Through(*address))
    };
    let nat = world
        .machines
        .iter()
        .filter(|server| server.running)
        .filter_map(private_address)
        .find(is_nat);
    let Some(nat) = nat else { return Ok(()) };
    run(&format!(
        "ip route replace default via {nat} table {PRIVATE_TABLE}"
    ))
    .await
}
