use proptest::prelude::*;
use serde_json::json;

use super::*;

const BASE: &str = "
machine:
  token: abc
  ca: {crt: Y3J0, key: a2V5}
  certSANs: [a]
  nodeLabels: {zone: one}
  install: {disk: /dev/sda, wipe: true}
  network:
    interfaces:
      - {interface: eth0, mtu: 1500, vlans: [{vlanId: 7, mtu: 1400}]}
      - {deviceSelector: {driver: virtio_net}, dhcp: true}
cluster:
  network: {podSubnets: [10.244.0.0/16]}
---
{apiVersion: v1alpha1, kind: LinkConfig, name: eth0, mtu: 1500}
";

fn patched(patch: &str) -> Result<Vec<Document>, PatchError> {
    let mut documents = read_documents(BASE)?.into_iter().map(Document).collect();
    Patch::parse(patch)?.apply(&mut documents)?;
    Ok(documents)
}

fn at(patch: &str, pointer: &str) -> Value {
    patched(patch).unwrap()[0]
        .at(pointer)
        .cloned()
        .unwrap_or_default()
}

#[test]
fn zero_values_change_nothing_but_false_does() {
    let patch = "machine: {token: '', certSANs: [], ca: null, install: {wipe: false}}";
    assert_eq!(at(patch, "/machine/token"), "abc");
    assert_eq!(at(patch, "/machine/certSANs"), json!(["a"]));
    assert_eq!(at(patch, "/machine/ca/crt"), "Y3J0");
    assert_eq!(
        at(patch, "/machine/install"),
        json!({"disk": "/dev/sda", "wipe": false})
    );
}

#[test]
fn lists_append_except_those_that_talos_replaces() {
    let patch = "{machine: {certSANs: [a]}, cluster: {network: {podSubnets: [10.1.0.0/16]}}}";
    assert_eq!(at(patch, "/machine/certSANs"), json!(["a", "a"]));
    assert_eq!(
        at(patch, "/cluster/network/podSubnets"),
        json!(["10.1.0.0/16"])
    );
}

#[test]
fn interfaces_and_vlans_merge_by_their_keys() {
    let patch = "machine: {network: {interfaces: [
        {interface: eth0, vlans: [{vlanId: 7, dhcp: true}, {vlanId: 8}]},
        {deviceSelector: {driver: virtio_net}, mtu: 9000},
        {interface: eth1}]}}";
    let vlans = json!([{"vlanId": 7, "mtu": 1400, "dhcp": true}, {"vlanId": 8}]);
    let expected = json!([
        {"interface": "eth0", "mtu": 1500, "vlans": vlans},
        {"deviceSelector": {"driver": "virtio_net"}, "dhcp": true, "mtu": 9000},
        {"interface": "eth1"},
    ]);
    assert_eq!(at(patch, "/machine/network/interfaces"), expected);
}

#[test]
fn half_a_key_pair_blanks_the_other_half() {
    assert_eq!(
        at("machine: {ca: {key: bmV3}}", "/machine/ca"),
        json!({"crt": "", "key": "bmV3"})
    );
}

#[test]
fn text_maps_keep_the_spelling_of_unquoted_values() {
    let patch = "machine:\n  env: {NOTE: é, V: 1.30, UMASK: 0022, ON: true, NO: no, NONE: }\n  \
                 files: [{permissions: 0644}]";
    let expected =
        json!({"NOTE": "é", "V": "1.30", "UMASK": "0022", "ON": "true", "NO": "no", "NONE": ""});
    assert_eq!(at(patch, "/machine/env"), expected);
    assert_eq!(at(patch, "/machine/files/0/permissions"), 0o644);
}

#[test]
fn documents_pair_by_kind_and_name() {
    let link = |name| format!("{{apiVersion: v1alpha1, kind: LinkConfig, name: {name}, up: true}}");
    let documents = patched(&format!("{}\n---\n{}", link("eth0"), link("eth1"))).unwrap();
    assert_eq!(documents.len(), 3);
    assert_eq!(documents[1].0["mtu"], 1500);
    assert_eq!(documents[1].0["up"], true);
    assert_eq!(documents[2].0["name"], "eth1");
}

#[test]
fn deletes_fields_entries_items_and_documents() {
    let documents = patched(
        "machine:
  install: {$patch: delete}
  time: {$patch: delete}
  nodeLabels: {zone: {$patch: delete}, rack: b}
  network: {interfaces: [{interface: eth0, $patch: delete}]}
---
{apiVersion: v1alpha1, kind: LinkConfig, name: eth0, $patch: delete}",
    )
    .unwrap();
    let [main] = documents.as_slice() else {
        panic!("{documents:?}")
    };
    assert_eq!(main.at("/machine/install"), None);
    assert_eq!(main.0["machine"]["nodeLabels"], json!({"rack": "b"}));
    assert_eq!(
        main.0["machine"]["network"]["interfaces"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
}

#[test]
fn operations_address_the_main_document() {
    let patch = "- {op: add, path: /machine/sysctls, value: {vm.nr_hugepages: 1024}}";
    assert_eq!(
        at(patch, "/machine/sysctls"),
        json!({"vm.nr_hugepages": "1024"})
    );
}

#[test]
fn mistakes_are_named() {
    for (patch, message) in [
        ("machine: {kubelt: {}}", "no key `machine.kubelt`"),
        (
            "machine: {nodeLabels: {x: {$patch: delete}}}",
            "no `machine.nodeLabels.x` to delete",
        ),
        (
            "machine: {install: {$patch: replace}}",
            "other than `delete`",
        ),
        (
            "machine: {files: [{path: {$patch: delete}}]}",
            "inside an item of the list",
        ),
        (
            "machine: {certSANs: b}",
            "`machine.certSANs` has another type",
        ),
        ("$patch: delete", "main document cannot"),
        ("kind: LinkConfig", "given together"),
        ("debug: true\n---\npersist: true", "twice"),
        (
            "{apiVersion: v1alpha1, kind: OOMConfig, $patch: delete}",
            "no OOMConfig to delete",
        ),
        ("patches/forgot-the-at.yaml", "neither"),
        ("[{op: remove, path: /machine/time}]", "/machine/time"),
        ("machine: {token: hunter2", "not valid YAML"),
    ] {
        let error = patched(patch).unwrap_err().to_string();
        assert!(
            error.contains(message) && !error.contains("hunter2"),
            "{patch}: {error}"
        );
    }
}

proptest! {
    #[test]
    fn any_label_value_survives_as_text(value in "\\PC{1,20}") {
        let patch = json!({"machine": {"nodeLabels": {"zone": value}}}).to_string();
        prop_assert_eq!(at(&patch, "/machine/nodeLabels/zone"), value);
    }
}
