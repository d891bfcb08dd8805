//! Shares a cluster's servers out among Hetzner networks, where one cannot hold them all.
//!
//! The first segment has what must be there: control planes, load balancers, the bastion, pinned
//! nodes, and room for all that the autoscaler may make. A node never changes its segment.

use std::collections::BTreeMap;

use keelwright_model::{Cluster, Node};

use crate::cluster::{Lock, names};

/// The servers and load balancers that one Hetzner network holds.
pub const SEGMENT_MEMBERS: usize = 100;
/// The attachments in the first segment that workers leave for later control planes and load balancers.
const KEPT_FREE: usize = 10;

/// The segment of each node that is not in the first.
pub(super) type Segments<'a> = BTreeMap<&'a str, usize>;

pub(super) fn assign<'a>(cluster: &'a Cluster, lock: &Lock) -> Segments<'a> {
    let (plan, nodes) = (&lock.addresses, cluster.providers_nodes());
    let pools = cluster.pools().iter();
    let others: usize = pools
        .map(|it| {
            usize::from(it.load_balancer.is_some())
                + it.autoscale.as_ref().map_or(0, |it| it.max as usize)
        })
        .sum();
    let others = others + usize::from(cluster.access().bastion.is_some());
    let held = nodes
        .clone()
        .map(|node| (&*node.name, plan.segment(&node.name)));
    let mut segments = Segments::from_iter(held.filter(|(_, segment)| *segment > 1));
    if segments.is_empty() && others + nodes.clone().count() <= SEGMENT_MEMBERS {
        return segments;
    }

    // A retired node may still run.
    let mut taken = BTreeMap::from([(1, others + KEPT_FREE)]);
    let hosts = plan.primary().into_iter().flat_map(|it| it.hosts.keys());
    for node in hosts.filter_map(|entry| names::NODE.name_in(entry)) {
        *taken.entry(plan.segment(node)).or_default() += 1;
    }
    let must_be_first = |node: &Node| node.is_control_plane() || !node.addresses.is_empty();
    // A load balancer reaches only its own network.
    let is_balanced = |node: &Node| {
        cluster
            .pool(&node.pool)
            .is_some_and(|it| it.load_balancer.is_some())
    };
    let mut new = Vec::from_iter(nodes.filter(|node| plan.node(&node.name).is_empty()));
    new.sort_by_cached_key(|node| (!must_be_first(node), !is_balanced(node)));
    for node in new {
        // One attachment is the router's.
        let has_room =
            |segment: &usize| taken.get(segment).is_none_or(|it| it + 1 < SEGMENT_MEMBERS);
        let segment = (1..)
            .find(|it| must_be_first(node) || has_room(it))
            .unwrap_or(1);
        *taken.entry(segment).or_default() += 1;
        segments.extend((segment > 1).then_some((&*node.name, segment)));
    }
    segments
}
