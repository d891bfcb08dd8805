//! The Kubernetes objects that a control plane creates if they are missing.

use serde_json::Value;

use crate::machines::kube::static_pod;
use crate::machines::kube::{SYSTEM, coredns, daemon_set};
use crate::machines::text::short_digest;
use crate::machines::text::{JsonExt, yaml_documents};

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
        let (proxy, image) = (&cluster["proxy"], cluster["proxy"]["image"].text());
        let mode = proxy["mode"]
            .as_str()
            .map(|mode| format!("--proxy-mode={mode}"));
        let pod = static_pod("kube-proxy", image, mode.into_iter().chain(flags(proxy)));
        let mut set = daemon_set(SYSTEM, "kube-proxy", image);
        set.set(
            &["spec", "template", "spec", "containers"],
            pod["spec"]["containers"].clone(),
        );
        add("10-kube-proxy", set);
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

/// The static pods, each marked with the version of its part of the configuration.
pub(super) fn static_pods(cluster: &Value) -> Vec<Value> {
    let components = [
        ("kube-apiserver", "apiServer"),
        ("kube-controller-manager", "controllerManager"),
        ("kube-scheduler", "scheduler"),
    ];
    let pod = |(name, section): (&str, &str)| {
        let section = &cluster[section];
        let mut pod = static_pod(name, section["image"].text(), flags(section));
        let version = short_digest(section.to_string());
        pod.set(
            &["metadata", "annotations", "talos.dev/config-version"],
            version,
        );
        pod
    };
    components.map(pod).into()
}

fn flags(component: &Value) -> impl Iterator<Item = String> {
    let arguments = component["extraArgs"].entries();
    arguments.map(|(name, value)| format!("--{name}={}", value.strings().join(",")))
}
