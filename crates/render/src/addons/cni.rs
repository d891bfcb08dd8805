//! Network plugins.

use ipnet::IpNet;
use keelwright_model::{Cluster, Cni, DistributionKind, Links, Problem};
use serde_json::{Value, json};

use super::helm::Release;
use super::{Pin, placement};
use crate::Inputs;
use crate::settings::ipv6_pods_on_ipv4_nodes;

pub(super) const FLANNEL_NAMESPACE: &str = "kube-flannel";

/// Talos's own flannel stops where the chart's does. k3s and kubeadm say so in their own checks.
pub(super) fn check(cluster: &Cluster) -> Option<Problem> {
    let applies =
        cluster.distribution_kind() == DistributionKind::Talos && cluster.cni() == Cni::Flannel;
    ipv6_pods_on_ipv4_nodes(cluster).filter(|_| applies)
}

pub(super) fn flannel(inputs: Inputs<'_>) -> Release {
    let plan = &inputs.lock.addresses;
    let mut arguments = vec!["--ip-masq".to_owned(), "--kube-subnet-mgr".to_owned()];
    // flannel's own choice is the link with the default route, which may be the public one.
    // A machine with one link has no other.
    let on_the_network = plan
        .gateways()
        .first()
        .copied()
        .or(plan.cidrs().first().map(IpNet::network));
    if let Some(address) =
        on_the_network.filter(|_| inputs.cluster.platform().links != Links::Single)
    {
        arguments.push(format!("--iface-can-reach={address}"));
    }
    let [ipv4, ipv6] =
        pod_ranges(inputs).map(|range| range.map(|range| range.to_string()).unwrap_or_default());
    let values = json!({"podCidr": ipv4, "podCidrv6": ipv6, "flannel": {"args": arguments}});
    Release {
        namespace: FLANNEL_NAMESPACE.to_owned(),
        namespace_labels: [(
            "pod-security.kubernetes.io/enforce".into(),
            "privileged".into(),
        )]
        .into(),
        ..network_plugin(
            inputs,
            Pin::FLANNEL,
            "https://flannel-io.github.io/flannel",
            values,
        )
    }
}

pub(super) fn cilium(inputs: Inputs<'_>) -> Release {
    let [ipv4, ipv6] = pod_ranges(inputs);
    let mut values = json!({
        "ipam": {"mode": "kubernetes"},
        "ipv4": {"enabled": ipv4.is_some()},
        "ipv6": {"enabled": ipv6.is_some()},
        // The agents and the operator read their settings only when they start.
        "rollOutCiliumPods": true,
        "operator": {
            "rollOutPods": true,
            "replicas": 1,
            // It has to start while nodes still wait for it and for the cloud controller.
            "tolerations": placement::tolerate_start_up(inputs.cluster),
        },
    });
    if ipv4.is_none() {
        values["underlayProtocol"] = json!("ipv6");
    }
    // By itself it may go by a link that its tunnels do not cross.
    if let Some(mtu) = inputs.cluster.mtu() {
        values["MTU"] = json!(mtu);
    }
    // Cilium serves a pod's `hostPort` only in kube-proxy's place, or through the portmap plugin.
    let own = match inputs.cluster.distribution_kind() {
        DistributionKind::Talos => cilium_on_talos(),
        DistributionKind::K3s => cilium_on_k3s(inputs.cluster),
        // The kubelet's package brings that plugin.
        DistributionKind::Kubeadm | DistributionKind::OpenShift => {
            json!({"cni": {"chainingMode": "portmap"}})
        }
    };
    json_patch::merge(&mut values, &own);
    network_plugin(inputs, Pin::CILIUM, "https://helm.cilium.io", values)
}

/// k3s has no portmap where Cilium looks for it. Its kube-proxy stays, as the agents' way to the
/// API, and holds the ports on which load balancers check a Service's health.
fn cilium_on_k3s(cluster: &Cluster) -> Value {
    let drops_kube_proxy = cluster.control_planes().any(|node| {
        let stated = node.k3s.options.get("disable-kube-proxy");
        stated.is_some_and(|it| it == true || it == "true")
    });
    json!({"kubeProxyReplacement": true, "nodePort": {"enableHealthCheck": drops_kube_proxy}})
}

/// Talos runs no kube-proxy beside Cilium, mounts the cgroups itself, and lets no pod load modules.
fn cilium_on_talos() -> Value {
    json!({
        "kubeProxyReplacement": true,
        "k8sServiceHost": "localhost",
        "k8sServicePort": DistributionKind::Talos.conventions().local_api_port,
        "cgroup": {"autoMount": {"enabled": false}, "hostRoot": "/sys/fs/cgroup"},
        "securityContext": {"capabilities": {
            "ciliumAgent": [
                "CHOWN", "KILL", "NET_ADMIN", "NET_RAW", "IPC_LOCK", "SYS_ADMIN", "SYS_RESOURCE",
                "DAC_OVERRIDE", "FOWNER", "SETGID", "SETUID",
            ],
            "cleanCiliumState": ["NET_ADMIN", "SYS_ADMIN", "SYS_RESOURCE"],
        }},
    })
}

fn network_plugin(inputs: Inputs<'_>, pin: Pin, repository: &str, values: Value) -> Release {
    Release {
        bootstrap: true,
        irreplaceable: true,
        ..Release::built_in(pin, inputs.lock, repository, values)
    }
}

/// The pods' IPv4 and IPv6 range.
fn pod_ranges(inputs: Inputs<'_>) -> [Option<IpNet>; 2] {
    let pods = inputs.lock.addresses.pods();
    [true, false].map(|ipv4| {
        pods.iter()
            .copied()
            .find(|range| range.addr().is_ipv4() == ipv4)
    })
}
