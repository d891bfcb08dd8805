//! From a cluster and its lock to its next lock.

use keelwright_model::{Cluster, Node, Problem, Problems};

use super::ranges::Ranges;
use super::{AddressPlan, Lock, Machine, MachineRole, layout, problems};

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
    let mut lock = previous.clone();
    settle_machines(cluster, &mut lock);
    let ranges = Ranges::choose(cluster, &lock.addresses)
        .map_err(|problems| PlanError(Problems(problems)))?;
    let request = layout::request(cluster, &ranges, &mut lock);
    let addresses = request.plan(&lock.addresses.0).map_err(|refusal| {
        let conflicts = refusal.conflicts().iter().take(MOST_PROBLEMS);
        PlanError(Problems(
            conflicts
                .map(|conflict| problems::problem(cluster, conflict))
                .collect(),
        ))
    })?;
    lock.addresses = AddressPlan(addresses);
    Ok(lock)
}

fn settle_machines(cluster: &Cluster, lock: &mut Lock) {
    // The bootstrap machine is in no file: whoever records it also removes it.
    for machine in lock.machines.values_mut() {
        machine.retired |= machine.role != MachineRole::Bootstrap;
    }
    for node in cluster.nodes() {
        settle_node(node, lock.machines.entry(node.name.clone()).or_default());
    }
    if cluster.dedicated_bastion().is_some() {
        let bastion = lock.machines.entry(cluster.bastion_name()).or_default();
        bastion.role = MachineRole::Bastion;
        bastion.location = Some(cluster.bastion_location().to_owned());
        bastion.retired = false;
    }
}

/// A node stays where it is for as long as the file allows that, whatever its position in a list.
fn settle_node(node: &Node, machine: &mut Machine) {
    machine.role = if node.is_control_plane() {
        MachineRole::ControlPlane
    } else {
        MachineRole::Worker
    };
    machine.pool = Some(node.pool.clone());
    machine.retired = false;
    let location = machine
        .location
        .take()
        .filter(|location| node.locations.contains(location));
    machine.location =
        location.or_else(|| (!node.location.is_empty()).then(|| node.location.clone()));
    let zone = machine
        .zone
        .take()
        .filter(|zone| node.machine.zones.contains(zone));
    machine.zone = zone.or_else(|| node.zone.clone());
}
