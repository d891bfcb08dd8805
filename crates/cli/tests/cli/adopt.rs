//! From another tool's file to its cluster, and back.

use keelwright_sandbox::{Options, Sandbox};

use super::*;

#[test]
fn a_cluster_is_imported_adopted_and_given_back() {
    let folder = Folder::empty();
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let cloud = folder.path(".keelwright/cluster/cloud");
        let sandbox = Sandbox::open(&cloud, Options::default()).await.unwrap();
        Box::pin(keelwright_tests::foreign::kube_hetzner(
            &sandbox,
            &folder.path("old"),
        ))
        .await;
    });
    folder.ok("import kube-hetzner old/kube.tf");
    let adopt = "adopt --sandbox --identity old/id_ed25519 --known-hosts old/known_hosts";

    let unasked = folder.run(adopt);
    assert_eq!(unasked.code, Some(1));
    assert!(
        unasked.stdout.contains("Found") && unasked.stderr.contains("--yes"),
        "{}",
        unasked.stderr
    );
    let ids = regex_lite::Regex::new(r"\d{5,}").unwrap();
    insta::assert_snapshot!(ids.replace_all(&folder.ok(&format!("{adopt} --yes")), "ID"));
    folder.ok("plan --sandbox --check");

    folder.ok(&format!("{adopt} --undo --yes"));
    let again: Value = serde_json::from_str(&folder.ok(&format!("{adopt} --yes -o json"))).unwrap();
    assert_eq!(again["settings"]["network"]["pods"], "10.42.0.0/16");
}
