//! Each run is killed at each of its cloud writes in turn, and run again.
//!
//! With `--nocapture`, each test prints how many crash points it went through.

use keelwright_lifecycle::{Intent, LockPolicy};
use keelwright_model::ProviderKind;
use keelwright_sandbox::{Cut, Resource};
use keelwright_tests::{Shape, Trial};
use serde_json::{Value, json};

scenarios! {
    none hetzner_k3s: Hetzner K3s, proxmox_talos: Proxmox Talos, azure_kubeadm: Azure Kubeadm
    => [create, grow, shrink, repair, destroy]
}

/// Its workers have a data volume.
fn cluster(shape: Shape, control_planes: usize, workers: usize) -> Value {
    let mut file = shape.cluster(control_planes, workers);
    file["pools"][1]["volumes"] = json!([{"name": "data", "size": "10GiB"}]);
    if shape.0 == ProviderKind::Hetzner {
        file["pools"][0]["loadBalancer"] = json!({"type": "lb11"});
    }
    file
}

async fn create(shape: Shape) {
    sweep(&Trial::new(cluster(shape, 1, 1)).await, Run::Apply).await;
}

async fn grow(shape: Shape) {
    let mut trial = Trial::running(cluster(shape, 1, 0)).await;
    trial.file = cluster(shape, 2, 1);
    sweep(&trial, Run::Apply).await;
}

async fn shrink(shape: Shape) {
    let mut trial = Trial::running(cluster(shape, 2, 1)).await;
    trial.file = cluster(shape, 1, 0);
    sweep(&trial, Run::Apply).await;
}

/// The first control plane founded the cluster, and may be the access path.
async fn repair(shape: Shape) {
    let trial = Trial::running(cluster(shape, 3, 1)).await;
    for machine in ["demo-control-01", "demo-work-01"] {
        trial.lose("machine", machine).await;
    }
    sweep(&trial, Run::Apply).await;
}

async fn destroy(shape: Shape) {
    sweep(&Trial::running(cluster(shape, 1, 1)).await, Run::Destroy).await;
}

#[derive(Clone, Copy, PartialEq)]
enum Run {
    Apply,
    Destroy,
}

impl Run {
    fn intent(self) -> Intent {
        match self {
            Self::Apply => Intent::apply(),
            Self::Destroy => Intent::destroy().deleting_volumes(true),
        }
    }
}

/// Every crashed run must end where one that was left alone does.
#[expect(clippy::print_stdout, reason = "the docs quote these counts")]
async fn sweep(start: &Trial, run: Run) {
    // Some names are made from the cluster's id, so all forks must have the same.
    if !start.path("cluster.lock").exists() {
        start
            .project()
            .unwrap()
            .addresses(LockPolicy::Update)
            .unwrap();
    }
    let calm = start.fork().await;
    calm.succeed(run.intent()).await;
    let (resources, addresses) = (everything(&calm).await, calm.addresses());

    let mut points = 0;
    for cut in [Cut::Before, Cut::After] {
        for cut in (1..).map(cut) {
            let trial = start.fork().await;
            if !trial.run_until_cut(run.intent(), cut).await {
                break;
            }
            points += 1;
            println!("{cut:?}");
            trial.succeed(run.intent()).await;

            let session = trial.session().await.unwrap();
            assert_eq!(session.plan(run.intent()).await.unwrap().changes, []);
            assert_eq!(session.unlock().await.unwrap(), None);
            assert_eq!(everything(&trial).await, resources);
            if run == Run::Apply {
                assert_eq!(trial.addresses(), addresses);
                trial.assert_healthy().await;
            }
        }
    }
    // Taking the hold, one change, and giving the hold back are the fewest writes there can be.
    assert!(points >= 6, "only {points} crash points");
    println!("{points} crash points");
}

/// With the cached images, which must not be made twice either.
async fn everything(trial: &Trial) -> Vec<Resource> {
    let mut resources = trial.sandbox.resources().await.unwrap();
    // These are named after an id that Azure draws anew each time, so only their number compares.
    for resource in &mut resources {
        if resource.kind == "roleAssignment" {
            resource.name.clear();
        }
    }
    resources
}
