//! How full each subnet is.

use std::collections::BTreeMap;

use ipnet::IpNet;
use serde::Serialize;

use crate::space::Space;
use crate::{BlockKind, Network, Span};

/// The use and headroom of a subnet, in its first family. Counts stop at `u64::MAX`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Usage {
    /// How many hosts it can hold, after its network's rules, gateway and reserved ranges.
    pub capacity: u64,
    /// How many addresses are asked for.
    pub used: u64,
    /// How many are held by retired hosts.
    pub retired: u64,
    /// How many more hosts fit.
    pub free: u64,
}

impl Network {
    /// The usage of each subnet by name; for a network with no blocks, its own under `None`.
    pub fn usage(&self) -> BTreeMap<Option<&str>, Usage> {
        let gateways = self.gateways.iter().copied().map(Span::from);
        let withheld = Space::union(self.reserved.iter().copied().chain(gateways));
        let empty = |cidrs: &[IpNet]| {
            let usable = cidrs.first().and_then(|cidr| self.rules.usable(*cidr));
            let capacity = usable.map_or(0, |span| span.size() - withheld.count_in(span));
            let capacity = u64::try_from(capacity).unwrap_or(u64::MAX);
            Usage {
                capacity,
                free: capacity,
                ..Usage::default()
            }
        };
        let mut usage: BTreeMap<_, _> = (self.blocks.iter())
            .filter(|(_, block)| block.kind != BlockKind::Container)
            .map(|(name, block)| (Some(name.as_str()), empty(&block.cidrs)))
            .chain(self.blocks.is_empty().then(|| (None, empty(&self.cidrs))))
            .collect();
        let hosts = Vec::from_iter(self.hosts.values());
        for run in hosts.chunk_by(|a, b| a.within == b.within) {
            let within = run.first().and_then(|host| host.within.as_deref());
            if let Some(subnet) = usage.get_mut(&within) {
                let retired = run.iter().filter(|host| host.retired).count() as u64;
                subnet.retired += retired;
                subnet.used += run.len() as u64 - retired;
                subnet.free = subnet.free.saturating_sub(run.len() as u64);
            }
        }
        usage
    }
}
