//! A Kubernetes API: a store for any object, and the controllers that a cluster's life meets.

mod api;
mod catalogue;
mod charts;
mod definitions;
mod eviction;
mod http;
mod kubelets;
mod nodes;
mod objects;
mod patch;
mod pods;
mod selector;
mod started;
mod store;
mod workloads;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::IpAddr;

use serde_json::{Value, json};

pub(super) use self::api::{Request, answer};
pub(super) use self::http::serve;
pub(super) use self::kubelets::{KUBELET_FAILURE, UNKNOWN_FLAG, crashes, static_pod};
pub(super) use self::nodes::{Kubelet, NODES, Taint, awaits_cloud_controller};
pub(super) use self::pods::has_work;
pub(crate) use self::pods::would_take;
pub(crate) use self::started::Started;
pub(super) use self::store::{Store, Stored, has_condition, name_of, secret_value, set_condition};
pub(super) use self::workloads::{coredns, daemon_set};
use super::cluster::Flavor;
use super::state::State;
use super::text::Loose;
use super::{k3s, openshift};

pub(super) const SYSTEM: &str = "kube-system";

/// What a new cluster holds.
pub(super) fn seed(store: &mut Store) {
    for name in ["default", SYSTEM, "kube-public", "kube-node-lease"] {
        store.create(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}));
    }
}

/// The ConfigMap from which pods learn the API's authority.
fn published(authority: &str) -> Value {
    let description = "Contains a CA bundle that can be used to verify the kube-apiserver";
    json!({
        "apiVersion": "v1", "kind": "ConfigMap", "data": {"ca.crt": authority},
        "metadata": {"name": "kube-root-ca.crt", "namespace": SYSTEM, "annotations": {"kubernetes.io/description": description}},
    })
}

/// Gives each controller one turn, if the cluster works and anything that they look at has changed.
pub(super) fn run_controllers(state: &mut State, cluster: &str) {
    let Some(flavor) = state.clusters.get(cluster).map(|cluster| cluster.flavor) else {
        return;
    };
    let server = state
        .guests
        .values()
        .find_map(|guest| Some((guest, guest.api().filter(|api| api.cluster == cluster)?)));
    let Some((guest, server)) = server.filter(|_| state.has_quorum(cluster)) else {
        return;
    };
    // Talos gives the controller manager only the authority that signs.
    let authority = match &guest.running.credentials {
        Some((roots, _)) if flavor != Flavor::Talos => roots.clone(),
        _ => server.tls.authority.certificate.clone(),
    };
    nodes::register(state, cluster);
    let reports = nodes::reports(state, cluster);
    let mut inputs = DefaultHasher::new();
    (&reports, &authority, state.live_members(cluster)).hash(&mut inputs);
    if !state.store(cluster).is_news(inputs.finish()) {
        return;
    }
    let store = state.store(cluster);
    if store
        .get("ConfigMap", SYSTEM, "kube-root-ca.crt")
        .is_none_or(|it| it["data"]["ca.crt"] != authority)
    {
        store.put(published(&authority));
    }
    nodes::update(store, &reports);
    let hosts = pods::hosts(store, &reports);
    charts::run(store, &hosts, flavor);
    workloads::run(store, &hosts);
    pods::run(store, &hosts);
    match flavor {
        Flavor::K3s => k3s::run_controllers(state, cluster),
        Flavor::OpenShift => openshift::watch_approvals(state, cluster),
        Flavor::Kubeadm | Flavor::Talos => {}
    }
}

impl State {
    pub(super) fn store(&mut self, cluster: &str) -> &mut Store {
        self.objects.entry(cluster.to_owned()).or_default()
    }
}

/// The names by which pods know the API. `services` holds ranges joined by commas.
pub(super) fn service_names(domain: &str, services: &str) -> Vec<String> {
    let ranges = services
        .split(',')
        .filter_map(|range| range.parse::<ipnet::IpNet>().ok());
    let addresses =
        ranges.filter_map(|range| range.hosts().find(|address| *address != range.network()));
    let names = ["kubernetes", "kubernetes.default", "kubernetes.default.svc"].map(str::to_owned);
    let full = format!("kubernetes.default.svc.{domain}");
    names
        .into_iter()
        .chain([full])
        .chain(addresses.map(|address| address.to_string()))
        .collect()
}

/// The virtual IPs that a pod announces, if it is kube-vip serving the control plane.
pub(super) fn announced_addresses(pod: &Value) -> Vec<IpAddr> {
    let containers = pod["spec"]["containers"].items().iter();
    let address = |container: &Value| {
        let variable = |name: &str| {
            container["env"]
                .items()
                .iter()
                .find(|variable| variable["name"] == name)
        };
        let serves = container["image"].text().contains("kube-vip")
            && variable("cp_enable")?["value"] == "true";
        variable("address").filter(|_| serves)?["value"]
            .text()
            .parse()
            .ok()
    };
    containers.filter_map(address).collect()
}
