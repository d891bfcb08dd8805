//! What people read, at 80 columns.

use std::io::{BufRead, BufReader};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixDatagram;

use insta::assert_snapshot;
use regex_lite::Regex;

use super::*;

const SHOP: &str = "\
version: 1
name: shop
acknowledge: [end-of-life]
provider: {hetzner: {location: nbg1}}
distribution:
  k3s:
    version: v1.37.1+k3s1
access: {allow: [198.18.0.7/32]}
pools:
  - {name: control, role: controlPlane, count: 1, machine: {type: cx23}}
  - {name: web, count: 2, machine: {type: cx33}}
";

const K3S: &str = "  k3s:\n    version: v1.37.1+k3s1";

fn shop(more: &str) -> Folder {
    let folder = Folder::empty();
    fs::write(folder.path("cluster.yaml"), format!("{SHOP}{more}")).unwrap();
    folder
}

fn narrow(folder: &Folder, line: &str) -> Finished {
    let mut ran = Finished::of(
        folder
            .command(line)
            .env("COLUMNS", "80")
            .env("WORD", "plum"),
    );
    assert_eq!(ran.code, Some(0), "{line}: {}", ran.stderr);
    let too_long = ran.stdout.lines().find(|it| it.chars().count() > 80);
    assert_eq!(too_long, None, "{}", ran.stdout);
    let dates = Regex::new(r"\d{4}-\d\d-\d\d, in \d+ days").unwrap();
    ran.stdout = dates.replace_all(&ran.stdout, "DATE, in N days").into();
    ran
}

fn shown(folder: &Folder, line: &str) -> String {
    narrow(folder, line).stdout
}

fn codes(result: &Value) -> Vec<&str> {
    let details = result["warningDetails"].as_array().unwrap();
    let messages = Value::from_iter(details.iter().map(|it| it["message"].clone()));
    assert_eq!(result["warnings"], messages);
    details
        .iter()
        .map(|it| it["code"].as_str().unwrap())
        .collect()
}

#[test]
fn a_cluster_is_built_changed_hurt_and_destroyed() {
    let folder = shop(
        "  - {name: db, count: 1, machine: {type: cx23}, volumes: [{name: data, size: 10GiB}]}\n",
    );
    folder.edit(
        "cx33}",
        "cx33}, loadBalancer: {type: lb11, ports: [{port: 80}]}",
    );
    assert_snapshot!("apply", shown(&folder, "apply --sandbox --yes"));
    assert_snapshot!("status", shown(&folder, "status --sandbox"));
    let price = &folder.json("plan --sandbox")["price"];
    assert_eq!(price["monthlyBefore"], price["monthly"]);

    folder.edit(K3S, &format!("{K3S}\n    serverOptions: {{kube-apiserver-arg: [event-ttl=2h], etcd-s3-secret-key: pear}}"));
    folder.edit("count: 2, machine: {type: cx33}", "count: 3, machine: {type: cx43}, labels: {tier: web}, os: {sysctls: {vm.swappiness: '10'}}");
    folder.edit("name: db, count: 1", "name: db, count: 0");
    assert_snapshot!("changes", shown(&folder, "plan --sandbox --delete-volumes"));

    folder.ok("sandbox remove machine shop-web-02");
    assert_snapshot!("status_unwell", shown(&folder, "status --sandbox"));
    assert_snapshot!("destroy", shown(&folder, "destroy --sandbox --yes"));
}

#[test]
fn two_hundred_like_nodes_are_one_line() {
    let folder = shop("");
    folder.edit("count: 2,", "count: 200,");
    assert_snapshot!("many_nodes", shown(&folder, "plan --sandbox"));
    let plan = folder.json("plan --sandbox");
    assert!(
        codes(&plan).contains(&"cross-network-traffic"),
        "{}",
        plan["warnings"]
    );
    assert_eq!(plan["machines"].as_array().unwrap().len(), 201);
    folder.edit("[end-of-life]", "[end-of-life, cross-network-traffic]");
    assert!(!codes(&folder.json("plan --sandbox")).contains(&"cross-network-traffic"));
}

#[test]
fn other_providers_nodes_have_their_size_and_place() {
    for (provider, distribution) in [
        ("proxmox", "talos"),
        ("azure", "kubeadm"),
        ("existing", "k3s"),
    ] {
        let folder = Folder::empty();
        folder.ok(&format!(
            "init --provider {provider} --distribution {distribution}"
        ));
        let drawn = Regex::new("[0-9a-f]{8,}").unwrap();
        assert_snapshot!(
            provider,
            drawn.replace_all(&shown(&folder, "plan --sandbox"), "ID")
        );
    }
}

#[test]
fn a_charts_values_are_shown_and_its_secrets_are_not() {
    let folder = shop(
        "secrets: {values: {word: {env: WORD}}}\n\
         addons: {charts: [{name: app, repository: 'https://charts.example.com', version: 1.0.0, \
         values: {replicas: 1, mode: slow, motto: '${secrets.word}', admin: {password: pear}}}]}\n",
    );
    shown(&folder, "apply --sandbox --yes");
    folder.edit("secrets: {values: {word: {env: WORD}}}\n", "");
    folder.edit(
        "1, mode: slow, motto: '${secrets.word}', admin: {password: pear}",
        "2, mode: fast, admin: {password: quince}",
    );
    assert_snapshot!("values", shown(&folder, "plan --sandbox --out next.plan"));
    let saved = fs::read_to_string(folder.path("next.plan")).unwrap();
    assert!(
        ["plum", "pear", "quince"]
            .iter()
            .all(|it| !saved.contains(it))
    );
}

#[test]
fn a_warning_has_a_code_by_which_it_is_acknowledged() {
    let folder = shop("");
    folder.edit("count: 1,", "count: 2,");
    assert_snapshot!("warnings", narrow(&folder, "check").stderr);
    assert_eq!(
        folder.json("check")["problems"][0]["code"],
        "even-control-planes"
    );
    for command in ["check", "addresses", "plan --sandbox", "status --sandbox"] {
        assert_eq!(
            codes(&folder.json(command)),
            ["even-control-planes", "no-shared-endpoint"],
            "{command}"
        );
    }
    folder.edit("[end-of-life]", "[end-of-life, even-control-planes]");
    assert_eq!(
        codes(&folder.json("plan --sandbox")),
        ["no-shared-endpoint"]
    );
    assert!(!folder.run("check").stderr.contains("even number"));
    folder.edit("even-control-planes", "even-control-plane");
    folder.fails("check", 1, "did you mean `even-control-planes`?");
}

#[test]
fn images_go_only_when_asked_and_no_longer_needed() {
    let folder = shop("");
    folder.edit("count: 2,", "count: 0,");
    folder.edit(K3S, "  talos: {version: v1.12.5, kubernetes: v1.34.3}");
    let images = || {
        let listed = folder.json("sandbox list");
        listed["resources"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|it| it["kind"] == "image")
            .count()
    };
    folder.ok("apply --sandbox --yes");
    folder.ok("plan --sandbox --delete-images --check");

    folder.edit("v1.12.5", "v1.12.6");
    folder.edit(
        "cx23}}",
        "cx23}, talos: {patches: [{machine: {sysctls: {vm.swappiness: '10'}}}]}}",
    );
    assert_snapshot!("upgrade", shown(&folder, "plan --sandbox"));
    folder.edit("count: 0,", "count: 1,");
    folder.ok("apply --sandbox --yes");
    folder.fails("apply --sandbox --delete-images", 1, "--yes");
    assert_eq!(images(), 2);
    assert_snapshot!(
        "prune",
        shown(&folder, "apply --sandbox --delete-images --yes")
    );
    assert_eq!(images(), 1);

    folder.ok("destroy --sandbox --yes");
    assert_eq!(images(), 1);
    folder.ok("destroy --sandbox --yes --delete-images");
    assert_eq!(images(), 0);
}

#[test]
fn the_next_command_is_for_the_same_cluster() {
    let folder = shop("");
    fs::rename(folder.path("cluster.yaml"), folder.path("it's.yaml")).unwrap();
    let said = folder.ok("apply -f it's.yaml --sandbox --yes --until network");
    assert!(
        said.ends_with("Next: keelwright apply -f \"it's.yaml\" --sandbox\n"),
        "{said}"
    );
}

#[test]
fn help_shows_what_a_command_uses_and_the_rest_is_still_accepted() {
    let folder = shop("");
    let commands = ["", "check ", "plan ", "apply ", "status ", "schema "];
    let pages = commands.map(|it| shown(&folder, &format!("{it}--help")));
    assert_snapshot!("help", pages.join("\n----\n"));
    folder.ok("check --yes --drain-timeout 1m -v");
    assert!(
        folder
            .ok("--sandbox -f cluster.yaml -o json plan")
            .starts_with('{')
    );
    assert_eq!(
        folder.ok("-o json sandbox list"),
        folder.ok("sandbox list -o json")
    );
}

#[test]
fn an_api_that_does_not_answer_is_named_while_it_is_waited_for() {
    let folder = shop("");
    let mute = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let mut plan = folder.command("plan");
    plan.env("HCLOUD_TOKEN", "t".repeat(64)).env(
        "HCLOUD_ENDPOINT",
        format!("http://{}/v1", mute.local_addr().unwrap()),
    );
    let mut plan = plan.stderr(Stdio::piped()).spawn().unwrap();
    let lines = BufReader::new(plan.stderr.take().unwrap())
        .lines()
        .map(Result::unwrap);
    let said = lines
        .filter(|it| it.starts_with("...     reading the hetzner provider ("))
        .take(2)
        .count();
    plan.kill().unwrap();
    plan.wait().unwrap();
    assert_eq!(said, 2);
}

#[test]
fn a_message_reaches_a_log_in_one_piece() {
    let folder = shop("");
    folder.edit("count: 2", "count: two");
    // Each write arrives as a datagram of its own.
    let (log, stderr) = UnixDatagram::pair().unwrap();
    let mut check = folder.command("check");
    check.stderr(OwnedFd::from(stderr)).status().unwrap();

    let mut first = [0; 1024];
    log.set_nonblocking(true).unwrap();
    let length = log.recv(&mut first).unwrap();
    let first = str::from_utf8(&first[..length]).unwrap();
    assert!(
        first.starts_with("error") && first.contains("fix: "),
        "{first}"
    );
    assert!(!first.contains('\x1b'), "{first}");
}
