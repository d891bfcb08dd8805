//! Seeded random sequences of edits.

use keelwright_model::ProviderKind;
use keelwright_netplan::strategies::{cluster, cluster_edits};
use keelwright_tests::{Shape, Trial};
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::{RngAlgorithm, TestRng, TestRunner};

scenarios! {
    none hetzner_k3s: Hetzner K3s, proxmox_talos: Proxmox Talos, azure_kubeadm: Azure Kubeadm
    => [any_edits_end_in_an_empty_plan_and_move_nothing]
}

const SEQUENCES: usize = 2;
const MOST_EDITS: usize = 5;

async fn any_edits_end_in_an_empty_plan_and_move_nothing(Shape(provider, distribution): Shape) {
    let position = ProviderKind::ALL.iter().position(|it| *it == provider);
    let seed = [position.unwrap() as u8 + 1; 32];
    let mut runner = TestRunner::new_with_rng(
        ProptestConfig::default(),
        TestRng::from_seed(RngAlgorithm::ChaCha, &seed),
    );
    let sequences = (
        cluster(provider, distribution),
        cluster_edits(MOST_EDITS).prop_filter("too short", |edits| edits.len() >= 3),
    );
    for _ in 0..SEQUENCES {
        let (mut spec, edits) = sequences.new_tree(&mut runner).unwrap().current();
        let mut trial = Trial::running(serde_json::to_value(&spec).unwrap()).await;
        for edit in &edits {
            let before = trial.addresses();
            edit.apply(&mut spec);
            trial.file = serde_json::to_value(&spec).unwrap();
            trial.apply().await;
            for (node, addresses) in trial.addresses() {
                assert!(
                    before.get(&node).is_none_or(|old| *old == addresses),
                    "{edit:?} moved {node}"
                );
            }
        }
        trial.assert_healthy().await;
    }
}
