//! Autoscaled pools, beside a stand-in autoscaler that works between our runs and during them.

use std::collections::BTreeSet;
use std::time::Duration;

use keelwright_lifecycle::{Intent, LockPolicy, Subject};
use keelwright_sandbox::Cut;
use keelwright_tests::{Shape, Trial, listed};
use serde_json::{Value, json};

scenarios!(
    hetzner_k3s: Hetzner K3s,
    hetzner_kubeadm: Hetzner Kubeadm,
    hetzner_talos: Hetzner Talos
    => [a_whole_life]
);
scenarios!(none k3s: Hetzner K3s, kubeadm: Hetzner Kubeadm, talos: Hetzner Talos => [its_nodes_outlive_no_key, a_backup_of_other_nodes_is_restored]);
scenarios!(none hetzner_k3s_alone: Hetzner K3s => [
    a_pool_with_no_public_address_grows_from_zero,
    with_no_network_plugin_nothing_waits_for_the_autoscaler,
    a_pool_changes_between_a_count_and_bounds,
    a_roll_whose_pods_find_no_node_stays_stopped,

    a_run_that_is_killed_leaves_no_server_behind,
]);
scenarios!(
    azure_k3s: Azure K3s,
    azure_kubeadm: Azure Kubeadm,
    azure_talos: Azure Talos
    => [a_whole_life]
);

const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/default/deployments";

fn at(shape: Shape, minor: u32) -> Value {
    let mut distribution = shape.distribution(minor);
    if let Some(talos) = distribution.get_mut("talos") {
        talos["version"] = json!("v1.14.2");
    }
    distribution
}

fn file(shape: Shape, min: u32) -> Value {
    let mut file = shape.cluster(1, 1);
    file["distribution"] = at(shape, 34);
    file["pools"].as_array_mut().unwrap().push(json!({
        "name": "burst",
        "machine": shape.machine(false),
        "autoscale": {"min": min, "max": 3},
        "labels": {"example.com/for": "batch"},
        "taints": ["example.com/for=batch:NoSchedule"],
    }));
    file
}

/// Asks for so many pods that only the pool takes, one on each node.
fn demand(trial: &Trial, replicas: usize) {
    let pod = json!({
        "nodeSelector": {"example.com/for": "batch"},
        "tolerations": [{"key": "example.com/for", "operator": "Exists"}],
        "containers": [{"name": "job", "image": "job", "ports": [{"containerPort": 80, "hostPort": 80}]}],
    });
    let labels = json!({"app": "batch"});
    let spec = json!({"replicas": replicas, "selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}});
    let deployment = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "batch"}, "spec": spec});
    let changed = trial.kubernetes("PATCH", &format!("{DEPLOYMENTS}/batch"), &deployment);
    changed
        .or_else(|| trial.kubernetes("POST", DEPLOYMENTS, &deployment))
        .unwrap();
}

fn nodes(trial: &Trial) -> Vec<Value> {
    let list = trial
        .kubernetes(
            "GET",
            "/api/v1/nodes?labelSelector=example.com/for",
            &Value::Null,
        )
        .unwrap();
    list["items"].as_array().unwrap().clone()
}

/// The names of the pool's nodes, once there are so many.
async fn settled(trial: &Trial, count: usize) -> BTreeSet<String> {
    let deadline = std::time::Instant::now() + Duration::from_secs(120);
    loop {
        let nodes = nodes(trial);
        if nodes.len() == count && nodes.iter().all(|it| it["spec"]["providerID"].is_string()) {
            return nodes
                .iter()
                .map(|it| it["metadata"]["name"].as_str().unwrap().to_owned())
                .collect();
        }
        let failure = trial.sandbox.autoscaler_failure().await.unwrap();
        assert!(
            std::time::Instant::now() < deadline,
            "not {count} nodes ({failure:?}): {nodes:?}"
        );
        tokio::time::sleep(Duration::from_millis(25)).await;
    }
}

async fn a_whole_life(shape: Shape) {
    let mut trial = Trial::running(file(shape, 1)).await;
    assert_eq!(nodes(&trial).len(), 1, "`apply` waits for the least size");
    let planned = trial.addresses();

    demand(&trial, 5);
    let first = settled(&trial, 3).await;
    assert_eq!(listed(&trial.plan().await.changes), [""; 0]);
    let status = trial.status().await;
    let shown = status
        .nodes
        .iter()
        .filter(|it| it.autoscaled.is_some() && it.ready);
    assert_eq!(BTreeSet::from_iter(shown.map(|it| it.name.clone())), first);
    for node in nodes(&trial) {
        let address = node["status"]["addresses"][0]["address"]
            .as_str()
            .unwrap()
            .parse()
            .unwrap();
        let lock = trial
            .project()
            .unwrap()
            .addresses(LockPolicy::ReadOnly)
            .unwrap();
        assert!(
            lock.addresses.autoscaled_subnet("burst")[0].contains::<&std::net::IpAddr>(&address)
        );
        assert!(planned.values().all(|it| !it.contains(&address)));
    }

    // One node is left idle, and goes while the upgrade runs or before.
    demand(&trial, 2);
    trial.file["distribution"] = at(shape, 35);
    trial.apply().await;
    let upgraded = settled(&trial, 2).await;
    assert!(upgraded.is_disjoint(&first));
    for node in nodes(&trial) {
        assert_eq!(
            node["status"]["nodeInfo"]["kubeletVersion"],
            shape.kubelet_version(35)
        );
    }

    let before = trial.sandbox.user_data().await.unwrap();
    trial.succeed(Intent::rotate(Subject::Tokens)).await;
    let rotated = settled(&trial, 2).await;
    assert!(rotated.is_disjoint(&upgraded));
    let after = trial.sandbox.user_data().await.unwrap();
    assert_ne!(
        before[upgraded.first().unwrap()],
        after[rotated.first().unwrap()]
    );
    assert_eq!(listed(&trial.plan().await.changes), [""; 0]);

    let other = trial.fork().await;
    other.succeed(Intent::destroy()).await;
    assert_eq!(other.resources().await, [""; 0]);

    trial.file["pools"].as_array_mut().unwrap().pop();
    trial.apply().await;
    trial.assert_healthy().await;
    let left = trial.resources().await;
    assert!(
        !left
            .iter()
            .any(|it| it.contains("burst") || it.contains("autoscaled")),
        "{left:?}"
    );
    assert_eq!(trial.addresses(), planned);
}

async fn a_pool_with_no_public_address_grows_from_zero(shape: Shape) {
    let mut file = file(shape, 0);
    file["access"]["bastion"] = json!({"dedicated": {"machine": shape.machine(false)}});
    file["pools"][2]["publicIp"] = json!(false);
    let trial = Trial::running(file).await;
    assert_eq!(nodes(&trial).len(), 0);
    demand(&trial, 1);
    settled(&trial, 1).await;
    assert_eq!(listed(&trial.plan().await.changes), [""; 0]);
    demand(&trial, 0);
    settled(&trial, 0).await;
    assert_eq!(listed(&trial.plan().await.changes), [""; 0]);
    trial.assert_healthy().await;
}

async fn with_no_network_plugin_nothing_waits_for_the_autoscaler(shape: Shape) {
    let mut file = file(shape, 1);
    file["addons"] = json!({"cni": "none"});
    let trial = Trial::new(file).await;
    trial.succeed(Intent::apply()).await;
    assert_eq!(nodes(&trial).len(), 0);
}

async fn a_pool_changes_between_a_count_and_bounds(shape: Shape) {
    let mut trial = Trial::running(file(shape, 1)).await;
    let autoscaled = trial.file.clone();
    trial.file["pools"][2]
        .as_object_mut()
        .unwrap()
        .remove("autoscale");
    trial.file["pools"][2]["count"] = json!(1);
    trial.apply().await;
    trial.assert_healthy().await;
    assert_eq!(
        settled(&trial, 1).await,
        ["demo-burst-01".to_owned()].into()
    );
    trial.file = autoscaled;
    demand(&trial, 1);
    assert!(
        trial
            .plan()
            .await
            .world()
            .nodes
            .iter()
            .any(|it| it.succeeded_by.is_some())
    );
    trial.apply().await;
    let first = settled(&trial, 1).await;
    assert!(!first.contains("demo-burst-01"));
    trial.succeed(Intent::replace(first.first().unwrap())).await;
    assert!(settled(&trial, 1).await.is_disjoint(&first));
}

async fn its_nodes_outlive_no_key(shape: Shape) {
    let trial = Trial::running(file(shape, 1)).await;
    demand(&trial, 1);
    for subject in [
        Subject::Ca,
        Subject::ServiceAccounts,
        Subject::Encryption,
        Subject::Ssh,
    ] {
        trial.succeed(Intent::rotate(subject)).await;
        settled(&trial, 1).await;
        assert_eq!(trial.machines().distrust().unwrap(), [""; 0]);
        assert_eq!(listed(&trial.plan().await.changes), [""; 0]);
    }
}

async fn a_roll_whose_pods_find_no_node_stays_stopped(shape: Shape) {
    let mut trial = Trial::running(file(shape, 0)).await;
    demand(&trial, 3);
    settled(&trial, 3).await;
    trial.gate_limit = Duration::from_secs(10);
    let good = trial.file.clone();
    trial.file["pools"][2]["labels"]["example.com/for"] = json!("other");
    for _ in 0..2 {
        assert!(trial.fail(Intent::apply()).await.contains("has no node"));
        assert_eq!(nodes(&trial).len(), 2);
    }
    (trial.file, trial.gate_limit) = (good, Duration::from_secs(600));
    trial.apply().await;
    settled(&trial, 3).await;
}

async fn a_backup_of_other_nodes_is_restored(shape: Shape) {
    let trial = Trial::running(file(shape, 1)).await;
    let first = settled(&trial, 1).await;
    let backup = trial.session().await.unwrap().backup().await.unwrap();
    trial.succeed(Intent::replace(first.first().unwrap())).await;
    let second = settled(&trial, 1).await;
    trial.succeed(Intent::restore(backup)).await;
    assert!(settled(&trial, 1).await.is_disjoint(&(&first | &second)));
    assert_eq!(listed(&trial.plan().await.changes), [""; 0]);
}

async fn a_run_that_is_killed_leaves_no_server_behind(shape: Shape) {
    let running = Trial::running(file(shape, 1)).await;
    let (mut rolled, mut removed) = (running.file.clone(), running.file.clone());
    rolled["pools"][2]["labels"]["generation"] = json!("2");
    removed["pools"].as_array_mut().unwrap().pop();
    for (file, destroys, machines) in [
        (rolled, false, 3),
        (removed, false, 2),
        (running.file.clone(), true, 0),
    ] {
        let intent = || {
            if destroys {
                Intent::destroy()
            } else {
                Intent::apply()
            }
        };
        for write in 1.. {
            let mut trial = running.fork().await;
            trial.file = file.clone();
            if !trial.run_until_cut(intent(), Cut::After(write)).await {
                assert!(write > 3);
                break;
            }
            trial.succeed(intent()).await;
            let left = trial.resources().await;
            assert_eq!(
                left.iter().filter(|it| it.starts_with("machine")).count(),
                machines,
                "after write {write}: {left:?}"
            );
            assert_eq!(
                trial
                    .session()
                    .await
                    .unwrap()
                    .plan(intent())
                    .await
                    .unwrap()
                    .changes,
                []
            );
        }
    }
}
