//! Existing machines beside a provider's own.

use keelwright_lifecycle::Intent;
use keelwright_model::ProviderKind;
use keelwright_tests::{Shape, Trial};
use serde_json::{Value, json};

scenarios!(
    proxmox_k3s: Proxmox K3s,
    proxmox_talos: Proxmox Talos,
    hetzner_k3s: Hetzner K3s,
    hetzner_kubeadm: Hetzner Kubeadm,
    hetzner_talos: Hetzner Talos
    => [a_whole_life]
);

fn metal(shape: Shape) -> Value {
    let mut pool = json!({"name": "metal", "provider": "existing", "nodes": [{"name": "gpu", "addresses": ["192.168.10.200"]}]});
    if shape.0 == ProviderKind::Hetzner {
        pool["vswitch"] = json!(4711);
        pool["subnet"] = json!("10.0.200.0/24");
        pool["nodes"][0] =
            json!({"name": "gpu", "addresses": ["10.0.200.2"], "reachAt": "203.0.113.9"});
    }
    if shape.0 == ProviderKind::Hetzner && shape.1 == keelwright_model::DistributionKind::Talos {
        let routes = json!([{"network": "10.0.0.0/16", "gateway": "10.0.200.1"}]);
        let vlan =
            json!({"vlanId": 4000, "mtu": 1400, "addresses": ["10.0.200.2/24"], "routes": routes});
        let link = json!({"interface": "eth0", "dhcp": true, "vlans": [vlan]});
        pool["talos"] = json!({"patches": [{"machine": {"network": {"interfaces": [link]}}}]});
    }
    pool
}

async fn a_whole_life(shape: Shape) {
    let mut file = shape.cluster(1, 1);
    file["addons"] = json!({"cloudController": true, "cni": "cilium"});
    let mut trial = Trial::running(file).await;
    let machines =
        |all: Vec<String>| Vec::from_iter(all.into_iter().filter(|it| it.starts_with("machine")));
    let before = machines(trial.resources().await);

    trial.file["pools"]
        .as_array_mut()
        .unwrap()
        .push(metal(shape));
    trial.apply().await;
    trial.assert_healthy().await;
    assert_eq!(machines(trial.resources().await), before);
    let node = trial
        .kubernetes("GET", "/api/v1/nodes/gpu", &Value::Null)
        .unwrap();
    assert_eq!(node["spec"]["providerID"], "keelwright://gpu");
    assert_eq!(node["spec"]["taints"], Value::Null);

    trial.file["distribution"] = shape.distribution(34);
    trial.apply().await;
    let node = trial
        .kubernetes("GET", "/api/v1/nodes/gpu", &Value::Null)
        .unwrap();
    assert_eq!(
        node["status"]["nodeInfo"]["kubeletVersion"],
        shape.kubelet_version(34)
    );

    let mut other = trial.fork().await;
    other.file["pools"].as_array_mut().unwrap().pop();
    other.apply().await;
    other.assert_healthy().await;

    trial.succeed(Intent::destroy()).await;
    assert_eq!(trial.resources().await, [""; 0]);
    // A machine that was not reset would be refused as another cluster's.
    trial.apply().await;
    trial.assert_healthy().await;
}
