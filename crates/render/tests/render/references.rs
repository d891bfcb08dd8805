//! Secret references, files of values, and manifests.

use keelwright_model::Attachments;
use keelwright_render::{
    Addon, CloudCredentials, Error, Operator, SecretValues, addons, check, files, manifests,
};
use serde_json::{Value, json};

use crate::site::{HETZNER, KUBEADM, PROXMOX, Site};

const DECLARED: &str = "secrets: {values: {pw: {env: PW}}}";
const K3S: &str = "distribution: {k3s: {version: v1.34.10+k3s1}}";
const AWKWARD: &str = "a\"b: ${secrets.pw}\n- #c";

fn values(text: &str) -> SecretValues {
    [("pw".to_owned(), text.to_owned().into())].into()
}

fn chart(keys: &str) -> String {
    format!(
        "addons: {{charts: [{{name: web, repository: 'https://charts.example.com', version: 1.2.3, {keys}}}]}}"
    )
}

fn web(site: &Site, password: &str) -> Addon {
    let (mut inputs, values) = (site.inputs(), values(password));
    inputs.secret_values = &values;
    let credentials = CloudCredentials::from([("HCLOUD_TOKEN".to_owned(), "t".to_owned().into())]);
    addons(inputs, &credentials).unwrap().pop().unwrap()
}

fn values_of(addon: &Addon) -> Value {
    use base64::prelude::*;
    let secret = addon.objects.iter().find(|it| it["kind"] == "Secret");
    let encoded = secret.unwrap()["data"]["values.yaml"].as_str().unwrap();
    serde_saphyr::from_slice(&BASE64_STANDARD.decode(encoded).unwrap()).unwrap()
}

#[test]
fn a_charts_secret_is_whole_and_only_in_a_secret() {
    let chart = chart("values: {a: 'x${secrets.pw}', b: '${env:HOME} $${secrets.pw}'}");
    for distribution in [K3S, KUBEADM] {
        let site = Site::new(&[HETZNER, distribution, DECLARED, &chart]);
        let expected = json!({"a": format!("x{AWKWARD}"), "b": "${env:HOME} ${secrets.pw}"});
        assert_eq!(values_of(&web(&site, AWKWARD)), expected);

        let [one, other] = ["hunter2", "hunter3"].map(|it| web(&site, it));
        assert_ne!(one.digest, other.digest);
        let open = |addon: &Addon| {
            let objects = addon.objects.iter().filter(|it| it["kind"] != "Secret");
            json!(Vec::from_iter(objects)).to_string()
        };
        assert!(!open(&one).contains("hunter2"));
        assert_ne!(open(&one), open(&other), "Helm must run again");
    }
}

#[test]
fn a_digest_of_a_secret_cannot_be_made_without_the_clusters_keys() {
    let digests = |keys: &str| {
        let site = Site::new(&[HETZNER, KUBEADM, DECLARED, &chart(keys)]);
        let others = keelwright_pki::Secrets::generate(
            site.secrets().profile(),
            std::time::SystemTime::now(),
        )
        .unwrap();
        let (mut inputs, values) = (site.inputs(), values("hunter2"));
        (inputs.secrets, inputs.secret_values) = (&others, &values);
        let credentials = [("HCLOUD_TOKEN".to_owned(), "t".to_owned().into())].into();
        [
            web(&site, "hunter2"),
            addons(inputs, &credentials).unwrap().pop().unwrap(),
        ]
        .map(|it| it.digest)
    };
    let [ours, guessed] = digests("values: {a: '${secrets.pw}'}");
    assert_ne!(ours, guessed);
    let [ours, guessed] = digests("values: {a: plain}");
    assert_eq!(ours, guessed);
}

#[test]
fn files_of_values_merge_in_order_below_the_inline_ones() {
    let chart = chart("valuesFiles: [a.yaml, b.yaml], values: {m: {z: 3}}");
    let mut site = Site::new(&[HETZNER, KUBEADM, DECLARED, &chart]);
    site.attachments
        .insert("a.yaml", "m: {x: 1, y: 1, z: 1}\nlist: [1]\ngone: 1");
    site.attachments.insert(
        "b.yaml",
        "# ${secrets.none}\nm: {y: '${secrets.pw}'}\nlist: [2]\ngone: null",
    );
    let expected = json!({"m": {"x": 1, "y": "p", "z": 3}, "list": [2], "gone": null});
    assert_eq!(values_of(&web(&site, "p")), expected);
}

#[test]
fn a_talos_patch_is_filled_in_only_in_secret_files() {
    let talos = "distribution: {talos: {version: v1.12.6, kubernetes: v1.34.3, patches: [{machine: {env: {PW: '${secrets.pw}'}}}]}}";
    let site = Site::new(&[PROXMOX, talos, DECLARED]);
    let (mut inputs, values) = (site.inputs(), values("0123"));
    let error = files(inputs, Operator::new("/out")).find_map(Result::err);
    assert!(matches!(error, Some(Error::MissingSecret(_))));
    inputs.secret_values = &values;
    let mut configs = 0;
    for file in files(inputs, Operator::new("/out")).map(Result::unwrap) {
        let text = str::from_utf8(&file.content).unwrap();
        assert!(!text.contains("secrets.pw"), "{}", file.path);
        if file.path.ends_with("machineconfig.yaml") {
            let documents: Vec<Value> = serde_saphyr::from_multiple(text).unwrap();
            assert!(file.secret && documents[0]["machine"]["env"]["PW"] == "0123");
            configs += 1;
        }
    }
    assert_eq!(configs, site.cluster.nodes().len());
}

#[test]
fn manifests_come_in_an_order_that_works() {
    let mut site = Site::new(&[HETZNER, DECLARED, "addons: {manifests: [all.yaml]}"]);
    let text = "---\n{apiVersion: a.io/v1, kind: Thing, metadata: {name: t, namespace: n, uid: x}, status: {}}\n---\n---\n\
        {apiVersion: v1, kind: List, items: [{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {k: '${secrets.pw}'}}]}\n---\n\
        {apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: things.a.io}}";
    site.attachments.insert("all.yaml", text);
    let (mut inputs, values) = (site.inputs(), values("p"));
    inputs.secret_values = &values;
    let objects = manifests(inputs).unwrap();
    assert_eq!(
        Vec::from_iter(objects.iter().map(|it| it.name.to_string())),
        [
            "CustomResourceDefinition.apiextensions.k8s.io/things.a.io",
            "Secret/s",
            "Thing.a.io/n/t"
        ]
    );
    assert_eq!(objects[1].content["data"], json!({"k": "cA=="}));
    assert_eq!(
        objects[2].content,
        json!({"apiVersion": "a.io/v1", "kind": "Thing", "metadata": {"name": "t", "namespace": "n"}})
    );
}

#[test]
fn what_cannot_work_is_refused_where_it_is_written() {
    let said = |parts: &[&str], file: &str| match Site::try_cluster(
        &[&[HETZNER, K3S, DECLARED], parts].concat(),
    ) {
        Err(problems) => problems.to_string(),
        Ok(cluster) => {
            let mut attachments = Attachments::new();
            attachments.insert("f.yaml", file);
            keelwright_model::Problems(check(&cluster, &attachments)).to_string()
        }
    };
    let object = |kind: &str, more: &str| {
        format!("apiVersion: v1\nkind: {kind}\nmetadata: {{name: a}}\n{more}\n")
    };
    let twice = object("Service", "---") + &object("Service", "");
    for (file, expected) in [
        (
            object("ConfigMap", "data: {a: '${secrets.pw}'}"),
            "f.yaml:4: here a secret would be open",
        ),
        (
            object("Secret", "stringData: {a: '${secrets.other}'}"),
            "f.yaml:4: `secrets.values` has no",
        ),
        (
            object("Secret", "stringData: {a: 1}"),
            "not a mapping of texts",
        ),
        (object("Secret", "sops: {}"), "encrypted with SOPS"),
        (object("a/../b", ""), "f.yaml:2: this object's `kind`"),
        ("resources: [a.yaml]".to_owned(), "Kustomize is not run"),
        ("a: [".to_owned(), "not valid YAML"),
        (twice, "Service/a is listed twice"),
    ] {
        let said = said(&["addons: {manifests: [f.yaml]}"], &file);
        assert!(said.contains(expected), "{file}: {said}");
    }
    let secret = chart("values: {a: '${secrets.pw}'}");
    let cases: [(&[&str], &str); 6] = [
        (
            &["os: {commands: ['echo ${secrets.pw}']}"],
            "a secret cannot be used here",
        ),
        (
            &[&chart("values: {'${secrets.pw}': a}")],
            "cannot stand in a key",
        ),
        (
            &[&chart("values: {a: '${secrets.pw'}")],
            "`secrets.values` has no",
        ),
        (
            &[&secret, "distribution: {k3s: {version: v1.32.1+k3s1}}"],
            "before 1.33",
        ),
        (
            &["secrets: {values: {pw: {env: A, file: b}}}"],
            "exactly one source",
        ),
        (&[], "nothing refers to this secret value"),
    ];
    for (parts, expected) in cases {
        let said = said(parts, "");
        assert!(said.contains(expected), "{parts:?}: {said}");
    }
}

#[test]
fn a_file_that_declares_no_secret_keeps_its_text_and_is_warned() {
    let chart = chart("values: {a: '${secrets.pw} $${secrets.pw}'}");
    let site = Site::new(&[
        HETZNER,
        KUBEADM,
        &chart,
        "os: {commands: ['echo ${secrets.pw}']}",
    ]);
    assert_eq!(
        values_of(&web(&site, "unused")),
        json!({"a": "${secrets.pw} $${secrets.pw}"})
    );
    let warnings = site.cluster.warnings().iter();
    assert_eq!(
        warnings
            .filter(|it| it.cause.contains("declares none"))
            .count(),
        2
    );
}
