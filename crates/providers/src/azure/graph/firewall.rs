//! What may come in from outside a region's network.

use std::collections::BTreeMap;

use keelwright_model::{AzureNames, Cidr, Pool, Protocol, Stage};

use super::{Builder, suffix, texts};
use crate::azure::document::OWN_PREFIX;
use crate::azure::layout::Host;
use crate::azure::spec::{BootstrapRule, InboundRule, Link, Machine, Managed, SecurityGroup};
use crate::common::with_former_ssh_ports;

const ANYONE: &str = "*";
const SSH: u16 = 22;

type Rules = BTreeMap<String, InboundRule>;

pub(super) fn protocol_name(protocol: Protocol) -> &'static str {
    if protocol == Protocol::Udp {
        "Udp"
    } else {
        "Tcp"
    }
}

impl Builder<'_> {
    pub(super) fn firewall(&mut self, region: &str) {
        let mut rules = Rules::new();
        for ipv6 in self.layout.families() {
            self.admit_operators(&mut rules, ipv6);
            for pool in self.layout.pools_in(region) {
                self.open_pool(&mut rules, region, pool, ipv6);
            }
        }
        self.add(
            &self.layout.security_group(region),
            region,
            SecurityGroup { rules },
        );
    }

    /// Only what has a public address or stands behind one can be reached at all. So the rule
    /// names no machine, and one that is being removed stays within reach to the end.
    fn admit_operators(&self, rules: &mut Rules, ipv6: bool) {
        let (cluster, needs) = (self.layout.cluster, &self.blueprint.needs);
        // A bastion that has left the file is the access path until the cleanup deletes it.
        let found = self
            .inventory
            .get::<Managed<Machine>>(&cluster.bastion_name());
        let has_bastion = cluster.dedicated_bastion().is_some() || found.is_some();
        let bastion = has_bastion.then(|| cluster.ssh_port());
        let ports = needs
            .control_plane_ports
            .iter()
            .chain(&needs.worker_ports)
            .chain(&bastion);
        let ports = with_former_ssh_ports(ports.copied(), cluster, needs);
        let from = of_family(&cluster.access().allow, ipv6);
        open(
            rules,
            "operators",
            ipv6,
            "Tcp",
            texts(ports),
            from,
            texts([ANYONE]),
        );
    }

    fn open_pool(&self, rules: &mut Rules, region: &str, pool: &Pool, ipv6: bool) {
        let addresses = self
            .hosts
            .iter()
            .filter(|host| host.node.is_some() && host.pool == pool.name && host.region == region)
            .flat_map(|host| host.addresses);
        let mut to = texts(addresses.filter(|address| address.is_ipv6() == ipv6));
        if pool.autoscale.is_some() {
            let ranges = self.layout.ranges_of(region, pool).iter();
            to = texts(ranges.filter(|range| range.addr().is_ipv6() == ipv6));
        }
        for (index, port) in pool.ports.iter().enumerate() {
            let from = if port.from.is_empty() {
                texts([ANYONE])
            } else {
                of_family(&port.from, ipv6)
            };
            let name = format!("{}-port-{index}", pool.name);
            open(
                rules,
                &name,
                ipv6,
                protocol_name(port.protocol),
                texts([port.port]),
                from,
                to.clone(),
            );
        }
        // A load balancer passes the client's address on, so its ports must be open to everyone.
        let services = pool
            .load_balancer
            .iter()
            .filter(|balancer| !balancer.private)
            .flat_map(|balancer| &balancer.ports);
        for protocol in [Protocol::Tcp, Protocol::Udp] {
            let ports = services
                .clone()
                .filter(|service| service.protocol == protocol)
                .map(|service| service.target_port());
            let name = format!("{}-balanced-{protocol}", pool.name);
            open(
                rules,
                &name,
                ipv6,
                protocol_name(protocol),
                texts(ports),
                texts([ANYONE]),
                to.clone(),
            );
        }
    }

    /// Lets operators collect logs from the bootstrap machine for as long as it exists.
    pub(super) fn bootstrap_rule(&mut self, host: &Host<'_>) {
        let from = of_family(&self.layout.cluster.access().allow, false);
        if host.stage == Stage::Bootstrap && !from.is_empty() {
            let group = self.layout.security_group(host.region);
            let link = Link::new(group.id.child("securityRules", BootstrapRule::NAME));
            let opening =
                InboundRule::new("Tcp", texts([SSH]), from, texts(host.addresses.first()));
            self.add_to(host, &link, BootstrapRule { group, opening });
        }
    }
}

/// A rule cannot mix address families, nor hold a range that lies in another.
fn of_family(ranges: &[Cidr], ipv6: bool) -> Vec<String> {
    let is_covered = |range: &Cidr| {
        ranges
            .iter()
            .any(|it| it.net() != range.net() && it.net().contains(&range.net()))
    };
    texts(
        ranges
            .iter()
            .filter(|range| range.is_ipv4() != ipv6 && !is_covered(range)),
    )
}

fn open(
    rules: &mut Rules,
    name: &str,
    ipv6: bool,
    protocol: &str,
    ports: Vec<String>,
    from: Vec<String>,
    to: Vec<String>,
) {
    if [&ports, &from, &to].iter().all(|list| !list.is_empty()) {
        rules.insert(
            AzureNames::fit(format!("{OWN_PREFIX}{name}-{}", suffix(ipv6))),
            InboundRule::new(protocol, ports, from, to),
        );
    }
}
