//! Gives new hosts their addresses in one family: pins, then preferences, then the rest in order.

use std::net::IpAddr;

use ipnet::IpNet;

use super::allocator::Allocator;
use crate::space::first_free;
use crate::span::{Family, number};
use crate::{Conflict, Entry, HostRequest, Span};

pub(super) fn place<'a>(
    allocator: &mut Allocator<'a>,
    within: Option<&'a str>,
    subnet: IpNet,
    hosts: &'a [HostRequest],
    first_host: u128,
) {
    let family = Family::of(subnet.addr());
    let (cidrs, mut unpinned) = (allocator.cidrs(within).to_vec(), Vec::new());
    for host in hosts {
        let held = allocator
            .hosts
            .get(host.name.as_str())
            .map_or(&[][..], |host| &host.addresses);
        if family.address_in(held).is_some() {
            continue;
        }
        let preferred = ipv4_offset(&cidrs, held).or(host.preferred);
        match family.address_in(&host.pins) {
            Some(pin) => allocator.admit_host(within, &host.name, pin),
            None => unpinned.push((host.name.as_str(), preferred)),
        }
    }

    let usable = allocator.network.rules.usable(subnet);
    let at = |offset: u128| {
        let address = family.address(number(subnet.network()).saturating_add(offset));
        usable.map(|usable| address.clamp(usable.first(), usable.last()))
    };
    unpinned.retain(|&(name, preferred)| {
        let free = preferred
            .and_then(at)
            .filter(|address| allocator.host_obstacle(within, (*address).into()).is_none());
        free.map(|address| allocator.admit_host(within, name, address))
            .is_none()
    });

    let mut waiting = unpinned.into_iter().map(|(name, _)| name).peekable();
    for start in [first_host, 0] {
        let mut rest = at(start)
            .zip(usable)
            .and_then(|(from, usable)| Span::new(from, usable.last()).ok());
        while let (Some(&name), Some(span)) = (waiting.peek(), rest) {
            let obstacle = |span| allocator.host_obstacle(within, span).map(|(held, _)| held);
            let Some(free) = first_free(span, family.bits(), obstacle) else {
                break;
            };
            allocator.assign(within, name, free.addr());
            waiting.next();
            rest = span.after(free.addr());
        }
    }

    let missing = waiting.count();
    if missing > 0 {
        let (capacity, retired) = allocator.count_hosts(within, family);
        let entry = Entry::parent(allocator.name, within);
        allocator.conflicts.push(Conflict::SubnetFull {
            subnet: entry,
            cidr: subnet,
            capacity,
            missing,
            retired,
        });
    }
}

/// A host that has the same number in both families is easier to recognise.
fn ipv4_offset(subnet: &[IpNet], held: &[IpAddr]) -> Option<u128> {
    number(Family::V4.address_in(held)?).checked_sub(number(Family::V4.cidr_in(subnet)?.network()))
}
