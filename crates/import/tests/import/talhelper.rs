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
    assert!(matches!(holders[..], [only] if only.secret && only.path == "secret-patches/two.yaml"));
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
