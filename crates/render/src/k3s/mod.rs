//! k3s: its configuration, its service, and where its releases are.

mod check;
mod config;
mod installed;
mod known;
mod service;
pub mod shared;

use keelwright_model::{Architecture, K3s, Node};
use serde_json::{Map, Value, json};

pub(crate) use self::check::{check, unknown_options};
pub use self::config::{changed_options, inherited_options, stated_encryption};
pub use self::installed::Installed;
pub use self::service::unit;
use crate::file::Authority;
use crate::files::{Files, node_path, per_node, pki};
use crate::{Endpoints, Entry, File, Inputs, NodeFile, Result, kube_vip, yaml};

/// Where the program is installed.
pub const BINARY: &str = "/usr/local/bin/k3s";
/// Where k3s reads its options.
pub const CONFIG: &str = "/etc/rancher/k3s/config.yaml";
/// The files of [`node_files`] that not every node has. One that is no longer wanted must be removed.
pub const OPTIONAL_FILES: &[&str] = &[REGISTRIES, KUBE_VIP, service::INTERFACE_SCRIPT];

/// Where k3s reads its mirrors and logins.
pub const REGISTRIES: &str = "/etc/rancher/k3s/registries.yaml";
/// kube-vip's static pod.
pub const KUBE_VIP: &str = "/var/lib/rancher/k3s/agent/pod-manifests/kube-vip.yaml";
const ADMIN_KUBECONFIG: &str = "/etc/rancher/k3s/k3s.yaml";
const TLS_FOLDER: &str = "/var/lib/rancher/k3s/server/tls/";
const RELEASES: &str = "https://github.com/k3s-io/k3s/releases/download";

/// Where one release's program and its checksum are.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Download {
    /// The program's URL.
    pub binary_url: String,
    /// The URL of a list in `sha256sum`'s format.
    pub checksums_url: String,
    /// The program's name in that list.
    pub binary_name: &'static str,
}

impl Download {
    /// The release that the cluster file names.
    pub fn of(k3s: &K3s, architecture: Architecture) -> Self {
        let base = k3s
            .download_url
            .as_deref()
            .unwrap_or(RELEASES)
            .trim_end_matches('/');
        let release = format!("{base}/{}", k3s.version.to_string().replace('+', "%2B"));
        let binary_name = if architecture == Architecture::Arm64 {
            "k3s-arm64"
        } else {
            "k3s"
        };
        Self {
            binary_url: format!("{release}/{binary_name}"),
            checksums_url: format!("{release}/sha256sum-{architecture}.txt"),
            binary_name,
        }
    }
}

/// What belongs on a node for as long as it runs. The first file is [`CONFIG`].
pub fn node_files(inputs: Inputs<'_>, node: &Node, entry: Entry<'_>) -> Result<Vec<NodeFile>> {
    inputs.checked()?;
    let mut files = vec![NodeFile::private(
        CONFIG,
        yaml::document(&config::options(inputs, node, entry)?)?,
    )];
    files.extend(registries(inputs)?);
    files.extend(service::files(inputs, node)?);
    files.extend(kube_vip::manifest(
        inputs,
        node,
        KUBE_VIP,
        ADMIN_KUBECONFIG,
    )?);
    Ok(files)
}

/// The authorities, for the founder before its first start and for no other node: k3s hands them
/// on through its datastore, and refuses to start beside newer files that differ.
pub fn authority_files(inputs: Inputs<'_>) -> Result<Vec<NodeFile>> {
    inputs.checked()?;
    let authorities: [(&str, Authority); 5] = [
        ("server-ca", |it| Ok(&it.k3s()?.server_ca)),
        ("client-ca", |it| Ok(&it.k3s()?.client_ca)),
        ("request-header-ca", |it| Ok(&it.k3s()?.request_header_ca)),
        ("etcd/server-ca", |it| Ok(&it.k3s()?.etcd_server_ca)),
        ("etcd/peer-ca", |it| Ok(&it.k3s()?.etcd_peer_ca)),
    ];
    let mut files = Vec::new();
    for (name, of) in authorities {
        files.extend(NodeFile::authority(
            &format!("{TLS_FOLDER}{name}"),
            inputs.secrets,
            of,
        )?);
    }
    // The first key signs, and all of them verify.
    let keys =
        (inputs.secrets).bundle(|it| Ok(it.k3s()?.service_account_key.expose_pem().to_owned()))?;
    files.push(NodeFile::private(format!("{TLS_FOLDER}service.key"), keys));
    Ok(files)
}

fn registries(inputs: Inputs<'_>) -> Result<Option<NodeFile>> {
    let mirrors = inputs.cluster.registry_mirrors();
    let mirrors: Map<String, Value> = mirrors
        .iter()
        .map(|(registry, endpoints)| (registry.clone(), json!({"endpoint": endpoints.0})))
        .collect();
    let sections = [
        ("mirrors", mirrors),
        ("configs", crate::outbound::registry_logins(inputs)?),
    ];
    let sections = sections
        .into_iter()
        .filter(|(_, entries)| !entries.is_empty());
    let sections = Map::from_iter(sections.map(|(key, it)| (key.to_owned(), it.into())));
    if sections.is_empty() {
        return Ok(None);
    }
    Ok(Some(NodeFile::private(
        REGISTRIES,
        yaml::document(&sections)?,
    )))
}

pub(crate) fn files(inputs: Inputs<'_>) -> Files<'_> {
    let nodes = per_node(inputs, move |node| output_files(inputs, node));
    Box::new(pki(TLS_FOLDER, authority_files(inputs)).chain(nodes))
}

pub(crate) fn output_files(inputs: Inputs<'_>, node: &Node) -> Result<Vec<File>> {
    let lacks_sans = Endpoints::of(inputs.cluster, inputs.lock)?.lacks_sans_of(inputs.lock, node);
    let copy = |file: NodeFile| {
        let is_config = file.path == CONFIG;
        let path = node_path(&node.name, if is_config { "k3s.yaml" } else { file.name() });
        file.copy_to(path).provisional_if(is_config && lacks_sans)
    };
    let files = node_files(inputs, node, Entry::at_first(inputs.cluster, node))?;
    Ok(files.into_iter().map(copy).collect())
}
