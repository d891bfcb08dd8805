//! What only a running kubelet writes or serves: its lease, and its static pods' mirrors and logs.

use serde_json::{Value, json};

use super::api::Reply;
use super::nodes::kubelet_in;
use super::{SYSTEM, name_of};
use crate::machines::guest::Tag;
use crate::machines::state::State;
use crate::machines::text::JsonExt;

/// No component has this flag, so one that is given it exits.
pub(in crate::machines) const UNKNOWN_FLAG: &str = "fail-in-the-sandbox";
pub(in crate::machines) const KUBELET_FAILURE: &str =
    "failed to parse kubelet flag: unknown flag: --fail-in-the-sandbox";
/// The annotation in which a stored pod keeps its log.
pub(super) const LOG: &str = "sandbox.keelwright.dev/log";

pub(in crate::machines) fn static_pod(
    name: &str,
    image: &str,
    flags: impl IntoIterator<Item = String>,
) -> Value {
    let command = Vec::from_iter([name.to_owned()].into_iter().chain(flags));
    json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "namespace": SYSTEM},
        "spec": {"containers": [{"name": name, "image": image, "command": command}]},
    })
}

/// Whether its program exits as it starts.
pub(in crate::machines) fn crashes(pod: &Value) -> bool {
    let command = pod["spec"]["containers"][0]["command"].strings();
    command.iter().any(|word| word.contains(UNKNOWN_FLAG))
}

/// Answers a read of a lease, a mirror pod or a pod's log, if it is one.
pub(super) fn read(state: &State, cluster: &str, path: &[&str]) -> Option<Reply> {
    let kubelets = state.guests.values();
    let mut kubelets = kubelets.filter_map(|guest| Some((guest, kubelet_in(guest, cluster)?)));
    match path {
        [
            "apis",
            "coordination.k8s.io",
            "v1",
            "namespaces",
            "kube-node-lease",
            "leases",
            name,
        ] => {
            let mut guests = state.guests.tagged(&Tag::Kubelet((*name).to_owned()));
            let kubelet = guests.find_map(|guest| kubelet_in(guest, cluster))?;
            let renewed = kubelet.exited.unwrap_or(state.now);
            let renewed =
                time::OffsetDateTime::UNIX_EPOCH + std::time::Duration::from_millis(renewed);
            let renewed = renewed
                .format(&time::format_description::well_known::Rfc3339)
                .ok()?;
            Some(Reply::ok(json!({
                "apiVersion": "coordination.k8s.io/v1", "kind": "Lease",
                "metadata": {"name": name, "namespace": "kube-node-lease"}, "spec": {"renewTime": renewed},
            })))
        }
        ["api", "v1", "namespaces", namespace, "pods", name, "log"]
            if let Some(pod) = state.objects.get(cluster)?.get("Pod", namespace, name) =>
        {
            Some(Reply::ok(pod["metadata"]["annotations"][LOG].text()))
        }
        ["api", "v1", "namespaces", SYSTEM, "pods", name, part @ ..] => {
            let pod = kubelets.find_map(|(guest, kubelet)| {
                let own = name.strip_suffix(&kubelet.name)?.strip_suffix('-')?;
                guest.running.pods.iter().find(|pod| name_of(pod) == own)
            })?;
            if part == ["log"] {
                let log = crashes(pod).then(|| format!("Error: unknown flag: --{UNKNOWN_FLAG}\n"));
                return Some(Reply::ok(log.unwrap_or_default()));
            }
            let (mut mirror, ready) = (pod.clone(), if crashes(pod) { "False" } else { "True" });
            mirror.set(&["metadata", "name"], *name);
            mirror.set(
                &["status", "conditions"],
                json!([{"type": "Ready", "status": ready}]),
            );
            Some(Reply::ok(mirror))
        }
        _ => None,
    }
}
