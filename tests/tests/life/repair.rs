//! Machines that vanish or sicken, and the way back from a backup.

use keelwright_lifecycle::{Backup, Intent};
use keelwright_sandbox::machines::Health;
use keelwright_tests::{Shape, Trial, listed};
use serde_json::{Value, json};

scenarios! {
    hetzner_k3s: Hetzner K3s, hetzner_talos: Hetzner Talos, hetzner_kubeadm: Hetzner Kubeadm,
    proxmox_k3s: Proxmox K3s, azure_talos: Azure Talos
    => [vanished_machines_come_back, sick_nodes_are_replaced, a_lost_quorum_is_restored_from_a_backup]
}

scenarios! { existing_kubeadm: Existing Kubeadm => [a_healthy_node_is_replaced] }

scenarios! { foreign: Proxmox Talos => [another_clusters_backup_is_refused_in_the_plan] }

const CONFIG_MAPS: &str = "/api/v1/namespaces/default/configmaps";

fn plant(trial: &Trial, name: &str) {
    trial
        .kubernetes(
            "POST",
            CONFIG_MAPS,
            &json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}}),
        )
        .unwrap();
}

fn has(trial: &Trial, name: &str) -> bool {
    trial
        .kubernetes("GET", &format!("{CONFIG_MAPS}/{name}"), &Value::Null)
        .is_some()
}

/// The first control plane founded the cluster, and may be the way in.
async fn vanished_machines_come_back(shape: Shape) {
    let trial = Trial::running(shape.cluster(3, 1)).await;
    let before = (trial.resources().await, trial.addresses());
    plant(&trial, "kept");
    for machine in ["demo-control-01", "demo-work-01"] {
        trial.sandbox.remove("machine", machine).await.unwrap();
    }
    let planned = listed(&trial.plan().await.changes);
    assert!(
        planned.contains(&"create machine demo-control-01".to_owned())
            && planned.contains(&"replace node demo-work-01".to_owned()),
        "{planned:?}"
    );
    trial.apply().await;
    trial.assert_healthy().await;
    assert!(has(&trial, "kept"));
    assert_eq!((trial.resources().await, trial.addresses()), before);
}

async fn sick_nodes_are_replaced(shape: Shape) {
    let trial = Trial::running(shape.cluster(3, 1)).await;
    let before = (trial.resources().await, trial.addresses());
    for node in ["demo-control-01", "demo-work-01"] {
        trial.machines().set_health(node, Health::Sick).unwrap();
        let plan = trial
            .session()
            .await
            .unwrap()
            .plan(Intent::replace(node))
            .await
            .unwrap();
        let (planned, made) = (
            listed(&plan.changes),
            listed(&trial.succeed(Intent::replace(node)).await.changes),
        );
        assert!(
            made.iter().all(|change| planned.contains(change)),
            "planned {planned:?}, made {made:?}"
        );
        assert!(
            made.contains(&format!("replace machine {node}")),
            "{made:?}"
        );
        trial.assert_healthy().await;
    }
    assert_eq!(trial.plan().await.changes, []);
    assert_eq!((trial.resources().await, trial.addresses()), before);
}

async fn a_healthy_node_is_replaced(shape: Shape) {
    let trial = Trial::running(shape.cluster(3, 1)).await;
    for node in ["demo-control-01", "demo-work-01"] {
        let uid = || {
            trial
                .kubernetes("GET", &format!("/api/v1/nodes/{node}"), &Value::Null)
                .unwrap()["metadata"]["uid"]
                .clone()
        };
        let before = uid();
        trial.succeed(Intent::replace(node)).await;
        trial.assert_healthy().await;
        assert_ne!(uid(), before);
    }
}

async fn a_lost_quorum_is_restored_from_a_backup(shape: Shape) {
    let trial = Trial::running(shape.cluster(3, 1)).await;
    let (project, file) = (trial.project().unwrap(), trial.path("backup"));
    plant(&trial, "before");
    trial
        .session()
        .await
        .unwrap()
        .backup()
        .await
        .unwrap()
        .write(&project, &file)
        .unwrap();
    plant(&trial, "after");

    for machine in ["demo-control-01", "demo-control-03"] {
        trial.sandbox.remove("machine", machine).await.unwrap();
    }
    let resources = trial.resources().await;
    let error = trial.fail(Intent::apply()).await;
    assert!(
        error.contains("quorum") && error.contains("keelwright restore"),
        "{error}"
    );
    assert_eq!(trial.resources().await, resources);

    trial
        .succeed(Intent::restore(Backup::read(&project, &file).unwrap()))
        .await;
    trial.assert_healthy().await;
    assert_eq!((has(&trial, "before"), has(&trial, "after")), (true, false));
    assert_eq!(trial.plan().await.changes, []);
}

async fn another_clusters_backup_is_refused_in_the_plan(shape: Shape) {
    let ours = Trial::running(shape.cluster(1, 0)).await;
    let theirs = Trial::running(shape.cluster(1, 0)).await;
    let backup = theirs.session().await.unwrap().backup().await.unwrap();
    let session = ours.session().await.unwrap();
    let error = session.plan(Intent::restore(backup)).await.unwrap_err();
    assert!(error.to_string().contains("other secrets"), "{error}");
}
