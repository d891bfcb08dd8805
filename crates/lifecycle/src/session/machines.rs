//! What a plan says of each machine that it touches.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use keelwright_model::Machine;
use keelwright_planner::{Action, Change, World, kind};
use keelwright_providers::Survey;
use serde::Serialize;

use crate::reach::Context;

/// A node or the bastion, as it will be; or as it was, if it goes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct MachineSummary {
    /// Its name.
    pub name: String,
    /// Its pool, if it is in one.
    pub pool: Option<String>,
    /// Its cloud's name for its size, or its cores and memory. An existing machine has none.
    pub r#type: Option<String>,
    /// Its location, region or host.
    pub location: Option<String>,
    /// Its availability zone.
    pub zone: Option<String>,
    /// Its planned addresses.
    pub addresses: Vec<IpAddr>,
}

/// Those of the file in its order, then the others.
pub(super) fn of(
    cx: &Context,
    survey: &Survey,
    world: &World,
    changes: &[Change],
) -> Vec<MachineSummary> {
    let (cluster, lock) = (cx.cluster(), cx.lock());
    let mut touched: BTreeSet<_> = changes
        .iter()
        .filter_map(|it| match it.kind.as_str() {
            kind::MACHINE | kind::NODE | kind::BASTION => Some(&it.name),
            _ => it.machine.as_ref(),
        })
        .collect();
    let (nodes, bastion) = (
        world.nodes.iter().map(|it| (&it.name, it)),
        cluster.bastion_name(),
    );
    let (nodes, existing): (BTreeMap<_, _>, _) = (nodes.collect(), survey.machines());
    let mut names = Vec::from_iter(
        world
            .nodes
            .iter()
            .map(|it| &it.name)
            .filter(|it| touched.remove(it)),
    );
    // A volume that was kept still names its machine.
    names.extend(
        touched
            .into_iter()
            .filter(|it| existing.contains(*it) || lock.machines.contains_key(*it)),
    );
    // An edit that this plan does not carry out says nothing of a machine.
    let shaped = changes
        .iter()
        .filter(|it| it.kind == kind::MACHINE && it.action != Action::Delete);
    let shaped = BTreeSet::from_iter(shaped.map(|it| &it.name));
    let summary = |name: &String| {
        let (node, locked, found) = (
            cluster.node(name),
            lock.machines.get(name),
            survey.fields_of(name),
        );
        let text = |field: &str| found[field].as_str().map(str::to_owned);
        let wanted = match node {
            Some(node) => node.platform.owns_machines.then(|| size(&node.machine)),
            None => cluster
                .dedicated_bastion()
                .filter(|_| *name == bastion)
                .as_ref()
                .map(size),
        };
        let hardware = found["cores"].as_u64().zip(found["memory (MiB)"].as_u64());
        let pool = nodes
            .get(name)
            .and_then(|it| it.pool.clone().or(it.group.clone()));
        MachineSummary {
            name: name.clone(),
            pool: pool
                .or_else(|| locked?.pool.clone())
                .or_else(|| text("pool"))
                .filter(|it| !it.is_empty()),
            r#type: wanted
                .filter(|_| shaped.contains(name) || found.is_null())
                .or_else(|| text("type"))
                .or(hardware.map(|(cores, mib)| cores_and_memory(cores, mib))),
            location: lock
                .location(name)
                .map(str::to_owned)
                .or_else(|| text("location"))
                .filter(|it| !it.is_empty()),
            zone: lock.zone(name).map(str::to_owned),
            addresses: match *name == bastion {
                true => lock.addresses.bastion().to_vec(),
                false => lock.addresses.node(name).to_vec(),
            },
        }
    };
    names.into_iter().map(summary).collect()
}

fn size(machine: &Machine) -> String {
    let hardware = || cores_and_memory(machine.cores().into(), machine.memory().mib());
    machine.r#type.clone().unwrap_or_else(hardware)
}

fn cores_and_memory(cores: u64, mebibytes: u64) -> String {
    match mebibytes % 1024 {
        0 => format!("{cores} CPU, {} GiB", mebibytes / 1024),
        _ => format!("{cores} CPU, {mebibytes} MiB"),
    }
}
