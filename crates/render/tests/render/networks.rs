//! Networks that Linux or Kubernetes would not run, by whichever key they are asked for.

use crate::refusals::{
    DUAL, IPV4, K3S, KUBEADM, TALOS, assert_refused, assert_warned, site, talos,
};
use crate::site::{AZURE, HETZNER, PROXMOX, Site};

#[test]
fn a_fourth_name_server_is_pointed_out() {
    let three = "1.1.1.1, 1.0.0.1, 8.8.8.8";
    for distribution in [K3S, KUBEADM, TALOS] {
        let with = |list: &str| site(distribution, "", &format!("{IPV4}, nameservers: [{list}]"));
        assert_warned(&with(three), "");
        assert_warned(
            &with(&format!("{three}, 8.8.4.4")),
            "network.nameservers: only the first 3 of 4",
        );
    }
    let network = format!("{IPV4}, nameservers: [{three}]");
    for patch in [
        "{machine: {network: {nameservers: [9.9.9.9]}}}",
        "{apiVersion: v1alpha1, kind: ResolverConfig, nameservers: [{address: 9.9.9.9}]}",
    ] {
        let patched = site(TALOS, &format!("workerPatches: [{patch}]"), &network);
        assert_warned(&patched, "workerPatches[0]: only the first 3 of 4");
    }
    let pools = format!(
        "pools: [{{name: c, role: controlPlane, count: 1, os: {{nameservers: [{three}, 9.9.9.9]}}}}]"
    );
    assert_warned(
        &Site::new(&[PROXMOX, &pools]),
        "pools[0].os.nameservers: only the first 3",
    );
}

#[test]
fn a_name_server_must_be_one_that_the_clusters_dns_can_ask() {
    let on_hetzner =
        |list: &str| Site::new(&[HETZNER, &format!("network: {{nameservers: [{list}]}}")]);
    assert_refused(&on_hetzner("'2606:4700::1111'"), "has no IPv6");
    assert_warned(&on_hetzner("1.1.1.1, '2606:4700::1111'"), "has no IPv6");
    assert_refused(&on_hetzner("10.43.0.10"), "pod or service range");
    assert_warned(&on_hetzner("127.0.0.1, 1.1.1.1"), "loopback");

    let list = "nameservers: ['fd00:1::53']";
    assert_warned(&site(K3S, "", &format!("{DUAL}, {list}")), "");
    let ipv4_pods = format!("{DUAL}, pods: 10.42.0.0/16, services: 10.43.0.0/16, {list}");
    assert_warned(&site(K3S, "", &ipv4_pods), "has no IPv6");
    // Talos asks from the host.
    assert_warned(&site(TALOS, "", &ipv4_pods), "");
    assert_warned(&site(TALOS, "", &format!("{IPV4}, {list}")), "has no IPv6");
}

#[test]
fn an_mtu_must_carry_ipv6_and_fit_the_cloud() {
    let refusal = |parts: &[&str]| match Site::try_cluster(parts) {
        Ok(_) => String::new(),
        Err(problems) => problems.to_string(),
    };
    let flat = |keys: &str| {
        refusal(&[
            PROXMOX,
            "pools: [{name: c, role: controlPlane, count: 1}]",
            &format!("network: {{{keys}}}"),
        ])
    };
    assert_eq!(flat(&format!("{IPV4}, mtu: 1200")), "");
    assert!(flat(&format!("{DUAL}, mtu: 1300")).contains("at least 1330"));
    assert_eq!(flat(&format!("{DUAL}, pods: 10.42.0.0/16, mtu: 1280")), "");
    assert!(flat(&format!("{DUAL}, pods: 10.42.0.0/16, mtu: 1279")).contains("at least 1280"));
    assert!(
        flat(&format!(
            "{IPV4}, extra: [{{name: a, cidr: 'fd00:5::/64', mtu: 1200}}]"
        ))
        .contains("extra[0].mtu")
    );

    let cilium = "addons: {cni: cilium}";
    let said = |parts: &[&str]| format!("{:?}", Site::new(parts).cluster.warnings());
    assert!(said(&[HETZNER, cilium, "network: {mtu: 1500}"]).contains("at most 1450"));
    assert!(said(&[HETZNER, AZURE, cilium, "network: {mtu: 9000}"]).contains("at most 1500"));
    assert_eq!(said(&[HETZNER, cilium, "network: {mtu: 1400}"]), "[]");
}

#[test]
fn a_components_argument_cannot_move_a_range_behind_the_plans_back() {
    let network = format!("{IPV4}, pods: 10.42.0.0/16, services: 10.43.0.0/16");
    for (distribution, settings, words) in [
        (
            KUBEADM,
            "apiServerArgs: {service-cluster-ip-range: 10.64.0.0/10}",
            "network.services: the API server's",
        ),
        (
            KUBEADM,
            "apiServerArgs: {service-cluster-ip-range: 10.43.0.0/16}",
            "",
        ),
        (
            KUBEADM,
            "controllerManagerArgs: {cluster-cidr: banana}",
            "network.pods: the controller manager's",
        ),
        (
            K3S,
            "serverOptions: {kube-controller-manager-arg: [--cluster-cidr=10.9.0.0/16]}",
            "`cluster-cidr`",
        ),
        (
            K3S,
            "serverOptions: {cluster-cidr+: 10.9.0.0/16}",
            "set `network.pods`",
        ),
        (
            TALOS,
            "patches: [{cluster: {apiServer: {extraArgs: {service-cluster-ip-range: 10.9.0.0/16}}}}]",
            "network.services",
        ),
    ] {
        assert_refused(&site(distribution, settings, &network), words);
    }
    let pools = "pools: [{name: c, role: controlPlane, nodes: [{name: a}, {name: b, k3s: {options: {kube-apiserver-arg: service-cluster-ip-range=10.9.0.0/16}}}]}]";
    assert_refused(&Site::new(&[PROXMOX, pools]), "the API server's");
}

#[test]
fn ranges_that_a_talos_patch_sets_are_judged_like_the_files() {
    for (ranges, words) in [
        ("podSubnets: [10.200.0.0/16]", ""),
        ("podSubnets: [banana]", "is no list of ranges"),
        ("podSubnets: [10.0.0.0/8]", "overlaps"),
        (
            "podSubnets: [10.200.0.0/16], serviceSubnets: [10.200.0.0/20]",
            "overlaps",
        ),
        (
            "podSubnets: [10.200.0.0/16, 10.201.0.0/16]",
            "one range of each family",
        ),
        (
            "podSubnets: [10.200.0.0/16, 'fd00:2::/56']",
            "the nodes' network has none",
        ),
    ] {
        let patch = format!("patches: [{{cluster: {{network: {{{ranges}}}}}}}]");
        assert_refused(&talos(&[HETZNER], &patch), words);
    }
}
