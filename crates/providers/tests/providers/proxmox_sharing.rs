//! What administrators, HA, backup jobs and the CSI driver do with a cluster's VMs.

use keelwright_providers::Goal;
use serde_json::{Value, json};

use crate::proxmox::{SMALL, api, config, vmid};
use crate::trial::{EVERYTHING, Trial};

const NODE: &str = "lab-main-01";

async fn set(trial: &Trial, options: Value) {
    let path = format!("nodes/pve1/qemu/{}/config", vmid(trial, NODE).await);
    api(trial, "PUT", &path, options).await;
}

/// Attaches a disk as the CSI driver would, and returns the drive.
async fn attach_claim(trial: &Trial, drive: &str) -> Value {
    let name = format!("vm-9999-pvc-{drive}");
    let disk = json!({"vmid": 9999, "filename": name, "size": "1G"});
    let disk = api(trial, "POST", "nodes/pve1/storage/local-lvm/content", disk).await;
    set(trial, json!({drive: disk})).await;
    config(trial, NODE).await[drive].take()
}

fn with_second_volume() -> String {
    SMALL.replace("10GiB}]", "10GiB}, {name: logs, size: 10GiB}]")
}

#[tokio::test]
async fn options_cards_and_tags_of_others_stay_and_ours_still_go() {
    let base = SMALL.replace(
        "count: 1",
        "count: 1\n    tags: [edge]\n    networks: [fast]",
    );
    let mut trial = Trial::running(&base.replace("cores: 2", "cores: 2, pci: [gpu]")).await;
    let before = config(&trial, NODE).await;
    let more = |key: &str, text: &str| format!("{}{text}", before[key].as_str().unwrap());
    let theirs = json!({
        "net0": more("net0", ",firewall=1,queues=4"), "net2": "virtio=BC:24:11:00:00:01,bridge=vmbr0",
        "cpu": more("cpu", ",flags=+pcid"), "hostpci0": more("hostpci0", ",rombar=0"),
        "machine": "pc-q35-9.2", "onboot": 0, "scsihw": "virtio-scsi-single",
    });
    set(&trial, theirs.clone()).await;
    set(&trial, json!({"tags": more("tags", ";backup")})).await;
    assert_eq!(trial.survey(Goal::APPLY).await.changes(), []);

    trial.edit(&SMALL.replace("cores: 2", "cores: 4, pci: [gpu]"));
    assert_eq!(
        trial.reach(Goal::APPLY).await,
        ["update machine lab-main-01"]
    );
    let after = config(&trial, NODE).await;
    for (key, value) in theirs.as_object().unwrap() {
        assert_eq!(after[key], *value, "{key}");
    }
    assert_eq!(
        (&after["tags"], &after["net1"]),
        (&json!("backup;keelwright-0101010101010101"), &Value::Null)
    );
}

#[tokio::test]
async fn a_vm_of_the_first_release_is_taken_over_without_a_restart() {
    let mut trial = Trial::running(SMALL).await;
    let made = config(&trial, NODE).await;
    let mut mark: Value = serde_json::from_str(made["description"].as_str().unwrap()).unwrap();
    mark.as_object_mut().unwrap().remove("managed").unwrap();
    let vm = format!("nodes/pve1/qemu/{}", vmid(&trial, NODE).await);
    set(
        &trial,
        json!({"description": mark.to_string(), "ide2": made["scsi30"], "delete": "scsi30"}),
    )
    .await;
    api(&trial, "POST", &format!("{vm}/status/reboot"), json!({})).await;

    let survey = trial.survey(Goal::APPLY).await;
    assert!(matches!(survey.changes(), [only] if only.is_harmless()));
    trial.reach(Goal::APPLY).await;
    assert_eq!(config(&trial, NODE).await["ide2"], made["scsi30"]);

    trial.edit(&SMALL.replace("cores: 2", "cores: 4"));
    trial.reach(Goal::APPLY).await;
    let moved = config(&trial, NODE).await;
    assert_eq!(
        (&moved["scsi30"], &moved["ide2"]),
        (&made["scsi30"], &Value::Null)
    );
}

#[tokio::test]
async fn a_vm_under_ha_is_resized_replaced_and_destroyed() {
    let mut trial = Trial::running(SMALL).await;
    let id = vmid(&trial, NODE).await;
    let enrol = async |trial: &Trial| {
        api(
            trial,
            "POST",
            "cluster/ha/resources",
            json!({"sid": format!("vm:{id}"), "max_restart": "3"}),
        )
        .await
    };
    enrol(&trial).await;
    trial.edit(&SMALL.replace("cores: 2", "cores: 4"));
    trial.reach(Goal::APPLY).await;
    assert!(trial.world().machines[0].running);

    let mut survey = trial.replacing(NODE).await;
    assert!(survey.problems()[0].cause.contains("under HA"));
    api(&trial, "POST", "cluster/backup", json!({"vmid": id})).await;
    trial.apply(&mut survey).await.unwrap();
    let entry = api(
        &trial,
        "GET",
        &format!("cluster/ha/resources/vm:{id}"),
        Value::Null,
    )
    .await;
    assert_eq!([&entry["max_restart"], &entry["state"]], ["3", "started"]);
    assert_eq!(
        api(&trial, "GET", "cluster/backup", Value::Null).await[0]["vmid"],
        id
    );

    trial
        .fault(|it| it.withheld_privileges = vec!["Sys.Console".into()])
        .await;
    let mut survey = trial.replacing(NODE).await;
    assert!(survey.problems()[0].fix.contains("Sys.Console"));
    trial.apply(&mut survey).await.unwrap();
    trial.fault(|_| {}).await;
    enrol(&trial).await;
    trial.reach(EVERYTHING).await;
    assert_eq!(trial.resources().await, [""; 0]);
}

#[tokio::test]
async fn a_replaced_vm_stays_in_its_backup_job_and_needs_no_other_storage() {
    let mut trial = Trial::new(&SMALL.replace("cores: 2", "storage: nas")).await;
    trial.edit(SMALL);
    trial.reach(Goal::APPLY).await;
    let id = vmid(&trial, NODE).await;
    api(&trial, "POST", "cluster/backup", json!({"vmid": id})).await;
    trial
        .fault(|it| it.offline_storages = vec!["nas".into()])
        .await;

    trial.apply(&mut trial.replacing(NODE).await).await.unwrap();
    assert_eq!(
        api(&trial, "GET", "cluster/backup", Value::Null).await[0]["vmid"],
        vmid(&trial, NODE).await
    );
    trial.reach(EVERYTHING).await;
    assert_eq!(
        api(&trial, "GET", "cluster/backup", Value::Null).await,
        json!([])
    );
}

#[tokio::test]
async fn a_protected_vm_is_not_given_up() {
    let trial = Trial::running(SMALL).await;
    set(&trial, json!({"protection": 1})).await;
    let refusal = trial.replacing(NODE).await.verdict().unwrap_err();
    assert!(refusal.to_string().contains("lab-main-01 is protected"));
}

#[tokio::test]
async fn a_new_volume_keeps_clear_of_the_slot_that_the_csi_driver_takes_next() {
    let mut trial = Trial::running(SMALL).await;
    trial.edit(&with_second_volume());
    let mut approved = trial.survey(Goal::APPLY).await;
    let claim = attach_claim(&trial, "scsi2").await;
    trial.apply(&mut approved).await.unwrap();
    assert_eq!(config(&trial, NODE).await["scsi2"], claim);
}

#[tokio::test]
async fn a_volume_that_returns_does_not_unplug_a_claim_that_has_taken_its_slot() {
    let mut trial = Trial::running(SMALL).await;
    trial.edit(&SMALL.replace("[{name: data, size: 10GiB}]", "[]"));
    trial.reach(Goal::APPLY).await;
    trial.edit(SMALL);
    let mut approved = trial.survey(Goal::APPLY).await;
    let claim = attach_claim(&trial, "scsi1").await;
    let error = trial.apply(&mut approved).await.unwrap_err();
    assert!(error.contains("drain the node"), "{error}");
    assert!(trial.refusal().await.contains("drain the node"));
    assert_eq!(config(&trial, NODE).await["scsi1"], claim);
}
