//! Secrets in etcd.

use keelwright_lifecycle::Intent;
use keelwright_model::DistributionKind::{K3s, Kubeadm};
use keelwright_model::ProviderKind::Existing;
use keelwright_tests::{Shape, Trial};
use serde_json::{Value, json};

const SERVERS: [&str; 3] = ["demo-control-01", "demo-control-02", "demo-control-03"];

fn k3s_encrypts(trial: &Trial, server: &str) -> bool {
    let status = trial
        .machines()
        .run(server, "k3s secrets-encrypt status --output=json");
    serde_json::from_str::<Value>(&status.unwrap()).unwrap()["enable"] == true
}

fn k3s(version: &str, options: Value) -> Value {
    json!({"k3s": {"version": version, "serverOptions": options}})
}

#[tokio::test]
async fn a_new_k3s_cluster_encrypts_and_cannot_stop() {
    let mut trial = Trial::running(Shape(Existing, K3s).cluster(1, 0)).await;
    assert!(k3s_encrypts(&trial, SERVERS[0]));
    trial.file["distribution"]["k3s"]["serverOptions"] = json!({"secrets-encryption": false});
    assert!(
        trial
            .fail(Intent::apply())
            .await
            .contains("secrets-encryption cannot change")
    );
}

#[tokio::test]
async fn a_running_k3s_cluster_follows_its_procedure_once_its_release_has_one() {
    let mut file = Shape(Existing, K3s).cluster(3, 0);
    file["distribution"] = k3s("v1.34.5+k3s1", json!({"secrets-encryption": false}));
    let mut trial = Trial::running(file).await;
    trial.file["distribution"] = k3s("v1.34.5+k3s1", json!({"secrets-encryption": true}));
    assert!(trial.fail(Intent::apply()).await.contains("v1.34.6"));
    trial.file["distribution"] = k3s("v1.34.5+k3s1", json!({}));
    let plan = trial.plan().await;
    assert!(
        plan.changes.is_empty()
            && plan
                .warnings
                .iter()
                .any(|it| it.message.contains("not encrypted"))
    );

    trial.file["distribution"] = k3s("v1.34.6+k3s1", json!({}));
    trial.succeed(Intent::apply()).await;
    assert!(!k3s_encrypts(&trial, SERVERS[0]));
    trial.apply().await;
    assert!(SERVERS.iter().all(|server| k3s_encrypts(&trial, server)));
    trial.assert_healthy().await;
}

#[tokio::test]
async fn a_running_kubeadm_cluster_learns_to_read_before_it_writes() {
    let trial = Trial::new(Shape(Existing, Kubeadm).cluster(2, 0)).await;
    let lock = trial.path("cluster.lock");
    let providers = |server| {
        let manifest = "cat /etc/kubernetes/manifests/kube-apiserver.yaml";
        let manifest = trial.machines().run(server, manifest).unwrap();
        ["writing", "reading"]
            .into_iter()
            .find(|it| manifest.contains(&format!("encryption-{it}")))
    };
    trial.apply().await;
    assert_eq!(providers(SERVERS[1]), Some("writing"));

    // As the first release left it.
    for server in &SERVERS[..2] {
        let strip = "cd /etc/keelwright; grep -v encryption- kubeadm.yaml > applied.yaml; cp applied.yaml kubeadm.yaml; \
            kubeadm init phase control-plane all --config kubeadm.yaml";
        trial.machines().run(server, strip).unwrap();
    }
    let mut stored: Value = serde_json::from_slice(&std::fs::read(&lock).unwrap()).unwrap();
    stored
        .as_object_mut()
        .unwrap()
        .remove("encryption")
        .unwrap();
    std::fs::write(&lock, stored.to_string()).unwrap();
    let proof = "/api/v1/namespaces/kube-system/configmaps/keelwright-secrets-encrypted";
    trial.kubernetes("DELETE", proof, &Value::Null).unwrap();

    let seen = std::cell::RefCell::new(Vec::new());
    let watch = async {
        loop {
            seen.borrow_mut()
                .push([providers(SERVERS[0]), providers(SERVERS[1])]);
            tokio::time::sleep(std::time::Duration::from_millis(1)).await;
        }
    };
    tokio::select! { biased; () = watch => {}, _ = trial.apply() => {} }
    let mut seen = seen.take();
    seen.dedup();
    let (read, write) = (Some("reading"), Some("writing"));
    assert_eq!(
        seen,
        [
            [None, None],
            [read, None],
            [read, read],
            [write, read],
            [write, write]
        ]
    );
    assert!(trial.kubernetes("GET", proof, &Value::Null).is_some());
}
