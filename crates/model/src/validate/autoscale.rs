//! Pools whose nodes the cluster autoscaler makes.

use super::findings::Findings;
use crate::{Autoscale, Cluster, Node, PlatformKey, Pool, ProviderKind, Role, Setup};

/// What a host name leaves for the cluster's name and the pool's, beside the id and a random part.
const LONGEST_NAMES: usize = 38;
const MOST_NODES: u32 = 1000;

pub(super) fn check(cluster: &Cluster, found: &mut Findings) {
    for pool in cluster.pools() {
        if let (Some(bounds), Some(template)) = (&pool.autoscale, &pool.template) {
            match obstacle(cluster, pool) {
                Some((cause, fix)) => found.error(pool.path.key("autoscale"), cause, fix),
                None => settings(cluster, pool, bounds, template, found),
            }
        }
    }
    let machines = cluster.distinct_nodes().filter(|it| !it.is_template);
    let machines = machines.map(|it| (it.machine.spot, it.path.key("machine")));
    let bastion = cluster
        .dedicated_bastion()
        .map(|it| (it.spot, "access.bastion.dedicated.machine".into()));
    for (_, path) in machines
        .chain(bastion)
        .filter(|(spot, _)| *spot == Some(true))
    {
        let cause = "only the autoscaler replaces a Spot VM that has been taken away";
        found.error(
            path.key("spot"),
            cause,
            "use it in a pool that has `autoscale`",
        );
    }
}

fn obstacle(cluster: &Cluster, pool: &Pool) -> Option<(String, &'static str)> {
    let (cause, fix) = if !pool.platform.keys.contains(&PlatformKey::Autoscale) {
        let cause = format!(
            "the cluster autoscaler has no driver for {}",
            pool.platform.title
        );
        return Some((cause, "give the pool a fixed number of nodes"));
    } else if cluster.conventions().setup == Setup::Installer {
        (
            "this distribution scales its own machine sets",
            "use its ClusterAutoscaler and MachineAutoscaler resources",
        )
    } else if pool.role == Role::ControlPlane {
        (
            "control planes join etcd one at a time, which no autoscaler knows",
            "use `count`",
        )
    } else if !cluster.cloud_controller() {
        (
            "the autoscaler finds a Node's machine by the id that the cloud controller gives it",
            "remove `addons.cloudController: false`",
        )
    } else if !cluster.spec().registry_auth.is_empty() {
        (
            "`registryAuth` could reach an autoscaled node only in its user data, which is no place for a password",
            "use `imagePullSecrets`, and `auth` for charts",
        )
    } else {
        return None;
    };
    Some((cause.to_owned(), fix))
}

fn settings(
    cluster: &Cluster,
    pool: &Pool,
    bounds: &Autoscale,
    template: &Node,
    found: &mut Findings,
) {
    let path = &pool.path;
    found.within(
        path.key("autoscale").key("max"),
        Some(bounds.max),
        1..=MOST_NODES,
    );
    found.within(
        path.key("autoscale").key("min"),
        Some(bounds.min),
        0..=bounds.max,
    );
    if cluster.name().len() + pool.name.len() > LONGEST_NAMES {
        let cause = format!(
            "the cluster's name and an autoscaled pool's may have {LONGEST_NAMES} characters together"
        );
        found.error(path.key("name"), cause, "shorten either");
    }
    if pool.locations.len() > 1 {
        found.error(
            path.key("location"),
            "an autoscaled pool lies in one location",
            "make a pool for each",
        );
    }
    if !template.volumes.is_empty() {
        found.error(
            path.key("volumes"),
            "an autoscaled node has no lasting name for a volume to belong to",
            "have its pods claim persistent volumes",
        );
    }
    for key in template
        .labels
        .keys()
        .filter(|key| !Node::may_label_itself(key))
    {
        let cause =
            "an autoscaled node labels itself, and Kubernetes keeps this label from kubelets";
        found.error(
            path.key("labels").key(key),
            cause,
            "use a key outside `kubernetes.io` and `k8s.io`, or below `node.kubernetes.io`",
        );
    }
    let differs = cluster
        .templates()
        .take(1)
        .any(|first| first.public_ip != template.public_ip);
    if differs && cluster.provider_kind() == ProviderKind::Hetzner {
        found.error(
            path.key("publicIp"),
            "Hetzner's autoscaler gives a public address to the servers of all pools, or of none",
            "give all autoscaled pools the same `publicIp`",
        );
    }
}
