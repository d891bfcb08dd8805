//! Plans that are saved, reviewed and carried out later.

use super::*;

fn actions(plan: &Value, name: &str) -> Vec<String> {
    let steps = plan["steps"].as_array().unwrap().iter();
    let own = steps.filter(|step| step["name"] == name);
    own.map(|step| step["action"].as_str().unwrap().to_owned())
        .collect()
}

#[test]
fn a_saved_plan_runs_without_asking_and_only_while_it_holds() {
    let folder = Folder::small("hetzner", "k3s");
    let apply = "apply --sandbox --plan next.plan";
    folder.ok("plan --sandbox --out next.plan");
    folder.ok(apply);
    folder.ok("plan --sandbox --check");
    folder.fails(apply, 1, "code: stale-plan");

    folder.edit("name: worker\n    count: 1", "name: worker\n    count: 0");
    let plan = folder.json("plan --sandbox --out next.plan");
    assert_eq!(
        actions(&plan, "demo-worker-01"),
        ["drain", "stop", "deleteNode", "delete"]
    );
    let saved = fs::read_to_string(folder.path("next.plan")).unwrap();
    let secrets =
        fs::read_to_string(folder.path(".keelwright/cluster/rehearsal/cluster.secrets.yaml"))
            .unwrap();
    let mut long = secrets
        .split_whitespace()
        .filter(|word| word.len() > 30)
        .peekable();
    assert!(long.peek().is_some() && long.all(|word| !saved.contains(word)));

    folder.edit("count: 0", "count: 2");
    folder.fails(apply, 1, "the cluster file");
    folder.edit("count: 2", "count: 0");
    folder.ok("sandbox remove machine demo-worker-01");
    folder.fails(apply, 1, "the cluster has changed");

    folder.ok("plan --sandbox --out next.plan");
    folder.edit("count: 0", "count: 0 # A comment means nothing.");
    folder.ok(apply);
    folder.ok("plan --sandbox --check");
}

#[test]
fn a_plan_is_neither_read_from_nor_written_over_another_file() {
    let folder = Folder::starter();
    let file = fs::read(folder.path("cluster.yaml")).unwrap();
    folder.fails("plan --sandbox --out cluster.yaml", 1, "code: not-a-plan");
    folder.fails("apply --sandbox --plan cluster.yaml", 1, "code: not-a-plan");
    assert_eq!(fs::read(folder.path("cluster.yaml")).unwrap(), file);
    folder.fails("apply --plan a --delete-volumes", 2, "cannot be used with");
}

#[test]
fn markdown_is_a_diff_and_the_steps() {
    let folder = Folder::starter();
    let page = folder.ok("plan --sandbox -o markdown");
    let parts = [
        "### Plan for demo\n\n```diff\n",
        "\n+ create  demo-control-01",
        "<details>",
        "\nfound node demo-control-01\n",
    ];
    assert!(parts.iter().all(|part| page.contains(part)), "{page}");
    folder.fails("apply --sandbox -o markdown", 2, "only for `plan`");
}
