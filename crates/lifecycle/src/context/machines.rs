//! The cluster's machines: those of its file, and those that have left it but may still run.

use std::net::IpAddr;

use keelwright_model::{Node, ProviderKind, Stage};
use keelwright_netplan::MachineRole;

use super::Context;
use crate::{Error, Result};

/// A node or a dedicated bastion, whether or not the cluster file still has it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Machine {
    pub(crate) name: String,
    /// Its planned address on the primary network.
    pub(crate) address: IpAddr,
    pub(crate) role: MachineRole,
}

impl Machine {
    pub(crate) fn is_control_plane(&self) -> bool {
        self.role == MachineRole::ControlPlane
    }

    pub(crate) fn stage(&self) -> Stage {
        match self.role {
            MachineRole::ControlPlane => Stage::ControlPlane,
            MachineRole::Worker => Stage::Workers,
            _ => Stage::Network,
        }
    }
}

impl Context {
    /// A node or the dedicated bastion.
    pub(crate) fn machine(&self, name: &str) -> Result<Machine> {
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
        found.ok_or_else(|| {
            Error::refused(
                format!("the cluster has no node named `{name}`"),
                "`keelwright addresses` lists the nodes",
            )
        })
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
        nodes
            .map(|node| self.machine(&node.name))
            .chain(retired.map(|(name, _)| self.machine(name)))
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
        self.cluster().provider_kind() != ProviderKind::Existing
    }
}
