//! Whether hosts and storages are large enough for the machines that are about to start on them.

use std::collections::{BTreeMap, BTreeSet};

use keelwright_model::{self as model, Node, Problem};

use super::layout;
use super::machine::Machine;
use super::site::Site;
use crate::{Blueprint, Inventory, ResourceChange, kind};

pub(super) fn check(
    site: &Site,
    settings: &model::Proxmox,
    blueprint: &Blueprint,
    inventory: &Inventory,
    changes: &[ResourceChange],
) -> Vec<Problem> {
    let machines = changes.iter().filter(|change| change.kind == kind::MACHINE);
    let new: BTreeSet<_> = machines
        .clone()
        .filter(|it| it.creates())
        .map(|it| &it.name)
        .collect();
    let restarted: BTreeSet<_> = machines
        .filter(|it| it.restarts)
        .map(|it| &it.name)
        .collect();
    let (mut problems, mut needed) = (Vec::new(), BTreeMap::new());
    for node in blueprint.cluster.providers_nodes() {
        let found = inventory.get::<Machine>(&node.name);
        let host = match found {
            _ if new.contains(&node.name) => blueprint.lock.location_of(node),
            Some(found) if restarted.contains(&node.name) => &found.output.host,
            _ => continue,
        };
        problems.extend(check_host(site, host, node));
        let home = site.storage_or_named(host, layout::storage(settings, node));
        // A machine gives its own disk back first.
        let had = found.filter(|it| it.spec.home.place() == home.place());
        let wanted = node.machine.disk.map_or(0, |disk| disk.mib());
        if let Some(room) = home.room {
            let (more, ..) = needed.entry(home.place()).or_insert((0, room >> 20, node));
            *more += wanted.saturating_sub(had.map_or(0, |it| it.spec.disk));
        }
    }
    for (place, (more, room, node)) in needed.into_iter().filter(|(_, it)| it.0 > it.1) {
        let (more, room) = (more.div_ceil(1024), room >> 10);
        let cause = format!(
            "the storage {place} has {room} GiB left, and the boot disks need {more} GiB more"
        );
        let path = node.path.key("machine").key("disk");
        problems.push(Problem::error(
            path,
            cause,
            "make room there, or use smaller disks",
        ));
    }
    problems
}

fn check_host(site: &Site, name: &str, node: &Node) -> Vec<Problem> {
    let (host, machine) = (site.hosts.get(name), &node.machine);
    let processors = host
        .and_then(|it| it.processors)
        .filter(|it| *it < machine.cores().into());
    let memory = host
        .and_then(|it| it.memory)
        .filter(|it| it >> 20 < machine.memory().mib());
    let causes = [
        processors.map(|count| {
            (
                "cores",
                format!("{name} has {count} processors, too few for this VM"),
            )
        }),
        memory.map(|bytes| {
            (
                "memory",
                format!(
                    "{name} has {} GiB of memory, too little for this VM",
                    bytes >> 30
                ),
            )
        }),
    ];
    let problem = |(key, cause): (&str, String)| {
        Problem::error(
            node.path.key("machine").key(key),
            cause,
            "ask for less, or choose another host",
        )
    };
    causes.into_iter().flatten().map(problem).collect()
}
