//! What exists decides, whatever the lock remembers.

use std::fs;

use keelwright_lifecycle::Intent;
use keelwright_tests::{Shape, Trial, listed};

scenarios! {
    hetzner_k3s: Hetzner K3s, proxmox_talos: Proxmox Talos, azure_kubeadm: Azure Kubeadm,
    existing_kubeadm: Existing Kubeadm, existing_talos: Existing Talos
    => [nodes_that_a_reverted_lock_does_not_know_leave_in_good_order]
}

scenarios! {
    hetzner: Hetzner K3s
    => [a_lock_older_than_a_rebuilt_node_gives_no_advice, a_destroy_that_finds_nothing_leaves_the_lock, a_lock_from_another_branch_gets_advice_that_works]
}

scenarios! { existing: Existing K3s => [a_destroy_resets_the_nodes_that_the_lock_does_not_know] }

scenarios! { azure: Azure K3s, proxmox: Proxmox Talos => [a_destroy_needs_only_the_lock] }

fn lock(trial: &Trial) -> Vec<u8> {
    fs::read(trial.path("cluster.lock")).unwrap()
}

async fn nodes_that_a_reverted_lock_does_not_know_leave_in_good_order(shape: Shape) {
    let mut trial = Trial::running(shape.cluster(1, 1)).await;
    let (old, resources) = (lock(&trial), trial.resources().await);
    trial.file = shape.cluster(3, 2);
    trial.apply().await;
    trial.file = shape.cluster(1, 1);
    fs::write(trial.path("cluster.lock"), old).unwrap();

    let plan = trial.plan().await;
    let stale =
        "the lock is stale: it does not know demo-control-02, demo-control-03, demo-work-02";
    assert!(
        plan.warnings.iter().any(|it| it.message.starts_with(stale)),
        "{:?}",
        plan.warnings
    );
    let own = plan
        .steps
        .iter()
        .filter(|it| it.name == "demo-control-02" && it.disruptive);
    let actions = Vec::from_iter(own.map(|step| step.action.as_str()));
    let expected = match shape.0.platform().owns_machines {
        true => &[
            "cordon",
            "drain",
            "leaveEtcd",
            "stop",
            "deleteNode",
            "delete",
        ][..],
        false => &["cordon", "drain", "leaveEtcd", "reset", "deleteNode"],
    };
    assert_eq!(actions, expected);

    trial.apply().await;
    trial.assert_healthy().await;
    assert_eq!(trial.resources().await, resources);
}

async fn a_lock_older_than_a_rebuilt_node_gives_no_advice(shape: Shape) {
    let trial = Trial::running(shape.cluster(1, 1)).await;
    let old = lock(&trial);
    trial.succeed(Intent::replace("demo-work-01")).await;
    let new = lock(&trial);
    fs::write(trial.path("cluster.lock"), old).unwrap();

    let plan = trial.plan().await;
    assert_eq!(plan.warnings, []);
    assert!(
        plan.steps.iter().all(|it| !it.disruptive),
        "{:?}",
        listed(&plan.changes)
    );
    trial.apply().await;
    assert_eq!(String::from_utf8(lock(&trial)), String::from_utf8(new));
}

async fn a_destroy_that_finds_nothing_leaves_the_lock(shape: Shape) {
    let ours = Trial::running(shape.cluster(1, 0)).await;
    // The same folder with the token of another project.
    let astray = Trial::new(ours.file.clone()).await;
    for file in ["cluster.lock", "cluster.secrets.yaml"] {
        fs::copy(ours.path(file), astray.path(file)).unwrap();
    }
    for intent in [Intent::destroy(), Intent::apply()] {
        let error = astray.fail(intent).await;
        assert!(error.contains("nothing of it can be found"), "{error}");
    }
    assert_eq!(lock(&astray), lock(&ours));
    assert_eq!(astray.resources().await, [""; 0]);
}

async fn a_lock_from_another_branch_gets_advice_that_works(shape: Shape) {
    let mut trial = Trial::running(shape.cluster(1, 0)).await;
    let (base, old) = (trial.file.clone(), lock(&trial));
    let with_pool = |name| {
        let mut file = base.clone();
        let pool = serde_json::json!({"name": name, "count": 1, "machine": shape.machine(false)});
        file["pools"].as_array_mut().unwrap().push(pool);
        file
    };
    trial.file = with_pool("x");
    trial.apply().await;
    fs::write(trial.path("cluster.lock"), old).unwrap();
    trial.file = with_pool("y");
    let error = trial.fail(Intent::apply()).await;
    assert!(error.contains("apply once without demo-y-01"), "{error}");
    for file in [base.clone(), with_pool("y")] {
        trial.file = file;
        trial.apply().await;
    }
}

async fn a_destroy_resets_the_nodes_that_the_lock_does_not_know(shape: Shape) {
    let mut trial = Trial::running(shape.cluster(1, 0)).await;
    let old = lock(&trial);
    trial.file = shape.cluster(2, 1);
    trial.apply().await;
    trial.file = shape.cluster(1, 0);
    fs::write(trial.path("cluster.lock"), old).unwrap();
    let mut reset = listed(&trial.succeed(Intent::destroy()).await.changes);
    reset.sort();
    assert_eq!(
        reset,
        ["control-01", "control-02", "work-01"].map(|it| format!("delete node demo-{it}"))
    );
}

async fn a_destroy_needs_only_the_lock(shape: Shape) {
    let trial = Trial::running(shape.cluster(1, 1)).await;
    fs::remove_file(trial.path("cluster.secrets.yaml")).unwrap();
    assert!(
        trial
            .fail(Intent::apply())
            .await
            .contains("`keelwright destroy` still ends")
    );
    trial.succeed(Intent::destroy()).await;
    assert_eq!(trial.resources().await, [""; 0]);
    assert!(!trial.path("cluster.secrets.yaml").exists());
}
