//! What only k3s does: options that its nodes share, and certificates that it renews as it starts.

use keelwright_lifecycle::Intent;
use keelwright_model::{DistributionKind, ProviderKind};
use keelwright_tests::{Shape, Trial};
use serde_json::json;

const EXISTING: Shape = Shape(ProviderKind::Existing, DistributionKind::K3s);

#[tokio::test]
async fn a_shared_option_reaches_the_servers_before_a_new_one_and_restarts_the_agents() {
    let mut trial = Trial::running(EXISTING.cluster(2, 2)).await;
    // As the first release left it.
    trial
        .machines()
        .run("demo-work-02", "rm /etc/keelwright/k3s-servers.json")
        .unwrap();
    assert_eq!(trial.plan().await.changes, []);

    EXISTING.resize(&mut trial.file, 0, 3);
    trial.file["distribution"]["k3s"]["serverOptions"] = json!({"embedded-registry": true});
    let on_the_first = |command| trial.machines().run("demo-control-01", command);
    on_the_first("mkdir -p /run/kube-vip; touch /run/kube-vip/admin.conf").unwrap();
    trial.apply().await;
    assert!(
        on_the_first("test -e /run/kube-vip/admin.conf").is_err(),
        "kube-vip keeps its old credential"
    );
    for agent in ["demo-work-01", "demo-work-02"] {
        let told = trial
            .machines()
            .run(agent, "cat /run/k3s/embedded-registry");
        assert_eq!(told.unwrap(), "true");
    }

    trial.file["distribution"]["k3s"]["serverOptions"]["flannel-backend"] =
        json!("wireguard-native");
    let error = trial.fail(Intent::apply()).await;
    assert!(error.contains("flannel-backend cannot change"), "{error}");
}

#[tokio::test]
async fn its_own_cloud_controller_cannot_be_exchanged() {
    let mut file = Shape(ProviderKind::Hetzner, DistributionKind::K3s).cluster(1, 0);
    file["addons"] = json!({"cloudController": false, "storage": false});
    let mut trial = Trial::running(file).await;
    trial.file["addons"]["cloudController"] = json!(true);
    let error = trial.fail(Intent::apply()).await;
    assert!(
        error.contains("disable-cloud-controller cannot change"),
        "{error}"
    );
}

#[tokio::test]
async fn status_warns_of_a_client_certificate_and_backups_ignore_the_snapshot_options() {
    let mut file = EXISTING.cluster(1, 0);
    file["distribution"]["k3s"]["serverOptions"] =
        json!({"etcd-snapshot-dir": "/srv/etcd", "etcd-snapshot-compress": true});
    let trial = Trial::running(file).await;
    trial.session().await.unwrap().backup().await.unwrap();

    let mut params = rcgen::CertificateParams::default();
    params.not_after = rcgen::date_time_ymd(2020, 1, 1);
    let expired = params
        .self_signed(&rcgen::KeyPair::generate().unwrap())
        .unwrap()
        .pem();
    let path = "/var/lib/rancher/k3s/server/tls/client-scheduler.crt";
    trial
        .machines()
        .run("demo-control-01", &format!("echo '{expired}' > {path}"))
        .unwrap();
    let warnings = trial.status().await.warnings;
    assert_eq!(
        Vec::from_iter(warnings.into_iter().map(|it| it.message)),
        [format!(
            "the certificate of {path} on demo-control-01 expires in 0 days"
        )]
    );
}

#[tokio::test]
async fn a_download_that_breaks_is_tried_again() {
    let trial = Trial::new(EXISTING.cluster(1, 0)).await;
    trial.plan().await;
    let run = |command| trial.machines().run("demo-control-01", command);
    run("touch /tmp/fail-in-the-sandbox").unwrap();
    trial.apply().await;
    assert!(run("test -e /tmp/fail-in-the-sandbox").is_err());
}
