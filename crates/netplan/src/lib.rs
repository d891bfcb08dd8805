#![doc = include_str!("../README.md")]

mod allocate;
mod audit;
#[cfg(feature = "cluster")]
mod cluster;
mod edit;
mod error;
mod file;
mod plan;
mod request;
mod rules;
mod space;
mod span;
#[cfg(feature = "proptest")]
pub mod strategies;
mod usage;

pub use audit::Finding;
#[cfg(feature = "cluster")]
pub use cluster::{
    AddressPlan, Adoption, BastionReport, ClusterId, ClusterIdError, Encryption, FormerBoot,
    HostReport, Identity, Interface, Lock, Login, Mac, Machine, MachineRole, Maintenance, Mismatch,
    NodeGroups, NodeReport, Observed, ObservedMachine, PRIMARY_NETWORK, PlanError, RangeReport,
    Report, RetiredReport, Route, SEGMENT_MEMBERS, Subnet, SubnetReport, plan, revise,
};
pub use edit::EditError;
pub use error::{Conflict, Refusal};
pub use file::FileError;
pub use ipnet::IpNet;
pub use plan::{Block, BlockKind, Entry, Host, Network, Plan};
pub use request::{BlockRequest, Contents, HostRequest, NetworkRequest, Request};
pub use rules::{Gateway, Rules};
pub use span::{Span, SpanError};
pub use usage::Usage;

/// How deep blocks may be nested.
const MAX_DEPTH: usize = 32;
