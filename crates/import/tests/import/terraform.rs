use keelwright_netplan::{ClusterId, Lock};

use super::*;

pub(super) const VARIABLES: &str = include_str!("../data/hcloud-k3s.tfvars");

pub(super) const PROXMOX: &str = include_str!("../data/proxmox-talos.tfvars");

#[test]
fn the_modules_addresses_stay_the_same() {
    // Each `expected` is what OpenTofu computed from the module's own formulas.
    let vectors = include_str!("../data/hcloud-k3s.jsonl");
    assert!(vectors.lines().count() >= 20);
    for line in vectors.lines() {
        let case: Value = serde_json::from_str(line).unwrap();
        let cluster = cluster(&imported(Format::HcloudK3s, case["tfvars"].to_string()));
        let lock =
            keelwright_netplan::plan(&cluster, &Lock::new(ClusterId::from_bytes([1; 8]))).unwrap();
        let report = lock.addresses.report(&cluster);
        let found = json!({
            "nodes": report.nodes.iter().map(|it| (&it.name, json!(it.addresses[0]))).collect::<Value>(),
            "subnets": report.subnets.iter().map(|it| (&it.name, json!(it.cidrs[0]))).collect::<Value>(),
            "loadBalancers": report.load_balancers.iter().map(|it| (&it.name, json!(it.addresses[0]))).collect::<Value>(),
            "bastion": report.bastion.map(|it| it.addresses[0]),
        });
        for (key, value) in found.as_object().unwrap() {
            assert_eq!(value, &case["expected"][key], "{key}");
        }
    }
}

#[test]
fn a_module_block_reads_like_its_variables() {
    let plain = imported(Format::HcloudK3s, VARIABLES);
    assert_eq!(data(&plain)["pools"][1]["subnet"], "10.7.5.0/24");
    let module = imported(
        Format::HcloudK3s,
        format!(
            "provider \"hcloud\" {{\n token = \"x\"\n}}\nmodule \"k\" {{\n my_public_ssh_keys = [var.key]{VARIABLES}}}\n"
        ),
    );
    assert_eq!(module.files[0].text, plain.files[0].text);
    assert_eq!(
        noted(&module, NoteKind::NotCarried)[..2],
        ["my_public_ssh_keys[0]", "provider.hcloud"]
    );
}

#[test]
fn files_from_windows_read_the_same() {
    let saved = format!("\u{feff}{}", VARIABLES.replace('\n', "\r\n"));
    let utf16: Vec<u8> = saved.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [saved.into_bytes(), utf16] {
        assert_eq!(
            imported(Format::HcloudK3s, bytes).files[0].text,
            imported(Format::HcloudK3s, VARIABLES).files[0].text
        );
    }
}

#[test]
fn bad_terraform_gets_its_line() {
    assert_refused(
        Format::HcloudK3s,
        VARIABLES.replace("index = 4", "index = 255"),
        "source file:9:",
    );
    assert_refused(
        Format::HcloudK3s,
        VARIABLES.replace("= 7", "= = 7"),
        "source file:2:",
    );
    assert_refused(
        Format::HcloudK3s,
        VARIABLES.replace("\"store\"", "\"controller\""),
        "both named `controller`",
    );
    assert_refused(
        Format::HcloudK3s,
        format!("```hcl{VARIABLES}```"),
        "code fence",
    );
}

#[test]
fn no_nesting_overflows_the_stack() {
    for (start, open, middle, close, end) in [
        ("a = ", "[", "1", "]", ""),
        ("a = ", "(", "1", ")", ""),
        ("a = ", "{a=", "1", "}", ""),
        ("a = ", "f(", "1", ")", ""),
        ("a = ", "b[", "1", "]", ""),
        ("a = ", "!", "b", "", ""),
        ("a = ", "- ", "b", "", ""),
        ("a = ", "b+", "b", "", ""),
        ("a = ", "b?b:", "b", "", ""),
        ("a = ", "b?", "b", ":b", ""),
        ("a = ", "[for a in ", "b", ":b]", ""),
        ("a = ", "\"${", "b", "}\"", ""),
        ("a = \"", "%{if b}", "b", "%{endif}", "\""),
        ("a = ", "<<E\n${", "b", "}\nE\n", ""),
        ("", "a {\n", "", "}\n", ""),
    ] {
        let nested = |depth| {
            format!(
                "{VARIABLES}{start}{}{middle}{}{end}\n",
                open.repeat(depth),
                close.repeat(depth)
            )
        };
        assert_refused(Format::HcloudK3s, nested(10_000), "expected at most");
        // Around the limit, it is read or refused.
        for depth in [30, 63, 64, 65] {
            let outcome = try_files(
                Format::HcloudK3s,
                &[("source", nested(depth).as_bytes())],
                &Options::default(),
            );
            assert!(matches!(outcome, Ok(_) | Err(Error::Invalid(_))), "{open}");
        }
    }
    imported(
        Format::HcloudK3s,
        format!("{VARIABLES}a = b{}\n", ".b[0]".repeat(40_000)),
    );
    assert_refused(
        Format::HcloudK3s,
        "#".repeat((256 << 10) + 1),
        "limit of 256 KiB",
    );
}

#[test]
fn proxmox_nodes_keep_their_addresses_hosts_and_disks() {
    let mut options = Options::default();
    options.endpoint = Some("https://pve.example.com:8006".into());
    let result = try_files(
        Format::ProxmoxTalos,
        &[("lab.tfvars", PROXMOX.as_bytes())],
        &options,
    )
    .unwrap();
    let (cluster, file) = (cluster(&result), data(&result));
    let node = cluster.node("store-1").unwrap();
    assert_eq!(
        json!([node.addresses, node.location, node.tags]),
        json!([["192.168.10.41", "10.20.0.41"], "pve2", ["storage"]])
    );
    assert_eq!(node.volumes[0].size.gib(), 500);
    assert_eq!(
        file["network"]["extra"],
        json!([{"name": "net1", "cidr": "10.20.0.0/24", "bridge": "vmbr1"}])
    );
    assert_eq!(
        file["provider"]["proxmox"]["endpoint"],
        "https://pve.example.com:8006"
    );
    assert_eq!(
        file["registryMirrors"]["docker.io"],
        "http://192.168.10.5:5000"
    );
    assert!(noted(&result, NoteKind::Defaulted).contains(&"network.gateway"));
    assert_eq!(noted(&result, NoteKind::NotCarried), [""; 0]);
}

#[test]
fn an_unknown_role_is_an_error() {
    assert_refused(
        Format::ProxmoxTalos,
        PROXMOX.replace("\"worker\"", "\"etcd\""),
        ":9:30: nodes[1].role: unknown role `etcd`",
    );
}

#[test]
fn brackets_in_text_neither_hide_nesting_nor_count_as_it() {
    assert_refused(
        Format::HcloudK3s,
        format!("a = {}", "[\"]\", ".repeat(10_000)),
        "at most 64 nested levels",
    );
    assert_refused(
        Format::HcloudK3s,
        format!("a = <<E\n${{{}\nE\n", "(".repeat(100_000)),
        "at most 64 nested levels",
    );
    let harmless: String = (0..600)
        .map(|n| format!("key-{n} = \"(-:\" /* [ */\n"))
        .collect();
    imported(Format::HcloudK3s, format!("{VARIABLES}{harmless}"));
}

#[test]
fn what_is_left_out_has_the_modules_default() {
    let file = data(&imported(Format::HcloudK3s, VARIABLES));
    assert_eq!(
        json!([file["os"]["image"], file["addons"], file["api"]]),
        json!(["ubuntu-22.04", {"cloudController": false, "storage": false}, null])
    );
    let own = r#"kubelet_args = ["cloud-provider=external"]
control_planes_custom_config = { cluster-cidr = "10.50.0.0/16" }"#;
    let file = data(&imported(Format::HcloudK3s, format!("{VARIABLES}{own}")));
    assert_eq!(
        json!([file["addons"], file["network"]["pods"]]),
        json!([null, "10.50.0.0/16"])
    );

    let cluster = cluster(&imported(Format::ProxmoxTalos, PROXMOX));
    let lock = keelwright_netplan::plan(&cluster, &Lock::new(ClusterId::from_bytes([1; 8])));
    assert_eq!(
        json!(lock.unwrap().addresses.services()),
        json!(["10.96.0.0/12"])
    );
}

#[test]
fn the_modules_api_is_as_open_as_it_was() {
    let balanced = VARIABLES.replace("count = \"1\"", "count = 3, lb_type = \"lb11\"");
    let api = |text: &str| data(&imported(Format::HcloudK3s, text))["api"].clone();
    assert_eq!(api(&balanced), json!({"open": true}));
    assert_eq!(
        api(&format!("{VARIABLES}enable_dedicated_bastion = true")),
        json!({"private": true})
    );
    for unknown in ["var.office", "[var.office]"] {
        let text = format!("{VARIABLES}my_ip_addresses = {unknown}");
        assert_refused(Format::HcloudK3s, text, "`--allow`");
    }
}
