//! The clusters that are rehearsed.

use std::fmt;
use std::net::Ipv4Addr;
use std::ops::Range;

use serde_json::{Value, json};

use crate::fleet::Distribution;

pub(crate) const CONTROL_PLANES: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Provider {
    Hetzner,
    Proxmox,
    Azure,
    Existing,
}

impl Provider {
    pub(crate) const CLOUDS: [Self; 3] = [Self::Hetzner, Self::Proxmox, Self::Azure];
}

/// A provider's defaults, three control planes and one pool of workers.
#[derive(Clone, Copy)]
pub(crate) struct Case {
    pub(crate) provider: Provider,
    pub(crate) distribution: Distribution,
    pub(crate) nodes: u32,
}

impl Case {
    pub(crate) fn k3s(provider: Provider, nodes: u32) -> Self {
        Self {
            provider,
            distribution: Distribution::K3s,
            nodes,
        }
    }

    pub(crate) fn file(self) -> Value {
        let access = json!({"allow": ["203.0.113.0/24"]});
        let (mut cluster, mut machine) = match self.provider {
            Provider::Hetzner => (
                json!({"provider": {"hetzner": {"location": "nbg1"}}, "access": access}),
                json!({"type": "cx23"}),
            ),
            Provider::Proxmox => (
                json!({
                    "provider": {"proxmox": {"endpoint": "https://pve1.example.com:8006", "location": "pve1", "storage": "local-lvm", "imageStorage": "local"}},
                    "network": {"cidr": "192.168.0.0/20", "gateway": "192.168.0.1", "bridge": "vmbr0", "nameservers": ["192.168.0.1"]},
                    "api": {"vip": "auto"},
                }),
                json!({"cores": 2, "memory": "2GiB", "disk": "16GiB"}),
            ),
            Provider::Azure => (
                json!({
                    "provider": {"azure": {"subscription": "00000000-0000-0000-0000-000000000000", "location": "westus2"}},
                    "access": access,
                }),
                json!({"type": "Standard_D2s_v5"}),
            ),
            Provider::Existing => (
                json!({"provider": {"existing": {}}, "network": {"cidr": "192.168.0.0/20"}, "api": {"vip": "192.168.0.2"}}),
                Value::Null,
            ),
        };
        // Beyond what the default range of pods, an availability set and a load balancer's ports hold.
        if self.nodes >= 100 {
            cluster["network"]["pods"] = json!("10.64.0.0/11");
            if self.provider == Provider::Azure {
                cluster["provider"]["azure"]["outbound"] = json!("natGateway");
                machine["zones"] = json!([1, 2, 3]);
            }
        }
        let pool = |name: &str, role: &str, numbers: Range<u32>| {
            if self.provider != Provider::Existing {
                return json!({"name": name, "role": role, "count": numbers.len(), "machine": machine});
            }
            let address =
                |number| Ipv4Addr::from_bits(Ipv4Addr::new(192, 168, 1, 1).to_bits() + number);
            let nodes =
                numbers.map(|it| json!({"name": format!("{name}-{it}"), "addresses": address(it)}));
            json!({"name": name, "role": role, "nodes": Value::from_iter(nodes)})
        };
        cluster["version"] = json!(1);
        cluster["name"] = json!("bench");
        cluster["distribution"] = self.distribution.settings();
        cluster["pools"] = json!([
            pool("control", "controlPlane", 0..CONTROL_PLANES),
            pool("work", "worker", CONTROL_PLANES..self.nodes),
        ]);
        cluster
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} {} nodes, simulated ",
            self.nodes,
            self.distribution.name()
        )?;
        match self.provider {
            Provider::Existing => f.write_str("existing machines"),
            cloud => write!(f, "{cloud:?}"),
        }
    }
}
