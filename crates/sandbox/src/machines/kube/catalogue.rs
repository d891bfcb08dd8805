//! The kinds of object that the API serves.

use serde_json::{Value, json};

use super::Store;
use crate::machines::cluster::Flavor;
use crate::machines::text::JsonExt;

/// API version, namespaced kinds, cluster-wide kinds.
type Group = (
    &'static str,
    &'static [&'static str],
    &'static [&'static str],
);

const BUILT_IN: &[Group] = &[
    (
        "v1",
        &[
            "ConfigMap",
            "Event",
            "PersistentVolumeClaim",
            "Pod",
            "Secret",
            "Service",
            "ServiceAccount",
        ],
        &["Namespace", "Node", "PersistentVolume"],
    ),
    (
        "apps/v1",
        &["DaemonSet", "Deployment", "ReplicaSet", "StatefulSet"],
        &[],
    ),
    ("batch/v1", &["CronJob", "Job"], &[]),
    ("policy/v1", &["PodDisruptionBudget"], &[]),
    (
        "rbac.authorization.k8s.io/v1",
        &["Role", "RoleBinding"],
        &["ClusterRole", "ClusterRoleBinding"],
    ),
    (
        "apiextensions.k8s.io/v1",
        &[],
        &["CustomResourceDefinition"],
    ),
    (
        "certificates.k8s.io/v1",
        &[],
        &["CertificateSigningRequest"],
    ),
    ("coordination.k8s.io/v1", &["Lease"], &[]),
    (
        "networking.k8s.io/v1",
        &["Ingress", "NetworkPolicy"],
        &["IngressClass"],
    ),
    ("node.k8s.io/v1", &[], &["RuntimeClass"]),
    ("scheduling.k8s.io/v1", &[], &["PriorityClass"]),
    (
        "storage.k8s.io/v1",
        &[],
        &["CSIDriver", "StorageClass", "VolumeAttachment"],
    ),
];
const K3S: &[Group] = &[("helm.cattle.io/v1", &["HelmChart", "HelmChartConfig"], &[])];
const OPENSHIFT: &[Group] = &[
    ("operator.openshift.io/v1", &[], &["Etcd"]),
    ("config.openshift.io/v1", &[], &["ClusterVersion"]),
];

#[derive(Clone, Debug)]
pub(super) struct Resource {
    pub(super) api_version: String,
    pub(super) kind: String,
    pub(super) plural: String,
    pub(super) namespaced: bool,
}

pub(super) fn resources(store: &Store, flavor: Flavor) -> Vec<Resource> {
    let own = match flavor {
        Flavor::K3s => K3S,
        Flavor::OpenShift => OPENSHIFT,
        Flavor::Kubeadm | Flavor::Talos => &[],
    };
    let mut all = Vec::new();
    for (api_version, namespaced, global) in BUILT_IN.iter().chain(own) {
        all.extend(namespaced.iter().chain(*global).map(|kind| Resource {
            api_version: (*api_version).to_owned(),
            kind: (*kind).to_owned(),
            plural: plural(kind),
            namespaced: namespaced.contains(kind),
        }));
    }
    for definition in store.list("CustomResourceDefinition") {
        let spec = &definition["spec"];
        all.extend(spec["versions"].items().iter().map(|version| Resource {
            api_version: format!("{}/{}", spec["group"].text(), version["name"].text()),
            kind: spec["names"]["kind"].text().to_owned(),
            plural: spec["names"]["plural"].text().to_owned(),
            namespaced: spec["scope"] == "Namespaced",
        }));
    }
    all
}

fn plural(kind: &str) -> String {
    let kind = kind.to_lowercase();
    match kind.strip_suffix('y') {
        Some(stem) => format!("{stem}ies"),
        None if kind.ends_with('s') => format!("{kind}es"),
        None => format!("{kind}s"),
    }
}

/// The reply to `/apis`.
pub(super) fn group_list(resources: &[Resource]) -> Value {
    let mut versions: Vec<&str> = resources
        .iter()
        .map(|resource| resource.api_version.as_str())
        .collect();
    versions.dedup();
    let group = |api_version: &str| {
        let (name, version) = api_version.split_once('/')?;
        let version = json!({"groupVersion": api_version, "version": version});
        Some(json!({"name": name, "versions": [version], "preferredVersion": version}))
    };
    let groups: Vec<Value> = versions.into_iter().filter_map(group).collect();
    json!({"kind": "APIGroupList", "apiVersion": "v1", "groups": groups})
}

/// The reply to `/api/v1` or `/apis/GROUP/VERSION`.
pub(super) fn resource_list(resources: &[Resource], api_version: &str) -> Option<Value> {
    let describe = |resource: &Resource| {
        json!({
            "name": resource.plural, "singularName": resource.kind.to_lowercase(),
            "namespaced": resource.namespaced, "kind": resource.kind,
            "verbs": ["create", "delete", "get", "list", "patch", "update"],
        })
    };
    let served = resources
        .iter()
        .filter(|resource| resource.api_version == api_version);
    let mut listed: Vec<Value> = served.map(describe).collect();
    if api_version == "v1" {
        listed.push(json!({
            "name": "pods/eviction", "singularName": "", "namespaced": true,
            "group": "policy", "version": "v1", "kind": "Eviction", "verbs": ["create"],
        }));
    }
    let known = !listed.is_empty();
    known.then(
        || json!({"kind": "APIResourceList", "groupVersion": api_version, "resources": listed}),
    )
}
