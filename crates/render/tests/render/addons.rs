use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use insta::assert_snapshot;
use keelwright_model::Severity;
use keelwright_render::{Addon, CloudCredentials, addon_removal, addons, resolve};
use serde_json::{Value, json};

use crate::site::{AZURE, HETZNER, KUBEADM, PROXMOX, Site};

const CHART: &str = "addons: {charts: [{name: web, repository: 'https://charts.example.com', version: 1.2.3, values: {replicas: 2}}]}";

fn addons_with(site: &Site, token: &str) -> Vec<Addon> {
    let credentials = ["HCLOUD_TOKEN", "PROXMOX_VE_API_TOKEN"]
        .map(|name| (name.to_owned(), token.to_owned().into()));
    addons(site.inputs(), &CloudCredentials::from(credentials)).unwrap()
}

fn shown(objects: &[Value]) -> String {
    serde_saphyr::to_string_multiple(objects).unwrap()
}

fn names(addons: &[Addon]) -> Vec<&str> {
    addons.iter().map(|addon| addon.name.as_str()).collect()
}

const TALOS: &str = "distribution: {talos: {version: v1.12.6, kubernetes: v1.34.3}}";
const CILIUM: &str = "addons: {cni: cilium}";
const EVERYTHING: &str = "addons: {cni: cilium, cloudController: true, storage: true}";

fn addon(parts: &[&str], name: &str) -> Addon {
    let addons = addons_with(&Site::new(parts), "k8s@pve!csi=0000");
    addons.into_iter().find(|it| it.name == name).unwrap()
}

/// The values that Helm gets, from either installer.
fn values(addon: &Addon) -> Value {
    let text = addon.objects.iter().find_map(|object| {
        let encoded = object["data"]["values.yaml"].as_str();
        let plain = object["spec"]["valuesContent"].as_str();
        (encoded.map(|it| STANDARD.decode(it).unwrap())).or(plain.map(Vec::from))
    });
    serde_saphyr::from_slice(&text.unwrap()).unwrap()
}

/// A control plane and a worker, each with a taint.
fn tainted(control: &str, machine: &str) -> String {
    format!(
        "pools: [{{name: control, role: controlPlane, count: 1, machine: {machine}, taints: ['{control}']}},
          {{name: worker, count: 1, machine: {machine}, taints: ['example.com/work:NoSchedule']}}]"
    )
}

#[test]
fn the_network_comes_first_and_the_users_charts_last() {
    let addons = addons_with(&Site::new(&[HETZNER, KUBEADM, CHART]), "token");
    assert_eq!(
        names(&addons),
        [
            "flannel",
            "hcloud-cloud-controller-manager",
            "hcloud-csi",
            "web"
        ]
    );
    assert_snapshot!(shown(&addons[3].objects));
}

#[test]
fn k3s_brings_flannel_and_installs_charts_itself() {
    let addons = addons_with(&Site::new(&[HETZNER]), "token");
    assert_eq!(
        names(&addons),
        ["hcloud-cloud-controller-manager", "hcloud-csi"]
    );
    assert_snapshot!(shown(&addons[0].objects));
}

#[test]
fn a_new_token_changes_only_the_drivers_and_shows_nowhere() {
    let site = Site::new(&[HETZNER, KUBEADM]);
    let (before, after) = (
        addons_with(&site, "first-token"),
        addons_with(&site, "second-token"),
    );
    let changed: Vec<bool> = before
        .iter()
        .zip(&after)
        .map(|(old, new)| old.digest != new.digest)
        .collect();
    assert_eq!(changed, [false, true, true]);
    assert!(!format!("{before:?}").contains(&STANDARD.encode("first-token")));
    let error = addons(site.inputs(), &CloudCredentials::new()).unwrap_err();
    assert!(error.to_string().contains("HCLOUD_TOKEN"), "{error}");
}

#[test]
fn the_lock_keeps_a_version_until_the_file_names_another() {
    let mut site = Site::new(&[PROXMOX, "addons: {cni: cilium}"]);
    site.lock
        .resolved
        .insert("addon.cilium".into(), "1.0.0".into());
    resolve(&site.cluster, &mut site.lock);
    assert_eq!(addons_with(&site, "")[0].version, "1.0.0");

    let chosen = "addons: {cni: cilium, charts: [{name: cilium, repository: 'https://helm.cilium.io', version: 1.20.0, values: {operator: {replicas: 2}}}]}";
    let addons = addons_with(&Site::new(&[PROXMOX, chosen]), "");
    let spec = &addons[0].objects[1]["spec"];
    let values: Value = serde_saphyr::from_str(spec["valuesContent"].as_str().unwrap()).unwrap();
    assert_eq!(
        (addons.len(), spec["version"].as_str()),
        (1, Some("1.20.0"))
    );
    assert_eq!(
        (
            values["operator"]["replicas"].as_u64(),
            values["ipam"]["mode"].as_str()
        ),
        (Some(2), Some("kubernetes"))
    );
}

#[test]
fn the_proxmox_drivers_get_the_token_in_two_parts() {
    let site = Site::new(&[PROXMOX, "addons: {cloudController: true, storage: true}"]);
    let addons = addons_with(&site, "k8s@pve!csi=0000-1111");
    let config = STANDARD
        .decode(
            addons[1].objects[0]["data"]["config.yaml"]
                .as_str()
                .unwrap(),
        )
        .unwrap();
    assert_snapshot!(String::from_utf8(config).unwrap());
    assert_eq!(
        Site::new(&[PROXMOX, "addons: {storage: true}"]).refused_keys(),
        ["addons.storage"]
    );
}

#[test]
fn the_clouds_credentials_leave_with_the_last_driver() {
    let leftovers = |edit| {
        let removal = addon_removal(
            Site::new(&[HETZNER, KUBEADM, edit]).inputs(),
            "hcloud-csi",
            "kube-system",
        )
        .unwrap();
        let job = removal.objects.last().unwrap();
        assert_eq!(job["metadata"]["name"].as_str(), removal.job.as_deref());
        assert_eq!(
            job["spec"]["template"]["spec"]["containers"][0]["args"][0],
            "uninstall"
        );
        removal
            .leftovers
            .iter()
            .map(|object| object["metadata"]["name"].clone())
            .collect::<Vec<_>>()
    };
    let own = ["values", "login", "registry"].map(|it| format!("keelwright-{it}-hcloud-csi"));
    assert_eq!(leftovers("addons: {storage: false}"), own);
    assert_eq!(
        leftovers("addons: {storage: false, cloudController: false}"),
        [&own[..], &["hcloud".to_owned()]].concat()
    );
}

#[test]
fn taints_that_leave_add_ons_no_node_are_pointed_out() {
    let findings = |taint: &str| {
        let pools = format!(
            "pools: [{{name: control, role: controlPlane, count: 1, machine: {{type: cx23}}, taints: ['{taint}']}}]"
        );
        let site = Site::new(&[HETZNER, &pools]);
        let problems = keelwright_render::check(&site.cluster, &site.attachments);
        problems
            .iter()
            .map(|problem| problem.severity)
            .collect::<Vec<_>>()
    };
    assert_eq!(
        findings("example.com/own:NoSchedule"),
        [Severity::Error, Severity::Warning]
    );
    // The drivers and the cluster's DNS tolerate this one.
    assert_eq!(findings("CriticalAddonsOnly=true:NoExecute"), []);
    assert_eq!(findings("example.com/own:PreferNoSchedule"), []);
}

#[test]
fn a_cluster_whose_dns_has_no_node_is_pointed_out() {
    let warns = |distribution, taint| {
        let site = Site::new(&[PROXMOX, distribution, &tainted(taint, "{}")]);
        let problems = keelwright_render::check(&site.cluster, &site.attachments);
        problems.iter().any(|it| it.cause.contains("DNS"))
    };
    assert!(warns(KUBEADM, "example.com/own:NoSchedule"));
    assert!(warns(TALOS, "CriticalAddonsOnly:NoSchedule"));
    assert!(!warns(KUBEADM, "CriticalAddonsOnly:NoSchedule"));
}

#[test]
fn controllers_tolerate_the_control_planes_where_every_pool_is_tainted() {
    let hetzner = [
        ("cilium", "/operator/tolerations"),
        ("hcloud-cloud-controller-manager", "/additionalTolerations"),
        ("hcloud-csi", "/controller/tolerations"),
    ];
    let proxmox = [
        ("proxmox-cloud-controller-manager", "/tolerations"),
        ("proxmox-csi-plugin", "/tolerations"),
    ];
    let azure = [
        (
            "cloud-provider-azure",
            "/cloudControllerManager/tolerations",
        ),
        ("azuredisk-csi-driver", "/controller/tolerations"),
    ];
    for (base, provider, machine, releases) in [
        (HETZNER, HETZNER, "{type: cx23}", &hetzner[..]),
        (PROXMOX, PROXMOX, "{}", &proxmox),
        (HETZNER, AZURE, "{type: Standard_D2s_v5}", &azure),
    ] {
        let pools = tainted("example.com/own=yes:NoExecute", machine);
        for (name, pointer) in releases {
            let values = values(&addon(&[base, provider, KUBEADM, EVERYTHING, &pools], name));
            let tolerations = values.pointer(pointer).unwrap().as_array().unwrap();
            let tolerates =
                |key: &str| tolerations.contains(&json!({"key": key, "operator": "Exists"}));
            assert!(tolerates("example.com/own"), "{name}");
            assert!(tolerates("node-role.kubernetes.io/control-plane"), "{name}");
            assert!(!tolerates("example.com/work"), "{name}");
        }
    }
}

#[test]
fn the_proxmox_drivers_start_without_the_clusters_dns_and_mount_on_every_node() {
    let of = |name| values(&addon(&[PROXMOX, EVERYTHING], name));
    assert_eq!(
        of("proxmox-cloud-controller-manager")["dnsPolicy"],
        "Default"
    );
    let storage = of("proxmox-csi-plugin");
    assert_eq!(
        storage["node"]["tolerations"],
        json!([{"operator": "Exists"}])
    );
    assert_eq!(storage["tolerations"], Value::Null);
}

#[test]
fn cilium_serves_host_ports_and_restarts_with_new_values() {
    let on = |distribution| values(&addon(&[PROXMOX, distribution, CILIUM], "cilium"));
    let (k3s, kubeadm) = (on(CILIUM), on(KUBEADM));
    assert_eq!(kubeadm["cni"]["chainingMode"], "portmap");
    assert_eq!(on(TALOS)["kubeProxyReplacement"], true);
    assert_eq!(k3s["kubeProxyReplacement"], true);
    assert_eq!(k3s["nodePort"]["enableHealthCheck"], false);
    let alone = on(
        "distribution: {k3s: {version: v1.34.10+k3s1, serverOptions: {disable-kube-proxy: true}}}",
    );
    assert_eq!(alone["nodePort"]["enableHealthCheck"], true);
    assert_eq!(kubeadm["rollOutCiliumPods"], true);
    assert_eq!(kubeadm["operator"]["rollOutPods"], true);
}

#[test]
fn cilium_tunnels_over_ipv6_where_pods_have_nothing_else() {
    let underlay = |ranges: &str| {
        let network = format!(
            "network: {{cidr: [192.168.10.0/24, 'fd00:10::/64'], gateway: [192.168.10.1, 'fd00:10::1'], {ranges}}}"
        );
        let pools = "pools: [{name: control, role: controlPlane, count: 1}]";
        let parts = [PROXMOX, KUBEADM, CILIUM, "api: {}", pools, &network];
        values(&addon(&parts, "cilium"))["underlayProtocol"].clone()
    };
    assert_eq!(
        underlay("pods: 'fd00:42::/56', services: 'fd00:43::/112'"),
        "ipv6"
    );
    assert_eq!(underlay("pods: 10.42.0.0/16"), Value::Null);
}

#[test]
fn flannel_on_talos_needs_the_pods_families_on_the_nodes() {
    let pods = "network: {pods: [10.42.0.0/16, 'fd00:42::/56'], services: [10.43.0.0/16, 'fd00:43::/112']}";
    let refuses = |addons| {
        let keys = Site::new(&[HETZNER, TALOS, pods, addons]).refused_keys();
        keys.iter().filter(|key| *key == "network.pods").count()
    };
    assert_eq!((refuses("addons: {}"), refuses(CILIUM)), (1, 0));
}

#[test]
fn a_controller_on_the_hosts_network_makes_room_for_its_successor() {
    let on_azure = |name| addon(&[HETZNER, AZURE, KUBEADM], name);
    let strategies = [
        &values(&addon(&[HETZNER], "hcloud-cloud-controller-manager"))["strategy"],
        &values(&on_azure("cloud-provider-azure"))["cloudControllerManager"]["updateStrategy"],
        &on_azure("azuredisk-csi-driver").patches[0]["spec"]["strategy"],
    ];
    for strategy in strategies {
        assert_eq!(
            strategy["rollingUpdate"],
            json!({"maxSurge": 0, "maxUnavailable": 1})
        );
    }
}

#[test]
fn azures_disk_driver_restarts_when_its_secret_changes() {
    let mut site = Site::new(&[HETZNER, AZURE, KUBEADM]);
    let before = values(&addons_with(&site, "")[2]);
    (site.lock.observed.cloud).insert("identityClientId".into(), "another".into());
    let after = values(&addons_with(&site, "")[2]);
    for part in ["controller", "linux"] {
        assert_ne!(
            before[part]["podAnnotations"],
            after[part]["podAnnotations"]
        );
    }
}

#[test]
fn azure_is_told_of_scale_sets_from_the_first_autoscaled_pool_on() {
    let pools = "pools:
  - {name: control, role: controlPlane, count: 1, machine: {type: Standard_D2s_v5}}
  - {name: burst, autoscale: {min: 0, max: 3}, machine: {type: Standard_D2s_v5}}";
    let parts = [HETZNER, AZURE, KUBEADM, pools];
    let config = Site::new(&parts).yaml("azure-westus2.json");
    assert_eq!(
        [&config["vmType"], &config["subnetName"]],
        ["vmss", "shop-control-subnet"]
    );
    let autoscaler = addon(&parts, "cluster-autoscaler");
    let secret = autoscaler
        .objects
        .iter()
        .find(|it| it["kind"] == "Secret")
        .unwrap();
    assert_eq!(
        values(&autoscaler)["secretKeyRefNameOverride"],
        secret["metadata"]["name"]
    );

    let mut site = Site::new(&parts[..3]);
    assert_eq!(site.yaml("azure-westus2.json")["vmType"], "standard");
    let key = keelwright_model::AzureNames::VM_TYPE;
    site.lock.resolved.insert(key.into(), "vmss".into());
    assert_eq!(site.yaml("azure-westus2.json")["vmType"], "vmss");
}

#[test]
fn azures_cloud_controller_follows_kubernetes_and_always_has_images() {
    let [older, known, unknown] = [35, 36, 37].map(|minor| {
        let distribution = format!("distribution: {{kubeadm: {{version: v1.{minor}.0}}}}");
        addon(&[HETZNER, AZURE, &distribution], "cloud-provider-azure")
    });
    assert_ne!(older.digest, known.digest);
    for part in ["cloudControllerManager", "cloudNodeManager"] {
        assert_eq!(values(&known)[part]["imageTag"], Value::Null);
        assert_eq!(values(&unknown)[part]["imageTag"], "v1.37.0");
    }
}

#[test]
fn k3s_installs_from_a_control_plane_where_an_ordinary_job_could_not_run() {
    let own_network = CHART.replace("{charts", "{cni: none, cloudController: false, charts");
    let pools = |taint| tainted(taint, "{type: cx23}");
    let open = "pools: [{name: control, role: controlPlane, count: 1, machine: {type: cx23}}]";
    let bootstraps = |addons: &str, pools: &str| {
        ["hcloud-csi", "web"].map(|name| {
            let addon = addon(&[HETZNER, addons, pools], name);
            addon.objects.last().unwrap()["spec"]["bootstrap"] == true
        })
    };
    assert_eq!(bootstraps(CHART, open), [false; 2]);
    assert_eq!(bootstraps(&own_network, open), [true; 2]);
    assert_eq!(
        bootstraps(CHART, &pools("CriticalAddonsOnly:NoSchedule")),
        [true; 2]
    );

    // There the ordinary Job is the only one that can ever run.
    let closed = pools("example.com/own:NoSchedule");
    assert_eq!(bootstraps(&own_network, &closed), [false; 2]);
    let site = Site::new(&[HETZNER, &own_network, &closed]);
    let problems = keelwright_render::check(&site.cluster, &site.attachments);
    assert!(problems.iter().any(|it| it.cause.contains("by hand")));
}

#[test]
fn helm_follows_kubernetes_and_no_release_is_run_again_for_it() {
    let [old, new] = [34, 35].map(|minor| {
        let distribution = format!("distribution: {{kubeadm: {{version: v1.{minor}.0}}}}");
        addon(&[PROXMOX, &distribution], "flannel")
    });
    assert_eq!(old.digest, new.digest);
    for (addon, version, has_flag) in [(old, "3.19.0", false), (new, "4.2.0", true)] {
        let helm = &addon.objects.last().unwrap()["spec"]["template"]["spec"]["containers"][0];
        assert_eq!(helm["image"], format!("docker.io/alpine/helm:{version}"));
        assert_eq!(
            helm["args"].to_string().contains("--server-side=false"),
            has_flag
        );
    }
}

#[test]
fn cilium_is_told_the_mtu_of_the_nodes_network() {
    let mtu =
        |parts: &[&str]| values(&addon(&[parts, &[CILIUM]].concat(), "cilium"))["MTU"].clone();
    assert_eq!(mtu(&[HETZNER]), 1450);
    assert_eq!(mtu(&[HETZNER, "network: {mtu: 1400}"]), 1400);
    assert_eq!(mtu(&[HETZNER, "network: {mtu: 9000}"]), 1450);
    assert_eq!(mtu(&[PROXMOX]), Value::Null);
}

#[test]
fn a_namespace_gets_the_labels_of_all_its_charts_before_any_is_installed() {
    let chart = |name: &str, labels: &str| {
        format!(
            "{{name: {name}, namespace: storage, repository: 'https://a.example', version: 1.0.0, namespaceLabels: {{{labels}}}}}"
        )
    };
    let charts = |one, other| {
        format!(
            "addons: {{charts: [{}, {}]}}",
            chart("one", one),
            chart("other", other)
        )
    };
    let privileged = "pod-security.kubernetes.io/enforce: privileged";
    for distribution in ["{}", KUBEADM, TALOS] {
        let of = |charts: String| addon(&[PROXMOX, distribution, &charts], "one");
        let (labelled, bare) = (of(charts("team: ops", privileged)), of(charts("", "")));
        assert_eq!(labelled.objects[0]["kind"], "Namespace");
        assert_eq!(
            labelled.objects[0]["metadata"],
            json!({"name": "storage", "labels": {"pod-security.kubernetes.io/enforce": "privileged", "team": "ops"}})
        );
        // Applied without them, it loses them.
        assert_eq!(
            bare.objects[0]["metadata"],
            json!({"name": "storage", "labels": {}})
        );
        assert_ne!(labelled.digest, bare.digest);
    }
    let refused = Site::new(&[PROXMOX, &charts("team: ops", "team: dev")]).refused_keys();
    assert_eq!(refused, ["addons.charts[1].namespaceLabels.team"]);
    assert!(Site::try_cluster(&[PROXMOX, &charts("'a b': c", "")]).is_err());
}

/// Services' public addresses are named after the cluster, and would be given up with that name.
#[test]
fn azures_cloud_controller_is_told_our_load_balancer_and_keeps_the_clusters_name() {
    let parts = [HETZNER, AZURE, KUBEADM];
    assert_eq!(
        Site::new(&parts).yaml("azure-westus2.json")["loadBalancerName"],
        "shop-westus2"
    );
    assert_eq!(
        values(&addon(&parts, "cloud-provider-azure"))["infra"]["clusterName"],
        "shop"
    );
}
