//! The names under which the parts of a cluster stand in its address plan.

/// The name of the network that every node is on.
pub const PRIMARY_NETWORK: &str = keelwright_model::Network::PRIMARY;

// A colon is in no name that a user can choose, so these cannot clash with an extra network.
pub(super) const PODS: &str = "kubernetes:pods";
pub(super) const SERVICES: &str = "kubernetes:services";

pub(super) const API_SERVICE: &str = "kubernetes";
pub(super) const BASTION: &str = "bastion";
pub(super) const BOOTSTRAP: &str = "bootstrap";
pub(super) const CLOUD_CONTROLLER: &str = "cloudController";
pub(super) const CLUSTER_DNS: &str = "clusterDns";
pub(super) const SHARED: &str = "shared";
pub(super) const VIP: &str = "vip";
/// A host has an address in each family, so its name says when the IPv6 one is meant.
pub(super) const IPV6_VIP: &str = "vip6";

/// A kind of entry of which a cluster has several, each named `KIND/NAME`.
#[derive(Debug, Clone, Copy)]
pub(super) struct Kind(&'static str);

pub(super) const API: Kind = Kind("api/");
pub(super) const AUTOSCALE: Kind = Kind("autoscale/");
pub(super) const LOAD_BALANCER: Kind = Kind("loadBalancer/");
pub(super) const NODE: Kind = Kind("node/");
pub(super) const POOL: Kind = Kind("pool/");
pub(super) const REGION: Kind = Kind("region/");
pub(super) const ROUTER: Kind = Kind("router/");

/// The name of a pool's subnet in a region other than its first.
pub(super) fn regional_subnet(pool: &str, region: &str) -> String {
    POOL.entry(&format!("{pool}@{region}"))
}

pub(super) fn pool_of_subnet(subnet: &str) -> Option<&str> {
    POOL.name_in(subnet)
        .or(AUTOSCALE.name_in(subnet))?
        .split('@')
        .next()
}

/// The name of a pool's subnet in a segment.
pub(super) fn segment_subnet(pool: &str, segment: usize) -> String {
    if segment == 1 {
        POOL.entry(pool)
    } else {
        regional_subnet(pool, &segment.to_string())
    }
}

pub(super) fn segment_of_subnet(subnet: &str) -> usize {
    let number = ROUTER.name_in(subnet).or(subnet.split('@').nth(1));
    number.and_then(|it| it.parse().ok()).unwrap_or(1)
}

impl Kind {
    pub(super) fn entry(self, name: &str) -> String {
        [self.0, name].concat()
    }

    pub(super) fn name_in(self, entry: &str) -> Option<&str> {
        entry.strip_prefix(self.0)
    }
}
