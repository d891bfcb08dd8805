//! Clouds that fail a fifth of all calls.

use keelwright_lifecycle::Intent;
use keelwright_sandbox::{Faults, Weather};
use keelwright_tests::{Shape, Trial};

scenarios! {
    none hetzner_k3s: Hetzner K3s, proxmox_talos: Proxmox Talos, azure_kubeadm: Azure Kubeadm
    => [a_cluster_lives_through_bad_weather]
}

const SEEDS: [u64; 3] = [7, 8, 9];

async fn succeed_in(weather: Weather, trial: &Trial, intent: Intent) {
    let mut faults = Faults::default();
    faults.weather = Some(weather);
    trial.sandbox.set_faults(faults).await.unwrap();
    trial.succeed(intent).await;
    trial.sandbox.set_faults(Faults::default()).await.unwrap();
}

async fn a_cluster_lives_through_bad_weather(shape: Shape) {
    for seed in SEEDS {
        let mut trial = Trial::new(shape.cluster(1, 0)).await;
        for workers in [1, 2, 0] {
            shape.resize(&mut trial.file, 1, workers);
            succeed_in(
                Weather::bad(seed * 10 + workers as u64),
                &trial,
                Intent::apply(),
            )
            .await;
            assert_eq!(trial.plan().await.changes, [], "seed {seed}");
            trial.assert_healthy().await;
        }
        succeed_in(Weather::bad(seed), &trial, Intent::destroy()).await;
        assert_eq!(trial.resources().await, [""; 0], "seed {seed}");
    }
}
