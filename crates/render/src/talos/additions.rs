//! What the cluster file adds to Talos's stock configuration, apart from links and disks.

use std::collections::BTreeMap;

use keelwright_model::{Cluster, Cni, Links, Node, Role, Talos};
use keelwright_netplan::Lock;
use serde_json::{Value, json};

use super::document::{Document, non_empty, without_nulls};
use super::groups::{self, GPU};
use super::network;
use crate::endpoints::api_url;
use crate::settings::has_path;
use crate::{Endpoints, Result, yaml};

/// The URL by which nodes know the cluster. In Azure's private zone, one name has every region.
pub(super) fn endpoint(cluster: &Cluster, endpoints: &Endpoints) -> String {
    match &cluster.dns().private_zone {
        Some(zone) => api_url(format!("controlplane.{}", zone.name)),
        None => api_url(endpoints.nodes),
    }
}

/// `cluster.network.cni`, unless Talos's default will do.
pub(super) fn cni(cluster: &Cluster, lock: &Lock, talos: &Talos) -> Option<Value> {
    if !talos.cni_manifests.is_empty() {
        return Some(json!({"name": "custom", "urls": talos.cni_manifests}));
    }
    if cluster.cni() != Cni::Flannel {
        return Some(json!({"name": "none"}));
    }
    // flannel would take the link with the default route, which is the firewalled public one.
    let gateway = lock
        .addresses
        .gateways()
        .first()
        .filter(|_| cluster.platform().links == Links::PublicAndPrivate)?;
    Some(
        json!({"name": "flannel", "flannel": {"extraArgs": [format!("--iface-can-reach={gateway}")]}}),
    )
}

/// The settings that all nodes of a role share.
pub(super) fn of_role(cluster: &Cluster, role: Role) -> Result<Value> {
    let external_cloud = cluster.cloud_controller().then(|| json!({"enabled": true}));
    let mut section = json!({"externalCloudProvider": external_cloud});
    if role == Role::ControlPlane {
        let runtime_class = json!({"name": "nvidia-runtime-class", "contents": yaml::document(&groups::gpu_runtime_class())?});
        let has_gpu = cluster.distinct_nodes().any(|node| node.has_tag(GPU));
        section["inlineManifests"] = json!(has_gpu.then_some([runtime_class]));
        section["proxy"] = json!((cluster.cni() == Cni::Cilium).then(|| json!({"disabled": true})));
        let oidc = crate::oidc::arguments(cluster);
        section["apiServer"] = json!((!oidc.is_empty()).then(|| json!({"extraArgs": oidc})));
        section["allowSchedulingOnControlPlanes"] =
            json!(cluster.control_planes_take_workloads().then_some(true));
    }
    Ok(without_nulls(json!({"cluster": section})))
}

/// The settings of one node.
pub(super) fn of_node(cluster: &Cluster, lock: &Lock, node: &Node) -> Value {
    // An existing machine with one network needs no help, and may have been given its own filter.
    let is_plain = cluster.platform().links == Links::AsFound && node.networks.is_empty();
    let filter = (!is_plain).then(|| network::address_filter(lock, node));
    let etcd_filter = filter.as_ref().filter(|_| node.is_control_plane());
    let taint = |taint: &keelwright_model::Taint| {
        let value = Some(&taint.value).filter(|value| !value.is_empty());
        without_nulls(json!({"key": taint.key, "value": value, "effect": taint.effect.as_str()}))
    };
    // A worker may taint its Node only as it registers.
    let taints = non_empty(node.taints.iter().map(taint).collect());
    let has_gpu = node.has_tag(GPU);
    let mut labels = own_labels(node);
    // Talos keeps a node's labels as its configuration has them, so that is where this is decided.
    if is_beyond_load_balancers(cluster, lock, node) {
        labels.entry(super::stock::NO_LOAD_BALANCERS).or_default();
    }
    let own_id = crate::settings::cloud_argument(cluster, lock, node)
        .filter(|_| lock.is_beyond_cloud_controller(&node.name));
    let etcd = etcd_filter.map(|filter| json!({"etcd": {"advertisedSubnets": filter}}));
    let section = etcd.or(own_id
        .as_ref()
        .map(|_| json!({"externalCloudProvider": {"enabled": false}})));
    without_nulls(json!({
        "machine": {
            "kubelet": {
                "extraArgs": own_id.map(|(name, value)| json!({name: value})),
                "nodeIP": filter.as_ref().map(|filter| json!({"validSubnets": filter})),
                "clusterDNS": non_empty(cluster.network().cluster_dns.to_vec()),
                "extraConfig": taints.map(|taints| json!({"registerWithTaints": taints})),
            },
            "nodeLabels": Some(labels).filter(|labels| !labels.is_empty()),
            "kernel": has_gpu.then(|| json!({"modules": groups::GPU_MODULES.map(|name| json!({"name": name}))})),
            "sysctls": has_gpu.then(|| json!({"net.core.bpf_jit_harden": "1"})),
        },
        "cluster": section,
    }))
}

/// Whether the node is in a region that the cloud controller's load balancers do not serve.
fn is_beyond_load_balancers(cluster: &Cluster, lock: &Lock, node: &Node) -> bool {
    let is_away = lock.location_of(node) != cluster.provider().location();
    is_away && cluster.platform().balancers_serve_one_region && cluster.cloud_controller()
}

/// The labels that the node may put on itself. One refused label would keep all the others off.
fn own_labels(node: &Node) -> BTreeMap<&str, &str> {
    node.labels
        .iter()
        .filter(|(key, _)| node.is_control_plane() || Node::may_label_itself(key))
        .map(|(key, value)| (key.as_str(), value.as_str()))
        .collect()
}

/// The registry mirrors, as a part of the main document.
pub(super) fn mirrors(cluster: &Cluster) -> Option<Value> {
    let mirrors = cluster.registry_mirrors().iter();
    let mirror = |urls: &[String]| {
        // This form has one switch for all endpoints, so the others get the path that it takes away.
        let is_overridden = urls.iter().any(|url| has_path(url));
        let whole = |url: &String| match is_overridden && !has_path(url) {
            true => format!("{}/v2", url.trim_end_matches('/')),
            false => url.clone(),
        };
        let endpoints = Vec::from_iter(urls.iter().map(whole));
        without_nulls(
            json!({"endpoints": endpoints, "overridePath": is_overridden.then_some(true)}),
        )
    };
    let mirrors: BTreeMap<_, _> = mirrors.map(|(name, urls)| (name, mirror(urls))).collect();
    (!mirrors.is_empty()).then(|| json!({"machine": {"registries": {"mirrors": mirrors}}}))
}

/// The registry mirrors, as documents of their own.
pub(super) fn mirror_documents(cluster: &Cluster) -> impl Iterator<Item = Document> {
    cluster.registry_mirrors().iter().map(|(name, urls)| {
        let endpoints: Vec<Value> = urls
            .iter()
            .map(|url| {
                without_nulls(json!({"url": url, "overridePath": has_path(url).then_some(true)}))
            })
            .collect();
        Document::extra(
            "RegistryMirrorConfig",
            json!({"name": name, "endpoints": endpoints}),
        )
    })
}
