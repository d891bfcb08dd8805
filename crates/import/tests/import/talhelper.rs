use keelwright_model::{Patch, Source};
use keelwright_pki::{Profile, Secrets};

use super::*;

pub(super) const CONFIG: &str = include_str!("../data/talconfig.yaml");

pub(super) const FILES: &[(&str, &[u8])] = &[
    ("talconfig.yaml", CONFIG.as_bytes()),
    (
        "talenv.yaml",
        b"---\nTALOS: \"v1.12.6\"\nMTU=9000\nVPN_KEY: HUNTER2\n",
    ),
    (
        "all.yaml",
        b"# $UNSET\nmachine:\n  time:\n    $$patch: delete\n",
    ),
];

fn with(extra: &[(&str, &[u8])]) -> Result<Imported, Error> {
    try_files(
        Format::Talhelper,
        &[FILES, extra].concat(),
        &Options::default(),
    )
}

fn patches_of(result: &Imported, node: &str) -> Vec<Value> {
    let read = |patch: &Patch| match patch {
        Patch::File(path) => Source::new(
            &result
                .files
                .iter()
                .find(|file| file.path == *path)
                .unwrap()
                .text,
        )
        .value()
        .unwrap(),
        inline => json!(inline),
    };
    cluster(result)
        .node(node)
        .unwrap()
        .patches
        .iter()
        .map(|patch| read(&patch.patch))
        .collect()
}

#[test]
fn nodes_keep_their_configuration() {
    let result = with(&[]).unwrap();
    let (cluster, file) = (cluster(&result), data(&result));
    let one = cluster.node("one").unwrap();
    assert_eq!(
        json!([one.addresses, one.reach_at, one.taints]),
        json!([
            ["10.9.0.11"],
            "10.9.3.200",
            ["a=b:NoSchedule", "c:NoExecute"]
        ])
    );
    assert_eq!(one.talos.extensions, ["siderolabs/i915"]);
    assert_eq!(
        json!([
            file["api"]["vip"],
            file["network"]["cidr"],
            file["network"]["gateway"]
        ]),
        json!(["10.9.0.10", "10.9.0.0/22", "10.9.0.1"])
    );
    let patches = patches_of(&result, "one");
    assert_eq!(
        patches[..2],
        [
            json!({"cluster": {"proxy": {"disabled": true}}}),
            json!({"machine": {"time": {"$patch": "delete"}}})
        ]
    );
    let bond = &patches[2]["machine"]["network"]["interfaces"][0];
    assert_eq!(
        json!([bond["mtu"], bond["bond"]["mode"]]),
        json!([9000, "802.3ad"])
    );
    assert_eq!(noted(&result, NoteKind::NotCarried), [""; 0]);
}

#[test]
fn a_patch_that_may_override_a_nodes_settings_still_comes_after_them() {
    let result = with(&[(
        "all.yaml",
        b"machine: {network: {interfaces: [{interface: bond0, mtu: 1400}]}}",
    )])
    .unwrap();
    let mtu = |patch: &Value| patch["machine"]["network"]["interfaces"][0]["mtu"].as_u64();
    assert_eq!(
        patches_of(&result, "one")
            .iter()
            .filter_map(mtu)
            .collect::<Vec<_>>(),
        [9000, 1400]
    );
}

#[test]
fn a_credential_goes_only_into_a_private_file() {
    let result = with(&[]).unwrap();
    let holders: Vec<_> = result
        .files
        .iter()
        .filter(|file| file.text.contains("HUNTER2"))
        .collect();
    assert!(matches!(holders[..], [only] if only.secret && only.path == "secret-values/VPN_KEY"));
    assert_eq!(
        data(&result)["secrets"]["values"],
        json!({"VPN_KEY": {"file": "secret-values/VPN_KEY"}})
    );
    assert_eq!(
        patches_of(&result, "two")[1]["environment"],
        json!(["KEY=${secrets.VPN_KEY}"])
    );
}

#[test]
fn a_secret_becomes_a_reference_only_where_that_means_the_same() {
    let mut options = Options::default();
    options.variables.insert("TOKEN".into(), "HUNTER3".into());
    for (patch, is_referred) in [
        (
            "machine:\n  registries:\n    config:\n      ghcr.io:\n        auth:\n          username: ada\n          password: ${TOKEN}",
            true,
        ),
        ("machine:\n  env:\n    ${TOKEN}: a", false),
        ("machine: {env: {A: ${TOKEN}}}", false),
    ] {
        let files = [FILES, &[("all.yaml", patch.as_bytes())]].concat();
        let result = try_files(Format::Talhelper, &files, &options).unwrap();
        let values = &data(&result)["secrets"]["values"];
        assert_eq!(
            values["TOKEN"] == json!({"env": "TOKEN"}),
            is_referred,
            "{patch}"
        );
        assert!(values["VPN_KEY"].is_object());
        let all = result
            .files
            .iter()
            .find(|it| it.path.ends_with("/all.yaml"))
            .unwrap();
        assert_eq!(
            [all.secret, all.text.contains("HUNTER3")],
            [!is_referred; 2]
        );
    }
}

#[test]
fn an_unset_variable_is_named_where_it_is_used() {
    let error = with(&[("talenv.yaml", b"TALOS: v1.12.6\nMTU: 1")])
        .unwrap_err()
        .to_string();
    assert!(
        error.contains("talconfig.yaml:27:") && error.contains("`VPN_KEY`"),
        "{error}"
    );
    let error = with(&[("all.yaml", b"machine:\n  type: $KIND\n")])
        .unwrap_err()
        .to_string();
    assert!(
        error.contains("all.yaml:2:9") && error.contains("`KIND`"),
        "{error}"
    );
}

#[test]
fn a_running_clusters_secrets_are_taken_over() {
    let running = Secrets::generate(Profile::Talos, std::time::SystemTime::now()).unwrap();
    let bundle = running.talos().unwrap().to_bundle().unwrap();
    let result = with(&[("talsecret.yaml", bundle.expose().as_bytes())]).unwrap();
    let file = result
        .files
        .iter()
        .find(|file| file.path == "cluster.secrets.yaml" && file.secret)
        .unwrap();
    let taken = Secrets::from_yaml(file.text.as_bytes()).unwrap();
    assert_eq!(
        taken.talos().unwrap().to_bundle().unwrap().expose(),
        bundle.expose()
    );
}

#[test]
fn a_neighbour_that_cannot_be_decrypted_is_a_warning() {
    let result = with(&[(
        "talsecret.sops.yaml",
        b"cluster: {id: 'ENC[AES256_GCM,data:AA==]'}",
    )])
    .unwrap();
    assert!(warns(&result, "talsecret.sops.yaml") && warns(&result, "sops"));
    assert!(
        result
            .files
            .iter()
            .all(|file| file.path != "cluster.secrets.yaml")
    );
}

#[test]
fn renaming_leaves_the_running_clusters_own_name() {
    let mut options = Options::default();
    options.name = Some("other".into());
    let result = try_files(Format::Talhelper, FILES, &options).unwrap();
    assert_eq!(cluster(&result).name(), "other");
    assert_eq!(
        patches_of(&result, "two")[0],
        json!({"cluster": {"clusterName": "home"}})
    );
}

fn edited(from: &str, to: &str, extra: &[(&str, &[u8])]) -> Result<Imported, Error> {
    assert!(CONFIG.contains(from));
    let config = CONFIG.replace(from, to);
    with(&[&[("talconfig.yaml", config.as_bytes())], extra].concat())
}

#[test]
fn a_patch_is_read_from_a_file_named_without_an_at_sign() {
    let patch = b"machine: {env: {PRICE: $five}}";
    let result = edited("@all.yaml", "all.yaml", &[("all.yaml", patch)]).unwrap();
    assert_eq!(
        patches_of(&result, "two")[0],
        json!({"machine": {"env": {"PRICE": "$five"}}})
    );
}

#[test]
fn a_bad_patch_is_reported_at_the_sources_line() {
    for result in [
        edited("@all.yaml", "absent.yaml", &[]),
        edited("@all.yaml", "just some words", &[]),
        with(&[("all.yaml", b"machien: {}")]),
    ] {
        let error = result.unwrap_err().to_string();
        assert!(
            error.contains("talconfig.yaml:5:") && !error.contains("patches/"),
            "{error}"
        );
    }
}

#[test]
fn a_secret_is_followed_however_short_it_is() {
    let secret_files = |from: &str, to: &str, value: &str| {
        let variables = format!("TALOS: v1.12.6\nMTU: 9000\nVPN_KEY: 1\nTOKEN: {value}");
        let result = edited(from, to, &[("talenv.yaml", variables.as_bytes())]).unwrap();
        let secret = result.files.into_iter().filter(|file| file.secret);
        secret.map(|file| file.path).collect::<Vec<_>>().join(" ")
    };
    let (one, two) = ("secret-patches/one.yaml", "secret-values/VPN_KEY");
    assert_eq!(secret_files("home", "home", "1"), two);
    assert_eq!(
        secret_files("${MTU}", "${TOKEN}", "1400"),
        format!("{one} {two}")
    );
    assert_eq!(
        secret_files("0.11/22", "0.$TOKEN/22", "11"),
        format!("cluster.yaml {one} {two}")
    );
    assert_eq!(
        secret_files("hostname: two", "hostname: ${TOKEN}", "b"),
        format!("cluster.yaml {two}")
    );
}

#[test]
fn a_mistake_does_not_show_a_secret() {
    let error = edited("${TALOS}", "${VPN_KEY}", &[])
        .unwrap_err()
        .to_string();
    assert!(
        error.contains("`${VPN_KEY}`") && !error.contains("HUNTER2"),
        "{error}"
    );
}

#[test]
fn a_firewall_with_no_default_action_accepts_as_it_did() {
    let rules = "ipAddress: 10.9.0.12\n    ingressFirewall: {rules: [{name: a, portSelector: {ports: [1], protocol: tcp}, ingress: [{subnet: 10.0.0.0/8}]}]}";
    let result = edited("ipAddress: 10.9.0.12", rules, &[]).unwrap();
    assert!(
        result
            .files
            .iter()
            .any(|file| file.text.contains("ingress: accept"))
    );
    assert!(
        noted(&result, NoteKind::Defaulted).contains(&"nodes[1].ingressFirewall.defaultAction")
    );
}

const ONE_NODE: &str = "
clusterName: home
endpoint: https://10.9.0.11:6443
nodes:
  - hostname: one
    ipAddress: 10.9.0.11
    controlPlane: true
    installDisk: /dev/sda
";

#[test]
fn a_version_that_is_left_out_goes_with_the_other() {
    for (stated, expected) in [
        ("talosVersion: v1.11.6", ["v1.11.6", "v1.34.0"]),
        ("kubernetesVersion: v1.30.4", ["v1.12.0", "v1.30.4"]),
    ] {
        let file = data(&imported(Format::Talhelper, format!("{ONE_NODE}{stated}")));
        let versions = ["version", "kubernetes"].map(|key| &file["distribution"]["talos"][key]);
        assert_eq!(versions, expected);
    }
}

#[test]
fn an_installer_of_the_factory_is_a_platform_and_is_not_pinned() {
    let url = format!(
        "talosImageURL: factory.talos.dev/nocloud-installer/{}",
        "a".repeat(64)
    );
    for setting in [&url, "machineSpec: {mode: nocloud}"] {
        let result = imported(Format::Talhelper, format!("{ONE_NODE}    {setting}"));
        assert_eq!(
            cluster(&result).nodes()[0].talos.platform.as_deref(),
            Some("nocloud")
        );
        assert!(
            result
                .files
                .iter()
                .all(|file| !file.text.contains("installer"))
        );
    }
}
