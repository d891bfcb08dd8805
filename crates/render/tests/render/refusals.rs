//! What `check` refuses because the distribution itself would.

use keelwright_model::Problem;
use serde_json::json;

use crate::site::{HETZNER, PROXMOX, Site};

pub(crate) const KUBEADM: &str = "kubeadm: {version: v1.34.3";
pub(crate) const K3S: &str = "k3s: {version: v1.34.10+k3s1";
const OLDER_K3S: &str = "k3s: {version: v1.33.3+k3s1";
pub(crate) const TALOS: &str = "talos: {version: v1.12.6, kubernetes: v1.33.6";
pub(crate) const IPV4: &str = "cidr: 192.168.10.0/24";
pub(crate) const DUAL: &str = "cidr: [192.168.10.0/24, 'fd00:1::/64']";
pub(crate) const EXISTING: &str = "provider: {existing: {}}
pools:
  - {name: control, role: controlPlane, nodes: [{name: c, interface: eth0, addresses: [192.168.10.5]}]}
  - {name: worker, nodes: [{name: w, addresses: [192.168.10.6]}]}";

/// A cluster on Proxmox with more `settings` in the block that `distribution` opens.
pub(crate) fn site(distribution: &str, settings: &str, network: &str) -> Site {
    let own = format!(
        "distribution: {{{distribution}, {settings}}}}}\nnetwork: {{{network}}}
pools: [{{name: control, role: controlPlane, count: 1}}, {{name: worker, count: 1}}]"
    );
    Site::new(&[PROXMOX, &own])
}

pub(crate) fn problems(site: &Site) -> Vec<Problem> {
    let Site {
        cluster,
        lock,
        attachments,
    } = site;
    let planned = keelwright_render::check_planned(cluster, lock, attachments);
    [keelwright_render::check(cluster, attachments), planned].concat()
}

/// With no `words`, nothing may be refused. Otherwise one error has them.
#[track_caller]
pub(crate) fn assert_refused(site: &Site, words: &str) {
    let errors = problems(site).into_iter().filter(Problem::is_error);
    let errors = Vec::from_iter(errors.map(|it| it.to_string()));
    match words {
        "" => assert_eq!(errors, [""; 0]),
        _ => assert!(
            matches!(&errors[..], [it] if it.contains(words)),
            "{words}: {errors:?}"
        ),
    }
}

/// With no `words`, nothing may be said at all. Otherwise one warning has them, and nothing is refused.
#[track_caller]
pub(crate) fn assert_warned(site: &Site, words: &str) {
    assert_refused(site, "");
    let said = Vec::from_iter(problems(site).iter().map(Problem::to_string));
    match words {
        "" => assert_eq!(said, [""; 0]),
        _ => assert_eq!(
            said.iter().filter(|it| it.contains(words)).count(),
            1,
            "{words}: {said:?}"
        ),
    }
}

#[test]
fn a_service_range_has_each_distributions_limits() {
    let gates = "options: {kube-apiserver-arg: feature-gates=DisableAllocatorDualWrite=true}";
    let patch = "patches: [{cluster: {network: {serviceSubnets: [10.64.0.0/16]}}}]";
    for (distribution, settings, range, words) in [
        (KUBEADM, "", "10.64.0.0/11", "use a /12 or a narrower"),
        (KUBEADM, "", "10.64.0.0/12", ""),
        (KUBEADM, "", "10.64.0.0/28", ""),
        (KUBEADM, "", "10.64.0.0/29", "use a /28 or a wider"),
        (KUBEADM, "", "[10.64.0.0/16, 'fd00:2::/64']", "use a /108"),
        (TALOS, "", "10.64.0.0/29", "too small"),
        (TALOS, "", "10.64.0.0/10", "too large"),
        (TALOS, patch, "10.64.0.0/10", ""),
        (OLDER_K3S, "", "10.64.0.0/10", "too large"),
        (OLDER_K3S, gates, "10.64.0.0/10", ""),
        (K3S, "", "10.64.0.0/10", ""),
        (K3S, "", "10.64.0.0/29", ""),
        (K3S, "", "10.64.0.0/30", "use a /29 or a wider"),
    ] {
        let network = format!("{DUAL}, services: {range}");
        assert_refused(&site(distribution, settings, &network), words);
    }
}

#[test]
fn a_pod_range_fits_the_nodes_blocks() {
    let wide = "[10.244.0.0/16, 'fd00::/40']";
    let patch =
        "patches: [{cluster: {controllerManager: {extraArgs: {node-cidr-mask-size-ipv6: 56}}}}]";
    let nodes = "cidr: [192.168.10.0/24, 'fd11::/64']";
    let services = "services: [10.96.0.0/16, 'fd22::/112']";
    for (distribution, settings, words) in [
        (KUBEADM, "", "use a /48 to /64"),
        (K3S, "", "use a /48 to /64"),
        (TALOS, "", "use a /48 to /64"),
        (TALOS, patch, ""),
    ] {
        let network = format!("{nodes}, {services}, pods: {wide}");
        assert_refused(&site(distribution, settings, &network), words);
    }
    assert_refused(&site(K3S, "", &format!("{IPV4}, pods: 12.0.0.0/7")), "");
    let dual = "[10.244.0.0/16, 'fd00:2::/56']";
    for (arguments, range, words) in [
        ("", "12.0.0.0/7", "use a /8 to /24"),
        ("", "12.0.0.0/8", ""),
        ("allocate-node-cidrs: 'false'", "12.0.0.0/7", ""),
        ("node-cidr-mask-size: '27'", "12.0.0.0/25", "too small"),
        ("node-cidr-mask-size-ipv4: '27'", "12.0.0.0/25", ""),
        ("node-cidr-mask-size-ipv4: '33'", "12.0.0.0/16", "up to 32"),
        ("node-cidr-mask-size-ipv6: '64'", "12.0.0.0/16", "set only"),
        ("node-cidr-mask-size: '64'", dual, "set only"),
        ("node-cidr-mask-size-ipv6: '73'", dual, "too large"),
    ] {
        let settings = format!("controllerManagerArgs: {{{arguments}}}");
        assert_refused(
            &site(KUBEADM, &settings, &format!("{DUAL}, pods: {range}")),
            words,
        );
    }
}

#[test]
fn a_worker_is_not_told_a_pod_range_that_needs_the_control_planes_mask() {
    let mask = "controllerManagerArgs: {node-cidr-mask-size-ipv4: '22'}";
    for (range, is_told) in [("12.0.0.0/7", false), ("12.0.0.0/8", true)] {
        let site = site(KUBEADM, mask, &format!("{IPV4}, pods: {range}"));
        assert_refused(&site, "");
        assert!(
            site.text("nodes/lab-control-01/kubeadm.yaml")
                .contains(range)
        );
        let worker = site.text("nodes/lab-worker-01/kubeadm-settings.yaml");
        assert_eq!(worker.contains("podSubnet"), is_told);
    }
}

#[test]
fn the_api_server_has_an_address_in_the_family_of_pods_and_services() {
    let network = format!("{IPV4}, services: 'fd00:3::/112'");
    assert_refused(&site(KUBEADM, "", &network), "no address family in common");
    let network = format!("{DUAL}, pods: 10.244.0.0/16, services: 'fd00:3::/112'");
    assert_refused(&site(KUBEADM, "", &network), "of another family");
}

#[test]
fn an_image_repository_is_the_start_of_an_images_name() {
    let with = |it| site(KUBEADM, &format!("imageRepository: '{it}'"), IPV4);
    for good in ["Example.com:5000/a__b/c--d", "k8s", "[::1]:5000/k8s"] {
        assert_refused(&with(good), "");
    }
    for bad in [
        "https://a.example",
        "a.example/k8s/",
        "a.example/K8s",
        "a.example/k8s:v1",
    ] {
        assert_refused(&with(bad), "not an image repository");
    }
}

#[test]
fn k3s_options_and_values_are_those_of_the_release() {
    for (release, option, words) in [
        (K3S, "flannel-backend: wireguard", "use `wireguard-native`"),
        (K3S, "flannel-backend: ipsec", "use `wireguard-native`"),
        (K3S, "flannel-backend: wireguard-native", ""),
        (K3S, "egress-selector-mode: off-ish", "use one of `agent`"),
        (K3S, "selinux: enabled", "`true` or `false`"),
        (K3S, "selinux: 'True'", ""),
        (K3S, "etcd-snapshot-retention: 7d", "a whole number"),
        (K3S, "etcd-s3-timeout: 300", "with its unit"),
        (K3S, "etcd-s3-timeout: 1h2.5m", ""),
        (K3S, "kubelet-arg: {max-pods: 200}", "a list of texts"),
        (K3S, "kubelet-arg+: [max-pods=200]", ""),
        (K3S, "kubelet-args: [v=2]", "did you mean `kubelet-arg`?"),
        (K3S, "no-deploy: traefik", "use `disable`"),
        (K3S, "etcd-s3-retention: 9", ""),
        (OLDER_K3S, "etcd-s3-retention: 9", "v1.33.4 or later"),
        ("k3s: {version: v1.99.0+k3s1", "from-the-future: 1", ""),
    ] {
        let settings = format!("options: {{{option}}}");
        assert_refused(&site(release, &settings, IPV4), words);
    }
}

#[test]
fn a_cluster_that_runs_with_an_ignored_option_is_only_warned() {
    let settings = "options: {no-deploy: traefik}, agentOptions: {flannel-backend: wireguard}";
    let mut site = site(K3S, settings, IPV4);
    site.lock.founded = true;
    assert_refused(&site, "");
    let said = format!("{:?}", problems(&site));
    assert!(said.contains("no option `no-deploy`") && said.contains("only control planes"));
}

#[test]
fn a_worker_gets_only_what_an_agent_knows() {
    let options = "options: {disable-controller-manager: false, disable+: [traefik], etcd-new: 1, new: 1, disable-apiserver-lb: true}";
    let given = |release| {
        let mut site = site(release, options, IPV4);
        // Only a cluster that already runs may have options that its k3s does not know.
        site.lock.founded = true;
        let config = site.yaml("nodes/lab-worker-01/k3s.yaml");
        [
            "disable-controller-manager",
            "disable+",
            "etcd-new",
            "new",
            "disable-apiserver-lb",
        ]
        .map(|key| config.get(key).is_some())
    };
    assert_eq!(given(K3S), [false, false, false, false, true]);
    assert_eq!(
        given("k3s: {version: v1.99.0+k3s1"),
        [false, false, false, true, true]
    );
}

pub(crate) fn talos(place: &[&str], settings: &str) -> Site {
    let distribution = format!("distribution: {{{TALOS}, {settings}}}}}");
    Site::new(&[place, &[distribution.as_str()]].concat())
}

#[test]
fn an_install_disk_selector_is_one_that_talos_reads() {
    for (selector, words) in [
        ("size: '<= 1TB', type: nvme", ""),
        ("size: '=> 1TB'", "by this `size`"),
        ("type: SSD", "by this `type`"),
        ("name: sda", "by this `name`"),
    ] {
        for settings in [
            format!("installDiskSelector: {{{selector}}}"),
            format!("patches: [{{machine: {{install: {{diskSelector: {{{selector}}}}}}}}}]"),
        ] {
            let pools = "pools: [{name: c, role: controlPlane, nodes: [{name: c, interface: eth0, addresses: [192.168.10.5]}]}]";
            assert_refused(&talos(&[PROXMOX, EXISTING, pools], &settings), words);
        }
    }
}

#[test]
fn patches_that_apply_must_leave_a_valid_configuration() {
    const ON_WORKERS: &str = "
        {cluster: {etcd: {extraArgs: {a: b}}}} => `cluster.etcd` is for control planes
        {machine: {features: {kubernetesTalosAPIAccess: {enabled: true}}}} => is for control planes
        {machine: {network: {interfaces: [{interface: a, vlans: [{vlanId: 2, vip: {ip: 10.0.0.1}}]}]}}} => has a `vip`
        {machine: {kubelet: {extraConfig: {resolvConf: /a}}}} => Talos's own to set
        {machine: {nodeLabels: {rack: row b}}} => workerPatches[0]: Talos would refuse
        {machine: {nodeAnnotations: {a/b/c: d}}} => invalid entry
        {machine: {nodeTaints: {db: 'only:Never'}}} => invalid entry
        {machine: {install: {extraKernelArgs: [a], grubUseUKICmdline: true}}} => rules out
        {machine: {network: {kubespan: {enabled: true}}}, cluster: {discovery: {enabled: false}}} => needs discovery
        {cluster: {externalCloudProvider: {manifests: ['https://example.com']}}} => `enabled: true`
        {cluster: {inlineManifests: [{name: a}, {name: a}]}} => no name of its own
        {apiVersion: v1alpha1, kind: HostnameConfig, auto: stable} => remove `auto`
        {apiVersion: v1alpha1, kind: TimeSyncConfig}, {machine: {time: {disabled: true}}} => beside a `TimeSyncConfig`
        {apiVersion: v1alpha1, kind: VolumeConfig, name: STATE, encryption: {provider: luks2}}, {machine: {systemDiskEncryption: {state: {provider: luks2}}}} => beside a `VolumeConfig`";
    const ON_CONTROL_PLANES: &str = "
        {cluster: {network: {cni: {name: cilium}}}} => is not named `flannel`
        {cluster: {network: {cni: {name: none, urls: ['https://example.com']}}}} => has `urls`
        {cluster: {etcd: {subnet: 10.0.0.0/8, advertisedSubnets: [10.0.0.0/8]}}} => is set beside";
    for (key, cases) in [
        ("workerPatches", ON_WORKERS),
        ("controlPlanePatches", ON_CONTROL_PLANES),
    ] {
        for case in cases.trim().lines() {
            let (patches, words) = case.split_once(" => ").unwrap();
            assert_refused(
                &talos(&[PROXMOX, EXISTING], &format!("{key}: [{patches}]")),
                words,
            );
        }
    }
    let sound = "controlPlanePatches: [{cluster: {etcd: {extraArgs: {a: b}}}, machine: {nodeTaints: {a.b/c: NoExecute}}}]";
    assert_refused(&talos(&[PROXMOX, EXISTING], sound), "");
}

#[test]
fn our_own_talos_settings_give_way_to_patches() {
    let config = |site: &Site, node| {
        assert_refused(site, "");
        let text = site.text(&format!("nodes/{node}/machineconfig.yaml"));
        let main = text.split("\n---").next().unwrap();
        (
            serde_saphyr::from_str::<serde_json::Value>(main).unwrap(),
            text,
        )
    };
    let no_cni = talos(
        &[HETZNER],
        "patches: [{cluster: {network: {cni: {name: none}}}}]",
    );
    let (main, _) = config(&no_cni, "shop-control-01");
    assert_eq!(main["cluster"]["network"]["cni"], json!({"name": "none"}));

    let whole = "patches: [[{op: add, path: /machine/features, value: {stableHostname: true}}, {op: add, path: /machine/network, value: {searchDomains: [a]}}]]";
    let network = format!("network: {{{IPV4}, nameservers: [9.9.9.9]}}");
    let (main, text) = config(&talos(&[PROXMOX, EXISTING, &network], whole), "w");
    assert_eq!(
        main["machine"]["network"],
        json!({"hostname": "w", "nameservers": ["9.9.9.9"], "searchDomains": ["a"]})
    );
    assert!(!text.contains("HostnameConfig") && !text.contains("ResolverConfig"));
}

#[test]
fn a_vswitch_needs_a_plugin_that_fits_it_and_a_link_on_talos() {
    let pools = "pools: [{name: control, role: controlPlane, count: 1, machine: {type: cx23}},
      {name: metal, provider: existing, vswitch: 1, subnet: 10.0.200.0/24, nodes: [{name: gpu, addresses: 10.0.200.2}]}]";
    let refusal = Site::try_cluster(&[HETZNER, pools])
        .unwrap_err()
        .to_string();
    assert!(refusal.contains("1400"), "{refusal}");
    for patches in ["[]", "[{machine: {time: {disabled: true}}}]"] {
        let talos = format!(
            "distribution: {{talos: {{version: v1.12.6, kubernetes: v1.34.3, patches: {patches}}}}}"
        );
        let site = Site::new(&[HETZNER, pools, &talos, "addons: {cni: cilium}"]);
        assert_eq!(site.refused_keys(), ["pools[1].nodes[0]"]);
    }
}
