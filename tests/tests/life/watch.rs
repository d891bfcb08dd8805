//! What `plan` and `status` notice without an edit to the file.

use std::time::{Duration, SystemTime};

use keelwright_lifecycle::LockPolicy;
use keelwright_model::DistributionKind;
use keelwright_pki::{Profile, Secrets};
use keelwright_tests::{Shape, Trial, listed};
use serde_json::{Value, json};

scenarios! {
    k3s: Hetzner K3s, talos: Proxmox Talos, kubeadm: Hetzner Kubeadm
    => [changes_by_hand_show_and_are_undone, certificates_near_their_end_are_warned_of]
}

const WORKER: &str = "/api/v1/nodes/demo-work-01";

async fn changes_by_hand_show_and_are_undone(shape: Shape) {
    let mut file = shape.cluster(1, 1);
    file["pools"][1]["labels"] = json!({"example.com/tier": "web"});
    let trial = Trial::running(file).await;
    trial
        .kubernetes(
            "PATCH",
            WORKER,
            &json!({"metadata": {"labels": {"example.com/tier": "db"}}}),
        )
        .unwrap();
    let managed = match shape.1 {
        DistributionKind::K3s => Some("/etc/systemd/system/k3s-agent.service"),
        DistributionKind::Kubeadm => Some("/etc/sysctl.d/90-kubernetes.conf"),
        _ => None,
    };
    if let Some(path) = managed {
        trial
            .machines()
            .run("demo-work-01", &format!("echo '# by hand' >> {path}"))
            .unwrap();
    }

    let drift = trial.status().await.drift;
    assert_eq!(listed(&drift), ["update node demo-work-01"]);
    let fields: Vec<&str> = drift[0]
        .reasons
        .iter()
        .map(|reason| reason.field.as_str())
        .collect();
    assert_eq!(
        fields,
        Vec::from_iter(managed.into_iter().chain(["labels"]))
    );

    trial.apply().await;
    assert_eq!(
        trial.kubernetes("GET", WORKER, &Value::Null).unwrap()["metadata"]["labels"]["example.com/tier"],
        "web"
    );
}

async fn certificates_near_their_end_are_warned_of(shape: Shape) {
    let profile = match shape.1 {
        DistributionKind::K3s => Profile::K3s,
        DistributionKind::Kubeadm => Profile::Kubeadm,
        _ => Profile::Talos,
    };
    let almost_ten_years = Duration::from_secs(3620 * 24 * 60 * 60);
    let secrets = Secrets::generate(profile, SystemTime::now() - almost_ten_years).unwrap();
    let trial = Trial::new(shape.cluster(1, 0)).await;
    // Secrets with no lock at all would look like another cluster's.
    trial
        .project()
        .unwrap()
        .addresses(LockPolicy::Update)
        .unwrap();
    std::fs::write(
        trial.path("cluster.secrets.yaml"),
        secrets.to_yaml().unwrap().expose(),
    )
    .unwrap();
    trial.apply().await;

    let status = trial.status().await;
    let warned = status
        .warnings
        .iter()
        .filter(|warning| warning.message.ends_with("expires in 29 days"));
    assert!(
        warned.count() >= secrets.authorities().len(),
        "{:?}",
        status.warnings
    );
    assert!(
        status
            .certificates
            .iter()
            .any(|certificate| certificate.name == "the API server on demo-control-01")
    );
}
