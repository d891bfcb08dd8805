//! Disjoint spans with their holders, and the search for a gap between them.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;

use crate::Span;
use crate::span::number;

#[derive(Debug, Clone)]
pub(crate) struct Space<H> {
    by_start: BTreeMap<IpAddr, (Span, H)>,
}

impl<H> Default for Space<H> {
    fn default() -> Self {
        Self {
            by_start: BTreeMap::new(),
        }
    }
}

impl<H: Copy> Space<H> {
    /// The span must be free.
    pub(crate) fn take(&mut self, span: Span, holder: H) {
        self.by_start.insert(span.first(), (span, holder));
    }

    /// The highest entry that overlaps the span.
    pub(crate) fn holder(&self, span: Span) -> Option<(Span, H)> {
        // Spaces mostly fill upwards, and the highest entry then answers without a search.
        let (_, entry) = match self.by_start.last_key_value()? {
            highest if *highest.0 <= span.last() => highest,
            _ => self.by_start.range(..=span.last()).next_back()?,
        };
        entry.0.overlaps(span).then_some(*entry)
    }

    pub(crate) fn entries(&self) -> impl Iterator<Item = (Span, H)> {
        self.by_start.values().copied()
    }
}

impl Space<()> {
    /// All addresses of the spans, which may overlap.
    pub(crate) fn union(spans: impl IntoIterator<Item = Span>) -> Self {
        let mut space = Self::default();
        for mut span in spans {
            while let Some((other, ())) = space.holder(span) {
                space.by_start.remove(&other.first());
                span = span.hull(other);
            }
            space.take(span, ());
        }
        space
    }

    pub(crate) fn overlap(&self, span: Span) -> Option<Span> {
        self.holder(span).map(|(held, ())| held)
    }

    /// How many addresses of the span are taken.
    pub(crate) fn count_in(&self, span: Span) -> u128 {
        let from_the_top = self.by_start.range(..=span.last()).rev();
        from_the_top
            .map_while(|(_, (held, ()))| held.intersection(span))
            .map(Span::size)
            .fold(0, u128::saturating_add)
    }
}

/// The lowest range of this prefix length in `within` that meets no obstacle.
///
/// Each step jumps past an obstacle, so the size of `within` does not matter.
pub(crate) fn first_free(
    within: Span,
    prefix: u8,
    obstacle: impl Fn(Span) -> Option<Span>,
) -> Option<IpNet> {
    let family = within.family();
    let mask = family.host_mask(prefix);
    let mut from = number(within.first());
    loop {
        let start = from.checked_add(mask)? & !mask;
        if start | mask > number(within.last()) {
            return None;
        }
        let candidate = family.cidr(start, prefix);
        match obstacle(candidate.into()) {
            None => return Some(candidate),
            Some(span) => from = number(span.last()).checked_add(1)?,
        }
    }
}
