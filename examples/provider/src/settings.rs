//! The provider's block of the cluster file, and its record.

use keelwright_model::{
    BootDisk, DistributionKind, KeyPath, Layout, Links, OutsideSettings, Platform, Problem, Size,
};
use serde::{Deserialize, Serialize};

const SMALLEST_DISK_GIB: u64 = 10;

/// `provider: {rack: {disk: 32GiB}}`.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RackSettings {
    /// The size of every machine's disk.
    pub disk: Size,
}

impl OutsideSettings for RackSettings {
    const PLATFORM: &'static Platform = &Platform {
        name: "rack",
        title: "Rack",
        owns_machines: true,
        // It boots one image, which runs cloud-init.
        distributions: &[DistributionKind::K3s, DistributionKind::Kubeadm],
        keys: &[],
        machine_type: None,
        layout: Layout::Flat,
        links: Links::Static,
        mtu: None,
        needs_nat: false,
        nat_resolvers: &[],
        finds_bastion_by_name: false,
        balancers: None,
        balancers_serve_one_region: false,
        boot_disk: BootDisk {
            alone: "/dev/vda",
            among_volumes: None,
        },
        talos_platform: "nocloud",
        talos_image: None,
        drivers: None,
    };

    fn location(&self) -> &str {
        ""
    }

    fn check(&self, block: &KeyPath) -> Vec<Problem> {
        let is_too_small = self.disk.bytes() < SMALLEST_DISK_GIB << 30;
        Vec::from_iter(is_too_small.then(|| {
            Problem::error(
                block.key("disk"),
                format!("the image does not fit on {}", self.disk),
                format!("use at least {SMALLEST_DISK_GIB}GiB"),
            )
        }))
    }
}
