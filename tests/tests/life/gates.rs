//! A bad setting stops at the first node, although that looks well for a while after the change.

use std::time::Duration;

use keelwright_lifecycle::Intent;
use keelwright_model::DistributionKind::{K3s, Talos};
use keelwright_model::ProviderKind::{Azure, Proxmox};
use keelwright_tests::{Shape, Trial, listed};
use serde_json::{Value, json};

scenarios! { talos: Existing Talos, kubeadm: Existing Kubeadm => [a_bad_flag_reaches_one_control_plane] }
scenarios! { of_talos: Existing Talos, of_kubeadm: Existing Kubeadm, of_k3s: Existing K3s => [a_bad_flag_reaches_one_kubelet] }

const BRIEFLY: Duration = Duration::from_secs(10);

/// Applies a file that must fail, and returns the error and the changes that are left. Then undoes it.
async fn fails_and_is_undone(
    trial: &mut Trial,
    edit: impl FnOnce(&mut Value),
) -> (String, Vec<String>) {
    let (good, patient) = (
        trial.file.clone(),
        std::mem::replace(&mut trial.gate_limit, BRIEFLY),
    );
    edit(&mut trial.file);
    let error = trial.fail(Intent::apply()).await;
    trial.file = good;
    trial.gate_limit = patient;
    let undone = listed(&trial.apply().await.changes);
    trial.assert_healthy().await;
    (error, undone)
}

async fn a_bad_flag_reaches_one_control_plane(shape: Shape) {
    let mut trial = Trial::running(shape.cluster(3, 0)).await;
    let flag = json!({"fail-in-the-sandbox": "true"});
    for component in ["apiServer", "scheduler"] {
        let (error, undone) = fails_and_is_undone(&mut trial, |file| match shape.1 {
            Talos => {
                file["distribution"]["talos"]["controlPlanePatches"] =
                    json!([{"cluster": {component: {"extraArgs": flag}}}])
            }
            _ => file["distribution"]["kubeadm"][format!("{component}Args")] = flag.clone(),
        })
        .await;
        assert!(
            error.contains("unknown flag: --fail-in-the-sandbox"),
            "{error}"
        );
        assert_eq!(undone, ["update node demo-control-01"]);
    }
}

async fn a_bad_flag_reaches_one_kubelet(shape: Shape) {
    let mut trial = Trial::running(shape.cluster(1, 2)).await;
    let flag = json!({"fail-in-the-sandbox": "true"});
    let (error, undone) = fails_and_is_undone(&mut trial, |file| match shape.1 {
        Talos => {
            file["pools"][1]["talos"] =
                json!({"patches": [{"machine": {"kubelet": {"extraArgs": flag}}}]})
        }
        K3s => {
            file["pools"][1]["k3s"] =
                json!({"options": {"kubelet-arg": ["fail-in-the-sandbox=true"]}})
        }
        _ => file["pools"][1]["kubeadm"] = json!({"kubeletArgs": flag}),
    })
    .await;
    assert_eq!(undone, ["update node demo-work-01"]);
    assert!(error.contains("unknown flag"), "{error}");
}

#[tokio::test]
async fn a_talos_node_whose_boot_never_ends_fails_the_apply() {
    let mut file = Shape(Azure, Talos).cluster(1, 0);
    file["distribution"]["talos"]["extensions"] = json!(["siderolabs/qemu-guest-agent"]);
    let mut trial = Trial::new(file.clone()).await;
    trial.gate_limit = BRIEFLY;
    for _ in 0..2 {
        let error = trial.fail(Intent::apply()).await;
        assert!(
            error.contains("ext-qemu-guest-agent") && error.contains("org.qemu.guest_agent.0"),
            "{error}"
        );
    }

    // Proxmox gives the agent its port.
    let mut on_proxmox = Shape(Proxmox, Talos).cluster(1, 0);
    on_proxmox["distribution"] = file["distribution"].take();
    Trial::running(on_proxmox).await;
}
