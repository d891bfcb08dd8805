use keelwright_model::{Distribution, Patch};
use serde_json::json;

use super::*;

#[test]
fn files_as_people_save_them_read_like_clean_ones() {
    let utf16 = |order: fn(u16) -> [u8; 2]| -> Vec<u8> {
        format!("\u{feff}{HETZNER}")
            .encode_utf16()
            .flat_map(order)
            .collect()
    };
    for bytes in [
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
        format!("\u{feff}{HETZNER}").into(),
        format!("---\n{HETZNER}---\n").into(),
        format!("{HETZNER}os:\nnetwork:\n  reserved:\n").into(),
        HETZNER.replace('\n', "\r\n").into(),
        HETZNER.replace(": 1\n", ": \"1\"\n").into(),
        HETZNER.replace("v1.34", "1.34").into(),
        HETZNER.replace("[203.0.113.0/24]", "203.0.113.0/24").into(),
        serde_json::to_vec(valid(HETZNER).spec()).unwrap(),
    ] {
        assert_eq!(Source::new(bytes).cluster().unwrap(), valid(HETZNER));
    }
}

#[test]
fn pasted_characters_are_named() {
    assert_one_finding(
        HETZNER.replace("    role", "\trole"),
        "8:1 this line is indented with a tab",
    );
    assert_one_finding(
        HETZNER.replace("name: shop", "name:\u{a0}shop"),
        "no-break space",
    );
    assert_one_finding(
        HETZNER.replace("    role", "\u{a0}\u{a0}\u{a0}\u{a0}role"),
        "no-break space",
    );
    assert_one_finding(
        format!("```yaml\n{HETZNER}```\n"),
        "1:1 this is a Markdown code fence",
    );
    assert_one_finding(
        format!("{HETZNER}```\n"),
        "11:1 this is a Markdown code fence",
    );
    assert_one_finding(
        [HETZNER.as_bytes(), b"# caf\xe9\n"].concat(),
        "11:6 this is not UTF-8",
    );
    assert_one_finding(format!("{HETZNER}---\n{HETZNER}"), "second YAML document");
}

#[test]
fn text_is_kept_as_written() {
    let cluster = valid(&format!(
        "{HETZNER}    labels: {{a: no, b: 1.30, c: 0644, d: }}\n    tags: 0123\n"
    ));
    let node = &cluster.nodes()[0];
    assert_eq!(
        json!(node.labels),
        json!({"a": "no", "b": "1.30", "c": "0644", "d": ""})
    );
    assert_eq!(node.tags, ["0123"]);
}

#[test]
fn untyped_values_keep_their_meaning() {
    let value =
        Source::new("[no, true, 0644, 0o644, 0x10, 08, 1.30, 0.5, -3, 0, '7', ~, 1e3, !!str 1]")
            .value();
    assert_eq!(
        value.unwrap(),
        json!([
            "no", true, 420, 420, 16, "08", "1.30", 0.5, -3, 0, "7", null, "1e3", "1"
        ])
    );
}

#[test]
fn sizes_and_addresses_have_one_form() {
    for size in ["20GiB", "20Gi", "20G", "20GB", "20 gb", "20480MiB"] {
        assert_eq!(
            size.parse::<keelwright_model::Size>().unwrap().to_string(),
            "20GiB"
        );
    }
    let cluster = valid(&PROXMOX.replace(
        "cidr: 192.168.10.0/24",
        "cidr: ['FD00:A::/64', 192.168.10.0/24]",
    ));
    assert_eq!(
        json!(cluster.network().cidr),
        json!(["192.168.10.0/24", "fd00:a::/64"])
    );
}

#[test]
fn versions_are_ordered_as_releases_are() {
    let versions = [
        "1.9.9",
        "1.10.0-rc.1",
        "1.10.0",
        "1.10.0+k3s2",
        "1.10.0+k3s10",
    ];
    assert!(
        versions
            .map(|text| text.parse::<keelwright_model::Version>().unwrap())
            .is_sorted()
    );
}

#[test]
fn anchors_and_merge_keys_work() {
    let text = HETZNER.replace("  - name: control", "  - &base\n    name: control");
    let cluster = valid(&format!(
        "{text}  - {{<<: *base, name: web, role: worker}}\n"
    ));
    assert_eq!(
        cluster.node("shop-web-01").unwrap().machine.type_name(),
        "cx23"
    );
}

#[test]
fn patches_take_three_forms() {
    let patches = "patches: ['@my patch.yaml', b.yaml, \"a: 1\\n\", {machine: {}}], kubernetes";
    let cluster = valid(&PROXMOX.replace("kubernetes", patches));
    let Distribution::Talos(talos) = cluster.distribution() else {
        panic!()
    };
    assert_eq!(
        talos.patches[2..],
        [
            Patch::Text("a: 1\n".into()),
            Patch::Inline(json!({"machine": {}}))
        ]
    );
    let files: Vec<_> = cluster
        .attachments()
        .into_iter()
        .map(|file| file.path)
        .collect();
    assert_eq!(files, ["b.yaml", "my patch.yaml"]);
}
