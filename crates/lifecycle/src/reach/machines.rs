//! The cluster's machines, whether its file, its lock or only a look knows them, and the ways to them.

use std::collections::BTreeSet;
use std::net::IpAddr;

use keelwright_model::Node;
use keelwright_netplan::{Login, MachineRole, Route};
use keelwright_planner::Refusal;

use super::{Context, locked};
use crate::Result;

/// A node or a dedicated bastion, whether or not the cluster file still has it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Machine {
    pub(crate) name: String,
    /// Its address on the primary network.
    pub(crate) address: IpAddr,
    pub(crate) role: MachineRole,
}

impl Machine {
    pub(crate) fn is_control_plane(&self) -> bool {
        self.role == MachineRole::ControlPlane
    }
}

impl Context {
    /// A node or the dedicated bastion.
    pub(crate) fn machine(&self, name: &str) -> Result<Machine> {
        if let Some(untracked) = locked(&self.strangers).get(name) {
            return Ok(untracked.clone());
        }
        let lock = self.lock();
        let found = lock.machines.get(name).and_then(|machine| {
            let addresses = match machine.role {
                MachineRole::Bastion => lock.addresses.bastion(),
                _ => lock.addresses.node(name),
            };
            Some(Machine {
                name: name.to_owned(),
                address: *addresses.first()?,
                role: machine.role,
            })
        });
        let node = || name.to_owned();
        found.ok_or_else(|| match self.autoscaled_pool(name) {
            Some(_) => crate::Refusal::Autoscaled { node: node() }.into(),
            None => Refusal::UnknownNode { node: node() }.into(),
        })
    }

    /// Takes in a machine that the lock does not know as it is.
    pub(crate) fn add_untracked(&self, machine: Machine) {
        locked(&self.strangers).insert(machine.name.clone(), machine);
    }

    /// The nodes of the cluster file in its order, then those that have left it.
    pub(crate) fn nodes(&self) -> Vec<Machine> {
        self.with_retired(
            self.cluster().nodes().iter(),
            &[MachineRole::ControlPlane, MachineRole::Worker],
        )
    }

    /// Those of [`Self::nodes`] that are control planes.
    pub(crate) fn control_planes(&self) -> Vec<Machine> {
        self.with_retired(
            self.cluster().control_planes(),
            &[MachineRole::ControlPlane],
        )
    }

    fn with_retired<'a>(
        &self,
        nodes: impl Iterator<Item = &'a Node>,
        roles: &[MachineRole],
    ) -> Vec<Machine> {
        let lock = self.lock();
        let retired = lock.machines.iter().filter(|(_, machine)| machine.retired);
        let mut others: BTreeSet<_> = locked(&self.strangers).keys().cloned().collect();
        others.extend(retired.map(|(name, _)| name.clone()));
        nodes
            .map(|node| self.machine(&node.name))
            .chain(others.iter().map(|name| self.machine(name)))
            .flatten()
            .filter(|machine| roles.contains(&machine.role))
            .collect()
    }

    /// The dedicated bastion, if the cluster file has one.
    pub(crate) fn bastion(&self) -> Option<Machine> {
        self.cluster()
            .dedicated_bastion()
            .and_then(|_| self.machine(&self.cluster().bastion_name()).ok())
    }

    pub(crate) fn is_retired(&self, machine: &Machine) -> bool {
        self.cluster().node(&machine.name).is_none()
    }

    /// What the cluster file says of a node that is not retired.
    pub(crate) fn wanted(&self, machine: &Machine) -> Result<&Node> {
        let node = self.cluster().node(&machine.name);
        Ok(node.ok_or_else(|| keelwright_render::Error::UnknownMachine(machine.name.clone()))?)
    }

    /// Whether we make and delete the machines, as opposed to finding them running.
    pub(crate) fn owns_machines(&self) -> bool {
        self.cluster().platform().owns_machines
    }

    /// The same for one machine, which may have left the file.
    pub(crate) fn owns(&self, machine: &str) -> bool {
        self.platform_of(machine).owns_machines
    }

    pub(crate) fn platform_of(&self, machine: &str) -> &'static keelwright_model::Platform {
        let is_existing = self
            .lock()
            .machines
            .get(machine)
            .is_some_and(|it| it.existing)
            || locked(&self.existing_strangers).contains(machine);
        if is_existing {
            keelwright_model::ProviderKind::Existing.platform()
        } else {
            self.cluster().platform()
        }
    }

    /// The pool for which the autoscaler has made the machine or Node of this name, if it has.
    pub(crate) fn autoscaled_pool<'a>(&self, machine: &'a str) -> Option<&'a str> {
        keelwright_netplan::NodeGroups::of(self.cluster(), &self.lock()).pool_of_machine(machine)
    }

    /// Takes in an existing machine that the lock does not know.
    pub(crate) fn note_existing(&self, machine: &str) {
        locked(&self.existing_strangers).insert(machine.to_owned());
    }

    /// The access paths: that of the file, and any other by which the cluster may have been built.
    pub(super) fn routes(&self) -> Vec<Route> {
        let lock = self.lock();
        let has_bastion = (lock.observed.machines).contains_key(&self.cluster().bastion_name());
        let mut routes = vec![Route::of(self.cluster())];
        for route in
            (lock.access_path.clone().into_iter()).chain(has_bastion.then_some(Route::Dedicated))
        {
            if !routes.contains(&route) {
                routes.push(route);
            }
        }
        routes
    }

    /// How the cluster file would have a machine reached.
    pub(crate) fn wanted_login(&self, machine: &Machine) -> Login {
        let (user, port) = self.cluster().ssh_login_on(self.platform_of(&machine.name));
        let stated = Login {
            user: user.to_owned(),
            port,
            reach_at: self.reach_at(machine),
        };
        self.adopted_login(&machine.name).unwrap_or(stated)
    }

    /// The login that an adopted machine came with, until the cluster file's is edited.
    pub(crate) fn adopted_login(&self, machine: &str) -> Option<Login> {
        let (lock, cluster) = (self.lock(), self.cluster());
        let stated = lock.adoption.as_ref()?.stated_login.as_ref()?;
        let is_unedited = (&*stated.user, stated.port) == (cluster.ssh_user(), cluster.ssh_port());
        let found = lock
            .machines
            .get(machine)
            .filter(|it| it.adopted && is_unedited && self.owns(machine));
        found?.login.clone()
    }

    /// Whether a machine is ours although it may lack our marks.
    pub(crate) fn is_being_adopted(&self, machine: &str) -> bool {
        let lock = self.lock();
        lock.is_adopting() && lock.is_adopted(machine)
    }

    /// How it was last reached. For an existing machine that the file has, the file decides.
    pub(super) fn built_login(&self, machine: &Machine) -> Option<Login> {
        let recorded = self.lock().machines.get(&machine.name)?.login.clone();
        recorded.filter(|_| self.owns(&machine.name) || self.is_retired(machine))
    }

    /// Where a machine is first found, and where it may have moved since. A Talos node gives up a
    /// leased `reachAt` for the address in its configuration.
    pub(crate) fn candidate_addresses(&self, machine: &Machine) -> (IpAddr, Option<IpAddr>) {
        let first = self.reach_at(machine).unwrap_or(machine.address);
        let may_move = first != machine.address && !self.cluster().distribution_kind().uses_ssh();
        (first, may_move.then_some(machine.address))
    }

    pub(super) fn reach_at(&self, machine: &Machine) -> Option<IpAddr> {
        match self.cluster().node(&machine.name) {
            Some(node) => node.reach_at,
            None => self.built_login(machine)?.reach_at,
        }
    }
}
