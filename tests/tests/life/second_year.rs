//! Certificates, rotations, reboots and patches.

use keelwright_lifecycle::{Backup, Intent, Subject};
use keelwright_model::DistributionKind::{self, Kubeadm, Talos};
use keelwright_model::ProviderKind::Hetzner;
use keelwright_tests::{Shape, Trial, listed};
use serde_json::{Value, json};

scenarios! {
    k3s: Hetzner K3s, kubeadm: Hetzner Kubeadm, talos: Proxmox Talos
    => [a_backup_outlives_every_key_and_an_old_checkout_is_refused]
}

scenarios! {
    none cut_k3s: Hetzner K3s, cut_kubeadm: Hetzner Kubeadm, cut_talos: Proxmox Talos
    => [the_authorities_are_rotated, the_other_keys_are_rotated, chores_are_done]
}

scenarios! { patched_kubeadm: Hetzner Kubeadm, patched_k3s: Existing K3s => [only_a_new_kernel_takes_a_reboot] }

const CONTROL: &str = "demo-control-01";
const KEPT: &str = "/api/v1/namespaces/default/secrets/kept";

/// In releases that can rotate every key.
async fn running(shape: Shape, control_planes: usize, workers: usize) -> Trial {
    let mut file = shape.cluster(control_planes, workers);
    file["distribution"] = shape.distribution(35);
    if shape.1 == Talos {
        file["distribution"]["talos"]["version"] = json!("v1.14.0");
    }
    Box::pin(Trial::running(file)).await
}

/// Kills the run at its first change on any machine, and each rerun likewise. A rerun that
/// has the plan of the one before gets further, so that cuts fall within steps as well as between them.
#[expect(clippy::print_stdout, reason = "the docs quote these counts")]
#[expect(clippy::panic, reason = "a panic is how a test fails")]
async fn haltingly(trial: &Trial, intent: Intent) {
    let (machines, mut last, mut allowed) = (trial.machines(), String::new(), 1);
    for cuts in 0..600 {
        let session = trial.session().await.unwrap();
        let plan = session.plan(intent.clone()).await.unwrap();
        let steps = serde_json::to_string(&plan.steps).unwrap();
        allowed = if steps == last { allowed * 2 } else { 1 };
        last = steps;
        let watch = async {
            let (mut seen, mut changes) = (machines.revision(), 0);
            while changes < allowed {
                tokio::task::yield_now().await;
                if std::mem::replace(&mut seen, machines.revision()) != seen {
                    changes += 1;
                    assert_eq!(machines.distrust().unwrap(), [""; 0], "in {last}");
                }
            }
        };
        tokio::select! {
            biased;
            () = watch => trial.assert_unharmed().await,
            outcome = Box::pin(session.execute(&plan)) => {
                outcome.unwrap();
                println!("{cuts} cuts");
                trial.assert_unharmed().await;
                trial.assert_healthy().await;
                return assert_eq!(trial.plan().await.changes, []);
            }
        }
    }
    panic!("it never got past {last}");
}

async fn the_authorities_are_rotated(shape: Shape) {
    let trial = running(shape, 3, 1).await;
    haltingly(&trial, Intent::rotate(Subject::Ca)).await;
}

async fn the_other_keys_are_rotated(shape: Shape) {
    let trial = running(shape, 3, 1).await;
    for subject in Subject::ALL.into_iter().filter(|it| *it != Subject::Ca) {
        haltingly(&trial, Intent::rotate(subject)).await;
    }
}

async fn chores_are_done(shape: Shape) {
    let trial = running(shape, 3, 1).await;
    haltingly(&trial, Intent::renew_certificates()).await;
    haltingly(&trial, Intent::reboot(None)).await;
    if shape.1 != Talos {
        offer(&trial, CONTROL, "linux-image-amd64");
        haltingly(&trial, Intent::patch(None)).await;
        assert!(
            trial
                .machines()
                .run(
                    CONTROL,
                    "test -e /var/lib/apt/offered/linux-image-amd64 -o -e /run/reboot-required"
                )
                .is_err()
        );
    }
}

async fn a_backup_outlives_every_key_and_an_old_checkout_is_refused(shape: Shape) {
    let mut trial = running(shape, 1, 1).await;
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "kept"}});
    trial
        .kubernetes("POST", KEPT.trim_end_matches("/kept"), &secret)
        .unwrap();
    let mut snapshots = Vec::new();
    for subject in Subject::ALL {
        let old = trial.another_checkout();
        snapshots.extend(trial.succeed(Intent::rotate(subject)).await.snapshot);
        assert!(old.run(Intent::apply()).await.is_err(), "{subject:?}");
        assert_eq!(trial.plan().await.changes, [], "{subject:?}");
    }
    assert_eq!(snapshots.len(), Subject::ALL.len());
    trial.kubernetes("DELETE", KEPT, &Value::Null).unwrap();

    let first = Backup::read(&trial.project().unwrap(), &snapshots[0]).unwrap();
    trial.succeed(Intent::restore(first)).await;
    shape.resize(&mut trial.file, 0, 2);
    shape.resize(&mut trial.file, 1, 2);
    trial.apply().await;

    trial.assert_healthy().await;
    trial.kubernetes("GET", KEPT, &Value::Null).unwrap();
    assert_eq!(trial.machines().distrust().unwrap(), [""; 0]);
    if shape.1 == DistributionKind::K3s {
        let status = trial
            .machines()
            .run(CONTROL, "k3s secrets-encrypt status --output=json")
            .unwrap();
        assert!(status.contains("reencrypt_finished"), "{status}");
    }
    trial.succeed(Intent::destroy()).await;
    let lock = trial
        .project()
        .unwrap()
        .addresses(keelwright_lifecycle::LockPolicy::ReadOnly)
        .unwrap();
    assert_eq!(lock.earlier_lives, 1);
}

fn offer(trial: &Trial, node: &str, package: &str) {
    let command = format!("mkdir -p /var/lib/apt/offered && touch /var/lib/apt/offered/{package}");
    trial.machines().run(node, &command).unwrap();
}

async fn only_a_new_kernel_takes_a_reboot(shape: Shape) {
    let trial = running(shape, 1, 3).await;
    let nodes = [CONTROL, "demo-work-01", "demo-work-02", "demo-work-03"];
    let boots = || {
        nodes.map(|it| {
            trial
                .machines()
                .run(it, "cat /proc/sys/kernel/random/boot_id")
                .unwrap()
        })
    };
    offer(&trial, CONTROL, "linux-image-amd64");
    offer(&trial, nodes[1], "linux-image-amd64");
    offer(&trial, nodes[2], "openssl");
    if shape.1 == Kubeadm {
        offer(&trial, nodes[3], "kubelet");
    }
    let before = boots();

    let changes = trial
        .succeed(Intent::patch(Some("work".to_owned())))
        .await
        .changes;

    assert_eq!(
        listed(&changes),
        ["update node demo-work-01", "update node demo-work-02"]
    );
    let rebooted = Vec::from_iter(
        boots()
            .into_iter()
            .zip(before)
            .map(|(now, then)| now != then),
    );
    assert_eq!(rebooted, [false, true, false, false]);
    trial
        .machines()
        .run(nodes[3], "touch /run/reboot-required")
        .unwrap();
    let status = trial.status().await;
    assert_eq!(
        Vec::from_iter(status.nodes.iter().map(|it| it.reboot_pending)),
        [false, false, false, true].map(Some)
    );
    assert!(
        status
            .nodes
            .iter()
            .all(|it| it.ready && it.os.is_some() && it.kernel.is_some())
    );
    assert!(
        trial
            .fail(Intent::reboot(Some("wrok".to_owned())))
            .await
            .contains("wrok")
    );
}

/// Gives each control plane's etcd a certificate of a year that has so many days left.
async fn aged(distribution: DistributionKind, days_left: i64) -> Trial {
    let trial = running(Shape(Hetzner, distribution), 3, 0).await;
    let mut params = rcgen::CertificateParams::default();
    let (day, now) = (
        std::time::Duration::from_secs(86_400),
        std::time::SystemTime::now(),
    );
    params.not_before = (now - day * u32::try_from(365 - days_left).unwrap()).into();
    params.not_after = params.not_before + day * 365;
    let pem = params
        .self_signed(&rcgen::KeyPair::generate().unwrap())
        .unwrap()
        .pem();
    let path = if distribution == Kubeadm {
        "/etc/kubernetes/pki/etcd/peer.crt"
    } else {
        "/var/lib/rancher/k3s/agent/client-kubelet.crt"
    };
    for number in 1..=3 {
        trial
            .machines()
            .run(
                &format!("demo-control-0{number}"),
                &format!("echo '{pem}' > {path}"),
            )
            .unwrap();
    }
    trial
}

#[tokio::test]
async fn apply_renews_what_is_in_the_last_third_of_its_life() {
    assert_eq!(aged(Kubeadm, 125).await.plan().await.changes, []);
    for distribution in [Kubeadm, DistributionKind::K3s] {
        let trial = aged(distribution, 50).await;
        assert_eq!(trial.status().await.problems.len(), 3);
        assert_eq!(trial.apply().await.changes.len(), 3);
        assert_eq!(trial.status().await.problems, [""; 0]);
    }
}

#[tokio::test]
async fn a_cluster_whose_certificates_have_expired_is_brought_back() {
    let trial = aged(Kubeadm, -2).await;
    assert!(trial.status().await.api_down);
    trial.run(Intent::renew_certificates()).await.unwrap();
    trial.assert_healthy().await;
    assert_eq!(trial.plan().await.changes, []);
}
