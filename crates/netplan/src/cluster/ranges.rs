//! Chooses the top-level ranges: the nodes', the pods' and the services'.
//!
//! A range that the file sets is taken or refused. One that it leaves out comes from the lock, or
//! is the distribution's usual one, or the next that is free.

use ipnet::IpNet;
use keelwright_model::{Cluster, Problem};

use super::defaults::{self, Purpose};
use super::layout::{nets, spans};
use super::problems::IF_NEVER_APPLIED;
use super::{AddressPlan, PRIMARY_NETWORK, names};
use crate::Span;
use crate::space::first_free;
use crate::span::{Family, number};

pub(super) struct Ranges {
    pub(super) nodes: Vec<IpNet>,
    pub(super) pods: Vec<IpNet>,
    pub(super) services: Vec<IpNet>,
}

pub(super) struct RangeConflicts {
    pub(super) problems: Vec<Problem>,
    /// The lock's ranges that the file moves or overlaps, as opposed to outgrowing them.
    pub(super) contradicted: Vec<Purpose>,
}

struct Claim {
    span: Span,
    holder: String,
    purpose: Option<Purpose>,
}

struct Refused {
    purpose: Purpose,
    cidr: IpNet,
    cause: String,
}

struct RangeAllocator<'a> {
    cluster: &'a Cluster,
    previous: &'a AddressPlan,
    claims: Vec<Claim>,
    refused: Vec<Refused>,
    problems: Vec<Problem>,
    contradicted: Vec<Purpose>,
}

impl Ranges {
    pub(super) fn choose(
        cluster: &Cluster,
        previous: &AddressPlan,
    ) -> Result<Self, RangeConflicts> {
        let nodes = node_ranges(cluster, previous);
        let mut chooser = RangeAllocator {
            cluster,
            previous,
            claims: Vec::new(),
            refused: Vec::new(),
            problems: Vec::new(),
            contradicted: Vec::new(),
        };
        chooser.claim_networks(&nodes);

        let network = cluster.network();
        let set = [
            (Purpose::Services, nets(&network.services)),
            (Purpose::Pods, nets(&network.pods)),
        ];
        let like = set
            .iter()
            .map(|(_, cidrs)| cidrs)
            .find(|cidrs| !cidrs.is_empty())
            .unwrap_or(&nodes);
        let mut open = Vec::new();
        for (purpose, cidrs) in &set {
            for family in Family::BOTH {
                let (set, locked) = (
                    family.cidr_in(cidrs),
                    family.cidr_in(chooser.locked(*purpose)),
                );
                chooser.refuse_move(*purpose, set, locked, cidrs.is_empty());
                match set.or(locked) {
                    Some(cidr) => chooser.take_given(*purpose, cidr, set.is_some()),
                    None if cidrs.is_empty() && family.cidr_in(like).is_some() => {
                        open.push((*purpose, family))
                    }
                    None => {}
                }
            }
        }
        // One that has to move must not land on the other's usual place, nor be told to.
        open.retain(|&(purpose, family)| !chooser.take_usual(purpose, family));
        open.into_iter()
            .for_each(|(purpose, family)| chooser.take_next_free(purpose, family));
        for refused in std::mem::take(&mut chooser.refused) {
            chooser.explain(refused);
        }

        let (pods, services) = (
            chooser.taken_for(Purpose::Pods),
            chooser.taken_for(Purpose::Services),
        );
        if chooser.problems.is_empty() {
            Ok(Self {
                nodes,
                pods,
                services,
            })
        } else {
            Err(RangeConflicts {
                problems: chooser.problems,
                contradicted: chooser.contradicted,
            })
        }
    }
}

/// What the file says of the nodes' ranges, or implies by its machines and borrowed subnets.
pub(super) fn stated_node_ranges(cluster: &Cluster) -> Vec<IpNet> {
    let is_implied = cluster.spec().network.cidr.is_empty();
    let borrowed = cluster
        .pools()
        .iter()
        .filter(|pool| is_implied && pool.existing_subnet.is_some())
        .flat_map(|pool| &pool.subnet);
    let stated = cluster.network().cidr.iter().chain(borrowed);
    stated.map(|cidr| cidr.net()).collect()
}

fn node_ranges(cluster: &Cluster, previous: &AddressPlan) -> Vec<IpNet> {
    let network = cluster.network();
    if !cluster.spec().network.cidr.is_empty() {
        return nets(&network.cidr);
    }
    // What is implied by existing machines or subnets only ever widens, or it would strand some.
    let known = [&stated_node_ranges(cluster), previous.cidrs()].concat();
    let around = |family| {
        known
            .iter()
            .copied()
            .map(Span::from)
            .filter(|span| span.family() == family)
            .reduce(Span::hull)
    };
    if !known.is_empty() {
        return Family::BOTH
            .into_iter()
            .filter_map(around)
            .map(Span::enclosing)
            .collect();
    }

    let usual = defaults::NODES;
    let set = network
        .pods
        .iter()
        .chain(&network.services)
        .chain(network.extra.iter().flat_map(|extra| &extra.cidr));
    // Subnets go around smaller reserved ranges.
    let reserved =
        spans(&network.reserved).filter(|span| span.size() >= Span::from(usual).size() / 2);
    let taken: Vec<Span> = set.map(|cidr| cidr.net().into()).chain(reserved).collect();
    let obstacle = |span: Span| taken.iter().copied().find(|taken| taken.overlaps(span));
    vec![next_free(usual, usual.prefix_len(), obstacle).unwrap_or(usual)]
}

/// Searches the private ranges, from `usual` upwards and then from their starts.
fn next_free(usual: IpNet, prefix: u8, obstacle: impl Fn(Span) -> Option<Span>) -> Option<IpNet> {
    let spaces = defaults::PRIVATE_SPACES
        .iter()
        .filter(|space| space.addr().is_ipv4() == usual.addr().is_ipv4());
    let home = spaces.clone().find(|space| space.contains(&usual));
    let upwards = home.and_then(|space| Span::new(usual.network(), space.broadcast()).ok());
    upwards
        .into_iter()
        .chain(spaces.copied().map(Span::from))
        .find_map(|span| first_free(span, prefix, &obstacle))
}

impl RangeAllocator<'_> {
    fn claim_networks(&mut self, nodes: &[IpNet]) {
        let network = self.cluster.network();
        let mut claim = |span, holder: String| {
            self.claims.push(Claim {
                span,
                holder,
                purpose: None,
            })
        };
        for cidr in nodes {
            claim((*cidr).into(), "the nodes' network".into());
        }
        for extra in &network.extra {
            nets(&extra.cidr)
                .into_iter()
                .for_each(|cidr| claim(cidr.into(), format!("the network `{}`", extra.name)));
        }
        let reserved = network
            .extra
            .iter()
            .flat_map(|extra| spans(&extra.reserved))
            .chain(spans(&network.reserved));
        reserved.for_each(|span| claim(span, "the reserved range".into()));
        for (name, held) in self.previous.0.networks() {
            let is_ours = [PRIMARY_NETWORK, names::PODS, names::SERVICES].contains(&name.as_str());
            if !is_ours && network.extra.iter().all(|extra| extra.name != *name) {
                held.cidrs.iter().for_each(|cidr| {
                    claim((*cidr).into(), format!("the retired network `{name}`"))
                });
            }
        }
    }

    fn locked(&self, purpose: Purpose) -> &[IpNet] {
        match purpose {
            Purpose::Pods => self.previous.pods(),
            Purpose::Services => self.previous.services(),
        }
    }

    /// Pods keep their addresses in a wider range. Services are numbered from the start of theirs.
    fn refuse_move(
        &mut self,
        purpose: Purpose,
        set: Option<IpNet>,
        locked: Option<IpNet>,
        is_unset: bool,
    ) {
        let Some(locked) = locked.filter(|_| !is_unset) else {
            return;
        };
        let widens = |set: IpNet| {
            set.contains(&locked) && (purpose == Purpose::Pods || set.addr() == locked.addr())
        };
        if !set.is_some_and(widens) {
            let change = set.map_or("be dropped".into(), |set| format!("move to {set}"));
            let cause = format!("the {purpose} range is {locked} and cannot {change}");
            self.problems.push(Problem::error(
                purpose.key(),
                cause,
                format!("keep {locked}; {IF_NEVER_APPLIED}"),
            ));
            self.contradicted.push(purpose);
        }
    }

    /// Takes a range from the file or the lock. One from the lock widens if the nodes need that.
    fn take_given(&mut self, purpose: Purpose, given: IpNet, is_set: bool) {
        let family = Family::of(given.addr());
        let needed = self.longest_prefix(purpose, family).min(given.prefix_len());
        let wide_enough = family.cidr(number(given.network()), needed);
        let cidr = if is_set || self.clash(wide_enough.into()).is_some() {
            given
        } else {
            wide_enough
        };
        if !is_set && self.clash(cidr.into()).is_some() {
            self.contradicted.push(purpose);
        }
        let cause = if let Some(claim) = self.clash(cidr.into()) {
            format!(
                "the {purpose} range {cidr} overlaps {} {}",
                claim.holder, claim.span
            )
        } else if cidr.prefix_len() > needed {
            self.too_small(cidr)
        } else {
            return self.claim(purpose, cidr);
        };
        self.refused.push(Refused {
            purpose,
            cidr,
            cause,
        });
    }

    fn explain(
        &mut self,
        Refused {
            purpose,
            cidr,
            cause,
        }: Refused,
    ) {
        let family = Family::of(cidr.addr());
        let usual = defaults::usual(self.cluster, purpose, family);
        let prefix = self.longest_prefix(purpose, family).min(usual.prefix_len());
        let free = next_free(usual, prefix, |span| self.obstacle(span));
        let suggestion = free.map_or(format!("a free /{prefix}"), |free| {
            format!("{free}, which is free")
        });
        let fix = if self.locked(purpose).contains(&cidr) {
            format!(
                "a running cluster keeps this range, so undo the change; if nothing has been built, set `{}` to {suggestion}",
                purpose.key()
            )
        } else {
            format!(
                "use {suggestion}, or remove `{}` to have one chosen",
                purpose.key()
            )
        };
        self.problems
            .push(Problem::error(purpose.key(), cause, fix));
    }

    fn too_small(&self, pods: IpNet) -> String {
        let block = defaults::node_block(self.cluster, Family::of(pods.addr()));
        let holds = block
            .checked_sub(pods.prefix_len())
            .map_or(0, |bits| 2_u64.saturating_pow(bits.into()));
        let nodes = self.cluster.most_nodes();
        format!("the pod range {pods} holds a /{block} for {holds} nodes, and there are {nodes}")
    }

    fn take_usual(&mut self, purpose: Purpose, family: Family) -> bool {
        let usual = defaults::usual(self.cluster, purpose, family);
        let fits = usual.prefix_len() <= self.longest_prefix(purpose, family)
            && self.clash(usual.into()).is_none();
        if fits {
            self.claim(purpose, usual);
        }
        fits
    }

    fn take_next_free(&mut self, purpose: Purpose, family: Family) {
        let usual = defaults::usual(self.cluster, purpose, family);
        let needed = self.longest_prefix(purpose, family);
        // A range that outgrows the usual one gets room for as many nodes again, if there is any.
        let roomy = if needed < usual.prefix_len() {
            needed.saturating_sub(1)
        } else {
            usual.prefix_len()
        };
        let smallest = needed.min(defaults::smallest(family)).max(roomy);
        match (roomy..=smallest)
            .find_map(|prefix| next_free(usual, prefix, |span| self.obstacle(span)))
        {
            Some(cidr) => self.claim(purpose, cidr),
            None => self.problems.push(Problem::error(
                purpose.key(),
                format!("no private /{smallest} is free for the {purpose} range"),
                format!(
                    "set `{}`, or narrow `network.cidr` or `network.reserved`",
                    purpose.key()
                ),
            )),
        }
    }

    /// The pod range holds a block for every node. Any service range will do.
    fn longest_prefix(&self, purpose: Purpose, family: Family) -> u8 {
        if purpose == Purpose::Services {
            return family.bits();
        }
        let node_bits = family.bits() - family.prefix_holding(self.cluster.most_nodes() as u128);
        defaults::node_block(self.cluster, family).saturating_sub(node_bits)
    }

    fn clash(&self, span: Span) -> Option<&Claim> {
        let is_set_aside = self
            .cluster
            .spec()
            .network
            .set_aside()
            .any(|it| Span::from(it.net()) == span);
        let mut claims = self
            .claims
            .iter()
            .filter(|it| !is_set_aside || it.purpose.is_some());
        claims.find(|claim| claim.span.overlaps(span))
    }

    fn obstacle(&self, span: Span) -> Option<Span> {
        self.clash(span).map(|claim| claim.span)
    }

    fn claim(&mut self, purpose: Purpose, cidr: IpNet) {
        self.claims.push(Claim {
            span: cidr.into(),
            holder: format!("the {purpose} range"),
            purpose: Some(purpose),
        });
    }

    fn taken_for(&self, purpose: Purpose) -> Vec<IpNet> {
        self.claims
            .iter()
            .filter(|claim| claim.purpose == Some(purpose))
            .map(|claim| claim.span.enclosing())
            .collect()
    }
}
