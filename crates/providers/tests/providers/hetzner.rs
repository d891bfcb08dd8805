//! The Hetzner provider against its stand-in.

use std::time::Duration;

use keelwright_model::Attachments;
use keelwright_providers::{Connection, Goal, Image, check, connect};
use keelwright_sandbox::{Cut, Service};
use serde_json::{Value, json};

use crate::support::{blueprint, lock};
use crate::trial::{EVERYTHING, Trial};
use crate::weather::FaultProfile;

pub(crate) const SMALL: &str = "
version: 1
name: shop
provider: {hetzner: {location: nbg1}}
distribution: {k3s: {version: v1.34.10+k3s1}}
access: {allow: [203.0.113.0/24]}
pools:
  - name: main
    role: controlPlane
    count: 1
    machine: {type: cx23}
    loadBalancer: {type: lb11}
    volumes: [{name: data, size: 10GiB}]
";

pub(crate) fn with_workers(settings: &str) -> String {
    format!("{SMALL}  - {{name: web, machine: {{type: cx23}}, {settings}}}\n")
}

pub(crate) fn with_bastion(yaml: &str, bastion: &str) -> String {
    yaml.replace("/24]}", &format!("/24], bastion: {bastion}}}"))
}

pub(crate) async fn api(trial: &Trial, method: &str, path: &str, body: Value) -> Value {
    trial
        .meddle(Service::Hetzner, method, &format!("/v1/{path}"), body)
        .await
}

pub(crate) async fn named(trial: &Trial, collection: &str, name: &str) -> Value {
    api(
        trial,
        "GET",
        &format!("{collection}?name={name}"),
        Value::Null,
    )
    .await[collection][0]
        .take()
}

#[tokio::test]
async fn a_cluster_is_made_at_its_addresses_and_destroyed_but_for_its_data() {
    let yaml = with_bastion(
        &with_workers("count: 2, publicIp: false"),
        "{dedicated: {machine: {type: cx23}}}",
    );
    let trial = Trial::new(&yaml).await;
    assert!(trial.survey(Goal::APPLY).await.price().unwrap().monthly > 10.0);
    trial.reach(Goal::APPLY).await;

    assert_eq!(
        trial.roles().await,
        [
            "shop-bastion Bastion",
            "shop-main-01 ControlPlane",
            "shop-web-01 Worker",
            "shop-web-02 Worker"
        ]
    );
    let worker = named(&trial, "servers", "shop-web-02").await;
    assert_eq!(
        (
            &worker["private_net"][0]["ip"],
            &worker["public_net"]["ipv4"]
        ),
        (&json!("10.0.1.2"), &Value::Null)
    );
    let asked = trial.guests.asked.lock().unwrap().clone();
    assert!(
        asked.len() == 2 && asked.iter().all(|it| it.contains("shop-bastion")),
        "{asked:?}"
    );
    let rules = named(&trial, "firewalls", "shop-main").await["rules"].take();
    assert_eq!(
        (rules.as_array().unwrap().len(), &rules[0]["port"]),
        (1, &json!("6443"))
    );
    let observed = trial.survey(Goal::APPLY).await.observed();
    let balancer = named(&trial, "load_balancers", "shop-main").await;
    assert_eq!(balancer["public_net"]["enabled"], false);
    assert!(observed.api_addresses.is_empty());
    assert!(observed.machines["shop-main-01"].volumes["data"].starts_with("/dev/disk/by-id/"));

    trial.reach(Goal::DESTROY).await;
    assert_eq!(trial.resources().await, ["volume shop-main-01-data"]);
}

#[tokio::test]
async fn whatever_is_removed_or_changed_behind_our_back_is_repaired() {
    let trial = Trial::new(SMALL).await;
    trial.reach(Goal::APPLY).await;
    let whole = trial.resources().await;
    for (kind, name) in whole.iter().filter_map(|resource| resource.split_once(' ')) {
        trial.sandbox.remove(kind, name).await.unwrap();
        assert!(
            trial
                .reach(Goal::APPLY)
                .await
                .contains(&format!("create {kind} {name}"))
        );
        assert_eq!(trial.resources().await, whole);
    }

    let firewall = named(&trial, "firewalls", "shop-main").await["id"].take();
    let open =
        json!({"direction": "in", "protocol": "tcp", "port": "23", "source_ips": ["0.0.0.0/0"]});
    api(
        &trial,
        "POST",
        &format!("firewalls/{firewall}/actions/set_rules"),
        json!({"rules": [open]}),
    )
    .await;
    let reason = trial.survey(Goal::APPLY).await.changes()[0].reasons[0].to_string();
    assert!(
        reason.starts_with("rules: [{direction: in, protocol: tcp, port: 23,"),
        "{reason}"
    );
    assert_eq!(
        trial.reach(Goal::APPLY).await,
        ["update firewall shop-main"]
    );
}

#[tokio::test]
async fn edits_change_only_what_they_name() {
    let mut trial = Trial::new(&with_workers("count: 1, loadBalancer: {ports: [80]}")).await;
    trial.reach(Goal::APPLY).await;

    let checked = "count: 1, loadBalancer: {type: lb21, ports: [{port: 80, proxyProtocol: true, healthCheck: {path: /up}}, 443]}";
    trial.edit(&with_workers(checked));
    assert_eq!(
        trial.reach(Goal::APPLY).await,
        ["update loadBalancer shop-web"]
    );

    trial.edit(SMALL);
    let gone = [
        "firewall shop-web",
        "loadBalancer shop-web",
        "machine shop-web-01",
        "placementGroup shop-web-1",
        "subnet 10.0.1.0/24",
    ];
    assert_eq!(
        trial.reach(Goal::APPLY).await,
        gone.map(|it| format!("delete {it}"))
    );

    let grown = SMALL.replace("cx23", "cx33").replace("10GiB", "20GiB");
    trial.edit(&grown);
    assert!(
        trial
            .survey(Goal::APPLY)
            .await
            .changes()
            .iter()
            .any(|change| change.restarts)
    );
    assert_eq!(
        trial.reach(Goal::APPLY).await,
        [
            "update machine shop-main-01",
            "update volume shop-main-01-data"
        ]
    );

    trial.edit(SMALL);
    assert!(trial.refusal().await.contains("a volume cannot shrink"));
    trial.edit(&grown.replace("cx33", "cx23"));
    assert_eq!(
        trial.reach(Goal::APPLY).await,
        ["replace machine shop-main-01"]
    );
}

#[tokio::test]
async fn an_existing_bastion_is_attached_and_left_as_it_was_found() {
    let trial = Trial::new(&with_bastion(SMALL, "{existing: {name: gate}}")).await;
    trial.reach(Goal::APPLY).await;
    assert_eq!(
        named(&trial, "servers", "gate").await["private_net"][0]["ip"],
        "10.0.100.1"
    );
    assert!(
        trial
            .survey(Goal::APPLY)
            .await
            .observed()
            .existing_bastion
            .is_some()
    );
    trial.reach(EVERYTHING).await;
    assert_eq!(
        named(&trial, "servers", "gate").await["private_net"],
        json!([])
    );
}

#[tokio::test]
async fn only_destroy_touches_what_the_clusters_controllers_made() {
    let trial = Trial::new(SMALL).await;
    trial.reach(Goal::APPLY).await;
    let network = named(&trial, "networks", "shop").await["id"].take();
    let service = |name| json!({"name": name, "load_balancer_type": "lb11", "location": "nbg1", "labels": {"hcloud-ccm/service-uid": "1"}});
    let mut ours = service("ingress");
    ours["network"] = network;
    api(&trial, "POST", "load_balancers", ours).await;
    api(&trial, "POST", "load_balancers", service("neighbour")).await;
    let labels = json!({"keelwright-csi": trial.blueprint.owner().id});
    api(
        &trial,
        "POST",
        "volumes",
        json!({"name": "pvc-1", "size": 10, "location": "nbg1", "labels": labels}),
    )
    .await;

    assert_eq!(
        trial
            .survey(Goal::APPLY.deleting_volumes(true))
            .await
            .changes(),
        []
    );
    trial.reach(Goal::DESTROY).await;
    assert_eq!(
        trial.resources().await,
        [
            "loadBalancer neighbour",
            "volume pvc-1",
            "volume shop-main-01-data"
        ]
    );
    trial.reach(EVERYTHING).await;
    assert_eq!(trial.resources().await, ["loadBalancer neighbour"]);
}

#[tokio::test]
async fn a_disk_image_becomes_a_snapshot_once() {
    let mut trial = Trial::new(SMALL).await;
    let image = Image::Disk {
        id: "talos-1".into(),
        url: format!(
            "https://images.example/a b.raw.xz#sha256={}",
            "0".repeat(64)
        ),
    };
    for id in [1, 2] {
        trial.blueprint = blueprint(SMALL, &lock(id), &image);
        assert_eq!(
            trial
                .reach(Goal::APPLY)
                .await
                .contains(&"create image talos-1".to_owned()),
            id == 1
        );
        trial.reach(EVERYTHING).await;
        assert_eq!(trial.resources().await, [""; 0]);
    }
    let asked = trial.guests.asked.lock().unwrap();
    assert!(
        asked.len() == 1 && asked[0].contains(" 'https://images.example/a b.raw.xz' "),
        "{asked:?}"
    );
}

#[tokio::test]
async fn an_interrupted_snapshot_leaves_no_builder_behind() {
    let mut trial = Trial::timed(SMALL, 1000.0, Duration::from_secs(10)).await;
    for write in 1..=14 {
        let id = format!("talos-{write}");
        let image = Image::Disk {
            id: id.clone(),
            url: format!("https://images.example/a.raw.xz#sha256={}", "0".repeat(64)),
        };
        trial.blueprint = blueprint(SMALL, &lock(1), &image);
        assert!(trial.is_cut(Goal::APPLY, Cut::After(write)).await);
        let servers = api(&trial, "GET", "servers", Value::Null).await;
        let snapshots = api(&trial, "GET", "images?type=snapshot", Value::Null).await;
        let counts = [&servers["servers"], &snapshots["images"]]
            .map(|list| list.as_array().unwrap().len() as u64);
        assert_eq!(counts, [1, write], "cut at write {write}");
        trial.reach(EVERYTHING).await;
    }
}

#[tokio::test]
async fn what_cannot_be_ordered_is_refused_with_alternatives() {
    let mut trial = Trial::new(SMALL).await;
    let cases = [
        (SMALL.replace("cx23", "cpx11"), "`cpx11` is not available"),
        (SMALL.replace("cx23", "cx99"), "use one that nbg1 has: "),
        (SMALL.replace("nbg1", "nbg9"), "no location `nbg9`"),
        (SMALL.replace("lb11", "lb99"), "use one of lb11"),
        (format!("{SMALL}os: {{image: plan9}}"), "no image `plan9`"),
        (
            with_workers("count: 1, location: ash"),
            "network zone us-east",
        ),
        (
            with_workers("count: 30, loadBalancer: {ports: [80]}"),
            "takes 25 targets",
        ),
        (
            with_bastion(SMALL, "{existing: {name: gate}}"),
            "no server called `gate`",
        ),
    ];
    for (yaml, expected) in cases {
        trial.blueprint = blueprint(&yaml, &lock(1), &Image::Stock);
        let refusal = trial.refusal().await;
        assert!(refusal.contains(expected), "{refusal}");
    }
}

#[test]
fn an_ipv6_range_is_refused_offline() {
    let lock = blueprint(SMALL, &lock(1), &Image::Stock).lock;
    let yaml = format!("{SMALL}\nnetwork: {{cidr: [10.0.0.0/16, 'fd00::/64']}}");
    let problems = check(&keelwright_model::Cluster::from_yaml(&yaml).unwrap(), &lock);
    assert!(problems[0].cause.ends_with("IPv4 only"), "{problems:?}");
}

#[test]
fn documented_limits_are_checked_offline() {
    let yaml = with_workers("count: 1000, volumes: [{name: tiny, size: 1GiB}]");
    let blueprint = blueprint(&yaml, &lock(1), &Image::Stock);
    let causes: Vec<_> = check(&blueprint.cluster, &blueprint.lock)
        .into_iter()
        .map(|it| it.cause)
        .collect();
    assert!(
        matches!(&causes[..], [a, b] if a.ends_with("at most 1000 servers") && b.contains("no volume of")),
        "{causes:?}"
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn ninety_slow_servers_stay_within_the_request_budget() {
    let trial = Trial::timed(&with_workers("count: 89"), 100.0, Duration::from_secs(90)).await;
    trial.run(Goal::APPLY).await.unwrap();
    let applying = trial.engine.provider().requests();
    assert_eq!(trial.survey(Goal::APPLY).await.changes(), []);
    let planning = trial.engine.provider().requests() - applying;
    println!("{applying} requests to apply, {planning} to plan again");
    assert!(applying <= 600 && planning <= 20);
}

#[tokio::test]
async fn a_crash_before_any_write_is_survived() {
    Trial::new(SMALL)
        .await
        .survives_every_crash(Cut::Before)
        .await;
}

#[tokio::test]
async fn a_crash_after_any_write_is_survived() {
    Trial::timed(SMALL, 1000.0, Duration::from_secs(10))
        .await
        .survives_every_crash(Cut::After)
        .await;
}

const CLIMATE: FaultProfile = FaultProfile {
    small: SMALL,
    workers: "  - {name: web, count: 2, machine: {type: cx23}}\n",
    machine: "shop-main-01",
    creation: ("POST", "/servers"),
    list: "/v1/networks",
    refusals: &[
        (401, "unauthorized", 1, "HCLOUD_TOKEN"),
        (403, "token_readonly", 1, "read and write"),
        (422, "invalid_input", 1, "put right"),
    ],
    outage: "unavailable",
    late_failure: ("start_server", "action_failed"),
    quota: (2, "resource_limit_exceeded", "raise the project's limit"),
    poll: ("/v1/actions", "the action resize_volume"),
};

weather_tests!(CLIMATE);

#[tokio::test]
async fn an_idle_plan_costs_the_same_for_more_nodes() {
    let mut trial = Trial::new(SMALL).await;
    let pool = |count| {
        with_workers(&format!(
            "count: {count}, volumes: [{{name: d, size: 10GiB}}]"
        ))
    };
    let few = trial.cost_of_idle_plan(&pool(1)).await;
    assert_eq!(trial.cost_of_idle_plan(&pool(6)).await, few);
    assert!(few <= 20, "{few}");
}

#[tokio::test]
async fn the_token_goes_only_to_hetzner() {
    let (mut trial, origin) = (Trial::new(SMALL).await, "api.hetzner.cloud");
    trial.speaks_only_to(origin, "HCLOUD_TOKEN", &[]).await;
    trial.follows_no_redirect_from(origin).await;
}

#[test]
fn the_token_crosses_no_network_in_the_clear() {
    let cluster = blueprint(SMALL, &lock(1), &Image::Stock).cluster;
    let is_accepted = |endpoint: &str| {
        let variables = [("HCLOUD_TOKEN", "t"), ("HCLOUD_ENDPOINT", endpoint)];
        let connection =
            Connection::new(variables.map(|(name, value)| (name.into(), value.into())));
        connect(&cluster, &Attachments::new(), &connection).is_ok()
    };
    let safe = [
        "https://gateway.example/v1",
        "http://127.0.0.1:8/v1",
        "http://[::1]/v1",
    ];
    assert_eq!(safe.map(is_accepted), [true; 3]);
    let open = [
        "http://gateway.example/v1",
        "http://localhost@gateway.example",
        "gateway.example",
    ];
    assert_eq!(open.map(is_accepted), [false; 3]);
}

#[tokio::test]
async fn one_operator_is_admitted_at_a_time() {
    Trial::new(SMALL)
        .await
        .admits_one_operator_at_a_time()
        .await;
}

#[tokio::test]
async fn a_namesake_is_left_alone() {
    Trial::new(SMALL).await.leaves_a_namesake_alone(SMALL).await;
}

#[tokio::test]
async fn unmarked_things_of_our_names_are_neither_used_nor_deleted() {
    let server = json!({"name": "shop-main-01", "server_type": "cx23", "image": "ubuntu-24.04", "location": "nbg1"});
    let volume = json!({"name": "shop-main-01-data", "size": 10, "location": "nbg1"});
    let network = json!({"name": "shop", "ip_range": "10.0.0.0/16"});
    let trial = Trial::new(SMALL).await;
    let planted = [
        ("servers", server),
        ("volumes", volume),
        ("networks", network),
    ];
    for (collection, body) in &planted {
        api(&trial, "POST", collection, body.clone()).await;
    }
    let refusal = trial.refusal().await;
    for held in [
        "machine shop-main-01",
        "volume shop-main-01-data",
        "network shop",
    ] {
        assert!(refusal.contains(held), "{refusal}");
    }
    trial.reach(EVERYTHING).await;
    assert_eq!(trial.writes(), 0);
}
