//! No defaults are spelt out, and secrets are references.

use super::*;

/// The cluster file as it is written, and not as the model reads it.
fn written(imported: &Imported) -> Value {
    keelwright_model::Source::new(&imported.files[0].text)
        .value()
        .unwrap()
}

#[test]
fn hetzner_k3s_keeps_only_what_differs_from_the_defaults() {
    let result = hetzner_k3s::version_2(
        "image: ubuntu-24.04
networking: {ssh: {port: 22}, cluster_dns: 10.43.0.10, cluster_domain: cluster.local, private_network: {subnet: 10.0.0.0/16}}
create_load_balancer_for_the_kubernetes_api: true
schedule_workloads_on_masters: true
worker_node_pools: [{name: web, instance_type: cx33, location: fsn1, image: ubuntu-24.04}]",
    );
    let file = written(&result);
    assert_eq!(
        json!([file["network"], file["os"], file["pools"]]),
        json!([{"pods": "10.244.0.0/16"}, null, [
            {"name": "master", "role": "controlPlane", "count": 3, "machine": {"type": "cx23"}, "loadBalancer": {}, "schedulable": true},
            {"name": "web", "count": 1, "machine": {"type": "cx33"}}]])
    );
    assert!(!noted(&result, NoteKind::Defaulted).contains(&"network.services"));

    let file = written(&hetzner_k3s::version_2(
        "image: debian-12
networking: {service_cidr: 10.50.0.0/16, cluster_dns: 10.50.0.53, private_network: {subnet: 10.9.0.0/16}}
worker_node_pools: [{name: web, instance_type: cx33, image: ubuntu-24.04}]",
    ));
    assert_eq!(
        file["network"],
        json!({"cidr": "10.9.0.0/16", "pods": "10.244.0.0/16", "services": "10.50.0.0/16", "clusterDns": "10.50.0.53"})
    );
    assert_eq!(file["pools"][1]["machine"]["image"], "ubuntu-24.04");
}

#[test]
fn proxmox_nodes_share_their_size_and_name_no_default() {
    let node = |name: &str, role: &str, host: u8, size: &str| {
        format!(
            "{{ name = \"{name}\", role = \"{role}\", proxmox_node = \"pve\", {size}, networks = [{{ ip = \"192.168.10.{host}\", bridge = \"vmbr0\" }}] }},"
        )
    };
    let nodes = [
        node(
            "c1",
            "controlplane",
            11,
            "cores = 2, memory = 4096, disk_size = 32",
        ),
        node("w1", "worker", 21, "cores = 8, memory = 4096"),
        node("w2", "worker", 22, "cores = 8, memory = 8192"),
    ];
    let file = written(&imported(
        Format::ProxmoxTalos,
        format!(
            "cni_name = \"flannel\"\ntalos_image_architecture = \"amd64\"\nnodes = [{}]",
            nodes.concat()
        ),
    ));
    assert_eq!(
        json!([file["network"], file["addons"], file["pools"]]),
        json!([{"cidr": "192.168.10.0/24", "gateway": "192.168.10.1"}, null, [
            {"name": "control", "role": "controlPlane", "nodes": [{"name": "c1", "addresses": "192.168.10.11"}]},
            {"name": "worker", "machine": {"cores": 8}, "nodes": [
                {"name": "w1", "addresses": "192.168.10.21"},
                {"name": "w2", "addresses": "192.168.10.22", "machine": {"memory": "8GiB"}}]}]])
    );
}

#[test]
fn a_talconfig_has_keys_where_there_are_any() {
    let file = written(&imported(
        Format::Talhelper,
        "clusterName: lab
endpoint: https://192.168.10.11:6443
domain: cluster.local
clusterPodNets: [10.244.0.0/16]
clusterSvcNets: [10.97.0.0/16]
allowSchedulingOnControlPlanes: true
nodes:
  - {hostname: c1, ipAddress: 192.168.10.11, controlPlane: true, installDisk: /dev/sda}
  - {hostname: w1, ipAddress: 192.168.10.21, installDisk: /dev/sda}",
    ));
    assert_eq!(file["network"], json!({"services": "10.97.0.0/16"}));
    assert_eq!(file["pools"][0]["schedulable"], true);
    assert_eq!(
        file["distribution"]["talos"]["controlPlanePatches"],
        Value::Null
    );
}

#[test]
fn ports_and_charts_have_their_short_forms() {
    let file = written(&imported(
        Format::KubeHetzner,
        kube_hetzner::with("enable_klipper_metal_lb = true"),
    ));
    assert_eq!(file["pools"][2]["ports"], json!([80, 443]));
    assert_eq!(file["addons"]["charts"][0]["chart"], Value::Null);
}

#[test]
fn the_keys_of_snapshots_in_s3_become_references() {
    let of_module = format!(
        "{}control_planes_custom_config = {{
  etcd-s3 = true, etcd-s3-endpoint = \"s3.example.com\", etcd-s3-bucket = \"etcd\"
  etcd-s3-access-key = \"ADA\", etcd-s3-secret-key = \"HUNTER2\", etcd-snapshot-retention = 24
  etcd-snapshot-schedule-cron = \"0 * * * *\"
}}",
        terraform::VARIABLES
    );
    for result in [
        imported(Format::HcloudK3s, of_module),
        hetzner_k3s::version_2(
            "datastore: {etcd: {s3_enabled: true, s3_endpoint: s3.example.com, s3_bucket: etcd, s3_access_key: ADA, s3_secret_key: HUNTER2}}",
        ),
    ] {
        assert_eq!(
            written(&result)["backups"],
            json!({"schedule": "0 * * * *", "keep": 24, "s3": {"endpoint": "https://s3.example.com", "bucket": "etcd",
                   "accessKey": "${secrets.s3-access-key}", "secretKey": "${secrets.s3-secret-key}"}})
        );
        let secrets = result.files[1..].iter().map(|it| (it.secret, &*it.text));
        assert_eq!(Vec::from_iter(secrets), [(true, "ADA"), (true, "HUNTER2")]);
        assert!(!result.files[0].text.contains("etcd-s3"));
    }
}
