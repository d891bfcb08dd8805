//! The versions that a new cluster gets. The lock keeps a running cluster on the ones it has.

use keelwright_netplan::Lock;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Pin {
    pub(super) name: &'static str,
    default: &'static str,
}

impl Pin {
    pub(super) const HELM: Self = Self::new("helm", "3.19.0");
    pub(crate) const KUBE_VIP: Self = Self::new("kube-vip", "v1.2.3");
    pub(super) const FLANNEL: Self = Self::new("flannel", "v0.28.9");
    pub(super) const CILIUM: Self = Self::new("cilium", "1.19.6");
    pub(super) const HETZNER_CONTROLLER: Self =
        Self::new("hcloud-cloud-controller-manager", "1.35.0");
    pub(super) const HETZNER_STORAGE: Self = Self::new("hcloud-csi", "2.22.1");
    pub(super) const PROXMOX_CONTROLLER: Self =
        Self::new("proxmox-cloud-controller-manager", "0.2.28");
    pub(super) const PROXMOX_STORAGE: Self = Self::new("proxmox-csi-plugin", "0.5.9");
    pub(super) const AZURE_CONTROLLER: Self = Self::new("cloud-provider-azure", "1.36.0");
    pub(super) const AZURE_STORAGE: Self = Self::new("azuredisk-csi-driver", "1.34.5");

    const fn new(name: &'static str, default: &'static str) -> Self {
        Self { name, default }
    }

    pub(crate) fn version(self, lock: &Lock) -> &str {
        lock.resolved
            .get(&self.key())
            .map_or(self.default, String::as_str)
    }

    /// A version that the user chose is recorded too, so that dropping the choice downgrades nothing.
    pub(super) fn record(self, lock: &mut Lock, chosen: Option<&str>) {
        let version = chosen.unwrap_or_else(|| self.version(lock)).to_owned();
        lock.resolved.insert(self.key(), version);
    }

    fn key(self) -> String {
        format!("addon.{}", self.name)
    }
}
