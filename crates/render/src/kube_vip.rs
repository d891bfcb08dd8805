//! kube-vip as a static pod, which holds the API's virtual address on a flat network.

use keelwright_model::releases::addons::Pin;
use keelwright_model::{API_PORT, Node};
use serde_json::{Value, json};

use crate::addons::pins;
use crate::{Inputs, NodeFile, Result, yaml};

/// The manifest for a control plane of a cluster that has a virtual address.
pub(crate) fn manifest(
    inputs: Inputs<'_>,
    node: &Node,
    path: &str,
    kubeconfig: &str,
) -> Result<Option<NodeFile>> {
    let Some(address) = inputs
        .lock
        .addresses
        .vip()
        .filter(|_| node.is_control_plane())
    else {
        return Ok(None);
    };
    let (address_text, port) = (address.to_string(), API_PORT.to_string());
    let settings = [
        ("address", address_text.as_str()),
        ("port", &port),
        ("vip_subnet", if address.is_ipv4() { "32" } else { "128" }),
        ("vip_nodename", &node.name),
        ("vip_arp", "true"),
        ("vip_leaderelection", "true"),
        ("cp_enable", "true"),
        ("cp_namespace", "kube-system"),
    ];
    // Without an interface, kube-vip takes the one that has the default route.
    let interface = node
        .interface
        .as_deref()
        .map(|name| ("vip_interface", name));
    let env: Vec<Value> = settings
        .into_iter()
        .chain(interface)
        .map(|(name, value)| json!({"name": name, "value": value}))
        .collect();
    let pod = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "kube-vip", "namespace": "kube-system"},
        "spec": {
            "hostNetwork": true,
            "priorityClassName": "system-node-critical",
            "hostAliases": [{"ip": "127.0.0.1", "hostnames": ["kubernetes"]}],
            "containers": [{
                "name": "kube-vip",
                "image": format!("ghcr.io/kube-vip/kube-vip:{}", pins::version(Pin::KUBE_VIP, inputs.lock)),
                "args": ["manager"],
                "env": env,
                "securityContext": {"capabilities": {"add": ["NET_ADMIN", "NET_RAW"]}},
                "volumeMounts": [{"name": "kubeconfig", "mountPath": "/etc/kubernetes/admin.conf", "readOnly": true}],
            }],
            "volumes": [{"name": "kubeconfig", "hostPath": {"path": kubeconfig, "type": "File"}}],
        },
    });
    Ok(Some(NodeFile::public(path, yaml::document(&pod)?)))
}
