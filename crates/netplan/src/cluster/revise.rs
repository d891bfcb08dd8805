//! Correcting what a lock holds, for as long as nothing has been built on it.

use std::borrow::Cow;
use std::collections::BTreeSet;

use keelwright_model::{Cluster, Problem, WarningCode};

use super::defaults::Purpose;
use super::planning::{Obstacle, attempt};
use super::{Lock, PRIMARY_NETWORK, PlanError, families, names, problems};
use crate::{Conflict, Entry, MAX_DEPTH, Network};

/// As [`plan`](super::plan), but where the file contradicts an entry on which the lock knows of
/// nothing built, that entry gives way, with a warning. Nothing moves merely to make room.
pub fn revise(cluster: &Cluster, previous: &Lock) -> Result<(Lock, Vec<Problem>), PlanError> {
    let mut start = Cow::Borrowed(previous);
    let family = families::follow_file(cluster, &mut start);
    let mut given_up = Vec::new();
    loop {
        let obstacle = match attempt(cluster, &start) {
            Ok(lock) => {
                let warnings = family.into_iter().chain(warning(cluster, &given_up));
                return Ok((lock, warnings.collect()));
            }
            Err(obstacle) => obstacle,
        };
        let unused = unused(cluster, &start, &obstacle);
        if unused.is_empty() {
            return Err(obstacle.into_error(cluster));
        }
        forget(cluster, start.to_mut(), &unused);
        given_up.extend(unused);
    }
}

fn warning(cluster: &Cluster, given_up: &[Entry]) -> Option<Problem> {
    let (first, others) = given_up.split_first()?;
    let others = match others.len() {
        0 => String::new(),
        count => format!(" and {count} more"),
    };
    Some(Problem::warning(
        WarningCode::AddressesReleased,
        problems::key_of(cluster, first).unwrap_or_else(|| "pools".into()),
        format!(
            "the lock gives up the addresses of {first}{others}, on which it knows of nothing built"
        ),
        "if you have built on them in some other way, undo the edit and keep the old lock",
    ))
}

/// The entries of the lock that are in the file's way, and may go.
fn unused(cluster: &Cluster, lock: &Lock, obstacle: &Obstacle) -> BTreeSet<Entry> {
    let is_built = lock.is_built();
    let contradicted: Vec<Entry> = match obstacle {
        Obstacle::Ranges(unfit) => {
            let name = |purpose: &Purpose| match purpose {
                Purpose::Pods => names::PODS,
                Purpose::Services => names::SERVICES,
            };
            let names = unfit.contradicted.iter().map(name);
            names.map(|name| Entry::Network(name.to_owned())).collect()
        }
        Obstacle::Addresses(refusal) => (refusal.conflicts().iter())
            .filter_map(|conflict| contradicted(conflict, is_built).cloned())
            .collect(),
    };
    let is_used = |host: &str| {
        if let Some(node) = names::NODE.name_in(host) {
            // No cloud tells which existing machines have joined.
            lock.has_seen(node) || (lock.founded && lock.observed.machines.is_empty())
        } else if let Some(pool) = names::LOAD_BALANCER.name_in(host) {
            let is_wanted = cluster
                .pool(pool)
                .is_some_and(|it| it.load_balancer.is_some());
            lock.observed.load_balancers.contains_key(pool) || (is_built && is_wanted)
        } else {
            is_built
        }
    };
    let networks = lock.addresses.0.networks();
    // The cloud controller picks its own addresses, so its subnet has no hosts to tell by.
    let mut used_blocks = BTreeSet::from_iter(is_built.then_some(names::CLOUD_CONTROLLER));
    if let Some(primary) = lock.addresses.primary() {
        for (_, host) in primary.hosts.iter().filter(|(name, _)| is_used(name)) {
            used_blocks.extend(enclosing(primary, host.within.as_deref()));
        }
    }
    let may_go = |entry: &Entry| match entry {
        Entry::Network(name) => !is_built && name != PRIMARY_NETWORK && networks.contains_key(name),
        Entry::Block { network, name } => {
            !lock.addresses.0.cidrs(network, name).is_empty()
                && !used_blocks.contains(name.as_str())
        }
        Entry::Host { network, name } => {
            !lock.addresses.0.addresses(network, name).is_empty() && !is_used(name)
        }
        Entry::Gateway(_) | Entry::Reserved => false,
    };
    contradicted.into_iter().filter(may_go).collect()
}

fn contradicted(conflict: &Conflict, is_built: bool) -> Option<&Entry> {
    match conflict {
        Conflict::Taken {
            holder,
            retired: true,
            ..
        } => {
            // A subnet without machines may still be in the cloud.
            (!is_built || matches!(holder, Entry::Host { .. })).then_some(holder)
        }
        Conflict::Taken {
            entry,
            holder: Entry::Reserved | Entry::Gateway(_),
            ..
        }
        | Conflict::WouldMove { entry, .. }
        | Conflict::WouldChangeParent { entry, .. }
        | Conflict::Outside { entry, .. }
        | Conflict::Unusable(entry, ..) => Some(entry),
        _ => None,
    }
}

/// A block, and the blocks around it.
fn enclosing<'a>(network: &'a Network, block: Option<&'a str>) -> impl Iterator<Item = &'a str> {
    std::iter::successors(block, |name| network.blocks.get(*name)?.within.as_deref())
        .take(MAX_DEPTH + 1)
}

/// Takes entries out of the lock, with all that lies in them.
fn forget(cluster: &Cluster, lock: &mut Lock, entries: &BTreeSet<Entry>) {
    // A range that was only implied by a mistyped address would stay as wide as that made it.
    let is_implied_anew = !lock.is_built() && !cluster.network().cidr.is_empty();
    let networks = &mut lock.addresses.0.networks;
    networks.retain(|name, _| !entries.contains(&Entry::Network(name.clone())));
    for (name, network) in networks {
        let goes = |block: &&String| {
            enclosing(network, Some(block)).any(|it| entries.contains(&Entry::block(name, it)))
        };
        let gone: BTreeSet<String> = network.blocks.keys().filter(goes).cloned().collect();
        network.blocks.retain(|block, _| !gone.contains(block));
        network.hosts.retain(|host, held| {
            !entries.contains(&Entry::host(name, host))
                && held.within.as_ref().is_none_or(|it| !gone.contains(it))
        });
        if is_implied_anew && name == PRIMARY_NETWORK {
            network.cidrs.clear();
        }
    }
    lock.machines.retain(|name, machine| {
        machine.pool.is_none()
            || cluster.node(name).is_some()
            || !lock.addresses.node(name).is_empty()
    });
}
