//! The sandbox holds running clusters that other tools made.

use keelwright_lifecycle::Project;
use keelwright_sandbox::Service;
use keelwright_tests::Trial;
use keelwright_tests::foreign::{self, Foreign, K3S, KUBERNETES};
use serde_json::{Value, json};

/// Builds a cluster, and checks that it runs at this version.
macro_rules! running {
    ($tool:ident, $version:expr) => {{
        let trial = Trial::new(Value::Null).await;
        let cluster = Box::pin(foreign::$tool(&trial.sandbox, &trial.path(""))).await;
        assert_running(&trial, &cluster, $version).await;
        (trial, cluster)
    }};
}

fn get(trial: &Trial, path: &str) -> Value {
    trial.kubernetes("GET", path, &Value::Null).unwrap()
}

fn cat(trial: &Trial, machine: &str, path: &str) -> String {
    trial
        .machines()
        .run(machine, &format!("cat {path}"))
        .unwrap()
}

fn started_with(trial: &Trial, node: &str, what: &str) -> Value {
    let node = get(trial, &format!("/api/v1/nodes/{node}"));
    let text = node["metadata"]["annotations"][format!("k3s.io/node-{what}")].as_str();
    serde_json::from_str(text.unwrap()).unwrap()
}

async fn assert_running(trial: &Trial, cluster: &Foreign, version: &str) {
    let listed = get(trial, "/api/v1/nodes");
    assert_eq!(
        listed["items"].as_array().unwrap().len(),
        cluster.nodes.len()
    );
    for node in &cluster.nodes {
        let found = get(trial, &format!("/api/v1/nodes/{}", node.name));
        let status = &found["status"];
        let mut conditions = status["conditions"].as_array().unwrap().iter();
        assert!(
            conditions.any(|it| it["type"] == "Ready" && it["status"] == "True"),
            "{found}"
        );
        assert_eq!(status["nodeInfo"]["kubeletVersion"], version);
        assert_eq!(status["addresses"][0]["address"], node.address.to_string());
        assert!(
            !found["spec"].to_string().contains("uninitialized"),
            "{found}"
        );
    }
    let pods = get(trial, "/api/v1/pods");
    for pod in pods["items"].as_array().unwrap() {
        assert_eq!(pod["status"]["phase"], "Running", "{pod}");
    }
    let mut members = trial.machines().etcd_members();
    members.sort();
    let mut servers = Vec::from_iter(
        cluster
            .nodes
            .iter()
            .filter(|it| it.is_control_plane)
            .map(|it| it.address),
    );
    servers.sort();
    assert_eq!((members.len(), members), (3, servers));
    assert_eq!(trial.machines().distrust().unwrap(), [""; 0]);
    trial.assert_unharmed().await;
}

#[tokio::test]
async fn kubeadm_makes_its_own_keys_and_hands_them_to_other_control_planes() {
    let (trial, cluster) = running!(kubeadm, KUBERNETES);
    for name in ["ca", "front-proxy-ca", "etcd/ca", "sa"] {
        let path = format!("/etc/kubernetes/pki/{name}.key");
        let key = cat(&trial, "cp1", &path);
        assert!(key.starts_with("-----BEGIN RSA PRIVATE KEY-----\n"));
        assert!(key == cat(&trial, "cp3", &path), "{name}");
    }
    let maps = "/api/v1/namespaces/kube-system/configmaps";
    let uploaded = get(&trial, &format!("{maps}/kubeadm-config")).to_string();
    assert!(uploaded.contains("podSubnet: 10.244.0.0/16"), "{uploaded}");
    assert!(get(&trial, &format!("{maps}/kubelet-config"))["data"]["kubelet"].is_string());

    // The owner's cluster file describes these machines, and brings no others.
    let project = Project::open(&cluster.source).unwrap();
    trial.sandbox.furnish(project.cluster()).await.unwrap();
    assert_running(&trial, &cluster, KUBERNETES).await;
}

#[tokio::test]
async fn k3s_takes_flags_from_its_unit_and_adds_lists_to_those_of_its_file() {
    let (trial, cluster) = running!(k3s, K3S);
    Project::open(&cluster.source).unwrap();
    let server = |name| {
        cat(
            &trial,
            "cp2",
            &format!("/var/lib/rancher/k3s/server/{name}"),
        )
    };
    assert!(server("tls/client-ca.key").starts_with("-----BEGIN EC PRIVATE KEY-----\n"));
    assert!(server("tls/service.key").starts_with("-----BEGIN RSA PRIVATE KEY-----\n"));
    assert!(server("token").starts_with("K10") && server("agent-token") == server("token"));
    assert_eq!(
        started_with(&trial, "node1", "env"),
        json!({"K3S_TOKEN": "********", "K3S_URL": "https://192.168.10.11:6443"})
    );

    // The founder was given no token, and finds the one that it made up.
    let edit =
        "mkdir -p /etc/rancher/k3s; echo 'disable: [servicelb]' > /etc/rancher/k3s/config.yaml";
    trial
        .machines()
        .run("cp1", &format!("{edit}; systemctl restart k3s"))
        .unwrap();
    assert_eq!(
        started_with(&trial, "cp1", "args"),
        json!([
            "server",
            "--disable",
            "servicelb",
            "--cluster-init",
            "--disable",
            "traefik",
            "--write-kubeconfig-mode",
            "644"
        ])
    );
    assert_running(&trial, &cluster, K3S).await;
}

#[tokio::test]
async fn hetzner_k3s_has_a_cloud_controller_that_no_chart_installed() {
    let (trial, cluster) = running!(hetzner_k3s, K3S);
    let worker = cluster.nodes.last().unwrap();
    let node = get(&trial, &format!("/api/v1/nodes/{}", worker.name));
    assert!(
        node["spec"]["providerID"]
            .as_str()
            .unwrap()
            .starts_with("hcloud://")
    );
    let plans = get(&trial, "/apis/upgrade.cattle.io/v1/plans");
    assert_eq!(plans["items"].as_array().unwrap().len(), 2);

    // A file that repeats a list of the unit's does not replace it.
    let edit = format!(
        "echo 'node-ip: {}' > /etc/rancher/k3s/config.yaml",
        worker.address
    );
    let restart = format!("{edit}; systemctl restart k3s-agent || journalctl -u k3s-agent");
    let log = trial.machines().run(&worker.name, &restart).unwrap();
    assert!(log.contains("bad --node-ip"), "{log}");

    let (trial, _) = running!(hetzner_k3s_without_load_balancer, K3S);
    assert!(
        !trial
            .resources()
            .await
            .iter()
            .any(|it| it.ends_with("shop-api"))
    );
}

#[tokio::test]
async fn the_hcloud_k3s_module_builds_its_cluster_from_user_data_alone() {
    let (trial, cluster) = running!(hcloud_k3s, K3S);
    assert_eq!(
        started_with(&trial, "k3s-controller-02", "env")["K3S_URL"],
        "https://10.0.0.2:6443"
    );
    let mounted = trial
        .machines()
        .run("k3s-storage-01", "mountpoint /mnt/$(ls /mnt)");
    assert!(mounted.is_ok(), "{mounted:?}");
    let known_hosts = std::fs::read_to_string(cluster.known_hosts.unwrap()).unwrap();
    assert!(known_hosts.contains("k3s-bastion ssh-ed25519 "));

    let (trial, _) = running!(hcloud_k3s_without_bastion, K3S);
    assert!(
        !trial
            .resources()
            .await
            .iter()
            .any(|it| it.ends_with("bastion"))
    );
}

#[tokio::test]
async fn talos_takes_its_address_from_the_drive_that_proxmox_fills() {
    let (trial, _) = running!(talos_by_terraform, KUBERNETES);
    let path = "/api2/json/nodes/pve1/qemu/800/config";
    let config = trial
        .sandbox
        .call(Service::Proxmox, "GET", path, Value::Null)
        .await
        .unwrap();
    assert_eq!(
        config.body["data"]["ide2"],
        "local-lvm:vm-800-cloudinit,media=cdrom"
    );
}

#[tokio::test]
async fn talhelpers_vms_are_the_existing_machines_of_a_cluster_file() {
    let (mut trial, cluster) = running!(talhelper, KUBERNETES);
    let nodes = cluster.nodes.iter().filter(|it| it.is_control_plane);
    let nodes =
        nodes.map(|it| json!({"name": format!("new-{}", it.name), "addresses": [it.address]}));
    trial.file = json!({
        "version": 1, "name": "home", "provider": {"existing": {}}, "api": {"host": "192.168.10.20"},
        "distribution": {"talos": {"version": foreign::TALOS, "kubernetes": KUBERNETES}},
        "pools": [{"name": "control", "role": "controlPlane", "nodes": Value::from_iter(nodes)}],
    });
    trial
        .sandbox
        .furnish(trial.project().unwrap().cluster())
        .await
        .unwrap();
    assert!(trial.machines().is_in_try_mode("kmaster1").is_ok());
    assert!(trial.machines().is_in_try_mode("new-kmaster1").is_err());
}
