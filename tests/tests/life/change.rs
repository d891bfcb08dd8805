//! Edits that reach running nodes: sizes, versions, access, marks and add-ons.

use std::time::Duration;

use keelwright_lifecycle::Pace;
use keelwright_lifecycle::{Action, Intent};
use keelwright_model::DistributionKind::K3s;
use keelwright_model::ProviderKind::Existing;
use keelwright_tests::{Shape, Trial, listed};
use serde_json::{Value, json};

scenarios! {
    hetzner_talos: Hetzner Talos, proxmox_kubeadm: Proxmox Kubeadm, azure_k3s: Azure K3s
    => [machines_are_resized_in_turn, upgrades_go_one_minor_at_a_time, a_failed_gate_stops_the_roll, access_and_marks_follow_the_file, charts_come_and_go]
}

mod cloud_init {
    use super::another_first_boot_rebuilds_every_node;

    scenarios! { hetzner_k3s: Hetzner K3s, proxmox_kubeadm: Proxmox Kubeadm => [another_first_boot_rebuilds_every_node] }
}

const KEY: &str =
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIOMqqnkVzrm0SdG6UOoqKLsabgH5C9okWi0dh2l9GKJl operator";

async fn versions(trial: &Trial) -> Vec<String> {
    trial
        .status()
        .await
        .nodes
        .into_iter()
        .map(|node| node.version.unwrap())
        .collect()
}

async fn machines_are_resized_in_turn(shape: Shape) {
    let mut trial = Trial::running(shape.cluster(3, 2)).await;
    for pool in 0..2 {
        trial.file["pools"][pool]["machine"] = shape.machine(true);
    }
    let plan = trial.plan().await;
    let machines: Vec<_> = plan
        .changes
        .iter()
        .filter(|change| change.kind == "machine")
        .collect();
    assert_eq!(machines.len(), 5, "{:?}", plan.changes);
    assert!(
        machines.iter().all(|change| change.is_disruptive()
            && !change.reasons.is_empty()
            && !change.loses_data),
        "{machines:?}"
    );
    trial.apply().await;
    trial.assert_healthy().await;
}

async fn another_first_boot_rebuilds_every_node(shape: Shape) {
    let mut trial = Trial::running(shape.cluster(3, 2)).await;
    let addresses = trial.addresses();
    trial.file["os"] = json!({"commands": ["uptime"]});
    trial.file["pools"][1]["maxUnavailable"] = json!(2);
    let made = trial.apply().await.changes;
    let machines = made.iter().filter(|change| change.kind == "machine");
    let fields = machines
        .flat_map(|change| &change.reasons)
        .map(|it| it.field.as_str());
    assert_eq!(Vec::from_iter(fields), ["os.commands"; 5]);
    assert_eq!(
        made.iter()
            .filter(|change| change.kind == "machine" && change.action == Action::Replace)
            .count(),
        5
    );
    trial.assert_healthy().await;
    assert_eq!(trial.addresses(), addresses);
}

async fn upgrades_go_one_minor_at_a_time(shape: Shape) {
    let mut trial = Trial::running(shape.cluster(3, 1)).await;
    trial.file["distribution"] = shape.distribution(35);
    assert!(trial.fail(Intent::apply()).await.contains("skip a minor"));

    trial.file["distribution"] = shape.distribution(34);
    let plan = trial.plan().await;
    let nodes: Vec<_> = plan
        .changes
        .iter()
        .filter(|change| change.kind == "node")
        .collect();
    assert!(
        nodes.len() == 4
            && nodes
                .iter()
                .all(|change| change.restarts && format!("{:?}", change.reasons).contains("1.34")),
        "{nodes:?}"
    );
    trial.apply().await;
    assert_eq!(versions(&trial).await, vec![shape.kubelet_version(34); 4]);

    trial.file["distribution"] = shape.distribution(33);
    assert!(trial.fail(Intent::apply()).await.contains("downgrade"));
}

async fn a_failed_gate_stops_the_roll(shape: Shape) {
    let mut trial = Trial::running(shape.cluster(3, 1)).await;
    let (old, new) = (shape.kubelet_version(33), shape.kubelet_version(34));
    trial.machines().spoil_versions(&[&new]).unwrap();
    trial.file["distribution"] = shape.distribution(34);
    let patient = std::mem::replace(&mut trial.gate_limit, Duration::from_secs(30));
    let error = trial.fail(Intent::apply()).await;
    assert!(error.contains("demo-control-01"), "{error}");
    // Running it again does not get past the gate either.
    trial.fail(Intent::apply()).await;
    trial.gate_limit = patient;
    assert_eq!(versions(&trial).await[1..], [old.clone(), old.clone(), old]);

    trial.machines().spoil_versions(&[]).unwrap();
    trial.apply().await;
    assert_eq!(versions(&trial).await, vec![new; 4]);
}

async fn access_and_marks_follow_the_file(shape: Shape) {
    let mut trial = Trial::running(shape.cluster(1, 1)).await;
    let node = |trial: &Trial| {
        trial
            .kubernetes("GET", "/api/v1/nodes/demo-work-01", &Value::Null)
            .unwrap()
    };
    if shape.0.is_cloud() {
        trial.file["access"]["allow"] = json!(["198.51.100.0/24"]);
    }
    if shape.1.uses_ssh() {
        trial.file["access"]["sshKeys"] = json!([KEY]);
    }
    trial.file["api"]["sans"] = json!(["kube.example.com"]);
    trial.file["pools"][1]["labels"] = json!({"node-role.kubernetes.io/web": "yes"});
    trial.file["pools"][1]["taints"] = json!(["example.com/web=true:NoSchedule"]);
    let made = trial.apply().await.changes;
    assert!(
        made.iter().all(|change| change.action == Action::Update),
        "{made:?}"
    );
    assert!(
        listed(&made).contains(&"update node demo-control-01".to_owned()),
        "{made:?}"
    );
    assert_eq!(
        node(&trial)["metadata"]["labels"]["node-role.kubernetes.io/web"],
        "yes"
    );
    assert_eq!(
        node(&trial)["spec"]["taints"],
        json!([{"key": "example.com/web", "value": "true", "effect": "NoSchedule"}])
    );
    if shape.1.uses_ssh() {
        assert!(
            trial
                .machines()
                .run("demo-work-01", "cat /home/keel/.ssh/authorized_keys")
                .unwrap()
                .contains(KEY)
        );
    }

    trial.file["pools"][1]["labels"] = json!({});
    trial.file["pools"][1]["taints"] = json!([]);
    trial.apply().await;
    assert!(
        !node(&trial).to_string().contains("/web"),
        "{}",
        node(&trial)
    );
}

#[tokio::test]
async fn a_chart_that_has_failed_on_k3s_is_mended_by_the_next_apply() {
    a_failed_chart_shows_its_log_and_is_mended(Shape(Existing, K3s)).await;
}

#[tokio::test]
async fn a_chart_that_has_failed_on_kubeadm_is_mended_by_the_next_apply() {
    a_failed_chart_shows_its_log_and_is_mended(Shape(
        Existing,
        keelwright_model::DistributionKind::Kubeadm,
    ))
    .await;
}

async fn a_failed_chart_shows_its_log_and_is_mended(shape: Shape) {
    let mut trial = Trial::running(shape.cluster(1, 0)).await;
    // First its installation fails, and then an upgrade.
    for version in ["1.0.0", "2.0.0"] {
        let chart = |fails| json!([{"name": "db", "repository": "https://charts.example.com", "version": version, "values": {"failInTheSandbox": fails}}]);
        trial.file["addons"]["charts"] = chart(true);
        let error = trial.fail(Intent::apply()).await;
        assert!(
            error.contains("the log of") && error.contains("INSTALLATION FAILED"),
            "{error}"
        );
        trial.file["addons"]["charts"] = chart(false);
        trial.apply().await;
    }
}

#[tokio::test]
async fn a_chart_whose_pods_do_not_start_fails_the_apply_and_stays_in_the_plan() {
    let mut trial = Trial::running(Shape(Existing, K3s).cluster(1, 0)).await;
    let values = json!({"nodeSelectorInTheSandbox": {"example.com/tier": "db"}});
    trial.file["addons"]["charts"] = json!([{"name": "db", "repository": "https://charts.example.com", "version": "1.0.0", "values": values}]);
    let patient = std::mem::replace(&mut trial.pace, Pace::scaled(0.002, 0.004));
    let error = trial.fail(Intent::apply()).await;
    assert!(error.contains("of 1 pods of db/db"), "{error}");
    trial.pace = patient;
    assert_eq!(listed(&trial.plan().await.changes), ["create addon db"]);
    trial.file["pools"][0]["labels"] = json!({"example.com/tier": "db"});
    trial.apply().await;
}

async fn charts_come_and_go(shape: Shape) {
    let mut trial = Trial::running(shape.cluster(1, 0)).await;
    let chart = |version| json!([{"name": "podinfo", "repository": "https://charts.example.com", "version": version, "namespace": "apps"}]);
    for (charts, change) in [
        (chart("6.0.0"), "create"),
        (chart("6.1.0"), "update"),
        (json!([]), "delete"),
    ] {
        trial.file["addons"]["charts"] = charts;
        assert_eq!(
            listed(&trial.apply().await.changes),
            [format!("{change} addon podinfo")]
        );
    }
}
