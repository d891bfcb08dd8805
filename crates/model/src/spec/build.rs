//! Writing a cluster in Rust. Constructors take what is required, and all else is a public field.

use super::{
    Azure, ClusterSpec, Distribution, Existing, FORMAT_VERSION, Hetzner, K3s, Kubeadm, OpenShift,
    PoolSpec, Provider, Proxmox, Role, Talos,
};
use crate::{Cidr, Version};

impl ClusterSpec {
    /// A cluster in the current format, with no pools yet.
    pub fn new(
        name: impl Into<String>,
        provider: impl Into<Provider>,
        distribution: impl Into<Distribution>,
    ) -> Self {
        Self {
            version: FORMAT_VERSION,
            name: name.into(),
            provider: Some(provider.into()),
            distribution: Some(distribution.into()),
            ..Self::default()
        }
    }

    /// Adds a pool.
    #[must_use]
    pub fn pool(mut self, pool: PoolSpec) -> Self {
        self.pools.push(pool);
        self
    }

    /// Adds a range to `access.allow`.
    #[must_use]
    pub fn allow(mut self, range: Cidr) -> Self {
        self.access.allow.0.push(range);
        self
    }
}

impl PoolSpec {
    /// A pool of so many control planes.
    pub fn control_planes(name: impl Into<String>, count: u32) -> Self {
        Self {
            role: Role::ControlPlane,
            ..Self::workers(name, count)
        }
    }

    /// A pool of so many workers.
    pub fn workers(name: impl Into<String>, count: u32) -> Self {
        Self {
            name: name.into(),
            count: Some(count),
            ..Self::default()
        }
    }

    /// Sets `machine.type`, on a cloud.
    #[must_use]
    pub fn machine_type(mut self, name: impl Into<String>) -> Self {
        self.machine.r#type = Some(name.into());
        self
    }
}

impl Hetzner {
    /// With this home location, such as `nbg1`.
    pub fn new(location: impl Into<String>) -> Self {
        Self {
            location: location.into(),
            ..Self::default()
        }
    }
}

impl Proxmox {
    /// With this API URL and home host.
    pub fn new(endpoint: impl Into<String>, location: impl Into<String>) -> Self {
        Self {
            endpoint: endpoint.into(),
            location: location.into(),
            ..Self::default()
        }
    }
}

impl Azure {
    /// In this subscription and home region.
    pub fn new(subscription: impl Into<String>, location: impl Into<String>) -> Self {
        Self {
            subscription: subscription.into(),
            location: location.into(),
            ..Self::default()
        }
    }
}

impl K3s {
    /// This release.
    pub fn new(version: Version) -> Self {
        Self {
            version,
            ..Self::default()
        }
    }
}

impl Kubeadm {
    /// This Kubernetes release.
    pub fn new(version: Version) -> Self {
        Self {
            version,
            ..Self::default()
        }
    }
}

impl Talos {
    /// These releases of Talos and of Kubernetes.
    pub fn new(version: Version, kubernetes: Version) -> Self {
        Self {
            version,
            kubernetes,
            ..Self::default()
        }
    }
}

macro_rules! choices {
    ($choice:ident: $($settings:ident),*) => {$(
        impl From<$settings> for $choice {
            fn from(settings: $settings) -> Self {
                Self::$settings(settings)
            }
        }
    )*};
}

choices!(Provider: Hetzner, Proxmox, Azure, Existing);
choices!(Distribution: K3s, Talos, Kubeadm, OpenShift);
