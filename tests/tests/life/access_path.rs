//! Edits to how machines are reached. Each is reached as it was built until it has changed or left.

use keelwright_lifecycle::Intent;
use keelwright_model::DistributionKind::{K3s, Kubeadm, Talos};
use keelwright_model::ProviderKind::{Existing, Hetzner};
use keelwright_tests::{Shape, Trial};
use serde_json::{Value, json};

scenarios! { hetzner: Hetzner K3s, azure: Azure Kubeadm => [the_port_and_the_user_change] }
scenarios! { hetzner_talos: Hetzner Talos, azure_talos: Azure Talos => [the_bastion_is_dropped] }

const K3S: Shape = Shape(Hetzner, K3s);

fn behind_a_bastion(shape: Shape, control_planes: usize) -> Value {
    let mut file = shape.cluster(control_planes, 1);
    file["access"]["bastion"] = json!({"dedicated": {"machine": shape.machine(false)}});
    file
}

async fn assert_converges(trial: &Trial) {
    trial.apply().await;
    trial.assert_healthy().await;
}

async fn assert_has_no_bastion(trial: &Trial) {
    let resources = trial.resources().await;
    assert!(
        resources.iter().all(|it| !it.contains("bastion")),
        "{resources:?}"
    );
}

async fn the_port_and_the_user_change(shape: Shape) {
    let mut trial = Trial::running(behind_a_bastion(shape, 2)).await;
    trial.file["os"] = json!({"sshPort": 2222, "user": "ops"});
    trial.session().await.unwrap().backup().await.unwrap();
    let made = trial.apply().await.changes;
    assert!(made.iter().all(|it| !it.is_disruptive()), "{made:?}");
    trial.assert_healthy().await;
    trial
        .machines()
        .run(
            "demo-work-01",
            "test -e /home/ops/.ssh/authorized_keys && test ! -e /home/keel/.ssh/authorized_keys",
        )
        .unwrap();
}

async fn the_bastion_is_dropped(shape: Shape) {
    let mut trial = Trial::running(behind_a_bastion(shape, 1)).await;
    trial.file = shape.cluster(1, 1);
    assert_converges(&trial).await;
    assert_has_no_bastion(&trial).await;
}

#[tokio::test]
async fn private_nodes_turn_public_as_their_bastion_goes() {
    let mut file = behind_a_bastion(K3S, 2);
    for pool in 0..2 {
        file["pools"][pool]["publicIp"] = json!(false);
    }
    let mut trial = Trial::running(file).await;
    trial.file = K3S.cluster(2, 1);
    assert_converges(&trial).await;
    assert_has_no_bastion(&trial).await;
}

#[tokio::test]
async fn an_existing_bastion_takes_over_from_a_dedicated_one() {
    let mut trial = Trial::running(behind_a_bastion(K3S, 1)).await;
    trial.file["access"]["bastion"] = json!({"existing": {"name": "jump"}});
    assert_converges(&trial).await;
    assert_has_no_bastion(&trial).await;
}

#[tokio::test]
async fn the_pool_with_the_load_balancer_is_not_swapped_in_one_go() {
    for shape in [K3S, Shape(Hetzner, Talos)] {
        let mut file = shape.cluster(1, 0);
        file["pools"][0]["loadBalancer"] = json!({"type": "lb11"});
        let mut trial = Trial::running(file.clone()).await;
        let resources = trial.resources().await;
        trial.file["pools"][0]["name"] = json!("servers");
        let error = trial.fail(Intent::apply()).await;
        assert!(
            error.contains("keep one of today's control planes"),
            "{error}"
        );
        assert_eq!(trial.resources().await, resources);

        // The advice: first beside the old pool, then without it.
        let renamed = trial.file.clone();
        let mut old = file["pools"][0].take();
        old.as_object_mut().unwrap().remove("loadBalancer");
        trial.file["pools"].as_array_mut().unwrap().push(old);
        assert_converges(&trial).await;
        trial.file = renamed;
        assert_converges(&trial).await;
    }
}

#[tokio::test]
async fn kubeadm_grows_without_a_shared_address_loses_its_founder_and_gains_one() {
    let shape = Shape(Existing, Kubeadm);
    let without_a_vip = |control_planes| {
        let mut file = shape.cluster(control_planes, 1);
        file["api"] = json!({});
        file
    };
    let mut trial = Trial::running(without_a_vip(1)).await;
    trial.file = without_a_vip(3);
    assert_converges(&trial).await;
    trial.succeed(Intent::replace("demo-control-01")).await;
    trial.file["pools"][0]["nodes"]
        .as_array_mut()
        .unwrap()
        .remove(0);
    assert_converges(&trial).await;

    trial.file = shape.cluster(3, 2);
    assert_converges(&trial).await;
    let kubelet = trial
        .machines()
        .run("demo-work-01", "cat /etc/kubernetes/kubelet.conf");
    assert!(kubelet.unwrap().contains("https://192.168.10.5:6443"));
}

#[tokio::test]
async fn a_machine_that_has_left_the_file_is_sought_where_it_was_reached() {
    let shape = Shape(Existing, K3s);
    let mut file = shape.cluster(1, 1);
    file["pools"][1]["nodes"][0]["reachAt"] = json!("198.51.100.21");
    let mut trial = Trial::running(file).await;
    trial.file = shape.cluster(1, 0);
    assert_eq!(trial.plan().await.warnings, []);
    assert_converges(&trial).await;
    let is_wiped = "test ! -e /etc/rancher/k3s/config.yaml";
    trial.machines().run("demo-work-01", is_wiped).unwrap();
}

scenarios!(all egress_hetzner: Hetzner K3s, egress_azure: Azure K3s => [the_egress_address_outlasts_the_bastion]);

async fn the_egress_address_outlasts_the_bastion(shape: Shape) {
    let mut file = shape.cluster(1, 0);
    file["access"]["bastion"] = json!({"dedicated": {"machine": shape.machine(true)}});
    let mut trial = Trial::running(file).await;
    let before = trial.status().await.outputs["egress_ips"].clone();
    assert_eq!(before.as_array().unwrap().len(), 1);

    let machine = &mut trial.file["access"]["bastion"]["dedicated"]["machine"];
    *machine = shape.machine(false);
    if shape.0 == keelwright_model::ProviderKind::Azure {
        machine["trustedLaunch"] = json!(true);
    }
    let made = keelwright_tests::listed(&trial.apply().await.changes);
    assert!(
        made.contains(&"replace machine demo-bastion".to_owned()),
        "{made:?}"
    );
    assert_eq!(trial.status().await.outputs["egress_ips"], before);
    trial.succeed(keelwright_lifecycle::Intent::destroy()).await;
    assert_eq!(trial.resources().await, [""; 0]);
}
