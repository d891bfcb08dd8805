//! The allocator. It starts from all that the previous plan holds, and only ever adds to it.

mod allocator;
mod blocks;
mod carry;
mod hosts;
mod sizes;
mod wanted;

use std::collections::BTreeSet;

use crate::plan::first_host;
use crate::request::Contents;
use crate::space::Space;
use crate::{Conflict, Entry, Gateway, Network, NetworkRequest, Plan, Refusal, Request, Span};
use allocator::Allocator;
use wanted::Wanted;

impl Request {
    /// Gives everything in the request a place, and moves nothing that `previous` holds.
    ///
    /// What `previous` holds and the request does not name stays in the plan as retired, until
    /// [`Plan::release`]. Start from `Plan::default()`.
    pub fn plan(&self, previous: &Plan) -> Result<Plan, Refusal> {
        let mut conflicts = Vec::new();
        let mut plan = Plan::default();
        let mut names = BTreeSet::new();
        let nothing = Network::default();
        for request in &self.networks {
            if !names.insert(&request.name) {
                conflicts.push(Conflict::Duplicate(Entry::Network(request.name.clone())));
                continue;
            }
            match plan_network(
                request,
                previous.networks.get(&request.name).unwrap_or(&nothing),
            ) {
                Ok(network) => drop(plan.networks.insert(request.name.clone(), network)),
                Err(found) => conflicts.extend(found),
            }
        }
        for (name, network) in previous
            .networks
            .iter()
            .filter(|(name, _)| !names.contains(name))
        {
            plan.networks.insert(name.clone(), carry::retire(network));
        }
        conflicts.extend(overlapping_networks(&plan));
        if conflicts.is_empty() {
            Ok(plan)
        } else {
            Err(Refusal(conflicts))
        }
    }
}

fn plan_network(request: &NetworkRequest, previous: &Network) -> Result<Network, Vec<Conflict>> {
    let wanted = Wanted::of(request)?;
    let mut allocator = Allocator::new(&request.name, empty_network(request), wanted.hosts.len());
    carry::carry_over(&mut allocator, previous, &wanted);
    if allocator.conflicts.is_empty() {
        fill(&mut allocator, None, &request.contents, 0);
    }
    allocator.close()
}

fn empty_network(request: &NetworkRequest) -> Network {
    let mut cidrs = request.cidrs.clone();
    cidrs.sort();
    let mut gateways = request.gateways.clone();
    if request.rules.gateway == Gateway::FirstOfNetwork {
        gateways.extend(cidrs.iter().copied().map(first_host));
    }
    gateways.sort();
    gateways.dedup();
    let inside = |span: &Span| {
        cidrs
            .iter()
            .find_map(|cidr| span.intersection((*cidr).into()))
    };
    let reserved = Space::union(request.reserved.iter().filter_map(inside));
    let reserved = reserved.entries().map(|(span, ())| span).collect();
    Network {
        cidrs,
        rules: request.rules,
        gateways,
        reserved,
        ..Network::default()
    }
}

/// Places what is new in a block, and then in each block inside it.
fn fill<'a>(
    allocator: &mut Allocator<'a>,
    within: Option<&'a str>,
    contents: &'a Contents,
    first_host: u128,
) {
    for cidr in allocator.cidrs(within).to_vec() {
        match contents {
            Contents::Hosts(hosts) => hosts::place(allocator, within, cidr, hosts, first_host),
            Contents::Blocks(blocks) => blocks::place(allocator, within, cidr, blocks),
        }
    }
    if let Contents::Blocks(blocks) = contents {
        for block in blocks {
            // What lies in a block that found no place would only repeat that conflict.
            if allocator.cidrs(Some(&block.name)).len() == allocator.cidrs(within).len() {
                fill(
                    allocator,
                    Some(&block.name),
                    &block.contents,
                    block.first_host,
                );
            }
        }
    }
}

fn overlapping_networks(plan: &Plan) -> Vec<Conflict> {
    let (retired, live): (Vec<_>, Vec<_>) = plan
        .networks
        .iter()
        .partition(|(_, network)| network.retired);
    let [mut aside, mut others]: [Space<(&String, bool)>; 2] = Default::default();

    let mut conflicts = Vec::new();
    for (name, network) in retired.into_iter().chain(live) {
        for span in network.cidrs.iter().copied().map(Span::from) {
            let taken = if plan.is_set_aside(span) {
                &mut aside
            } else {
                &mut others
            };
            match taken.holder(span) {
                None => taken.take(span, (name, network.retired)),
                Some((held, (holder, retired))) => conflicts.push(Conflict::Taken {
                    entry: Entry::Network(name.clone()),
                    span,
                    holder: Entry::Network(holder.clone()),
                    held,
                    retired,
                }),
            }
        }
    }
    conflicts
}
