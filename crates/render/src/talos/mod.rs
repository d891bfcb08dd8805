//! Talos machine configurations and images.

mod additions;
mod adoption;
mod check;
mod config;
mod difference;
mod disks;
mod document;
mod files;
mod generator;
mod groups;
mod image;
mod interim;
mod issuer;
mod link;
mod network;
mod outbound;
mod patch;
mod patches;
mod planned;
mod rotation;
mod schematic;
mod shape;
mod stock;
mod talhelper;
#[cfg(test)]
mod tests;
mod validity;

use keelwright_model::releases::talos::{Release, Shape, kubernetes_minors};
use keelwright_model::{Cluster, Distribution, DistributionKind, Links, Problem, Talos, Version};
use keelwright_netplan::Lock;

pub(crate) use self::check::check;
pub use self::config::MachineConfig;
pub use self::disks::{InstallDisk, UserVolume, size_matches};
pub(crate) use self::files::{files, node_files};
pub use self::generator::Generator;
pub use self::image::{Image, factory_url};
pub use self::issuer::adopt_issuer;
pub(crate) use self::patches::references;
pub(crate) use self::planned::{check_planned, cluster_sections};

use crate::files::node_path;
use crate::{Error, File, Result, digest, endpoints};

/// The lock's record of the release in whose shape configurations are written.
const SHAPE_KEY: &str = "talos.configShape";

/// The Talos settings of a cluster. Fails if it runs something else.
pub fn settings(cluster: &Cluster) -> Result<&Talos> {
    match cluster.distribution() {
        Distribution::Talos(talos) => Ok(talos),
        _ => Err(Error::OtherDistribution(DistributionKind::Talos)),
    }
}

/// Whether a version of Talos runs a version of Kubernetes.
pub fn runs_kubernetes(talos: &Version, kubernetes: &Version) -> bool {
    kubernetes.major() == 1
        && kubernetes_minors(talos).is_some_and(|minors| minors.contains(&kubernetes.minor()))
}

/// Records the shape of a new cluster. Until it has machines, it may still go back to an earlier one.
pub(crate) fn resolve(talos: &Talos, lock: &mut Lock) {
    let Ok(release) = release(talos) else { return };
    let recorded = lock
        .resolved
        .entry(SHAPE_KEY.to_owned())
        .or_insert_with(|| release.name());
    let is_later = Release::named(recorded).is_some_and(|recorded| recorded.minor > release.minor);
    if is_later && lock.observed.is_empty() {
        *recorded = release.name();
    }
}

/// Records the shape that a running node's configuration has, for a lock that was lost.
///
/// Some nodes' configurations fit two shapes, and the recorded one stays if it is one of them. So
/// call this after [`resolve`](crate::resolve), for every node that answers.
pub fn adopt_shape(running: &MachineConfig, lock: &mut Lock) {
    let Some(main) = running.main() else { return };
    let fits = |release: &&Release| shape::fits(release.shape, main);
    let recorded = lock
        .resolved
        .get(SHAPE_KEY)
        .and_then(|name| Release::named(name));
    if let Some(release) = recorded
        .into_iter()
        .chain(Release::newest_first())
        .find(fits)
    {
        lock.resolved.insert(SHAPE_KEY.to_owned(), release.name());
    }
}

/// Records the endpoint that a running control plane has, if it is still one of the cluster's.
///
/// Every node restarts when the endpoint moves, so it must not follow the order of the file. The
/// lock is left as it is if it agrees.
pub fn adopt_endpoint(cluster: &Cluster, running: &MachineConfig, lock: &mut Lock) {
    let url = running
        .main()
        .and_then(|main| main.text("/cluster/controlPlane/endpoint"));
    if let Some(url) = url {
        endpoints::adopt(cluster, url, lock);
    }
}

pub(crate) fn is_node(cluster: &Cluster, machine: &str) -> bool {
    cluster.distribution_kind() == DistributionKind::Talos && cluster.node(machine).is_some()
}

/// No configuration, so that the node waits in maintenance mode: user data stays readable, and a
/// configuration holds keys. A seed disc needs the file, and Talos passes over cloud-init's.
pub(crate) fn user_data(cluster: &Cluster, node: &str) -> File {
    let text = if cluster.platform().links == Links::Static {
        "#cloud-config\n"
    } else {
        ""
    };
    File::public(node_path(node, "user-data"), text)
}

/// Always the same: every setting, and the image too, can be changed on a running node.
pub(crate) fn boot_digest() -> Result<String> {
    digest::of(&"talos")
}

fn release(talos: &Talos) -> Result<&'static Release, Problem> {
    Release::of(&talos.version).ok_or_else(|| {
        Problem::error(
            "distribution.talos.version",
            format!(
                "Talos {} cannot be rendered or applied: this Keelwright knows {}",
                talos.version,
                Release::known()
            ),
            "choose one of those, or a Keelwright that knows this release",
        )
    })
}

fn recorded_shape(lock: &Lock, release: &Release) -> Result<Shape, Problem> {
    let Some(name) = lock.resolved.get(SHAPE_KEY) else {
        return Ok(release.shape);
    };
    let readable = |recorded: &Release| {
        if recorded.minor < release.minor {
            recorded.shape
        } else {
            release.shape
        }
    };
    Release::named(name).map(readable).ok_or_else(|| {
        Problem::error(
            "distribution.talos.version",
            format!(
                "the lock's {SHAPE_KEY} is {name}, and this Keelwright knows {}",
                Release::known()
            ),
            "use the Keelwright that wrote the lock",
        )
    })
}
