//! The versions of charts and images.

/// A chart or an image, in the version that a new cluster gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Pin {
    /// Its name, which for a chart is its release's too.
    pub name: &'static str,
    /// Its version.
    pub version: &'static str,
}

impl Pin {
    /// kube-vip's image.
    pub const KUBE_VIP: Self = Self::new("kube-vip", "v1.2.3");
    /// The image whose `etcdctl` takes scheduled backups.
    pub const ETCD: Self = Self::new("etcd", "3.6.5-0");
    /// The image that uploads them.
    pub const RCLONE: Self = Self::new("docker.io/rclone/rclone", "1.73.3");
    /// flannel, where the distribution does not bring it.
    pub const FLANNEL: Self = Self::new("flannel", "v0.28.9");
    /// Cilium.
    pub const CILIUM: Self = Self::new("cilium", "1.20.0");
    /// Hetzner's cloud controller.
    pub const HETZNER_CONTROLLER: Self = Self::new("hcloud-cloud-controller-manager", "1.35.0");
    /// Hetzner's CSI driver.
    pub const HETZNER_STORAGE: Self = Self::new("hcloud-csi", "2.22.1");
    /// The Proxmox cloud controller.
    pub const PROXMOX_CONTROLLER: Self = Self::new("proxmox-cloud-controller-manager", "0.2.28");
    /// The Proxmox CSI driver.
    pub const PROXMOX_STORAGE: Self = Self::new("proxmox-csi-plugin", "0.5.9");
    /// Azure's cloud controller.
    pub const AZURE_CONTROLLER: Self = Self::new("cloud-provider-azure", "1.36.0");
    /// Azure's disk driver.
    pub const AZURE_STORAGE: Self = Self::new("azuredisk-csi-driver", "1.34.5");

    /// The cluster autoscaler's chart.
    pub const AUTOSCALER: Self = Self::new("cluster-autoscaler", "9.59.0");

    const fn new(name: &'static str, version: &'static str) -> Self {
        Self { name, version }
    }
}

/// The Helm for a minor release of Kubernetes. Each is made for a few of them.
pub fn helm(kubernetes: u32) -> &'static str {
    match kubernetes {
        ..=34 => "3.19.0",
        _ => "4.2.0",
    }
}

/// The tag of Azure's cloud controller for a minor release of Kubernetes, which it must match.
/// It is for a chart that is older than that release, and so has no tag of its own for it.
pub fn azure_controller_tag(kubernetes: u32) -> &'static str {
    match kubernetes {
        ..=32 => "v1.32.17",
        33 => "v1.33.12",
        34 => "v1.34.9",
        35 => "v1.35.4",
        36 => "v1.36.0",
        _ => "v1.37.0",
    }
}

/// The first Kubernetes that serves all that the oldest autoscaler of [`autoscaler_tag`] watches.
pub const OLDEST_AUTOSCALED_MINOR: u32 = 34;

/// The first Talos that can keep pods from the metadata service, with a `RoutingRuleConfig`.
pub const OLDEST_AUTOSCALED_TALOS_MINOR: u32 = 13;

/// The autoscaler's image for a minor release of Kubernetes, which it should match. Before 1.35
/// it cannot keep Hetzner servers to a subnet.
pub fn autoscaler_tag(kubernetes: u32) -> &'static str {
    match kubernetes {
        ..=35 => "v1.35.2",
        _ => "v1.36.1",
    }
}
