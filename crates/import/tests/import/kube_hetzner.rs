use keelwright_netplan::{ClusterId, Lock};

use super::*;

pub(super) const MODULE: &str = include_str!("../data/kube.tf");

/// The module block with more settings.
pub(super) fn with(settings: &str) -> String {
    MODULE.replace("  dns_servers", &format!("{settings}\n  dns_servers"))
}

#[track_caller]
fn file(settings: &str) -> Value {
    data(&imported(Format::KubeHetzner, with(settings)))
}

fn chart(file: &Value, name: &str) -> Value {
    let charts = file["addons"]["charts"].as_array().unwrap();
    let found = charts.iter().find(|chart| chart["name"] == name);
    found.unwrap()["values"].clone()
}

fn addresses(text: &str) -> String {
    let cluster = cluster(&imported(Format::KubeHetzner, text));
    let lock = keelwright_netplan::plan(&cluster, &Lock::new(ClusterId::from_bytes([1; 8])));
    let report = lock.unwrap().addresses.report(&cluster);
    Vec::from_iter(report.nodes.iter().map(|it| it.addresses[0].to_string())).join(" ")
}

#[test]
fn pools_are_carried_and_the_rest_is_listed() {
    let result = imported(Format::KubeHetzner, MODULE);
    let pools = &data(&result)["pools"];
    assert_eq!(
        pools[3],
        json!({"name": "store", "machine": {"type": "cax21"}, "subnet": "10.2.0.0/16", "taints": "disk=big:NoSchedule",
               "nodes": [{"name": "shop-store-01", "addresses": "10.2.0.104"},
                         {"name": "shop-store-02", "addresses": "10.2.0.121", "location": "hel1"}]})
    );
    assert_eq!(
        pools[4],
        json!({"name": "burst", "autoscale": {"min": 1, "max": 5}, "machine": {"type": "cx43"},
               "labels": {"node.kubernetes.io/role": "peak"}, "taints": "peak=yes:NoExecute"})
    );
    assert_eq!(
        noted(&result, NoteKind::NotCarried).join(" "),
        "hcloud_token cluster_ipv4_cidr service_ipv4_cidr restrict_outbound_traffic dns_servers[1] source \
         agent_nodepools[0] agent_nodepools[1].swap_size agent_nodepools[2].longhorn_volume_size"
    );
    assert!(warns(&result, "MicroOS") && warns(&result, "keelwright adopt"));
}

#[test]
fn nodes_have_the_modules_addresses() {
    // Terraform computed these from the module's own formulas.
    for (settings, expected) in [
        (
            "",
            "10.255.0.101 10.255.0.102 10.254.0.101 10.1.0.101 10.1.0.102 10.2.0.104 10.2.0.121",
        ),
        (
            "network_ipv4_cidr = \"10.8.0.0/16\"",
            "10.8.255.101 10.8.255.102 10.8.254.101 10.8.1.101 10.8.1.102 10.8.2.104 10.8.2.121",
        ),
        (
            "network_ipv4_cidr = \"192.168.16.0/20\"\nsubnet_count = 16",
            "192.168.31.25 192.168.31.26 192.168.30.25 192.168.17.25 192.168.17.26 192.168.18.28 192.168.18.45",
        ),
    ] {
        assert_eq!(addresses(&with(settings)), expected);
    }
    let pinned = MODULE.replace("swap_size = \"2G\"", "subnet_ip_range = \"10.100.0.0/16\"");
    assert!(addresses(&pinned).contains("10.100.0.101 10.100.0.102"));
    assert_refused(
        Format::KubeHetzner,
        with("subnet_amount = 0"),
        "power of two",
    );
}

#[test]
fn a_cluster_too_large_for_pins_keeps_its_counts() {
    let result = imported(
        Format::KubeHetzner,
        MODULE.replace("count = 2, swap", "count = 150, swap"),
    );
    assert_eq!(data(&result)["pools"][2]["count"], 150);
    assert!(warns(&result, "chooses the nodes' addresses"));
}

#[test]
fn both_versions_names_give_the_same_file() {
    let old = file(
        r#"install_k3s_version = "v1.35.1+k3s1"
use_control_plane_lb = true
control_plane_lb_type = "lb21"
control_plane_lb_enable_public_interface = false
enable_wireguard = true
disable_hetzner_csi = true
load_balancer_disable_ipv6 = true
lb_hostname = "in.example.com"
k3s_agent_kubelet_args = ["max-pods=200"]
k3s_audit_policy_config = "kind: Policy"
k3s_exec_server_args = "--kube-apiserver-arg v=2 --etcd-expose-metrics""#,
    );
    let new = file(
        r#"k3s_version = "v1.35.1+k3s1"
enable_control_plane_load_balancer = true
control_plane_load_balancer_type = "lb21"
control_plane_load_balancer_enable_public_network = false
enable_cni_wireguard_encryption = true
enable_hetzner_csi = false
load_balancer_enable_ipv6 = false
load_balancer_hostname = "in.example.com"
agent_kubelet_args = ["max-pods=200"]
audit_policy_config = "kind: Policy"
control_plane_exec_args = "--kube-apiserver-arg=v=2 --etcd-expose-metrics""#,
    );
    assert_eq!(old, new);
    let k3s = &new["distribution"]["k3s"];
    assert_eq!(
        json!([
            k3s["version"],
            k3s["serverOptions"]["flannel-backend"],
            k3s["serverOptions"]["etcd-expose-metrics"],
            k3s["serverOptions"]["kube-apiserver-arg"][5],
            k3s["agentOptions"]["kubelet-arg"][2],
            new["pools"][4]["k3s"]["options"]["kubelet-arg"][2],
            new["pools"][1]["os"]["files"][0]["content"],
            new["pools"][0]["loadBalancer"],
            new["addons"]["storage"],
            new["api"],
        ]),
        json!(["v1.35.1+k3s1", "wireguard-native", true, "v=2", "max-pods=200", null, "kind: Policy",
               {"type": "lb21", "private": true}, false, null])
    );
    assert_eq!(
        chart(&new, "traefik")["service"]["annotations"],
        json!({"load-balancer.hetzner.cloud/uses-proxyprotocol": "true",
               "load-balancer.hetzner.cloud/hostname": "in.example.com",
               "load-balancer.hetzner.cloud/ipv6-disabled": "true"})
    );
}

fn rule(port: &str, from: &str) -> String {
    format!(
        "extra_firewall_rules = [{{ direction = \"in\", protocol = \"tcp\", port = \"{port}\", source_ips = {from} }}]"
    )
}

#[test]
fn nothing_is_opened_wider_than_it_was() {
    let office = "[\"192.0.2.0/24\"]";
    for settings in [
        format!("firewall_kube_api_source = {office}"),
        format!("firewall_ssh_source = {office}\nfirewall_kube_api_source = null"),
        rule("6443", office),
    ] {
        let file = file(&settings);
        assert_eq!(file["access"]["allow"], "192.0.2.0/24", "{settings}");
        assert_eq!(file["pools"][0]["ports"], Value::Null, "{settings}");
    }
    for unknown in ["var.office", "[var.office]", "[\"myipv4\"]", "null", "[]"] {
        for list in ["firewall_ssh_source", "firewall_kube_api_source"] {
            assert_refused(
                Format::KubeHetzner,
                with(&format!("{list} = {unknown}")),
                "`--allow`",
            );
        }
    }
    let ports = |settings: &str| file(settings)["pools"][2]["ports"].clone();
    assert_eq!(ports(&rule("5432", office))[0]["from"], "192.0.2.0/24");
    assert_eq!(ports(&rule("5432", "[var.office]")), Value::Null);
    assert_eq!(
        ports(&format!(
            "enable_klipper_metal_lb = true\n{}",
            rule("80", "var.cdn")
        )),
        json!([{"port": "443"}])
    );
}

#[test]
fn variables_are_read_as_terraform_reads_them() {
    let text = MODULE.replace("\"shop\"", "\"${var.site}-${var.stage}\"");
    let declared =
        b"variable \"site\" { default = \"shop\" }\nvariable \"stage\" { default = \"test\" }\n\
                     variable \"office\" { default = [\"0.0.0.0/0\"] }";
    let import = |text: &str, options: &Options| {
        let files: [(&str, &[u8]); 4] = [
            ("kube.tf", text.as_bytes()),
            ("variables.tf", declared),
            (
                "terraform.tfvars",
                b"stage = \"dev\"\nhcloud_token = \"HUNTER2\"",
            ),
            ("live.auto.tfvars", b"stage = \"live\""),
        ];
        try_files(Format::KubeHetzner, &files, options)
    };
    let result = import(&text, &Options::default()).unwrap();
    assert_eq!(cluster(&result).name(), "shop-live");
    assert!(warns(&result, "the default of `var.site`"));
    assert!(!format!("{} {:?}", result.files[0].text, result.notes).contains("HUNTER2"));

    // A default is too weak a reason to open the cluster.
    let guarded = with("firewall_ssh_source = var.office");
    assert!(import(&guarded, &Options::default()).is_err());
    let mut options = Options::default();
    (options.allow, options.name) = (vec!["192.0.2.0/24".parse().unwrap()], Some("next".into()));
    assert!(
        cluster(&import(&guarded, &options).unwrap())
            .node("next-web-02")
            .is_some()
    );

    let unknown = MODULE.replace(
        "agent_nodepools = [",
        "agent_nodepools = var.pools\nother = [",
    );
    assert_refused(Format::KubeHetzner, unknown, "agent_nodepools");
}

#[test]
fn a_charts_values_replace_or_join_the_modules() {
    let file = file(
        r#"ingress_controller = "nginx"
nginx_values = <<-EOT
  controller:
    replicaCount: 4
    config: {log-format: "$${status}"}
    service:
      annotations: {load-balancer.hetzner.cloud/name: shop-nginx}
EOT
enable_longhorn = true
longhorn_merge_values = "persistence: {reclaimPolicy: Retain}"
cni_plugin = "cilium"
cilium_values = "{routingMode: native, devices: eth1, l7Proxy: false}"
disable_kube_proxy = true"#,
    );
    assert_eq!(
        chart(&file, "nginx"),
        json!({"controller": {"replicaCount": 4, "config": {"log-format": "${status}"}, "service": {"annotations": {}}}})
    );
    assert_eq!(
        chart(&file, "longhorn")["persistence"],
        json!({"defaultClass": false, "reclaimPolicy": "Retain"})
    );
    assert_eq!(
        file["pools"][3]["volumes"],
        json!([{"name": "longhorn", "size": "50GiB", "format": "ext4", "mount": "/var/longhorn"}])
    );
    assert_eq!(
        chart(&file, "cilium"),
        json!({"l7Proxy": false, "k8sServiceHost": "127.0.0.1", "k8sServicePort": 6444})
    );
    assert_refused(
        Format::KubeHetzner,
        with("traefik_values = \"a: [\""),
        "source file:25:",
    );
}

#[test]
fn an_ingress_without_a_load_balancer_gets_none() {
    let values = chart(&file("enable_klipper_metal_lb = \"true\""), "traefik");
    assert_eq!(values["service"], json!({"spec": {"type": "ClusterIP"}}));
    assert_eq!(values["ports"]["websecure"], json!({"hostPort": 443}));
}

#[test]
fn a_nat_router_becomes_the_bastion() {
    let result = imported(
        Format::KubeHetzner,
        with("nat_router = { server_type = \"cax11\", location = \"fsn1\" }"),
    );
    let cluster = cluster(&result);
    assert_eq!(cluster.dedicated_bastion().unwrap().type_name(), "cax11");
    assert!(cluster.distinct_nodes().all(|node| !node.public_ip));
}

#[test]
fn credentials_become_references() {
    let result = imported(
        Format::KubeHetzner,
        with(
            r#"k3s_token = "HUNTER2"
enable_rancher = true
rancher_hostname = "rancher.example.com"
rancher_bootstrap_password = "HUNTER2"
traefik_merge_values = "{env: [{name: CF_API_KEY, value: HUNTER2}], tls: {secretName: wildcard}}"
traefik_additional_options = ["--providers.consul.token=HUNTER2"]
k3s_exec_agent_args = "--vpn-auth name=tailscale,joinKey=HUNTER2"
etcd_s3_backup = {
  etcd-s3-endpoint = "s3.example.com", etcd-s3-bucket = "etcd"
  etcd-s3-access-key = "HUNTER2", etcd-s3-secret-key = var.s3
}"#,
        ),
    );
    let file = data(&result);
    assert!(!format!("{} {:?}", result.files[0].text, result.notes).contains("HUNTER2"));
    assert_eq!(result.files.len(), 5);
    assert!(
        result.files[1..]
            .iter()
            .all(|it| it.secret && it.text.contains("HUNTER2"))
    );
    assert_eq!(
        chart(&file, "rancher")["bootstrapPassword"],
        "${secrets.rancher-bootstrapPassword}"
    );
    assert_eq!(chart(&file, "traefik")["tls"]["secretName"], "wildcard");
    assert_eq!(file["backups"]["s3"]["endpoint"], "https://s3.example.com");
    assert_eq!(
        file["secrets"]["values"]["s3-secret-key"],
        json!({"env": "ETCD_S3_SECRET_KEY"})
    );
}
