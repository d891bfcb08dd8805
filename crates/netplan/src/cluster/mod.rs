//! The address layouts of Keelwright's providers, and the lock file.

mod addresses;
mod adoption;
mod defaults;
mod families;
mod id;
mod identity;
mod layout;
mod lock;
mod names;
mod node_group;
mod observed;
mod planning;
mod problems;
mod ranges;
mod report;
mod revise;
mod route;

pub use addresses::{AddressPlan, Interface, Subnet};
pub use adoption::Adoption;
pub use id::{ClusterId, ClusterIdError, Mac};
pub use identity::{Identity, Mismatch};
pub use layout::segments::SEGMENT_MEMBERS;
pub use lock::{Encryption, FormerBoot, Lock, Machine, MachineRole, Maintenance};
pub use names::PRIMARY_NETWORK;
pub use node_group::NodeGroups;
pub use observed::{Observed, ObservedMachine};
pub use planning::{PlanError, plan};
pub use report::{
    BastionReport, HostReport, NodeReport, RangeReport, Report, RetiredReport, SubnetReport,
};
pub use revise::revise;
pub use route::{Login, Route};
