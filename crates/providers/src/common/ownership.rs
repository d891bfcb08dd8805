//! What follows from ownership marks, however a cloud stores them.

use std::collections::BTreeMap;

use crate::{MachineTrace, Owner, Trace};

/// The name of the resource that stands for the hold on a cluster.
pub(crate) fn hold_name(owner: &Owner) -> String {
    format!("keelwright-hold-{}", owner.id)
}

/// Describes `what`, which is not ours, by the mark that it has.
pub(crate) fn holder(what: &str, owner: Option<Owner>) -> String {
    match owner {
        Some(owner) => format!("{what}, of {owner}"),
        None => format!("{what}, which does not carry this cluster's mark"),
    }
}

/// Sorts marked resources, some of which are machines, by the cluster that they belong to.
pub(crate) fn traces(
    marked: impl IntoIterator<Item = (Owner, Option<(String, MachineTrace)>)>,
) -> Vec<Trace> {
    let mut traces = BTreeMap::new();
    for (owner, machine) in marked {
        let trace = traces
            .entry(owner.id.clone())
            .or_insert_with(|| Trace::new(owner));
        trace.machines.extend(machine);
    }
    traces.into_values().collect()
}
