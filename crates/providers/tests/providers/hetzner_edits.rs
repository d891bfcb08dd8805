//! Edits on Hetzner that could cost a server, or the way to it.

use keelwright_providers::{Goal, Image};
use serde_json::{Value, json};

use crate::hetzner::{SMALL, api, named, with_bastion, with_workers};
use crate::support::{blueprint, lock, summary};
use crate::trial::Trial;

const NODE: &str = "shop-main-01";
const DEDICATED: &str = "{dedicated: {machine: {type: cx23}}}";

async fn open_ports(trial: &Trial, firewall: &str) -> Vec<Value> {
    let rules = named(trial, "firewalls", firewall).await["rules"].take();
    let rules = rules.as_array().unwrap().iter();
    rules.map(|rule| rule["port"].clone()).collect()
}

#[tokio::test]
async fn a_server_is_not_given_up_for_a_type_that_is_sold_out() {
    let mut trial = Trial::running(&SMALL.replace("cx23", "cx33")).await;
    trial.edit(SMALL);
    let mut approved = trial.replacing(NODE).await;
    let (requests, again) = (trial.log().len(), [NODE.to_owned()].into());
    (trial.engine)
        .replace_machines(&mut approved, &again)
        .await
        .unwrap();
    assert_eq!(trial.log().len(), requests);

    trial.fault(|it| it.sold_out = vec!["cx23".into()]).await;
    let writes = trial.writes();
    let late = trial.apply(&mut approved).await.unwrap_err();
    assert!(late.contains("`cx23` can no longer be ordered"), "{late}");

    trial.reconnect(crate::trial::way_to(&trial.sandbox));
    let early = trial.replacing(NODE).await.verdict().unwrap_err();
    assert!(
        early.to_string().contains("`cx23` is not available"),
        "{early}"
    );
    assert_eq!(trial.writes(), writes);
}

#[tokio::test]
async fn a_refused_resize_leaves_the_server_running() {
    let mut trial = Trial::running(SMALL).await;
    trial.edit(&SMALL.replace("cx23", "cx33"));
    trial
        .fault(|it| it.without_capacity = vec!["cx33".into()])
        .await;
    let (result, log) = trial.logging(trial.run(Goal::APPLY)).await;
    assert!(
        result
            .unwrap_err()
            .to_string()
            .contains("resource_unavailable")
    );
    assert_eq!(named(&trial, "servers", NODE).await["status"], "running");
    assert_eq!(
        log.iter()
            .filter(|it| it.path.ends_with("/shutdown"))
            .count(),
        1
    );

    let mut approved = trial.survey(Goal::APPLY).await;
    trial.fault(|it| it.sold_out = vec!["cx33".into()]).await;
    let writes = trial.writes();
    trial.apply(&mut approved).await.unwrap_err();
    assert_eq!(trial.writes(), writes);
}

#[tokio::test]
async fn a_server_is_not_given_up_for_an_image_that_does_not_fit() {
    let mut trial = Trial::running(SMALL).await;
    let large =
        json!({"name": "large", "server_type": "cx33", "image": "debian-13", "location": "nbg1"});
    let id = api(&trial, "POST", "servers", large).await["server"]["id"].take();
    let path = format!("servers/{id}/actions/create_image");
    let image = api(&trial, "POST", &path, json!({"type": "snapshot"})).await["image"]["id"].take();
    trial.edit(&format!("{SMALL}os: {{image: '{image}'}}"));
    let refusal = trial.refusal().await;
    assert!(refusal.contains("needs a disk of 80 GB"), "{refusal}");
}

#[tokio::test]
async fn a_node_with_a_kept_volume_can_be_removed_and_added_to_another_pool() {
    let node = "nodes: [{name: db, volumes: [{name: data, size: 10GiB}]}]";
    let mut trial = Trial::running(&with_workers(node)).await;
    let volume = named(&trial, "volumes", "db-data").await["id"].take();
    trial.edit(SMALL);
    trial.reach(Goal::APPLY).await;
    let observed = trial.survey(Goal::APPLY).await.observed();
    (trial.blueprint.lock).release(|name| !observed.machines.contains_key(name));

    trial.edit(&with_workers(node).replace("name: web", "name: stores"));
    trial.reach(Goal::APPLY).await;
    assert_eq!(
        named(&trial, "servers", "db").await["volumes"],
        json!([volume])
    );
}

#[tokio::test]
async fn former_ssh_ports_are_open_wherever_the_present_one_is() {
    let cases = [
        (with_workers("count: 1"), ["shop-main", "shop-web"]),
        (
            with_bastion(SMALL, DEDICATED),
            ["shop--bastion", "shop-main"],
        ),
    ];
    for (yaml, [access_path, other]) in cases {
        let mut trial = Trial::new(&yaml).await;
        trial.blueprint.needs.former_ssh_ports = vec![2222];
        trial.reach(Goal::APPLY).await;
        assert_eq!(open_ports(&trial, access_path).await[..2], ["22", "2222"]);
        assert!(!open_ports(&trial, other).await.contains(&json!("2222")));
    }
}

#[tokio::test]
async fn a_bastion_and_its_route_outlast_the_servers_that_get_out_through_them() {
    let private = with_workers("count: 1, publicIp: false");
    let mut trial = Trial::running(&with_bastion(&private, DEDICATED)).await;
    trial.edit(&with_workers("count: 1"));
    let mut survey = trial.survey(Goal::APPLY).await;
    let all_else = |change: &keelwright_providers::ResourceChange| change.name != "shop-web-01";
    (trial.engine)
        .apply(&mut survey, all_else, &trial.guests)
        .await
        .unwrap();
    let routes = named(&trial, "networks", "shop").await["routes"].take();
    assert_eq!(routes[0]["gateway"], "10.0.100.1");
    assert_eq!(open_ports(&trial, "shop--bastion").await, ["22"]);
    assert!(summary(survey.changes()).contains(&"delete machine shop-bastion".to_owned()));

    trial.apply(&mut survey).await.unwrap();
    assert_eq!(trial.reach(Goal::APPLY).await, ["update network shop"]);
    assert_eq!(named(&trial, "networks", "shop").await["routes"], json!([]));
}

#[tokio::test]
async fn an_existing_bastion_joins_before_the_dedicated_one_goes() {
    let mut trial = Trial::running(&with_bastion(SMALL, DEDICATED)).await;
    let yaml = with_bastion(SMALL, "{existing: {name: gate}}");
    let site = blueprint(&yaml, &lock(1), &Image::Stock).cluster;
    trial.sandbox.furnish(&site).await.unwrap();
    trial.edit(&yaml);
    let mut survey = trial.survey(Goal::APPLY).await;
    (trial.engine)
        .apply(&mut survey, |it| it.is_harmless(), &trial.guests)
        .await
        .unwrap();
    let address = async |name| named(&trial, "servers", name).await["private_net"][0]["ip"].take();
    assert_eq!(address("gate").await, "10.0.100.2");
    assert_eq!(address("shop-bastion").await, "10.0.100.1");

    trial.apply(&mut survey).await.unwrap();
    assert_eq!(
        trial.reach(Goal::APPLY).await,
        ["update attachment shop-bastion"]
    );
    assert_eq!(address("gate").await, "10.0.100.1");

    trial.edit(&with_bastion(SMALL, DEDICATED));
    let refusal = trial.refusal().await;
    assert!(
        refusal.contains("apply the file without a bastion first"),
        "{refusal}"
    );
    for yaml in [SMALL, &with_bastion(SMALL, DEDICATED)] {
        trial.edit(yaml);
        trial.reach(Goal::APPLY).await;
    }
}

#[tokio::test]
async fn a_snapshot_is_made_on_the_smallest_disk_that_any_location_has() {
    let mut trial = Trial::new(SMALL).await;
    let image = Image::Disk {
        id: "talos".into(),
        url: format!("https://images.example/a.raw.xz#sha256={}", "0".repeat(64)),
    };
    trial.fault(|it| it.sold_out = vec!["cx23".into()]).await;
    trial.blueprint = blueprint(&SMALL.replace("cx23", "cx33"), &lock(1), &image);
    trial.reach(Goal::APPLY).await;
    let snapshots = api(&trial, "GET", "images?type=snapshot", Value::Null).await;
    assert_eq!(snapshots["images"][0]["disk_size"], 40);
}

#[tokio::test]
async fn a_network_grows_at_its_end_and_its_servers_restart_for_the_new_route() {
    let with = |cidr: &str| format!("{SMALL}network: {{cidr: {cidr}}}");
    let mut trial = Trial::running(&with("10.2.0.0/16")).await;
    let lock = trial.blueprint.lock.clone();
    trial.edit(&with("10.0.0.0/14"));
    assert!(trial.refusal().await.contains("only at its end"));

    trial.blueprint = blueprint(&with("10.2.0.0/15"), &lock, &Image::Stock);
    let mut survey = trial.survey(Goal::APPLY).await;
    (trial.engine)
        .apply(&mut survey, |it| it.is_harmless(), &trial.guests)
        .await
        .unwrap();
    assert_eq!(
        named(&trial, "networks", "shop").await["ip_range"],
        "10.2.0.0/15"
    );
    // A later run still knows which servers have the old route.
    assert!(
        trial
            .survey(Goal::APPLY)
            .await
            .changes()
            .iter()
            .any(|it| it.restarts)
    );
    assert_eq!(
        trial.reach(Goal::APPLY).await,
        ["update machine shop-main-01"]
    );
}
