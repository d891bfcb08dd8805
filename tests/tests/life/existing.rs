//! Two operators on machines that have no cloud, where the control planes keep the hold.

use std::time::Duration;

use keelwright_lifecycle::{CancellationToken, Error, Intent, Supervision};
use keelwright_sandbox::machines::Health;
use keelwright_tests::{Shape, Trial};

scenarios! {
    k3s: Existing K3s, kubeadm: Existing Kubeadm
    => [
        a_crashed_run_holds_the_cluster_against_others,
        the_hold_outlasts_a_control_plane,
        an_interrupted_run_gives_the_hold_back,
    ]
}

const HOLD: &str = "/run/keelwright.hold";

/// The control planes that have a hold.
fn held(trial: &Trial) -> Vec<String> {
    let names = (1..=3).map(|number| format!("demo-control-0{number}"));
    let test = format!("test -L {HOLD}");
    names
        .filter(|name| trial.machines().run(name, &test).is_ok())
        .collect()
}

/// Ends once a change has begun since `events` were told.
async fn under_way(trial: &Trial, events: usize) {
    let has_started = |event: &String| event.starts_with("Started");
    while !trial.transcript()[events..].iter().any(has_started) {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}

/// Drops an apply in the middle of its first change, as a kill would.
async fn crash(trial: &Trial) {
    tokio::select! {
        biased;
        () = under_way(trial, trial.transcript().len()) => {}
        result = trial.run(Intent::apply()) => panic!("it ended: {result:?}"),
    }
}

async fn assert_refused(trial: &Trial, intent: Intent) {
    let error = trial.fail(intent).await;
    let told = ["someone", "has been changing this cluster for", "unlock"];
    assert!(told.iter().all(|part| error.contains(part)), "{error}");
}

async fn unlock(trial: &Trial) -> Option<String> {
    let holder = trial.session().await.unwrap().unlock().await.unwrap();
    holder.map(|holder| holder.name)
}

async fn a_crashed_run_holds_the_cluster_against_others(shape: Shape) {
    let mut first = Trial::new(shape.cluster(1, 0)).await;
    crash(&first).await;
    assert_refused(&first.another_checkout(), Intent::apply()).await;
    first.apply().await;
    assert_eq!(held(&first), [""; 0]);

    shape.resize(&mut first.file, 1, 1);
    crash(&first).await;
    let second = first.another_checkout();
    assert_refused(&second, Intent::destroy()).await;
    assert!(unlock(&second).await.unwrap().starts_with("someone"));
    assert_eq!(unlock(&second).await, None);
    second.apply().await;
    second.assert_healthy().await;
}

async fn the_hold_outlasts_a_control_plane(shape: Shape) {
    let mut first = Trial::running(shape.cluster(3, 0)).await;
    shape.resize(&mut first.file, 1, 1);
    crash(&first).await;
    let (second, machines) = (first.another_checkout(), first.machines());

    // The refused run takes the first control plane, which is free, and must give it back.
    machines.run("demo-control-01", "reboot").unwrap();
    assert_refused(&second, Intent::apply()).await;
    assert_eq!(held(&first), ["demo-control-02", "demo-control-03"]);

    machines
        .set_health("demo-control-02", Health::Frozen)
        .unwrap();
    assert_refused(&second, Intent::destroy()).await;
    first.run(Intent::destroy()).await.unwrap();
    let warned = |event: &String| event.contains("demo-control-02 is not held");
    assert!(first.transcript().iter().any(warned));

    // The cluster ends, and its last hold goes, only once the frozen machine is reset too.
    machines
        .set_health("demo-control-02", Health::Sound)
        .unwrap();
    assert_eq!(held(&first), ["demo-control-02"]);
    assert_eq!(first.succeed(Intent::destroy()).await.changes.len(), 1);
    assert_eq!(unlock(&second).await, None);
}

async fn an_interrupted_run_gives_the_hold_back(shape: Shape) {
    let (trial, stop) = (
        Trial::new(shape.cluster(1, 1)).await,
        CancellationToken::new(),
    );
    let supervision = Supervision::default().cancelled_by(stop.clone());
    let session = trial.supervised(supervision).await.unwrap();
    let plan = session.plan(Intent::apply()).await.unwrap();
    let interrupt = async {
        under_way(&trial, 0).await;
        assert_eq!(held(&trial), ["demo-control-01"]);
        stop.cancel();
    };
    let (result, ()) = tokio::join!(session.execute(&plan), interrupt);
    assert!(matches!(result, Err(Error::Interrupted)), "{result:?}");
    assert_eq!(held(&trial), [""; 0]);
}
