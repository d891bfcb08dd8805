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

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use serde_json::{Value, json};

pub(super) use self::api::{Request, answer};
pub(super) use self::http::serve;
pub(super) use self::kubelets::{KUBELET_FAILURE, UNKNOWN_FLAG, crashes, static_pod};
pub(super) use self::nodes::{Kubelet, NODES, Taint, awaits_cloud_controller};
pub(super) use self::pods::has_work;
pub(crate) use self::pods::would_schedule;
pub(crate) use self::started::Started;
pub(super) use self::store::{
    Store, Stored, Tag, has_condition, name_of, secret_value, set_condition,
};
pub(super) use self::workloads::{coredns, daemon_set};
use super::cluster::Flavor;
use super::state::State;
use super::text::JsonExt;
use super::{guest, k3s, openshift};
use crate::table::{self, Revision};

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

/// What the controllers keep between turns, so that they need look only at what has changed.
#[derive(Debug, Default)]
struct Memory {
    /// When their last turn began.
    seen: Revision,
    /// What bears on every Node.
    conditions: Option<nodes::Conditions>,
    /// By name.
    hosts: BTreeMap<String, pods::Host>,
    /// By the uid of their DaemonSet.
    spreads: BTreeMap<String, workloads::Spread>,
}

/// What has changed since the controllers' last turn.
struct PendingChanges {
    since: Revision,
    /// The Nodes that came, went, or changed for the scheduler.
    hosts: BTreeSet<String>,
    /// Those, and the Nodes whose pods have changed.
    nodes: BTreeSet<String>,
}

/// Gives each controller one turn, if the cluster works.
pub(super) fn run_controllers(state: &mut State, cluster: &str) {
    let Some(flavor) = state.clusters.get(cluster).map(|cluster| cluster.flavor) else {
        return;
    };
    let server = state
        .servers()
        .find_map(|guest| Some((guest, guest.api().filter(|api| api.cluster == cluster)?)));
    let Some((guest, server)) = server.filter(|_| state.has_quorum(cluster)) else {
        return;
    };
    // Talos gives the controller manager only the authority that signs.
    let authority = match &guest.running.credentials {
        Some((roots, _)) if flavor != Flavor::Talos => roots.clone(),
        _ => server.tls.authority.certificate.clone(),
    };
    let since = std::mem::replace(&mut state.store(cluster).memory.seen, table::present());
    let changed = state.guests.changed_tags(since);
    nodes::register(state, cluster, since);

    // They change the objects while they look at the machines.
    let mut store = std::mem::take(state.store(cluster));
    let mut memory = std::mem::take(&mut store.memory);
    if store
        .get("ConfigMap", SYSTEM, "kube-root-ca.crt")
        .is_none_or(|it| it["data"]["ca.crt"] != authority)
    {
        store.put(published(&authority));
    }
    let hosts = nodes::update(state, cluster, &mut store, &mut memory, &changed, since);
    let mut nodes = hosts.clone();
    nodes.extend(
        store
            .table
            .changed_tags(since)
            .into_iter()
            .filter_map(|tag| match tag {
                Tag::On(node) => Some(node),
                _ => None,
            }),
    );
    let pending_changes = PendingChanges {
        since,
        hosts,
        nodes,
    };
    let has_egress =
        |host: &pods::Host| (host.machine.as_ref()).is_some_and(|id| state.has_egress(id));
    charts::run(&mut store, &memory.hosts, has_egress, flavor, since);
    workloads::run(&mut store, &mut memory, &pending_changes);
    pods::run(&mut store, &memory.hosts, &pending_changes);
    store.memory = memory;
    let is_news = store.table.revision().max(state.clusters.revision()) > since
        || changed.contains(&guest::Tag::Server);
    *state.store(cluster) = store;
    match flavor {
        Flavor::K3s if is_news => k3s::run_controllers(state, cluster, since),
        Flavor::OpenShift if is_news => openshift::watch_approvals(state, cluster),
        _ => {}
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
