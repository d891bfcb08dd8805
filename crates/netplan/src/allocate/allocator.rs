//! A network as it fills, with the rules by which an entry is let in.

use std::net::IpAddr;

use foldhash::fast::RandomState;
use foldhash::{HashMap, HashMapExt};
use indexmap::IndexMap;
use ipnet::IpNet;

use crate::space::Space;
use crate::span::Family;
use crate::{Block, BlockKind, Conflict, Entry, Host, Network, Span};

#[derive(Debug, Clone, Copy)]
pub(super) enum Holder<'a> {
    Block(&'a str),
    Host(&'a str),
    Gateway,
    Reserved,
}

pub(super) struct Allocator<'a> {
    pub(super) name: &'a str,
    /// Without its blocks and hosts, which are quicker to find by hash.
    pub(super) network: Network,
    pub(super) blocks: HashMap<&'a str, Block>,
    /// In the order of their coming, which is nearly that of their names and so is quick to sort.
    pub(super) hosts: IndexMap<&'a str, Host, RandomState>,
    pub(super) conflicts: Vec<Conflict>,
    reserved: Space<()>,
    /// What lies directly in each block, and under `None` in the network.
    taken: HashMap<Option<&'a str>, Space<Holder<'a>>>,
}

impl<'a> Allocator<'a> {
    pub(super) fn new(name: &'a str, network: Network, hosts: usize) -> Self {
        let reserved = Space::union(network.reserved.iter().copied());
        Self {
            name,
            network,
            blocks: HashMap::new(),
            hosts: IndexMap::with_capacity_and_hasher(hosts, RandomState::default()),
            conflicts: Vec::new(),
            reserved,
            taken: HashMap::new(),
        }
    }

    /// The network with all that was let in, unless something was not.
    pub(super) fn close(self) -> Result<Network, Vec<Conflict>> {
        if !self.conflicts.is_empty() {
            return Err(self.conflicts);
        }
        let (blocks, hosts) = (self.blocks.into_iter(), self.hosts.into_iter());
        Ok(Network {
            blocks: blocks
                .map(|(name, block)| (name.to_owned(), block))
                .collect(),
            hosts: hosts.map(|(name, host)| (name.to_owned(), host)).collect(),
            ..self.network
        })
    }

    pub(super) fn cidrs(&self, within: Option<&str>) -> &[IpNet] {
        match within {
            None => &self.network.cidrs,
            Some(name) => self.blocks.get(name).map_or(&[], |block| &block.cidrs),
        }
    }

    /// What keeps a block away from these addresses.
    pub(super) fn obstacle(
        &self,
        within: Option<&'a str>,
        span: Span,
    ) -> Option<(Span, Holder<'a>)> {
        self.sibling(within, span)
            .or_else(|| Some((self.reserved.overlap(span)?, Holder::Reserved)))
    }

    /// What keeps a host away from this address.
    pub(super) fn host_obstacle(
        &self,
        within: Option<&'a str>,
        span: Span,
    ) -> Option<(Span, Holder<'a>)> {
        let gateway = self
            .network
            .gateways
            .contains(&span.first())
            .then_some((span, Holder::Gateway));
        gateway.or_else(|| self.obstacle(within, span))
    }

    fn sibling(&self, within: Option<&'a str>, span: Span) -> Option<(Span, Holder<'a>)> {
        self.taken.get(&within)?.holder(span)
    }

    /// The hosts in a subnet, and how many of them are retired.
    pub(super) fn count_hosts(&self, within: Option<&'a str>, family: Family) -> (usize, usize) {
        let entries = self.taken.get(&within).into_iter().flat_map(Space::entries);
        let holders = entries.filter(|(span, _)| span.family() == family);
        holders.fold((0, 0), |(all, retired), (_, holder)| {
            (all + 1, retired + usize::from(self.is_retired(holder)))
        })
    }

    /// Gives a block this range, or records why it cannot have it.
    pub(super) fn admit_block(
        &mut self,
        within: Option<&'a str>,
        name: &'a str,
        kind: BlockKind,
        cidr: IpNet,
    ) {
        let (holder, span) = (Holder::Block(name), Span::from(cidr));
        let obstacle = match kind {
            BlockKind::Subnet => self.obstacle(within, span),
            BlockKind::Container | BlockKind::SharedSubnet => self.sibling(within, span),
        };
        if self.parent_range(within, holder, span).is_none()
            || !self.is_free(holder, span, obstacle)
        {
            return;
        }
        if kind != BlockKind::Container
            && !self
                .network
                .rules
                .allows_subnet(span.family(), cidr.prefix_len())
        {
            return self
                .conflicts
                .push(Conflict::Size(self.entry(holder), cidr.prefix_len()));
        }
        self.taken.entry(within).or_default().take(span, holder);
        let new = || Block {
            kind,
            within: within.map(str::to_owned),
            cidrs: Vec::new(),
            retired: false,
        };
        let cidrs = &mut self.blocks.entry(name).or_insert_with(new).cidrs;
        cidrs.push(cidr);
        cidrs.sort();
    }

    /// Gives a host this address, or records why it cannot have it.
    pub(super) fn admit_host(&mut self, within: Option<&'a str>, name: &'a str, address: IpAddr) {
        let (holder, span) = (Holder::Host(name), Span::from(address));
        let Some(subnet) = self.parent_range(within, holder, span) else {
            return;
        };
        if !self
            .network
            .rules
            .usable(subnet)
            .is_some_and(|usable| usable.contains(span))
        {
            return self
                .conflicts
                .push(Conflict::Unusable(self.entry(holder), address, subnet));
        }
        if self.is_free(holder, span, self.host_obstacle(within, span)) {
            self.assign(within, name, address);
        }
    }

    /// Gives a host an address that is known to be usable and free.
    pub(super) fn assign(&mut self, within: Option<&'a str>, name: &'a str, address: IpAddr) {
        let taken = self.taken.entry(within).or_default();
        taken.take(address.into(), Holder::Host(name));
        let new = || Host {
            within: within.map(str::to_owned),
            addresses: Vec::with_capacity(1),
            retired: false,
        };
        let addresses = &mut self.hosts.entry(name).or_insert_with(new).addresses;
        addresses.push(address);
        addresses.sort();
    }

    fn parent_range(
        &mut self,
        within: Option<&str>,
        holder: Holder<'_>,
        span: Span,
    ) -> Option<IpNet> {
        let cidrs = self.cidrs(within);
        let around = cidrs
            .iter()
            .copied()
            .find(|cidr| Span::from(*cidr).contains(span));
        if around.is_none() {
            self.conflicts.push(Conflict::Outside {
                entry: self.entry(holder),
                span,
                parent: Entry::parent(self.name, within),
                parent_cidrs: cidrs.to_vec(),
            });
        }
        around
    }

    fn is_free(
        &mut self,
        asking: Holder<'_>,
        span: Span,
        obstacle: Option<(Span, Holder<'_>)>,
    ) -> bool {
        let Some((held, holder)) = obstacle else {
            return true;
        };
        self.conflicts.push(Conflict::Taken {
            entry: self.entry(asking),
            span,
            holder: self.entry(holder),
            held,
            retired: self.is_retired(holder),
        });
        false
    }

    fn is_retired(&self, holder: Holder<'_>) -> bool {
        match holder {
            Holder::Block(name) => self.blocks.get(name).is_some_and(|block| block.retired),
            Holder::Host(name) => self.hosts.get(name).is_some_and(|host| host.retired),
            Holder::Gateway | Holder::Reserved => false,
        }
    }

    fn entry(&self, holder: Holder<'_>) -> Entry {
        match holder {
            Holder::Block(name) => Entry::block(self.name, name),
            Holder::Host(name) => Entry::host(self.name, name),
            Holder::Gateway => Entry::Gateway(self.name.to_owned()),
            Holder::Reserved => Entry::Reserved,
        }
    }
}
