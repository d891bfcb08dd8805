use std::sync::LazyLock;

use keelwright_model::{Attachments, Cluster, Source};
use keelwright_netplan::Lock;

use crate::pipeline::{empty_lock, plan, render};
use crate::{Target, cluster_file, repository_file};

/// The lock, and what is planned and rendered from it.
pub const LOCK: Target = Target {
    name: "lock",
    read,
    seeds,
};

static CLUSTERS: LazyLock<Vec<Cluster>> = LazyLock::new(|| {
    let files = cluster_file::seeds().into_iter();
    files
        .map(|bytes| Source::new(bytes).cluster().unwrap())
        .collect()
});

fn read(bytes: &[u8]) -> bool {
    let Some(mut lock) = str::from_utf8(bytes)
        .ok()
        .and_then(|text| Lock::from_json(text).ok())
    else {
        return false;
    };
    assert_eq!(Lock::from_json(&lock.to_json().unwrap()).unwrap(), lock);
    let known_nodes = |cluster: &&Cluster| {
        let nodes = cluster.nodes().iter();
        nodes
            .filter(|node| lock.machines.contains_key(&node.name))
            .count()
    };
    let cluster = CLUSTERS.iter().max_by_key(known_nodes).unwrap();
    if let Ok(planned) = plan(cluster, &lock) {
        planned.addresses.report(cluster).flat();
        drop(render(cluster, &planned, &Attachments::new()));
    }
    lock.release(|_| true);
    Lock::from_json(&lock.to_json().unwrap()).unwrap();
    true
}

fn seeds() -> Vec<Vec<u8>> {
    let planned = |cluster| {
        plan(cluster, &empty_lock())
            .unwrap()
            .to_json()
            .unwrap()
            .into_bytes()
    };
    let fixture = repository_file("tests/fixtures/version-1/k3s/cluster.lock");
    CLUSTERS.iter().map(planned).chain([fixture]).collect()
}
