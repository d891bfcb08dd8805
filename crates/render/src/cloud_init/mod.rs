//! What machines with a general-purpose image boot with.

pub(crate) mod first_boot;
mod flat_network;
pub(crate) mod nat;
pub mod os;
mod volumes;

use serde::Serialize;

pub use self::flat_network::network_config;
pub use self::volumes::{Mount, mounts};
use crate::NodeFile;
use crate::files::{Files, lazily, node_path};
use crate::{Error, File, Inputs, Result, yaml};
use keelwright_model::{Cluster, Node, PoolOs};

#[derive(Default, Serialize)]
pub(crate) struct CloudConfig<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    hostname: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) manage_etc_hosts: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    timezone: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    locale: Option<String>,
    users: Vec<User<'a>>,
    disable_root: bool,
    allow_public_ssh_keys: bool,
    ssh_pwauth: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    ssh_keys: Option<HostKey<'a>>,
    /// Runs at every boot, before anything is downloaded.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) bootcmd: Vec<String>,
    write_files: Vec<WriteFile>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    packages: Vec<String>,
    /// Runs at the first boot, after the packages are installed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) runcmd: Vec<String>,
}

#[derive(Serialize)]
struct User<'a> {
    name: &'a str,
    shell: &'a str,
    sudo: &'a str,
    lock_passwd: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    ssh_authorized_keys: Vec<String>,
}

#[derive(Default, Serialize)]
struct HostKey<'a> {
    ed25519_private: &'a str,
    ed25519_public: &'a str,
}

#[derive(Serialize)]
struct WriteFile {
    path: String,
    content: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    permissions: Option<String>,
}

impl<'a> CloudConfig<'a> {
    /// What every machine has: its user with these keys, its SSH server, the proxy, and these settings.
    pub(crate) fn new(cluster: &'a Cluster, os: &PoolOs, ssh_authorized_keys: Vec<String>) -> Self {
        let mut config = Self {
            timezone: os.timezone.clone(),
            locale: os.locale.clone(),
            users: vec![User {
                name: cluster.os().user(),
                shell: "/bin/bash",
                sudo: "ALL=(ALL) NOPASSWD:ALL",
                lock_passwd: true,
                ssh_authorized_keys,
            }],
            disable_root: true,
            packages: os.packages.clone(),
            ..Self::default()
        };
        config.configure_sshd(cluster.os().ssh_port());
        if let Some(proxy) = crate::outbound::apt_proxy(cluster) {
            config.put(&proxy);
        }
        config
    }

    pub(crate) fn text(&self) -> Result<String> {
        Ok(format!("#cloud-config\n{}", yaml::document(self)?))
    }

    pub(crate) fn write(&mut self, path: &str, content: String) {
        self.put(&NodeFile::public(path, content));
    }

    pub(crate) fn put(&mut self, file: &NodeFile) {
        let permissions = (file.mode != 0o644).then(|| format!("{:04o}", file.mode));
        self.write_files.push(WriteFile {
            path: file.path.clone(),
            content: file.content.clone(),
            permissions,
        });
    }

    fn install(&mut self, package: &str) {
        if self.packages.iter().all(|it| it != package) {
            self.packages.push(package.to_owned());
        }
    }

    fn configure_sshd(&mut self, port: u16) {
        let settings = os::sshd_settings(&[port]);
        self.write(&settings.path, settings.content);
        if port != 22 {
            // Where systemd holds the socket, it takes the port from sshd's settings on a reload.
            self.runcmd.extend(
                [
                    "systemctl daemon-reload",
                    "if systemctl is-active ssh.socket; then systemctl restart ssh.socket; fi",
                    "systemctl restart ssh",
                ]
                .map(str::to_owned),
            );
        }
    }
}

/// The public keys that may log in to a machine: Keelwright's own, then `access.sshKeys`.
pub fn authorized_keys(inputs: Inputs<'_>) -> Result<Vec<String>> {
    inputs.checked()?;
    let own = inputs
        .secrets
        .accepted()
        .map(|it| Ok(format!("{} keelwright", it.ssh_client_key()?.public)));
    let mut own = own.collect::<Result<Vec<_>>>()?;
    own.dedup();
    let users = inputs
        .cluster
        .access()
        .ssh_keys
        .iter()
        .map(|key| key.trim().to_owned());
    Ok(own.into_iter().chain(users).collect())
}

pub(crate) fn user_data(inputs: Inputs<'_>, machine: &str) -> Result<File> {
    let os = inputs.cluster.os();
    let host_key = inputs
        .secrets
        .boot_host_key(machine, inputs.lock.generation(machine))?;
    let mut config = CloudConfig::new(inputs.cluster, &os.for_pools(), authorized_keys(inputs)?);
    config.hostname = Some(machine);
    config.ssh_keys = Some(HostKey {
        ed25519_private: host_key.private.expose(),
        ed25519_public: &host_key.public,
    });

    let mut complete = true;
    if inputs.is_dedicated_bastion(machine) {
        nat::forward(&mut config, inputs);
    } else {
        let node = inputs.node(machine)?;
        nat::configure_egress(&mut config, inputs, node)?;
        complete = volumes::mount_at_first_boot(&mut config, inputs, node)?;
    }
    config.runcmd.extend(os.commands.iter().cloned());

    Ok(File::secret(node_path(machine, "user-data"), config.text()?).provisional_if(!complete))
}

/// The boot files of every machine that runs cloud-init.
pub(crate) fn files(inputs: Inputs<'_>) -> Files<'_> {
    let cluster = inputs.cluster;
    let nodes = nodes(cluster).map(|node| node.name.clone());
    let bastion = cluster.dedicated_bastion().map(|_| cluster.bastion_name());
    let machines = nodes.chain(bastion);
    Box::new(machines.flat_map(move |machine| lazily(move || machine_files(inputs, &machine))))
}

/// The nodes that boot with cloud-init.
pub(crate) fn nodes(cluster: &Cluster) -> impl Iterator<Item = &Node> {
    let nodes_use_it = cluster.distribution_kind().uses_ssh() && cluster.platform().owns_machines;
    cluster.providers_nodes().filter(move |_| nodes_use_it)
}

pub(crate) fn machine_files(inputs: Inputs<'_>, machine: &str) -> Result<Vec<File>> {
    let network = network_config(inputs, machine)?;
    Ok(std::iter::once(user_data(inputs, machine)?)
        .chain(network)
        .collect())
}

/// One word of a shell command.
pub(crate) fn quoted(text: &str) -> Result<String> {
    let word = shlex::try_quote(text);
    word.map(String::from).map_err(|_| Error::Unquotable {
        text: text.to_owned(),
        place: "a shell command",
    })
}
