use keelwright_model::releases::{self, talos};
use keelwright_model::{Distribution, DistributionKind, ProviderKind, Version, starter};

use crate::{HETZNER, PROXMOX, assert_one_finding, findings, valid};

fn version(text: &str) -> Version {
    text.parse().unwrap()
}

fn ended(text: &str, day: &str) -> Vec<String> {
    let now = humantime::parse_rfc3339(&format!("{day}T12:00:00Z")).unwrap();
    let warnings = releases::past_end_of_life(&valid(text), now);
    assert!(warnings.iter().all(|it| !it.is_error()));
    warnings.iter().map(ToString::to_string).collect()
}

#[test]
fn a_release_is_warned_of_from_the_day_after_its_last() {
    assert_eq!(ended(HETZNER, "2026-10-27"), [""; 0]);
    assert!(ended(HETZNER, "2026-10-28")[0].starts_with(
        "distribution.k3s.version: Kubernetes 1.34 reached its end of life on 2026-10-27"
    ));
    assert!(ended(PROXMOX, "2026-10-01")[0].contains("Talos 1.12 reached"));
    assert_eq!(ended(PROXMOX, "2026-12-31").len(), 2);

    let with = |minor| HETZNER.replace("v1.34", minor);
    assert!(ended(&with("v1.24"), "2026-01-01")[0].contains("before 2024-10-22"));
    assert_eq!(ended(&with("v1.99"), "2040-01-01"), [""; 0]);
    for minor in 28..=37 {
        let text = HETZNER.replace("v1.34", &format!("v1.{minor}"));
        assert_eq!(ended(&text, "2040-01-01").len(), 1, "{minor}");
    }
}

#[test]
fn starters_name_releases_that_had_half_a_year_to_go_when_they_were_chosen() {
    for distribution in DistributionKind::ALL {
        let text = starter("demo", ProviderKind::Azure, *distribution).unwrap();
        assert_eq!(ended(&text, "2027-06-30"), [""; 0]);
    }
}

#[test]
fn a_release_newer_than_the_table_is_a_warning() {
    assert_eq!(findings(HETZNER.replace("v1.34", "v1.37")), [""; 0]);
    for (text, expected) in [
        (
            HETZNER.replace("v1.34", "v1.38"),
            "Kubernetes 1.38 is newer",
        ),
        (PROXMOX.replace("v1.12", "v1.15"), "Talos 1.15 is newer"),
    ] {
        valid(&text);
        assert_one_finding(text, expected);
    }
}

#[test]
fn k3s_passes_through_the_etcd_that_clears_out_removed_members() {
    let stone = |from, to| releases::k3s_intermediate_version(&version(from), &version(to));
    for from in ["v1.33.6+k3s1", "v1.33.7+k3s1", "v1.32.13+k3s1"] {
        assert_eq!(stone(from, "v1.34.1+k3s1"), Some(version("v1.33.7+k3s3")));
        assert_eq!(stone(from, "v1.33.13+k3s1"), None);
    }
    for from in ["v1.33.7+k3s3", "v1.33.8+k3s1", "v1.34.1+k3s1"] {
        assert_eq!(stone(from, "v1.34.10+k3s1"), None);
    }
}

#[test]
fn k3s_begins_encryption_from_a_patch_of_each_minor() {
    let can = |text| releases::k3s_can_begin_encryption(&version(text));
    assert_eq!(
        ["v1.32.13", "v1.33.9", "v1.34.5", "v1.35.2"].map(can),
        [false; 4]
    );
    assert_eq!(
        ["v1.33.10", "v1.34.6", "v1.35.3", "v1.36.0"].map(can),
        [true; 4]
    );
}

#[test]
fn talos_runs_six_minors_and_reads_the_documents_of_earlier_releases() {
    let minors = |text| talos::kubernetes_minors(&version(text));
    assert_eq!(
        ["v1.9.5", "v1.14.2", "v1.15.0", "v2.12.0"].map(minors),
        [None, Some(32..=37), Some(33..=38), None]
    );
    let reads = |kind| talos::reads(&version("v1.11.6"), kind);
    assert_eq!(
        [
            "UserVolumeConfig",
            "SwapVolumeConfig",
            "HostnameConfig",
            "Deployment"
        ]
        .map(reads),
        [true, true, false, false]
    );
}

#[test]
fn the_minor_is_added_to_the_package_repository() {
    let file = |keys: &str| {
        let kubeadm = format!("kubeadm: {{version: v1.37.1, {keys}}}");
        HETZNER.replace("k3s: {version: v1.34.10+k3s1}", &kubeadm)
    };
    let url = |keys| match valid(&file(keys)).distribution() {
        Distribution::Kubeadm(it) => it.package_url(),
        _ => panic!(),
    };
    assert_eq!(url(""), "https://pkgs.k8s.io/core:/stable:/v1.37/deb/");
    assert_eq!(
        url("packageRepository: 'https://a.example/k8s/'"),
        "https://a.example/k8s/v1.37/deb/"
    );
    for wrong in [
        "a.example",
        "https://a.example/v1.37/deb/",
        "https://a.example/?a",
    ] {
        assert_one_finding(
            file(&format!("packageRepository: '{wrong}'")),
            "the start of a repository's URL",
        );
    }
}
