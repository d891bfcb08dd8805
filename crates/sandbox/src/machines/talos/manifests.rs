//! The Kubernetes objects that a control plane creates if they are missing.

use serde_json::Value;

use crate::machines::kube::{SYSTEM, coredns, daemon_set};
use crate::machines::text::{Loose, yaml_documents};

const FLANNEL: &str = "ghcr.io/siderolabs/flannel:v0.27.4";
const COREDNS: &str = "registry.k8s.io/coredns/coredns:v1.13.2";

/// Groups of objects, each under the id that Talos gives it.
pub(super) fn of(cluster: &Value) -> Result<Vec<(String, Vec<Value>)>, String> {
    let mut groups = Vec::new();
    let mut add = |id: &str, object| groups.push((id.to_owned(), vec![object]));
    let cni = &cluster["network"]["cni"];
    match cni["name"].as_str().unwrap_or("flannel") {
        "flannel" => add("05-flannel", daemon_set(SYSTEM, "kube-flannel", FLANNEL)),
        // Nothing is downloaded: the manifests are taken to hold a working network plugin.
        "custom" if !cni["urls"].items().is_empty() => {
            add("05-custom", daemon_set(SYSTEM, "custom-cni", "custom-cni"))
        }
        _ => {}
    }
    if cluster["proxy"]["disabled"] != true {
        add(
            "10-kube-proxy",
            daemon_set(SYSTEM, "kube-proxy", cluster["proxy"]["image"].text()),
        );
    }
    if cluster["coreDNS"]["disabled"] != true {
        add(
            "11-core-dns",
            coredns(cluster["coreDNS"]["image"].as_str().unwrap_or(COREDNS)),
        );
    }
    for inline in cluster["inlineManifests"].items() {
        groups.push((
            format!("99-{}", inline["name"].text()),
            yaml_documents(inline["contents"].text())?,
        ));
    }
    Ok(groups)
}
