//! What Proxmox would refuse, checked offline.

use keelwright_model::{Architecture, Cluster, Node, Problem};

use super::layout::{LAST_SCSI_SLOT, extension};
use super::mark::TAG_PREFIX;
use crate::common::distinct;

const PCI_DEVICES: usize = 16;
const NETWORK_CARDS: usize = 32;
const COMPRESSED: [&str; 6] = ["xz", "gz", "zst", "bz2", "lzo", "zip"];

pub(crate) fn check(cluster: &Cluster) -> Vec<Problem> {
    distinct(cluster.providers_nodes().flat_map(check_node).collect())
}

fn check_node(node: &Node) -> Vec<Problem> {
    let machine = node.path.key("machine");
    let mut problems = Vec::new();
    let mut refuse = |path, cause: String, fix| problems.push(Problem::error(path, cause, fix));
    if node.machine.architecture() != Architecture::Amd64 {
        refuse(
            machine.key("architecture"),
            "only root can give a Proxmox VM another architecture".to_owned(),
            "use `amd64`",
        );
    }
    match node.machine.image.as_deref() {
        Some(url) if !url.starts_with("https://") && !url.starts_with("http://") => {
            refuse(
                machine.key("image"),
                format!("`{url}` is not a URL that a host can download"),
                "use a cloud image's URL, or `template`",
            );
        }
        Some(url) if COMPRESSED.contains(&extension(url)) => {
            refuse(
                machine.key("image"),
                "Proxmox cannot import a compressed image through its API".to_owned(),
                "use the URL of a .qcow2, .img or .raw file",
            );
        }
        _ => {}
    }
    let counts = [
        (
            node.path.key("volumes"),
            "data disks",
            node.volumes.len(),
            usize::from(LAST_SCSI_SLOT),
        ),
        (
            node.path.key("networks"),
            "network cards",
            node.networks.len() + 1,
            NETWORK_CARDS,
        ),
        (
            machine.key("pci"),
            "PCI devices",
            node.machine.pci.len(),
            PCI_DEVICES,
        ),
    ];
    for (path, what, count, most) in counts.into_iter().filter(|(.., count, most)| count > most) {
        refuse(
            path,
            format!("a Proxmox VM takes {most} {what}, not {count}"),
            "use fewer",
        );
    }
    for tag in node
        .tags
        .iter()
        .filter(|tag| tag.to_lowercase().starts_with(TAG_PREFIX))
    {
        refuse(
            node.path.key("tags"),
            format!("`{tag}` looks like the tag that marks a cluster's VMs"),
            "choose another",
        );
    }
    problems
}
