use keelwright_model::Cluster;
use serde_json::json;

use super::{empty, fresh, refusal, replan, text};

const LAN: &str = "cidr: 192.168.1.0/24, gateway: 192.168.1.1";

fn file(network: &str, api: &str, workers: &str) -> String {
    format!(
        "version: 1
name: k
provider: {{proxmox: {{endpoint: 'https://pve.example.com:8006', location: pve1}}}}
distribution: {{kubeadm: {{version: v1.34.3}}}}
network: {{{network}}}
api: {{{api}}}
pools:
  - {{name: cp, role: controlPlane, count: 1}}
  - {{name: w, {workers}}}
"
    )
}

fn lan(more: &str, workers: &str) -> String {
    file(&format!("{LAN}, {more}"), "", workers)
}

#[test]
fn nodes_go_around_the_gateway_the_name_server_the_vip_pins_and_reserved_ranges() {
    let network = format!(
        "{LAN}, nameservers: 192.168.1.2, reserved: 192.168.1.4-192.168.1.9, extra: [{{name: san, cidr: 10.20.0.0/24}}]"
    );
    let file = file(
        &network,
        "vip: auto",
        "nodes: [{name: a, networks: san}, {name: b, addresses: [10.20.0.1, 192.168.1.10]}]",
    );
    let report = fresh(&file)
        .addresses
        .report(&Cluster::from_yaml(&file).unwrap());
    let expected = json!({
        "networks": [{"name": "primary", "cidrs": ["192.168.1.0/24"]}, {"name": "san", "cidrs": ["10.20.0.0/24"]}],
        "regions": [],
        "subnets": [
            {"name": "primary", "cidrs": ["192.168.1.0/24"], "capacity": 246, "used": 4, "retired": 0, "free": 242},
            {"name": "san", "cidrs": ["10.20.0.0/24"], "capacity": 254, "used": 2, "retired": 0, "free": 252},
        ],
        "nodes": [
            {"name": "k-cp-01", "pool": "cp", "role": "controlPlane", "addresses": ["192.168.1.11"]},
            {"name": "a", "pool": "w", "role": "worker", "addresses": ["192.168.1.12", "10.20.0.2"]},
            {"name": "b", "pool": "w", "role": "worker", "addresses": ["192.168.1.10", "10.20.0.1"]},
        ],
        "loadBalancers": [],
        "vip": "192.168.1.3",
        "bastion": null,
        "pods": ["10.244.0.0/16"],
        "services": ["10.96.0.0/12"],
        "retired": [],
    });
    assert_eq!(json!(report), expected);
    let flat = report.flat();
    assert_eq!(
        [&flat["nodes.a"], &flat["nodes.a.1"], &flat["vip"]],
        ["192.168.1.12", "10.20.0.2", "192.168.1.3"]
    );
}

#[test]
fn a_vip_may_be_the_ipv6_one_of_a_dual_stack_network() {
    let network = "cidr: [192.168.1.0/24, 'fd01::/64'], gateway: 192.168.1.1";
    assert_eq!(
        text(
            fresh(&file(network, "vip: 'fd01::80'", "count: 1"))
                .addresses
                .vip()
                .as_slice()
        ),
        "fd01::80"
    );
}

#[test]
fn a_range_cannot_be_reserved_under_a_node() {
    let before = fresh(&lan("", "count: 1"));
    let problem = refusal(&lan("reserved: 192.168.1.3", "count: 1"), &before);
    assert_eq!(
        problem.cause,
        "`node/k-w-01` (192.168.1.3) overlaps a reserved range (192.168.1.3)"
    );
}

#[test]
fn unset_ranges_avoid_reserved_ones() {
    let plan = fresh(&lan("reserved: 10.0.0.0/8", "count: 1")).addresses;
    assert_eq!(
        (text(plan.services()), text(plan.pods())),
        ("172.16.0.0/12".into(), "100.64.0.0/16".into())
    );
    assert_eq!(
        (text(&plan.api_service()), text(plan.cluster_dns())),
        ("172.16.0.1".into(), "172.16.0.10".into())
    );
}

#[test]
fn a_set_pod_range_must_hold_a_block_for_every_node() {
    let file = lan("pods: 10.8.0.0/22", "count: 4");
    let problem = refusal(&file, &empty());
    assert_eq!(
        problem.cause,
        "the pod range 10.8.0.0/22 holds a /24 for 4 nodes, and there are 5"
    );
    fresh(&file.replace(
        "v1.34.3",
        "v1.34.3, controllerManagerArgs: {node-cidr-mask-size: '25'}",
    ));
}

#[test]
fn an_unset_pod_range_widens_in_place_as_nodes_are_added() {
    let wide = |count: u32| {
        file(
            "cidr: 192.168.0.0/16, gateway: 192.168.0.1",
            "",
            &format!("count: {count}"),
        )
    };
    assert_eq!(
        text(replan(&wide(300), &fresh(&wide(3))).addresses.pods()),
        "10.244.0.0/15"
    );
}

#[test]
fn ranges_in_the_lock_stay_when_their_keys_go_and_cannot_move() {
    let before = fresh(&lan("pods: 10.8.0.0/16, services: 10.9.0.0/24", "count: 1"));
    assert_eq!(replan(&lan("", "count: 1"), &before), before);
    let problem = refusal(&lan("pods: 10.7.0.0/16", "count: 1"), &before);
    assert_eq!(
        problem.cause,
        "the pod range is 10.8.0.0/16 and cannot move to 10.7.0.0/16"
    );
}

#[test]
fn the_implied_range_of_existing_machines_does_not_strand_a_retired_one() {
    let file = |workers: &str| {
        format!(
            "{{version: 1, name: k, provider: {{existing: {{}}}}, distribution: {{k3s: {{version: v1.34.10+k3s1}}}},
              pools: [{{name: cp, role: controlPlane, nodes: [{{name: a, addresses: 10.1.0.5}}]}}{workers}]}}"
        )
    };
    let before = fresh(&file(
        ", {name: w, nodes: [{name: b, addresses: 10.1.1.5}]}",
    ));
    assert_eq!(
        text(replan(&file(""), &before).addresses.cidrs()),
        "10.1.0.0/23"
    );
}
