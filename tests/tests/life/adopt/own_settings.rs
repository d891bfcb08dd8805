//! What the owner of a cluster has set up in it, beside what its tool does.

use super::*;

fn add_to_servers(trial: &Trial, old: &Foreign, options: &str) {
    let folder = "/etc/rancher/k3s/config.yaml.d";
    let script = format!("mkdir -p {folder}; echo '{options}' > {folder}/own.yaml");
    for server in old.nodes.iter().filter(|it| it.is_control_plane) {
        trial.machines().run(&server.name, &script).unwrap();
    }
}

#[tokio::test]
async fn kube_proxy_keeps_its_configuration_and_learns_a_wider_range() {
    const MAP: &str = "/api/v1/namespaces/kube-system/configmaps/kube-proxy";
    let (mut trial, old) = found!(kubeadm, None);
    let settings = |trial: &Trial| -> Value {
        let map = trial.kubernetes("GET", MAP, &Value::Null).unwrap();
        serde_saphyr::from_str(map["data"]["config.conf"].as_str().unwrap()).unwrap()
    };
    let mut own = settings(&trial);
    own["mode"] = json!("nftables");
    let patch = json!({"data": {"config.conf": serde_saphyr::to_string(&own).unwrap()}});
    trial.kubernetes("PATCH", MAP, &patch).unwrap();
    adopt(&mut trial, &old).await;

    trial.file["network"]["pods"] = json!("10.244.0.0/15");
    trial.apply().await;
    own["clusterCIDR"] = json!("10.244.0.0/15");
    assert_eq!(settings(&trial), own);
}

#[tokio::test]
async fn the_kubeconfig_that_k3s_writes_is_no_file_to_copy() {
    let (trial, old) = found!(k3s, None);
    add_to_servers(&trial, &old, "write-kubeconfig: /etc/rancher/k3s/k3s.yaml");
    let settings = find(&trial)
        .await
        .map_err(|it| it.to_string())
        .unwrap()
        .settings;
    assert_eq!(
        settings["distribution"]["k3s"]["serverOptions"]["write-kubeconfig"],
        "/etc/rancher/k3s/k3s.yaml"
    );
    assert_eq!(settings["os"]["files"], Value::Null);
}

#[tokio::test]
async fn snapshots_in_s3_give_way_to_backups_and_their_key_is_not_copied() {
    let (mut trial, old) = found!(k3s, None);
    let options = "{etcd-s3: true, etcd-s3-bucket: etcd, etcd-s3-secret-key: plum}";
    add_to_servers(&trial, &old, options);
    let error = find(&trial).await.err().unwrap().to_string();
    assert!(error.contains("set `backups`"), "{error}");
    assert!(!error.contains("plum"), "{error}");

    trial.file["backups"] = json!({"schedule": "0 * * * *", "s3": {
        "endpoint": "https://s3.example.com", "bucket": "etcd", "accessKey": "backup", "secretKey": "${secrets.s3}",
    }});
    trial.file["secrets"]["values"]["s3"] = json!({"file": "s3"});
    std::fs::write(trial.path("s3"), "plum").unwrap();
    let adoption = find(&trial).await.map_err(|it| it.to_string()).unwrap();
    assert_says(&adoption, &["`backups` does that now"]);
    assert!(!adoption.settings.to_string().contains("etcd-s3"));
}

#[tokio::test]
async fn a_release_that_k3s_would_put_back_is_a_conflict() {
    let (trial, _) = found!(kube_hetzner, Some(Format::KubeHetzner));
    let chart = json!({
        "apiVersion": "helm.cattle.io/v1", "kind": "HelmChart", "metadata": {"name": "cert-manager"},
        "spec": {"chart": "cert-manager", "repo": "https://charts.jetstack.io", "targetNamespace": "cert-manager"},
    });
    let charts = "/apis/helm.cattle.io/v1/namespaces/kube-system/helmcharts";
    // The simulated Helm writes its own kind of record, which has no values to take over.
    let record = "/api/v1/namespaces/cert-manager/secrets/sh.helm.release.v1.cert-manager.v1";
    let data = trial.kubernetes("GET", record, &Value::Null).unwrap()["data"].take();
    trial.kubernetes("POST", charts, &chart).unwrap();
    trial
        .kubernetes("PATCH", record, &json!({"data": data}))
        .unwrap();
    let adoption = find(&trial).await.map_err(|it| it.to_string()).unwrap();
    assert_says(&adoption, &["annotate helmchart cert-manager"]);
}
