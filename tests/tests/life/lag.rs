//! Runs that start while the cloud's lists still lack what a killed run has made.

use std::time::Duration;

use keelwright_lifecycle::{Intent, Pace};
use keelwright_sandbox::{Cut, Faults, Weather};
use keelwright_tests::{Shape, Trial};

scenarios! {
    hetzner: Hetzner K3s, azure: Azure Kubeadm
    => [destroy_after_a_killed_creation, destroy_after_a_killed_growth, a_killed_growth_is_undone]
}

/// At the sandbox's usual speed a lag would be over before the next run has begun.
const LAG: Duration = Duration::from_secs(1);
const LAG_IN_THE_SANDBOX: u32 = 500;
/// Makes that lag four seconds on Keelwright's clock.
const PAUSES: f64 = 0.25;

/// Kills applies until `machine` exists. From then on, lists lack what those have made.
async fn kill_once_made(trial: &mut Trial, machine: &str) {
    tokio::time::sleep(LAG).await;
    while !(trial.resources().await).contains(&format!("machine {machine}")) {
        assert!(trial.run_until_cut(Intent::apply(), Cut::After(3)).await);
    }
    let (mut faults, mut weather) = (Faults::default(), Weather::bad(0));
    (weather.failing_calls, weather.failing_operations) = (0.0, 0.0);
    (weather.list_lag_seconds, weather.token_uses) = (LAG_IN_THE_SANDBOX, None);
    faults.weather = Some(weather);
    trial.sandbox.set_faults(faults).await.unwrap();
    trial.pace = Pace::scaled(PAUSES, 1.0);
}

async fn destroy_after_a_killed_creation(shape: Shape) {
    let mut trial = Trial::new(shape.cluster(1, 0)).await;
    kill_once_made(&mut trial, "demo-control-01").await;
    trial.succeed(Intent::destroy()).await;
    assert_eq!(trial.resources().await, [""; 0]);
}

async fn destroy_after_a_killed_growth(shape: Shape) {
    let mut trial = Trial::running(shape.cluster(1, 0)).await;
    shape.resize(&mut trial.file, 1, 1);
    kill_once_made(&mut trial, "demo-work-01").await;
    trial.succeed(Intent::destroy()).await;
    assert_eq!(trial.resources().await, [""; 0]);
}

async fn a_killed_growth_is_undone(shape: Shape) {
    let mut trial = Trial::running(shape.cluster(1, 0)).await;
    let before = trial.resources().await;
    shape.resize(&mut trial.file, 1, 1);
    kill_once_made(&mut trial, "demo-work-01").await;
    shape.resize(&mut trial.file, 1, 0);
    trial.succeed(Intent::apply()).await;
    assert_eq!(trial.resources().await, before);
}
