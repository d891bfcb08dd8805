//! The names under which the parts of a cluster stand in its address plan.

/// The name of the network that every node is on.
pub const PRIMARY_NETWORK: &str = "primary";

// A colon is in no name that a user can choose, so these cannot clash with an extra network.
pub(super) const PODS: &str = "kubernetes:pods";
pub(super) const SERVICES: &str = "kubernetes:services";

pub(super) const BASTION: &str = "bastion";
pub(super) const BOOTSTRAP: &str = "bootstrap";
pub(super) const CLOUD_CONTROLLER: &str = "cloudController";
pub(super) const CLUSTER_DNS: &str = "clusterDns";
pub(super) const VIP: &str = "vip";

/// A kind of entry of which a cluster has several, each named `KIND/NAME`.
#[derive(Debug, Clone, Copy)]
pub(super) struct Kind(&'static str);

pub(super) const API: Kind = Kind("api/");
pub(super) const LOAD_BALANCER: Kind = Kind("loadBalancer/");
pub(super) const NODE: Kind = Kind("node/");
pub(super) const POOL: Kind = Kind("pool/");
pub(super) const REGION: Kind = Kind("region/");

impl Kind {
    pub(super) fn entry(self, name: &str) -> String {
        [self.0, name].concat()
    }

    pub(super) fn name_in(self, entry: &str) -> Option<&str> {
        entry.strip_prefix(self.0)
    }
}
