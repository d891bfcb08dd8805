//! Each command, on its usual path and with the usual mistakes.

use std::collections::BTreeSet;

use super::*;

#[test]
fn every_starter_passes_check() {
    for provider in ["hetzner", "proxmox", "azure", "existing"] {
        for distribution in ["k3s", "talos", "kubeadm"] {
            let folder = Folder::empty();
            folder.ok(&format!(
                "init --provider {provider} --distribution {distribution}"
            ));
            let mut found = folder.json("check");
            // That one depends on today's date. The model's tests hold the starters against their own.
            let is_timeless = |it: &Value| !it["cause"].to_string().contains("end of life");
            found["problems"]
                .as_array_mut()
                .unwrap()
                .retain(is_timeless);
            assert_eq!(
                json!([found["valid"], found["problems"]]),
                json!([true, []]),
                "{provider} {distribution}"
            );
        }
    }
    let folder = Folder::empty();
    folder.fails(
        "init --provider hetzner --distribution openshift",
        1,
        "use azure",
    );
    folder.ok("init --provider azure --distribution openshift");
    folder.ok("check");
}

#[test]
fn nobody_pays_for_a_cluster_that_only_example_addresses_could_reach() {
    let folder = Folder::starter();
    for command in ["plan", "apply --yes"] {
        folder.fails(command, 1, "set aside for documentation");
    }
    // Past that, it fails for want of a token, before it dials anything.
    let folder = Folder::empty();
    folder.ok("init --provider hetzner --distribution k3s --allow 198.18.0.7,fd00::/64");
    assert!(
        fs::read_to_string(folder.path("cluster.yaml"))
            .unwrap()
            .contains("198.18.0.7/32")
    );
    folder.fails("plan", 1, "HCLOUD_TOKEN");
    Folder::empty().fails(
        "init --provider proxmox --distribution k3s --allow 198.18.0.7",
        1,
        "no firewall",
    );
}

#[test]
fn init_overwrites_nothing() {
    let folder = Folder::empty();
    fs::write(folder.path(".gitignore"), "target").unwrap();
    folder.ok("init --provider hetzner --distribution k3s");
    folder.fails(
        "init --provider azure --distribution talos",
        1,
        "exists already",
    );
    assert!(folder.ok("check").contains("k3s on hetzner"));
    assert!(
        fs::read_to_string(folder.path(".gitignore"))
            .unwrap()
            .starts_with("target\n*.secrets.yaml\n")
    );
}

#[test]
fn check_shows_each_problem_with_its_line_and_fix() {
    let folder = Folder::starter();
    folder.edit("location: nbg1", "locaton: nbg1\n    token: HUNTER2");
    folder.edit("count: 2", "count: two");
    let ran = folder.run("check -o json");
    assert_eq!(ran.code, Some(1));
    for expected in [
        "cluster.yaml:8:5",
        "locaton: nbg1",
        "did you mean `location`?",
        "cluster.yaml:9:5",
        "`two`",
        "3 errors",
    ] {
        assert!(
            ran.stderr.contains(expected),
            "{expected} in {}",
            ran.stderr
        );
    }
    assert!(!ran.stderr.contains("HUNTER2") && !ran.stderr.contains('\x1b'));
    let report: Value = serde_json::from_str(&ran.stdout).unwrap();
    assert_eq!(
        json!([report["valid"], report["problems"][2]["path"]]),
        json!([false, "pools[1].count"])
    );
    assert!(!folder.path("cluster.lock").exists() && !folder.path(".keelwright").exists());
}

#[test]
fn colour_obeys_no_color() {
    let folder = Folder::empty();
    let has_colour = |no_color: &str| {
        let mut command = folder.command("check");
        command
            .env("CLICOLOR_FORCE", "1")
            .env("NO_COLOR", no_color)
            .output()
            .unwrap()
            .stderr
            .contains(&0x1b)
    };
    assert!(has_colour("") && !has_colour("1"));
}

#[test]
fn addresses_writes_the_lock_only_when_it_may() {
    let folder = Folder::starter();
    let flat: Value = serde_json::from_str(&folder.ok("addresses -o terraform")).unwrap();
    assert!(flat.as_object().unwrap().values().all(Value::is_string));
    assert_eq!(folder.run("addresses --locked").code, Some(1));
    assert!(!folder.path("cluster.lock").exists());
    assert_eq!(
        folder.json("addresses")["nodes"][0]["addresses"],
        json!(["10.0.0.2"])
    );
    assert!(folder.ok("addresses --locked").contains("FREE"));
    folder.edit("count: 2", "count: 3");
    assert_eq!(folder.run("addresses --locked").code, Some(1));
}

#[test]
fn wrong_usage_is_status_2() {
    let folder = Folder::starter();
    folder.fails("aply", 2, "apply");
    folder.fails(
        "import talhelper a.yaml --bridge vmbr1",
        2,
        "another format",
    );
    folder.fails("check -o terraform", 2, "only for `addresses`");
    folder.fails("apply --yes --sandbox-delay 1s", 2, "needs --sandbox");
    folder.fails("apply --until lunch", 2, "controlPlane");
    folder.fails(
        "ssh demo-worker-01 reboot --sandbox",
        2,
        "before the command",
    );
}

#[test]
fn an_empty_variable_counts_as_unset() {
    let folder = Folder::starter();
    let ran = Finished::of(folder.command("addresses").env("SOPS_AGE_KEY_FILE", ""));
    assert_eq!(ran.code, Some(0), "{}", ran.stderr);
}

#[test]
fn a_first_apply_reports_all_that_it_planned() {
    let folder = Folder::small("azure", "k3s");
    let names = |command: &str| {
        let result = folder.json(command);
        let changes = result["changes"].as_array().unwrap().iter();
        BTreeSet::from_iter(changes.map(|it| format!("{} {}", it["kind"], it["name"])))
    };
    assert_eq!(names("plan --sandbox"), names("apply --sandbox --yes"));
}

#[test]
fn status_does_not_call_nodes_absent_while_the_api_is_down() {
    let folder = Folder::small("hetzner", "k3s");
    assert!(folder.ok("status --sandbox").contains("Absent"));
    folder.ok("apply --sandbox --yes");
    folder.ok("ssh --sandbox demo-control-01 sudo systemctl stop k3s");
    let status = folder.ok("status --sandbox");
    assert!(
        status.contains("Unknown") && !status.contains("Absent") && status.contains("authority"),
        "{status}"
    );
}

#[test]
fn a_missing_credential_names_its_variable() {
    let folder = Folder::empty();
    folder.ok("init --provider hetzner --distribution k3s --allow 198.18.0.1/32");
    folder.fails("plan", 1, "HCLOUD_TOKEN");
}

#[test]
fn with_no_terminal_apply_refuses_instead_of_waiting() {
    let folder = Folder::starter();
    folder.fails("apply --sandbox", 1, "--yes");
    assert_eq!(folder.json("sandbox list"), json!({"resources": []}));
}

#[test]
fn a_rehearsed_life_touches_nothing_real() {
    let folder = Folder::starter();
    assert_eq!(folder.run("plan --sandbox --check").code, Some(3));
    assert!(
        folder
            .ok("apply --sandbox --yes")
            .contains("nothing real was made")
    );
    assert_eq!(
        folder.ok("plan --sandbox --check").lines().next(),
        Some("No changes.")
    );
    assert_eq!(
        folder.json("status --sandbox")["etcdMembers"],
        json!(["demo-control-01"])
    );
    assert!(
        folder
            .ok("kubeconfig --sandbox")
            .contains("client-key-data")
    );
    assert_eq!(
        folder.ok("ssh --sandbox demo-worker-01 -- hostname").trim(),
        "demo-worker-01"
    );
    let echoed = folder.ok("ssh --sandbox demo-worker-01 echo a -y -f b");
    assert_eq!(echoed.trim(), "a -y -f b");
    folder.ok("backup --sandbox saved.snapshot");
    folder.fails("backup --sandbox saved.snapshot", 1, "exists already");
    assert!(folder.ok("unlock --sandbox").contains("Nobody"));

    folder.ok("sandbox remove machine demo-worker-02");
    let repair = folder.json("apply --sandbox --yes");
    assert!(
        repair["changes"]
            .as_array()
            .unwrap()
            .iter()
            .any(|change| change["name"] == "demo-worker-02")
    );
    assert!(repair["requests"].as_u64() > Some(0));

    folder.ok("destroy --sandbox --yes");
    assert_eq!(folder.json("sandbox list"), json!({"resources": []}));
    assert!(!folder.path("cluster.lock").exists() && !folder.path("cluster.secrets.yaml").exists());
}

#[test]
fn import_writes_everything_or_nothing() {
    let folder = Folder::empty();
    let source = "cluster_name: shop\nmasters_pool: {instance_type: cx23, instance_count: 1, location: nbg1}\n";
    fs::write(
        folder.path("bad.yaml"),
        source.replace("count: 1", "count: x"),
    )
    .unwrap();
    folder.fails("import hetzner-k3s bad.yaml --dir out", 1, "bad.yaml:2:");
    assert!(!folder.path("out").exists());
    fs::write(folder.path("good.yaml"), source).unwrap();
    assert!(
        folder
            .ok("import hetzner-k3s good.yaml --dir out")
            .contains("distribution.k3s.version")
    );
    folder.fails(
        "import hetzner-k3s good.yaml --dir out --name other",
        1,
        "exists already",
    );
    assert_eq!(
        folder.json("addresses -f out/cluster.yaml")["nodes"][0]["name"],
        "shop-master-01"
    );
}

#[test]
fn references_are_generated() {
    let folder = Folder::empty();
    assert!(folder.ok("completions bash").contains("--delete-volumes"));
    assert!(folder.ok("man").contains(".TH keelwright"));
    assert_eq!(folder.json("schema")["else"]["required"][1], "name");
}

#[test]
fn check_warns_of_a_release_that_is_past_its_end_of_life() {
    let folder = Folder::starter();
    folder.edit("v1.37.1+k3s1", "v1.31.9+k3s1");
    folder.fails("check", 0, "Kubernetes 1.31 reached its end of life");
}
