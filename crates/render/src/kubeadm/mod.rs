//! kubeadm: its configuration, and what a host needs before it runs.

mod changes;
mod config;
pub mod encryption;
mod endpoint;
mod host;
mod joining;
mod mounts;
mod runtime;

use std::net::Ipv6Addr;

use keelwright_model::releases::OLDEST_KUBEADM_MINOR;
use keelwright_model::{
    Cluster, Cni, Distribution, DistributionKind, KeyPath, Kubeadm, Node, Problem, WarningCode,
};
use serde_json::{Value, json};

pub use self::changes::{ChangedSetting, Part, changes, setting};
pub use self::config::settings;
pub use self::endpoint::{endpoint, endpoint_addresses, hosts_with};
pub use self::host::{
    LOOPBACK_UNIT, PackageSource, SYSCTL, host_files, loopback_removal, loopback_unit,
};
pub(crate) use self::joining::autoscaled_token_secret;
pub use self::joining::{join_config, token_secret};
pub use self::mounts::files as control_plane_files;
pub use self::runtime::{
    CONTAINERD_CONFIG, CONTAINERD_ENVIRONMENT, MIRRORS_FOLDER, containerd_config,
    containerd_environment, is_our_containerd_config, runtime_digest,
};
use crate::file::Authority;
use crate::files::{Files, node_path, per_node, pki};
use crate::settings::ipv6_pods_on_ipv4_nodes;
use crate::{Endpoints, Entry, Error, File, Inputs, NodeFile, Result, kube_vip};

/// A node's own settings: what `kubeadm init` and its phases read.
pub const SETTINGS: &str = "/etc/keelwright/kubeadm.yaml";
/// What `kubeadm join` reads.
pub const JOIN_CONFIG: &str = "/etc/keelwright/join.yaml";
/// kube-vip's static pod.
pub const KUBE_VIP: &str = "/etc/kubernetes/manifests/kube-vip.yaml";

const PKI_FOLDER: &str = "/etc/kubernetes/pki/";
const SIGNER: &str = "/etc/kubernetes/pki/signer.crt";

/// The authorities and the other keys, which every control plane needs.
pub fn authority_files(inputs: Inputs<'_>) -> Result<Vec<NodeFile>> {
    inputs.checked()?;
    let secrets = inputs.secrets;
    let authorities: [(&str, Authority); 3] = [
        ("ca", |it| Ok(&it.kubeadm()?.ca)),
        ("front-proxy-ca", |it| Ok(&it.kubeadm()?.front_proxy_ca)),
        ("etcd/ca", |it| Ok(&it.kubeadm()?.etcd_ca)),
    ];
    let mut files = Vec::new();
    for (name, of) in authorities {
        files.extend(NodeFile::authority(
            &format!("{PKI_FOLDER}{name}"),
            secrets,
            of,
        )?);
    }
    files.extend([
        NodeFile::private(
            format!("{PKI_FOLDER}sa.key"),
            secrets.kubeadm()?.service_account_key.expose_pem(),
        ),
        NodeFile::public(
            format!("{PKI_FOLDER}sa.pub"),
            secrets.bundle(|it| it.kubeadm()?.service_account_key.public_pem())?,
        ),
    ]);
    if has_signer_file(inputs) {
        files.push(NodeFile::public(SIGNER, secrets.kubernetes_ca()?.pem()));
    }
    files.extend(encryption::files(inputs)?);
    Ok(files)
}

/// The controller manager takes no bundle to sign with, so from the first rotation of the
/// authority on it has a file of its own.
fn has_signer_file(inputs: Inputs<'_>) -> bool {
    let secrets = inputs.secrets;
    secrets
        .generations()
        .any(|it| it.kubernetes_ca().ok() != secrets.kubernetes_ca().ok())
}

/// kube-vip for a running control plane, if the cluster has a virtual address.
pub fn kube_vip(inputs: Inputs<'_>, node: &Node) -> Result<Option<NodeFile>> {
    inputs.checked()?;
    kube_vip::manifest(inputs, node, KUBE_VIP, "/etc/kubernetes/admin.conf")
}

/// kube-vip for the founder while `kubeadm init` runs. `admin.conf` gets its rights only through
/// the API, which is behind the very address that kube-vip is to bring up.
pub fn founding_kube_vip(inputs: Inputs<'_>, node: &Node) -> Result<Option<NodeFile>> {
    inputs.checked()?;
    kube_vip::manifest(inputs, node, KUBE_VIP, "/etc/kubernetes/super-admin.conf")
}

/// A Service that offers CoreDNS at `network.clusterDns`, if that is not the tenth service address:
/// kubeadm puts its own there whatever the kubelets are told.
pub fn dns_service(inputs: Inputs<'_>) -> Result<Option<Value>> {
    inputs.checked()?;
    let plan = &inputs.lock.addresses;
    let Some((&address, range)) = plan.cluster_dns().first().zip(plan.services().first()) else {
        return Ok(None);
    };
    let tenth = range.hosts().filter(|host| *host != range.network()).nth(9);
    let port = |name, protocol| json!({"name": name, "port": 53, "protocol": protocol});
    Ok((tenth != Some(address)).then(|| {
        json!({
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": {"name": "cluster-dns", "namespace": "kube-system"},
            "spec": {
                "clusterIP": address,
                "selector": {"k8s-app": "kube-dns"},
                "ports": [port("dns", "UDP"), port("dns-tcp", "TCP")],
            },
        })
    }))
}

fn section(cluster: &Cluster) -> Result<&Kubeadm> {
    match cluster.distribution() {
        Distribution::Kubeadm(kubeadm) => Ok(kubeadm),
        _ => Err(Error::OtherDistribution(DistributionKind::Kubeadm)),
    }
}

pub(crate) fn check(cluster: &Cluster, kubeadm: &Kubeadm) -> Vec<Problem> {
    let too_old = (kubeadm.version.major(), kubeadm.version.minor()) < (1, OLDEST_KUBEADM_MINOR);
    let problem = too_old.then(|| {
        Problem::error(
            KeyPath::from("distribution.kubeadm.version"),
            format!(
                "kubeadm {} cannot read the configuration that Keelwright writes",
                kubeadm.version
            ),
            format!("use v1.{OLDEST_KUBEADM_MINOR}.0 or later"),
        )
    });
    let families = ipv6_pods_on_ipv4_nodes(cluster).filter(|_| cluster.cni() == Cni::Flannel);
    let repository = kubeadm.image_repository.as_deref();
    let repository = repository.filter(|it| !is_repository(it)).map(|it| {
        Problem::error(
            "distribution.kubeadm.imageRepository",
            format!("`{it}` is not an image repository"),
            "write a host and a path in lower case, with no scheme, tag or final `/`, like `mirror.example.com/k8s`",
        )
    });
    let endpoint = kubeadm
        .control_plane_endpoint
        .as_deref()
        .filter(|it| !is_endpoint(it))
        .map(|it| {
            Problem::error(
                "distribution.kubeadm.controlPlaneEndpoint",
                format!("`{it}` is not a host and a port"),
                "write it like `api.example.com:6443`",
            )
        });
    problem
        .into_iter()
        .chain(repository)
        .chain(endpoint)
        .chain(families)
        .collect()
}

/// What keeps a control plane from starting, unless it `runs` and so shows otherwise.
pub(crate) fn check_planned(cluster: &Cluster, kubeadm: &Kubeadm, runs: bool) -> Vec<Problem> {
    const LEAST_MEMORY: u64 = 1800 << 20;
    let small = cluster
        .control_planes()
        .filter(|node| node.machine.cores() < 2 || node.machine.memory().bytes() < LEAST_MEMORY);
    let small = small.map(|node| {
        let cause = "kubeadm refuses a control plane with less than 2 cores and about 2GiB";
        Problem::error(node.path.key("machine"), cause, "make it larger")
    });
    let problems = mounts::unseen(kubeadm).into_iter().chain(small);
    problems
        .map(|it| crate::settings::refused_unless(WarningCode::KubeadmPreflight, runs, it))
        .collect()
}

fn is_endpoint(text: &str) -> bool {
    let has_port = text
        .rsplit_once(':')
        .is_some_and(|(_, port)| port.parse::<std::num::NonZeroU16>().is_ok());
    has_port && !text.contains('/') && is_repository(text)
}

/// Whether `TEXT/kube-apiserver` is an image's name.
fn is_repository(text: &str) -> bool {
    let is_plain = |it: char| it.is_ascii_lowercase() || it.is_ascii_digit();
    let is_component = |part: &str| {
        let is_joint = |it: &str| matches!(it, "." | "_" | "__") || it.bytes().all(|it| it == b'-');
        part.starts_with(is_plain) && part.ends_with(is_plain) && part.split(is_plain).all(is_joint)
    };
    let is_registry = |part: &str| {
        let is_port = |port: &str| port.parse::<u16>().is_ok();
        let with_port = part.rsplit_once(':').filter(|(_, port)| is_port(port));
        let host = with_port.map_or(part, |(host, _)| host);
        match host.strip_prefix('[').and_then(|it| it.strip_suffix(']')) {
            Some(address) => address.parse::<Ipv6Addr>().is_ok(),
            None => is_component(&host.to_lowercase()) && !host.contains('_'),
        }
    };
    let mut parts = text.split('/');
    parts
        .next()
        .is_some_and(|first| is_registry(first) || is_component(first))
        && parts.all(is_component)
}

pub(crate) fn files(inputs: Inputs<'_>) -> Files<'_> {
    let nodes = per_node(inputs, move |node| output_files(inputs, node));
    Box::new(pki(PKI_FOLDER, authority_files(inputs)).chain(nodes))
}

/// `kubeadm.yaml` is the file with which the node enters the cluster.
pub(crate) fn output_files(inputs: Inputs<'_>, node: &Node) -> Result<Vec<File>> {
    let path = |name| node_path(&node.name, name);
    let lacks_sans = Endpoints::of(inputs.cluster, inputs.lock)?.lacks_sans_of(inputs.lock, node);
    let own = settings(inputs, node)?;
    let mut files = match Entry::at_first(inputs.cluster, node) {
        Entry::Found => vec![own.copy_to(path("kubeadm.yaml")).provisional_if(lacks_sans)],
        Entry::Join { .. } => vec![
            join_config(inputs, node)?.copy_to(path("kubeadm.yaml")),
            own.copy_to(path("kubeadm-settings.yaml"))
                .provisional_if(lacks_sans),
        ],
    };
    files.extend(kube_vip(inputs, node)?.map(|file| file.copy_to(path("kube-vip.yaml"))));
    Ok(files)
}
