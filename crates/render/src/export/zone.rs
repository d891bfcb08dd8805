//! The private addresses as a DNS zone in the format of RFC 1035.

use std::net::IpAddr;

use keelwright_netplan::{PRIMARY_NETWORK, Report};

use crate::{Endpoints, File, Inputs, Result};

const API: &str = "api";

/// The serial number is constant, because the same inputs must give the same bytes.
const APEX: &str =
    "$TTL 300\n@ IN SOA localhost. hostmaster 1 3600 600 604800 300\n@ IN NS localhost.\n";

pub(super) fn file(inputs: Inputs<'_>, report: &Report) -> Result<File> {
    let cluster = inputs.cluster;
    let origin = match &cluster.dns().private_zone {
        Some(zone) => zone.name.clone(),
        None => format!("{}.internal", cluster.name()),
    };
    let records = records(inputs, report)?;
    let width = records
        .iter()
        .map(|(name, _)| name.len())
        .max()
        .unwrap_or_default();
    let lines = records.iter().map(|(name, address)| {
        let kind = if address.is_ipv4() { "A" } else { "AAAA" };
        format!("{:width$} IN {kind:4} {address}\n", escaped(name))
    });
    let origin = escaped(origin.trim_end_matches('.'));
    Ok(File::public(
        "dns.zone",
        format!("$ORIGIN {origin}.\n{APEX}\n{}", lines.collect::<String>()),
    ))
}

fn records(inputs: Inputs<'_>, report: &Report) -> Result<Vec<(String, IpAddr)>> {
    let (cluster, plan) = (inputs.cluster, &inputs.lock.addresses);
    let mut records = Vec::new();
    let mut add = |name: &str, addresses: &[IpAddr]| {
        records.extend(addresses.iter().map(|address| (name.to_owned(), *address)))
    };
    if cluster.node(API).is_none() {
        match Endpoints::of(cluster, inputs.lock)?.shared {
            Some(shared) => add(API, &[shared]),
            None => cluster
                .control_planes()
                .for_each(|node| add(API, plan.node(&node.name))),
        }
    }
    if let Some(bastion) = &report.bastion {
        add(&cluster.bastion_name(), &bastion.addresses);
    }
    for balancer in &report.load_balancers {
        add(
            &format!("{}.lb", balancer.name.replace('@', ".")),
            &balancer.addresses,
        );
    }
    for node in cluster.nodes() {
        for interface in plan.interfaces(&node.name) {
            let addresses: Vec<IpAddr> = interface
                .addresses
                .iter()
                .map(|address| address.addr())
                .collect();
            match interface.network.as_str() {
                PRIMARY_NETWORK => add(&node.name, &addresses),
                network => add(&format!("{}.{network}", node.name), &addresses),
            }
        }
    }
    Ok(records)
}

fn escaped(name: &str) -> String {
    let bytes = name.bytes().map(|byte| match byte {
        b'-' | b'.' | b'0'..=b'9' | b'A'..=b'Z' | b'a'..=b'z' => char::from(byte).to_string(),
        other => format!("\\{other:03}"),
    });
    bytes.collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_cannot_end_its_record() {
        assert_eq!(super::escaped("a;b\n$c d.e"), r"a\059b\010\036c\032d.e");
    }
}
