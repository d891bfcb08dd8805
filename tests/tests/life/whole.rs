//! Every provider with every distribution, from nothing to nothing.

use keelwright_lifecycle::Intent;
use keelwright_model::Stage;
use keelwright_tests::{Shape, Trial, whole_life};

scenarios! {
    all hetzner_k3s: Hetzner K3s, hetzner_talos: Hetzner Talos, hetzner_kubeadm: Hetzner Kubeadm,
    proxmox_k3s: Proxmox K3s, proxmox_talos: Proxmox Talos, proxmox_kubeadm: Proxmox Kubeadm,
    azure_k3s: Azure K3s, azure_talos: Azure Talos, azure_kubeadm: Azure Kubeadm,
    existing_k3s: Existing K3s, existing_talos: Existing Talos, existing_kubeadm: Existing Kubeadm
    => [lives]
}

scenarios! {
    staged_hetzner: Hetzner K3s, staged_proxmox: Proxmox Talos, staged_azure: Azure Kubeadm
    => [stops_after_each_stage_and_goes_on]
}

async fn lives(shape: Shape) {
    whole_life(&Trial::new(shape.cluster(3, 1)).await, &[]).await;
}

async fn stops_after_each_stage_and_goes_on(shape: Shape) {
    let trial = Trial::new(shape.cluster(1, 1)).await;
    for &stage in Stage::ALL {
        let made = trial.succeed(Intent::apply().until(stage)).await.changes;
        assert!(
            made.iter().all(|change| change.stage <= stage),
            "until {stage}: {made:?}"
        );
        let left = trial.plan().await.changes;
        assert!(
            left.iter().all(|change| change.stage > stage),
            "after {stage}: {left:?}"
        );
        assert_eq!(
            left.iter().any(|change| change.name == "demo-work-01"),
            stage < Stage::Workers
        );
    }
    let error = trial.fail(Intent::destroy().until(Stage::Workers)).await;
    assert!(error.contains("no stages"), "{error}");
    trial.assert_healthy().await;
}

#[tokio::test]
async fn the_proxmox_example_lives() {
    whole_life(&Trial::example("proxmox-talos").await, &["machine"]).await;
}
