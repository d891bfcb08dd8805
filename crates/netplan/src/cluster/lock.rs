//! The lock: everything about a cluster that was decided once and must not change by itself.

use std::collections::BTreeMap;
use std::ops::Not;

use keelwright_model::{Cluster, Node};
use serde::{Deserialize, Serialize};

use super::names::{self, PRIMARY_NETWORK};
use super::{AddressPlan, ClusterId, Identity, Login, Observed, Route, families};
use crate::Entry;
use crate::file::{self, FileError};

const VERSION: u32 = 2;
const NOTICE: &str = "Written by Keelwright. Keep it in version control and do not edit it.";

/// Ten for each node that a cluster file may have.
const MOST_ENTRIES: usize = 100_000;

/// The record that keeps a cluster's addresses and resolved defaults stable.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[non_exhaustive]
pub struct Lock {
    #[serde(default)]
    notice: String,
    version: u32,
    /// The cluster's random id, part of its ownership mark.
    pub id: ClusterId,
    /// Which cluster it is. Planning fills it in for a new lock, and for one of format 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub identity: Option<Identity>,
    /// A fingerprint of the secrets that the cluster was built with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secrets_fingerprint: Option<String>,
    /// How far those secrets have been rotated. An older copy of them is refused.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub secrets_revision: usize,
    /// How often the cluster has been destroyed. Each of its lives prunes only its own backups.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub earlier_lives: usize,
    /// A reboot, patching or renewal that has begun and not ended.
    #[serde(rename = "chore", default, skip_serializing_if = "Option::is_none")]
    pub maintenance: Option<Maintenance>,

    /// The autoscaled pools whose evicted pods wait for a node. Each has the time of the newest pod
    /// that had none before, by the API's clock, or nothing.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub evicted_after: BTreeMap<String, String>,
    /// The public half of the SSH key in those secrets, for a plan that is made without them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ssh_public_key: Option<String>,
    /// Whether a cluster has existed since the last destroy, and so must not be founded again.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub founded: bool,
    /// Set for a cluster that another tool made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub adoption: Option<super::Adoption>,
    /// Whether the cluster has the binding that gives the administrators' group its rights.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub admins_bound: bool,
    /// Whether OpenShift's bootstrap machine has handed the cluster over.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub bootstrapped: bool,
    /// Whether a destroy has begun and not ended.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub destroying: bool,
    /// Whether its IPv6 ranges may stem from an edit that failed, as format 1 allowed. The file may
    /// then change the address families, until an apply has brought every node to them.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub families_unconfirmed: bool,
    /// How far its Secrets are encrypted in etcd. Not for Talos or OpenShift, which see to that.
    #[serde(default, skip_serializing_if = "Encryption::is_off")]
    pub encryption: Encryption,
    /// The way by which the cluster was last reached.
    #[serde(rename = "wayIn", default, skip_serializing_if = "Option::is_none")]
    pub access_path: Option<Route>,
    /// Defaults that were resolved once. Each writer gives its keys a prefix of its own.
    #[serde(
        default,
        skip_serializing_if = "BTreeMap::is_empty",
        deserialize_with = "file::unique_keys_up_to::<MOST_ENTRIES, _, _>"
    )]
    pub resolved: BTreeMap<String, String>,
    /// The address plan.
    pub addresses: AddressPlan,
    /// Nodes, a dedicated bastion and a bootstrap machine, by machine name. Each is large, and a
    /// map moves its values as it grows.
    #[serde(
        default,
        skip_serializing_if = "BTreeMap::is_empty",
        deserialize_with = "file::unique_keys_up_to::<MOST_ENTRIES, _, _>"
    )]
    pub machines: BTreeMap<String, Box<Machine>>,
    /// What the cloud assigned.
    #[serde(default, skip_serializing_if = "Observed::is_empty")]
    pub observed: Observed,
}

/// A command that visits each machine once.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Maintenance {
    /// Such as `reboot web`.
    pub command: String,
    /// The machines that it is done with.
    pub done: std::collections::BTreeSet<String>,
}

/// How far a cluster's Secrets are encrypted in etcd.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Encryption {
    /// Not at all, as in every lock of format 1; or the cluster file decides.
    #[default]
    Off,
    /// The control planes are learning to read what is encrypted, before any of them writes it.
    Begun,
    /// They write it.
    On,
}

impl Encryption {
    fn is_off(&self) -> bool {
        *self == Self::Off
    }
}

/// A mark of first-boot settings in the first release's form, and what it stands for.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FormerBoot {
    /// What the machine is marked with.
    pub mark: String,
    /// Today's digest of the settings that it was built with.
    pub digest: String,
}

/// What is settled about one machine. Start from `Default`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
#[non_exhaustive]
pub struct Machine {
    /// What it is for.
    pub role: MachineRole,
    /// A node's pool.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pool: Option<String>,
    /// Its Hetzner location, Azure region or Proxmox host.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub location: Option<String>,
    /// Its Azure availability zone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zone: Option<String>,
    /// How many times it has been built anew.
    #[serde(skip_serializing_if = "is_zero")]
    pub generation: u32,
    /// Its pinned SSH host key, in OpenSSH's one-line form.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host_key: Option<String>,
    /// How it was last reached.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub login: Option<Login>,
    /// Set for a machine that the first release has built.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub former_boot: Option<FormerBoot>,
    /// The disk that an existing machine has for Talos, where the cluster file names none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub install_disk: Option<String>,
    /// The platform of the Talos image that an existing machine has booted, unless that is `metal`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub talos_platform: Option<String>,
    /// Whether it is an existing machine beside the provider's own, and so is never deleted.
    #[serde(skip_serializing_if = "Not::not")]
    pub existing: bool,
    /// Whether it still runs the system that another tool set up.
    #[serde(skip_serializing_if = "Not::not")]
    pub adopted: bool,
    /// Whether that system changes only through `transactional-update`, as MicroOS does.
    #[serde(skip_serializing_if = "Not::not")]
    pub transactional: bool,

    /// The keys of an adopted Talos node's configuration that stay as they are, each with a digest
    /// of what the cluster file made of it. An edit that changes the digest reaches the node.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub kept: BTreeMap<String, String>,
    /// Whether it has been ordered, and has not answered yet.
    #[serde(skip_serializing_if = "Not::not")]
    pub booting: bool,
    /// Whether it has left the cluster file. It may still be running.
    #[serde(skip_serializing_if = "Not::not")]
    pub retired: bool,
}

impl Machine {
    fn was_reached(&self) -> bool {
        self.host_key.is_some() || self.login.is_some()
    }
}

/// What a [`Machine`] is for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum MachineRole {
    /// A control-plane node.
    ControlPlane,
    /// A worker node.
    #[default]
    Worker,
    /// A dedicated bastion.
    Bastion,
    /// OpenShift's bootstrap machine.
    Bootstrap,
}

fn is_zero<T: Default + PartialEq>(number: &T) -> bool {
    *number == T::default()
}

impl Lock {
    /// The lock of a cluster for which nothing has been planned.
    pub fn new(id: ClusterId) -> Self {
        Self {
            notice: NOTICE.to_owned(),
            version: VERSION,
            id,
            identity: None,
            secrets_fingerprint: None,
            secrets_revision: 0,
            earlier_lives: 0,
            maintenance: None,
            evicted_after: BTreeMap::new(),
            ssh_public_key: None,
            adoption: None,
            admins_bound: false,
            founded: false,
            bootstrapped: false,
            destroying: false,
            families_unconfirmed: false,
            encryption: Encryption::On,
            access_path: None,
            resolved: BTreeMap::new(),
            addresses: AddressPlan::default(),
            machines: BTreeMap::new(),
            observed: Observed::default(),
        }
    }

    /// The same cluster's lock with another plan.
    pub(super) fn successor(
        &self,
        cluster: &Cluster,
        addresses: AddressPlan,
        machines: BTreeMap<String, Box<Machine>>,
    ) -> Self {
        Self {
            notice: self.notice.clone(),
            version: self.version,
            id: self.id,
            identity: (self.identity.clone()).or_else(|| Some(Identity::of(cluster))),
            secrets_fingerprint: self.secrets_fingerprint.clone(),
            secrets_revision: self.secrets_revision,
            earlier_lives: self.earlier_lives,
            maintenance: self.maintenance.clone(),
            evicted_after: self.evicted_after.clone(),
            ssh_public_key: self.ssh_public_key.clone(),
            adoption: self.adoption.clone(),
            admins_bound: self.admins_bound,
            founded: self.founded,
            bootstrapped: self.bootstrapped,
            destroying: self.destroying,
            families_unconfirmed: self.families_unconfirmed,
            encryption: self.encryption,
            access_path: self.access_path.clone(),
            resolved: self.resolved.clone(),
            addresses,
            machines,
            observed: self.observed.clone(),
        }
    }

    /// Reads a lock file of this or an earlier format, and audits its addresses.
    pub fn from_json(text: &str) -> Result<Self, FileError> {
        let mut lock = file::read(text, VERSION, |lock: &Self| {
            (lock.version, &lock.addresses.0)
        })?;
        if lock.version == 1 {
            lock.migrate_from_1();
        }
        Ok(lock)
    }

    /// Format 1 kept progress among the defaults. Which nodes are leaving is read from etcd.
    fn migrate_from_1(&mut self) {
        let resolved = &mut self.resolved;
        self.founded |= resolved.remove("cluster.founded").is_some();
        self.bootstrapped |= resolved.remove("openshift.bootstrap").as_deref() == Some("complete");
        resolved.retain(|key, _| !key.starts_with("cluster.leaving."));
        self.families_unconfirmed = self.founded && families::has_ipv6(self);
        self.version = VERSION;
    }

    /// The text of the lock file. Equal locks give equal text.
    pub fn to_json(&self) -> Result<String, FileError> {
        file::write(self)
    }

    /// Whether a file that holds this lock may stay as it is, in place of `next`. A lock of format 1
    /// is not rewritten for its identity alone.
    pub fn stands_for(&self, next: &Self) -> bool {
        if self.identity.is_some() {
            return self == next;
        }
        let identity = next.identity.clone();
        Self {
            identity,
            ..self.clone()
        } == *next
    }

    /// Whether it knows of anything that was built and has not been destroyed.
    pub fn is_built(&self) -> bool {
        let observed = &self.observed;
        self.founded
            || self.destroying
            || !observed.machines.is_empty()
            || !observed.api_addresses.is_empty()
            || !observed.load_balancers.is_empty()
            || !observed.cloud.is_empty()
            || self.machines.values().any(|it| it.was_reached())
    }

    pub(super) fn has_seen(&self, machine: &str) -> bool {
        self.observed.machines.contains_key(machine)
            || self
                .machines
                .get(machine)
                .is_some_and(|it| it.was_reached())
    }

    /// The location of a machine.
    pub fn location(&self, machine: &str) -> Option<&str> {
        self.machines.get(machine)?.location.as_deref()
    }

    /// Where a node belongs: where it is if the file still allows that, or else where its position
    /// in its pool puts it. Empty for an existing machine.
    pub fn location_of<'a>(&self, node: &'a Node) -> &'a str {
        if node.locations.len() < 2 {
            return &node.location;
        }
        let held = self.location(&node.name);
        let mut allowed = node.locations.iter();
        (allowed.find(|location| Some(location.as_str()) == held)).unwrap_or(&node.location)
    }

    /// Whether the provider's cloud controller cannot know a node: it is not the provider's, or is
    /// outside the one network that the controller is told of.
    pub fn is_beyond_cloud_controller(&self, node: &str) -> bool {
        self.machines.get(node).is_some_and(|it| it.existing) || self.addresses.segment(node) > 1
    }

    /// The availability zone of a machine.
    pub fn zone(&self, machine: &str) -> Option<&str> {
        self.machines.get(machine)?.zone.as_deref()
    }

    /// How many times a machine has been built anew.
    pub fn generation(&self, machine: &str) -> u32 {
        self.machines
            .get(machine)
            .map_or(0, |machine| machine.generation)
    }

    /// Frees what is retired, but for the machines of which `is_gone` is false and their subnets.
    /// Returns the entries of the address plan that went.
    pub fn release(&mut self, is_gone: impl Fn(&str) -> bool) -> Vec<Entry> {
        let mut bastion_runs = false;
        self.machines.retain(|name, machine| {
            let released = machine.retired && is_gone(name);
            if released {
                self.observed.machines.remove(name);
            }
            bastion_runs |= !released && machine.role == MachineRole::Bastion;
            !released
        });
        self.addresses.0.release(|entry| match entry {
            Entry::Host { network, name } => match names::NODE.name_in(name) {
                // A node that only left an extra network is still there, and still has the address.
                Some(node) if network != PRIMARY_NETWORK => is_gone(node),
                Some(node) => !self.machines.contains_key(node),
                None => name != names::BASTION || !bastion_runs,
            },
            _ => true,
        })
    }
}
