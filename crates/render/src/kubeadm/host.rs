//! Packages and kernel settings of a Debian or Ubuntu host.

use ipnet::IpNet;
use keelwright_model::{Kubeadm, Node};

use crate::{Endpoints, Inputs, NodeFile, Result};

/// The kernel settings, for `sysctl -p`.
pub const SYSCTL: &str = "/etc/sysctl.d/90-kubernetes.conf";
/// The name of [`loopback_unit`].
pub const LOOPBACK_UNIT: &str = "keelwright-api-loopback.service";
/// The apt repository of one Kubernetes minor release.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PackageSource {
    /// Its URL.
    pub url: String,
    /// The URL of its signing key.
    pub key_url: String,
    /// Where that key belongs.
    pub key_path: &'static str,
    /// Its entry among apt's sources.
    pub list: NodeFile,
    /// What follows `NAME=` to choose the release, whichever revision its packages have.
    pub version_pattern: String,
}

impl PackageSource {
    /// The repository that holds the cluster's version.
    pub fn of(kubeadm: &Kubeadm) -> Self {
        let version = &kubeadm.version;

        let (major, minor, patch) = (version.major(), version.minor(), version.patch());
        let url = kubeadm.package_url();
        let key_path = "/etc/apt/keyrings/kubernetes.asc";
        // All minor releases have one key, and those past their end of life keep an expired copy of it.
        let mut signed_anew = kubeadm.clone();
        if kubeadm.package_repository.is_none() {
            let newest = minor.max(keelwright_model::releases::NEWEST_KUBERNETES_MINOR);
            signed_anew.version = keelwright_model::Version::new(major, newest, 0);
        }
        Self {
            key_url: format!("{}Release.key", signed_anew.package_url()),
            key_path,
            list: NodeFile::public(
                "/etc/apt/sources.list.d/kubernetes.list",
                format!("deb [signed-by={key_path}] {url} /\n"),
            ),
            version_pattern: format!("{major}.{minor}.{patch}-*"),
            url,
        }
    }
}

/// The files that every node has and that take effect without a restart.
pub fn host_files(inputs: Inputs<'_>) -> Result<Vec<NodeFile>> {
    inputs.checked()?;
    let mut sysctl = "net.ipv4.ip_forward = 1\n".to_owned();
    if inputs
        .lock
        .addresses
        .pods()
        .iter()
        .any(|range| range.addr().is_ipv6())
    {
        sysctl.push_str("net.ipv6.conf.all.forwarding = 1\nnet.ipv6.conf.default.forwarding = 1\n");
    }
    let mut files = vec![
        NodeFile::public(SYSCTL, sysctl),
        NodeFile::public(
            "/etc/modules-load.d/kubernetes.conf",
            "overlay\nbr_netfilter\n",
        ),
    ];
    files.extend(super::runtime::files(inputs)?);
    Ok(files)
}

/// A unit that makes a control plane answer at the shared address itself, where calling the load
/// balancer would hang. It must not run before the node's own API server does, except on the founder.
pub fn loopback_unit(inputs: Inputs<'_>, node: &Node) -> Result<Option<NodeFile>> {
    inputs.checked()?;
    Ok(loopback_address(inputs, node)?.map(|address| {
        let text = format!(
            "\
[Unit]
Description=The API's shared address on the loopback link
Before=kubelet.service

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=ip address replace {address} dev lo
ExecStop=ip address delete {address} dev lo

[Install]
WantedBy=multi-user.target
"
        );
        NodeFile::public(format!("/etc/systemd/system/{LOOPBACK_UNIT}"), text)
    }))
}

/// The command that takes the address of [`loopback_unit`] off again, so that a wiped control plane
/// can reach the others to rejoin. It succeeds if the address is gone already.
pub fn loopback_removal(inputs: Inputs<'_>, node: &Node) -> Result<Option<Vec<String>>> {
    inputs.checked()?;
    Ok(loopback_address(inputs, node)?.map(|address| {
        let words = [
            "ip",
            "address",
            "flush",
            "dev",
            "lo",
            "to",
            &address.to_string(),
        ];
        words.map(str::to_owned).into()
    }))
}

fn loopback_address(inputs: Inputs<'_>, node: &Node) -> Result<Option<IpNet>> {
    let endpoints = Endpoints::of(inputs.cluster, inputs.lock)?;
    let is_unusable = endpoints.shared_for(inputs.cluster, node).is_none();
    Ok(endpoints.shared.filter(|_| is_unusable).map(IpNet::from))
}
