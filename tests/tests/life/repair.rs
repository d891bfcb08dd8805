//! Machines that vanish or sicken, and the way back from a backup.

use keelwright_lifecycle::{Backup, Intent};
use keelwright_model::DistributionKind;
use keelwright_sandbox::machines::Health;
use keelwright_tests::{Shape, Trial, listed};
use serde_json::{Value, json};

scenarios! {
    hetzner_kubeadm: Hetzner Kubeadm, proxmox_k3s: Proxmox K3s, azure_talos: Azure Talos
    => [vanished_machines_come_back, sick_nodes_are_replaced, a_lost_quorum_is_restored_from_a_backup]
}

scenarios! { existing_kubeadm: Existing Kubeadm, existing_talos: Existing Talos, existing_k3s: Existing K3s => [a_healthy_node_is_replaced] }

scenarios! {
    alone_hetzner_k3s: Hetzner K3s, alone_hetzner_kubeadm: Hetzner Kubeadm, alone_hetzner_talos: Hetzner Talos
    => [the_only_control_plane_is_restored_on_a_new_machine, a_backup_is_the_way_back_from_an_upgrade]
}

scenarios! {
    killed_k3s: Existing K3s, killed_kubeadm: Existing Kubeadm
    => [a_killed_restore_is_finished_by_its_rerun, a_killed_destroy_is_finished_by_its_rerun]
}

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

/// The first control plane founded the cluster, and may be the access path.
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

async fn backup_between_two_writes(trial: &Trial) -> Backup {
    plant(trial, "before");
    let backup = trial.session().await.unwrap().backup().await.unwrap();
    plant(trial, "after");
    backup
}

async fn assert_restores(trial: &Trial, backup: Backup) {
    trial.succeed(Intent::restore(backup)).await;
    trial.assert_healthy().await;
    assert_eq!((has(trial, "before"), has(trial, "after")), (true, false));
}

/// Drops a run, as a kill would, once a shell test holds on a node.
async fn kill_when(trial: &Trial, intent: Intent, node: &str, test: &str) {
    let reached = async {
        while trial.machines().run(node, test).is_err() {
            tokio::task::yield_now().await;
        }
    };
    tokio::select! {
        biased;
        () = reached => {}
        result = trial.run(intent) => panic!("it ended before `{test}`: {result:?}"),
    }
}

async fn the_only_control_plane_is_restored_on_a_new_machine(shape: Shape) {
    let trial = Trial::running(shape.cluster(1, 0)).await;
    let backup = backup_between_two_writes(&trial).await;
    trial.lose("machine", "demo-control-01").await;
    assert_restores(&trial, backup).await;
    // Its Node came back with the id of the machine that is gone.
    assert_eq!(trial.plan().await.warnings, []);
}

async fn a_backup_is_the_way_back_from_an_upgrade(shape: Shape) {
    let mut trial = Trial::running(shape.cluster(1, 1)).await;
    let backup = backup_between_two_writes(&trial).await;
    trial.file["distribution"] = shape.distribution(34);
    trial.apply().await;
    trial.file["distribution"] = shape.distribution(33);
    assert_restores(&trial, backup).await;
    let versions = trial
        .status()
        .await
        .nodes
        .into_iter()
        .map(|node| node.version.unwrap());
    assert_eq!(Vec::from_iter(versions), vec![shape.kubelet_version(33); 2]);
    assert_eq!(trial.plan().await.warnings, []);
}

async fn a_killed_restore_is_finished_by_its_rerun(shape: Shape) {
    let trial = Trial::running(shape.cluster(3, 0)).await;
    let backup = backup_between_two_writes(&trial).await;
    let wiped = match shape.1 {
        DistributionKind::K3s => "test ! -e /var/lib/rancher/k3s/server",
        _ => "test ! -e /var/lib/etcd/member",
    };
    let restore = Intent::restore(backup.clone());
    kill_when(&trial, restore, "demo-control-02", wiped).await;
    assert_restores(&trial, backup).await;
}

async fn a_killed_destroy_is_finished_by_its_rerun(shape: Shape) {
    let trial = Trial::running(shape.cluster(1, 1)).await;
    let (begun, credential) = match shape.1 {
        DistributionKind::K3s => (
            "! systemctl is-active k3s-agent",
            "/etc/rancher/k3s/config.yaml",
        ),
        _ => (
            "test ! -e /etc/keelwright/applied.yaml",
            "/etc/kubernetes/kubelet.conf",
        ),
    };
    let has_credential = || {
        let test = format!("test -e {credential}");
        trial.machines().run("demo-work-01", &test).is_ok()
    };
    kill_when(&trial, Intent::destroy(), "demo-work-01", begun).await;
    assert!(has_credential());
    trial.succeed(Intent::destroy()).await;
    assert!(!has_credential());
}

async fn another_clusters_backup_is_refused_in_the_plan(shape: Shape) {
    let ours = Trial::running(shape.cluster(1, 0)).await;
    let theirs = Trial::running(shape.cluster(1, 0)).await;
    let backup = theirs.session().await.unwrap().backup().await.unwrap();
    let session = ours.session().await.unwrap();
    let error = session.plan(Intent::restore(backup)).await.unwrap_err();
    assert!(error.to_string().contains("other secrets"), "{error}");
}
