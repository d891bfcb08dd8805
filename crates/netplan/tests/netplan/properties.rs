//! What holds for every request and every sequence of edits.

use std::collections::BTreeSet;

use keelwright_netplan::strategies::{RequestEdit, request, request_edits};
use keelwright_netplan::{BlockKind, Entry, Plan, Request};
use proptest::prelude::*;

use crate::seeded;

/// Each accepted request with its plan. A refused edit is undone, as a person would undo it.
fn history(
    mut request: Request,
    edits: &[RequestEdit],
    release_every: usize,
) -> Vec<(Request, Plan)> {
    let mut previous = request.plan(&Plan::default()).unwrap();
    let mut history = vec![(request.clone(), previous.clone())];
    for (step, edit) in (1..).zip(edits) {
        let mut edited = request.clone();
        edit.apply(&mut edited);
        if let Ok(plan) = edited.plan(&previous) {
            (request, previous) = (edited, plan);
            history.push((request.clone(), previous.clone()));
        }
        if step % release_every == 0 {
            previous.release(|_| true);
            history.push((request.clone(), previous.clone()));
        }
    }
    history
}

pub(crate) fn histories(release_every: usize) -> impl Strategy<Value = Vec<(Request, Plan)>> {
    (request(), request_edits(12))
        .prop_map(move |(request, edits)| history(request, &edits, release_every))
}

/// Only a block with nothing in it may follow a new pin.
fn held_something(plan: &Plan, entry: &Entry) -> bool {
    let Entry::Block { network, name } = entry else {
        return true;
    };
    let network = &plan.networks()[network];
    let parents = network.hosts.values().map(|host| &host.within);
    parents
        .chain(network.blocks.values().map(|block| &block.within))
        .flatten()
        .any(|parent| parent == name)
}

proptest! {
    #![proptest_config(seeded(192))]

    #[test]
    fn the_auditor_finds_nothing(history in histories(5)) {
        for (_, plan) in history {
            prop_assert_eq!(plan.audit(), []);
        }
    }

    #[test]
    fn no_address_is_held_twice(history in histories(5)) {
        for (_, plan) in history {
            let mut seen = BTreeSet::new();
            for network in plan.networks().values() {
                let hosts = network.hosts.values().flat_map(|host| &host.addresses);
                for address in hosts.chain(&network.gateways) {
                    prop_assert!(seen.insert(*address), "{address} twice");
                }
            }
        }
    }

    #[test]
    fn every_host_is_well_inside_its_subnet_in_every_family(history in histories(5)) {
        for network in history.iter().flat_map(|(_, plan)| plan.networks().values()) {
            for host in network.hosts.values() {
                prop_assert_eq!(host.addresses.len(), network.cidrs.len());
                for ((address, subnet), range) in host.addresses.iter().zip(network.subnet_of(host)).zip(&network.cidrs) {
                    prop_assert!(range.contains(subnet));
                    prop_assert!(subnet.network() < *address && *address < subnet.broadcast());
                }
            }
        }
    }

    #[test]
    fn reserved_ranges_are_untouched(history in histories(5)) {
        for network in history.iter().flat_map(|(_, plan)| plan.networks().values()) {
            for reserved in &network.reserved {
                for address in network.hosts.values().flat_map(|host| &host.addresses) {
                    prop_assert!(!reserved.contains(*address));
                }
                for subnet in network.blocks.values().filter(|block| block.kind == BlockKind::Subnet) {
                    prop_assert!(subnet.cidrs.iter().all(|cidr| !reserved.overlaps(*cidr)));
                }
            }
        }
    }

    #[test]
    fn planning_is_deterministic(request in request(), edits in request_edits(12)) {
        prop_assert_eq!(history(request.clone(), &edits, 5), history(request, &edits, 5));
    }

    #[test]
    fn planning_again_changes_nothing(history in histories(5)) {
        for (request, plan) in history {
            prop_assert_eq!(request.plan(&plan), Ok(plan));
        }
    }

    #[test]
    fn nothing_moves(history in histories(usize::MAX)) {
        for [(_, before), (_, after)] in history.array_windows() {
            let mut moved = after.moved_since(before);
            moved.retain(|entry| held_something(before, entry));
            prop_assert_eq!(moved, []);
        }
    }

    #[test]
    fn releasing_frees_exactly_what_is_retired(history in histories(usize::MAX)) {
        let (_, before) = history.last().unwrap();
        let mut after = before.clone();
        let released: BTreeSet<Entry> = after.release(|_| true).into_iter().collect();
        prop_assert_eq!(&released, &before.retired().into_iter().collect());
        prop_assert_eq!(&released, &after.moved_since(before).into_iter().collect());
    }

    #[test]
    fn a_request_survives_being_stored(history in histories(usize::MAX)) {
        let (request, _) = history.last().unwrap();
        let text = serde_json::to_string(request).unwrap();
        prop_assert_eq!(&serde_json::from_str::<Request>(&text).unwrap(), request);
    }

    #[test]
    fn a_plan_survives_being_stored(history in histories(usize::MAX)) {
        let (_, plan) = history.last().unwrap();
        prop_assert_eq!(&Plan::from_json(&plan.to_json().unwrap()).unwrap(), plan);
    }
}
