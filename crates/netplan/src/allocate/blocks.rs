//! Gives new blocks their ranges in one family.
//!
//! The order of the request gives the layout that people expect, but can waste space. If it leaves
//! a block over, the largest go first: aligned powers of two then fit whenever any arrangement
//! does. Only after that do elastic blocks shrink.

use std::collections::HashMap;

use ipnet::IpNet;

use super::allocator::Allocator;
use super::sizes::Sizes;
use crate::space::{Space, first_free};
use crate::span::{Family, number};
use crate::{BlockRequest, Conflict, Entry, Span};

pub(super) fn place<'a>(
    allocator: &mut Allocator<'a>,
    within: Option<&'a str>,
    parent: IpNet,
    blocks: &'a [BlockRequest],
) {
    let family = Family::of(parent.addr());
    let mut unpinned = Vec::new();
    for block in blocks {
        if family.cidr_in(allocator.cidrs(Some(&block.name))).is_some() {
            continue;
        }
        match family.cidr_in(&block.pins) {
            Some(pin) => allocator.admit_block(within, &block.name, block.kind, pin),
            None => unpinned.push((block, Sizes::of(block, parent, &allocator.network))),
        }
    }

    let attempt = || Attempt::new(allocator, within, parent);
    let mut outcome = attempt().in_order(&unpinned);
    let slack = unpinned
        .iter()
        .map(|(_, sizes)| sizes.smallest - sizes.wished)
        .max()
        .unwrap_or(0);
    for halvings in 0..=slack {
        if outcome.left_over.is_empty() {
            break;
        }
        outcome = attempt().largest_first(&unpinned, halvings);
    }

    for (block, cidr) in outcome.placed {
        allocator.admit_block(within, &block.name, block.kind, cidr);
    }
    report_left_over(allocator, within, parent, &outcome.left_over);
}

fn report_left_over<'a>(
    allocator: &mut Allocator<'a>,
    within: Option<&'a str>,
    parent: IpNet,
    left_over: &[LeftOver<'a>],
) {
    let family = Family::of(parent.addr());
    let mut homeless = Vec::new();
    for LeftOver {
        block,
        prefix,
        anchored_at,
    } in left_over
    {
        match anchored_at {
            // Asking for the one place that it can have names what is in the way.
            Some(cidr) => allocator.admit_block(within, &block.name, block.kind, *cidr),
            None => homeless.push((block, *prefix)),
        }
    }
    if let Some((block, prefix)) = homeless.first() {
        let sizes = homeless
            .iter()
            .map(|(_, prefix)| family.host_mask(*prefix).saturating_add(1));
        allocator.conflicts.push(Conflict::NetworkFull {
            parent: Entry::parent(allocator.name, within),
            cidr: parent,
            entry: Entry::block(allocator.name, &block.name),
            prefix: *prefix,
            missing: sizes.fold(0, u128::saturating_add),
        });
    }
}

struct LeftOver<'a> {
    block: &'a BlockRequest,
    prefix: u8,
    anchored_at: Option<IpNet>,
}

#[derive(Default)]
struct Outcome<'a> {
    placed: Vec<(&'a BlockRequest, IpNet)>,
    left_over: Vec<LeftOver<'a>>,
}

/// One try at placing the blocks, which leaves the allocator as it is.
struct Attempt<'l, 'a> {
    allocator: &'l Allocator<'a>,
    within: Option<&'a str>,
    parent: IpNet,
    taken: Space<()>,
    /// By prefix length, the part of the parent that may still have a place of that size.
    unsearched: HashMap<u8, Option<Span>>,
    outcome: Outcome<'a>,
}

impl<'l, 'a> Attempt<'l, 'a> {
    fn new(allocator: &'l Allocator<'a>, within: Option<&'a str>, parent: IpNet) -> Self {
        Self {
            allocator,
            within,
            parent,
            taken: Space::default(),
            unsearched: HashMap::new(),
            outcome: Outcome::default(),
        }
    }

    fn in_order(mut self, blocks: &[(&'a BlockRequest, Sizes)]) -> Outcome<'a> {
        let mut floating = self.take_anchored(blocks, 0);
        floating.retain(|&(block, prefix)| !self.take_preferred(block, prefix));
        self.take_first_free(floating)
    }

    fn largest_first(mut self, blocks: &[(&'a BlockRequest, Sizes)], halvings: u8) -> Outcome<'a> {
        let mut floating = self.take_anchored(blocks, halvings);
        floating.sort_by_key(|(_, prefix)| *prefix);
        self.take_first_free(floating)
    }

    /// Places the blocks that must lie around pins, and returns the others with their sizes.
    fn take_anchored(
        &mut self,
        blocks: &[(&'a BlockRequest, Sizes)],
        halvings: u8,
    ) -> Vec<(&'a BlockRequest, u8)> {
        let mut floating = Vec::new();
        for &(block, sizes) in blocks {
            let prefix = sizes.halved(halvings);
            let Some(anchor) = sizes.anchor else {
                floating.push((block, prefix));
                continue;
            };
            let cidr = anchor.family().cidr(number(anchor.first()), prefix);
            if !self.take(block, cidr) {
                self.outcome.left_over.push(LeftOver {
                    block,
                    prefix,
                    anchored_at: Some(cidr),
                });
            }
        }
        floating
    }

    fn take_preferred(&mut self, block: &'a BlockRequest, prefix: u8) -> bool {
        let Some(index) = block.preferred else {
            return false;
        };
        let family = Family::of(self.parent.addr());
        let offset = index.saturating_mul(family.host_mask(prefix).saturating_add(1));
        let inside = number(self.parent.network())
            .saturating_add(offset)
            .min(number(self.parent.broadcast()));
        self.take(block, family.cidr(inside, prefix))
    }

    fn take_first_free(mut self, blocks: Vec<(&'a BlockRequest, u8)>) -> Outcome<'a> {
        for (block, prefix) in blocks {
            let unsearched = self
                .unsearched
                .get(&prefix)
                .copied()
                .unwrap_or(Some(self.parent.into()));
            let free =
                unsearched.and_then(|span| first_free(span, prefix, |span| self.obstacle(span)));
            let rest =
                free.and_then(|free| Span::new(free.network(), self.parent.broadcast()).ok());
            self.unsearched.insert(prefix, rest);
            if !free.is_some_and(|cidr| self.take(block, cidr)) {
                self.outcome.left_over.push(LeftOver {
                    block,
                    prefix,
                    anchored_at: None,
                });
            }
        }
        self.outcome
    }

    fn take(&mut self, block: &'a BlockRequest, cidr: IpNet) -> bool {
        let fits = self.parent.contains(&cidr) && self.obstacle(cidr.into()).is_none();
        if fits {
            self.taken.take(cidr.into(), ());
            self.outcome.placed.push((block, cidr));
        }
        fits
    }

    fn obstacle(&self, span: Span) -> Option<Span> {
        self.taken
            .overlap(span)
            .or_else(|| Some(self.allocator.obstacle(self.within, span)?.0))
    }
}
