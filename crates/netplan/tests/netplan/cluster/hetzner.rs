use std::collections::BTreeSet;

use keelwright_model::Cluster;
use serde_json::{Value, json};

use super::{empty, fresh, refusal, replan, text};

const BASTION: &str = ", bastion: {dedicated: {machine: {type: cx23}}}";

/// A k3s cluster with one control plane and these further pools.
fn file(network: &str, access: &str, pools: &[&str]) -> String {
    let pools: String = pools
        .iter()
        .map(|pool| format!("  - {{{pool}, machine: {{type: cx33}}}}\n"))
        .collect();
    format!(
        "version: 1
name: k
provider: {{hetzner: {{location: nbg1}}}}
distribution: {{k3s: {{version: v1.34.10+k3s1}}}}
network: {{{network}}}
access: {{allow: [203.0.113.0/24]{access}}}
pools:
  - {{name: controller, role: controlPlane, count: 1, machine: {{type: cx23}}}}
{pools}"
    )
}

fn with_pools(pools: &[&str]) -> String {
    file("", "", pools)
}

/// The expected figures are what OpenTofu computed from the okami101/k3s/hcloud module's formulas.
#[test]
fn users_of_the_terraform_module_keep_their_addresses() {
    let cases: Vec<&str> = include_str!("../../data/hetzner-layout.jsonl")
        .lines()
        .collect();
    assert_eq!(cases.len(), 20);
    for case in cases {
        let case: Value = serde_json::from_str(case).unwrap();
        let file = case["cluster"].to_string();
        let report = json!(
            fresh(&file)
                .addresses
                .report(&Cluster::from_yaml(&file).unwrap())
        );
        let by_name = |list: &str, field: &str| -> Value {
            let entries = report[list].as_array().unwrap().iter();
            entries
                .map(|entry| (entry["name"].as_str().unwrap(), entry[field][0].clone()))
                .collect()
        };
        let actual = json!({
            "nodes": by_name("nodes", "addresses"),
            "subnets": by_name("subnets", "cidrs"),
            "loadBalancers": by_name("loadBalancers", "addresses"),
            "bastion": report["bastion"]["addresses"][0],
        });
        assert_eq!(actual, case["expected"]);
    }
}

#[test]
fn removing_the_first_pool_moves_nothing() {
    let before = fresh(&with_pools(&[
        "name: a, count: 3",
        "name: b, count: 3",
        "name: c, count: 3",
    ]));
    let after = replan(
        &with_pools(&[
            "name: d, count: 1",
            "name: c, count: 3",
            "name: b, count: 3",
        ]),
        &before,
    );
    assert_eq!(
        after
            .addresses
            .as_plan()
            .moved_since(before.addresses.as_plan()),
        []
    );
    assert_eq!(text(after.addresses.subnet("d")), "10.0.4.0/24");
    assert!(after.machines["k-a-01"].retired);
}

#[test]
fn a_load_balancer_keeps_its_address_and_its_pool_fills_the_first_network_first() {
    let plan = fresh(&with_pools(&[
        "name: a, count: 60",
        "name: b, count: 60, loadBalancer: {ports: [80]}",
    ]))
    .addresses;
    assert_eq!(text(plan.load_balancer("b")), "10.0.2.100");
    assert_eq!([plan.segment("k-b-60"), plan.segment("k-a-60")], [1, 2]);
}

#[test]
fn a_cluster_outgrows_network_after_network_and_no_node_moves() {
    let sized = |count: u32| {
        file(
            "pods: 10.44.0.0/14",
            "",
            &[&format!("name: a, count: {count}")],
        )
    };
    let mut before = fresh(&sized(90));
    assert_eq!(before.addresses.routers().len(), 0);
    for count in [101, 400, 999] {
        let file = sized(count);
        let (cluster, lock) = (Cluster::from_yaml(&file).unwrap(), replan(&file, &before));
        let mut members = std::collections::BTreeMap::<usize, usize>::new();
        for node in cluster.nodes() {
            let held = before.addresses.node(&node.name);
            assert!(held.is_empty() || held == lock.addresses.node(&node.name));
            *members
                .entry(lock.addresses.segment(&node.name))
                .or_default() += 1;
        }
        assert!(
            members.values().all(|it| *it < 100),
            "a router needs a seat: {members:?}"
        );
        assert!(members.keys().eq(lock.addresses.routers().keys()));
        before = lock;
    }
}

#[test]
fn an_autoscaled_pool_has_a_subnet_to_itself() {
    let pools = [
        "name: a, autoscale: {max: 80}, loadBalancer: {ports: [80]}",
        "name: b, count: 3",
    ];
    let plan = fresh(&with_pools(&pools)).addresses;
    let [subnet] = plan.autoscaled_subnet("a") else {
        panic!()
    };
    assert!(subnet.hosts().count() >= 80);
    let planned = [
        plan.load_balancer("a"),
        plan.node("k-b-01"),
        plan.node("k-controller-01"),
    ]
    .concat();
    assert!(planned.len() == 3 && !planned.iter().any(|it| subnet.contains(it)));
}

#[test]
fn a_pool_of_260_gets_three_networks_and_a_pod_range_to_fit() {
    let plan = fresh(&with_pools(&["name: a, count: 260"])).addresses;
    assert_eq!([plan.segment("k-a-01"), plan.segment("k-a-260")], [1, 3]);
    assert_eq!(
        (text(plan.pods()), text(plan.services())),
        ("10.44.0.0/14".into(), "10.43.0.0/16".into())
    );
}

#[test]
fn an_unpinned_pool_gives_way_to_a_pin_and_equal_pins_name_both() {
    let pinned = "name: a, count: 1, subnet: 10.0.2.0/24";
    assert_eq!(
        text(
            fresh(&with_pools(&[pinned, "name: b, count: 1"]))
                .addresses
                .subnet("b")
        ),
        "10.0.1.0/24"
    );
    let problem = refusal(
        &with_pools(&[pinned, "name: b, count: 1, subnet: 10.0.2.0/24"]),
        &empty(),
    );
    assert_eq!(problem.path.to_string(), "pools[2].subnet");
    assert!(
        problem.cause.contains("a`") && problem.cause.contains("b`"),
        "{problem}"
    );
}

#[test]
fn the_bastion_gives_way_to_a_pin() {
    let plan = fresh(&file(
        "",
        BASTION,
        &["name: a, count: 1, subnet: 10.0.100.0/24"],
    ))
    .addresses;
    assert_eq!(
        (text(plan.node("k-a-01")), text(plan.bastion())),
        ("10.0.100.1".into(), "10.0.1.1".into())
    );
}

#[test]
fn a_subnet_past_the_end_of_the_network_is_refused() {
    let problem = refusal(
        &with_pools(&["name: a, count: 1, subnet: 10.1.0.0/24"]),
        &empty(),
    );
    assert_eq!(problem.path.to_string(), "pools[1].subnet");
    assert!(problem.cause.contains("outside"), "{problem}");
    assert!(
        Cluster::from_yaml(&with_pools(&["name: a, count: 1, subnet: 10.0.256.0/24"])).is_err()
    );
}

#[test]
fn a_worker_pool_named_like_the_control_plane_is_refused() {
    let problem = refusal(&with_pools(&["name: controller, count: 1"]), &empty());
    assert!(problem.cause.contains("controller"), "{problem}");
}

#[test]
fn pods_move_out_of_the_network_unless_they_were_put_there() {
    let plan = fresh(&file("cidr: 10.42.0.0/16", "", &[])).addresses;
    assert_eq!(
        (text(plan.pods()), text(plan.services())),
        ("10.44.0.0/16".into(), "10.43.0.0/16".into())
    );
    let problem = refusal(
        &file("cidr: 10.42.0.0/16, pods: 10.42.0.0/17", "", &[]),
        &empty(),
    );
    assert_eq!(
        problem.cause,
        "the pod range 10.42.0.0/17 overlaps the nodes' network 10.42.0.0/16"
    );
    assert!(
        problem.fix.starts_with("use 10.44.0.0/16, which is free"),
        "{problem}"
    );
}

#[test]
fn an_unset_network_moves_out_of_the_way_of_set_ranges() {
    let plan = fresh(&file(
        "pods: 10.0.0.0/16, reserved: [10.1.0.0/16, 10.2.1.7]",
        "",
        &["name: a, count: 1"],
    ))
    .addresses;
    assert_eq!(
        (text(plan.cidrs()), text(plan.subnet("a"))),
        ("10.2.0.0/16".into(), "10.2.2.0/24".into())
    );
}

#[test]
fn the_last_subnet_is_the_cloud_controllers_and_is_not_listed() {
    let file = file("", BASTION, &[]);
    let plan = fresh(&file).addresses;
    assert_eq!(
        text(plan.cloud_controller_subnet().as_slice()),
        "10.0.255.0/24"
    );
    let report = plan.report(&Cluster::from_yaml(&file).unwrap());
    let names: BTreeSet<&str> = report
        .subnets
        .iter()
        .map(|subnet| subnet.name.as_str())
        .collect();
    assert_eq!(names, BTreeSet::from(["bastion", "controller"]));
}

#[test]
fn a_small_network_gets_small_subnets() {
    let plan = fresh(&file(
        "cidr: 192.168.0.0/24",
        BASTION,
        &["name: a, count: 20"],
    ))
    .addresses;
    assert_eq!(text(plan.subnet("controller")), "192.168.0.0/28");
    assert_eq!(text(plan.load_balancer("controller")), "192.168.0.14");
    assert_eq!(text(plan.subnet("a")), "192.168.0.32/27");
    assert_eq!(text(plan.bastion()), "192.168.0.17");
}

#[test]
fn only_an_empty_pool_follows_a_new_pin() {
    let before = fresh(&with_pools(&["name: a, count: 0", "name: b, count: 1"]));
    let moved = replan(
        &with_pools(&[
            "name: a, count: 0, subnet: 10.0.9.0/24",
            "name: b, count: 1",
        ]),
        &before,
    );
    assert_eq!(text(moved.addresses.load_balancer("a")), "10.0.9.100");
    let problem = refusal(
        &with_pools(&[
            "name: a, count: 0",
            "name: b, count: 1, subnet: 10.0.9.0/24",
        ]),
        &before,
    );
    assert_eq!(
        problem.cause,
        "subnet `pool/b` has 10.0.2.0/24 and cannot move to 10.0.9.0/24"
    );
}

#[test]
fn a_pool_that_outgrows_its_subnet_is_told_by_how_much() {
    let pool = |count: u32| with_pools(&[&format!("name: a, count: {count}, subnet: 10.0.1.0/28")]);
    let problem = refusal(&pool(15), &fresh(&pool(2)));
    assert!(
        problem
            .cause
            .starts_with("subnet `pool/a` (10.0.1.0/28) is full: it is 2 short"),
        "{problem}"
    );
    assert!(problem.fix.contains("new pool"));
}

#[test]
fn pods_may_lie_in_what_the_nodes_network_reserves_for_them() {
    let file = |network: &str| {
        format!(
            "{{version: 1, name: k, provider: {{hetzner: {{location: nbg1}}}}, distribution: {{k3s: {{version: v1.37.1+k3s1}}}},
             access: {{allow: [203.0.113.0/24]}}, network: {{cidr: 10.0.0.0/8, pods: 10.0.0.0/16, {network}}},
             pools: [{{name: cp, role: controlPlane, count: 1, machine: {{type: cx23}}}}]}}"
        )
    };
    let plan = fresh(&file("reserved: 10.0.0.0/16")).addresses;
    assert_eq!(text(plan.pods()), "10.0.0.0/16");
    assert!(!plan.pods()[0].contains(&plan.node("k-cp-01")[0]));
    for other in [
        "",
        "reserved: 10.0.0.0/17",
        "reserved: 10.0.0.0/15",
        "reserved: 10.0.0.0/16, services: 10.0.0.0/16",
    ] {
        assert!(
            refusal(&file(other), &empty()).cause.contains("overlaps"),
            "{other}"
        );
    }
}
