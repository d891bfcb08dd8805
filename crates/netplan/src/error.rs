//! Why a request cannot be planned.

use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;

use crate::{Entry, MAX_DEPTH, Span};

/// The reasons why a request was refused: at least one.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub struct Refusal(pub(crate) Vec<Conflict>);

impl Refusal {
    /// Each reason.
    pub fn conflicts(&self) -> &[Conflict] {
        &self.0
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines: Vec<String> = self
            .0
            .iter()
            .map(|conflict| format!("{conflict}; {}", conflict.fix()))
            .collect();
        f.write_str(&lines.join("\n"))
    }
}

/// One reason why a request cannot be planned.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Conflict {
    /// Two entries have one name.
    #[error("{0} is asked for twice")]
    Duplicate(Entry),
    /// A network has no range, or an entry has two ranges or pins of one family.
    #[error("{0} must have one IPv4 entry, one IPv6 entry, or one of each")]
    Families(Entry),
    /// A range names an address inside it instead of its start.
    #[error("{0} is {1}, which has host bits set")]
    HostBits(Entry, IpNet),
    /// A prefix length that the family or the network's rules do not allow.
    #[error("{0} cannot be a /{1} in this network")]
    Size(Entry, u8),
    /// Blocks are nested too deeply.
    #[error("{0} is nested more than {MAX_DEPTH} deep")]
    TooDeep(Entry),
    /// A container is asked to hold hosts, or a subnet blocks.
    #[error("{0} is not of the kind that its contents need")]
    Contents(Entry),
    /// An entry would not lie inside its parent.
    #[error("{entry} ({span}) is outside {parent} ({})", list(.parent_cidrs))]
    Outside {
        /// The entry.
        entry: Entry,
        /// What it holds or is pinned to.
        span: Span,
        /// What should contain it.
        parent: Entry,
        /// The ranges of that.
        parent_cidrs: Vec<IpNet>,
    },
    /// A host would have an address that its subnet keeps for itself.
    #[error("{0} cannot have {1}, which its subnet {2} keeps for itself")]
    Unusable(Entry, IpAddr, IpNet),
    /// An entry would overlap another.
    #[error("{entry} ({span}) overlaps {}{holder} ({held})", if *.retired { "the retired " } else { "" })]
    Taken {
        /// The entry.
        entry: Entry,
        /// What it holds or is pinned to.
        span: Span,
        /// What is there already.
        holder: Entry,
        /// What that holds.
        held: Span,
        /// Whether that is retired.
        retired: bool,
    },
    /// A pin differs from what the entry has.
    #[error("{entry} has {from} and cannot move to {to}")]
    WouldMove {
        /// The entry.
        entry: Entry,
        /// What it has.
        from: Span,
        /// Its pin.
        to: Span,
    },
    /// An entry is asked for in another parent than the one it lies in, or as another kind.
    #[error("{entry} has its addresses in {from} and cannot move to {to}")]
    WouldChangeParent {
        /// The entry.
        entry: Entry,
        /// Where it lies.
        from: Entry,
        /// Where it is asked for.
        to: Entry,
    },
    /// A subnet has too few addresses.
    #[error("{subnet} ({cidr}) is full: it is {missing} short of the {} addresses needed, of which {retired} are retired", .capacity + .missing)]
    SubnetFull {
        /// The subnet, or a flat network.
        subnet: Entry,
        /// Its range.
        cidr: IpNet,
        /// How many hosts it can hold.
        capacity: usize,
        /// How many hosts are left over.
        missing: usize,
        /// How many of its addresses are retired.
        retired: usize,
    },
    /// A network or container has no room for a block.
    #[error(
        "{parent} ({cidr}) is full: it has no free /{prefix} for {entry}, and is {missing} addresses short in all"
    )]
    NetworkFull {
        /// The network or container.
        parent: Entry,
        /// Its range.
        cidr: IpNet,
        /// The largest block that is left over.
        entry: Entry,
        /// The size of that block.
        prefix: u8,
        /// The addresses of all blocks that are left over.
        missing: u128,
    },
}

pub(crate) fn list(cidrs: &[IpNet]) -> String {
    cidrs
        .iter()
        .map(IpNet::to_string)
        .collect::<Vec<_>>()
        .join(", ")
}

impl Conflict {
    /// The entry that could not have what it asked for.
    pub fn entry(&self) -> &Entry {
        match self {
            Self::Duplicate(entry)
            | Self::Families(entry)
            | Self::HostBits(entry, _)
            | Self::Size(entry, _)
            | Self::TooDeep(entry)
            | Self::Contents(entry)
            | Self::Unusable(entry, ..)
            | Self::Outside { entry, .. }
            | Self::Taken { entry, .. }
            | Self::WouldMove { entry, .. }
            | Self::WouldChangeParent { entry, .. }
            | Self::SubnetFull { subnet: entry, .. }
            | Self::NetworkFull { entry, .. } => entry,
        }
    }

    /// What to do about it.
    pub fn fix(&self) -> String {
        match self {
            Self::Duplicate(_) => "rename one of them".into(),
            Self::Families(_) => "give at most one of each family".into(),
            Self::HostBits(_, cidr) => format!("write {}", cidr.trunc()),
            Self::Size(..) => "choose a size that the network allows".into(),
            Self::TooDeep(_) => "use fewer levels of containers".into(),
            Self::Contents(_) => "put hosts in a subnet, and blocks in a container".into(),
            Self::Outside { parent, .. } => {
                format!("keep it inside {parent}, or make that hold it")
            }
            Self::Unusable(..) => "choose an address further from the ends of the subnet".into(),
            Self::Taken { retired: true, .. } => {
                "choose another, or release the retired entry once it is gone".into()
            }
            Self::Taken { .. } => "change one of the two".into(),
            Self::WouldMove { from, .. } => {
                format!("keep {from}, or remove it, release it, and add it again")
            }
            Self::WouldChangeParent { .. } => {
                "give it a new name there, or remove it, release it, and add it again".into()
            }
            Self::SubnetFull { retired: 0, .. } => {
                "put the rest in another subnet, or start from a larger one".into()
            }
            Self::SubnetFull { .. } => {
                "release the retired addresses, or put the rest in another subnet".into()
            }
            Self::NetworkFull { .. } => {
                "widen it, ask for smaller subnets, or release retired ones".into()
            }
        }
    }
}
