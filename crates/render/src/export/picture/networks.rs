//! Sorts hosts into subnets, subnets into regions, and regions into networks, all by address.

use std::net::IpAddr;

use ipnet::IpNet;
use keelwright_model::{Pool, Role};
use keelwright_netplan::{RangeReport, Report, SubnetReport};

use super::listed;
use super::scene::{Group, Host, Kind, Level, Usage};
use crate::Inputs;

/// Something with addresses, not yet placed in a subnet.
struct Endpoint {
    kind: Kind,
    name: String,
    addresses: Vec<IpAddr>,
    /// For one with no private address: the subnet that it serves.
    serves: Option<String>,
    note: Option<String>,
}

pub(super) fn of(inputs: Inputs<'_>, report: &Report) -> Vec<Group> {
    let endpoints = endpoints(inputs, report);
    report
        .networks
        .iter()
        .map(|network| network_group(network, report, &endpoints))
        .collect()
}

fn network_group(network: &RangeReport, report: &Report, endpoints: &[Endpoint]) -> Group {
    let title = format!("network {}", network.name);
    let subnets: Vec<&SubnetReport> = report
        .subnets
        .iter()
        .filter(|subnet| is_within(&subnet.cidrs, &network.cidrs))
        .collect();
    if let [flat] = subnets.as_slice()
        && flat.cidrs == network.cidrs
    {
        return Group {
            level: Level::Network,
            title,
            ..subnet_group(flat, endpoints)
        };
    }
    let regions = report
        .regions
        .iter()
        .filter(|region| is_within(&region.cidrs, &network.cidrs))
        .map(|region| {
            let inside = subnets
                .iter()
                .filter(|subnet| is_within(&subnet.cidrs, &region.cidrs));
            let groups = inside
                .map(|subnet| subnet_group(subnet, endpoints))
                .collect();
            container(
                Level::Region,
                format!("region {}", region.name),
                &region.cidrs,
                groups,
            )
        });
    let in_no_region = subnets.iter().filter(|subnet| {
        !report
            .regions
            .iter()
            .any(|region| is_within(&subnet.cidrs, &region.cidrs))
    });
    let groups = regions
        .chain(in_no_region.map(|subnet| subnet_group(subnet, endpoints)))
        .collect();
    container(Level::Network, title, &network.cidrs, groups)
}

fn container(level: Level, title: String, ranges: &[IpNet], groups: Vec<Group>) -> Group {
    Group {
        level,
        title,
        ranges: listed(ranges),
        usage: None,
        groups,
        hosts: Vec::new(),
    }
}

fn subnet_group(subnet: &SubnetReport, endpoints: &[Endpoint]) -> Group {
    let hosts = endpoints.iter().filter_map(|endpoint| {
        let here = endpoint
            .addresses
            .iter()
            .filter(|address| subnet.cidrs.iter().any(|range| range.contains(*address)));
        let mut lines: Vec<String> = here.map(IpAddr::to_string).collect();
        if endpoint.serves.as_ref() == Some(&subnet.name) {
            lines.push("public only".to_owned());
        }
        let first = lines.first_mut()?;
        first.extend(endpoint.note.iter().map(|note| format!(" · {note}")));
        Some(Host {
            kind: endpoint.kind,
            name: endpoint.name.clone(),
            lines,
        })
    });
    Group {
        usage: Some(Usage {
            used: subnet.usage.used,
            size: subnet.usage.capacity,
        }),
        hosts: hosts.collect(),
        ..container(
            Level::Subnet,
            format!("subnet {}", subnet.name),
            &subnet.cidrs,
            Vec::new(),
        )
    }
}

fn endpoints(inputs: Inputs<'_>, report: &Report) -> Vec<Endpoint> {
    let (cluster, lock) = (inputs.cluster, inputs.lock);
    let plain = |kind, name: &str, addresses: &[IpAddr]| Endpoint {
        kind,
        name: name.to_owned(),
        addresses: addresses.to_vec(),
        serves: None,
        note: None,
    };
    // Regions are drawn as boxes; other locations are worth a note where they differ.
    let spread = report.regions.is_empty() && cluster.locations().len() > 1;
    let nodes = report.nodes.iter().map(|node| {
        let kind = if node.role == Role::ControlPlane {
            Kind::ControlPlane
        } else {
            Kind::Worker
        };
        let zone = lock.zone(&node.name).map(|zone| format!("zone {zone}"));
        let location = lock
            .location(&node.name)
            .filter(|_| spread)
            .map(str::to_owned);
        Endpoint {
            note: zone.or(location),
            ..plain(kind, &node.name, &node.addresses)
        }
    });
    let vip = report
        .vip
        .map(|address| plain(Kind::Balancer, "virtual IP", &[address]));
    let balancers = report
        .load_balancers
        .iter()
        .map(|host| plain(Kind::Balancer, "load balancer", &host.addresses));
    let is_planned = |pool: &Pool| {
        report
            .load_balancers
            .iter()
            .any(|host| host.name == pool.name)
    };
    let unplanned = cluster
        .pools()
        .iter()
        .filter(|pool| pool.load_balancer.is_some() && !is_planned(pool));
    let public_only = unplanned.map(|pool| Endpoint {
        serves: Some(pool.name.clone()),
        ..plain(Kind::Balancer, "load balancer", &[])
    });
    let bastion = report
        .bastion
        .as_ref()
        .map(|host| plain(Kind::Bastion, &cluster.bastion_name(), &host.addresses));
    vip.into_iter()
        .chain(balancers)
        .chain(public_only)
        .chain(bastion)
        .chain(nodes)
        .collect()
}

fn is_within(inner: &[IpNet], outer: &[IpNet]) -> bool {
    inner
        .first()
        .is_some_and(|range| outer.iter().any(|around| around.contains(range)))
}
