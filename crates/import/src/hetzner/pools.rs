//! A pool's name, labels, taints and volumes, and whether it takes workloads.

use std::collections::BTreeMap;

use keelwright_model::{KeyPath, PoolSpec, Role, Taint};

use crate::settings::Setting;

/// The modules make no volume below Hetzner's smallest.
const SMALLEST_VOLUME_GB: u32 = 10;

/// The name of the pool that takes this position in the cluster file.
pub(crate) fn pool_name(source: &Setting<'_>, position: usize) -> String {
    source.becomes(KeyPath::from("pools").index(position));
    let name = source.get("name").required();
    name.as_name(name.text().unwrap_or_default())
}

/// How many nodes these pools have without the autoscaler.
pub(crate) fn fixed_nodes<'a>(pools: impl IntoIterator<Item = &'a PoolSpec>) -> usize {
    let nodes = |pool: &PoolSpec| pool.count.map_or(pool.nodes.len(), |count| count as usize);
    pools.into_iter().map(nodes).sum()
}

pub(crate) fn schedule_on_control_planes(switch: &Setting<'_>, pools: &mut [PoolSpec]) {
    let has_workers = fixed_nodes(pools.iter().filter(|it| it.role == Role::Worker)) > 0;
    match switch.flag() {
        Some(true) if has_workers => {
            let servers = pools.iter_mut().filter(|it| it.role == Role::ControlPlane);
            servers.for_each(|pool| pool.schedulable = Some(true));
        }
        Some(false) if !has_workers => switch
            .give_up("control planes take workloads while no pool has a fixed number of workers"),
        _ => {}
    }
}

/// In gigabytes.
pub(crate) fn volume_size(size: &Setting<'_>) -> Option<u32> {
    let gigabytes = size.parse().filter(|size| *size > 0)?;
    if gigabytes < SMALLEST_VOLUME_GB {
        size.give_up("the module makes no volume below 10 GB either");
        return None;
    }
    Some(gigabytes)
}

/// A mapping, or a list of `key=value` or of `{key, value}`.
pub(crate) fn labels(source: &Setting<'_>) -> BTreeMap<String, String> {
    let text = |value: Setting<'_>| value.text().unwrap_or_default();
    if source.peek().is_object() {
        return source
            .entries()
            .into_iter()
            .map(|(key, value)| (key.to_owned(), text(value)))
            .collect();
    }
    let label = |item: &Setting<'_>| {
        if item.peek().is_object() {
            return Some((text(item.get("key").required()), text(item.get("value"))));
        }
        let label = item.text()?;
        let (key, value) = label.split_once('=').unwrap_or((&label, ""));
        Some((key.to_owned(), value.to_owned()))
    };
    source.items().iter().filter_map(label).collect()
}

/// Like labels, with the effect after the value or under a key of its own.
pub(crate) fn taints(source: &Setting<'_>) -> Vec<Taint> {
    if source.peek().is_object() {
        let pairs = labels(source).into_iter();
        return pairs
            .filter_map(|(key, value)| source.parse_as(&format!("{key}={value}")))
            .collect();
    }
    let taint = |item: &Setting<'_>| {
        let (key, value) = (
            item.get("key").required().text()?,
            item.get("value").text().unwrap_or_default(),
        );
        let effect = item
            .get("effect")
            .text()
            .map(|effect| format!(":{effect}"))
            .unwrap_or_default();
        item.parse_as(&format!("{key}={value}{effect}"))
    };
    source.items().iter().filter_map(taint).collect()
}
