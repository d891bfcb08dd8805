//! The address plan.

use keelwright_netplan::{Report, SubnetReport};

use super::table::{Table, paragraphs};
use crate::output::joined;

pub(crate) fn text(report: &Report) -> String {
    let networks = report
        .networks
        .iter()
        .map(|network| [format!("network {}", network.name), joined(&network.cidrs)]);
    let regions = report
        .regions
        .iter()
        .map(|region| [format!("region {}", region.name), joined(&region.cidrs)]);
    let inner = [("pods", &report.pods), ("services", &report.services)]
        .map(|(name, ranges)| [name.into(), joined(ranges)]);
    let nodes = report.nodes.iter().map(|node| {
        [
            node.name.clone(),
            node.pool.clone(),
            node.role.to_string(),
            joined(&node.addresses),
        ]
    });
    let balancers = report.load_balancers.iter().map(|host| {
        [
            format!("load balancer {}", host.name),
            joined(&host.addresses),
        ]
    });
    let vip = report
        .vip
        .map(|vip| ["API (virtual address)".into(), vip.to_string()]);
    let bastion = report
        .bastion
        .iter()
        .map(|bastion| ["bastion".into(), joined(&bastion.addresses)]);
    let retired = report
        .retired
        .iter()
        .map(|entry| [entry.name.clone(), joined(&entry.addresses)]);
    paragraphs(&[
        &Table::new(["RANGE", "CIDR"], networks.chain(regions).chain(inner)),
        &Table::new(
            ["SUBNET", "CIDR", "USED", "RETIRED", "FREE"],
            report.subnets.iter().map(subnet),
        ),
        &Table::new(["NODE", "POOL", "ROLE", "ADDRESSES"], nodes),
        &Table::new(
            ["ENDPOINT", "ADDRESSES"],
            balancers.chain(vip).chain(bastion),
        ),
        &Table::new(["RETIRED", "ADDRESSES"], retired),
    ])
}

fn subnet(subnet: &SubnetReport) -> [String; 5] {
    let usage = &subnet.usage;
    [
        subnet.name.clone(),
        joined(&subnet.cidrs),
        format!("{} of {}", usage.used, amount(usage.capacity)),
        usage.retired.to_string(),
        amount(usage.free),
    ]
}

/// An IPv6 subnet's size is too long to read.
fn amount(count: u64) -> String {
    if count > u64::from(u32::MAX) {
        format!("{count:.1e}")
    } else {
        count.to_string()
    }
}
