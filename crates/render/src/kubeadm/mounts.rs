//! The files and folders of the host that the control plane's pods see.

use std::collections::BTreeMap;
use std::path::Path;

use keelwright_model::{KeyPath, Kubeadm, Problem};
use serde_json::{Value, json};

use crate::{NodeFile, Result, digest};

/// What kubeadm mounts into some pod by itself, and what every container has.
const USUAL: [&str; 11] = [
    "/dev",
    "/etc/ca-certificates",
    "/etc/kubernetes/controller-manager.conf",
    "/etc/kubernetes/pki",
    "/etc/kubernetes/scheduler.conf",
    "/etc/pki",
    "/etc/ssl/certs",
    "/usr/libexec/kubernetes",
    "/usr/local/share/ca-certificates",
    "/usr/share/ca-certificates",
    "/var/run/kubernetes",
];
const OF_ETCD: [&str; 2] = ["/etc/kubernetes/pki/etcd", "/var/lib/etcd"];

type Arguments = BTreeMap<String, String>;

/// `distribution.kubeadm.files`.
pub fn files(kubeadm: &Kubeadm) -> Vec<NodeFile> {
    Vec::from_iter(kubeadm.files.iter().map(NodeFile::from))
}

/// The `extraVolumes` of a component, which gets those that `is_wanted`. A file's name holds its
/// digest, so that the pod starts anew when it changes.
pub(super) fn volumes(kubeadm: &Kubeadm, is_wanted: impl Fn(&str) -> bool) -> Result<Vec<Value>> {
    let files = kubeadm
        .files
        .iter()
        .map(|it| (&it.path, json!(it), "File", true));
    let folders = kubeadm.volumes.iter();
    let folders = folders.map(|it| (&it.path, json!(it), "DirectoryOrCreate", it.read_only));
    let wanted = files.chain(folders).filter(|(path, ..)| is_wanted(path));
    let volumes = wanted.map(|(path, whole, kind, read_only)| {
        let name = format!("keelwright-{:.12}", digest::of(&whole)?);
        Ok(json!({"name": name, "hostPath": path, "mountPath": path, "pathType": kind, "readOnly": read_only}))
    });
    volumes.collect()
}

/// Whether an argument names this file, or something in this folder.
pub(super) fn is_named(arguments: &Arguments, mount: &str) -> bool {
    paths(arguments).any(|(_, path)| path.starts_with(mount))
}

fn paths(arguments: &Arguments) -> impl Iterator<Item = (&String, &Path)> {
    let named = arguments
        .iter()
        .filter(|(name, _)| !name.ends_with("prefix") && !name.ends_with("paths"));
    let paths = named.map(|(name, value)| (name, Path::new(value)));
    paths.filter(|(_, path)| path.has_root())
}

/// The arguments that name what their pod cannot see.
pub(super) fn unseen(kubeadm: &Kubeadm) -> Vec<Problem> {
    let files = kubeadm.files.iter().map(|it| it.path.as_str());
    let own = files.chain(kubeadm.volumes.iter().map(|it| it.path.as_str()));
    let seen = Vec::from_iter(own.chain(USUAL));
    let add_it =
        "list it in `distribution.kubeadm.files`, or its folder in `distribution.kubeadm.volumes`";
    let components = [
        ("apiServerArgs", &kubeadm.api_server_args, &seen[..], add_it),
        (
            "controllerManagerArgs",
            &kubeadm.controller_manager_args,
            &seen,
            add_it,
        ),
        ("schedulerArgs", &kubeadm.scheduler_args, &seen, add_it),
        (
            "etcdArgs",
            &kubeadm.etcd_args,
            &OF_ETCD,
            "keep it in /etc/kubernetes/pki/etcd or /var/lib/etcd",
        ),
    ];
    let problems = components
        .into_iter()
        .flat_map(|(key, arguments, seen, fix)| {
            let unseen =
                paths(arguments).filter(|(_, path)| !seen.iter().any(|it| path.starts_with(it)));
            unseen.map(move |(name, _)| {
                let path = KeyPath::from("distribution.kubeadm").key(key).key(name);
                Problem::error(
                    path,
                    "the pod that gets this argument cannot see that path of its host",
                    fix,
                )
            })
        });
    problems.collect()
}
