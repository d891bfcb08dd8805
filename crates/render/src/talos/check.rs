//! What Talos cannot do with a cluster file, found offline.

use std::collections::HashSet;

use keelwright_model::releases::talos::{Release, Shape};
use keelwright_model::{Attachments, Cluster, KeyPath, Links, Node, Problem, Talos, WarningCode};
use keelwright_netplan::{ClusterId, Lock};

use super::groups::{GPU, STORAGE};
use super::patches::Patches;

use super::validity::{self, Violation};
use super::{Generator, MachineConfig, disks, schematic};
use crate::Error;

/// A partition's label holds 36 characters, of which Talos takes two.
const LONGEST_VOLUME_NAME: usize = 34;

pub(crate) fn check(cluster: &Cluster, talos: &Talos, attachments: &Attachments) -> Vec<Problem> {
    let mut problems = match super::release(talos) {
        Ok(release) => {
            let mut problems = Patches::read(cluster, attachments, &talos.version).1;
            problems.extend(trial(cluster, talos, attachments, release));
            problems.extend(kubernetes(talos, release));
            problems
        }
        Err(unknown) => vec![unknown.tolerated(WarningCode::UnknownRelease)],
    };
    problems.extend(cluster_dns(cluster));
    for node in cluster.distinct_nodes() {
        problems.extend(
            image(node)
                .into_iter()
                .chain(install_disk(node))
                .chain(volumes(node))
                .chain(networks(cluster, node))
                .chain(off_the_vswitch(cluster, node, "").filter(|_| node.patches.is_empty())),
        );
    }
    problems
}

/// What a release runs that is newer than the known ones is for its nodes to say.
fn kubernetes(talos: &Talos, release: &Release) -> Option<Problem> {
    let (oldest, newest) = (release.kubernetes.start(), release.kubernetes.end());
    let is_known = release.minor == talos.version.minor();
    (is_known && !super::runs_kubernetes(&talos.version, &talos.kubernetes)).then(|| {
        Problem::error(
            "distribution.talos.kubernetes",
            format!(
                "Talos {} does not run Kubernetes {}",
                release.name(),
                talos.kubernetes
            ),
            format!(
                "choose a version from v1.{oldest} to v1.{newest}, or another release of Talos"
            ),
        )
    })
}

fn cluster_dns(cluster: &Cluster) -> Option<Problem> {
    (!cluster.network().cluster_dns.is_empty()).then(|| {
        Problem::warning(
            WarningCode::ClusterDns,
            "network.clusterDns",
            "Talos puts its own CoreDNS on the tenth address of the service range, whatever kubelets are told",
            "remove this unless it is that address or you run a DNS service there",
        )
    })
}

/// Applies the patches to one node of each sort. The lock, which knows the cluster's shape, is not
/// at hand, so they pass if they fit any shape that the cluster may have been founded in.
fn trial(
    cluster: &Cluster,
    talos: &Talos,
    attachments: &Attachments,
    release: &Release,
) -> Vec<Problem> {
    let sorts = cluster.distinct_nodes();
    let nodes: Vec<&Node> = sorts.filter(|node| !node.patches.is_empty()).collect();
    if nodes.is_empty() {
        return Vec::new();
    }
    // Whatever keeps addresses from being planned is reported by the planner.
    let Ok(lock) = keelwright_netplan::plan(cluster, &Lock::new(ClusterId::from_bytes([0; 8])))
    else {
        return Vec::new();
    };
    let in_shape = |shape: Shape| {
        let patches = Patches::read(cluster, attachments, &talos.version).0;
        let Ok(generator) = Generator::assemble(cluster, &lock, shape, patches, None) else {
            return Vec::new();
        };
        let mut reported = HashSet::new();
        let findings = nodes
            .iter()
            .filter_map(|node| match generator.machine_config(node) {
                Ok(config) => match validity::violation(node.platform, node, &config) {
                    Some(violation) => Some(refusal(
                        generator.patches.blame(node, &violation.place),
                        node,
                        violation,
                    )),
                    None => pinned_version(generator.talos, node, &config)
                        .or_else(|| off_the_vswitch(cluster, node, &config.to_yaml().ok()?)),
                },
                Err(Error::Refused(problem)) => Some(problem),
                Err(_) => None,
            });
        findings
            .filter(|problem| reported.insert(problem.path.clone()))
            .collect()
    };
    let is_sound = |problems: &Vec<Problem>| !problems.iter().any(Problem::is_error);
    release
        .shapes_so_far()
        .map(in_shape)
        .find(is_sound)
        .unwrap_or_else(|| in_shape(release.shape))
}

fn refusal(path: &KeyPath, node: &Node, violation: Violation) -> Problem {
    let cause = format!(
        "Talos would refuse the configuration of {}: {}",
        node.name, violation.cause
    );
    Problem::error(path, cause, violation.fix)
}

/// A node that has patches is judged after them.
/// Only its owner knows a dedicated server's link and the vSwitch's VLAN.
fn off_the_vswitch(cluster: &Cluster, node: &Node, config: &str) -> Option<Problem> {
    cluster.pool(&node.pool)?.vswitch?;
    let address = node
        .addresses
        .iter()
        .find(|it| !config.contains(&format!("{it}/")))?;
    let fix = "add a patch with the vSwitch's VLAN: that address, an MTU of 1400, and a route to `network.cidr`";
    Some(Problem::error(
        &node.path,
        format!("no link of {} would have {address}", node.name),
        fix,
    ))
}

fn install_disk(node: &Node) -> Option<Problem> {
    let violation = validity::selector(node.platform, &node.talos.install_disk_selector)?;
    node.patches
        .is_empty()
        .then(|| refusal(&node.path, node, violation))
}

fn pinned_version(talos: &Talos, node: &Node, config: &MachineConfig) -> Option<Problem> {
    let pinned = config
        .talos_version()
        .filter(|pinned| *pinned != talos.version.to_string())?;
    Some(Problem::warning(
        WarningCode::PinnedInstaller,
        "distribution.talos.version",
        format!(
            "a patch gives {} an installer tagged {pinned}, so it will not follow this version",
            node.name
        ),
        "change the tag of `machine.install.image` with it, or use `schematic` instead",
    ))
}

fn image(node: &Node) -> Vec<Problem> {
    let settings = &node.talos;
    let mut problems = Vec::new();
    let overlay = settings
        .overlay
        .iter()
        .flat_map(|overlay| [&overlay.image, &overlay.name]);
    for text in settings
        .kernel_args
        .iter()
        .chain(&settings.extensions)
        .chain(overlay)
    {
        if !schematic::is_expressible(text) {
            let cause = format!("{text:?} cannot be part of an image's schematic");
            problems.push(Problem::error(
                &node.path,
                cause,
                "use ASCII text that starts with a word",
            ));
        }
    }
    if settings.schematic.is_some() && (node.has_tag(STORAGE) || node.has_tag(GPU)) {
        problems.push(Problem::warning(
            WarningCode::FixedSchematic,
            &node.path,
            "the tags `storage` and `gpu` cannot add their extensions to a schematic that is given by id",
            "make sure that it has them, or list `extensions` instead",
        ));
    }
    if settings.secure_boot == Some(true) && node.platform.owns_machines {
        problems.push(Problem::error(
            &node.path,
            "`secureBoot` needs Talos's keys in the firmware, and only existing machines can have them",
            "remove `secureBoot`",
        ));
    }
    problems
}

fn volumes(node: &Node) -> Vec<Problem> {
    let mut problems = Vec::new();
    for volume in &node.volumes {
        if let Some(why) = disks::ambiguity(node.platform, node, volume) {
            problems.push(Problem::error(
                &node.path,
                format!("the install disk of {} could be its volume `{}`, which would be wiped: {why}", node.name, volume.name),
                "set `talos.installDisk` to a path in /dev/disk/by-id, or select by `serial` or `wwid`",
            ));
        }
    }
    for volume in disks::mounted(node).filter(|volume| volume.name.len() > LONGEST_VOLUME_NAME) {
        let cause = format!("the volume name `{}` is too long for Talos", volume.name);
        problems.push(Problem::error(
            &node.path,
            cause,
            format!("use at most {LONGEST_VOLUME_NAME} characters"),
        ));
    }
    problems
}

fn networks(cluster: &Cluster, node: &Node) -> Option<Problem> {
    let extra = cluster.network().extra.iter();
    let untagged = extra
        .filter(|extra| extra.vlan.is_none())
        .find(|extra| node.networks.contains(&extra.name))?;
    (node.platform.links == Links::AsFound && node.patches.is_empty()).then(|| {
        Problem::warning(
            WarningCode::UnknownLink,
            &node.path,
            format!(
                "nothing says which link of {} is on `{}`, so its address there is not set",
                node.name, untagged.name
            ),
            "give the network a `vlan`, or configure the node's links in a patch",
        )
    })
}
