//! The groups into which tags sort workers, and what each group needs.

use std::net::IpAddr;

use keelwright_model::{Cluster, Node, NvidiaBranch};
use keelwright_netplan::Lock;
use serde::Serialize;
use serde_json::{Value, json};

pub(super) const STORAGE: &str = "storage";
pub(super) const GPU: &str = "gpu";

pub(super) const STORAGE_EXTENSIONS: [&str; 2] =
    ["siderolabs/iscsi-tools", "siderolabs/util-linux-tools"];
pub(super) const GPU_MODULES: [&str; 4] = ["nvidia", "nvidia_uvm", "nvidia_drm", "nvidia_modeset"];

/// The driver and the container toolkit, unless `chosen` has its own: two drivers cannot coexist.
pub(super) fn gpu_extensions(branch: NvidiaBranch, chosen: &[String]) -> Vec<String> {
    let has = |part: &str| chosen.iter().any(|name| name.contains(part));
    let driver = "nvidia-open-gpu-kernel-modules";
    let toolkit = "nvidia-container-toolkit";
    [
        (driver, has(driver) || has("nonfree-kmod-nvidia")),
        (toolkit, has(toolkit)),
    ]
    .into_iter()
    .filter(|(_, is_chosen)| !is_chosen)
    .map(|(name, _)| format!("siderolabs/{name}-{}", branch.as_str()))
    .collect()
}

pub(super) fn gpu_runtime_class() -> Value {
    json!({
        "apiVersion": "node.k8s.io/v1",
        "kind": "RuntimeClass",
        "metadata": {"name": "nvidia"},
        "handler": "nvidia",
    })
}

/// The content of `node-groups.json`.
#[derive(Serialize)]
pub(super) struct NodeGroups<'a> {
    control_plane_nodes: Vec<Member<'a>>,
    compute_workers: Vec<Member<'a>>,
    storage_workers: Vec<StorageMember<'a>>,
    gpu_workers: Vec<Member<'a>>,
}

#[derive(Serialize)]
struct Member<'a> {
    name: &'a str,
    ip: Option<IpAddr>,
    tags: &'a [String],
}

#[derive(Serialize)]
struct StorageMember<'a> {
    #[serde(flatten)]
    member: Member<'a>,
    /// The size of its first volume, in GiB.
    additional_disk: Option<u64>,
}

impl<'a> NodeGroups<'a> {
    pub(super) fn new(cluster: &'a Cluster, lock: &Lock) -> Self {
        let member = |node: &'a Node| Member {
            name: &node.name,
            ip: lock.addresses.node(&node.name).first().copied(),
            tags: &node.tags,
        };
        let with_disk = |node: &'a Node| StorageMember {
            member: member(node),
            additional_disk: node.volumes.first().map(|volume| volume.size.gib()),
        };
        let tagged = |tag| cluster.workers().filter(move |node| node.has_tag(tag));
        let untagged = cluster
            .workers()
            .filter(|node| !node.has_tag(STORAGE) && !node.has_tag(GPU));
        Self {
            control_plane_nodes: cluster.control_planes().map(member).collect(),
            compute_workers: untagged.map(member).collect(),
            storage_workers: tagged(STORAGE).map(with_disk).collect(),
            gpu_workers: tagged(GPU).map(member).collect(),
        }
    }
}
