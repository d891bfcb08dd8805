//! `os` and data volumes on running machines.

use keelwright_lifecycle::Intent;
use keelwright_model::{DistributionKind, ProviderKind};
use keelwright_tests::{Shape, Trial, listed};
use serde_json::json;

scenarios! { hetzner: Hetzner K3s, existing: Existing Kubeadm => [os_reaches_running_nodes_and_is_undone] }
scenarios! {
    hetzner_volumes: Hetzner K3s, proxmox_volumes: Proxmox K3s, azure_volumes: Azure K3s
    => [a_volume_grows_moves_and_is_unmounted]
}

fn on_the_worker(trial: &Trial, command: &str) -> String {
    let output = trial.machines().run("demo-work-01", command);
    output.unwrap().trim().to_owned()
}

fn assert_default_resolvers(shape: Shape, trial: &Trial) {
    if shape.0 == ProviderKind::Hetzner {
        let script = on_the_worker(
            trial,
            "cat /var/lib/cloud/scripts/per-boot/keelwright-resolvers",
        );
        assert!(
            script.contains("resolvectl dns eth0 185.12.64.1 185.12.64.2"),
            "{script}"
        );
    }
}

async fn os_reaches_running_nodes_and_is_undone(shape: Shape) {
    let mut trial = Trial::running(shape.cluster(1, 1)).await;
    let plain = trial.file.clone();
    assert_default_resolvers(shape, &trial);
    on_the_worker(
        &trial,
        "echo theirs > /etc/motd; sysctl -w vm.swappiness=60",
    );
    trial.file["os"] = json!({"timezone": "Asia/Tokyo", "locale": "de_DE.UTF-8", "timeServers": "ntp.example.com", "sysctls": {"vm.swappiness": 10}});
    trial.file["pools"][1]["os"] = json!({
        "packages": ["nfs-common"], "nameservers": ["192.0.2.53"], "sysctls": {"vm.swappiness": 1},
        "files": [{"path": "/etc/motd", "content": "$(ours)", "mode": "0600"}],
    });
    let made = trial.apply().await.changes;
    assert_eq!(
        listed(&made),
        ["update node demo-control-01", "update node demo-work-01"]
    );
    let seen = [
        ("readlink /etc/localtime", "/usr/share/zoneinfo/Asia/Tokyo"),
        ("cat /etc/default/locale", "LANG=de_DE.UTF-8"),
        (
            "grep example /etc/systemd/timesyncd.conf.d/keelwright.conf",
            "NTP=ntp.example.com",
        ),
        (
            "grep DNS /etc/systemd/resolved.conf.d/keelwright.conf",
            "DNS=192.0.2.53",
        ),
        ("sysctl -n vm.swappiness", "1"),
        ("cat /etc/motd; stat -c %a /etc/motd", "$(ours)600"),
        ("cat /var/lib/dpkg/info/nfs-common.list", ""),
    ];
    for (command, expected) in seen {
        assert_eq!(on_the_worker(&trial, command), expected);
    }
    assert!(
        trial
            .machines()
            .run("demo-control-01", "cat /etc/motd")
            .is_err()
    );

    trial.file = plain;
    trial.apply().await;
    let undone = on_the_worker(
        &trial,
        "cat /etc/motd; sysctl -n vm.swappiness; cat /etc/timezone",
    );
    assert_eq!(undone, "theirs\n60\nEtc/UTC");
    assert_default_resolvers(shape, &trial);
}

async fn a_volume_grows_moves_and_is_unmounted(shape: Shape) {
    let mut file = shape.cluster(1, 1);
    file["pools"][1]["volumes"] = json!([{"name": "data", "size": "10GiB", "format": "ext4"}]);
    let mut trial = Trial::running(file).await;
    on_the_worker(&trial, "echo precious > /mnt/data/file");

    trial.file["pools"][1]["volumes"][0]["format"] = json!("xfs");
    let error = trial.fail(Intent::apply()).await;
    assert!(
        error.contains("format of the volume data, which holds ext4"),
        "{error}"
    );

    trial.file["pools"][1]["volumes"] =
        json!([{"name": "data", "size": "20GiB", "format": "ext4", "mount": "/srv"}]);
    trial.apply().await;
    assert_eq!(on_the_worker(&trial, "cat /srv/file"), "precious");
    assert_eq!(on_the_worker(&trial, "df /srv"), (20_u64 << 30).to_string());
    let fstab = on_the_worker(&trial, "cat /etc/fstab");
    assert!(
        fstab.starts_with("UUID=") && fstab.lines().count() == 1,
        "{fstab}"
    );

    trial.file["pools"][1]["volumes"] = json!([]);
    let steps = trial.plan().await.steps;
    let steps = steps
        .iter()
        .filter(|it| it.disruptive)
        .map(|it| it.action.as_str());
    assert_eq!(Vec::from_iter(steps), ["drain", "unmount", "update"]);
    trial.apply().await;
    assert_eq!(on_the_worker(&trial, "cat /etc/fstab"), "");
}

#[tokio::test]
async fn a_first_boot_that_fails_says_why() {
    let mut file = Shape(ProviderKind::Hetzner, DistributionKind::K3s).cluster(1, 0);
    file["os"] = json!({"packages": ["kubeadm"]});
    let error = Trial::new(file).await.fail(Intent::apply()).await;
    assert!(
        error.contains("cloud-init failed on demo-control-01") && error.contains("was not found"),
        "{error}"
    );
}
