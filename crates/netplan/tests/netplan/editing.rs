//! Reading a request back, and renaming, finding and widening in a plan.

use std::collections::BTreeSet;
use std::net::IpAddr;

use keelwright_netplan::{
    BlockRequest, Conflict, Contents, EditError, Entry, HostRequest, IpNet, NetworkRequest, Plan,
    Request, Rules,
};
use proptest::prelude::*;
use proptest::sample::Index;

use crate::properties::histories;
use crate::{ip, net, seeded};

fn planned() -> impl Strategy<Value = (Request, Plan)> {
    histories(usize::MAX).prop_map(|mut history| history.pop().unwrap())
}

/// Every network and block, with each of its ranges.
fn ranges(plan: &Plan) -> Vec<(Entry, IpNet)> {
    let mut ranges = Vec::new();
    for (name, network) in plan.networks() {
        ranges.extend(
            network
                .cidrs
                .iter()
                .map(|it| (Entry::Network(name.clone()), *it)),
        );
        for (block, held) in &network.blocks {
            ranges.extend(held.cidrs.iter().map(|it| (Entry::block(name, block), *it)));
        }
    }
    ranges
}

/// Every host, with each of its addresses.
fn hosts(plan: &Plan) -> Vec<(Entry, IpAddr)> {
    let mut hosts = Vec::new();
    for (name, network) in plan.networks() {
        for (host, held) in &network.hosts {
            hosts.extend(
                held.addresses
                    .iter()
                    .map(|it| (Entry::host(name, host), *it)),
            );
        }
    }
    hosts
}

fn gateways(plan: &Plan) -> Vec<Vec<IpAddr>> {
    let networks = plan.networks().values();
    networks
        .flat_map(|it| it.hosts.values().map(|host| it.gateways_of(host)))
        .collect()
}

/// Changes the name and the ranges that a request gives an entry, if it asks for it.
fn edit(request: &mut Request, entry: &Entry, change: &dyn Fn(&mut String, &mut [IpNet])) {
    let mut pending = Vec::new();
    for network in &mut request.networks {
        if *entry == Entry::Network(network.name.clone()) {
            return change(&mut network.name, &mut network.cidrs);
        }
        pending.push((&network.name, &mut network.contents));
    }
    while let Some((network, contents)) = pending.pop() {
        match contents {
            Contents::Hosts(hosts) => (hosts.iter_mut())
                .filter(|host| *entry == Entry::host(network, &host.name))
                .for_each(|host| change(&mut host.name, &mut [])),
            Contents::Blocks(blocks) => {
                for block in blocks {
                    if *entry == Entry::block(network, &block.name) {
                        change(&mut block.name, &mut block.pins);
                    }
                    pending.push((network, &mut block.contents));
                }
            }
        }
    }
}

proptest! {
    #![proptest_config(seeded(192))]

    #[test]
    fn renaming_changes_only_the_name((mut request, before) in planned(), which: Index) {
        let entries = ranges(&before).into_iter().map(|it| it.0);
        let entries = Vec::from_iter(entries.chain(hosts(&before).into_iter().map(|it| it.0)));
        let entry = which.get(&entries);
        let (renamed, name) = match entry {
            Entry::Network(name) => (Entry::Network("new".into()), name),
            Entry::Block { network, name } => (Entry::block(network, "new"), name),
            Entry::Host { network, name } => (Entry::host(network, "new"), name),
            other => panic!("{other} has no name"),
        };
        let mut plan = before.clone();
        plan.rename(entry, "new")?;
        prop_assert_eq!(plan.audit(), []);
        prop_assert_eq!(plan.clone().rename(entry, "newer"), Err(EditError::Unknown(entry.clone())));

        edit(&mut request, entry, &|name, _| *name = "new".into());
        prop_assert_eq!(&request.plan(&plan)?, &plan);
        plan.rename(&renamed, name)?;
        prop_assert_eq!(plan, before);
    }

    #[test]
    fn an_address_leads_back_to_its_holder((_, plan) in planned()) {
        for (host, address) in hosts(&plan) {
            prop_assert_eq!(plan.holder(address), Some(host));
        }
        for gateway in BTreeSet::from_iter(gateways(&plan).concat()) {
            prop_assert!(matches!(plan.holder(gateway), Some(Entry::Gateway(_))));
        }
        // No host has a range's last address, so the smallest range around it holds it.
        let ranges = ranges(&plan);
        for last in ranges.iter().map(|(_, cidr)| cidr.broadcast()) {
            let around = Vec::from_iter(ranges.iter().filter(|(_, cidr)| cidr.contains(&last)));
            let smallest = around.iter().map(|(_, cidr)| cidr.prefix_len()).max().unwrap();
            let mut reserved = plan.networks().values().flat_map(|it| &it.reserved);
            let holder = plan.holder(last).unwrap();
            if reserved.any(|span| span.contains(last)) {
                prop_assert_eq!(holder, Entry::Reserved);
            } else {
                prop_assert!(around.iter().any(|(it, cidr)| *it == holder && cidr.prefix_len() == smallest));
            }
        }
        prop_assert_eq!(plan.holder(ip("192.0.2.1")), None);
    }

    #[test]
    fn widening_moves_nothing((request, before) in planned(), bits in 1..=2_u8) {
        let mut widened = 0;
        for (entry, held) in ranges(&before) {
            let wider = IpNet::new(held.addr(), held.prefix_len() - bits)?.trunc();
            let (mut request, mut plan) = (request.clone(), before.clone());
            if plan.widen(&entry, wider).is_err() {
                prop_assert_eq!(&plan, &before);
                continue;
            }
            widened += 1;
            let mut expected = ranges(&before);
            expected.iter_mut().filter(|it| **it == (entry.clone(), held)).for_each(|it| it.1 = wider);

            // The allocator, which shares no logic with the edit, accepts it and keeps it.
            edit(&mut request, &entry, &|_, cidrs| cidrs.iter_mut().filter(|it| **it == held).for_each(|it| *it = wider));
            for plan in [request.plan(&plan)?, plan] {
                prop_assert_eq!(&ranges(&plan), &expected);
                prop_assert_eq!(hosts(&plan), hosts(&before));
                prop_assert_eq!(gateways(&plan), gateways(&before));
                prop_assert_eq!(plan.moved_since(&before), []);
            }
        }
        // Each generated network has room above it.
        prop_assert!(widened >= before.networks().len());
    }
}

/// `web` is 10.1.1.0/24 with the host `a`, and `db` is 10.1.2.0/24 with `b`.
fn office(rules: Rules) -> NetworkRequest {
    let subnet =
        |name, host, cidr| BlockRequest::subnet(name, [HostRequest::new(host)]).pin([net(cidr)]);
    let subnets = [
        subnet("web", "a", "10.1.1.0/24"),
        subnet("db", "b", "10.1.2.0/24"),
    ];
    NetworkRequest::divided("office", [net("10.1.0.0/16")], subnets).rules(rules)
}

fn plan(network: NetworkRequest) -> Plan {
    Request::new([network]).plan(&Plan::default()).unwrap()
}

#[test]
fn widening_is_refused_with_the_reason() {
    let (network, web) = (
        Entry::Network("office".into()),
        Entry::block("office", "web"),
    );
    for (rules, entry, to, reason) in [
        (Rules::PLAIN, &web, "10.1.0.0/22", "overlaps subnet `db`"),
        (Rules::PLAIN, &web, "10.1.1.0/25", "does not hold"),
        (Rules::PLAIN, &web, "10.1.1.0/23", "host bits"),
        (Rules::PLAIN, &web, "10.0.0.0/8", "is outside network"),
        (
            Rules::PLAIN,
            &Entry::host("office", "a"),
            "10.1.0.0/23",
            "nothing to change",
        ),
        (
            Rules::AZURE,
            &web,
            "10.1.0.0/23",
            "would move from 10.1.1.1",
        ),
        (
            Rules::HETZNER,
            &network,
            "10.0.0.0/15",
            "would move from 10.1.0.1",
        ),
    ] {
        let error = plan(office(rules)).widen(entry, net(to)).unwrap_err();
        assert!(error.to_string().contains(reason), "{error}");
    }
    plan(office(Rules::PLAIN))
        .widen(&web, net("10.1.0.0/23"))
        .unwrap();
}

#[test]
fn a_name_that_is_held_is_not_given_away() {
    let mut edited = plan(office(Rules::PLAIN));
    let refusal = edited.rename(&Entry::host("office", "a"), "b");
    assert_eq!(
        refusal,
        Err(EditError::NameTaken(Entry::host("office", "b")))
    );
    assert_eq!(edited, plan(office(Rules::PLAIN)));
}

#[test]
fn a_host_is_given_no_other_subnets_gateway() {
    let stated = [ip("10.1.1.1"), ip("10.1.2.1")];
    let both = plan(office(Rules::PLAIN).gateways(stated));
    assert_eq!(gateways(&both), stated.map(|it| [it]));

    let elsewhere = plan(NetworkRequest::flat(
        "home",
        [net("10.9.0.0/24")],
        [HostRequest::new("c")],
    ));
    let stranger = &elsewhere.networks()["home"].hosts["c"];
    for rules in [Rules::PLAIN, Rules::HETZNER, Rules::AZURE] {
        assert!(
            plan(office(rules)).networks()["office"]
                .gateways_of(stranger)
                .is_empty()
        );
    }
}

#[test]
fn a_written_request_is_checked_like_any_other() {
    let read = |kind| {
        let block = format!(
            r#"{{"name": "web", "kind": "{kind}", "ipv4Prefix": 24, "contents": {{"hosts": [{{"name": "a"}}]}}}}"#
        );
        let text = format!(
            r#"{{"networks": [{{"name": "office", "cidrs": ["10.1.0.0/16"], "contents": {{"blocks": [{block}]}}}}]}}"#
        );
        serde_json::from_str::<Request>(&text)
            .unwrap()
            .plan(&Plan::default())
    };
    assert_eq!(
        read("subnet").unwrap().cidrs("office", "web"),
        [net("10.1.0.0/24")]
    );
    assert_eq!(
        read("container").unwrap_err().conflicts(),
        [Conflict::Contents(Entry::block("office", "web"))]
    );
}
