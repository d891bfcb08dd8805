//! Large clusters on Azure, which gives each pool a subnet and admits thousands of machines.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Programs, Result, process};

pub(crate) const NAME: &str = "fleet";
pub(crate) const NETWORK: &str = "10.0.0.0/14";
pub(crate) const TALOS: &str = "v1.12.6";
pub(crate) const KUBERNETES: &str = "v1.34.3";

const CONTROL_PLANES: usize = 3;
const NODES_PER_POOL: usize = 50;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Distribution {
    K3s,
    Kubeadm,
    Talos,
}

impl Distribution {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::K3s => "k3s",
            Self::Kubeadm => "kubeadm",
            Self::Talos => "Talos",
        }
    }

    pub(crate) fn settings(self) -> Value {
        match self {
            Self::K3s => json!({"k3s": {"version": format!("{KUBERNETES}+k3s1")}}),
            Self::Kubeadm => json!({"kubeadm": {"version": KUBERNETES}}),
            Self::Talos => json!({"talos": {"version": TALOS, "kubernetes": KUBERNETES}}),
        }
    }
}

/// A cluster with one pool for every 50 nodes, the control plane's included.
#[derive(Clone, Copy)]
pub(crate) struct Fleet {
    pub(crate) distribution: Distribution,
    pub(crate) nodes: usize,
}

impl Fleet {
    /// Each pool's name and size. The control plane's comes first.
    pub(crate) fn pools(self) -> impl Iterator<Item = (String, usize)> {
        let (pools, workers) = (self.nodes / NODES_PER_POOL - 1, self.nodes - CONTROL_PLANES);
        let share = move |pool| workers / pools + usize::from(pool < workers % pools);
        std::iter::once(("control".to_owned(), CONTROL_PLANES))
            .chain((0..pools).map(move |pool| (format!("pool{pool}"), share(pool))))
    }

    /// A new folder that holds its cluster file and nothing else.
    pub(crate) fn checkout(self) -> Result<Checkout> {
        let pools = self.pools().enumerate().map(|(position, (name, count))| {
            let role = if position == 0 { "controlPlane" } else { "worker" };
            json!({"name": name, "role": role, "count": count, "machine": {"type": "Standard_D4s_v5"}})
        });
        let cluster = json!({
            "version": 1,
            "name": NAME,
            "provider": {"azure": {"subscription": "00000000-0000-0000-0000-000000000000", "location": "uksouth", "outbound": "natGateway"}},
            "distribution": self.distribution.settings(),
            "network": {"cidr": NETWORK, "pods": "10.64.0.0/11"},
            "access": {"allow": ["203.0.113.0/24"]},
            "pools": pools.collect::<Vec<_>>(),
        });
        Checkout::of(&cluster)
    }
}

/// A user's folder, which is removed when this is dropped.
pub(crate) struct Checkout {
    pub(crate) folder: TempDir,
}

impl Checkout {
    pub(crate) fn of(cluster: &Value) -> Result<Self> {
        let folder = TempDir::new()?;
        fs::write(
            folder.path().join("cluster.yaml"),
            serde_saphyr::to_string(cluster)?,
        )?;
        Ok(Self { folder })
    }

    pub(crate) fn addresses(&self, programs: &Programs) -> Command {
        self.command(programs, &["addresses", "-o", "json"])
    }

    pub(crate) fn render(&self, programs: &Programs) -> Command {
        self.command(programs, &["render", "--dir", "out"])
    }

    /// Renders once, so that later runs find the lock and the secrets. The search for an RSA key
    /// takes a random time.
    pub(crate) fn with_secrets(self, programs: &Programs) -> Result<Self> {
        process::output(&mut self.render(programs))?;
        Ok(self)
    }

    /// As [`render`](Self::render), once the last run's output has been removed.
    pub(crate) fn render_anew(&self, programs: &Programs) -> Result<Command> {
        fs::remove_dir_all(self.folder.path().join("out"))?;
        Ok(self.render(programs))
    }

    pub(crate) fn command(&self, programs: &Programs, arguments: &[&str]) -> Command {
        let mut command = Command::new(&programs.keelwright);
        command.current_dir(&self.folder).args(arguments);
        command
    }
}
