//! Other operators, other clusters, lost files, and secrets that must stay secret.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use keelwright_lifecycle::{CancellationToken, Error, Intent, Session, Supervision};
use keelwright_model::{DistributionKind, ProviderKind};
use keelwright_sandbox::Cut;
use keelwright_tests::{Shape, Trial};
use serde_json::json;

scenarios! {
    hetzner_k3s: Hetzner K3s, proxmox_talos: Proxmox Talos, azure_kubeadm: Azure Kubeadm
    => [a_second_operator_is_refused, of_two_operators_who_start_together_one_is_refused, neighbours_are_left_alone, a_lost_lock_is_rebuilt_and_lost_secrets_are_not, no_secret_leaks]
}
scenarios! {
    existing_k3s: Existing K3s, existing_kubeadm: Existing Kubeadm
    => [of_two_operators_who_start_together_one_is_refused]
}

scenarios! { hetzner: Hetzner K3s, existing_talos: Existing Talos => [a_second_run_in_one_checkout_is_refused] }

const FILES: [&str; 2] = ["cluster.lock", "cluster.secrets.yaml"];

async fn crash(trial: &Trial, intent: Intent, cut: Cut) {
    assert!(
        trial.run_until_cut(intent, cut).await,
        "the run ended before {cut:?}"
    );
}

async fn a_second_operator_is_refused(shape: Shape) {
    let mut first = Trial::running(shape.cluster(1, 0)).await;
    shape.resize(&mut first.file, 1, 1);
    crash(&first, Intent::apply(), Cut::Before(3)).await;

    let second = first.another_checkout();
    let error = second.fail(Intent::apply()).await;
    assert!(
        error.contains("someone")
            && error.contains("has been changing this cluster for")
            && error.contains("unlock"),
        "{error}"
    );

    // The crashed run's hold does not stop its own rerun, and `unlock` clears it for others.
    crash(&first, Intent::apply(), Cut::Before(2)).await;
    assert!(
        second
            .session()
            .await
            .unwrap()
            .unlock()
            .await
            .unwrap()
            .is_some()
    );
    second.apply().await;
    second.assert_healthy().await;
}

async fn of_two_operators_who_start_together_one_is_refused(shape: Shape) {
    let mut first = Trial::running(shape.cluster(1, 0)).await;
    shape.resize(&mut first.file, 1, 1);
    let second = first.another_checkout();
    let (ours, theirs) = (
        first.session().await.unwrap(),
        second.session().await.unwrap(),
    );
    let plan = async |session: &Session| session.plan(Intent::apply()).await.unwrap();
    let plans = (plan(&ours).await, plan(&theirs).await);

    let (winner, refused) = match tokio::join!(ours.execute(&plans.0), theirs.execute(&plans.1)) {
        (Ok(_), refused) => (first, refused),
        (refused, won) => won.map(|_| (second, refused)).unwrap(),
    };
    let error = refused.unwrap_err();
    assert!(
        error.to_string().contains("has been changing this cluster"),
        "{error}"
    );
    winner.assert_unharmed().await;
    winner.assert_healthy().await;
    assert_eq!(winner.plan().await.changes, []);
}

async fn a_second_run_in_one_checkout_is_refused(shape: Shape) {
    let trial = Trial::new(shape.cluster(1, 0)).await;
    let session = trial.session().await.unwrap();
    let plan = session.plan(Intent::apply()).await.unwrap();
    let (first, second) = tokio::join!(biased; session.execute(&plan), session.execute(&plan));
    let error = second.unwrap_err().to_string();
    let told = ["someone", "changing this cluster for", "same folder"];
    assert!(told.iter().all(|part| error.contains(part)), "{error}");
    first.unwrap();
    trial.assert_healthy().await;
}

async fn neighbours_are_left_alone(shape: Shape) {
    let mut file = shape.cluster(1, 0);
    file["name"] = json!("demo-2");
    let neighbour = Trial::new(file).await;
    neighbour
        .succeed(Intent::apply().until(keelwright_model::Stage::Network))
        .await;
    let theirs = neighbour.resources().await;

    let ours = neighbour.neighbour(shape.cluster(1, 0));
    ours.apply().await;
    let both = ours.resources().await;
    let namesake = ours.neighbour(ours.file.clone());
    namesake
        .project()
        .unwrap()
        .addresses(keelwright_lifecycle::LockPolicy::Update)
        .unwrap();
    assert!(namesake.fail(Intent::apply()).await.contains("held by"));
    namesake.succeed(Intent::destroy()).await;
    assert_eq!(ours.resources().await, both);

    ours.succeed(Intent::destroy()).await;
    assert_eq!(ours.resources().await, theirs);
}

async fn a_lost_lock_is_rebuilt_and_lost_secrets_are_not(shape: Shape) {
    let trial = Trial::running(shape.cluster(1, 1)).await;
    let (resources, addresses) = (trial.resources().await, trial.addresses());
    let [lock, secrets] = FILES.map(|file| trial.path(file));
    let ours = std::fs::read(&secrets).unwrap();

    std::fs::remove_file(&secrets).unwrap();
    assert!(trial.fail(Intent::apply()).await.contains("is missing"));
    let other = trial.neighbour(trial.file.clone());
    other.project().unwrap().render(&other.path("out")).unwrap();
    std::fs::copy(other.path(FILES[1]), &secrets).unwrap();
    assert!(trial.fail(Intent::apply()).await.contains("not the one"));

    std::fs::remove_file(&lock).unwrap();
    trial.fail(Intent::apply()).await;
    assert!(!lock.exists());
    std::fs::write(&secrets, ours).unwrap();
    assert_eq!(trial.apply().await.changes, []);
    assert!(lock.exists());
    assert_eq!(
        (trial.resources().await, trial.addresses()),
        (resources, addresses)
    );
}

async fn no_secret_leaks(shape: Shape) {
    let trial = Trial::running(shape.cluster(1, 1)).await;
    let file = std::fs::read(trial.path(FILES[1])).unwrap();
    let mut secrets = Vec::new();
    collect_secrets(
        &keelwright_model::Source::new(&file).value().unwrap(),
        &mut secrets,
    );
    assert!(
        secrets.len() >= 5,
        "only {} secrets were found to look for",
        secrets.len()
    );
    let credentials = trial
        .sandbox
        .variables()
        .into_iter()
        .filter(|(name, _)| name.ends_with("TOKEN") || name.ends_with("SECRET"));
    secrets.extend(credentials.map(|(_, value)| value));

    let mut public = trial.transcript();
    public.extend(trial.sandbox.user_data().await.unwrap().into_values());
    public.push(std::fs::read_to_string(trial.path(FILES[0])).unwrap());
    public.push(serde_json::to_string(&trial.status().await).unwrap());
    let public = public.concat();
    for secret in &secrets {
        // Base64 has three alignments. The ends depend on the neighbouring bytes.
        let encoded = (0..3)
            .map(|skip| STANDARD.encode(&secret[skip..]))
            .map(|text| text[..text.len() - 4].to_owned());
        assert!(
            !encoded
                .chain([secret.clone()])
                .any(|form| public.contains(&form)),
            "a secret of {} bytes leaked",
            secret.len()
        );
    }
}

/// Tokens, and a line from within each private key. Certificates are public.
fn collect_secrets(value: &serde_json::Value, secrets: &mut Vec<String>) {
    match value {
        serde_json::Value::Object(map) => map
            .values()
            .for_each(|value| collect_secrets(value, secrets)),
        serde_json::Value::String(text) if text.contains("PRIVATE KEY") => {
            secrets.push(text.lines().nth(1).unwrap().to_owned())
        }
        serde_json::Value::String(text) if !text.contains("CERTIFICATE") && text.len() > 16 => {
            secrets.push(text.clone())
        }
        _ => {}
    }
}

const SMALL: Shape = Shape(ProviderKind::Hetzner, DistributionKind::K3s);

/// The sweep in `crash` cuts each run once. Here each rerun is cut again.
#[tokio::test]
#[ignore = "slow"]
async fn a_run_that_is_killed_again_and_again_still_ends() {
    let mut trial = Trial::new(SMALL.cluster(1, 1)).await;
    for _ in 0..4 {
        crash(&trial, Intent::apply(), Cut::After(3)).await;
    }
    trial.apply().await;
    let resources = trial.resources().await;
    for write in [2, 2] {
        crash(&trial, Intent::replace("demo-work-01"), Cut::After(write)).await;
    }
    trial.apply().await;
    trial.assert_healthy().await;
    assert_eq!(trial.resources().await, resources);

    SMALL.resize(&mut trial.file, 1, 0);
    crash(&trial, Intent::apply(), Cut::Before(2)).await;
    // The node has left the cluster and its machine is still there: it must be built anew.
    SMALL.resize(&mut trial.file, 1, 1);
    trial.apply().await;
    trial.assert_healthy().await;

    crash(&trial, Intent::destroy(), Cut::After(3)).await;
    trial.succeed(Intent::destroy()).await;
    assert_eq!(trial.resources().await, [""; 0]);
}

#[tokio::test]
async fn an_interrupted_run_starts_nothing_and_says_how_to_go_on() {
    let (trial, cancellation) = (
        Trial::new(SMALL.cluster(1, 0)).await,
        CancellationToken::new(),
    );
    let session = trial
        .supervised(Supervision::default().cancelled_by(cancellation.clone()))
        .await
        .unwrap();
    let plan = session.plan(Intent::apply()).await.unwrap();
    cancellation.cancel();
    assert!(matches!(
        session.execute(&plan).await,
        Err(Error::Interrupted)
    ));
    assert_eq!(trial.resources().await, [""; 0]);
}
