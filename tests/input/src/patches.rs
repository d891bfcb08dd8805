use std::sync::LazyLock;

use keelwright_model::{Attachments, Cluster, Problem, Source};
use serde_json::Value;

use crate::{Target, repository_file};

/// A Talos patch, applied to a control plane in every shape of configuration.
pub const PATCHES: Target = Target {
    name: "patches",
    read,
    seeds,
};

static CLUSTER: LazyLock<Cluster> = LazyLock::new(|| {
    let text = "
version: 1
name: lab
provider: {proxmox: {endpoint: 'https://pve1.example.com:8006', location: pve1}}
distribution: {talos: {version: v1.12.6, kubernetes: v1.34.3, patches: [patch.yaml]}}
network: {cidr: 192.168.10.0/24, gateway: 192.168.10.1}
pools: [{name: control, role: controlPlane, count: 1}]
";
    Cluster::from_yaml(text).unwrap()
});

fn read(bytes: &[u8]) -> bool {
    !patch_problems(bytes).iter().any(Problem::is_error)
}

/// What `check` says of a small cluster with this patch.
pub fn patch_problems(bytes: &[u8]) -> Vec<Problem> {
    let mut attachments = Attachments::new();
    attachments.insert("patch.yaml", bytes);
    keelwright_render::check(&CLUSTER, &attachments)
}

/// The patches on which the peers tests compare Keelwright with talosctl, if one applies alone.
fn seeds() -> Vec<Vec<u8>> {
    let cases = Source::new(repository_file("tests/peers/talos_patches.yaml"))
        .value()
        .unwrap();
    let accepted = cases["accepted"].as_object().unwrap().values();
    accepted
        .flat_map(|case| case["patches"].as_array().unwrap())
        .filter_map(Value::as_str)
        .map(|patch| patch.as_bytes().to_vec())
        .filter(|patch| read(patch))
        .collect()
}
