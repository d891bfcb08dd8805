//! A proxy, private authorities and logins reach running nodes, and leave them again.

use std::time::SystemTime;

use keelwright_model::DistributionKind;
use keelwright_pki::{Profile, Secrets};
use keelwright_tests::{Shape, Trial};
use serde_json::json;

scenarios!(existing_kubeadm: Existing Kubeadm, hetzner_k3s: Hetzner K3s, proxmox_talos: Proxmox Talos => [walls_go_up_and_come_down]);

async fn walls_go_up_and_come_down(shape: Shape) {
    let mut trial = Trial::running(shape.cluster(1, 1)).await;
    let authority = Secrets::generate(Profile::Kubeadm, SystemTime::now()).unwrap();
    std::fs::write(
        trial.path("company.pem"),
        authority.kubernetes_ca().unwrap().pem(),
    )
    .unwrap();
    std::fs::write(trial.path("word.txt"), "first-password").unwrap();
    let plain = trial.file.clone();
    trial.file["proxy"] = json!({"url": "http://proxy.example.com:3128"});
    trial.file["trustedAuthorities"] = json!("company.pem");
    trial.file["secrets"] = json!({"values": {"word": {"file": "word.txt"}}});
    trial.file["registryAuth"] =
        json!({"ghcr.io": {"username": "deploy", "password": "${secrets.word}"}});

    let (unit, logins) = match shape.1 {
        DistributionKind::K3s => ("k3s-agent.service", "/etc/rancher/k3s/registries.yaml"),
        _ => (
            "containerd.service.d/keelwright.conf",
            "/etc/containerd/config.toml",
        ),
    };
    let on_the_worker = |trial: &Trial| {
        let has = |path: &str, text: &str| {
            trial
                .machines()
                .run("demo-work-01", &format!("grep {text} {path}"))
                .is_ok()
        };
        [
            has(&format!("/etc/systemd/system/{unit}"), "proxy.example.com"),
            has(
                "/etc/apt/apt.conf.d/90keelwright-proxy",
                "proxy.example.com",
            ),
            has(
                "/usr/local/share/ca-certificates/keelwright.crt",
                "CERTIFICATE",
            ),
            has(logins, "second-password"),
        ]
    };
    for password in ["first-password", "second-password"] {
        std::fs::write(trial.path("word.txt"), password).unwrap();
        let changes = trial.apply().await.changes;
        assert_eq!(
            changes
                .iter()
                .filter(|it| it.kind == "node" && it.restarts)
                .count(),
            2
        );
    }
    assert!(!shape.1.uses_ssh() || on_the_worker(&trial) == [true; 4]);
    assert!(!trial.transcript().concat().contains("-password"));

    trial.file = plain;
    assert_ne!(trial.apply().await.changes, []);
    assert!(!shape.1.uses_ssh() || on_the_worker(&trial) == [false; 4]);
}
