//! Growing, shrinking and ending a cluster.

use keelwright_lifecycle::Intent;
use keelwright_model::ProviderKind;
use keelwright_tests::{Shape, Trial, listed};
use serde_json::{Value, json};

scenarios! {
    hetzner_k3s: Hetzner K3s, proxmox_talos: Proxmox Talos, azure_kubeadm: Azure Kubeadm
    => [grows_and_shrinks, a_volume_outlives_its_node, destroy_honours_protect_and_needs_no_live_cluster]
}

scenarios! { existing_k3s: Existing K3s => [grows_and_shrinks, a_blocked_drain_names_the_pod] }

async fn grows_and_shrinks(shape: Shape) {
    let mut trial = Trial::running(shape.cluster(1, 1)).await;
    let before = trial.addresses();
    for (control_planes, workers) in [(3, 2), (1, 1)] {
        shape.resize(&mut trial.file, 0, control_planes);
        shape.resize(&mut trial.file, 1, workers);
        trial.apply().await;
        trial.assert_healthy().await;
        assert!(
            before
                .iter()
                .all(|(node, addresses)| trial.addresses()[node] == *addresses)
        );
    }

    trial.file["pools"].as_array_mut().unwrap().pop();
    assert!(listed(&trial.plan().await.changes).contains(&"delete node demo-work-01".to_owned()));
    trial.apply().await;
    trial.assert_healthy().await;
    assert!(
        trial
            .resources()
            .await
            .iter()
            .all(|resource| !resource.contains("work-"))
    );
    let only = trial
        .kubernetes("GET", "/api/v1/nodes/demo-control-01", &Value::Null)
        .unwrap();
    assert!(
        only["spec"]["taints"].as_array().is_none_or(Vec::is_empty),
        "with no worker it must take workloads: {only}"
    );
}

async fn a_blocked_drain_names_the_pod(shape: Shape) {
    let mut trial = Trial::running(shape.cluster(1, 2)).await;
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "db-0", "labels": {"app": "db"}}, "spec": {"nodeName": "demo-work-02"}});
    trial
        .kubernetes("POST", "/api/v1/namespaces/default/pods", &pod)
        .unwrap();
    let budgets = "/apis/policy/v1/namespaces/default/poddisruptionbudgets";
    let spec = json!({"minAvailable": 1, "selector": {"matchLabels": {"app": "db"}}});
    trial.kubernetes("POST", budgets, &json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "db"}, "spec": spec})).unwrap();

    let before = trial.resources().await;
    shape.resize(&mut trial.file, 1, 1);
    let error = trial.fail(Intent::apply()).await;
    assert!(
        error.contains("default/db-0") && error.contains("demo-work-02"),
        "{error}"
    );
    assert_eq!(trial.resources().await, before);

    // Thinking better of it puts the node back in service.
    shape.resize(&mut trial.file, 1, 2);
    trial.apply().await;
    assert_ne!(
        trial
            .kubernetes("GET", "/api/v1/nodes/demo-work-02", &Value::Null)
            .unwrap()["spec"]["unschedulable"],
        json!(true)
    );

    shape.resize(&mut trial.file, 1, 1);
    trial
        .kubernetes("DELETE", &format!("{budgets}/db"), &Value::Null)
        .unwrap();
    trial.apply().await;
    trial.assert_healthy().await;
    assert_eq!(
        trial.resources().await == before,
        shape.0 == ProviderKind::Existing
    );
}

async fn a_volume_outlives_its_node(shape: Shape) {
    let mut file = shape.cluster(1, 1);
    file["pools"][1]["volumes"] = json!([{"name": "data", "size": "10GiB"}]);
    let has_a_shell = shape.1.uses_ssh();
    if has_a_shell {
        file["pools"][1]["volumes"][0]["format"] = json!("ext4");
    }
    let mut trial = Trial::running(file).await;
    let (resources, addresses) = (trial.resources().await, trial.addresses());
    if has_a_shell {
        trial
            .machines()
            .run("demo-work-01", "echo precious > /mnt/data/file")
            .unwrap();
    }

    shape.resize(&mut trial.file, 1, 0);
    let outcome = trial.apply().await;
    assert_eq!(
        outcome
            .kept
            .iter()
            .filter(|kept| kept.kind == "volume")
            .count(),
        1
    );
    assert!(outcome.changes.iter().all(|change| !change.loses_data));

    shape.resize(&mut trial.file, 1, 1);
    trial.apply().await;
    trial.succeed(Intent::replace("demo-work-01")).await;
    trial.assert_healthy().await;
    assert_eq!(
        (trial.resources().await, trial.addresses()),
        (resources, addresses)
    );
    if has_a_shell {
        assert_eq!(
            trial
                .machines()
                .run("demo-work-01", "cat /mnt/data/file")
                .unwrap(),
            "precious\n"
        );
    }
}

async fn destroy_honours_protect_and_needs_no_live_cluster(shape: Shape) {
    let mut trial = Trial::running(shape.cluster(1, 1)).await;
    let resources = trial.resources().await;
    trial.file["protect"] = json!(true);
    assert!(trial.fail(Intent::destroy()).await.contains("protect"));
    assert_eq!(trial.resources().await, resources);

    trial.file["protect"] = json!(false);
    trial
        .sandbox
        .remove("machine", "demo-control-01")
        .await
        .unwrap();
    trial.succeed(Intent::destroy()).await;
    assert_eq!(trial.resources().await, [""; 0]);

    trial.apply().await;
    trial.assert_healthy().await;
}

#[tokio::test]
async fn a_drain_waits_for_the_volumes_of_the_pods_that_have_left() {
    let shape = Shape(
        ProviderKind::Existing,
        keelwright_model::DistributionKind::K3s,
    );
    let mut trial = Trial::running(shape.cluster(1, 1)).await;
    let create = |path: &str, name: &str, spec: Value| {
        let metadata =
            json!({"name": name, "ownerReferences": [{"kind": "DaemonSet", "uid": "1"}]});
        trial
            .kubernetes("POST", path, &json!({"metadata": metadata, "spec": spec}))
            .unwrap();
    };
    for volume in ["idle", "in-use"] {
        let spec = json!({"nodeName": "demo-work-01", "source": {"persistentVolumeName": volume}});
        create("/apis/storage.k8s.io/v1/volumeattachments", volume, spec);
    }
    create(
        "/api/v1/namespaces/default/persistentvolumeclaims",
        "logs",
        json!({"volumeName": "in-use"}),
    );
    let volumes = json!([{"persistentVolumeClaim": {"claimName": "logs"}}]);
    create(
        "/api/v1/namespaces/default/pods",
        "agent",
        json!({"nodeName": "demo-work-01", "volumes": volumes}),
    );

    shape.resize(&mut trial.file, 1, 0);
    trial.apply().await;
    let said = trial.transcript().concat();
    assert!(
        said.contains("to be detached from demo-work-01: idle\""),
        "{said}"
    );
}

#[tokio::test]
#[ignore = "slow"]
async fn a_hetzner_cluster_outgrows_its_network_and_no_node_moves() {
    let shape = Shape(
        ProviderKind::Hetzner,
        keelwright_model::DistributionKind::K3s,
    );
    let mut file = shape.cluster(1, 2);
    // Room for what an autoscaler may make fills the first network with no server at all.
    file["distribution"] = shape.distribution(34);
    file["access"]["bastion"] = json!({"dedicated": {"machine": shape.machine(false)}});
    file["pools"][1]["publicIp"] = json!(false);
    let burst = json!({"name": "burst", "machine": shape.machine(false), "autoscale": {"min": 0, "max": 80}});
    file["pools"].as_array_mut().unwrap().push(burst);
    let mut trial = Trial::running(file).await;
    let (before, resources) = (trial.addresses(), trial.resources().await);

    shape.resize(&mut trial.file, 1, 20);
    let plan = trial.plan().await;
    assert!(
        plan.report
            .problems()
            .iter()
            .any(|it| it.cause.contains("routers"))
    );
    assert!(
        plan.changes.iter().all(|it| !before.contains_key(&it.name)),
        "{:?}",
        listed(&plan.changes)
    );
    trial.apply().await;
    trial.assert_healthy().await;
    assert!(
        before
            .iter()
            .all(|(node, addresses)| trial.addresses()[node] == *addresses)
    );
    assert!(
        trial
            .resources()
            .await
            .contains(&"network demo--2".to_owned())
    );

    trial.lose("machine", "demo--router-2").await;
    trial.apply().await;
    trial.assert_healthy().await;

    let other = trial.fork().await;
    other.succeed(Intent::destroy()).await;
    assert_eq!(other.resources().await, [""; 0]);

    shape.resize(&mut trial.file, 1, 2);
    trial.apply().await;
    assert_eq!(trial.resources().await, resources);
}

#[tokio::test]
async fn all_new_workers_begin_before_the_first_has_joined() {
    let shape = Shape(
        ProviderKind::Existing,
        keelwright_model::DistributionKind::K3s,
    );
    let mut trial = Trial::running(shape.cluster(1, 1)).await;
    let earlier = trial.transcript().len();
    shape.resize(&mut trial.file, 1, 51);
    trial.apply().await;
    let events = trial.transcript().into_iter().skip(earlier);
    let first = events.take_while(|it| !it.starts_with("Finished("));
    assert_eq!(first.filter(|it| it.starts_with("Started(")).count(), 50);
    trial.assert_healthy().await;
}
