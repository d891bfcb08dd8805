//! Small cluster files for any provider and distribution.

use keelwright_model::{DistributionKind, ProviderKind};
use serde_json::{Value, json};

/// A provider and a distribution.
#[derive(Debug, Clone, Copy)]
pub struct Shape(pub ProviderKind, pub DistributionKind);

impl Shape {
    /// A cluster named `demo`, with the pools `control` and `work`.
    pub fn cluster(self, control_planes: usize, workers: usize) -> Value {
        let allow = json!({"allow": ["203.0.113.0/24"]});
        let mut cluster = match self.0 {
            ProviderKind::Hetzner => {
                json!({"provider": {"hetzner": {"location": "nbg1"}}, "access": allow})
            }
            ProviderKind::Azure => json!({
                "provider": {"azure": {"subscription": "00000000-0000-0000-0000-000000000000", "location": "westus2"}},
                "access": allow,
            }),
            ProviderKind::Proxmox => json!({
                "provider": {"proxmox": {"endpoint": "https://pve1.example.com:8006", "location": "pve1", "storage": "local-lvm", "imageStorage": "local"}},
                "network": {"cidr": "192.168.10.0/24", "gateway": "192.168.10.1", "bridge": "vmbr0", "nameservers": ["192.168.10.1"]},
                "api": {"vip": "auto"},
            }),
            _ => json!({
                "provider": {"existing": {}},
                "network": {"cidr": "192.168.10.0/24", "gateway": "192.168.10.1"},
                "api": {"vip": "192.168.10.5"},
            }),
        };
        cluster["version"] = json!(1);
        cluster["name"] = json!("demo");
        cluster["distribution"] = self.distribution(33);
        cluster["pools"] = json!([{"name": "control", "role": "controlPlane"}, {"name": "work"}]);
        if self.0 == ProviderKind::Hetzner && self.1 == DistributionKind::Kubeadm {
            cluster["pools"][0]["loadBalancer"] = json!({"type": "lb11"});
        }
        for (pool, count) in [control_planes, workers].into_iter().enumerate() {
            self.resize(&mut cluster, pool, count);
            if self.0 != ProviderKind::Existing {
                cluster["pools"][pool]["machine"] = self.machine(false);
            }
        }
        cluster
    }

    /// Gives the pool at this position so many nodes, named `demo-POOL-01` and so on.
    pub fn resize(self, cluster: &mut Value, position: usize, count: usize) {
        let pool = &mut cluster["pools"][position];
        if self.0 != ProviderKind::Existing {
            pool["count"] = json!(count);
            return;
        }
        let name = pool["name"].as_str().unwrap();
        let node = |number| json!({"name": format!("demo-{name}-{number:02}"), "addresses": [format!("192.168.10.{}", 10 * (position + 1) + number)]});
        pool["nodes"] = (1..=count).map(node).collect();
        // Talos must be told which port holds the VIP.
        if self.1 == DistributionKind::Talos && pool["role"] == "controlPlane" {
            for node in pool["nodes"].as_array_mut().unwrap() {
                node["interface"] = json!("eth0");
            }
        }
    }

    /// A small machine, or a larger one.
    pub fn machine(self, large: bool) -> Value {
        match (self.0, large) {
            (ProviderKind::Hetzner, false) => json!({"type": "cx23"}),
            (ProviderKind::Hetzner, true) => json!({"type": "cx33"}),
            (ProviderKind::Azure, false) => json!({"type": "Standard_D2s_v5"}),
            (ProviderKind::Azure, true) => json!({"type": "Standard_D4s_v5"}),
            (_, large) => {
                json!({"cores": if large { 4 } else { 2 }, "memory": "4GiB", "disk": "32GiB"})
            }
        }
    }

    /// The distribution at Kubernetes 1.`minor`.
    pub fn distribution(self, minor: u32) -> Value {
        let version = self.kubelet_version(minor);
        match self.1 {
            DistributionKind::K3s => json!({"k3s": {"version": version}}),
            DistributionKind::Kubeadm => json!({"kubeadm": {"version": version}}),
            _ => json!({"talos": {"version": "v1.12.6", "kubernetes": version}}),
        }
    }

    /// What its kubelets report at Kubernetes 1.`minor`.
    pub fn kubelet_version(self, minor: u32) -> String {
        match self.1 {
            // Late enough for the next minor's etcd, and too early to begin encrypting Secrets.
            DistributionKind::K3s if minor == 33 => "v1.33.9+k3s1".to_owned(),
            DistributionKind::K3s => format!("v1.{minor}.3+k3s1"),
            _ => format!("v1.{minor}.3"),
        }
    }
}
