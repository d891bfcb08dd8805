//! Takes over what the previous plan holds, and refuses a request that would move any of it.

use std::cell::LazyCell;

use super::allocator::Allocator;
use super::wanted::Wanted;
use crate::span::Family;
use crate::{
    Block, BlockKind, BlockRequest, Conflict, Entry, Host, HostRequest, MAX_DEPTH, Network,
};

pub(super) fn retire(network: &Network) -> Network {
    let mut network = Network {
        retired: true,
        ..network.clone()
    };
    network
        .blocks
        .values_mut()
        .for_each(|block| block.retired = true);
    network
        .hosts
        .values_mut()
        .for_each(|host| host.retired = true);
    network
}

pub(super) fn carry_over<'a>(
    allocator: &mut Allocator<'a>,
    previous: &'a Network,
    wanted: &Wanted<'a>,
) {
    carry_blocks(allocator, previous, wanted);
    if allocator.conflicts.is_empty() {
        carry_hosts(allocator, previous, wanted);
    }
}

fn carry_blocks<'a>(allocator: &mut Allocator<'a>, previous: &'a Network, wanted: &Wanted<'a>) {
    let occupied = LazyCell::new(|| previous.occupied_blocks());

    let mut outermost_first: Vec<(&String, &Block)> = previous.blocks.iter().collect();
    outermost_first.sort_by_cached_key(|(_, block)| depth(previous, block));
    for (name, block) in outermost_first {
        let within = block.within.as_deref();
        if within.is_some() && allocator.cidrs(within).is_empty() && !allocator.conflicts.is_empty()
        {
            continue;
        }
        let request = wanted.blocks.get(name.as_str());
        if let Some(conflict) =
            request.and_then(|&(to, request)| block_move(allocator.name, block, to, request))
        {
            // An empty block that is asked for elsewhere takes no address with it.
            allocator
                .conflicts
                .extend(occupied.contains(name).then_some(conflict));
            continue;
        }
        let kind = request.map_or(block.kind, |(_, request)| request.kind);
        for cidr in &block.cidrs {
            allocator.admit_block(within, name, kind, *cidr);
        }
        if let Some(carried) = allocator.blocks.get_mut(name.as_str()) {
            carried.retired = request.is_none();
        }
    }
}

fn carry_hosts<'a>(allocator: &mut Allocator<'a>, previous: &'a Network, wanted: &Wanted<'a>) {
    for (name, host) in &previous.hosts {
        let request = wanted.hosts.get(name.as_str());
        allocator.conflicts.extend(
            request.and_then(|&(to, request)| host_move(allocator.name, host, to, request)),
        );
        for address in &host.addresses {
            allocator.admit_host(host.within.as_deref(), name, *address);
        }
        if request.is_none()
            && let Some(carried) = allocator.hosts.get_mut(name.as_str())
        {
            carried.retired = true;
        }
    }
}

fn depth(network: &Network, block: &Block) -> usize {
    let ancestors = std::iter::successors(Some(block), |block| {
        network.blocks.get(block.within.as_ref()?)
    });
    ancestors.take(MAX_DEPTH + 1).count()
}

fn block_move(
    network: &str,
    block: &Block,
    to: Option<&str>,
    request: &BlockRequest,
) -> Option<Conflict> {
    let entry = || Entry::block(network, &request.name);
    let is_container = |kind| kind == BlockKind::Container;
    if block.within.as_deref() != to || is_container(block.kind) != is_container(request.kind) {
        return Some(change_of_parent(
            network,
            entry(),
            block.within.as_deref(),
            to,
        ));
    }
    request.pins.iter().find_map(|pin| {
        let held = Family::of(pin.addr())
            .cidr_in(&block.cidrs)
            .filter(|held| held != pin)?;
        Some(Conflict::WouldMove {
            entry: entry(),
            from: held.into(),
            to: (*pin).into(),
        })
    })
}

fn host_move(
    network: &str,
    host: &Host,
    to: Option<&str>,
    request: &HostRequest,
) -> Option<Conflict> {
    let entry = || Entry::host(network, &request.name);
    if host.within.as_deref() != to {
        return Some(change_of_parent(
            network,
            entry(),
            host.within.as_deref(),
            to,
        ));
    }
    request.pins.iter().find_map(|pin| {
        let held = Family::of(*pin)
            .address_in(&host.addresses)
            .filter(|held| held != pin)?;
        Some(Conflict::WouldMove {
            entry: entry(),
            from: held.into(),
            to: (*pin).into(),
        })
    })
}

fn change_of_parent(network: &str, entry: Entry, from: Option<&str>, to: Option<&str>) -> Conflict {
    Conflict::WouldChangeParent {
        entry,
        from: Entry::parent(network, from),
        to: Entry::parent(network, to),
    }
}
