//! How large a new block should be, and how small it may be.

use ipnet::IpNet;

use crate::request::Contents;
use crate::span::{Family, number};
use crate::{BlockKind, BlockRequest, Network, Span};

const USUAL_IPV6_SUBNET: u8 = 64;

/// The prefix lengths that a block can take in one family.
#[derive(Debug, Clone, Copy)]
pub(super) struct Sizes {
    pub(super) wished: u8,
    /// Never shorter than `wished`.
    pub(super) smallest: u8,
    /// The pins of the block or its contents, around which it must lie.
    pub(super) anchor: Option<Span>,
}

impl Sizes {
    /// Pins outside `parent` are left for the entries that have them to report.
    pub(super) fn of(block: &BlockRequest, parent: IpNet, network: &Network) -> Self {
        let family = Family::of(parent.addr());
        if let Some(pin) = family.cidr_in(&block.pins) {
            let anchor = Some(pin.into()).filter(|_| parent.contains(&pin));
            return Self {
                wished: pin.prefix_len(),
                smallest: pin.prefix_len(),
                anchor,
            };
        }
        let needed = Self::of_contents(block, parent, network);
        let is_subnet = block.kind != BlockKind::Container;
        let exactly = |prefix| Self {
            wished: prefix,
            smallest: prefix,
            ..needed
        };
        let up_to = |prefix: u8| Self {
            wished: prefix.min(needed.wished),
            ..needed
        };
        match (block.prefix(family), family, network.rules.ipv6_prefix) {
            (_, Family::V6, Some(only)) if is_subnet => exactly(only),
            (Some(prefix), ..) if !block.elastic => exactly(prefix),
            (Some(prefix), ..) => up_to(prefix),
            (None, Family::V6, _) if is_subnet => up_to(USUAL_IPV6_SUBNET),
            (None, ..) => needed,
        }
    }

    fn of_contents(block: &BlockRequest, parent: IpNet, network: &Network) -> Self {
        let family = Family::of(parent.addr());
        let (wished, smallest, anchor) = match &block.contents {
            Contents::Blocks(blocks) => {
                let inner: Vec<Self> = blocks
                    .iter()
                    .map(|block| Self::of(block, parent, network))
                    .collect();
                let holding = |prefix: fn(&Self) -> u8| {
                    let sizes = inner
                        .iter()
                        .map(|sizes| family.host_mask(prefix(sizes)).saturating_add(1));
                    family.prefix_holding(sizes.fold(0, u128::saturating_add))
                };
                let anchor = inner
                    .iter()
                    .filter_map(|sizes| sizes.anchor)
                    .reduce(Span::hull);
                (
                    holding(|sizes| sizes.wished),
                    holding(|sizes| sizes.smallest),
                    anchor,
                )
            }
            Contents::Hosts(hosts) => {
                let pins = hosts
                    .iter()
                    .flat_map(|host| &host.pins)
                    .filter(|pin| parent.contains(*pin));
                let anchor = pins.map(|pin| Span::from(*pin)).reduce(Span::hull);
                let prefix = subnet_prefix(hosts.len(), anchor, family, network);
                (prefix, prefix, anchor)
            }
        };
        let around_pins = anchor.map_or(u8::MAX, |anchor| anchor.enclosing().prefix_len());
        Self {
            wished: wished.min(around_pins),
            smallest: smallest.min(around_pins),
            anchor,
        }
    }

    /// Its prefix length when it is halved so many times, as far as that is allowed.
    pub(super) fn halved(self, times: u8) -> u8 {
        self.wished.saturating_add(times).min(self.smallest)
    }
}

/// The smallest subnet that holds so many hosts and leaves the pinned addresses usable.
fn subnet_prefix(hosts: usize, pins: Option<Span>, family: Family, network: &Network) -> u8 {
    let rules = network.rules;
    let (before, after) = (rules.first_offset(), u128::from(rules.lost_at_end));
    let gateway = u128::from(family.address_in(&network.gateways).is_some());
    let by_count = family.prefix_holding(hosts as u128 + before + after + gateway);
    let padded = pins.and_then(|pins| {
        let (first, last) = (number(pins.first()), number(pins.last()));
        Span::between(
            family,
            first.saturating_sub(before),
            last.saturating_add(after),
        )
    });
    let by_pins = padded.map_or(u8::MAX, |span| span.enclosing().prefix_len());
    let by_rule = if family == Family::V4 {
        rules.longest_ipv4_prefix
    } else {
        u8::MAX
    };
    by_count.min(by_pins).min(by_rule)
}
