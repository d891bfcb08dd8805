//! Edits and mishaps on Proxmox that could cost a machine or its data.

use keelwright_providers::{Goal, Image};
use keelwright_sandbox::Cut;
use serde_json::Value;
use std::sync::atomic::Ordering;

use crate::proxmox::{SMALL, api, config, vmid, with_provider};
use crate::support::{blueprint, lock, summary};
use crate::trial::{EVERYTHING, Trial};

const NODE: &str = "lab-main-01";
const VOLUMES: &str = "volumes: [{name: data, size: 10GiB}]";

async fn status(trial: &Trial) -> Value {
    let path = format!("nodes/pve1/qemu/{}/status/current", vmid(trial, NODE).await);
    api(trial, "GET", &path, Value::Null).await
}

async fn lose_disk(trial: &Trial) {
    let drive = config(trial, NODE).await["scsi1"].take();
    let disk = drive.as_str().unwrap().split([':', ',']).nth(1).unwrap();
    trial.sandbox.remove("volume", disk).await.unwrap();
}

fn talos(settings: &str) -> String {
    let distribution = format!("talos: {{version: v1.12.6, kubernetes: v1.34.3{settings}}}");
    SMALL.replace("k3s: {version: v1.34.10+k3s1}", &distribution)
}

fn with_web(base: &str, count: u8) -> String {
    format!("{base}  - {{name: web, count: {count}, location: pve2, {VOLUMES}}}\n")
}

#[tokio::test]
async fn a_host_that_is_down_blocks_only_what_needs_it() {
    let base = with_provider("pool: k8s, imageStorage: nfs");
    let mut trial = Trial::running(&with_web(&base, 1)).await;
    let observed = trial.survey(Goal::APPLY).await.observed();
    trial.blueprint.lock.observed = observed.clone();
    trial
        .fault(|it| it.offline_hosts = vec!["pve2".into()])
        .await;
    for goal in [Goal::APPLY, Goal::DESTROY] {
        let survey = trial.survey(goal).await;
        assert_eq!(Vec::from_iter(survey.machines()), [NODE, "lab-web-01"]);
        assert_eq!(Vec::from_iter(survey.unreachable().keys()), ["lab-web-01"]);
        assert!(survey.unreachable()["lab-web-01"].contains("pve2 is offline"));
        assert_eq!(survey.observed(), observed);
    }
    assert_eq!(trial.reach(Goal::APPLY).await, [""; 0]);
    assert!(
        trial.replacing("lab-web-01").await.changes()[0]
            .blocked
            .is_some()
    );

    trial.edit(&with_web(&base.replace("cores: 2", "cores: 4"), 2));
    let mut survey = trial.survey(Goal::APPLY).await;
    assert_eq!(
        trial.apply(&mut survey).await.unwrap(),
        ["update machine lab-main-01"]
    );
    assert_eq!(
        summary(survey.changes()),
        ["create machine lab-web-02", "create volume lab-web-02-data"]
    );
    assert!(survey.changes().iter().all(|it| it.blocked.is_some()));

    let mut survey = trial.survey(EVERYTHING).await;
    assert_eq!(
        trial.apply(&mut survey).await.unwrap(),
        [
            "delete machine lab-main-01",
            "delete volume lab-main-01-data"
        ]
    );
    trial.fault(|_| {}).await;
    trial.reach(EVERYTHING).await;
    assert_eq!(trial.resources().await, [""; 0]);
}

#[tokio::test]
async fn a_machine_on_a_host_that_is_down_is_seen_though_the_lock_has_never_heard_of_it() {
    let mut trial = Trial::running(&with_web(SMALL, 1)).await;
    let id = vmid(&trial, "lab-web-01").await;
    trial.blueprint = blueprint(SMALL, &lock(1), &Image::Stock);
    trial
        .fault(|it| it.offline_hosts = vec!["pve2".into()])
        .await;
    let mut survey = trial.survey(Goal::APPLY).await;
    assert_eq!(trial.apply(&mut survey).await.unwrap(), [""; 0]);
    assert_eq!(
        summary(survey.changes()),
        [format!("delete machine vm-{id}")]
    );
}

#[tokio::test]
async fn a_template_on_a_host_that_is_down_blocks_only_clones() {
    let yaml = with_web(&with_provider("template: 9000"), 1);
    let mut trial = Trial::running(&yaml).await;
    trial
        .fault(|it| it.offline_hosts = vec!["pve1".into()])
        .await;
    trial.edit(&yaml.replace("location: pve2,", "location: pve2, tags: [edge],"));
    assert_eq!(
        trial.reach(Goal::APPLY).await,
        ["update machine lab-web-01"]
    );
    let blocked = trial.replacing("lab-web-01").await.changes()[0]
        .blocked
        .clone();
    assert!(blocked.unwrap().contains("pve1 is offline"));
}

#[tokio::test]
async fn a_lost_disk_is_named_and_made_again() {
    let mut trial = Trial::running(SMALL).await;
    let whole = trial.resources().await;
    lose_disk(&trial).await;
    let survey = trial.survey(Goal::APPLY).await;
    let reasons = survey.changes().iter().flat_map(|it| &it.reasons);
    assert!(
        reasons
            .map(ToString::to_string)
            .any(|it| it == "disk: lost -> present")
    );
    assert_eq!(
        trial.reach(Goal::APPLY).await,
        [
            "create volume lab-main-01-data",
            "update machine lab-main-01"
        ]
    );
    assert_eq!(trial.resources().await, whole);

    for write in 1..=3 {
        lose_disk(&trial).await;
        assert!(trial.is_cut(Goal::APPLY, Cut::After(write)).await);
        assert_eq!(trial.resources().await, whole, "cut at write {write}");
    }
    lose_disk(&trial).await;
    trial.apply(&mut trial.replacing(NODE).await).await.unwrap();
    assert_eq!(trial.resources().await, whole);
    assert_eq!(status(&trial).await["status"], "running");

    // A VM does not start with a drive that names no disk.
    lose_disk(&trial).await;
    trial.edit(&SMALL.replace(VOLUMES, "volumes: []"));
    trial.reach(Goal::APPLY).await;
    assert_eq!(config(&trial, NODE).await["scsi1"], Value::Null);
    trial.reach(EVERYTHING).await;
    assert_eq!(trial.resources().await, [""; 0]);
}

#[tokio::test]
async fn a_disk_that_went_with_its_own_vm_leaves_no_drive_behind() {
    let trial = Trial::running(SMALL).await;
    let drive = config(&trial, NODE).await["scsi1"].take();
    let holder = drive.as_str().unwrap().split("vm-").nth(1).unwrap();
    let path = format!("nodes/pve1/qemu/{}", holder.split('-').next().unwrap());
    api(&trial, "DELETE", &path, Value::Null).await;
    trial.reach(Goal::APPLY).await;
    let config = config(&trial, NODE).await;
    assert!(
        config["scsi1"].is_null() && config["scsi29"].is_string(),
        "{config}"
    );
}

#[tokio::test]
async fn a_volume_does_not_pass_for_another_of_the_same_full_name() {
    let pool = |node, volume| {
        format!(
            "{SMALL}  - {{name: db, nodes: [{{name: {node}, volumes: [{{name: {volume}, size: 10GiB}}]}}]}}\n"
        )
    };
    let mut trial = Trial::running(&pool("db-a", "data")).await;
    trial.edit(&pool("db", "a-data"));
    let refusal = trial.refusal().await;
    assert!(
        refusal.contains("node: db-a -> db loses its data"),
        "{refusal}"
    );
    trial.reach(Goal::APPLY.deleting_volumes(true)).await;
    assert!(config(&trial, "db").await["scsi1"].is_string());
}

#[tokio::test]
async fn a_machine_is_not_stopped_for_more_than_its_host_has() {
    let mut trial = Trial::running(&with_provider("storage: thick")).await;
    let cases = [
        ("cores: 200", "pve1 has 128 processors"),
        ("cores: 2, memory: 2048GiB", "pve1 has 1024 GiB of memory"),
        ("cores: 2, disk: 2048GiB", "the storage pve1/thick has"),
    ];
    for (machine, cause) in cases {
        trial.edit(&with_provider("storage: thick").replace("cores: 2", machine));
        let refusal = trial.refusal().await;
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[tokio::test]
async fn a_machine_that_does_not_start_with_new_hardware_runs_with_its_old() {
    let mut trial = Trial::running(SMALL).await;
    // Without this privilege the size of a host is not known beforehand.
    trial
        .fault(|it| it.withheld_privileges = vec!["Sys.Audit".into()])
        .await;
    for machine in ["cores: 200", "cores: 4, memory: 2048GiB"] {
        trial.edit(&SMALL.replace("cores: 2", machine));
        let (result, log) = trial.logging(trial.run(Goal::APPLY)).await;
        result.unwrap_err();
        assert_eq!(status(&trial).await["status"], "running");
        assert_eq!(
            log.iter()
                .filter(|it| it.path.ends_with("/shutdown"))
                .count(),
            1
        );
        trial.edit(SMALL);
        assert_eq!(trial.reach(Goal::APPLY).await, [""; 0]);
    }
}

#[tokio::test]
async fn a_guest_agent_gets_its_port_for_a_restart_and_keeps_it() {
    let mut trial = Trial::running(&talos("")).await;
    let before = trial.world().machines.remove(0);
    assert!(!before.guest_agent);

    trial.edit(&talos(", extensions: [siderolabs/qemu-guest-agent]"));
    assert!(trial.survey(Goal::APPLY).await.changes()[0].restarts);
    trial.reach(Goal::APPLY).await;
    let after = trial.world().machines.remove(0);
    assert!(after.guest_agent && after.running && after.id == before.id);
    trial.apply(&mut trial.replacing(NODE).await).await.unwrap();
    assert!(trial.world().machines[0].guest_agent);

    trial.edit(&talos(""));
    assert_eq!(trial.reach(Goal::APPLY).await, [""; 0]);
}

#[tokio::test]
async fn talos_and_a_guest_on_q35_find_their_seeds() {
    for yaml in [
        talos("").replace("cores: 2", "template: 9000"),
        SMALL.replace("cores: 2", "pci: [gpu]"),
    ] {
        let trial = Trial::running(&yaml).await;
        assert!(trial.world().machines[0].user_data.contains(NODE), "{yaml}");
    }
}

#[tokio::test]
async fn talos_restarts_with_a_new_seed_for_another_gateway() {
    let mut trial = Trial::running(&talos("")).await;
    let id = trial.world().machines.remove(0).id;
    trial.edit(&talos("").replace("gateway: 192.168.10.1", "gateway: 192.168.10.254"));
    trial.guests.edition.store(2, Ordering::SeqCst);
    assert!(
        trial
            .survey(Goal::APPLY)
            .await
            .changes()
            .iter()
            .any(|it| it.restarts)
    );
    trial.reach(Goal::APPLY).await;
    let machine = trial.world().machines.remove(0);
    assert!(machine.id == id && machine.user_data.ends_with("# 2"));
}

#[tokio::test]
async fn a_failed_task_is_explained_by_its_log() {
    let trial = Trial::new(&SMALL.replace("cores: 2", "memory: 2048GiB")).await;
    trial
        .fault(|it| it.withheld_privileges = vec!["Sys.Audit".into()])
        .await;
    let error = trial.run(Goal::APPLY).await.unwrap_err().to_string();
    assert!(error.contains("cannot set up guest memory"), "{error}");
}

#[tokio::test]
async fn a_bridge_with_too_small_an_mtu_and_a_storage_that_is_offline_are_found_in_the_plan() {
    let joined = SMALL.replace("count: 1", "count: 1\n    networks: [fast]");
    let mut trial = Trial::new(&joined.replace("9000", "4000")).await;
    trial.edit(&joined);
    trial
        .fault(|it| it.offline_storages = vec!["local-lvm".into()])
        .await;
    let refusal = trial.refusal().await;
    for cause in [
        "vmbr1 on pve1 has an MTU of 4000",
        "local-lvm is not available on pve1",
    ] {
        assert!(refusal.contains(cause), "{refusal}");
    }
}
