//! On tiny spaces, "full" is said only when trying every arrangement finds no room either.

use std::net::{IpAddr, Ipv4Addr};

use keelwright_netplan::{
    BlockRequest, Conflict, HostRequest, IpNet, NetworkRequest, Plan, Request, Rules,
};
use proptest::collection::{btree_set, vec};
use proptest::prelude::*;

use crate::{net, seeded};

fn at(offset: u8) -> IpAddr {
    Ipv4Addr::new(10, 0, 0, offset).into()
}

/// Whether blocks of these sizes fit, each aligned, among 64 addresses of which `taken` are set.
fn fits(taken: u64, sizes: &[u8]) -> bool {
    let Some((&size, rest)) = sizes.split_first() else {
        return true;
    };
    let mut places = (0..64)
        .step_by(size.into())
        .map(|start| (u64::MAX >> (64 - size)) << start);
    places.any(|place| place & taken == 0 && fits(taken | place, rest))
}

fn subnet(name: String, prefix: u8) -> BlockRequest {
    BlockRequest::subnet(name, []).ipv4_prefix(prefix)
}

proptest! {
    #![proptest_config(seeded(512))]

    #[test]
    fn a_network_is_full_only_when_no_arrangement_fits(
        old in btree_set(0..16_u8, 0..5),
        reserved in btree_set(0..64_u8, 0..2),
        new in vec((28..=30_u8, prop::option::weighted(0.2, 0..8_u128)), 1..6),
    ) {
        let request = |blocks: Vec<BlockRequest>| {
            let reserved = reserved.iter().filter(|offset| !old.contains(&(*offset / 4)));
            let network = NetworkRequest::divided("tiny", [net("10.0.0.0/26")], blocks);
            Request::new([network.reserve(reserved.map(|offset| at(*offset).into()))])
        };
        let pinned = old.iter().map(|slot| subnet(format!("old{slot}"), 30).pin(IpNet::new(at(slot * 4), 30)));
        let previous = request(pinned.collect()).plan(&Plan::default()).unwrap();

        let blocks = new.iter().enumerate().map(|(n, (prefix, preferred))| {
            preferred.iter().fold(subnet(format!("new{n}"), *prefix), |block, index| block.prefer(*index))
        });
        let outcome = request(blocks.collect()).plan(&previous);

        let taken = old.iter().map(|slot| 0xf << (slot * 4)).chain(reserved.iter().map(|offset| 1 << offset));
        let sizes: Vec<u8> = new.iter().map(|(prefix, _)| 1 << (32 - prefix)).collect();
        prop_assert_eq!(outcome.is_ok(), fits(taken.fold(0, |all, one: u64| all | one), &sizes));
        if let Err(refusal) = outcome {
            let says_full = matches!(refusal.conflicts(), [Conflict::NetworkFull { .. }]);
            prop_assert!(says_full, "{refusal}");
        }
    }

    #[test]
    fn a_subnet_is_full_by_exactly_the_hosts_that_cannot_fit(
        (rules, usable) in prop::sample::select(vec![(Rules::PLAIN, 1..15_u8), (Rules::HETZNER, 2..15), (Rules::AZURE, 4..15)]),
        retired in btree_set(4..15_u8, 0..5),
        reserved in btree_set(0..16_u8, 0..5),
        first_host in 0..20_u128,
        new in vec(prop::option::weighted(0.3, 0..20_u128), 0..14),
    ) {
        let request = |hosts: Vec<HostRequest>| {
            let subnet = BlockRequest::shared_subnet("tiny", hosts).pin([net("10.0.0.0/28")]).hosts_from(first_host);
            let network = NetworkRequest::divided("net", [net("10.0.0.0/24")], [subnet]).rules(rules);
            Request::new([network.reserve(reserved.difference(&retired).map(|offset| at(*offset).into()))])
        };
        let old = retired.iter().map(|offset| HostRequest::new(format!("old{offset}")).pin([at(*offset)]));
        let previous = request(old.collect()).plan(&Plan::default()).unwrap();

        let hosts = new.iter().enumerate().map(|(n, preferred)| {
            preferred.iter().fold(HostRequest::new(format!("new{n}")), |host, offset| host.prefer(*offset))
        });
        let missing = match request(hosts.collect()).plan(&previous).as_ref().map_err(|refusal| refusal.conflicts()) {
            Ok(_) => 0,
            Err([Conflict::SubnetFull { missing, .. }]) => *missing,
            Err(other) => panic!("{other:?}"),
        };

        let free = usable.filter(|offset| !retired.contains(offset) && !reserved.contains(offset)).count();
        prop_assert_eq!(missing, new.len().saturating_sub(free));
        prop_assert_eq!(previous.networks()["net"].usage()[&Some("tiny")].free, free as u64);
    }
}
