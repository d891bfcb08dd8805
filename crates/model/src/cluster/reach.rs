//! How the API and the nodes are reached, answered once for every other crate.

use ipnet::IpNet;

use crate::{
    Bastion, Cidr, Cluster, DedicatedBastion, ExistingBastion, Machine, Pool, Provider, Role, Setup,
};

/// The port of the Kubernetes API, on nodes and in front of them.
pub const API_PORT: u16 = 6443;

/// RFC 5737, RFC 3849 and RFC 9637.
const EXAMPLE_RANGES: [&str; 5] = [
    "192.0.2.0/24",
    "198.51.100.0/24",
    "203.0.113.0/24",
    "2001:db8::/32",
    "3fff::/20",
];

/// The way by which Keelwright reaches nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AccessPath<'a> {
    /// Straight to their private addresses: on a flat network, or with `access.internal`.
    Private,
    /// Straight to their public addresses, because their distribution cannot relay.
    Public,
    /// Through the first live control plane that has a public address.
    ControlPlane,
    /// Through a bastion that is made with the cluster.
    Dedicated(&'a DedicatedBastion),
    /// Through a bastion that is already running.
    Existing(&'a ExistingBastion),
}

/// What stands in front of the API for the nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ApiFront<'a> {
    /// The virtual address.
    Vip,
    /// The private side of this pool's load balancer. On Azure every control-plane pool has one,
    /// and this is the first.
    LoadBalancer(&'a Pool),
    /// Nothing: nodes use the control planes' own addresses.
    ControlPlanes,
}

impl Cluster {
    /// The way by which Keelwright reaches nodes.
    pub fn access_path(&self) -> AccessPath<'_> {
        match &self.access().bastion {
            Some(Bastion::Dedicated(bastion)) => AccessPath::Dedicated(bastion),
            Some(Bastion::Existing(bastion)) => AccessPath::Existing(bastion),
            None if self.access().internal || !self.provider_kind().is_cloud() => {
                AccessPath::Private
            }
            None if self.distribution_kind().uses_ssh() => AccessPath::ControlPlane,
            None => AccessPath::Public,
        }
    }

    /// The machine of the bastion that is made with the cluster, if there is one.
    pub fn dedicated_bastion(&self) -> Option<Machine> {
        let AccessPath::Dedicated(bastion) = self.access_path() else {
            return None;
        };
        Some(bastion.machine.inheriting(&self.default_machine()))
    }

    /// The name of a dedicated bastion's machine, which no node may take.
    pub fn bastion_name(&self) -> String {
        format!("{}-bastion", self.name())
    }

    /// Where a dedicated bastion stands.
    pub fn bastion_location(&self) -> &str {
        match self.access_path() {
            AccessPath::Dedicated(DedicatedBastion {
                location: Some(location),
                ..
            }) => location,
            _ => self.provider.location(),
        }
    }

    /// The user as whom Keelwright logs in to nodes.
    pub fn ssh_user(&self) -> &str {
        self.ssh_login_on(self.platform()).0
    }

    /// The port on which nodes and a dedicated bastion listen for SSH.
    pub fn ssh_port(&self) -> u16 {
        self.ssh_login_on(self.platform()).1
    }

    /// That user and that port, for the machines of a platform.
    pub fn ssh_login_on(&self, platform: &crate::Platform) -> (&str, u16) {
        let (os, ssh) = (self.os(), self.existing_ssh());
        if platform != crate::ProviderKind::Existing.platform() {
            return (os.user(), os.ssh_port());
        }
        let user = ssh.user.as_ref().or(os.user.as_ref());
        (
            user.map_or("root", String::as_str),
            ssh.port.unwrap_or(os.ssh_port()),
        )
    }

    /// What the file says of logging in to existing machines.
    pub fn existing_ssh(&self) -> &crate::SshLogin {
        match &self.provider {
            Provider::Existing(existing) => &existing.ssh,
            _ => &self.access().ssh,
        }
    }

    /// What stands in front of the API for the nodes.
    pub fn api_front(&self) -> ApiFront<'_> {
        if self.api().vip.is_some() {
            return ApiFront::Vip;
        }
        let mut pools = self.pools.iter();
        pools
            .find(|pool| pool.role == Role::ControlPlane && self.has_load_balancer(pool))
            .map_or(ApiFront::ControlPlanes, ApiFront::LoadBalancer)
    }

    /// Whether a load balancer stands in front of `pool`, asked for or not.
    pub fn has_load_balancer(&self, pool: &Pool) -> bool {
        let implied = self.has_regional_api_balancers() && pool.role == Role::ControlPlane;
        implied || pool.load_balancer.is_some()
    }

    /// Whether the API has load balancers of its own, in each region that has control planes.
    pub fn has_regional_api_balancers(&self) -> bool {
        let balancers = self.platform().balancers;
        balancers.is_some_and(|it| it.api_in_each_region)
    }

    /// Whether a load balancer offers the API on a public address.
    pub fn has_public_api_load_balancer(&self) -> bool {
        matches!(self.api_front(), ApiFront::LoadBalancer(pool) if self.has_public_load_balancer(pool))
    }

    /// Whether the pool's load balancer has a public side. One that forwards the API and cannot
    /// filter gets it only if everyone may reach the API.
    pub fn has_public_load_balancer(&self, pool: &Pool) -> bool {
        let is_private = pool.load_balancer.as_ref().is_some_and(|own| own.private);
        let filters = self
            .platform()
            .balancers
            .is_some_and(|it| it.filter_sources);
        let may_offer_api = !self.api().private && (filters || self.is_open_to_everyone());
        self.has_load_balancer(pool) && !is_private && (pool.role == Role::Worker || may_offer_api)
    }

    fn is_open_to_everyone(&self) -> bool {
        let mut allowed = self.access().allow.iter();
        self.api().open || allowed.any(|range| range.is_ipv4() && range.prefix_len() == 0)
    }

    /// Whether it has a firewall that admits only the ranges that are set aside for examples.
    pub fn admits_nobody(&self) -> bool {
        let examples = EXAMPLE_RANGES.map(str::parse::<IpNet>);
        let is_an_example =
            |range: &Cidr| examples.iter().flatten().any(|it| it.contains(&**range));
        self.provider_kind().is_cloud() && self.access().allow.iter().all(is_an_example)
    }

    /// Whether a node of this role has a public address unless the file says otherwise.
    pub(super) fn public_by_default(&self, role: Role) -> bool {
        match self.access_path() {
            _ if self.platform().needs_nat => true,
            // Any control plane must be able to take over as the access path.
            AccessPath::ControlPlane => role == Role::ControlPlane,
            AccessPath::Public => self.conventions().setup != Setup::Installer,
            AccessPath::Private | AccessPath::Dedicated(_) | AccessPath::Existing(_) => false,
        }
    }
}
