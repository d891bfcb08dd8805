//! Existing machines that serve a cluster which Keelwright did not build.

use keelwright_lifecycle::Intent;
use keelwright_model::DistributionKind;
use keelwright_tests::{Shape, Trial};

scenarios! {
    k3s: Existing K3s, kubeadm: Existing Kubeadm
    => [a_strangers_cluster_is_neither_joined_nor_wiped, a_strangers_node_leaves_the_file_untouched]
}

const REFUSAL: &str = "is a node of a cluster that Keelwright did not build";

/// Without Keelwright's notes, a node is as one that was set up by hand.
fn disown(trial: &Trial, node: &str) {
    let forget = "rm -rf /etc/keelwright";
    trial.machines().run(node, forget).unwrap();
}

fn assert_runs(trial: &Trial, shape: Shape, node: &str) {
    let unit = match shape.1 {
        DistributionKind::K3s if node.contains("work") => "k3s-agent",
        DistributionKind::K3s => "k3s",
        _ => "kubelet",
    };
    let state = (trial.machines()).run(node, &format!("systemctl is-active {unit}"));
    assert_eq!(state.unwrap().trim(), "active");
}

async fn a_strangers_cluster_is_neither_joined_nor_wiped(shape: Shape) {
    let theirs = Trial::running(shape.cluster(1, 0)).await;
    let backup = theirs.session().await.unwrap().backup().await.unwrap();
    disown(&theirs, "demo-control-01");
    let ours = theirs.neighbour(theirs.file.clone());
    let intents = [
        (&ours, Intent::apply()),
        (&ours, Intent::destroy()),
        (&theirs, Intent::restore(backup)),
    ];
    for (checkout, intent) in intents {
        let error = checkout.fail(intent).await;
        assert!(error.contains(REFUSAL), "{error}");
    }
    assert_runs(&theirs, shape, "demo-control-01");
}

async fn a_strangers_node_leaves_the_file_untouched(shape: Shape) {
    let mut trial = Trial::running(shape.cluster(1, 1)).await;
    disown(&trial, "demo-work-01");
    for intent in [Intent::apply(), Intent::replace("demo-work-01")] {
        let planned = trial.session().await.unwrap().plan(intent).await;
        let error = planned.unwrap_err().to_string();
        assert!(error.contains(REFUSAL), "{error}");
    }
    shape.resize(&mut trial.file, 1, 0);
    trial.succeed(Intent::apply()).await;
    assert_runs(&trial, shape, "demo-work-01");
}
