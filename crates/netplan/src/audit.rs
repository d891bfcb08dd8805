//! Checks a plan from scratch. It shares no logic with the allocator, so that each can catch the
//! other's mistakes.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;

use crate::{BlockKind, Entry, Gateway, Network, Plan, Span};

/// Something in a plan that cannot be right.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Finding {
    /// Two entries hold the same addresses.
    #[error("{first} ({first_span}) overlaps {second} ({second_span})")]
    Overlap {
        /// The entry that starts lower.
        first: Entry,
        /// What it holds.
        first_span: Span,
        /// The other entry.
        second: Entry,
        /// What that holds.
        second_span: Span,
    },
    /// An entry is not inside its parent.
    #[error("{entry} ({span}) is outside {parent}")]
    Outside {
        /// The entry.
        entry: Entry,
        /// What it holds.
        span: Span,
        /// What should contain it.
        parent: Entry,
    },
    /// An entry names a parent that is missing, of the wrong kind, inside it, or retired before it.
    #[error("{0} cannot lie within `{1}`, which is missing, retired or of the wrong kind")]
    Parent(Entry, String),
    /// A host has an address that its subnet keeps for itself.
    #[error("{0} has {1}, which no host can have in that subnet")]
    Unusable(Entry, IpAddr),
    /// A range has host bits set.
    #[error("{0} is {1}, which has host bits set; did you mean {range}?", range = .1.trunc())]
    HostBits(Entry, IpNet),
    /// A subnet has a size that its network's rules forbid.
    #[error("{0} is {1}, a size that its network does not allow")]
    Size(Entry, IpNet),
    /// An entry has no address, two of one family, or IPv6 before IPv4.
    #[error("{0} must have an IPv4 entry, an IPv6 entry, or one of each in that order")]
    Families(Entry),
}

impl Plan {
    /// Everything that is wrong with the plan. The allocator's plans have no findings.
    pub fn audit(&self) -> Vec<Finding> {
        let mut findings = Vec::new();
        let mut claims = Vec::new();
        for (name, network) in &self.networks {
            let mut audit = Audit {
                name,
                network,
                findings: &mut findings,
                claims: BTreeMap::new(),
            };
            audit.ranges(EntryRef::Network(name), &network.cidrs);
            audit.blocks();
            audit.hosts();
            audit.siblings();
            claims.extend(
                network
                    .cidrs
                    .iter()
                    .map(|cidr| (Span::from(*cidr), EntryRef::Network(name))),
            );
        }
        let (aside, others) = claims.into_iter().partition(|it| self.is_set_aside(it.0));
        overlaps("", aside, &mut findings);
        overlaps("", others, &mut findings);

        findings
    }

    /// Whether a wider network keeps all of this range reserved, so that another may lie there.
    pub(crate) fn is_set_aside(&self, span: Span) -> bool {
        self.networks.values().any(|network| {
            let is_wider =
                |cidr: &IpNet| Span::from(*cidr) != span && Span::from(*cidr).contains(span);
            network.cidrs.iter().any(is_wider)
                && network.reserved.iter().any(|it| it.contains(span))
        })
    }

    /// The blocks and hosts of `earlier` that no longer hold all that they held there.
    pub fn moved_since(&self, earlier: &Self) -> Vec<Entry> {
        let mut moved = Vec::new();
        for (network, held) in &earlier.networks {
            for (name, block) in &held.blocks {
                let kept = block
                    .cidrs
                    .iter()
                    .all(|cidr| self.cidrs(network, name).iter().any(|it| it.contains(cidr)));
                moved.extend((!kept).then(|| Entry::block(network, name)));
            }
            for (name, host) in &held.hosts {
                let kept = host
                    .addresses
                    .iter()
                    .all(|address| self.addresses(network, name).contains(address));
                moved.extend((!kept).then(|| Entry::host(network, name)));
            }
        }
        moved
    }
}

/// An [`Entry`] that borrows its name.
#[derive(Clone, Copy)]
enum EntryRef<'a> {
    Network(&'a str),
    Block(&'a str),
    Host(&'a str),
    Gateway,
    Reserved,
}

impl EntryRef<'_> {
    fn entry(self, network: &str) -> Entry {
        match self {
            Self::Network(name) => Entry::Network(name.to_owned()),
            Self::Block(name) => Entry::block(network, name),
            Self::Host(name) => Entry::host(network, name),
            Self::Gateway => Entry::Gateway(network.to_owned()),
            Self::Reserved => Entry::Reserved,
        }
    }
}

type Claim<'a> = (Span, EntryRef<'a>);

/// The block or network that an entry says it lies in.
struct Parent<'a> {
    name: &'a str,
    /// `None` if it is missing, of the wrong kind or inside itself.
    cidrs: Option<&'a [IpNet]>,
    retired: bool,
}

struct Audit<'a> {
    name: &'a str,
    network: &'a Network,
    findings: &'a mut Vec<Finding>,
    /// What lies directly in each block, and under `None` in the network.
    claims: BTreeMap<Option<&'a str>, Vec<Claim<'a>>>,
}

impl<'a> Audit<'a> {
    fn ranges(&mut self, who: EntryRef<'_>, cidrs: &[IpNet]) {
        let starts: Vec<IpAddr> = cidrs.iter().map(IpNet::addr).collect();
        self.families(who, &starts);
        for cidr in cidrs.iter().filter(|cidr| cidr.addr() != cidr.network()) {
            self.findings
                .push(Finding::HostBits(who.entry(self.name), *cidr));
        }
    }

    fn families(&mut self, who: EntryRef<'_>, addresses: &[IpAddr]) {
        if !matches!(addresses, [_] | [IpAddr::V4(_), IpAddr::V6(_)]) {
            self.findings.push(Finding::Families(who.entry(self.name)));
        }
    }

    fn blocks(&mut self) {
        let rules = self.network.rules;
        for (name, block) in &self.network.blocks {
            let (who, within) = (EntryRef::Block(name), block.within.as_deref());
            self.ranges(who, &block.cidrs);
            let Some(cidrs) = self.room_in(&self.parent(within, true), who, block.retired) else {
                continue;
            };
            for cidr in &block.cidrs {
                let claim = ((*cidr).into(), who);
                self.claims.entry(within).or_default().push(claim);
                self.range_around(claim, within, cidrs);
                let allowed = match cidr {
                    IpNet::V4(_) => cidr.prefix_len() <= rules.longest_ipv4_prefix,
                    IpNet::V6(_) => rules
                        .ipv6_prefix
                        .is_none_or(|only| only == cidr.prefix_len()),
                };
                if !allowed && block.kind != BlockKind::Container {
                    self.findings
                        .push(Finding::Size(who.entry(self.name), *cidr));
                }
            }
        }
    }

    /// Hosts that follow each other mostly share a subnet, which is then looked up once.
    fn hosts(&mut self) {
        let hosts = Vec::from_iter(&self.network.hosts);
        for run in hosts.chunk_by(|(_, a), (_, b)| a.within == b.within) {
            let within = run.first().and_then(|(_, host)| host.within.as_deref());
            let parent = self.parent(within, false);
            let mut claims = Vec::with_capacity(run.len());
            for (name, host) in run {
                let who = EntryRef::Host(name);
                self.families(who, &host.addresses);
                let Some(cidrs) = self.room_in(&parent, who, host.retired) else {
                    continue;
                };
                for address in &host.addresses {
                    let claim = ((*address).into(), who);
                    claims.push(claim);
                    let subnet = self.range_around(claim, within, cidrs);
                    if subnet.is_some_and(|subnet| !self.is_usable(*address, subnet)) {
                        self.findings
                            .push(Finding::Unusable(who.entry(self.name), *address));
                    }
                }
            }
            self.claims.entry(within).or_default().extend(claims);
        }
    }

    fn is_usable(&self, address: IpAddr, subnet: IpNet) -> bool {
        let bits = |address| match address {
            IpAddr::V4(address) => u128::from(address.to_bits()),
            IpAddr::V6(address) => address.to_bits(),
        };
        let rules = self.network.rules;
        let before = bits(address) - bits(subnet.network());
        let after = bits(subnet.broadcast()) - bits(address);
        let is_gateway = rules.gateway == Gateway::FirstOfSubnet && before == 1;
        before >= rules.lost_at_start.into() && after >= rules.lost_at_end.into() && !is_gateway
    }

    fn parent(&self, within: Option<&'a str>, holds_blocks: bool) -> Parent<'a> {
        let Some(name) = within else {
            return Parent {
                name: self.name,
                cidrs: Some(&self.network.cidrs),
                retired: self.network.retired,
            };
        };
        let blocks = &self.network.blocks;
        let block = blocks.get(name).filter(|parent| {
            let mut ancestors =
                std::iter::successors(Some(*parent), |block| blocks.get(block.within.as_ref()?));
            (parent.kind == BlockKind::Container) == holds_blocks
                && ancestors.nth(crate::MAX_DEPTH).is_none()
        });
        Parent {
            name,
            cidrs: block.map(|block| &*block.cidrs),
            retired: block.is_some_and(|block| block.retired),
        }
    }

    /// The parent's ranges, if it can hold the entry.
    fn room_in(
        &mut self,
        parent: &Parent<'a>,
        who: EntryRef<'_>,
        retired: bool,
    ) -> Option<&'a [IpNet]> {
        let cidrs = parent.cidrs.filter(|_| retired || !parent.retired);
        if cidrs.is_none() {
            self.findings.push(Finding::Parent(
                who.entry(self.name),
                parent.name.to_owned(),
            ));
        }
        cidrs
    }

    fn range_around(
        &mut self,
        (span, who): Claim<'_>,
        within: Option<&str>,
        cidrs: &[IpNet],
    ) -> Option<IpNet> {
        let around = cidrs
            .iter()
            .find(|cidr| cidr.contains(&span.first()) && cidr.contains(&span.last()));
        if around.is_none() {
            let (entry, parent) = (who.entry(self.name), Entry::parent(self.name, within));
            self.findings.push(Finding::Outside {
                entry,
                span,
                parent,
            });
        }
        around.copied()
    }

    /// Containers may hold reserved ranges and subnets may hold the gateway; hosts hold neither.
    fn siblings(&mut self) {
        let mut hosts_and_gateways: Vec<Claim<'_>> = self
            .network
            .gateways
            .iter()
            .map(|gateway| ((*gateway).into(), EntryRef::Gateway))
            .collect();
        let mut exclusive = Vec::new();
        for claims in std::mem::take(&mut self.claims).into_values() {
            for claim in &claims {
                match claim.1 {
                    EntryRef::Block(name) => {
                        let kind = self.network.blocks.get(name).map(|block| block.kind);
                        exclusive.extend((kind == Some(BlockKind::Subnet)).then_some(*claim));
                    }
                    _ => {
                        exclusive.push(*claim);
                        let on_gateway = self.network.gateways.contains(&claim.0.first());
                        hosts_and_gateways.extend(on_gateway.then_some(*claim));
                    }
                }
            }
            overlaps(self.name, claims, self.findings);
        }
        overlaps(self.name, hosts_and_gateways, self.findings);
        self.reserved(exclusive);
    }

    fn reserved(&mut self, claims: Vec<Claim<'_>>) {
        // By start, each with the range that reaches furthest so far.
        let mut reserved = self.network.reserved.clone();
        reserved.sort();
        let reach: Vec<Span> = (reserved.iter())
            .scan(None, |furthest: &mut Option<Span>, span| {
                *furthest = furthest
                    .filter(|other| other.last() >= span.last())
                    .or(Some(*span));
                *furthest
            })
            .collect();
        for claim in claims {
            let started = reserved.partition_point(|span| span.first() <= claim.0.last());
            let furthest = started.checked_sub(1).and_then(|index| reach.get(index));
            if let Some(span) = furthest.filter(|span| span.last() >= claim.0.first()) {
                self.findings
                    .push(overlap(self.name, (*span, EntryRef::Reserved), claim));
            }
        }
    }
}

fn overlaps(network: &str, mut claims: Vec<Claim<'_>>, findings: &mut Vec<Finding>) {
    claims.sort_by_key(|claim| claim.0);
    let mut furthest: Option<Claim<'_>> = None;
    for claim in claims {
        if let Some(earlier) = furthest.filter(|earlier| earlier.0.last() >= claim.0.first()) {
            findings.push(overlap(network, earlier, claim));
        }
        furthest = furthest
            .filter(|earlier| earlier.0.last() >= claim.0.last())
            .or(Some(claim));
    }
}

fn overlap(network: &str, first: Claim<'_>, second: Claim<'_>) -> Finding {
    Finding::Overlap {
        first: first.1.entry(network),
        first_span: first.0,
        second: second.1.entry(network),
        second_span: second.0,
    }
}
