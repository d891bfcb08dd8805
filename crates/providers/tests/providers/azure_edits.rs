//! Edits on Azure that could cost a machine, or the way to it.

use std::time::SystemTime;

use keelwright_providers::{Action, Goal, Hold};
use serde_json::{Value, json};

use crate::azure::{MACHINE, SMALL, arm};
use crate::trial::{Trial, way_to};

const NODE: &str = "prod-main-01";
const SIZE: &str = "Standard_D2s_v5";
const BASTION: &str = "/24], bastion: {dedicated: {machine: {type: Standard_B1ms}}}}";

fn without_volumes() -> String {
    SMALL.replace("    volumes: [{name: data, size: 10GiB}]\n", "")
}

fn with_worker(yaml: &str, size: &str) -> String {
    format!("{yaml}  - {{name: web, count: 1, machine: {{type: {size}}}}}\n")
}

async fn open_ports(trial: &Trial) -> Value {
    let path = "prod-rg/providers/Microsoft.Network/networkSecurityGroups/prod-westus2-nsg";
    let mut group = arm(trial, "GET", path, Value::Null).await;
    group["properties"]["securityRules"][0]["properties"]["destinationPortRanges"].take()
}

#[tokio::test]
async fn a_size_that_a_machine_cannot_change_to_replaces_it() {
    let mut trial = Trial::running(&without_volumes()).await;
    let steps = [
        // Linux machines may gain or lose a temporary disk.
        (
            "Standard_D2ds_v5",
            Action::Update,
            "type: Standard_D2s_v5 -> Standard_D2ds_v5",
        ),
        (
            "Standard_D2ps_v5",
            Action::Replace,
            "architecture: x64 -> Arm64",
        ),
        (SIZE, Action::Replace, "architecture: Arm64 -> x64"),
        (
            "Standard_D2s_v6",
            Action::Replace,
            "diskController: SCSI -> NVMe",
        ),
        (
            "Standard_D4s_v6",
            Action::Update,
            "type: Standard_D2s_v6 -> Standard_D4s_v6",
        ),
    ];
    for (size, action, reason) in steps {
        trial.edit(&without_volumes().replace(SIZE, size));
        let change = trial.survey(Goal::APPLY).await.changes()[0].clone();
        assert_eq!(
            (change.action, &*change.reasons[0].to_string()),
            (action, reason)
        );
        trial.reach(Goal::APPLY).await;
    }
}

#[tokio::test]
async fn a_resize_that_finds_no_room_leaves_the_machine_as_it_was() {
    let (mut trial, larger) = (Trial::running(SMALL).await, "Standard_D4s_v5");
    trial.edit(&SMALL.replace(SIZE, larger));
    trial
        .fault(|it| it.without_capacity = vec![larger.into()])
        .await;
    let error = trial.run(Goal::APPLY).await.unwrap_err().to_string();
    assert!(error.contains("AllocationFailed"), "{error}");
    let machine = arm(&trial, "GET", MACHINE, Value::Null).await;
    assert_eq!(machine["properties"]["hardwareProfile"]["vmSize"], SIZE);
    // The next try must be known to restart it, and the edit can be undone.
    assert!(trial.survey(Goal::APPLY).await.changes()[0].restarts);
    trial.edit(SMALL);
    assert_eq!(trial.reach(Goal::APPLY).await, [""; 0]);
}

#[tokio::test]
async fn a_machine_is_not_given_up_for_a_size_or_quota_that_cannot_be_had() {
    let mut trial = Trial::running(&with_worker(SMALL, "Standard_D4s_v5")).await;
    trial.fault(|it| it.sold_out = vec![SIZE.into()]).await;
    trial.reconnect(way_to(&trial.sandbox));
    let refusal = trial.replacing(NODE).await.verdict().unwrap_err();
    assert!(refusal.to_string().contains("does not offer"), "{refusal}");

    trial.fault(|it| it.core_quota = Some(4)).await;
    trial.reconnect(way_to(&trial.sandbox));
    let refusal = trial.replacing(NODE).await.verdict().unwrap_err();
    assert!(refusal.to_string().contains("quota `cores`"), "{refusal}");

    // The one that grows may come first.
    trial.fault(|it| it.core_quota = Some(6)).await;
    trial.replacing(NODE).await.verdict().unwrap();
    trial.edit(&with_worker(&SMALL.replace(SIZE, "Standard_D4s_v5"), SIZE));
    assert!(trial.refusal().await.contains("needs 2 more vCPUs"));
}

#[tokio::test]
async fn a_machine_is_not_given_up_for_an_image_that_cannot_be_had() {
    let compute = "/subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/images/providers/Microsoft.Compute";
    let images = [
        format!("{compute}/galleries/ours/images/node/versions/1.0.0"),
        format!("{compute}/images/node"),
        "/CommunityGalleries/theirs/Images/node/Versions/latest".to_owned(),
    ];
    let mut trial = Trial::running(SMALL).await;
    for image in images {
        trial.edit(&format!("{SMALL}os: {{image: '{image}'}}"));
        let refusal = trial.refusal().await;
        assert!(refusal.contains("has no image"), "{refusal}");
        trial
            .sandbox
            .furnish(&trial.blueprint.cluster)
            .await
            .unwrap();
        assert_eq!(
            trial.reach(Goal::APPLY).await,
            [format!("replace machine {NODE}")]
        );
    }
    let arm = SMALL.replace(SIZE, "Standard_D2ps_v5");
    trial.edit(&format!(
        "{arm}os: {{image: 'Debian:debian-13:13-gen2:latest'}}"
    ));
    let refusal = trial.refusal().await;
    assert!(refusal.contains("the image is for x64"), "{refusal}");
}

#[tokio::test]
async fn a_bastion_that_has_left_the_file_is_open_until_it_is_gone() {
    let yaml = with_worker(SMALL, SIZE);
    let mut trial = Trial::new(&yaml).await;
    let edit = |trial: &mut Trial, yaml: &str| {
        trial.edit(yaml);
        // As on Talos, whose nodes have no SSH.
        trial.blueprint.needs.control_plane_ports = vec![50000, 6443];
        trial.blueprint.needs.worker_ports = vec![50000];
        trial.blueprint.needs.former_ssh_ports = vec![2222];
    };
    edit(&mut trial, &yaml.replace("/24]}", BASTION));
    trial.reach(Goal::APPLY).await;
    assert_eq!(
        trial.roles().await,
        [
            "prod-bastion Bastion",
            "prod-main-01 ControlPlane",
            "prod-web-01 Worker"
        ]
    );

    edit(&mut trial, &yaml);
    let mut survey = trial.survey(Goal::APPLY).await;
    (trial.engine)
        .apply(&mut survey, |it| it.is_harmless(), &trial.guests)
        .await
        .unwrap();
    assert_eq!(
        open_ports(&trial).await,
        json!(["22", "2222", "50000", "6443"])
    );
    trial.apply(&mut survey).await.unwrap();
    trial.reach(Goal::APPLY).await;
    assert_eq!(open_ports(&trial).await, json!(["50000", "6443"]));
}

#[tokio::test]
async fn the_group_that_a_hold_makes_is_no_trace_of_a_cluster() {
    let (trial, hold) = (
        Trial::new(SMALL).await,
        Hold::new("ada", "laptop", SystemTime::now()),
    );
    trial
        .engine
        .take_hold(&trial.blueprint, &hold)
        .await
        .unwrap();
    let survey = trial.survey(Goal::DESTROY).await;
    assert!(survey.is_empty() && survey.changes().len() == 1);
}
