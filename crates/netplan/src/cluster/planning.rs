//! From a cluster and its lock to its next lock.

use std::collections::BTreeMap;

use keelwright_model::{Cluster, Node, Problem, Problems};

use super::ranges::{RangeConflicts, Ranges};
use super::{AddressPlan, Lock, Machine, MachineRole, families, layout, problems};
use crate::Refusal;

/// One changed range can strand every node, and the first few say all there is to say.
const MOST_PROBLEMS: usize = 20;

/// Why a cluster's addresses cannot be planned.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error(transparent)]
pub struct PlanError(Problems);

impl PlanError {
    /// Each reason, with the key of the cluster file that causes it.
    pub fn into_problems(self) -> Vec<Problem> {
        self.0.0
    }
}

/// The lock that `cluster` needs: all of `previous`, with a place for whatever is new.
///
/// What has left the cluster is retired, and stays so until [`Lock::release`].
pub fn plan(cluster: &Cluster, previous: &Lock) -> Result<Lock, PlanError> {
    attempt(cluster, previous).map_err(|obstacle| obstacle.into_error(cluster))
}

pub(super) enum Obstacle {
    Ranges(RangeConflicts),
    Addresses(Refusal),
}

impl Obstacle {
    pub(super) fn into_error(self, cluster: &Cluster) -> PlanError {
        PlanError(Problems(match self {
            Self::Ranges(unfit) => unfit.problems,
            Self::Addresses(refusal) => (refusal.conflicts().iter().take(MOST_PROBLEMS))
                .map(|conflict| problems::problem(cluster, conflict))
                .collect(),
        }))
    }
}

pub(super) fn attempt(cluster: &Cluster, previous: &Lock) -> Result<Lock, Obstacle> {
    let ranges = Ranges::choose(cluster, &previous.addresses).map_err(Obstacle::Ranges)?;
    if let Some(problem) = families::refuse_change(&ranges, previous) {
        return Err(Obstacle::Ranges(RangeConflicts {
            problems: vec![problem],
            contradicted: Vec::new(),
        }));
    }
    let request = layout::request(cluster, &ranges, previous);
    let kept = layout::kept(cluster, previous);
    let addresses = AddressPlan(request.plan(&kept).map_err(Obstacle::Addresses)?);
    let problems = layout::outgrown(cluster, &addresses);
    if !problems.is_empty() {
        return Err(Obstacle::Ranges(RangeConflicts {
            problems,
            contradicted: Vec::new(),
        }));
    }
    Ok(previous.successor(cluster, addresses, machines(cluster, previous)))
}

fn machines(cluster: &Cluster, previous: &Lock) -> BTreeMap<String, Box<Machine>> {
    let mut machines = previous.machines.clone();
    let mut settled = 0;
    for (name, machine) in &mut machines {
        if let Some(node) = cluster.node(name) {
            settle(cluster, node, machine, previous);
            settled += 1;
        } else {
            // The bootstrap machine is in no file: whoever records it also removes it.
            machine.retired |= machine.role != MachineRole::Bootstrap;
        }
    }
    if settled < cluster.nodes().len() {
        let is_new = |node: &&Node| !previous.machines.contains_key(&node.name);
        let new = cluster.nodes().iter().filter(is_new).map(|node| {
            let mut machine = Box::default();
            settle(cluster, node, &mut machine, previous);
            (node.name.clone(), machine)
        });
        machines.append(&mut new.collect());
    }
    if cluster.dedicated_bastion().is_some() {
        let bastion = machines.entry(cluster.bastion_name()).or_default();
        bastion.role = MachineRole::Bastion;
        bastion.location = Some(cluster.bastion_location().to_owned());
        bastion.retired = false;
    }
    machines
}

/// A node stays where it is for as long as the file allows that, whatever its position in a list.
fn settle(cluster: &Cluster, node: &Node, machine: &mut Machine, previous: &Lock) {
    machine.existing = node.platform.name != cluster.platform().name;
    machine.role = if node.is_control_plane() {
        MachineRole::ControlPlane
    } else {
        MachineRole::Worker
    };
    machine.retired = false;
    node.pool.clone_into(machine.pool.get_or_insert_default());
    match previous.location_of(node) {
        "" => machine.location = None,
        location => location.clone_into(machine.location.get_or_insert_default()),
    }
    let zone = machine
        .zone
        .take()
        .filter(|zone| node.machine.zones.contains(zone));
    machine.zone = zone.or_else(|| node.zone.clone());
}
