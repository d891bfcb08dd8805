use keelwright_model::{AccessPath, ApiFront, Architecture, Installation};
use serde_json::json;

use super::*;

const AZURE: &str = "\
version: 1
name: sky
provider: {azure: {subscription: 00000000-0000-0000-0000-000000000000, location: westus2}}
distribution: {kubeadm: {version: v1.34.3}}
access: {allow: [203.0.113.0/24]}
pools:
  - {name: control, role: controlPlane, count: 1, machine: {type: Standard_D2s_v5}}
  - {name: arm, count: 3, machine: {type: Standard_D4ps_v5, zones: [1, 2]}}
";

#[test]
fn a_node_adds_to_its_pool_and_its_cluster() {
    let text = PROXMOX.replace(
        "kubernetes",
        "extensions: [a], patches: [{a: 1}], workerPatches: [{b: 1}], kubernetes",
    );
    let cluster = valid(&format!(
        "{text}  - name: work
    location: [pve1, pve2]
    machine: {{cores: 8}}
    labels: {{a: pool, b: pool}}
    talos: {{extensions: [b], patches: [{{c: 1}}]}}
    nodes:
      - name: one
      - {{name: two, machine: {{memory: 1GiB}}, labels: {{b: node}}, talos: {{extensions: [a, c], patches: [{{d: 1}}]}}}}
"
    ));
    let node = cluster.node("two").unwrap();
    assert_eq!(
        (
            node.location.as_str(),
            node.machine.cores(),
            node.machine.memory().mib()
        ),
        ("pve2", 8, 1024)
    );
    assert_eq!(json!(node.labels), json!({"a": "pool", "b": "node"}));
    assert_eq!(node.talos.extensions, ["a", "b", "c"]);
    let patches: Vec<_> = node.patches.iter().map(|patch| &patch.patch).collect();
    assert_eq!(
        json!(patches),
        json!([{"a": 1}, {"b": 1}, {"c": 1}, {"d": 1}])
    );
    assert_eq!(
        node.patches[3].path.to_string(),
        "pools[1].nodes[1].talos.patches[0]"
    );
}

#[test]
fn counted_nodes_are_named_and_spread() {
    let cluster = valid(AZURE);
    let workers: Vec<_> = cluster
        .workers()
        .map(|node| (&node.name, &node.zone))
        .collect();
    assert_eq!(
        json!(workers),
        json!([
            ["sky-arm-01", "1"],
            ["sky-arm-02", "2"],
            ["sky-arm-03", "1"]
        ])
    );
    let architectures: Vec<_> = cluster
        .pools()
        .iter()
        .map(|pool| pool.machine.architecture())
        .collect();
    assert_eq!(architectures, [Architecture::Amd64, Architecture::Arm64]);
}

#[test]
fn on_azure_only_the_way_in_is_public() {
    let public = |text: &str| {
        valid(text)
            .nodes()
            .iter()
            .filter(|node| node.public_ip)
            .count()
    };
    let talos = AZURE.replace("kubeadm: {", "talos: {kubernetes: v1.34.3, ");
    assert_eq!(valid(AZURE).access_path(), AccessPath::ControlPlane);
    assert!(matches!(
        valid(AZURE).api_front(),
        ApiFront::LoadBalancer(_)
    ));
    assert_eq!((public(AZURE), public(&talos)), (1, 4));
    assert_eq!(
        public(&talos.replace("access: {", "access: {internal: true, ")),
        0
    );
    assert_eq!(
        public(&AZURE.replace("access: {", "access: {bastion: {existing: {host: jump}}, ")),
        0
    );
}

#[test]
fn existing_machines_imply_their_network() {
    let cluster = valid(
        "{version: 1, name: own, provider: existing, distribution: {k3s: {version: v1.34.10+k3s1}}, pools: [
          {name: a, role: controlPlane, nodes: [{name: a, addresses: 10.1.2.3}]},
          {name: b, nodes: [{name: b, addresses: 10.1.3.3}]}]}",
    );
    assert_eq!(json!(cluster.network().cidr), json!("10.1.2.0/23"));
    assert_eq!(cluster.ssh_user(), "root");
}

#[test]
fn openshift_takes_names_and_ranges_from_its_installer() {
    let text = AZURE.replace(
        "kubeadm: {version: v1.34.3}",
        "openshift: {assets: a, image: b}",
    );
    let mut installation = Installation::default();
    installation.infra_id = "sky-x7k2p".into();
    installation.pods = vec!["10.128.0.0/14".parse().unwrap()];
    let cluster = valid(&text)
        .with_installation(installation.clone())
        .unwrap();
    assert_eq!(cluster.nodes()[0].name, "sky-x7k2p-master-0");
    assert_eq!(json!(cluster.network().pods), json!("10.128.0.0/14"));
    let other = valid(&format!("{text}network: {{pods: 10.2.0.0/16}}"));
    assert!(
        other
            .with_installation(installation)
            .unwrap_err()
            .to_string()
            .contains("10.128.0.0/14")
    );
}

#[test]
fn a_percentage_of_a_pool_is_rounded_down_to_no_less_than_one() {
    let file = |share| format!("{PROXMOX}  - {{name: work, count: 10, maxUnavailable: {share}}}\n");
    for (share, nodes) in [("25%", 2), ("1%", 1), ("100%", 10), ("3", 3), ("'3'", 3)] {
        assert_eq!(
            valid(&file(share)).pool("work").unwrap().max_unavailable,
            nodes
        );
    }
    for share in ["0%", "101%", "0", "2.5%"] {
        assert!(
            keelwright_model::Cluster::from_yaml(&file(share)).is_err(),
            "{share}"
        );
    }
}

#[test]
fn control_planes_take_workloads_beside_workers_if_they_are_told_to() {
    let takes = |control, workers: &[Option<bool>]| {
        let pools = (0..workers.len()).map(|it| format!("  - {{name: w{it}, count: 1}}\n"));
        let mut spec = valid(&format!("{PROXMOX}{}", pools.collect::<String>()))
            .spec()
            .clone();
        for (pool, said) in spec.pools.iter_mut().zip([&[control], workers].concat()) {
            pool.schedulable = said;
        }
        keelwright_model::Cluster::new(spec)
            .ok()
            .map(|it| it.control_planes_take_workloads())
    };
    assert_eq!(takes(Some(true), &[None]), Some(true));
    assert_eq!(takes(Some(false), &[None]), Some(false));
    assert_eq!(takes(Some(false), &[]), None);
    assert_eq!(takes(None, &[Some(true)]), None);
}
