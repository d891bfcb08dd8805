//! The allocator, with no cluster in sight.

use keelwright_netplan::{
    BlockRequest, Conflict, HostRequest, NetworkRequest, Plan, Request, Rules,
};

use crate::{ip, net};

fn hosts(names: &[&str]) -> Vec<HostRequest> {
    names.iter().copied().map(HostRequest::new).collect()
}

fn divided(cidr: &str, blocks: impl IntoIterator<Item = BlockRequest>) -> Request {
    Request::new([NetworkRequest::divided("net", [net(cidr)], blocks)])
}

fn flat(cidr: &str, hosts: Vec<HostRequest>) -> Request {
    Request::new([NetworkRequest::flat("net", [net(cidr)], hosts)])
}

fn fresh(request: &Request) -> Plan {
    request.plan(&Plan::default()).unwrap()
}

fn refusal(request: &Request, previous: &Plan) -> String {
    request.plan(previous).unwrap_err().to_string()
}

#[test]
fn azure_loses_five_addresses_and_gives_each_subnet_a_64() {
    let subnets = [
        BlockRequest::subnet("a", hosts(&["a1", "a2", "a3"])),
        BlockRequest::subnet("b", hosts(&["b1", "b2", "b3", "b4"])),
    ];
    let network = NetworkRequest::divided("net", [net("fd00::/48"), net("10.0.0.0/16")], subnets);
    let plan = fresh(&Request::new([network.rules(Rules::AZURE)]));
    assert_eq!(
        plan.cidrs("net", "a"),
        [net("10.0.0.0/29"), net("fd00::/64")]
    );
    assert_eq!(
        plan.cidrs("net", "b"),
        [net("10.0.0.16/28"), net("fd00:0:0:1::/64")]
    );
    assert_eq!(plan.addresses("net", "a3"), [ip("10.0.0.6"), ip("fd00::6")]);
}

#[test]
fn hetzner_keeps_only_the_first_host_of_the_network() {
    let subnets = ["a", "b"].map(|name| BlockRequest::subnet(name, hosts(&[name])).ipv4_prefix(24));
    let network =
        NetworkRequest::divided("net", [net("10.0.0.0/16")], subnets).rules(Rules::HETZNER);
    let plan = fresh(&Request::new([network]));
    assert_eq!(plan.addresses("net", "a"), [ip("10.0.0.2")]);
    assert_eq!(plan.addresses("net", "b"), [ip("10.0.1.1")]);
}

#[test]
fn the_size_of_the_space_costs_nothing() {
    let last =
        BlockRequest::subnet("last", [HostRequest::new("top").prefer(u128::MAX)]).prefer(u128::MAX);
    let blocks = [BlockRequest::subnet("first", hosts(&["h"])), last];
    let network =
        NetworkRequest::divided("net", [net("::/0")], blocks).reserve([net("::/1").into()]);
    let plan = fresh(&Request::new([network]));
    assert_eq!(plan.addresses("net", "h"), [ip("8000::1")]);
    assert_eq!(
        plan.addresses("net", "top"),
        [ip("ffff:ffff:ffff:ffff:ffff:ffff:ffff:fffe")]
    );
}

#[test]
fn a_block_is_placed_around_the_pins_inside_it() {
    let subnet = BlockRequest::subnet("db", [HostRequest::new("db1").pin([ip("10.0.77.9")])])
        .ipv4_prefix(24);
    let plan = fresh(&divided(
        "10.0.0.0/16",
        [BlockRequest::container("site", [subnet]).ipv4_prefix(20)],
    ));
    assert_eq!(plan.cidrs("net", "site"), [net("10.0.64.0/20")]);
    assert_eq!(plan.cidrs("net", "db"), [net("10.0.77.0/24")]);
}

#[test]
fn elastic_blocks_shrink_before_a_network_is_full() {
    let blocks = ["a", "b", "c"].map(|name| {
        BlockRequest::subnet(name, hosts(&[name]))
            .ipv4_prefix(24)
            .elastic()
    });
    assert_eq!(
        fresh(&divided("10.0.0.0/23", blocks)).cidrs("net", "c"),
        [net("10.0.1.0/25")]
    );
}

#[test]
fn a_retired_address_waits_for_its_owner_until_it_is_released() {
    let first = fresh(&flat("10.0.0.0/24", hosts(&["a", "b"])));
    let mut second = flat("10.0.0.0/24", hosts(&["c", "b"]))
        .plan(&first)
        .unwrap();
    assert_eq!(second.addresses("net", "c"), [ip("10.0.0.3")]);

    let back = flat("10.0.0.0/24", hosts(&["d", "a"]))
        .plan(&second)
        .unwrap();
    assert_eq!(back.addresses("net", "a"), [ip("10.0.0.1")]);

    let usurper = flat(
        "10.0.0.0/24",
        vec![HostRequest::new("d").pin([ip("10.0.0.1")])],
    );
    assert!(refusal(&usurper, &second).contains("`d` (10.0.0.1) overlaps the retired `a`"));
    second.release(|_| true);
    assert!(usurper.plan(&second).is_ok());
}

#[test]
fn a_second_family_is_added_under_the_same_host_numbers() {
    let first = fresh(&flat(
        "10.0.0.0/24",
        vec![HostRequest::new("a").pin([ip("10.0.0.9")])],
    ));
    let dual = NetworkRequest::flat("net", [net("10.0.0.0/24"), net("fd00::/64")], hosts(&["a"]));
    assert_eq!(
        Request::new([dual])
            .plan(&first)
            .unwrap()
            .addresses("net", "a"),
        [ip("10.0.0.9"), ip("fd00::9")]
    );
}

#[test]
fn a_pin_cannot_move_a_host_or_an_occupied_subnet() {
    let subnet = |host: HostRequest| BlockRequest::subnet("s", [host]).ipv4_prefix(24);
    let first = fresh(&divided("10.0.0.0/16", [subnet(HostRequest::new("a"))]));
    let host = divided(
        "10.0.0.0/16",
        [subnet(HostRequest::new("a").pin([ip("10.0.0.9")]))],
    );
    assert!(refusal(&host, &first).starts_with("`a` has 10.0.0.1 and cannot move to 10.0.0.9"));
    let block = divided(
        "10.0.0.0/16",
        [subnet(HostRequest::new("a")).pin([net("10.0.7.0/24")])],
    );
    assert!(
        refusal(&block, &first)
            .starts_with("subnet `s` has 10.0.0.0/24 and cannot move to 10.0.7.0/24")
    );
}

#[test]
fn a_network_may_widen_but_not_leave_its_hosts_behind() {
    let first = fresh(&flat("10.0.1.0/24", hosts(&["a"])));
    assert_eq!(
        flat("10.0.0.0/16", hosts(&["a"]))
            .plan(&first)
            .unwrap()
            .moved_since(&first),
        []
    );
    assert!(
        refusal(&flat("10.0.2.0/24", hosts(&["a"])), &first).contains("`a` (10.0.1.1) is outside")
    );
}

#[test]
fn full_says_what_by_how_much_and_what_to_do() {
    assert_eq!(
        refusal(
            &flat("10.0.0.0/30", hosts(&["a", "b", "c"])),
            &Plan::default()
        ),
        "network `net` (10.0.0.0/30) is full: it is 1 short of the 3 addresses needed, of which 0 are retired; \
         put the rest in another subnet, or start from a larger one"
    );
    let blocks = ["a", "b", "c"].map(|name| BlockRequest::subnet(name, []).ipv4_prefix(24));
    assert_eq!(
        refusal(&divided("10.0.0.0/23", blocks), &Plan::default()),
        "network `net` (10.0.0.0/23) is full: it has no free /24 for subnet `c`, and is 256 addresses short in all; \
         widen it, ask for smaller subnets, or release retired ones"
    );
}

#[test]
fn host_bits_are_refused_with_the_range_suggested() {
    let message = refusal(&flat("10.0.0.5/16", vec![]), &Plan::default());
    assert_eq!(
        message,
        "network `net` is 10.0.0.5/16, which has host bits set; write 10.0.0.0/16"
    );
}

#[test]
fn malformed_requests_are_refused() {
    let conflict =
        |request: Request| request.plan(&Plan::default()).unwrap_err().conflicts()[0].clone();
    let subnet = || BlockRequest::subnet("s", []);
    let deep = (0..40).fold(subnet(), |inner, n| {
        BlockRequest::container(format!("c{n}"), [inner])
    });
    let twins = ["a", "b"].map(|name| NetworkRequest::flat(name, [net("10.0.0.0/24")], []));
    assert!(matches!(
        conflict(flat("10.0.0.0/24", hosts(&["a", "a"]))),
        Conflict::Duplicate(_)
    ));
    assert!(matches!(
        conflict(Request::new([NetworkRequest::flat("net", [], [])])),
        Conflict::Families(_)
    ));
    assert!(matches!(
        conflict(divided("10.0.0.0/8", [subnet().ipv4_prefix(33)])),
        Conflict::Size(_, 33)
    ));
    assert!(matches!(
        conflict(divided("10.0.0.0/8", [subnet().pin([net("fd00::/64")])])),
        Conflict::Outside { .. }
    ));
    assert!(matches!(
        conflict(divided("10.0.0.0/8", [deep])),
        Conflict::TooDeep(_)
    ));
    assert!(matches!(
        conflict(Request::new(twins)),
        Conflict::Taken { .. }
    ));
}
