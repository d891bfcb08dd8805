//! Mishaps and changes of mind after which one more command must do.

use keelwright_lifecycle::Intent;
use keelwright_model::DistributionKind::{K3s, Talos};
use keelwright_model::ProviderKind::{Hetzner, Proxmox};
use keelwright_sandbox::machines::Health;
use keelwright_sandbox::{Cut, Faults};
use keelwright_tests::{Shape, Trial, listed};
use serde_json::json;

scenarios! {
    azure_kubeadm: Azure Kubeadm, hetzner_k3s: Hetzner K3s, proxmox_talos: Proxmox Talos
    => [a_healthy_cluster_is_restored_without_the_nodes_that_have_left]
}

scenarios! { k3s: Existing K3s, talos: Existing Talos => [the_order_of_the_control_planes_means_nothing] }

async fn fault(trial: &Trial, set: impl FnOnce(&mut Faults)) {
    let mut faults = Faults::default();
    set(&mut faults);
    trial.sandbox.set_faults(faults).await.unwrap();
}

/// Drops an apply, as a kill would, when it says that it founds the cluster.
async fn kill_at_founding(trial: &Trial) {
    let founds = async {
        while !trial
            .transcript()
            .iter()
            .any(|it| it.contains("founding the cluster"))
        {
            tokio::task::yield_now().await;
        }
    };
    tokio::select! {
        biased;
        () = founds => {}
        result = trial.run(Intent::apply()) => panic!("it ended: {result:?}"),
    }
}

async fn a_healthy_cluster_is_restored_without_the_nodes_that_have_left(shape: Shape) {
    let mut trial = Trial::running(shape.cluster(3, 1)).await;
    let backup = trial.session().await.unwrap().backup().await.unwrap();
    trial.file["pools"][1]["name"] = json!("other");
    trial.apply().await;
    trial.succeed(Intent::restore(backup)).await;
    trial.assert_healthy().await;
    assert_eq!(trial.plan().await.changes, []);
}

async fn the_order_of_the_control_planes_means_nothing(shape: Shape) {
    let mut file = shape.cluster(3, 0);
    file.as_object_mut().unwrap().remove("api");
    let mut trial = Trial::running(file).await;
    trial.file["pools"][0]["nodes"]
        .as_array_mut()
        .unwrap()
        .reverse();
    assert_eq!(trial.plan().await.changes, []);
}

#[tokio::test]
async fn a_half_made_founder_that_has_left_the_file_is_removed() {
    let shape = Shape(Hetzner, K3s);
    for is_founding in [false, true] {
        let mut trial = Trial::new(shape.cluster(2, 0)).await;
        if is_founding {
            kill_at_founding(&trial).await;
        } else {
            let has_a_machine = async || {
                trial
                    .resources()
                    .await
                    .contains(&"machine demo-control-01".to_owned())
            };
            while !has_a_machine().await {
                assert!(trial.run_until_cut(Intent::apply(), Cut::After(3)).await);
            }
        }
        trial.file["pools"][0]
            .as_object_mut()
            .unwrap()
            .remove("count");
        trial.file["pools"][0]["nodes"] = json!([{"name": "demo-control-02"}]);
        trial.apply().await;
        trial.assert_healthy().await;
        let resources = trial.resources().await;
        assert!(
            resources.iter().all(|it| !it.contains("control-01")),
            "{resources:?}"
        );
    }
}

#[tokio::test]
async fn versions_that_rise_after_a_killed_founding_are_reached_in_one_run() {
    let shape = Shape(Proxmox, Talos);
    let mut file = shape.cluster(1, 2);
    file["distribution"]["talos"]["version"] = json!("v1.11.6");
    let mut trial = Trial::new(file).await;
    kill_at_founding(&trial).await;
    trial.file["distribution"] = shape.distribution(34);
    trial.apply().await;
    trial.assert_healthy().await;
}

#[tokio::test]
async fn a_lock_that_is_rebuilt_after_an_upgrade_restarts_nothing() {
    let shape = Shape(Proxmox, Talos);
    let mut file = shape.cluster(1, 1);
    file["distribution"]["talos"]["version"] = json!("v1.11.6");
    let mut trial = Trial::running(file).await;
    trial.file = shape.cluster(1, 1);
    trial.apply().await;
    std::fs::remove_file(trial.path("cluster.lock")).unwrap();
    assert_eq!(trial.apply().await.changes, []);
}

#[tokio::test]
async fn a_lost_disk_is_named_and_made_again_by_either_command() {
    let mut file = Shape(Proxmox, K3s).cluster(1, 1);
    file["pools"][1]["volumes"] = json!([{"name": "data", "size": "10GiB", "format": "ext4"}]);
    let trial = Trial::running(file).await;
    let resources = trial.resources().await;
    for intent in [Intent::apply(), Intent::replace("demo-work-01")] {
        let disk = resources.iter().find_map(|it| it.strip_prefix("volume "));
        trial.lose("volume", disk.unwrap()).await;
        let planned = format!("{:?}", trial.plan().await.changes);
        assert!(planned.contains("\"lost\""), "{planned}");
        trial.succeed(intent).await;
        assert_eq!(trial.plan().await.changes, []);
        assert_eq!(trial.resources().await, resources);
    }
}

#[tokio::test]
async fn replace_touches_one_node_or_refuses() {
    let shape = Shape(Hetzner, K3s);
    let mut trial = Trial::running(shape.cluster(1, 2)).await;
    trial.file = shape.cluster(1, 1);
    trial.file["distribution"] = shape.distribution(34);
    let error = trial.fail(Intent::replace("demo-work-01")).await;
    assert!(error.contains("cannot be replaced on its own"), "{error}");

    trial.file["distribution"] = shape.distribution(33);
    let made = trial.succeed(Intent::replace("demo-work-01")).await.changes;
    assert_eq!(
        listed(&made),
        ["replace machine demo-work-01", "replace node demo-work-01"]
    );
}

#[tokio::test]
async fn a_node_is_not_even_drained_for_a_type_that_is_sold_out() {
    let mut trial = Trial::running(Shape(Hetzner, K3s).cluster(1, 1)).await;
    fault(&trial, |it| {
        it.sold_out = vec!["cx23".into(), "cax11".into()]
    })
    .await;
    let built = trial.file.clone();
    trial.file["pools"][1]["machine"]["type"] = json!("cax11");
    let session = trial.session().await.unwrap();
    let error = session.plan(Intent::apply()).await.unwrap_err();
    assert!(error.to_string().contains("cax11"), "{error}");
    drop(session);

    // A server that keeps its type is rebuilt, and so need not be ordered.
    trial.file = built;
    trial.succeed(Intent::replace("demo-work-01")).await;
    trial.assert_healthy().await;
}

#[tokio::test]
async fn a_host_that_is_down_blocks_only_its_own_nodes() {
    let shape = Shape(Proxmox, K3s);
    let mut file = shape.cluster(1, 1);
    file["pools"][1]["location"] = json!("pve2");
    let mut trial = Trial::running(file).await;
    fault(&trial, |it| it.offline_hosts = vec!["pve2".into()]).await;
    trial
        .machines()
        .set_health("demo-work-01", Health::Frozen)
        .unwrap();
    let plan = trial.plan().await;
    assert_eq!(plan.changes, []);
    assert!(
        plan.warnings
            .iter()
            .any(|it| it.message.contains("pve2 is offline")),
        "{:?}",
        plan.warnings
    );
    trial.session().await.unwrap().backup().await.unwrap();

    shape.resize(&mut trial.file, 0, 2);
    shape.resize(&mut trial.file, 1, 2);
    let error = trial.fail(Intent::apply()).await;
    assert!(
        error.contains("all else is done") && error.contains("demo-work-02"),
        "{error}"
    );
    assert_eq!(trial.status().await.etcd_members.len(), 2);

    fault(&trial, |_| {}).await;
    trial
        .machines()
        .set_health("demo-work-01", Health::Sound)
        .unwrap();
    trial.apply().await;
    trial.assert_healthy().await;
}

#[tokio::test]
async fn a_dead_voter_still_counts() {
    let mut trial = Trial::running(Shape(Hetzner, K3s).cluster(3, 0)).await;
    trial
        .machines()
        .set_health("demo-control-01", Health::Frozen)
        .unwrap();
    trial.gate_limit = std::time::Duration::from_secs(20);
    Shape(Hetzner, K3s).resize(&mut trial.file, 0, 2);
    let error = trial.fail(Intent::apply()).await;
    assert!(error.contains("not healthy: demo-control-01"), "{error}");
}
