//! Running clusters as other tools leave them, for `adopt` to take over.
//!
//! Each is built the way its tool builds it, and by none of Keelwright's own code. Each function
//! takes a sandbox without delays, and a folder for the files that the tool's user would have.

mod by_hand;
mod hcloud_k3s;
mod hetzner;
mod hetzner_k3s;
mod kube_hetzner;
mod objects;
mod proxmox;
mod talos;

use std::fs::Permissions;
use std::net::IpAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use keelwright_sandbox::{Sandbox, Service};
use serde_json::Value;

pub use self::by_hand::{k3s, kubeadm};
pub use self::hcloud_k3s::{hcloud_k3s, hcloud_k3s_without_bastion};
pub use self::hetzner_k3s::{hetzner_k3s, hetzner_k3s_without_load_balancer};
pub use self::kube_hetzner::kube_hetzner;
pub use self::proxmox::{talhelper, talos_by_terraform};

/// The release of Kubernetes in every cluster. It is one minor behind, so that an upgrade can follow.
pub const KUBERNETES: &str = "v1.36.2";
/// That of k3s.
pub const K3S: &str = "v1.36.2+k3s1";
/// That of Talos.
pub const TALOS: &str = "v1.13.5";

/// A running cluster, and what its owner has.
#[derive(Debug)]
pub struct Foreign {
    /// The tool's own configuration. A cluster made by hand has a cluster file that lists its machines.
    pub source: PathBuf,
    /// The private SSH key, or the talosconfig.
    pub key: PathBuf,
    /// Absent where the tool checks no host keys, or uses no SSH.
    pub known_hosts: Option<PathBuf>,
    /// Three control planes, with the founder first, and then the workers.
    pub nodes: Vec<Node>,
}

/// One of its machines.
#[derive(Clone, Debug)]
pub struct Node {
    /// The name of the machine, of its host and of its Node.
    pub name: String,
    /// Its address in the cluster's network.
    pub address: IpAddr,
    /// Its IPv4 address on the internet.
    pub public: Option<IpAddr>,
    /// Whether it is a control plane.
    pub is_control_plane: bool,
}

/// Machines at 192.168.10.`first` and on, with three control planes and a worker.
fn on_the_lan(names: [&str; 4], first: u8) -> Vec<Node> {
    let node = |(name, index): (&str, u8)| Node {
        name: name.to_owned(),
        address: IpAddr::from([192, 168, 10, first + index]),
        public: None,
        is_control_plane: index < 3,
    };
    names.into_iter().zip(0..).map(node).collect()
}

/// Runs a command line as root.
fn run(sandbox: &Sandbox, machine: &str, command: &str) -> String {
    let output = sandbox.machines().unwrap().run(machine, command);
    output.unwrap_or_else(|error| panic!("{machine}: {command}: {error}"))
}

async fn call(sandbox: &Sandbox, service: Service, method: &str, path: &str, body: Value) -> Value {
    let reply = sandbox.call(service, method, path, body).await.unwrap();
    assert!(reply.status < 300, "{method} {path}: {}", reply.body);
    reply.body
}

/// Writes a file that only its owner can read.
fn save(folder: &Path, name: &str, text: &str) -> PathBuf {
    let path = folder.join(name);
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(&path, text).unwrap();
    std::fs::set_permissions(&path, Permissions::from_mode(0o600)).unwrap();
    path
}

fn yaml(value: &Value) -> String {
    serde_saphyr::to_string(value).unwrap()
}
