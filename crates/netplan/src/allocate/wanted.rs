//! A network's request by name, checked for what is wrong whatever the previous plan holds.

use std::net::IpAddr;

use foldhash::{HashMap, HashMapExt};
use ipnet::IpNet;

use crate::request::Contents;
use crate::span::Family;
use crate::{
    BlockKind, BlockRequest, Conflict, Entry, HostRequest, MAX_DEPTH, NetworkRequest, Span,
};

/// Each entry comes with the block that it is asked for in.
pub(super) struct Wanted<'a> {
    network: &'a NetworkRequest,
    pub(super) blocks: HashMap<&'a str, (Option<&'a str>, &'a BlockRequest)>,
    pub(super) hosts: HashMap<&'a str, (Option<&'a str>, &'a HostRequest)>,
    conflicts: Vec<Conflict>,
}

impl<'a> Wanted<'a> {
    pub(super) fn of(network: &'a NetworkRequest) -> Result<Self, Vec<Conflict>> {
        let mut wanted = Self {
            network,
            blocks: HashMap::new(),
            hosts: HashMap::with_capacity(network.contents.count_hosts()),
            conflicts: Vec::new(),
        };
        let entry = Entry::Network(network.name.clone());
        if network.cidrs.is_empty() {
            return Err(vec![Conflict::Families(entry)]);
        }
        wanted.check_cidrs(&entry, &network.cidrs);
        wanted.add(None, &network.contents, 0);
        if wanted.conflicts.is_empty() {
            Ok(wanted)
        } else {
            Err(wanted.conflicts)
        }
    }

    fn add(&mut self, within: Option<&'a str>, contents: &'a Contents, depth: usize) {
        match contents {
            Contents::Hosts(hosts) => hosts.iter().for_each(|host| self.add_host(within, host)),
            Contents::Blocks(blocks) => blocks
                .iter()
                .for_each(|block| self.add_block(within, block, depth)),
        }
    }

    fn add_host(&mut self, within: Option<&'a str>, host: &'a HostRequest) {
        let network = self.network;
        let entry = || Entry::host(&network.name, &host.name);
        if self.hosts.insert(&host.name, (within, host)).is_some() {
            self.conflicts.push(Conflict::Duplicate(entry()));
        }
        if repeats_a_family(&host.pins) {
            self.conflicts.push(Conflict::Families(entry()));
        }
        for pin in &host.pins {
            self.check_in_network(&entry(), (*pin).into());
        }
    }

    fn add_block(&mut self, within: Option<&'a str>, block: &'a BlockRequest, depth: usize) {
        let entry = Entry::block(&self.network.name, &block.name);
        if depth == MAX_DEPTH {
            return self.conflicts.push(Conflict::TooDeep(entry));
        }
        if self.blocks.insert(&block.name, (within, block)).is_some() {
            self.conflicts.push(Conflict::Duplicate(entry.clone()));
        }
        if (block.kind == BlockKind::Container) != matches!(block.contents, Contents::Blocks(_)) {
            self.conflicts.push(Conflict::Contents(entry.clone()));
        }
        self.check_cidrs(&entry, &block.pins);
        for pin in &block.pins {
            self.check_in_network(&entry, (*pin).into());
        }
        for family in Family::BOTH {
            let pinned = family.cidr_in(&block.pins).map(|pin| pin.prefix_len());
            let Some(prefix) = pinned.or(block.prefix(family)) else {
                continue;
            };
            let free_in_size =
                block.kind == BlockKind::Container || (block.elastic && pinned.is_none());
            if prefix > family.bits()
                || !(free_in_size || self.network.rules.allows_subnet(family, prefix))
            {
                self.conflicts.push(Conflict::Size(entry.clone(), prefix));
            }
        }
        self.add(Some(&block.name), &block.contents, depth + 1);
    }

    fn check_cidrs(&mut self, entry: &Entry, cidrs: &[IpNet]) {
        if repeats_a_family(&cidrs.iter().map(IpNet::addr).collect::<Vec<_>>()) {
            self.conflicts.push(Conflict::Families(entry.clone()));
        }
        let with_host_bits = cidrs.iter().filter(|cidr| **cidr != cidr.trunc());
        self.conflicts
            .extend(with_host_bits.map(|cidr| Conflict::HostBits(entry.clone(), *cidr)));
    }

    fn check_in_network(&mut self, entry: &Entry, span: Span) {
        if !self
            .network
            .cidrs
            .iter()
            .any(|cidr| Span::from(*cidr).contains(span))
        {
            self.conflicts.push(Conflict::Outside {
                entry: entry.clone(),
                span,
                parent: Entry::Network(self.network.name.clone()),
                parent_cidrs: self.network.cidrs.clone(),
            });
        }
    }
}

fn repeats_a_family(addresses: &[IpAddr]) -> bool {
    let ipv4 = addresses.iter().filter(|address| address.is_ipv4()).count();
    ipv4 > 1 || addresses.len() - ipv4 > 1
}
