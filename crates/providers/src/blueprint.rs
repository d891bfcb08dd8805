//! What a graph is built from.

use std::collections::BTreeMap;
use std::fmt;

use keelwright_model::Cluster;
use keelwright_netplan::Lock;

use crate::{Error, Result};

/// A cluster, its addresses, and what its distribution asks of the cloud.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Blueprint {
    /// The validated cluster file.
    pub cluster: Cluster,
    /// The lock, with addresses planned for `cluster`.
    pub lock: Lock,
    /// What the distribution asks for.
    pub needs: Needs,
}

impl Blueprint {
    /// Puts the three together. To destroy a cluster, the default needs will do.
    pub fn new(cluster: Cluster, lock: Lock, needs: Needs) -> Self {
        Self {
            cluster,
            lock,
            needs,
        }
    }

    /// The mark that the cluster's resources carry.
    pub fn owner(&self) -> Owner {
        Owner {
            name: self.cluster.name().to_string(),
            id: self.lock.id.to_string(),
        }
    }

    /// Whether it asks for no machine at all, as the one for a destroy does.
    pub fn is_for_destroy(&self) -> bool {
        self.needs.machines.is_empty()
    }

    /// What the machine called `name` boots from.
    ///
    /// # Errors
    /// If the needs do not mention it.
    pub fn boot(&self, name: &str) -> Result<&Boot> {
        let boot = self.needs.machines.get(name);
        boot.ok_or_else(|| Error::permanent(format!("no image was chosen for machine {name}")))
    }
}

/// The ownership mark. Two clusters may share a name, never an id.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Owner {
    /// The cluster's name.
    pub name: String,
    /// The cluster's random id, from its lock.
    pub id: String,
}

impl Owner {
    /// The names of its autoscaled pools and their machines.
    pub fn node_groups(&self) -> keelwright_netplan::NodeGroups<'_> {
        keelwright_netplan::NodeGroups::new(&self.name, &self.id)
    }
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the cluster {} with id {}", self.name, self.id)
    }
}

/// What a distribution asks of the cloud.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Needs {
    /// Keelwright's own OpenSSH public key.
    pub ssh_public_key: String,
    /// The TCP ports that operators dial on control planes: SSH or the Talos API, and Kubernetes.
    pub control_plane_ports: Vec<u16>,
    /// The TCP ports that operators dial on workers.
    pub worker_ports: Vec<u16>,
    /// The SSH ports that machines which still exist were built with. Wherever a firewall admits
    /// the cluster's SSH port, it admits these too.
    pub former_ssh_ports: Vec<u16>,
    /// What each machine boots from, by name: nodes, a dedicated bastion, the bootstrap machine, and
    /// the template of each autoscaled pool. A template's digest is empty if the secrets are not at hand.
    pub machines: BTreeMap<String, Boot>,
    /// Whether the bootstrap machine should exist now.
    pub bootstrap: bool,
}

/// What one machine boots from.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Boot {
    /// The image of a new machine.
    pub image: Image,
    /// A digest of the settings that a running machine cannot change. Another one replaces it.
    pub digest: String,
}

impl Boot {
    /// A machine that boots from `image`, with settings that hash to the hexadecimal `digest`.
    pub fn new(image: Image, digest: impl Into<String>) -> Self {
        Self {
            image,
            digest: digest.into(),
        }
    }

    /// The digest, short enough for any cloud's labels.
    pub fn short_digest(&self) -> String {
        self.digest.chars().take(32).collect()
    }
}

/// Where a machine's system disk comes from.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Image {
    /// The cloud-init image that the cluster file names, or the provider's default.
    Stock,
    /// A disk image to import once. A new one replaces no running machine.
    Disk {
        /// Tells images apart: at most 48 lower-case letters, digits, dots and hyphens.
        id: String,
        /// Where to download it, in the form that the provider takes: `.raw.xz` on Hetzner,
        /// `.qcow2` on Proxmox, a VHD on Azure. Unless it is an Image Factory's, it needs a
        /// checksum: published beside it, or at its end as `#sha256=…`.
        url: String,
    },
}
