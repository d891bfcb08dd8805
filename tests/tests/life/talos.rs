//! What only Talos does: images, upgrades in place, and settings that the node judges.

use std::time::Duration;

use keelwright_lifecycle::{Action, Change, Error, Intent};
use keelwright_model::{DistributionKind, ProviderKind};
use keelwright_sandbox::machines::Drive;
use keelwright_tests::{Shape, Trial, listed};
use serde_json::{Value, json};

const EXISTING: Shape = Shape(ProviderKind::Existing, DistributionKind::Talos);
const HETZNER: Shape = Shape(ProviderKind::Hetzner, DistributionKind::Talos);
const PROXMOX: Shape = Shape(ProviderKind::Proxmox, DistributionKind::Talos);

scenarios! {
    hetzner: Hetzner Talos, proxmox: Proxmox Talos, azure: Azure Talos, existing: Existing Talos
    => [talos_is_upgraded_in_place]
}

scenarios! {
    disks_hetzner: Hetzner Talos, disks_proxmox: Proxmox Talos, disks_azure: Azure Talos
    => [a_volume_grows_keeps_its_format_and_is_unmounted_before_it_goes]
}

fn fields(change: &Change) -> Vec<&str> {
    change
        .reasons
        .iter()
        .map(|reason| reason.field.as_str())
        .collect()
}

fn kube_proxy(trial: &Trial) -> Value {
    let path = "/apis/apps/v1/namespaces/kube-system/daemonsets/kube-proxy";
    let workload = trial.kubernetes("GET", path, &Value::Null).unwrap();
    workload["spec"]["template"]["spec"]["containers"][0]["image"].clone()
}

async fn images(trial: &Trial) -> usize {
    let resources = trial.sandbox.resources().await.unwrap();
    resources
        .iter()
        .filter(|resource| resource.kind == "image")
        .count()
}

/// Talos 1.12 does not run Kubernetes 1.29, and 1.11 does not know 1.12's documents.
async fn talos_is_upgraded_in_place(shape: Shape) {
    let mut file = shape.cluster(3, 1);
    file["distribution"]["talos"] = json!({"version": "v1.11.6", "kubernetes": "v1.29.9"});
    let mut trial = Trial::running(file).await;

    trial.file["distribution"]["talos"] = json!({"version": "v1.12.6", "kubernetes": "v1.30.3"});
    let made = trial.apply().await.changes;
    assert!(
        !made.iter().any(|change| change.action == Action::Replace),
        "{made:?}"
    );
    let nodes: Vec<_> = made.iter().filter(|change| change.kind == "node").collect();
    assert_eq!(nodes.len(), 4, "{made:?}");
    for change in nodes {
        assert_eq!(
            fields(change),
            [
                "distribution.talos.version",
                "distribution.talos.kubernetes"
            ]
        );
    }
    trial.assert_healthy().await;
    assert_eq!(kube_proxy(&trial), "registry.k8s.io/kube-proxy:v1.30.3");

    trial.file["distribution"]["talos"]["version"] = json!("v1.11.6");
    assert!(trial.fail(Intent::apply()).await.contains("downgrade"));
}

#[tokio::test]
async fn a_tag_brings_its_extensions_to_a_running_node() {
    let mut trial = Trial::running(PROXMOX.cluster(1, 1)).await;
    trial.file["pools"][1]["tags"] = json!(["gpu"]);
    let made = trial.apply().await.changes;
    let worker = made
        .iter()
        .find(|change| change.kind == "node" && change.name == "demo-work-01")
        .unwrap();
    assert!(
        worker.restarts && fields(worker).contains(&"schematic"),
        "{worker:?}"
    );
    let runtime_class = trial.kubernetes(
        "GET",
        "/apis/node.k8s.io/v1/runtimeclasses/nvidia",
        &Value::Null,
    );
    assert_eq!(runtime_class.unwrap()["handler"], "nvidia");
}

#[tokio::test]
async fn the_plan_says_which_patches_reboot_and_hides_what_may_be_a_credential() {
    let mut trial = Trial::running(PROXMOX.cluster(1, 1)).await;
    for (setting, restarts) in [("nodeAnnotations", false), ("env", true)] {
        trial.file["pools"][1]["talos"]["patches"] =
            json!([{"machine": {setting: {"https_proxy": "hunter2"}}}]);
        let planned = trial.plan().await.changes;
        assert_eq!(listed(&planned), ["update node demo-work-01"]);
        assert!(
            fields(&planned[0]).contains(&&*format!("machine.{setting}")),
            "{planned:?}"
        );
        assert_eq!(planned[0].restarts, restarts);
        trial.apply().await;
    }
    trial.assert_healthy().await;
    assert!(!trial.transcript().concat().contains("hunter2"));
}

#[tokio::test]
async fn a_snapshot_is_built_once_per_image_and_user_data_stays_empty() {
    let mut trial = Trial::running(HETZNER.cluster(1, 1)).await;
    assert_eq!(images(&trial).await, 1);
    HETZNER.resize(&mut trial.file, 1, 2);
    let made = trial.apply().await.changes;
    assert!(
        !made.iter().any(|change| change.kind == "image"),
        "{made:?}"
    );

    let arm = json!({"name": "arm", "count": 2, "machine": {"type": "cax21"}});
    trial.file["pools"].as_array_mut().unwrap().push(arm);
    trial.apply().await;
    assert_eq!(images(&trial).await, 2);
    let user_data = trial.sandbox.user_data().await.unwrap();
    assert!(
        user_data.values().all(String::is_empty),
        "{:?}",
        user_data.keys()
    );
}

#[tokio::test]
async fn nodes_without_a_public_address_are_configured_through_the_bastion() {
    let mut file = HETZNER.cluster(1, 1);
    file["access"]["bastion"] = json!({"dedicated": {"machine": HETZNER.machine(false)}});
    file["addons"] = json!({"cni": "cilium"});
    for pool in 0..2 {
        file["pools"][pool]["publicIp"] = json!(false);
    }
    Trial::running(file).await.assert_healthy().await;
}

#[tokio::test]
async fn too_old_a_release_is_refused_before_anything_is_made() {
    let mut file = PROXMOX.cluster(1, 0);
    file["distribution"]["talos"]["version"] = json!("v1.9.5");
    let trial = Trial::new(file).await;
    assert!(
        trial
            .fail(Intent::apply())
            .await
            .contains("Talos v1.9.5 cannot be rendered or applied")
    );
    assert_eq!(trial.sandbox.resources().await.unwrap().len(), 0);
}

#[tokio::test]
async fn machines_of_another_cluster_are_left_alone() {
    let file = EXISTING.cluster(1, 0);
    let trial = Trial::running(file.clone()).await;
    let stranger = trial.neighbour(file);
    let error = stranger.fail(Intent::apply()).await;
    assert!(error.contains("not from this cluster's secrets"), "{error}");
    trial.assert_healthy().await;
}

const FIRST: &str = "demo-control-01";
const HOLD: &str = "/api/v1/namespaces/kube-system/configmaps/keelwright-hold";

/// One existing machine in maintenance mode, with these disks.
async fn machine_with(drives: Vec<Drive>) -> Trial {
    let trial = Trial::new(EXISTING.cluster(1, 0)).await;
    trial.plan().await;
    trial.machines().set_drives(FIRST, drives).unwrap();
    trial
}

/// What the plan says of the first node.
async fn remarks(trial: &Trial) -> String {
    let changes = trial.plan().await.changes;
    let own = changes.iter().filter(|change| change.name == FIRST);
    let reasons = own.flat_map(|change| &change.reasons);
    reasons.map(ToString::to_string).collect()
}

fn rendered(trial: &Trial) -> String {
    trial.project().unwrap().render(&trial.path("out")).unwrap();
    std::fs::read_to_string(trial.path(&format!("out/nodes/{FIRST}/machineconfig.yaml"))).unwrap()
}

/// Leaves the lock as the first release would have, without what has been learnt since.
fn forget_what_was_learnt(trial: &Trial) {
    let path = trial.path("cluster.lock");
    let mut lock: Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
    let remove = |from: &mut Value, key| from.as_object_mut().unwrap().remove(key);
    remove(&mut lock["resolved"], "cluster.tokenIssuer").unwrap();
    remove(&mut lock["resolved"], "api.endpoint");
    remove(&mut lock, "wayIn");
    for machine in lock["machines"].as_object_mut().unwrap().values_mut() {
        remove(machine, "installDisk");
    }
    std::fs::write(path, lock.to_string()).unwrap();
}

#[tokio::test]
async fn the_only_eligible_disk_is_found_named_and_kept() {
    let (mut stick, mut own) = (Drive::new("/dev/sda"), Drive::new("/dev/nvme0n1"));
    (stick.transport, stick.signature) = ("usb".into(), "iso9660".into());
    own.links.push("/dev/disk/by-id/nvme-7".into());
    let trial = machine_with(vec![stick, own]).await;
    assert!(!rendered(&trial).contains("disk:"));
    assert!(remarks(&trial).await.starts_with("erases: /dev/nvme0n1"));
    trial.apply().await;
    assert!(rendered(&trial).contains("disk: /dev/disk/by-id/nvme-7"));

    trial.succeed(Intent::destroy()).await;
    assert!(remarks(&trial).await.starts_with("stays on: /dev/nvme0n1"));
    trial.apply().await;
}

#[tokio::test]
async fn a_disk_is_not_guessed_among_several_nor_taken_with_data() {
    // Talos does not read a partition table that is not GPT.
    let mut used = Drive::new("/dev/sda");
    used.partitions.push((String::new(), "ext4".into()));
    let mut trial = machine_with(vec![used.clone()]).await;
    let error = trial.fail(Intent::apply()).await;
    assert!(error.contains("only eligible disk holds data"), "{error}");

    let drives = vec![used, Drive::new("/dev/sdb")];
    trial.machines().set_drives(FIRST, drives).unwrap();
    let error = trial.fail(Intent::apply()).await;
    assert!(
        error.contains("/dev/sda (") && error.contains("/dev/sdb ("),
        "{error}"
    );
    assert_eq!(trial.succeed(Intent::destroy()).await.changes, []);

    let patch = json!({"machine": {"install": {"diskSelector": {"type": "ssd"}}}});
    trial.file["pools"][0]["talos"] = json!({"installDisk": "/dev/sdb", "patches": [patch]});
    assert!(
        trial
            .fail(Intent::apply())
            .await
            .contains("matches several")
    );

    trial.file["pools"][0]["talos"] = json!({"installDisk": "/dev/sdb"});
    trial.apply().await;
    trial.file["pools"][0]["talos"] = json!({"installDisk": "/dev/sda"});
    let error = trial.fail(Intent::apply()).await;
    assert!(error.contains("the install disk cannot change"), "{error}");
    let error = trial.fail(Intent::replace(FIRST)).await;
    assert!(error.contains("would stay there"), "{error}");
}

#[tokio::test]
async fn a_disk_that_the_plan_did_not_name_is_not_erased() {
    let trial = machine_with(vec![Drive::new("/dev/sda")]).await;
    let session = trial.session().await.unwrap();
    let plan = session.plan(Intent::apply()).await.unwrap();
    let other = vec![Drive::new("/dev/vda")];
    trial.machines().set_drives(FIRST, other).unwrap();
    let result = session.execute(&plan).await;
    assert!(
        matches!(&result, Err(Error::Refused(it)) if it.code() == "unapproved"),
        "{result:?}"
    );
}

#[tokio::test]
async fn nodes_that_were_given_dev_sda_unasked_show_no_change() {
    let mut file = EXISTING.cluster(1, 1);
    let selector = json!({"machine": {"install": {"diskSelector": {"serial": "S7"}}}});
    file["pools"][1]["talos"] = json!({"patches": [selector]});
    file["distribution"]["talos"]["installDisk"] = json!("/dev/sda");
    let mut trial = Trial::running(file).await;
    trial.file["distribution"] = EXISTING.distribution(33);

    forget_what_was_learnt(&trial);
    assert_eq!(trial.plan().await.changes, []);
    std::fs::remove_file(trial.path("cluster.lock")).unwrap();
    assert_eq!(trial.apply().await.changes, []);
    assert!(rendered(&trial).contains("disk: /dev/sda"));
}

#[tokio::test]
async fn tokens_outlast_the_first_control_plane_and_a_new_vip() {
    let mut file = EXISTING.cluster(1, 1);
    let vip = file.as_object_mut().unwrap().remove("api").unwrap();
    let mut trial = Trial::running(file).await;

    // The only control plane that knows the issuer has left the file.
    forget_what_was_learnt(&trial);
    EXISTING.resize(&mut trial.file, 0, 4);
    trial.file["pools"][0]["nodes"]
        .as_array_mut()
        .unwrap()
        .remove(0);
    trial.apply().await;

    trial.lose("machine", "demo-control-02").await;
    trial.apply().await;
    trial.file["api"] = vip;
    trial.apply().await;
    trial.assert_healthy().await;
    std::fs::remove_file(trial.path("cluster.lock")).unwrap();
    assert_eq!(trial.plan().await.changes, []);

    // The sandbox would have seen it.
    let issuer = json!({"service-account-issuer": "https://id.example.com"});
    let patch = json!({"cluster": {"apiServer": {"extraArgs": issuer}}});
    trial.file["distribution"]["talos"]["controlPlanePatches"] = json!([patch]);
    trial.run(Intent::apply()).await.unwrap();
    let violations = trial.sandbox.violations().await.unwrap();
    assert!(
        violations.concat().contains("refuses the tokens"),
        "{violations:?}"
    );
}

#[tokio::test]
async fn tokens_outlast_a_new_load_balancer() {
    let mut trial = Trial::running(HETZNER.cluster(1, 1)).await;
    trial.file["pools"][0]["loadBalancer"] = json!({"type": "lb11"});
    trial.apply().await;
    trial.assert_healthy().await;
}

/// Drops a run as soon as the cluster is held, as a kill would.
async fn crash_once_held(trial: &Trial) {
    let is_held = || {
        matches!(
            trial.machines().kubernetes("GET", HOLD, &Value::Null),
            Ok((200, _))
        )
    };
    let held = async {
        while !is_held() {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    };
    tokio::select! {
        biased;
        () = held => {}
        result = trial.run(Intent::apply()) => panic!("it ended: {result:?}"),
    }
}

async fn unlock(trial: &Trial) -> bool {
    let session = trial.session().await.unwrap();
    session.unlock().await.unwrap().is_some()
}

#[tokio::test]
async fn existing_machines_are_held_from_the_founding_on() {
    let mut first = Trial::new(EXISTING.cluster(3, 0)).await;
    assert!(!unlock(&first).await);
    crash_once_held(&first).await;
    let error = first.another_checkout().fail(Intent::destroy()).await;
    assert!(error.contains("has been changing this cluster"), "{error}");
    first.apply().await;
    assert!(!unlock(&first).await);

    EXISTING.resize(&mut first.file, 1, 1);
    crash_once_held(&first).await;
    let second = first.another_checkout();
    assert!(second.fail(Intent::apply()).await.contains("unlock"));
    let backup = second.session().await.unwrap().backup().await.unwrap();
    assert!(unlock(&second).await);

    // The backup holds the first checkout's hold.
    second.succeed(Intent::restore(backup)).await;
    assert!(!unlock(&second).await);
    second.succeed(Intent::destroy()).await;
    assert!(!second.transcript().concat().contains("may still be held"));
}

async fn a_volume_grows_keeps_its_format_and_is_unmounted_before_it_goes(shape: Shape) {
    let mut file = shape.cluster(1, 1);
    file["pools"][1]["volumes"] = json!([{"name": "data", "size": "10GiB", "format": "xfs"}]);
    let mut trial = Trial::running(file).await;
    let sizes = |trial: &Trial| {
        let volumes = trial.machines().user_volumes("demo-work-01").unwrap();
        Vec::from_iter(volumes.iter().map(|(_, size)| size.div_ceil(1 << 30)))
    };
    assert_eq!(sizes(&trial), [10]);

    trial.file["pools"][1]["volumes"][0]["size"] = json!("20GiB");
    let made = trial.apply().await.changes;
    let node = made.iter().find(|change| change.kind == "node").unwrap();
    assert!(
        node.restarts && fields(node) == ["volumes.data.size"],
        "{node:?}"
    );
    assert_eq!(sizes(&trial), [20]);

    trial.file["pools"][1]["volumes"][0]["format"] = json!("ext4");
    let error = trial.fail(Intent::apply()).await;
    assert!(
        error.contains("volumes.data.format cannot change"),
        "{error}"
    );

    trial.file["pools"][1]["volumes"] = json!([]);
    trial.apply().await;
    assert!(sizes(&trial).is_empty());
    trial.assert_healthy().await;
}

#[tokio::test]
async fn a_node_is_not_given_up_for_one_of_hetzners_own_images() {
    let mut trial = Trial::running(HETZNER.cluster(1, 1)).await;
    trial.file["pools"][1]["machine"]["image"] = json!("debian-12");
    let error = trial.fail(Intent::apply()).await;
    assert!(error.contains("and not Talos"), "{error}");
}

#[tokio::test]
async fn a_node_is_followed_from_its_leased_address_and_an_old_iso_is_named() {
    let mut file = EXISTING.cluster(1, 0);
    file["pools"][0]["nodes"][0]["reachAt"] = json!("192.168.10.200");
    file["pools"][0]["nodes"][0]["interface"] = json!("eth0");
    let old = json!({"version": "v1.11.6", "kubernetes": "v1.33.3"});
    let new = std::mem::replace(&mut file["distribution"]["talos"], old);
    let mut trial = Trial::new(file).await;
    trial.plan().await;
    let old = std::mem::replace(&mut trial.file["distribution"]["talos"], new);
    let error = trial.fail(Intent::apply()).await;
    assert!(error.contains("has booted Talos v1.11.6"), "{error}");

    trial.file["distribution"]["talos"] = old;
    trial.apply().await;
    trial.assert_healthy().await;
}

#[tokio::test]
async fn an_upgrade_takes_new_kernel_arguments_and_kube_proxy_its_settings() {
    let mut file = EXISTING.cluster(1, 0);
    file["distribution"]["talos"] = json!({"version": "v1.11.5", "kubernetes": "v1.33.3"});
    let mut trial = Trial::running(file).await;
    let patch = json!({"machine": {"install": {"extraKernelArgs": ["quiet"]}}, "cluster": {"proxy": {"mode": "ipvs"}}});
    trial.file["distribution"]["talos"] =
        json!({"version": "v1.11.6", "kubernetes": "v1.33.3", "patches": [patch]});
    trial.apply().await;
    assert_eq!(trial.machines().kernel_arguments(FIRST).unwrap(), ["quiet"]);
    let proxy = trial.kubernetes(
        "GET",
        "/apis/apps/v1/namespaces/kube-system/daemonsets/kube-proxy",
        &Value::Null,
    );
    assert!(proxy.unwrap().to_string().contains("--proxy-mode=ipvs"));
}

#[tokio::test]
async fn a_setting_that_is_read_at_boot_reboots_a_talos_that_has_no_mode_for_it() {
    let mut file = PROXMOX.cluster(1, 0);
    file["distribution"]["talos"] = json!({"version": "v1.14.2", "kubernetes": "v1.37.1"});
    let mut trial = Trial::running(file).await;
    let boot = |trial: &Trial| {
        let node = trial.kubernetes(
            "GET",
            &format!("/api/v1/nodes/{FIRST}"),
            &serde_json::Value::Null,
        );
        node.unwrap()["status"]["nodeInfo"]["bootID"].clone()
    };
    let before = boot(&trial);
    trial.file["pools"][0]["talos"]["patches"] = json!([{"machine": {"env": {"A": "b"}}}]);
    trial.apply().await;
    assert_ne!(boot(&trial), before);
}

#[tokio::test]
async fn an_existing_machine_is_asked_for_its_platform() {
    let trial = Trial::new(EXISTING.cluster(1, 0)).await;
    trial.plan().await;
    trial.machines().set_platform(FIRST, "nocloud").unwrap();
    trial.succeed(Intent::apply()).await;
    assert!(rendered(&trial).contains("/nocloud-installer/"));
    assert_eq!(listed(&trial.plan().await.changes), [""; 0]);

    // A running node that has another platform's installer on record loses nothing but that.
    trial.machines().set_platform(FIRST, "vmware").unwrap();
    assert!(trial.plan().await.steps.iter().all(|it| !it.disruptive));
    trial.apply().await;
    assert!(rendered(&trial).contains("/vmware-installer/"));
}

#[tokio::test]
async fn a_plan_does_not_make_someones_trial_final() {
    let mut trial = Trial::running(EXISTING.cluster(1, 0)).await;
    trial.machines().begin_try_mode(FIRST).unwrap();
    trial.file["pools"][0]["talos"]["patches"] =
        json!([{"machine": {"nodeAnnotations": {"a": "b"}}}]);
    assert!(!trial.plan().await.changes.is_empty());
    assert!(trial.machines().is_in_try_mode(FIRST).unwrap());
    trial.apply().await;
    assert!(!trial.machines().is_in_try_mode(FIRST).unwrap());
}
