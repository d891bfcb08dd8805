//! The Proxmox provider against its stand-in.

use std::time::Duration;

use keelwright_model::Attachments;
use keelwright_providers::{Connection, Goal, Image, Transport, connect};
use keelwright_sandbox::{Cut, Service};
use serde_json::{Value, json};

use crate::support::{blueprint, lock};
use crate::trial::{EVERYTHING, Trial};
use crate::weather::FaultProfile;

pub(crate) const SMALL: &str = "
version: 1
name: lab
provider:
  proxmox: {endpoint: 'https://pve1.example.com:8006', location: pve1}
distribution: {k3s: {version: v1.34.10+k3s1}}
network:
  cidr: 192.168.10.0/24
  gateway: 192.168.10.1
  extra: [{name: fast, cidr: 10.20.0.0/24, bridge: vmbr1, vlan: 20, mtu: 9000}]
pools:
  - name: main
    role: controlPlane
    count: 1
    machine: {cores: 2}
    volumes: [{name: data, size: 10GiB}]
";
const WORKERS: &str =
    "  - {name: web, count: 6, location: [pve1, pve2], networks: [fast], tags: [Edge]}
  - {name: gpu, count: 1, machine: {pci: [rtx4090]}}
";

pub(crate) fn with_provider(settings: &str) -> String {
    SMALL.replace("location: pve1}", &format!("location: pve1, {settings}}}"))
}

pub(crate) async fn api(trial: &Trial, method: &str, path: &str, body: Value) -> Value {
    trial
        .meddle(
            Service::Proxmox,
            method,
            &format!("/api2/json/{path}"),
            body,
        )
        .await["data"]
        .take()
}

pub(crate) async fn vmid(trial: &Trial, machine: &str) -> String {
    trial.survey(Goal::APPLY).await.observed().machines[machine]
        .id
        .clone()
        .unwrap()
}

pub(crate) async fn config(trial: &Trial, machine: &str) -> Value {
    let host = trial.blueprint.lock.location(machine).unwrap();
    api(
        trial,
        "GET",
        &format!("nodes/{host}/qemu/{}/config", vmid(trial, machine).await),
        Value::Null,
    )
    .await
}

#[tokio::test]
async fn a_cluster_is_made_across_hosts_and_destroyed_but_for_its_data() {
    let trial = Trial::timed(
        &(with_provider("pool: k8s") + WORKERS),
        1000.0,
        Duration::from_secs(20),
    )
    .await;
    let made = trial.reach(Goal::APPLY).await;
    assert_eq!(
        made.iter()
            .filter(|it| it.starts_with("create image"))
            .count(),
        2
    );

    let web = config(&trial, "lab-web-01").await;
    let card = web["net1"].as_str().unwrap();
    assert!(
        ["bridge=vmbr1", "tag=20", "mtu=9000"]
            .iter()
            .all(|part| card.contains(part)),
        "{card}"
    );
    assert_eq!(web["tags"], "edge;keelwright-0101010101010101");
    assert_eq!(
        config(&trial, "lab-gpu-01").await["hostpci0"],
        "mapping=rtx4090,pcie=1"
    );

    trial.reach(Goal::DESTROY).await;
    let left = trial.resources().await;
    assert!(
        left.iter().any(|it| it.starts_with("volume"))
            && !left.iter().any(|it| it.starts_with("machine"))
    );
    trial.reach(EVERYTHING).await;
    assert_eq!(trial.resources().await, [""; 0]);
}

#[tokio::test]
async fn a_data_disk_outlives_its_machine_and_grows() {
    let mut trial = Trial::new(SMALL).await;
    trial.reach(Goal::APPLY).await;
    let disk = config(&trial, "lab-main-01").await["scsi1"].take();
    trial
        .sandbox
        .remove("machine", "lab-main-01")
        .await
        .unwrap();
    assert_eq!(
        trial.reach(Goal::APPLY).await,
        ["create machine lab-main-01"]
    );
    assert_eq!(config(&trial, "lab-main-01").await["scsi1"], disk);

    trial.edit(&SMALL.replace("10GiB", "20GiB"));
    assert_eq!(
        trial.reach(Goal::APPLY).await,
        ["update volume lab-main-01-data"]
    );
    trial.edit(&SMALL.replace("    volumes: [{name: data, size: 10GiB}]\n", ""));
    assert_eq!(
        trial.reach(Goal::APPLY).await,
        ["update machine lab-main-01"]
    );
    assert_eq!(
        trial.survey(Goal::APPLY).await.kept()[0].name,
        "lab-main-01-data"
    );
}

#[tokio::test]
async fn a_disk_that_took_a_volumes_place_is_neither_overwritten_nor_deleted() {
    let trial = Trial::new(SMALL).await;
    trial.reach(Goal::APPLY).await;
    let path = format!(
        "nodes/pve1/qemu/{}/config",
        vmid(&trial, "lab-main-01").await
    );
    api(&trial, "PUT", &path, json!({"scsi1": "local-lvm:10"})).await;
    let restored = config(&trial, "lab-main-01").await["scsi1"].take();

    assert!(trial.refusal().await.contains("holds another disk"));
    let error = trial.run(Goal::DESTROY).await.unwrap_err().to_string();
    assert!(
        error.contains("stands in for volume lab-main-01-data"),
        "{error}"
    );
    assert_eq!(config(&trial, "lab-main-01").await["scsi1"], restored);
}

#[tokio::test]
async fn a_template_is_not_cloned_to_another_hosts_own_storage() {
    let yaml = with_provider("template: 9000");
    let mut trial = Trial::new(&yaml).await;
    // The second host comes later, so that the sandbox does not make the storage a shared one.
    let web = "  - {name: web, count: 1, location: pve2}\n";
    let site = blueprint(&(SMALL.to_owned() + web), &lock(1), &Image::Stock).cluster;
    trial.sandbox.furnish(&site).await.unwrap();
    trial.edit(&(yaml + web));
    let refusal = trial.refusal().await;
    assert!(
        refusal.contains("pve2's own storage local-lvm"),
        "{refusal}"
    );
}

#[tokio::test]
async fn hardware_changes_restart_and_drift_is_repaired() {
    let mut trial = Trial::new(SMALL).await;
    trial.reach(Goal::APPLY).await;
    trial.edit(&SMALL.replace("cores: 2", "cores: 4, memory: 8GiB, disk: 64GiB"));
    assert!(trial.survey(Goal::APPLY).await.changes()[0].restarts);
    assert_eq!(
        trial.reach(Goal::APPLY).await,
        ["update machine lab-main-01"]
    );

    let vm = format!("nodes/pve1/qemu/{}", vmid(&trial, "lab-main-01").await);
    api(&trial, "POST", &format!("{vm}/status/stop"), json!({})).await;
    api(
        &trial,
        "PUT",
        &format!("{vm}/config"),
        json!({"cores": 1, "delete": "tags"}),
    )
    .await;
    assert_eq!(
        trial.reach(Goal::APPLY).await,
        ["update machine lab-main-01"]
    );

    trial.edit(SMALL);
    assert_eq!(
        trial.reach(Goal::APPLY).await,
        ["replace machine lab-main-01"]
    );
}

#[tokio::test]
async fn an_id_that_someone_else_has_is_passed_over() {
    let trial = Trial::new(SMALL).await;
    trial.reach(Goal::APPLY).await;
    let id = vmid(&trial, "lab-main-01").await;
    trial.reach(EVERYTHING).await;
    api(
        &trial,
        "POST",
        "nodes/pve1/qemu",
        json!({"vmid": id, "name": "squatter"}),
    )
    .await;
    let theirs = format!("nodes/pve1/qemu/{id}/config");
    let before = api(&trial, "GET", &theirs, Value::Null).await;

    trial.reach(Goal::APPLY).await;
    assert_ne!(vmid(&trial, "lab-main-01").await, id);
    trial.reach(EVERYTHING).await;
    assert_eq!(api(&trial, "GET", &theirs, Value::Null).await, before);
}

#[tokio::test]
async fn a_name_is_taken_before_the_statistics_show_it() {
    let trial = Trial::timed(SMALL, 1.0, Duration::ZERO).await;
    let theirs = json!({"vmid": 100, "name": "lab-main-01"});
    api(&trial, "POST", "nodes/pve1/qemu", theirs).await;
    let refusal = trial.refusal().await;
    assert!(refusal.contains("VM 100 on pve1"), "{refusal}");
}

#[tokio::test]
async fn all_that_is_missing_is_listed_before_the_first_write() {
    let mut trial = Trial::new(SMALL).await;
    let yaml = (with_provider("storage: nowhere") + WORKERS)
        .replace("vmbr1", "vmbr7")
        .replace("pve2", "pve9");
    trial.blueprint = blueprint(&yaml, &lock(1), &Image::Stock);
    trial
        .fault(|faults| {
            faults.withheld_privileges = vec![
                "VM.PowerMgmt".into(),
                "Sys.AccessNetwork".into(),
                "Sys.Modify".into(),
            ]
        })
        .await;
    let refusal = trial.refusal().await;
    let missing = [
        "storage `nowhere`",
        "bridge `vmbr7`",
        "host `pve9`",
        "mapping `rtx4090`",
        "VM.PowerMgmt on /vms",
        "Sys.AccessNetwork on /nodes/pve1",
    ];
    assert!(missing.iter().all(|it| refusal.contains(it)), "{refusal}");
}

#[tokio::test]
async fn a_task_that_fails_after_its_200_is_tried_again() {
    let trial = Trial::new(SMALL).await;
    trial
        .fault(|faults| {
            faults.failing_operations = ["qmcreate", "qmcreate", "qmstart", "download"]
                .map(String::from)
                .into()
        })
        .await;
    trial.reach(Goal::APPLY).await;
    let requests = trial.sandbox.requests().unwrap();
    assert_eq!(
        requests
            .iter()
            .filter(|it| it.method == "POST" && it.path.ends_with("/qemu"))
            .count(),
        4
    );
}

#[tokio::test]
async fn the_files_tls_settings_decide_whom_to_trust() {
    let trial = Trial::new(SMALL).await;
    let (proxy, authority) = (trial.sandbox.proxy(), trial.sandbox.ca_pem());

    let mut attachments = Attachments::new();
    attachments.insert("ca.pem", authority);
    let connection =
        Connection::new(trial.sandbox.variables()).with_transport(Transport::through(proxy));
    let cases = [
        ("caFile: ca.pem".to_owned(), true),
        (format!("fingerprint: '{}'", "ab".repeat(32)), false),
    ];
    for (tls, is_trusted) in cases {
        let blueprint = blueprint(
            &with_provider(&format!("tls: {{{tls}}}")),
            &lock(1),
            &Image::Stock,
        );
        let provider = connect(&blueprint.cluster, &attachments, &connection).unwrap();
        assert_eq!(
            (
                provider.read_hold(&blueprint).await.is_ok(),
                provider.requests()
            ),
            (is_trusted, 1),
            "{tls}"
        );
    }
}

#[tokio::test]
async fn a_crash_before_any_write_is_survived() {
    Trial::new(SMALL)
        .await
        .survives_every_crash(Cut::Before)
        .await;
}

#[tokio::test]
async fn a_crash_after_any_write_is_survived() {
    Trial::timed(SMALL, 1000.0, Duration::from_secs(20))
        .await
        .survives_every_crash(Cut::After)
        .await;
}

#[tokio::test]
async fn a_crash_while_cloning_a_template_is_survived() {
    let trial = Trial::timed(
        &with_provider("template: 9000"),
        1000.0,
        Duration::from_secs(20),
    )
    .await;
    trial.survives_every_crash(Cut::After).await;
}

const CLIMATE: FaultProfile = FaultProfile {
    small: SMALL,
    workers: "  - {name: web, count: 2}\n",
    machine: "lab-main-01",
    creation: ("POST", "/qemu"),
    list: "/cluster/resources",
    refusals: &[
        (401, "token expired", 1, "PROXMOX_VE_API_TOKEN"),
        (
            403,
            "Permission check failed (/vms, VM.Allocate)",
            1,
            "grant",
        ),
        (400, "Parameter verification failed", 1, "again"),
        (500, "cluster not ready - no quorum?", 1, "restore"),
    ],
    outage: "Service unavailable",
    late_failure: ("qmcreate", ":qmcreate:"),
    // A data disk has a VM of its own.
    quota: (3, "no space left on device", "make room"),
    poll: ("/tasks/UPID", "the task UPID:"),
};

weather_tests!(CLIMATE);

/// No list shows a VM's configuration.
#[tokio::test]
async fn an_idle_plan_costs_one_request_more_for_each_vm() {
    let mut trial = Trial::new(SMALL).await;
    let pool = |count| format!("{SMALL}  - {{name: web, count: {count}}}\n");
    let few = trial.cost_of_idle_plan(&pool(1)).await;
    assert_eq!(trial.cost_of_idle_plan(&pool(6)).await, few + 5);
    assert!(few <= 12, "{few}");
}

#[tokio::test]
async fn the_token_goes_only_to_the_endpoint() {
    let (mut trial, origin) = (Trial::new(SMALL).await, "pve1.example.com:8006");
    trial
        .speaks_only_to(origin, "PROXMOX_VE_API_TOKEN", &["cloud-images.ubuntu.com"])
        .await;
    trial.follows_no_redirect_from(origin).await;
}

#[tokio::test]
async fn one_operator_is_admitted_at_a_time() {
    Trial::new(SMALL)
        .await
        .admits_one_operator_at_a_time()
        .await;
}

#[tokio::test]
async fn a_namesake_is_left_alone() {
    Trial::new(SMALL).await.leaves_a_namesake_alone(SMALL).await;
}

#[tokio::test]
async fn an_unmarked_machine_of_our_name_is_neither_used_nor_deleted() {
    let trial = Trial::new(SMALL).await;
    let machine = json!({"vmid": 4321, "name": "lab-main-01"});
    api(&trial, "POST", "nodes/pve1/qemu", machine).await;
    // The cluster's list learns a new VM's name only with the next statistics.
    let list = || api(&trial, "GET", "cluster/resources", Value::Null);
    while !list().await.to_string().contains("lab-main-01") {
        tokio::task::yield_now().await;
    }
    let refusal = trial.refusal().await;
    assert!(
        refusal.contains("lab-main-01") && refusal.contains("4321"),
        "{refusal}"
    );
    trial.reach(EVERYTHING).await;
    assert_eq!(trial.writes(), 0);
}
