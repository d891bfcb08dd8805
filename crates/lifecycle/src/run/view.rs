//! Looking at nodes.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Crew;
use super::each;
use crate::context::Machine;
use crate::decide::nodes::{Facts, Registration};
use crate::decide::{Sighting, Sightings};
use crate::distribution::Drift;
use crate::kube::NodeObject;
use crate::record::Record;
use crate::{Error, Result, upkeep};

/// A node to look at.
pub(super) struct Sought {
    pub(super) node: Machine,
    /// How long to wait for it to answer; `None` if there is no machine.
    pub(super) patience: Option<Duration>,
    /// Whatever is wrong with a machine that is about to go must not keep it here.
    pub(super) doomed: bool,
}

/// Some nodes at one moment.
#[derive(Default)]
pub(super) struct View {
    sightings: Sightings,
    upkeep: BTreeMap<String, Vec<Drift>>,
    /// The Node objects, unless the cluster exists and its API does not answer.
    pub(super) objects: Option<BTreeMap<String, NodeObject>>,
}

impl View {
    /// Looks at the machines. The Node objects are for the caller to add.
    pub(super) async fn of(crew: Crew<'_>, nodes: &[Sought]) -> Result<Self> {
        let mut view = Self::default();
        let looks = each(nodes.iter().map(|sought| look(crew, sought))).await?;
        for (Sought { node, .. }, (sighting, upkeep)) in nodes.iter().zip(looks) {
            view.sightings.insert(node.name.clone(), sighting);
            view.upkeep.insert(node.name.clone(), upkeep);
        }
        Ok(view)
    }

    pub(super) fn sighting(&self, node: &Machine) -> &Sighting {
        self.sightings.get(&node.name).unwrap_or(&Sighting::Absent)
    }

    pub(super) fn has_a_joined_node(&self) -> bool {
        self.sightings.values().any(Sighting::has_joined)
    }

    pub(super) fn is_registered(&self, node: &Machine) -> bool {
        self.objects
            .as_ref()
            .is_some_and(|objects| objects.contains_key(&node.name))
    }

    pub(super) fn facts<'a>(&'a self, machine: &'a Machine, rebuilt: bool) -> Facts<'a> {
        let registration = match &self.objects {
            Some(objects) => objects
                .get(&machine.name)
                .map_or(Registration::Missing, Registration::Present),
            None => Registration::Unknown,
        };
        let upkeep = self
            .upkeep
            .get(&machine.name)
            .map_or(&[][..], Vec::as_slice);
        Facts {
            machine,
            sighting: self.sighting(machine),
            registration,
            upkeep,
            rebuilt,
        }
    }

    /// The control plane to found the cluster on, or `None` if the cluster exists.
    pub(super) fn founder(&self, crew: Crew<'_>) -> Result<Option<Machine>> {
        let servers = crew.cx.control_planes();
        let sighted: Vec<_> = servers
            .iter()
            .map(|server| (server.name.as_str(), self.sighting(server)))
            .collect();
        let founded = crew.cx.lock().is_founded() || self.has_a_joined_node();
        crate::decide::founding::founder(&sighted, founded)?
            .map(|name| crew.cx.machine(name))
            .transpose()
    }
}

async fn look(crew: Crew<'_>, sought: &Sought) -> Result<(Sighting, Vec<Drift>)> {
    let node = &sought.node;
    let Some(limit) = sought.patience else {
        return Ok((Sighting::Absent, Vec::new()));
    };
    let cx = crew.cx;
    let inspect = || async {
        let state = crew.control.inspect(cx, node).await?;
        let upkeep = if state.joined && !cx.is_retired(node) {
            upkeep::drift(cx, node).await?
        } else {
            Vec::new()
        };
        Ok((Sighting::Seen(state), upkeep))
    };
    let doomed = sought.doomed || cx.is_retired(node) || cx.lock().is_leaving(&node.name);
    match cx.waiter.retry(&node.name, limit, inspect).await {
        Err(Error::TimedOut { last_seen, .. }) => Ok((Sighting::Silent(last_seen), Vec::new())),
        // An existing machine is wiped in place of being built anew, which a stranger must not be.
        Err(error @ Error::Foreign { .. }) if !cx.owns_machines() && !cx.is_retired(node) => {
            Err(error)
        }
        Err(error) if doomed && !matches!(error, Error::Interrupted) => {
            Ok((Sighting::Silent(error.to_string()), Vec::new()))
        }
        looked => looked,
    }
}
