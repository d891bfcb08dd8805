//! What is installed into the cluster.

use super::{Options, section};
use crate::Manifest;
use crate::value::keyword;
use std::collections::BTreeMap;

section! {
    /// What is installed into the cluster.
    pub struct Addons {
        /// The network plugin. Default: `flannel`.
        pub cni: Option<Cni>,
        /// The provider's cloud controller. Default: on for Hetzner and Azure.
        pub cloud_controller: Option<bool>,
        /// The provider's CSI driver. Default: on for Hetzner and Azure.
        pub storage: Option<bool>,
        /// Helm charts of your own.
        pub charts: Vec<Chart>,
        /// Kubernetes objects of your own: files, folders, or the objects themselves.
        pub manifests: Vec<Manifest>,
    }
}

keyword! {
    /// A network plugin.
    #[non_exhaustive]
    pub enum Cni {
        /// flannel.
        #[default]
        Flannel = "flannel",
        /// Cilium.
        Cilium = "cilium",
        /// None is installed.
        None = "none",
    }
}

section! {
    /// A Helm chart to install.
    #[schemars(extend("required" = ["name", "version"]))]
    pub struct Chart {
        /// The release's name.
        pub name: String,
        /// The repository's URL. Not needed when `chart` is an `oci://` reference.
        pub repository: Option<String>,
        /// The chart's name in the repository, or an `oci://` reference. Default: `name`.
        pub chart: Option<String>,
        /// The login to its repository. Default for an `oci://` chart: the one in `registryAuth`.
        pub auth: Option<crate::BasicAuth>,
        /// The chart's version.
        pub version: String,
        /// The namespace, which is made if need be. Default: `name`.
        pub namespace: Option<String>,
        /// Labels for the namespace, such as those of Pod Security.
        pub namespace_labels: BTreeMap<String, String>,
        /// Files of values. A later one overrides an earlier one, and `values` overrides them all.
        pub values_files: Vec<String>,
        /// The chart's values.
        pub values: Options,
    }
}

impl Chart {
    /// The chart's name in the repository, or an `oci://` reference.
    pub fn chart(&self) -> &str {
        self.chart.as_deref().unwrap_or(&self.name)
    }

    /// The release's namespace.
    pub fn namespace(&self) -> &str {
        self.namespace.as_deref().unwrap_or(&self.name)
    }
}
