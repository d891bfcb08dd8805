//! Patches and imports that are small as written and vast once carried out.

use std::fs;

use keelwright_import::{Format, Options, import};
use keelwright_input_tests::patch_problems;
use serde_json::json;

#[track_caller]
fn assert_patch_refused(patch: impl ToString, expected: &str) {
    let problems = patch_problems(patch.to_string().as_bytes());
    assert!(
        matches!(&problems[..], [only] if only.cause.contains(expected)),
        "{problems:?}"
    );
}

#[test]
fn a_patch_cannot_double_a_document_again_and_again() {
    let copy = json!({"op": "copy", "from": "/machine", "path": "/machine/certSANs/-"});
    assert_patch_refused(json!(vec![copy; 60]), "limit of 1 MiB");
}

#[test]
fn a_patch_cannot_deepen_a_document_without_end() {
    let deepen = |depth| json!({"op": "add", "path": format!("/machine/pods{}", "/0".repeat(depth)), "value": []});
    assert_patch_refused(
        json!((0..70).map(deepen).collect::<Vec<_>>()),
        "limit of 32 levels",
    );
}

#[test]
fn a_patch_has_budgets_for_nesting_and_aliases() {
    let long = format!("a: &a {}\nb: [{}]", "x".repeat(1 << 16), "*a, ".repeat(300));
    let many = format!("a: &a [{}]\nb: [{}]", "x, ".repeat(300), "*a, ".repeat(300));
    for (patch, limit) in [
        ("- ".repeat(100), "32 levels"),
        (long, "16 MiB"),
        (many, "50000 values"),
        ("\n".repeat(1_000_001), "1000000 lines"),
    ] {
        assert_patch_refused(patch, &format!("passes the limit of {limit}"));
    }
}

#[test]
fn a_failed_operation_is_named_by_its_position() {
    let patch = "[{op: add, path: /machine/pods, value: []}, {op: remove, path: /nothing}]";
    assert_patch_refused(patch, "operation '/1'");
}

#[test]
fn what_an_import_copies_counts_each_time() {
    let talconfig = |nodes: usize, rest: String| {
        let nodes: String = (0..nodes)
            .map(|n| format!("{{hostname: n{n}}}, "))
            .collect();
        format!("clusterName: a\nendpoint: https://10.0.0.1:6443\nnodes: [{nodes}]\n{rest}")
    };
    let long = "x".repeat(1 << 16);
    let patches: String = (0..2001).map(|n| format!("'a: {n}', ")).collect();
    for (text, expected) in [
        (
            talconfig(1, format!("a: [{}]", "1, ".repeat(50_000))),
            "limit of 50000 values",
        ),
        (
            talconfig(1, format!("a: '{}'", "$LONG ".repeat(300))),
            "16 MiB",
        ),
        (
            talconfig(1, format!("patches: [{}]", "'@long', ".repeat(300))),
            "16 MiB",
        ),
        (
            talconfig(300, format!("worker: {{nodeLabels: {{a: {long}}}}}")),
            "16 MiB",
        ),
        (
            talconfig(1, format!("patches: [{patches}]")),
            "limit of 2000 different patches",
        ),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("talconfig.yaml");
        fs::write(&file, text).unwrap();
        fs::write(folder.path().join("long"), &long).unwrap();
        let mut options = Options::default();
        options.variables.insert("LONG".into(), long.clone());
        let error = import(Format::Talhelper, &file, &options)
            .unwrap_err()
            .to_string();
        assert!(error.contains(expected), "{expected} in {error}");
    }
}
