//! What the picture shows, before it has any geometry.

pub(super) struct Scene {
    pub(super) title: String,
    pub(super) subtitle: String,
    /// The ways into the cluster, drawn above the first network.
    pub(super) entry_points: Vec<EntryPoint>,
    pub(super) networks: Vec<Group>,
}

pub(super) struct EntryPoint {
    pub(super) kind: Kind,
    pub(super) title: String,
    pub(super) lines: Vec<String>,
}

/// A network, region or subnet.
pub(super) struct Group {
    pub(super) level: Level,
    pub(super) title: String,
    pub(super) ranges: String,
    pub(super) usage: Option<Usage>,
    pub(super) groups: Vec<Group>,
    pub(super) hosts: Vec<Host>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Level {
    Network,
    Region,
    Subnet,
}

#[derive(Clone, Copy)]
pub(super) struct Usage {
    pub(super) used: u64,
    pub(super) size: u64,
}

pub(super) struct Host {
    pub(super) kind: Kind,
    pub(super) name: String,
    pub(super) lines: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    ControlPlane,
    Worker,
    Balancer,
    Bastion,
}

impl Kind {
    pub(super) fn legend(self) -> &'static str {
        match self {
            Self::ControlPlane => "control plane",
            Self::Worker => "worker",
            Self::Balancer => "load balancer or virtual IP",
            Self::Bastion => "bastion",
        }
    }
}

impl Usage {
    pub(super) fn caption(self) -> String {
        format!("{} of {} used", self.used, self.size)
    }
}

impl Group {
    pub(super) fn all_hosts(&self) -> Vec<&Host> {
        self.hosts
            .iter()
            .chain(self.groups.iter().flat_map(Self::all_hosts))
            .collect()
    }
}
