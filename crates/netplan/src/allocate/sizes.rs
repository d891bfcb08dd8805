//! How large a new block should be, and how small it may be.

use ipnet::IpNet;

use crate::request::Contents;
use crate::span::{Family, number};
use crate::{BlockKind, BlockRequest, Network, Rules, Span};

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
        let pins = needed.anchor.filter(|_| is_subnet);
        let usable = pins
            .and_then(|pins| prefix_around(pins, network.rules))
            .unwrap_or(u8::MAX);
        let exactly = |prefix| Self {
            wished: prefix,
            smallest: prefix,
            ..needed
        };
        let up_to = |prefix: u8| {
            let wished = prefix.min(needed.wished);
            Self {
                wished,
                smallest: needed.smallest.min(usable).max(wished),
                ..needed
            }
        };
        match (block.prefix(family), family, network.rules.ipv6_prefix) {
            (_, Family::V6, Some(only)) if is_subnet => exactly(only),
            (Some(prefix), ..) if !block.elastic => exactly(prefix),
            (Some(prefix), ..) => up_to(prefix),
            (None, Family::V6, _) if is_subnet => up_to(USUAL_IPV6_SUBNET),
            (None, ..) => up_to(usable),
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
                let prefix = subnet_prefix(hosts.len(), family, network);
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

/// The smallest subnet that holds so many hosts.
fn subnet_prefix(hosts: usize, family: Family, network: &Network) -> u8 {
    let rules = network.rules;
    let gateway = u128::from(family.address_in(&network.gateways).is_some());
    let lost = rules.first_offset() + u128::from(rules.lost_at_end) + gateway;
    let by_rule = if family == Family::V4 {
        rules.longest_ipv4_prefix
    } else {
        u8::MAX
    };
    family.prefix_holding(hosts as u128 + lost).min(by_rule)
}

/// The smallest subnet in which the pinned addresses are usable.
fn prefix_around(pins: Span, rules: Rules) -> Option<u8> {
    let first = number(pins.first()).saturating_sub(rules.first_offset());
    let last = number(pins.last()).saturating_add(rules.lost_at_end.into());
    Some(
        Span::between(pins.family(), first, last)?
            .enclosing()
            .prefix_len(),
    )
}
