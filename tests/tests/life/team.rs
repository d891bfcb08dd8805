//! The team's example, and who may do what.

use std::path::Path;

use keelwright_lifecycle::{Connection, Intent, Session, Supervision, Transport};
use keelwright_model::{DistributionKind, ProviderKind};
use keelwright_sandbox::Faults;
use keelwright_tests::{Shape, Trial, listed};
use serde_json::{Value, json};

scenarios!(k3s: Hetzner K3s, talos: Hetzner Talos, kubeadm: Hetzner Kubeadm => [staging_runs]);
scenarios!(none k3s_production: Hetzner K3s, talos_production: Hetzner Talos, kubeadm_production: Hetzner Kubeadm => [production_runs]);

scenarios!(all hetzner: Hetzner K3s, proxmox: Proxmox K3s, azure: Azure K3s => [a_token_that_only_reads_will_do_for_a_preview]);

const PASSWORD: &str = "correct horse battery";

/// A file of the example, with its secret value in a file.
async fn trial_of(name: &str, secret: &str) -> Trial {
    let example = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../examples/team")
        .join(name);
    let trial = Trial::new(
        json!({"extends": example, "secrets": {"values": {secret: {"file": "word.txt"}}}}),
    )
    .await;
    std::fs::write(trial.path("word.txt"), PASSWORD).unwrap();
    trial
}

fn get(trial: &Trial, path: &str) -> Value {
    trial.kubernetes("GET", path, &Value::Null).unwrap()
}

async fn runs(name: &str, shape: Shape) {
    let mut trial = trial_of(name, "grafana").await;
    trial.file["distribution"] = shape.distribution(35);
    trial.apply().await;
    trial.assert_healthy().await;
    get(
        &trial,
        "/apis/cert-manager.io/v1/clusterissuers/letsencrypt",
    );
    let values = "/api/v1/namespaces/kube-system/secrets/keelwright-values-monitoring";
    let before = get(&trial, values)["data"].clone();

    std::fs::write(trial.path("word.txt"), "another").unwrap();
    assert_eq!(
        listed(&trial.apply().await.changes),
        ["update addon monitoring"]
    );
    assert_ne!(get(&trial, values)["data"], before);
    assert!(!trial.transcript().concat().contains(PASSWORD));
}

async fn staging_runs(shape: Shape) {
    runs("staging.yaml", shape).await;
}

async fn production_runs(shape: Shape) {
    runs("production.yaml", shape).await;
}

#[tokio::test]
async fn flux_is_given_its_repository_once_its_chart_has_defined_the_kinds() {
    let trial = trial_of("flux.yaml", "git").await;
    let made = listed(&trial.apply().await.changes);
    let place = |name: &str| made.iter().position(|it| it.contains(name)).unwrap();
    assert!(place("addon flux") < place("Secret/") && place("Secret/") < place("GitRepository"));
    let kustomization =
        "/apis/kustomize.toolkit.fluxcd.io/v1/namespaces/flux-system/kustomizations/cluster";
    assert_eq!(
        get(&trial, kustomization)["spec"]["sourceRef"]["name"],
        "cluster"
    );
}

#[tokio::test]
async fn the_administrators_binding_is_made_and_mended() {
    let trial =
        Trial::running(Shape(ProviderKind::Existing, DistributionKind::K3s).cluster(1, 0)).await;
    let binding = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/keelwright-admins";
    assert_eq!(
        get(&trial, binding)["subjects"][0]["name"],
        "keelwright:admins"
    );

    trial.kubernetes("DELETE", binding, &Value::Null).unwrap();
    let changes = trial.apply().await.changes;
    assert_eq!(changes[0].reasons[0].field, "the administrators' binding");
    get(&trial, binding);
}

#[tokio::test]
async fn a_plan_without_the_secrets_shows_the_cloud_and_approves_no_more_than_it_shows() {
    let shape = Shape(ProviderKind::Hetzner, DistributionKind::K3s);
    let mut trial = Trial::running(shape.cluster(1, 1)).await;
    let blind = async |trial: &Trial| {
        let reviewer = trial.another_checkout();
        std::fs::remove_file(reviewer.path("cluster.secrets.yaml")).unwrap();
        let session = reviewer.session().await.unwrap();
        let plan = session.preview(Intent::apply()).await.unwrap();
        assert!(!plan.unseen.is_empty() && session.execute(&plan).await.is_err());
        (listed(&plan.changes), session.save(&plan).unwrap())
    };
    assert_eq!(blind(&trial).await.0, [""; 0]);

    shape.resize(&mut trial.file, 1, 2);
    let (changes, saved) = blind(&trial).await;
    assert_eq!(changes, listed(&trial.plan().await.changes));
    let session = trial.session().await.unwrap();
    session
        .execute(&session.plan_saved(&saved).await.unwrap())
        .await
        .unwrap();
    trial.assert_healthy().await;

    trial.file["distribution"] = shape.distribution(34);
    let (changes, saved) = blind(&trial).await;
    assert_eq!(changes, [""; 0]);
    let refusal = trial
        .session()
        .await
        .unwrap()
        .plan_saved(&saved)
        .await
        .unwrap_err()
        .to_string();
    assert!(
        refusal.contains("lacks `reconfigure node demo-control-01`"),
        "{refusal}"
    );
}

async fn a_token_that_only_reads_will_do_for_a_preview(shape: Shape) {
    let mut file = shape.cluster(1, 1);
    file["addons"] = json!({"cloudController": false, "storage": false});
    file["pools"][0]["volumes"] = json!([{"name": "data", "size": "10GiB"}]);
    let mut trial = Trial::running(file).await;
    trial.file["pools"][0]["volumes"][0]["size"] = json!("20GiB");
    trial.apply().await;
    shape.resize(&mut trial.file, 1, 2);
    let expected = listed(&trial.plan().await.changes);

    let mut faults = Faults::default();
    let rights = "*/write VM.Allocate VM.Config.Disk Datastore.Allocate Datastore.AllocateSpace Pool.Allocate";
    faults.withheld_privileges = rights.split(' ').map(str::to_owned).collect();
    trial.sandbox.set_faults(faults).await.unwrap();
    let mut variables = trial.sandbox.variables();
    variables.insert("HCLOUD_TOKEN".into(), format!("sandbox{:0>57}", "readonly"));
    let transport = Transport::through(trial.sandbox.proxy()).trusting(trial.sandbox.ca_pem());
    let connection = Connection::new(variables)
        .with_transport(transport)
        .with_pace(trial.pace);
    let before = trial.sandbox.requests().unwrap().len();

    // With the cluster's secrets, and without.
    let reviewer = trial.another_checkout();
    std::fs::remove_file(reviewer.path("cluster.secrets.yaml")).unwrap();
    let open = async |checkout: &Trial| {
        let project = checkout.project().unwrap();
        Session::open(project, connection.clone(), Supervision::default())
            .await
            .unwrap()
    };
    // Hetzner does not say what a token may do.
    let is_told = shape.0 != ProviderKind::Hetzner;
    for checkout in [&trial, &reviewer] {
        let plan = open(checkout).await.preview(Intent::apply()).await.unwrap();
        assert_eq!(listed(&plan.changes), expected);
        assert_eq!(
            plan.report
                .problems()
                .iter()
                .any(|it| it.cause.contains(" lacks ")),
            is_told
        );
    }
    let refusal = open(&trial).await.plan(Intent::apply()).await.err();
    assert_eq!(
        refusal.is_some_and(|it| it.to_string().contains(" lacks ")),
        is_told
    );
    assert!(
        trial.sandbox.requests().unwrap()[before..]
            .iter()
            .all(|it| !it.write)
    );
}
