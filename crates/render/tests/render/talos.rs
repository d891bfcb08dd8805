//! Machine configurations, as a node gets them.

use insta::assert_snapshot;
use serde_json::{Value, json};

use crate::refusals::{EXISTING, IPV4, TALOS, assert_refused, assert_warned, site, talos};
use crate::site::{AZURE, HETZNER, PROXMOX, Site};

const EXCLUDED: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
const NEWEST: &str = "talos: {version: v1.14.2, kubernetes: v1.37.1";

fn documents(site: &Site, node: &str) -> Vec<Value> {
    serde_saphyr::from_str_multiple(&site.text(&format!("nodes/{node}/machineconfig.yaml")))
        .unwrap()
}

fn hide_secrets(value: &mut Value) {
    for (key, value) in value.as_object_mut().into_iter().flatten() {
        match key.as_str() {
            "crt" | "key" | "token" | "id" | "secret" | "secretboxEncryptionSecret" => {
                *value = json!("SECRET")
            }
            _ => hide_secrets(value),
        }
    }
}

#[test]
fn each_release_keeps_its_output() {
    for (minor, kubernetes) in [(10, 33), (11, 34), (12, 35), (13, 36), (14, 37)] {
        let versions = format!(
            "distribution: {{talos: {{version: v1.{minor}.0, kubernetes: v1.{kubernetes}.0}}}}"
        );
        let site = Site::new(&[PROXMOX, &versions]);
        assert_warned(&site, "");
        let mut documents = documents(&site, "lab-control-01");
        documents.iter_mut().for_each(hide_secrets);
        assert_snapshot!(
            format!("v1_{minor}"),
            serde_saphyr::to_string_multiple(&documents).unwrap()
        );
    }
}

#[test]
fn a_document_is_refused_beside_the_keys_that_it_replaces() {
    for (patch, words) in [
        (
            "kind: KubeletConfig, image: a",
            "`machine.kubelet` is set beside a `KubeletConfig`",
        ),
        ("kind: KubeNetworkConfig", "`cluster.network`"),
        ("kind: UnattendedInstallConfig", "`machine.install`"),
        (
            "kind: DiscoveryServiceConfig, name: own",
            "`cluster.discovery`",
        ),
        (
            "kind: ResolverConfig, hostDNS: {enabled: true}",
            "`machine.features.hostDNS`",
        ),
        (
            "kind: KubeCoreDNSConfig, enabled: false",
            "is for control planes only",
        ),
        ("kind: SecurityProfileConfig, workloadIsolation: true", ""),
        ("kind: SysctlConfig, params: {a: b}", ""),
    ] {
        let patches = format!("workerPatches: [{{apiVersion: v1alpha1, {patch}}}]");
        assert_refused(&site(NEWEST, &patches, IPV4), words);
    }
    let patch =
        "controlPlanePatches: [{apiVersion: v1alpha1, kind: KubeCoreDNSConfig, enabled: false}]";
    assert_refused(&site(NEWEST, patch, IPV4), "");
}

#[test]
fn a_mirrors_path_is_used_as_written() {
    let mirrors = "registryMirrors: {docker.io: ['https://a.example/v2/hub/', 'http://b.example:5000/'], ghcr.io: 'https://c.example'}";
    let split = documents(&talos(&[PROXMOX, mirrors], ""), "lab-worker-01");
    let endpoints = |name| &split.iter().find(|it| it["name"] == name).unwrap()["endpoints"];
    assert_eq!(
        *endpoints("docker.io"),
        json!([{"url": "https://a.example/v2/hub/", "overridePath": true}, {"url": "http://b.example:5000/"}])
    );
    assert_eq!(*endpoints("ghcr.io"), json!([{"url": "https://c.example"}]));

    let older = "distribution: {talos: {version: v1.11.6, kubernetes: v1.33.6}}";
    assert_eq!(
        documents(&Site::new(&[PROXMOX, mirrors, older]), "lab-worker-01")[0]["machine"]["registries"]
            ["mirrors"],
        json!({
            "docker.io": {"endpoints": ["https://a.example/v2/hub/", "http://b.example:5000/v2"], "overridePath": true},
            "ghcr.io": {"endpoints": ["https://c.example"]},
        })
    );
}

#[test]
fn the_configuration_says_which_nodes_stay_out_of_load_balancers() {
    let pool = |name: &str, role: &str, region: &str| {
        format!(
            "{{name: {name}, role: {role}, count: 1, location: {region}, machine: {{type: Standard_D2s_v5}}}}"
        )
    };
    let excluded = |pools: &[String]| {
        let site = talos(
            &[HETZNER, AZURE, &format!("pools: [{}]", pools.join(", "))],
            "",
        );
        let label = |node: &keelwright_model::Node| {
            documents(&site, &node.name)[0]["machine"]["nodeLabels"]
                .get(EXCLUDED)
                .is_some()
        };
        Vec::from_iter(site.cluster.nodes().iter().map(label))
    };
    let all = [
        pool("a", "controlPlane", "westus2"),
        pool("b", "controlPlane", "eastus"),
        pool("c", "worker", "westus2"),
        pool("d", "worker", "eastus"),
    ];
    assert_eq!(excluded(&all), [true, true, false, true]);
    assert_eq!(excluded(&all[..2]), [false, true]);

    // MetalLB and Cilium heed the label too.
    let alone = talos(
        &[PROXMOX, "pools: [{name: c, role: controlPlane, count: 1}]"],
        "",
    );
    assert_eq!(
        documents(&alone, "lab-c-01")[0]["machine"]["nodeLabels"].get(EXCLUDED),
        None
    );
}

#[test]
fn a_link_is_set_up_only_on_a_machine_whose_port_is_known() {
    let with = |pools: &str, api| talos(&[PROXMOX, EXISTING, pools, api], "");
    let pools = |keys| {
        format!(
            "pools: [{{name: c, role: controlPlane, nodes: [{{name: c, addresses: 192.168.10.5, {keys}}}]}}]"
        )
    };
    let vip = "api: {vip: 192.168.10.20}";
    assert_refused(&with(&pools(""), vip), "nothing says which port of c");
    assert_warned(&with(&pools(""), "api: {}"), "");
    for keys in ["mac: '52:54:00:00:00:01'", "interface: eno1"] {
        assert_warned(&with(&pools(keys), vip), "");
    }
    let mut running = with(&pools(""), vip);
    running.lock.founded = true;
    assert_warned(&running, "nothing says which port of c");
}

#[test]
fn an_existing_machine_is_upgraded_by_its_own_platforms_installer() {
    let site = talos(&[PROXMOX, EXISTING, "api: {}"], "platform: nocloud");
    let image = &documents(&site, "w")[0]["machine"]["install"]["image"];
    assert!(
        image
            .as_str()
            .unwrap()
            .starts_with("factory.talos.dev/nocloud-installer/")
    );
    let on_proxmox = format!("distribution: {{{TALOS}, platform: metal}}}}");
    assert!(Site::try_cluster(&[PROXMOX, &on_proxmox]).is_err());
}

#[test]
fn control_planes_that_need_the_discovery_service_keep_it() {
    for patch in [
        "{enabled: false}",
        "{registries: {service: {disabled: true}}}",
    ] {
        let off = format!("patches: [{{cluster: {{discovery: {patch}}}}}]");
        assert_refused(&talos(&[HETZNER, AZURE], &off), "discovery service");
        assert_warned(&talos(&[PROXMOX, "api: {}"], &off), "discovery service");
        assert_warned(&talos(&[PROXMOX], &off), "");
    }
    let own = "patches: [{cluster: {discovery: {registries: {service: {endpoint: 'https://a.example'}}}}}]";
    assert_warned(&talos(&[HETZNER, AZURE], own), "");
}
