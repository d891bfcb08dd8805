//! Cluster files that extend others.

use super::*;

const BASE: &str = "\
version: 1
x-small: &small {type: cx23}
provider: {hetzner: {location: nbg1}}
distribution: {k3s: {version: v1.34.10+k3s1}}
access: {allow: [203.0.113.0/24]}
secrets: {values: {pw: {env: PW}}}
addons:
  charts:
    - {name: web, repository: 'https://charts.example.com', version: 1.0.0, valuesFiles: [web.yaml], values: {a: 1, b: 1}}
pools:
  - {name: control, role: controlPlane, count: 1, machine: *small}
  - {name: work, count: 5, machine: *small, labels: {a: '1', b: '2'}}
";

fn with(files: &[(&str, &str)]) -> Folder {
    let folder = Folder::empty();
    fs::create_dir(folder.path("common")).unwrap();
    let common = [
        ("common/base.yaml", BASE),
        ("common/web.yaml", "word: ${secrets.pw}"),
    ];
    for (name, text) in common.iter().chain(files) {
        fs::write(folder.path(name), text).unwrap();
    }
    folder
}

#[test]
fn mappings_merge_and_pools_and_charts_merge_by_name() {
    let staging = "
extends: common/base.yaml
name: staging
access:
distribution: {kubeadm: {version: v1.34.3}}
secrets: {values: {pw: {file: pw.txt}}}
addons: {charts: [{name: web, values: {b: null}}]}
pools: [{name: more, count: 1, machine: {type: cx33}}, {name: work, count: 2, labels: {b: null}}]
";
    let folder = with(&[("cluster.yaml", staging)]);
    let shown = folder.json("show");
    assert_eq!(
        shown["distribution"],
        json!({"kubeadm": {"version": "v1.34.3"}})
    );
    assert_eq!(shown["secrets"]["values"]["pw"], json!({"file": "pw.txt"}));
    let chart = &shown["addons"]["charts"][0];
    assert_eq!(chart["valuesFiles"], json!(["common/web.yaml"]));
    assert_eq!(chart["values"], json!({"a": 1, "b": null}));
    let work =
        json!({"name": "work", "count": 2, "machine": {"type": "cx23"}, "labels": {"a": "1"}});
    assert_eq!(
        (&shown["pools"][1], &shown["pools"][2]["name"]),
        (&work, &json!("more"))
    );

    fs::write(
        folder.path("whole.yaml"),
        folder.ok("show") + "x-note: [ignored]\n",
    )
    .unwrap();
    assert_eq!(folder.json("show -f whole.yaml"), shown);
}

#[test]
fn a_shared_base_counts_once() {
    let folder = with(&[
        (
            "common/small.yaml",
            "{extends: base.yaml, pools: [{name: work, count: 1}]}",
        ),
        (
            "common/safe.yaml",
            "{extends: ../common/base.yaml, protect: true}",
        ),
        (
            "cluster.yaml",
            "{extends: [common/small.yaml, common/safe.yaml], name: a}",
        ),
    ]);
    let shown = folder.json("show");
    assert!(shown["pools"][1]["count"] == 1 && shown["protect"] == true);
}

#[test]
fn a_problem_lies_where_its_value_was_written() {
    let own = "extends: common/base.yaml\nname: a\npools: [{name: control, count: many}]";
    for (from, to) in [("count: 5", "cuont: 5"), ("a: '1'", "a: 'no label'")] {
        let folder = with(&[
            ("cluster.yaml", own),
            ("common/base.yaml", &BASE.replace(from, to)),
        ]);
        let ran = folder.run("check -o json");
        let found: Value = serde_json::from_str(&ran.stdout).unwrap();
        let problems = found["problems"].as_array().unwrap();
        for (file, line) in [("cluster.yaml", 3), ("common/base.yaml", 12)] {
            assert!(
                problems
                    .iter()
                    .any(|it| it["file"] == file && it["line"] == line),
                "{found}"
            );
        }
        assert!(ran.stderr.contains(to), "{}", ran.stderr);
    }
    let folder = with(&[("cluster.yaml", own), ("common/base.yaml", "a: 1\nb: }")]);
    folder.fails("check", 1, "common/base.yaml:2");
}

#[test]
fn circles_long_chains_and_missing_files_are_refused() {
    let folder = with(&[("cluster.yaml", "extends: 0.yaml")]);
    folder.fails("check", 1, "cannot read 0.yaml");
    fs::write(folder.path("0.yaml"), "extends: ./cluster.yaml").unwrap();
    folder.fails("check", 1, "in a circle");
    for link in 0..9 {
        fs::write(
            folder.path(&format!("{link}.yaml")),
            format!("extends: {}.yaml", link + 1),
        )
        .unwrap();
    }
    folder.fails("check", 1, "limit of 8 levels");
}
