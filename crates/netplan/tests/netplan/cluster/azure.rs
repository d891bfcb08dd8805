use keelwright_model::Cluster;

use super::{empty, fresh, refusal, replan, text};

const CONTROL: &str = "name: cp, role: controlPlane, count: 3";

fn file(provider: &str, network: &str, pools: &[&str]) -> String {
    let pools: String = pools
        .iter()
        .map(|pool| format!("  - {{{pool}, machine: {{type: Standard_B2ms}}}}\n"))
        .collect();
    format!(
        "version: 1
name: k
provider:
  azure: {{subscription: 00000000-0000-0000-0000-000000000000, location: uksouth{provider}}}
distribution: {{kubeadm: {{version: v1.34.3}}}}
network: {{{network}}}
access: {{allow: [203.0.113.0/24], bastion: {{dedicated: {{machine: {{type: Standard_B1ms}}}}}}}}
pools:
{pools}"
    )
}

fn with_pools(pools: &[&str]) -> String {
    file("", "", pools)
}

#[test]
fn each_region_has_a_block_and_each_pool_a_subnet_in_both_families() {
    let west = "name: west, role: controlPlane, count: 2, location: ukwest";
    let file = file(
        "",
        "cidr: [172.16.0.0/16, 'fd60::/48']",
        &[CONTROL, west, "name: big, count: 200"],
    );
    let plan = fresh(&file).addresses;
    assert_eq!(text(plan.region("uksouth")), "172.16.0.0/18 fd60::/56");
    assert_eq!(
        text(plan.region("ukwest")),
        "172.16.64.0/18 fd60:0:0:100::/56"
    );
    assert_eq!(text(plan.subnet("big")), "172.16.2.0/23 fd60:0:0:1::/64");
    assert_eq!(text(plan.node("k-west-01")), "172.16.64.11 fd60:0:0:100::b");
    assert_eq!(text(plan.bastion()), "172.16.0.9 fd60::9");
    assert_eq!(
        text(&plan.interfaces("k-west-01")[0].gateways),
        "172.16.64.1 fd60:0:0:100::1"
    );
    assert_eq!(text(plan.pods()), "10.244.0.0/16 fd00:10:244::/56");

    let report = plan.report(&Cluster::from_yaml(&file).unwrap());
    let frontends: Vec<_> = report
        .load_balancers
        .iter()
        .map(|own| format!("{} {}", own.name, own.addresses[0]))
        .collect();
    assert_eq!(frontends, ["cp 172.16.0.10", "west 172.16.64.10"]);
}

#[test]
fn the_frontend_and_the_bastion_outlive_the_pool_whose_subnet_they_are_in() {
    let before = fresh(&with_pools(&[CONTROL]));
    let mut after = replan(
        &with_pools(&["name: new, role: controlPlane, count: 3"]),
        &before,
    );
    after.release(|_| true);
    assert_eq!(
        after.addresses.api_frontend("uksouth"),
        before.addresses.api_frontend("uksouth")
    );
    assert_eq!(after.addresses.api_frontend_pool("uksouth"), Some("cp"));
    assert_eq!(after.addresses.bastion(), before.addresses.bastion());
}

#[test]
fn a_pool_over_several_regions_stays_put_when_they_are_reordered() {
    let before = fresh(&with_pools(&[
        CONTROL,
        "name: w, count: 2, location: [uksouth, ukwest]",
    ]));
    assert_eq!(
        text(before.addresses.subnet_in("w", "uksouth")),
        "10.0.1.0/24"
    );
    assert_eq!(
        text(before.addresses.subnet_in("w", "ukwest")),
        "10.0.64.0/24"
    );
    assert_eq!(
        replan(
            &with_pools(&[CONTROL, "name: w, count: 2, location: [ukwest, uksouth]"]),
            &before
        ),
        before
    );
}

#[test]
fn a_node_cannot_take_its_address_to_another_region() {
    let before = fresh(&with_pools(&[CONTROL, "name: w, count: 1"]));
    let problem = refusal(
        &with_pools(&[CONTROL, "name: w, count: 1, location: ukwest"]),
        &before,
    );
    assert!(
        problem
            .cause
            .starts_with("`node/k-w-01` has its addresses in subnet `pool/w`"),
        "{problem}"
    );
}

#[test]
fn regions_shrink_to_keep_neighbouring_pins_apart() {
    let pinned = format!("{CONTROL}, subnet: 10.0.1.0/24");
    let plan = fresh(&with_pools(&[
        &pinned,
        "name: w, count: 1, location: ukwest, subnet: 10.0.2.0/24",
    ]))
    .addresses;
    assert_eq!(
        (text(plan.region("uksouth")), text(plan.region("ukwest"))),
        ("10.0.0.0/23".into(), "10.0.2.0/23".into())
    );
}

#[test]
fn a_borrowed_subnet_implies_the_network_and_may_hold_reserved_addresses() {
    let borrowed = ", existingNetworks: [{name: hub, resourceGroup: net}]";
    let pool = format!("{CONTROL}, existingSubnet: nodes, subnet: 172.20.4.0/24");
    let plan = fresh(&file(
        borrowed,
        "reserved: 172.20.4.4-172.20.4.49",
        &[&pool],
    ))
    .addresses;
    assert_eq!(text(plan.cidrs()), "172.20.4.0/24");
    assert_eq!(text(plan.node("k-cp-01")), "172.20.4.50");
}

#[test]
fn azures_own_addresses_cannot_be_pinned() {
    let problem = refusal(
        &with_pools(&[CONTROL, "name: w, nodes: [{name: w1, addresses: 10.0.7.3}]"]),
        &empty(),
    );
    assert_eq!(problem.path.to_string(), "pools[1].nodes[0].addresses");
    assert!(problem.cause.contains("cannot have 10.0.7.3"), "{problem}");
}

#[test]
fn five_thousand_nodes_fit_the_default_network() {
    let pools: Vec<String> = (0..100).map(|n| format!("name: p{n}, count: 50")).collect();
    let pools: Vec<&str> = pools.iter().map(String::as_str).chain([CONTROL]).collect();
    let lock = fresh(&with_pools(&pools));
    assert_eq!(text(lock.addresses.node("k-p99-50")), "10.0.99.60");
    assert_eq!(text(lock.addresses.pods()), "10.128.0.0/10");
    assert_eq!(
        keelwright_netplan::Lock::from_json(&lock.to_json().unwrap()).unwrap(),
        lock
    );
}

#[test]
fn two_pools_that_claim_all_of_one_borrowed_subnet_are_told_to_share_it_out() {
    let borrowed = ", existingNetworks: [{name: hub, resourceGroup: net}]";
    let pools = [CONTROL, "name: w, count: 1"]
        .map(|it| format!("{it}, existingSubnet: nodes, subnet: 172.20.4.0/24"));
    let problem = refusal(&file(borrowed, "", &[&pools[0], &pools[1]]), &empty());
    assert!(problem.fix.contains("a part of it"), "{problem}");
}
