use insta::assert_snapshot;
use keelwright_model::{Architecture, Distribution};
use keelwright_render::{Entry, k3s};
use serde_json::json;

use crate::site::{AZURE, HETZNER, PROXMOX, Site};

#[test]
fn the_founder_a_server_and_an_agent() {
    let site = Site::new(&[HETZNER]).built();
    assert_snapshot!(
        "founder",
        site.stable_text("nodes/shop-control-01/k3s.yaml")
    );
    assert_snapshot!(
        "agent",
        site.stable_text("nodes/shop-data-store-01/k3s.yaml")
    );
    assert_snapshot!(
        "unit",
        site.text("nodes/shop-data-store-01/k3s-agent.service")
    );
    let server = site.yaml("nodes/shop-control-02/k3s.yaml");
    assert_eq!(
        (&server["server"], &server["cluster-init"]),
        (&json!("https://10.0.0.100:6443"), &json!(null))
    );
}

#[test]
fn a_flat_network_gets_kube_vip_and_mirrors() {
    let site = Site::new(&[PROXMOX]);
    assert_snapshot!("kube_vip", site.text("nodes/lab-control-01/kube-vip.yaml"));
    let mirrors = json!({"mirrors": {"docker.io": {"endpoint": ["http://192.168.10.5:5000"]}}});
    assert_eq!(site.yaml("nodes/lab-worker-01/registries.yaml"), mirrors);
}

#[test]
fn an_azure_control_plane_does_not_join_through_its_own_load_balancer() {
    let site = Site::new(&[HETZNER, AZURE]);
    let url = |addresses: &[std::net::IpAddr]| json!(format!("https://{}:6443", addresses[0]));
    assert_eq!(
        site.yaml("nodes/shop-control-02/k3s.yaml")["server"],
        url(site.lock.addresses.node("shop-control-01"))
    );
    assert_eq!(
        site.yaml("nodes/shop-worker-01/k3s.yaml")["server"],
        url(site.lock.addresses.api_frontend("westus2"))
    );
}

#[test]
fn options_pass_through_and_lists_add_to_ours() {
    let options = "distribution: {k3s: {version: v1.34.10+k3s1, options: {kubelet-arg: max-pods=200, disable: [metrics-server], etcd-snapshot-retention: 9}}}";
    let site = Site::new(&[HETZNER, options]);
    let (server, agent) = (
        site.yaml("nodes/shop-control-01/k3s.yaml"),
        site.yaml("nodes/shop-data-store-01/k3s.yaml"),
    );
    assert_eq!(
        server["disable"],
        json!(["servicelb", "traefik", "local-storage", "metrics-server"])
    );
    assert_eq!(server["etcd-snapshot-retention"], 9);
    assert_eq!(
        agent["kubelet-arg"],
        json!(["cloud-provider=external", "max-pods=200"])
    );
    assert!(agent["disable"].is_null() && agent["etcd-snapshot-retention"].is_null());
}

#[test]
fn having_founded_the_cluster_is_no_drift_but_a_new_name_is() {
    let site = Site::new(&[HETZNER]);
    let node = site.node("shop-control-01");
    let on_disk = k3s::node_files(site.inputs(), node, Entry::Found)
        .unwrap()
        .remove(0)
        .content;
    let changed =
        |site: &Site| k3s::changed_options(site.inputs(), node, on_disk.as_bytes()).unwrap();
    assert!(changed(&site).is_empty());
    assert_eq!(
        changed(&Site::new(&[HETZNER, "api: {sans: [new.example.com]}"])),
        ["tls-san"]
    );
}

#[test]
fn options_that_would_break_the_cluster_are_refused() {
    let pools = "pools: [{name: c, role: controlPlane, k3s: {options: {cluster-cidr: 10.9.0.0/16}}, nodes: [{name: a}, {name: b}, {name: c, k3s: {options: {secrets-encryption: true}}}]}]";
    assert_eq!(
        Site::new(&[PROXMOX, pools]).refused_keys(),
        [
            "pools[0].k3s.options.cluster-cidr",
            "pools[0].nodes[2].k3s.options.secrets-encryption"
        ]
    );
}

#[test]
fn an_arm_node_downloads_the_arm_program() {
    let site = Site::new(&[HETZNER]);
    let Distribution::K3s(settings) = site.cluster.distribution() else {
        panic!()
    };
    let download = k3s::Download::of(settings, Architecture::Arm64);
    assert!(download.binary_url.ends_with("/v1.34.10%2Bk3s1/k3s-arm64"));
    assert!(
        download
            .checksums_url
            .ends_with("/v1.34.10%2Bk3s1/sha256sum-arm64.txt")
    );
}

#[test]
fn sharing_images_takes_both_the_option_and_a_listed_registry() {
    let option =
        "distribution: {k3s: {version: v1.34.10+k3s1, serverOptions: {embedded-registry: true}}}";
    let listed = "registryMirrors: {'*': []}";
    let warned = |site: Site| -> Vec<String> {
        let problems = keelwright_render::check(&site.cluster, &site.attachments);
        assert!(!problems.iter().any(keelwright_model::Problem::is_error));
        let causes = problems.into_iter().map(|problem| problem.cause);
        causes.filter(|cause| cause.contains("images")).collect()
    };
    assert!(warned(Site::new(&[HETZNER, option]))[0].contains("none is listed"));
    assert!(warned(Site::new(&[HETZNER, listed]))[0].contains("do not share"));
    let site = Site::new(&[HETZNER, option, listed]);
    assert_eq!(
        site.yaml("nodes/shop-data-store-01/registries.yaml"),
        json!({"mirrors": {"*": {"endpoint": []}}})
    );
    assert_eq!(warned(site), [""; 0]);
}

#[test]
fn a_kubelet_that_may_not_tune_the_kernel_finds_it_tuned() {
    for (distribution, is_tuned) in [
        (
            "k3s: {version: v1.37.1+k3s1, options: {protect-kernel-defaults: true}}",
            true,
        ),
        (
            "k3s: {version: v1.37.1+k3s1, options: {kubelet-arg: [protect-kernel-defaults=true]}}",
            true,
        ),
        (
            "kubeadm: {version: v1.37.1, kubeletArgs: {protect-kernel-defaults: 'true'}}",
            true,
        ),
        (
            "k3s: {version: v1.37.1+k3s1, options: {protect-kernel-defaults: false}}",
            false,
        ),
    ] {
        let distribution = format!("distribution: {{{distribution}}}");
        let site = Site::new(&[PROXMOX, &distribution]);
        let files = keelwright_render::os::files(&site.cluster.os_of("lab-worker-01"));
        let has = |line| files.iter().any(|file| file.content.contains(line));
        assert_eq!(
            ["vm.overcommit_memory = 1\n", "kernel.panic = 10\n"].map(has),
            [is_tuned; 2]
        );

        let other =
            Site::try_cluster(&[PROXMOX, &distribution, "os: {sysctls: {kernel.panic: '5'}}"]);
        assert_eq!(other.is_err(), is_tuned);
    }
}
