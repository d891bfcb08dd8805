//! What only kubeadm does: packages, containerd, and upgrades that must come before a join.

use keelwright_lifecycle::Intent;
use keelwright_model::{DistributionKind, ProviderKind};
use keelwright_tests::{Shape, Trial};
use serde_json::{Value, json};

const EXISTING: Shape = Shape(ProviderKind::Existing, DistributionKind::Kubeadm);
const FIRST: &str = "demo-control-01";

fn on_the_first(trial: &Trial, command: &str) -> String {
    trial.machines().run(FIRST, command).unwrap()
}

#[tokio::test]
async fn an_expired_key_is_named_and_a_mirror_and_a_busy_apt_are_no_obstacle() {
    let mut file = EXISTING.cluster(1, 0);
    file["distribution"] = EXISTING.distribution(31);
    // By default the key is a later release's, which is the same key with a later end.
    Trial::running(file.clone()).await;

    file["distribution"]["kubeadm"]["packageRepository"] =
        json!("https://pkgs.k8s.io/core:/stable:");
    let mut trial = Trial::new(file).await;
    let error = trial.fail(Intent::apply()).await;
    assert!(
        error.contains("signing key has expired") && error.contains("packageRepository"),
        "{error}"
    );

    trial.file["distribution"]["kubeadm"]["packageRepository"] =
        json!("https://apt.example.com/kubernetes");
    on_the_first(
        &trial,
        "mkdir -p /var/lib/apt/lists; echo held > /var/lib/apt/lists/lock",
    );
    trial.apply().await;
    let pause = on_the_first(&trial, "grep sandbox_image /etc/containerd/config.toml");
    assert!(pause.contains("registry.k8s.io/pause:3.10.1"), "{pause}");
}

#[tokio::test]
async fn a_containerd_that_would_not_do_is_refused() {
    let mut file = Shape(ProviderKind::Hetzner, DistributionKind::Kubeadm).cluster(1, 0);
    file["distribution"] = EXISTING.distribution(38);
    file["pools"][0]["machine"]["image"] = json!("debian-13");
    let mut trial = Trial::new(file).await;
    let error = trial.fail(Intent::apply()).await;
    assert!(error.contains("needs containerd 2"), "{error}");

    on_the_first(
        &trial,
        "echo 'SystemdCgroup = true' > /etc/containerd/config.toml",
    );
    trial.file["distribution"] = EXISTING.distribution(35);
    trial.apply().await;
    trial.file["registryMirrors"] = json!({"docker.io": ["https://mirror.example.com"]});
    let error = trial.fail(Intent::apply()).await;
    assert!(
        error.contains("`registryMirrors` would do nothing"),
        "{error}"
    );
}

#[tokio::test]
async fn an_upgrade_comes_before_a_join_and_leaves_no_detour_and_no_stale_kube_vip() {
    let mut trial = Trial::running(EXISTING.cluster(3, 0)).await;
    EXISTING.resize(&mut trial.file, 0, 4);
    trial.file["distribution"] = EXISTING.distribution(34);
    trial.apply().await;
    assert!(on_the_first(&trial, "cat /run/kube-vip/admin.conf").contains("renewed for v1.34.3"));

    trial.file["distribution"]["kubeadm"]["etcdArgs"] =
        json!({"quota-backend-bytes": "4000000000"});
    trial.apply().await;
    let manifest = on_the_first(&trial, "cat /etc/kubernetes/manifests/kube-apiserver.yaml");
    assert!(
        manifest.contains("--etcd-servers=https://127.0.0.1:2379"),
        "{manifest}"
    );
}

#[tokio::test]
async fn a_cloud_controller_that_comes_later_takes_on_the_nodes() {
    let mut file = Shape(ProviderKind::Hetzner, DistributionKind::Kubeadm).cluster(1, 0);
    file["addons"] = json!({"cloudController": false, "storage": false});
    let mut trial = Trial::running(file).await;
    trial.file["addons"]["cloudController"] = json!(true);
    trial.apply().await;
    let node = trial
        .kubernetes("GET", &format!("/api/v1/nodes/{FIRST}"), &Value::Null)
        .unwrap();
    assert!(
        node["spec"]["providerID"].to_string().contains("hcloud://"),
        "{node}"
    );
    let excluding = "node.kubernetes.io/exclude-from-external-load-balancers";
    assert_eq!(node["metadata"]["labels"][excluding], Value::Null);
}

#[tokio::test]
async fn an_upgrade_goes_by_the_arguments_that_come_with_it() {
    let mut file = EXISTING.cluster(1, 0);
    file["distribution"]["kubeadm"]["apiServerArgs"] = json!({"event-ttl": "2h"});
    let mut trial = Trial::running(file).await;
    trial.file["distribution"] = EXISTING.distribution(34);
    trial.file["distribution"]["kubeadm"]["files"] =
        json!([{"path": "/etc/audit/policy.yaml", "content": "rules: []"}]);
    trial.file["distribution"]["kubeadm"]["apiServerArgs"] =
        json!({"audit-policy-file": "/etc/audit/policy.yaml"});
    trial.apply().await;
    let manifest = on_the_first(&trial, "cat /etc/kubernetes/manifests/kube-apiserver.yaml");
    assert!(
        manifest.contains("audit-policy-file") && !manifest.contains("event-ttl"),
        "{manifest}"
    );
    assert_eq!(
        on_the_first(&trial, "cat /etc/audit/policy.yaml"),
        "rules: []"
    );
}

#[tokio::test]
async fn a_worker_whose_join_loses_the_api_joins_again_but_not_for_ever() {
    let tokens = |trial: &Trial| {
        let secrets = trial.kubernetes(
            "GET",
            "/api/v1/namespaces/kube-system/secrets",
            &Value::Null,
        );
        secrets
            .unwrap()
            .to_string()
            .matches("bootstrap-token-")
            .count()
    };
    let mut trial = Trial::new(EXISTING.cluster(3, 1)).await;
    trial.machines().interrupt_joins("demo-work-01", 2).unwrap();
    trial.apply().await;
    trial.assert_healthy().await;
    assert_eq!(tokens(&trial), 0);

    EXISTING.resize(&mut trial.file, 1, 2);
    trial.machines().interrupt_joins("demo-work-02", 5).unwrap();
    let error = trial.fail(Intent::apply()).await;
    assert!(
        error.contains("kubeadm join") && error.contains("connection refused"),
        "{error}"
    );
    assert_eq!(tokens(&trial), 0);
    trial.apply().await;
    trial.assert_healthy().await;
}
