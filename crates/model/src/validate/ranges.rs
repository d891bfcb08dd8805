//! Ranges and pins that the file itself sets against each other.

use std::collections::HashMap;

use super::findings::Findings;
use crate::{Cidr, Cluster, KeyPath, Vip};

pub(super) fn check(cluster: &Cluster, found: &mut Findings) {
    let network = &cluster.spec().network;
    let extra = network.extra.iter().enumerate();
    let extra = extra.map(|(index, extra)| {
        (
            KeyPath::from("network.extra").index(index).key("cidr"),
            &extra.cidr,
        )
    });
    let own = [
        ("network.cidr", &network.cidr),
        ("network.pods", &network.pods),
        ("network.services", &network.services),
    ];
    let own = own
        .into_iter()
        .map(|(key, ranges)| (KeyPath::from(key), ranges));
    let aside = Vec::from_iter(network.set_aside());
    overlaps(
        own.chain(extra).map(|(path, ranges)| (path, &**ranges)),
        &aside,
        found,
    );
    let subnets = cluster.pools().iter();
    overlaps(
        subnets.map(|pool| (pool.path.key("subnet"), pool.subnet.as_slice())),
        &[],
        found,
    );
    pins(cluster, found);
}

fn overlaps<'a>(
    keys: impl Iterator<Item = (KeyPath, &'a [Cidr])>,
    aside: &[Cidr],
    found: &mut Findings,
) {
    let mut earlier: Vec<(KeyPath, Cidr)> = Vec::new();
    for (path, ranges) in keys {
        // More than one of each family has been refused already.
        for range in ranges.iter().take(2) {
            let may_hold =
                |other: &KeyPath| aside.contains(range) && *other == KeyPath::from("network.cidr");
            let mut others = earlier.iter().filter(|it| !may_hold(&it.0));
            if let Some((other_path, other)) = others.find(|(_, other)| other.overlaps(*range)) {
                let cause = format!("{range} overlaps {other} of `{other_path}`");
                found.error(&path, cause, "choose ranges that have no address in common");
            }
            earlier.push((path.clone(), *range));
        }
    }
}

fn pins(cluster: &Cluster, found: &mut Findings) {
    let network = cluster.network();
    let extra = network
        .extra
        .iter()
        .flat_map(|extra| extra.cidr.iter().take(2));
    let ranges: Vec<&Cidr> = network.cidr.iter().take(2).chain(extra).collect();
    let mut pins = Vec::new();
    if let Some(Vip::Address(vip)) = cluster.api().vip {
        pins.push((KeyPath::from("api.vip"), "the VIP", vip));
    }
    for node in cluster.nodes() {
        let own = node.addresses.iter().enumerate();
        pins.extend(own.map(|(index, pin)| {
            (
                node.path.key("addresses").index(index),
                node.name.as_str(),
                *pin,
            )
        }));
    }
    let mut holders: HashMap<_, _> = network
        .gateway
        .iter()
        .map(|gateway| (*gateway, "the gateway"))
        .collect();
    for (path, holder, pin) in pins {
        if let Some(other) = holders.insert(pin, holder) {
            found.error(
                path,
                format!("{pin} is given to both {other} and {holder}"),
                "change one of them",
            );
        } else if !network.cidr.is_empty() && !ranges.iter().any(|range| range.contains(&pin)) {
            found.error(
                path,
                format!("{pin} lies in none of the cluster's networks"),
                "choose an address inside one",
            );
        }
    }
}
