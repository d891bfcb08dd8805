//! Address families, which a cluster keeps for life once it is founded.

use std::borrow::Cow;
use std::net::IpAddr;

use ipnet::IpNet;
use keelwright_model::{Cluster, Problem, WarningCode};

use super::layout::nets;
use super::ranges::{Ranges, stated_node_ranges};
use super::{Lock, PRIMARY_NETWORK, defaults, names};
use crate::error::list;
use crate::span::Family;
use crate::{Network, Rules};

const NETWORKS: [(&str, &str); 3] = [
    (PRIMARY_NETWORK, "network.cidr"),
    (names::PODS, "network.pods"),
    (names::SERVICES, "network.services"),
];

pub(super) fn has_ipv6(lock: &Lock) -> bool {
    let mut cidrs = (NETWORKS.iter()).flat_map(|(name, _)| lock.addresses.network(name));
    cidrs.any(|cidr| cidr.addr().is_ipv6())
}

fn are_fixed(lock: &Lock) -> bool {
    lock.founded && !lock.families_unconfirmed
}

fn has(cidrs: &[IpNet], address: IpAddr) -> bool {
    Family::of(address).cidr_in(cidrs).is_some()
}

/// Nodes of different families cannot form one cluster, so no roll leads from one to the other.
pub(super) fn refuse_change(ranges: &Ranges, previous: &Lock) -> Option<Problem> {
    if !are_fixed(previous) {
        return None;
    }
    let chosen = [&ranges.nodes, &ranges.pods, &ranges.services];
    NETWORKS.into_iter().zip(chosen).find_map(|((name, key), chosen)| {
        let locked = previous.addresses.network(name);
        let mut both = locked.iter().chain(chosen).map(IpNet::addr);
        let differs = both.any(|address| has(locked, address) != has(chosen, address));
        (differs && !locked.is_empty()).then(|| {
            let (locked, chosen) = (list(locked), list(chosen));
            Problem::error(
                key,
                format!("the running cluster has {locked}, and cannot gain or lose an address family, as with {chosen}"),
                format!("undo the edit, so that `{key}` is [{locked}]; other families take a new cluster"),
            )
        })
    })
}

/// Takes out of the lock the families that the file no longer has, unless they are fixed.
pub(super) fn follow_file(cluster: &Cluster, lock: &mut Cow<'_, Lock>) -> Option<Problem> {
    if are_fixed(lock) {
        return None;
    }
    let primary = lock.addresses.primary()?;
    let mut nodes = stated_node_ranges(cluster);
    if nodes.is_empty() {
        // Hetzner's networks have no IPv6. Elsewhere the cluster may well run with it.
        if lock.founded && primary.rules != Rules::HETZNER {
            return left_open(&primary.cidrs);
        }
        nodes.push(defaults::NODES);
    }
    let (pods, services) = (
        nets(&cluster.network().pods),
        nets(&cluster.network().services),
    );
    let stated = [
        [&nodes; 3],
        [&pods, &services, &nodes],
        [&services, &pods, &nodes],
    ];
    let mut warning = None;
    for ((name, key), stated) in NETWORKS.into_iter().zip(stated) {
        let stated = stated
            .into_iter()
            .find(|it| !it.is_empty())
            .unwrap_or(&nodes);
        let locked = lock.addresses.network(name);
        let Some(dropped) = locked.iter().find(|cidr| !has(stated, cidr.addr())) else {
            continue;
        };
        warning.get_or_insert(Problem::warning(
            WarningCode::AddressesReleased,
            key,
            format!("the lock gives up {dropped}, since the file has no range of that family"),
            format!("if a cluster runs with that range, add it to `{key}`"),
        ));
        if let Some(network) = lock.to_mut().addresses.0.networks.get_mut(name) {
            keep_families(network, stated);
        }
    }
    warning
}

fn left_open(locked: &[IpNet]) -> Option<Problem> {
    let (ipv4, ipv6) = (Family::V4.cidr_in(locked)?, Family::V6.cidr_in(locked)?);
    Some(Problem::warning(
        WarningCode::UnnamedRange,
        "network.cidr",
        format!("the lock has {ipv6}, which the file does not name, and it is kept"),
        format!(
            "if it is left from an edit that failed, set `network.cidr` to {ipv4}; if the cluster runs with it, to [{ipv4}, {ipv6}]"
        ),
    ))
}

fn keep_families(network: &mut Network, like: &[IpNet]) {
    network.cidrs.retain(|cidr| has(like, cidr.addr()));
    network.blocks.retain(|_, block| {
        block.cidrs.retain(|cidr| has(like, cidr.addr()));
        !block.cidrs.is_empty()
    });
    network.hosts.retain(|_, host| {
        host.addresses.retain(|address| has(like, *address));
        !host.addresses.is_empty()
    });
}
