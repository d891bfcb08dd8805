//! How each machine is reached by SSH, for whichever program wants to know.

use std::net::IpAddr;

use keelwright_model::{AccessPath, ExistingBastion, Node};

use super::{CLIENT_KEY, KNOWN_HOSTS};
use crate::{Inputs, Result};

pub(crate) struct Logins {
    pub(crate) bastion: Option<Login>,
    /// Empty for a distribution without SSH.
    pub(crate) nodes: Vec<Login>,
}

pub(crate) struct Login {
    pub(crate) name: String,
    /// `None` until the cloud has assigned it.
    pub(crate) host: Option<String>,
    pub(crate) port: u16,
    pub(crate) user: String,
    /// The name of the login to go through.
    pub(crate) jump: Option<String>,
    /// `None` leaves the choice of key to the user's agent and usual files.
    pub(crate) identity_file: Option<String>,
    /// `None` leaves the check to the user's own file.
    pub(crate) known_hosts_file: Option<String>,
    /// The keys that our own `known_hosts` lists under `name`.
    pub(crate) host_keys: Vec<String>,
}

impl Login {
    /// A name that never resolves stands in for an unknown address.
    pub(crate) fn host_or_placeholder(&self) -> String {
        self.host
            .clone()
            .unwrap_or_else(|| format!("{}.invalid", self.name))
    }
}

impl Logins {
    pub(crate) fn of(inputs: Inputs<'_>, directory: &str) -> Result<Self> {
        let site = Site {
            inputs,
            directory: directory.trim_end_matches('/'),
        };
        let with_ssh = inputs
            .cluster
            .nodes()
            .iter()
            .filter(|_| inputs.cluster.distribution_kind().uses_ssh());
        Ok(Self {
            bastion: site.bastion()?,
            nodes: with_ssh
                .map(|node| site.node(node))
                .collect::<Result<_>>()?,
        })
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &Login> {
        self.bastion.iter().chain(&self.nodes)
    }

    pub(crate) fn is_provisional(&self) -> bool {
        self.all().any(|login| login.host.is_none())
    }
}

struct Site<'a> {
    inputs: Inputs<'a>,
    directory: &'a str,
}

impl Site<'_> {
    fn bastion(&self) -> Result<Option<Login>> {
        let Inputs { cluster, lock, .. } = self.inputs;
        let name = cluster.bastion_name();
        Ok(match cluster.access_path() {
            AccessPath::Dedicated(_) if cluster.provider_kind().is_cloud() => {
                Some(self.our_machine(&name, self.public_address(&name), None)?)
            }
            AccessPath::Dedicated(_) => {
                Some(self.our_machine(&name, lock.addresses.bastion().first().copied(), None)?)
            }
            AccessPath::Existing(bastion) => Some(self.existing_bastion(name, bastion)),
            _ => None,
        })
    }

    fn existing_bastion(&self, name: String, bastion: &ExistingBastion) -> Login {
        let observed = self
            .inputs
            .lock
            .observed
            .existing_bastion
            .map(|address| address.to_string());
        let own_file = bastion.host_key.as_ref().map(|_| self.path(KNOWN_HOSTS));
        Login {
            name,
            host: bastion.host.clone().or(observed),
            port: bastion.port(),
            user: bastion.user().to_owned(),
            jump: None,
            identity_file: bastion.identity_file.clone(),
            known_hosts_file: own_file.or_else(|| bastion.known_hosts_file.clone()),
            host_keys: bastion.host_key.iter().cloned().collect(),
        }
    }

    fn node(&self, node: &Node) -> Result<Login> {
        let cluster = self.inputs.cluster;
        let private = node
            .reach_at
            .map_or_else(|| self.inputs.address(&node.name), Ok)?;
        let (address, jump) = match cluster.access_path() {
            AccessPath::Private => (Some(private), None),
            AccessPath::Dedicated(_) | AccessPath::Existing(_) => {
                (Some(private), Some(cluster.bastion_name()))
            }
            AccessPath::ControlPlane if !(node.is_control_plane() && node.public_ip) => {
                let entry_point = cluster.control_planes().find(|node| node.public_ip);
                (Some(private), entry_point.map(|node| node.name.clone()))
            }
            _ if !node.platform.owns_machines => (Some(private), None),
            _ => (self.public_address(&node.name), None),
        };
        if node.platform != keelwright_model::ProviderKind::Existing.platform() {
            return self.our_machine(&node.name, address, jump);
        }
        let (ssh, (user, port)) = (cluster.existing_ssh(), cluster.ssh_login_on(node.platform));
        Ok(Login {
            name: node.name.clone(),
            host: address.map(|address| address.to_string()),
            port,
            user: user.to_owned(),
            jump,
            identity_file: ssh.identity_file.clone(),
            known_hosts_file: ssh.known_hosts_file.clone(),
            host_keys: Vec::new(),
        })
    }

    fn our_machine(
        &self,
        name: &str,
        address: Option<IpAddr>,
        jump: Option<String>,
    ) -> Result<Login> {
        let Inputs { cluster, lock, .. } = self.inputs;
        let found = lock
            .machines
            .get(name)
            .filter(|it| it.adopted)
            .and_then(|it| it.login.as_ref());
        Ok(Login {
            name: name.to_owned(),
            host: address.map(|address| address.to_string()),
            port: found.map_or(cluster.ssh_port(), |it| it.port),
            user: found.map_or(cluster.ssh_user(), |it| &it.user).to_owned(),
            jump,
            identity_file: Some(self.path(CLIENT_KEY)),
            known_hosts_file: Some(self.path(KNOWN_HOSTS)),
            host_keys: self.host_keys(name)?,
        })
    }

    /// Until the first login has pinned one, a machine may show its boot key or that key's successor.
    fn host_keys(&self, name: &str) -> Result<Vec<String>> {
        let Inputs { lock, secrets, .. } = self.inputs;
        let generation = lock.generation(name);
        Ok(
            match lock
                .machines
                .get(name)
                .and_then(|machine| machine.host_key.clone())
            {
                Some(pinned) => vec![pinned],
                None => vec![
                    secrets.host_key(name, generation)?.public,
                    secrets.boot_host_key(name, generation)?.public,
                ],
            },
        )
    }

    fn public_address(&self, machine: &str) -> Option<IpAddr> {
        self.inputs
            .lock
            .observed
            .public_addresses(machine)
            .first()
            .copied()
    }

    fn path(&self, file: &str) -> String {
        format!("{}/{file}", self.directory)
    }
}
