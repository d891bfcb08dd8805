//! Requests, and edits to them.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::request::Contents;
use crate::span::{Family, number};
use crate::{BlockRequest, HostRequest, NetworkRequest, Request, Rules, Span};

/// A change to a [`Request`], such as a person would make between two plans.
#[derive(Debug, Clone)]
pub struct RequestEdit {
    network: Index,
    /// Which list of blocks or hosts in that network.
    list: Index,
    /// Which item of that list.
    item: Index,
    change: Change,
}

#[derive(Debug, Clone)]
enum Change {
    /// Adds hosts or a block, whichever the list holds, unless the name is in use.
    Add {
        name: u8,
        hosts: u8,
        prefix: Option<u8>,
        elastic: bool,
        nested: bool,
    },
    Remove,
    Reorder,
    Resize(u8),
    Pin(u16),
    Prefer(u8),
    Reserve(u16, u8),
}

/// One or two networks: flat or nested, in either family or both, under each provider's rules.
pub fn request() -> impl Strategy<Value = Request> {
    let rules = select(vec![Rules::PLAIN, Rules::HETZNER, Rules::AZURE]);
    let families = select(vec![(true, false), (true, true), (false, true)]);
    let networks = vec(
        (rules, families, 22..=26_u8, prop::bool::weighted(0.3)),
        1..=2,
    );
    let start = vec(edit(prop_oneof![6 => addition(), 1 => placement()]), 1..12);
    (networks, start).prop_map(|(networks, start)| {
        let mut request = Request::new((0..).zip(networks).map(
            |(n, (rules, (v4, v6), prefix, flat))| {
                let v4 = v4.then(|| cidr(Ipv4Addr::new(10, n, 0, 0).into(), prefix));
                let v6 =
                    v6.then(|| cidr(Ipv6Addr::new(0xfd00, n.into(), 0, 0, 0, 0, 0, 0).into(), 56));
                let (name, cidrs) = (format!("net{n}"), v4.into_iter().chain(v6));
                let network = if flat {
                    NetworkRequest::flat(name, cidrs, [])
                } else {
                    NetworkRequest::divided(name, cidrs, [])
                };
                network.rules(rules)
            },
        ));
        for edit in &start {
            // A first request that contradicts itself would test little.
            let mut edited = request.clone();
            edit.apply(&mut edited);
            if edited.plan(&crate::Plan::default()).is_ok() {
                request = edited;
            }
        }
        request
    })
}

/// Up to `most` edits, to be applied in turn to any request.
pub fn request_edits(most: usize) -> impl Strategy<Value = Vec<RequestEdit>> {
    let change = prop_oneof![
        4 => addition(),
        3 => Just(Change::Remove),
        2 => Just(Change::Reorder),
        1 => (24..=29_u8).prop_map(Change::Resize),
        2 => placement(),
    ];
    vec(edit(change), 0..=most)
}

fn addition() -> impl Strategy<Value = Change> {
    (
        0..12_u8,
        0..7_u8,
        prop::option::of(25..=29_u8),
        any::<bool>(),
        prop::bool::weighted(0.2),
    )
        .prop_map(|(name, hosts, prefix, elastic, nested)| Change::Add {
            name,
            hosts,
            prefix,
            elastic,
            nested,
        })
}

fn placement() -> impl Strategy<Value = Change> {
    prop_oneof![
        (0..128_u16).prop_map(Change::Pin),
        (0..20_u8).prop_map(Change::Prefer),
        (0..128_u16, 0..12_u8).prop_map(|(start, length)| Change::Reserve(start, length)),
    ]
}

fn edit(change: impl Strategy<Value = Change>) -> impl Strategy<Value = RequestEdit> {
    (any::<[Index; 3]>(), change).prop_map(|([network, list, item], change)| RequestEdit {
        network,
        list,
        item,
        change,
    })
}

impl RequestEdit {
    /// Makes the change. One that has nothing to act on does nothing.
    pub fn apply(&self, request: &mut Request) {
        let Some(network) = pick(self.network, &mut request.networks) else {
            return;
        };
        let Some(range) = network.cidrs.first().copied() else {
            return;
        };
        let family = Family::of(range.addr());
        let at =
            |offset: u16| family.address(number(range.network()).saturating_add(offset.into()));
        if let Change::Reserve(start, length) = self.change {
            return network
                .reserved
                .extend(Span::new(at(start), at(start + u16::from(length))));
        }
        let mut skip = self.list.index(count_lists(&network.contents));
        match nth_list(&network.name, &mut network.contents, &mut skip) {
            Some((parent, Contents::Hosts(hosts))) => self.edit_hosts(parent, hosts, at),
            Some((parent, Contents::Blocks(blocks))) => self.edit_blocks(parent, blocks, at),
            None => {}
        }
    }

    fn edit_hosts(&self, parent: &str, hosts: &mut Vec<HostRequest>, at: impl Fn(u16) -> IpAddr) {
        match (&self.change, pick(self.item, hosts)) {
            (
                &Change::Add {
                    name, hosts: count, ..
                },
                _,
            ) => {
                let new = (name..=name + count).map(|n| format!("{parent}.{n}"));
                let new: Vec<_> = new
                    .filter(|name| hosts.iter().all(|host| host.name != *name))
                    .collect();
                hosts.splice(0..0, new.into_iter().map(HostRequest::new));
            }
            (&Change::Pin(offset), Some(host)) => host.pins = vec![at(offset)],
            (&Change::Prefer(offset), Some(host)) => host.preferred = Some(offset.into()),
            _ => self.rearrange(hosts),
        }
    }

    fn edit_blocks(
        &self,
        parent: &str,
        blocks: &mut Vec<BlockRequest>,
        at: impl Fn(u16) -> IpAddr,
    ) {
        match (&self.change, pick(self.item, blocks)) {
            (
                &Change::Add {
                    name,
                    hosts,
                    prefix,
                    elastic,
                    nested,
                },
                _,
            ) => {
                let name = format!("{parent}-{name}");
                if blocks.iter().all(|block| block.name != name) {
                    let block = new_block(name, hosts, nested);
                    blocks.insert(
                        0,
                        BlockRequest {
                            ipv4_prefix: prefix,
                            elastic,
                            ..block
                        },
                    );
                }
            }
            (&Change::Resize(prefix), Some(block)) => block.ipv4_prefix = Some(prefix),
            (&Change::Pin(offset), Some(block)) => {
                let prefix = if at(0).is_ipv4() {
                    block.ipv4_prefix.unwrap_or(28)
                } else {
                    64
                };
                block.pins = vec![cidr(at(offset), prefix)];
            }
            (&Change::Prefer(index), Some(block)) => block.preferred = Some(index.into()),
            _ => self.rearrange(blocks),
        }
    }

    fn rearrange<T>(&self, items: &mut Vec<T>) {
        if items.is_empty() {
            return;
        }
        let index = self.item.index(items.len());
        match self.change {
            Change::Remove => drop(items.remove(index)),
            Change::Reorder => items.rotate_left(index),
            _ => {}
        }
    }
}

fn new_block(name: String, hosts: u8, nested: bool) -> BlockRequest {
    if nested {
        let inner = new_block(format!("{name}-0"), hosts, false);
        BlockRequest::container(name, [inner]).ipv6_prefix(60)
    } else {
        let hosts: Vec<_> = (0..hosts)
            .map(|n| HostRequest::new(format!("{name}.{n}")))
            .collect();
        BlockRequest::subnet(name, hosts)
    }
}

fn cidr(address: IpAddr, prefix: u8) -> IpNet {
    Family::of(address).cidr(number(address), prefix)
}

fn pick<T>(index: Index, items: &mut [T]) -> Option<&mut T> {
    items.get_mut(index.index(items.len().max(1)))
}

fn count_lists(contents: &Contents) -> usize {
    match contents {
        Contents::Hosts(_) => 1,
        Contents::Blocks(blocks) => {
            1 + blocks
                .iter()
                .map(|block| count_lists(&block.contents))
                .sum::<usize>()
        }
    }
}

fn nth_list<'a>(
    name: &'a str,
    contents: &'a mut Contents,
    skip: &mut usize,
) -> Option<(&'a str, &'a mut Contents)> {
    let Some(fewer) = skip.checked_sub(1) else {
        return Some((name, contents));
    };
    *skip = fewer;
    match contents {
        Contents::Hosts(_) => None,
        Contents::Blocks(blocks) => blocks
            .iter_mut()
            .find_map(|block| nth_list(&block.name, &mut block.contents, skip)),
    }
}
