//! The objects of `addons.manifests`, from their first apply to their pruning.

use keelwright_lifecycle::Intent;
use keelwright_tests::{Shape, Trial};
use serde_json::{Value, json};

scenarios!(hetzner_k3s: Hetzner K3s, proxmox_talos: Proxmox Talos, azure_kubeadm: Azure Kubeadm => [objects_are_applied_mended_and_pruned]);

const FILE: &str = "
apiVersion: example.com/v1
kind: Issuer
metadata: {name: main, namespace: unused}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: settings, namespace: apps}
data: {a: one, b: two}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: issuing.example.com}
spec: {group: example.com, scope: Cluster, names: {kind: Issuer, plural: issuing}, versions: [{name: v1}]}
";
const SETTINGS: &str = "/api/v1/namespaces/apps/configmaps/settings";
const ISSUER: &str = "/apis/example.com/v1/issuing/main";

async fn objects_are_applied_mended_and_pruned(shape: Shape) {
    let namespace = |name| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": {"team": "a"}}});
    let mut file = shape.cluster(1, 0);
    file["addons"]["manifests"] = json!(["manifests", namespace("apps"), namespace("kube-system")]);
    let mut trial = Trial::new(file).await;
    std::fs::create_dir_all(trial.path("manifests/deep")).unwrap();
    std::fs::write(trial.path("manifests/README.md"), "no: [manifest").unwrap();
    let written = trial.path("manifests/deep/all.yml");
    std::fs::write(&written, FILE).unwrap();
    trial.apply().await;
    let get = |trial: &Trial, path| trial.kubernetes("GET", path, &Value::Null);
    let uid = get(&trial, ISSUER).unwrap()["metadata"]["uid"].clone();

    let by_hand = json!({"data": {"a": "edited", "theirs": "kept"}});
    trial.kubernetes("PATCH", SETTINGS, &by_hand).unwrap();
    let changes = trial.plan().await.changes;
    let shown = changes.iter().map(|it| format!("{it}: {}", it.reasons[0]));
    assert_eq!(
        Vec::from_iter(shown),
        ["update addon ConfigMap/apps/settings: data.a: (hidden) -> one"]
    );
    assert_eq!(get(&trial, SETTINGS).unwrap()["data"]["a"], "edited");

    // The Issuer has no namespace, so it is the same object under its new name.
    let edited = FILE
        .replace(", b: two", "")
        .replace(", namespace: unused", "");
    std::fs::write(&written, edited).unwrap();
    trial.apply().await;
    assert_eq!(
        get(&trial, SETTINGS).unwrap()["data"],
        json!({"a": "one", "theirs": "kept"})
    );
    assert_eq!(get(&trial, ISSUER).unwrap()["metadata"]["uid"], uid);

    trial.kubernetes("DELETE", ISSUER, &Value::Null).unwrap();
    trial.apply().await;
    assert!(get(&trial, ISSUER).is_some());

    let uid = get(&trial, ISSUER).unwrap()["metadata"]["uid"].clone();
    let owner =
        json!([{"apiVersion": "example.com/v1", "kind": "Issuer", "name": "main", "uid": uid}]);
    for (namespace, owners) in [("apps", json!([])), ("default", owner)] {
        let claim = json!({"metadata": {"name": "data", "ownerReferences": owners}, "status": {"phase": "Bound"}});
        let claims = format!("/api/v1/namespaces/{namespace}/persistentvolumeclaims");
        trial.kubernetes("POST", &claims, &claim).unwrap();
    }
    trial.file["addons"]["manifests"] = json!([]);
    let refusal = trial.fail(Intent::apply()).await;
    for loss in [
        "apps/data (Namespace/apps)",
        "default/data (Issuer.example.com/main)",
    ] {
        assert!(refusal.contains(loss), "{refusal}");
    }
    assert!(get(&trial, SETTINGS).is_some());

    trial.succeed(Intent::apply().deleting_volumes(true)).await;
    for (path, stays) in [
        (SETTINGS, false),
        (ISSUER, false),
        ("/api/v1/namespaces/apps", false),
        ("/api/v1/namespaces/kube-system", true),
        (
            "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/issuing.example.com",
            true,
        ),
    ] {
        assert_eq!(get(&trial, path).is_some(), stays, "{path}");
    }
    assert_eq!(trial.plan().await.changes, []);
}
