//! Which Kubernetes runs on the machines.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Options, section};
use crate::value::keyword;
use crate::{Patch, Version};

/// Which Kubernetes runs on the machines.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Distribution {
    /// k3s.
    K3s(K3s),
    /// Talos Linux.
    Talos(Talos),
    /// Upstream Kubernetes, set up by kubeadm.
    Kubeadm(Kubeadm),
    /// OpenShift, on Azure.
    OpenShift(OpenShift),
}

keyword! {
    /// A [`Distribution`] without its settings.
    pub enum DistributionKind {
        /// k3s.
        #[default]
        K3s = "k3s",
        /// Talos Linux.
        Talos = "talos",
        /// Upstream Kubernetes, set up by kubeadm.
        Kubeadm = "kubeadm",
        /// OpenShift.
        OpenShift = "openshift",
    }
}

impl Distribution {
    /// Which distribution it is.
    pub fn kind(&self) -> DistributionKind {
        match self {
            Self::K3s(_) => DistributionKind::K3s,
            Self::Talos(_) => DistributionKind::Talos,
            Self::Kubeadm(_) => DistributionKind::Kubeadm,
            Self::OpenShift(_) => DistributionKind::OpenShift,
        }
    }

    /// The version that kubelets report. OpenShift's is its installer's business.
    pub fn kubernetes_version(&self) -> Option<&Version> {
        match self {
            Self::K3s(k3s) => Some(&k3s.version),
            Self::Talos(talos) => Some(&talos.kubernetes),
            Self::Kubeadm(kubeadm) => Some(&kubeadm.version),
            Self::OpenShift(_) => None,
        }
    }
}

section! {
    /// k3s.
    #[schemars(extend("required" = ["version"]))]
    pub struct K3s {
        /// The release, such as `v1.37.1+k3s1`.
        pub version: Version,
        /// The URL below which `VERSION/k3s` and its checksums lie. Default: k3s's releases.
        pub download_url: Option<String>,
        /// Keys of k3s's `config.yaml` for every node. Workers skip those that only servers know.
        pub options: Options,
        /// The same, for control planes only.
        pub server_options: Options,
        /// The same, for workers only.
        pub agent_options: Options,
    }
}

section! {
    /// k3s settings of a pool or node.
    pub struct K3sNode {
        /// Keys of k3s's `config.yaml`. Each replaces the same key of a wider level.
        pub options: Options,
    }
}

section! {
    /// Talos Linux.
    #[schemars(extend("required" = ["version", "kubernetes"]))]
    pub struct Talos {
        /// The Talos release, such as `v1.14.2`.
        pub version: Version,
        /// The Kubernetes release, such as `v1.37.1`.
        pub kubernetes: Version,
        /// The Image Factory's URL. Default: `https://factory.talos.dev`.
        pub factory_url: Option<String>,
        /// The id of a ready-made schematic, instead of `extensions` and `kernelArgs`.
        pub schematic: Option<String>,
        /// Official system extensions, such as `siderolabs/iscsi-tools`.
        pub extensions: Vec<String>,
        /// Extra kernel arguments.
        pub kernel_args: Vec<String>,
        /// The overlay of a single-board computer.
        pub overlay: Option<TalosOverlay>,
        /// Uses the Secure Boot images.
        pub secure_boot: Option<bool>,
        /// The platform of the image that existing machines booted, such as `nocloud`. Default: `metal`.
        pub platform: Option<String>,
        /// The device to install to. Default: the provider's boot disk.
        pub install_disk: Option<String>,
        /// Talos's `diskSelector`, instead of `installDisk`.
        pub install_disk_selector: BTreeMap<String, String>,
        /// URLs of a network plugin's manifests, instead of `addons.cni`.
        pub cni_manifests: Vec<String>,
        /// The NVIDIA driver branch for nodes tagged `gpu`. Default: `production`.
        pub nvidia_branch: NvidiaBranch,
        /// Patches for every node.
        pub patches: Vec<Patch>,
        /// Patches for control planes, applied after `patches`.
        pub control_plane_patches: Vec<Patch>,
        /// Patches for workers, applied after `patches`.
        pub worker_patches: Vec<Patch>,
    }
}

section! {
    /// What a single-board computer needs beside Talos itself.
    #[schemars(extend("required" = ["name", "image"]))]
    pub struct TalosOverlay {
        /// Its name, such as `rpi_generic`.
        pub name: String,
        /// Its image, such as `siderolabs/sbc-raspberrypi`.
        pub image: String,
    }
}

keyword! {
    /// A line of NVIDIA's drivers.
    #[non_exhaustive]
    pub enum NvidiaBranch {
        /// The newest stable drivers.
        #[default]
        Production = "production",
        /// The long-term support drivers.
        Lts = "lts",
    }
}

section! {
    /// Talos settings of a pool or node.
    pub struct TalosNode {
        /// The id of a ready-made schematic. It replaces wider levels' image settings.
        pub schematic: Option<String>,
        /// System extensions, added to those of wider levels.
        pub extensions: Vec<String>,
        /// Kernel arguments, added to those of wider levels.
        pub kernel_args: Vec<String>,
        /// The overlay of a single-board computer.
        pub overlay: Option<TalosOverlay>,
        /// Uses the Secure Boot images.
        pub secure_boot: Option<bool>,
        /// The platform of the image that existing machines booted, such as `nocloud`. Default: `metal`.
        pub platform: Option<String>,
        /// The device to install to.
        pub install_disk: Option<String>,
        /// Talos's `diskSelector`, instead of `installDisk`.
        pub install_disk_selector: BTreeMap<String, String>,
        /// Patches, applied after those of wider levels.
        pub patches: Vec<Patch>,
    }
}

section! {
    /// Upstream Kubernetes, set up by kubeadm. Arguments are named without their dashes.
    #[schemars(extend("required" = ["version"]))]
    pub struct Kubeadm {
        /// The Kubernetes release, such as `v1.37.1`.
        pub version: Version,
        /// Where control-plane images come from. Default: `registry.k8s.io`.
        pub image_repository: Option<String>,
        /// The URL below which `v1.MINOR/deb/` is the apt repository of each minor release.
        /// Default: `https://pkgs.k8s.io/core:/stable:`.
        pub package_repository: Option<String>,
        /// The `HOST:PORT` at which nodes find the API, if you provide it yourself. Default: Keelwright's own.
        pub control_plane_endpoint: Option<String>,
        /// Whether Secrets are encrypted in etcd. Default: true. It cannot be turned off again.
        pub encrypt_secrets: Option<bool>,
        /// Extra arguments of the API server.
        pub api_server_args: BTreeMap<String, String>,
        /// Extra arguments of the controller manager.
        pub controller_manager_args: BTreeMap<String, String>,
        /// Extra arguments of the scheduler.
        pub scheduler_args: BTreeMap<String, String>,
        /// Extra arguments of etcd.
        pub etcd_args: BTreeMap<String, String>,
        /// Extra arguments of every kubelet.
        pub kubelet_args: BTreeMap<String, String>,
        /// Files for the control plane's arguments to name, such as an audit policy.
        pub files: Vec<crate::OsFile>,
        /// Folders of a control plane's host for those arguments to name, such as the audit log's.
        pub volumes: Vec<HostVolume>,
    }
}

section! {
    /// A folder of the host, which is made if need be, at the same path in a pod.
    #[schemars(extend("required" = ["path"]))]
    pub struct HostVolume {
        /// Its absolute path.
        pub path: String,
        /// Keeps the pod from writing to it.
        pub read_only: bool,
    }
}

impl Kubeadm {
    /// The apt repository of this version's minor release, with a final slash.
    pub fn package_url(&self) -> String {
        let base = self.package_repository.as_deref();
        let base = base.unwrap_or("https://pkgs.k8s.io/core:/stable:");
        let (major, minor) = (self.version.major(), self.version.minor());
        format!("{}/v{major}.{minor}/deb/", base.trim_end_matches('/'))
    }
}

section! {
    /// kubeadm settings of a pool or node.
    pub struct KubeadmNode {
        /// Extra arguments of the kubelet. Each replaces the same one of a wider level.
        pub kubelet_args: BTreeMap<String, String>,
    }
}

section! {
    /// OpenShift, which takes its version, node names and ranges from its installer's files.
    #[schemars(extend("required" = ["assets", "image"]))]
    pub struct OpenShift {
        /// The folder that `openshift-install create ignition-configs` filled.
        pub assets: String,
        /// The URL of the RHCOS VHD that belongs to the installer.
        pub image: String,
    }
}

impl OpenShift {
    /// The installer's files that are read, relative to `assets`.
    pub const ASSETS: &[&str] = &[
        "metadata.json",
        "bootstrap.ign",
        "master.ign",
        "worker.ign",
        "auth/kubeconfig",
    ];

    /// The path under which [`Attachments`](crate::Attachments) holds one of [`Self::ASSETS`].
    pub fn asset(&self, name: &str) -> String {
        format!("{}/{name}", self.assets.trim_end_matches('/'))
    }
}
