//! Who may reach the cluster, and by which way.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Machine, section};
use crate::{Cidr, OneOrMany, Vip};

section! {
    /// How the Kubernetes API is reached.
    pub struct Api {
        /// The name or address that operators use. You point it at the cluster yourself.
        pub host: Option<String>,
        /// A virtual address that the control planes share on a flat network, or `auto`.
        pub vip: Option<Vip>,
        /// More names and addresses for the API's certificate.
        pub sans: OneOrMany<String>,
        /// Leaves no public endpoint. Needs a bastion or `access.internal`.
        pub private: bool,
        /// Lets a load balancer that cannot filter offer the API to everyone.
        pub open: bool,
        /// Lets people sign in with OpenID Connect.
        pub oidc: Option<Oidc>,
    }
}

section! {
    /// An OpenID Connect provider. Its users and groups are known to RBAC with `oidc:` before their names.
    #[schemars(extend("required" = ["issuer", "clientId"]))]
    pub struct Oidc {
        /// The provider's URL, exactly as its tokens give it.
        pub issuer: String,
        /// The client that tokens must be issued for.
        pub client_id: String,
        /// The claim that names the user. Default: `sub`.
        pub username_claim: Option<String>,
        /// The claim that lists the user's groups. Default: none.
        pub groups_claim: Option<String>,
    }
}

section! {
    /// Who may reach the cluster, and by which way.
    pub struct Access {
        /// The ranges that may reach SSH and the APIs. Required on a cloud.
        pub allow: OneOrMany<Cidr>,
        /// Public keys that may log in, beside Keelwright's own.
        pub ssh_keys: OneOrMany<String>,
        /// The machine through which nodes are reached. Default: the first live control plane.
        pub bastion: Option<Bastion>,
        /// Says that Keelwright runs inside the network and reaches private addresses itself.
        pub internal: bool,
        /// How to log in to the machines of pools that have `provider: existing`.
        pub ssh: crate::SshLogin,
    }
}

/// A machine through which nodes are reached.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum Bastion {
    /// One that is made with the cluster.
    Dedicated(DedicatedBastion),
    /// One that is already running.
    Existing(ExistingBastion),
}

section! {
    /// A bastion that is made with the cluster.
    pub struct DedicatedBastion {
        /// Its size.
        pub machine: Machine,
        /// Where it stands. Default: the provider's location.
        pub location: Option<String>,
    }
}

section! {
    /// A bastion that is already running.
    pub struct ExistingBastion {
        /// On Hetzner, the server's name. It is attached to the cluster's network.
        pub name: Option<String>,
        /// Its host name or address. Default on Hetzner: the server's public address.
        pub host: Option<String>,
        /// The user to log in as. Default: as in `~/.ssh/config`, else `root`.
        pub user: Option<String>,
        /// Its SSH port. Default: as in `~/.ssh/config`, else 22.
        pub port: Option<u16>,
        /// A private key's file. Default: as in `~/.ssh/config`, else the usual files; and the SSH agent's keys.
        pub identity_file: Option<String>,
        /// Its public host key. Default: the one in `knownHostsFile`.
        pub host_key: Option<String>,
        /// The file that holds its host key. Default: `~/.ssh/known_hosts`.
        pub known_hosts_file: Option<String>,
    }
}

impl ExistingBastion {
    /// The user to log in as.
    pub fn user(&self) -> &str {
        self.user.as_deref().unwrap_or("root")
    }

    /// Its SSH port.
    pub fn port(&self) -> u16 {
        self.port.unwrap_or(22)
    }
}
