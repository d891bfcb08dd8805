//! What differs between the settings that a node runs with and the wanted ones.

use keelwright_model::Options;
use serde_json::Value;

use super::config::SHUTDOWN_DELAY;
use super::encryption::{ARGUMENT, READING, WRITING};
use crate::settings::{changed_keys, sort_names};

/// The part of a node that a setting belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Part {
    /// Where the node finds the API.
    Endpoint,
    /// The Kubernetes release.
    Version,
    /// The names in the API server's certificate.
    Certificate,
    /// The static pods of the API server, the controller manager and the scheduler.
    ControlPlane,
    /// The same and kube-proxy, which all know the pods' range.
    Pods,
    /// etcd's static pod.
    Etcd,
    /// The kubelet.
    Kubelet,
    /// Something that kubeadm cannot change in a running cluster.
    Fixed,
}

/// One setting that differs between a node and the cluster file.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ChangedSetting {
    /// The key of the cluster file that it comes from.
    pub field: String,
    /// What must be renewed for it.
    pub part: Part,
}

const ENCRYPTION: &str = "the encryption of Secrets";

/// Where each setting that matters to a running node stands. Taints are set through the API.
const WATCHED: &[(&str, &str, Part)] = &[
    (
        "distribution.kubeadm.version",
        "/kubernetesVersion",
        Part::Version,
    ),
    ("api.sans", "/apiServer/certSANs", Part::Certificate),
    (
        "distribution.kubeadm.apiServerArgs",
        "/apiServer/extraArgs",
        Part::ControlPlane,
    ),
    (
        "distribution.kubeadm.controllerManagerArgs",
        "/controllerManager",
        Part::ControlPlane,
    ),
    (
        "distribution.kubeadm.schedulerArgs",
        "/scheduler",
        Part::ControlPlane,
    ),
    (
        "distribution.kubeadm.imageRepository",
        "/imageRepository",
        Part::ControlPlane,
    ),
    (
        "distribution.kubeadm.files or volumes",
        "/apiServer/extraVolumes",
        Part::ControlPlane,
    ),
    (
        "proxy or trustedAuthorities",
        "/apiServer/extraEnvs",
        Part::ControlPlane,
    ),
    ("distribution.kubeadm.etcdArgs", "/etcd", Part::Etcd),
    (
        "kubeadm.kubeletArgs",
        "/nodeRegistration/kubeletExtraArgs",
        Part::Kubelet,
    ),
    ("network.clusterDns", "/clusterDNS", Part::Fixed),
    (
        "network.clusterDomain",
        "/networking/dnsDomain",
        Part::Fixed,
    ),
    (
        "the API's private endpoint",
        "/controlPlaneEndpoint",
        Part::Endpoint,
    ),
    ("network.pods", "/networking/podSubnet", Part::Pods),
    ("network.services", "/networking/serviceSubnet", Part::Fixed),
    (ENCRYPTION, "/apiServer/extraArgs", Part::ControlPlane),
];

/// How the settings that a node runs with differ from the wanted ones.
pub fn changes(applied: &str, wanted: &str) -> Vec<ChangedSetting> {
    if makes_secrets_unreadable(&encryption_file(applied), &encryption_file(wanted)) {
        return vec![ChangedSetting {
            field: format!("distribution.kubeadm.apiServerArgs.{ARGUMENT}"),
            part: Part::Fixed,
        }];
    }
    let changed = changed_keys(&watched_values(applied), &watched_values(wanted));
    let watched = WATCHED
        .iter()
        .filter(|(field, ..)| changed.iter().any(|key| key == field));
    watched
        .map(|(field, _, part)| ChangedSetting {
            field: (*field).to_owned(),
            part: *part,
        })
        .collect()
}

/// What a node's settings have for a field that [`changes`] names.
pub fn setting(settings: &str, field: &str) -> Value {
    watched_values(settings).remove(field).unwrap_or_default()
}

/// Whether Secrets that were written with one file may be unreadable with the other. What is in
/// two files of the user's is the user's to know.
fn makes_secrets_unreadable(applied: &str, wanted: &str) -> bool {
    let is_ours = |file| [READING, WRITING].contains(&file);
    match applied {
        "" => false,
        _ => wanted.is_empty() || is_ours(applied) != is_ours(wanted),
    }
}

fn encryption_file(settings: &str) -> String {
    let documents = documents(settings);
    let arguments = (documents.iter())
        .filter_map(|it| it.pointer("/apiServer/extraArgs")?.as_array())
        .flatten();
    let mut files = arguments.filter(|it| it["name"] == ARGUMENT);
    let file = files.next().and_then(|it| it["value"].as_str());
    file.unwrap_or_default().to_owned()
}

fn documents(settings: &str) -> Vec<Value> {
    serde_saphyr::from_str_multiple(settings).unwrap_or_default()
}

fn watched_values(settings: &str) -> Options {
    let documents = documents(settings);
    let values = WATCHED.iter().map(|(field, pointer, part)| {
        let found = documents
            .iter()
            .find_map(|document| document.pointer(pointer));
        let mut value = found.cloned().unwrap_or_default();
        if *pointer == "/apiServer/extraArgs" {
            let is_ours = |it: &&Value| [READING, WRITING].iter().any(|file| it["value"] == *file);
            let arguments = value.as_array().into_iter().flatten();
            value = arguments
                .filter(|it| is_ours(it) == (*field == ENCRYPTION))
                // It is worth no restart, and comes with the next one.
                .filter(|it| it["name"] != SHUTDOWN_DELAY.0 || it["value"] != SHUTDOWN_DELAY.1)
                .cloned()
                .collect();
        }
        if *part == Part::Certificate {
            sort_names(Some(&mut value));
        }
        ((*field).to_owned(), value)
    });
    values.collect()
}
