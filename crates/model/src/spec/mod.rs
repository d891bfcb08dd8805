//! The cluster file as it is written. Nothing here has been checked against anything else.

mod access;
mod addons;
mod backups;
mod build;
mod distribution;
mod network;
mod os;
mod outbound;
mod outside;
mod pool;
mod provider;
mod traffic;

use std::collections::BTreeMap;

pub use access::*;
pub use addons::*;
pub use backups::*;
pub use distribution::*;
pub use network::*;
pub use os::*;
pub use outbound::*;
pub use outside::*;
pub use pool::*;
pub use provider::*;
pub use traffic::*;

use crate::OneOrMany;

/// The version of the cluster file's format that this release reads and writes.
pub const FORMAT_VERSION: u32 = 1;

/// Settings that are handed to another program as they are.
pub type Options = serde_json::Map<String, serde_json::Value>;

/// Declares a block of the file. Serde lets every key be absent, so that reading goes on past
/// a missing one; validation then reports it along with everything else.
macro_rules! section {
    (
        $(#[$attribute:meta])*
        pub struct $name:ident { $($(#[$note:meta])* pub $field:ident: $type:ty,)* }
    ) => {
        #[derive(Clone, Debug, Default, PartialEq, Eq)]
        #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[serde(default, deny_unknown_fields, rename_all = "camelCase", expecting = "a mapping")]
        #[non_exhaustive]
        $(#[$attribute])*
        pub struct $name {
            $(
                $(#[$note])*
                #[serde(skip_serializing_if = "crate::spec::is_unset")]
                pub $field: $type,
            )*
        }
    };
}
use section;

pub(crate) fn is_unset<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

section! {
    /// A Keelwright cluster file.
    #[schemars(extend("required" = ["version", "name", "provider", "distribution", "pools"]))]
    pub struct ClusterSpec {
        /// The version of this format: 1.
        pub version: u32,
        /// The cluster's name: lower-case letters, digits and hyphens.
        pub name: String,
        /// Where the machines come from.
        pub provider: Option<Provider>,
        /// Which Kubernetes runs on them.
        pub distribution: Option<Distribution>,
        /// Address ranges and name resolution.
        pub network: Network,
        /// DNS zones, on Azure.
        pub dns: Dns,
        /// How the Kubernetes API is reached.
        pub api: Api,
        /// Who may reach the cluster, and by which way.
        pub access: Access,
        /// Settings for images that run cloud-init.
        pub os: Os,
        /// For each registry, the endpoints that are tried before it.
        pub registry_mirrors: BTreeMap<String, OneOrMany<String>>,
        /// For each registry or mirror, the login with which images and charts are pulled.
        pub registry_auth: BTreeMap<String, BasicAuth>,
        /// An HTTP proxy for all that nodes download.
        pub proxy: Option<Proxy>,
        /// PEM files of certificate authorities that nodes trust beside the public ones.
        pub trusted_authorities: OneOrMany<String>,
        /// What is installed into the cluster.
        pub addons: Addons,
        /// How the secrets file is kept, and where secret values come from.
        pub secrets: SecretsSpec,
        /// Snapshots of etcd that the cluster takes by itself.
pub backups: Option<Backups>,
/// Makes `destroy` refuse.
        pub protect: bool,
        /// The codes of warnings that have been read, and are no longer shown.
        pub acknowledge: OneOrMany<crate::WarningCode>,
        /// Groups of like nodes.
        pub pools: Vec<PoolSpec>,
    }
}

section! {
    /// How the secrets file is kept, and where secret values come from.
    pub struct SecretsSpec {
        /// The age or SSH public keys to which it is encrypted. Without any it is plain text.
        pub recipients: OneOrMany<String>,
        /// Where each value that is used as `${secrets.NAME}` comes from.
        pub values: BTreeMap<String, SecretSource>,
    }
}

section! {
    /// Where a secret value comes from: one of `env`, `file` and `sops`.
    pub struct SecretSource {
        /// The environment variable that holds it.
        pub env: Option<String>,
        /// The file that holds it.
        pub file: Option<String>,
        /// The file, encrypted with SOPS, that holds it at `key`.
        pub sops: Option<String>,
        /// Its place in that file, such as `s3.secretKey`.
        pub key: Option<String>,
    }
}
