//! A region's network: its subnets, its peerings, and their egress.

use std::collections::BTreeSet;

use ipnet::IpNet;
use keelwright_model::Outbound;

use super::{Builder, suffix, texts};
use crate::azure::document::OWN_PREFIX;
use crate::azure::spec::{
    Link, NatGateway, Network, Peering, PublicIp, Purpose, RouteTable, Spec, Subnet,
};

impl Builder<'_> {
    pub(super) fn network(&mut self, region: &str) {
        let (layout, addresses) = (self.layout, &self.layout.lock.addresses);
        if layout.names.borrowed_network(region).is_some() {
            return;
        }
        let network = layout.network(region);
        let nameservers = texts(layout.cluster.network().nameservers.iter());
        // Others add ranges for subnets of their own.
        let (planned, found) = (addresses.region(region), self.found(&network));
        let found = found
            .iter()
            .flat_map(|it| &it.cidr)
            .filter_map(|it| it.parse::<IpNet>().ok());
        let others = found.filter(|range| {
            !planned
                .iter()
                .any(|it| it.contains(range) || range.contains(it))
        });
        let cidr = sorted(texts(planned.iter().copied().chain(others)));
        self.add(&network, region, Network { cidr, nameservers });

        let (nat_gateway, route_table) = (self.nat_gateway(region), self.route_table(region));
        // The API's frontend and the bastion keep a subnet alive after its pool has left the file.
        let frontend = addresses
            .api_frontend_pool(region)
            .filter(|_| layout.has_control_planes(region));
        let of_hosts = self
            .hosts
            .iter()
            .filter(|host| host.region == region)
            .map(|host| host.pool);
        let (autoscaled, counted): (Vec<_>, Vec<_>) = layout
            .pools_in(region)
            .into_iter()
            .partition(|pool| pool.autoscale.is_some());
        let counted = counted.into_iter().map(|pool| &*pool.name);
        let pools: BTreeSet<&str> = counted.chain(of_hosts).chain(frontend).collect();
        let planned = pools.into_iter().map(|pool| {
            (
                layout.subnet(region, pool),
                layout.subnet_ranges(region, pool),
            )
        });
        let autoscaled = autoscaled.into_iter().map(|pool| {
            (
                layout.subnet_of(region, pool),
                layout.ranges_of(region, pool),
            )
        });
        for (link, ranges) in planned.chain(autoscaled) {
            let found = self.found(&link);
            let subnet = Subnet {
                network: network.clone(),
                cidr: sorted(texts(ranges)),
                security_group: Some(layout.security_group(region)),
                nat_gateway: nat_gateway
                    .clone()
                    .or_else(|| self.of_others(&found?.nat_gateway)),
                route_table: route_table
                    .clone()
                    .or_else(|| self.of_others(&found?.route_table)),
            };
            self.add(&link, region, subnet);
        }
        for other in layout
            .regions()
            .into_iter()
            .filter(|other| *other != region)
        {
            let link = Link::new(
                network
                    .id
                    .child("virtualNetworkPeerings", &format!("{OWN_PREFIX}{other}")),
            );
            self.add(
                &link,
                region,
                Peering {
                    network: network.clone(),
                    remote: layout.network(other),
                    disconnected: false,
                },
            );
        }
    }

    fn of_others<S: Spec>(&self, link: &Option<Link<S>>) -> Option<Link<S>> {
        link.clone().filter(|it| self.found(it).is_none())
    }

    fn nat_gateway(&mut self, region: &str) -> Option<Link<NatGateway>> {
        let layout = self.layout;
        if layout.names.settings().outbound != Outbound::NatGateway {
            return None;
        }
        // Only the second generation speaks IPv6, and it takes addresses of its own generation.
        let dual_stack = layout.families().contains(&true);
        let mut address = |ipv6| {
            let link = layout.link(
                &layout
                    .names
                    .regional(region, &format!("nat-{}", suffix(ipv6))),
            );
            let sku = if dual_stack { "StandardV2" } else { "Standard" }.to_owned();
            self.add(
                &link,
                region,
                PublicIp {
                    sku,
                    ..PublicIp::new(Purpose::Outbound, ipv6)
                },
            );
            link
        };
        let gateway = NatGateway {
            ipv4: Some(address(false)),
            ipv6: dual_stack.then(|| address(true)),
        };
        let link = layout.link(&layout.names.regional(region, "nat"));
        self.add(&link, region, gateway);
        Some(link)
    }

    fn route_table(&mut self, region: &str) -> Option<Link<RouteTable>> {
        let settings = self.layout.names.settings();
        let next_hop = settings
            .next_hop
            .filter(|_| settings.outbound == Outbound::UserDefinedRouting)?;
        let link = self
            .layout
            .link(&self.layout.names.regional(region, "node-routetable"));
        self.add(
            &link,
            region,
            RouteTable {
                next_hop: Some(next_hop.to_string()),
            },
        );
        Some(link)
    }
}

fn sorted(mut texts: Vec<String>) -> Vec<String> {
    texts.sort();
    texts
}
