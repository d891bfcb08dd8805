//! Where the machines come from.

use std::collections::BTreeMap;
use std::fmt;
use std::net::Ipv4Addr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};

use super::section;
use crate::value::keyword;
use crate::{Outside, Platform};

/// Where the machines come from. Credentials are never in the file.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Provider {
    /// Hetzner Cloud.
    Hetzner(Hetzner),
    /// Proxmox VE.
    Proxmox(Proxmox),
    /// Microsoft Azure.
    Azure(Azure),
    /// Machines that are already running.
    Existing(Existing),
    /// One that another program brings. [`Source::cluster_with`](crate::Source::cluster_with) reads it.
    #[serde(skip)]
    Outside(Outside),
}

/// By hand, since an outside provider's key is not its variant's name.
impl Serialize for Provider {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let (name, key) = ("Provider", self.kind().as_str());
        match self {
            Self::Hetzner(own) => out.serialize_newtype_variant(name, 0, key, own),
            Self::Proxmox(own) => out.serialize_newtype_variant(name, 1, key, own),
            Self::Azure(own) => out.serialize_newtype_variant(name, 2, key, own),
            Self::Existing(own) => out.serialize_newtype_variant(name, 3, key, own),
            Self::Outside(own) => out.serialize_newtype_variant(name, 4, key, &own.settings),
        }
    }
}

/// A [`Provider`] without its settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ProviderKind {
    /// Hetzner Cloud.
    Hetzner,
    /// Proxmox VE.
    Proxmox,
    /// Microsoft Azure.
    Azure,
    /// Machines that are already running.
    Existing,
    /// One that another program brings.
    Outside(&'static Platform),
}

impl ProviderKind {
    /// Every built-in one, in order.
    pub const ALL: &[Self] = &[Self::Hetzner, Self::Proxmox, Self::Azure, Self::Existing];

    /// The word by which it is written.
    pub fn as_str(self) -> &'static str {
        self.platform().name
    }

    /// Shorthand for [`Platform::is_cloud`].
    pub fn is_cloud(self) -> bool {
        self.platform().is_cloud()
    }

    /// The names of the built-in ones that pass a test, for messages.
    pub(crate) fn names_where(test: impl Fn(&Platform) -> bool) -> Vec<&'static str> {
        let platforms = Self::ALL.iter().map(|kind| kind.platform());
        platforms.filter(|it| test(it)).map(|it| it.name).collect()
    }
}

impl fmt::Display for ProviderKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl Provider {
    /// Which provider it is.
    pub fn kind(&self) -> ProviderKind {
        match self {
            Self::Hetzner(_) => ProviderKind::Hetzner,
            Self::Proxmox(_) => ProviderKind::Proxmox,
            Self::Azure(_) => ProviderKind::Azure,
            Self::Existing(_) => ProviderKind::Existing,
            Self::Outside(own) => ProviderKind::Outside(own.platform),
        }
    }

    /// Where machines go unless their pool says otherwise. Empty for existing machines.
    pub fn location(&self) -> &str {
        match self {
            Self::Hetzner(Hetzner { location, .. })
            | Self::Proxmox(Proxmox { location, .. })
            | Self::Azure(Azure { location, .. })
            | Self::Outside(Outside { location, .. }) => location,
            Self::Existing(_) => "",
        }
    }
}

section! {
    /// Hetzner Cloud. The token comes from `HCLOUD_TOKEN`.
    #[schemars(extend("required" = ["location"]))]
    pub struct Hetzner {
        /// The default location, such as `nbg1`.
        pub location: String,
        /// The type of the routers of a cluster with over 100 servers. Default: the first control plane's.
        pub router_type: Option<String>,
    }
}

section! {
    /// Proxmox VE. The token comes from `PROXMOX_VE_API_TOKEN`.
    #[schemars(extend("required" = ["endpoint", "location"]))]
    pub struct Proxmox {
        /// The API's URL, such as `https://pve1.example.com:8006`.
        pub endpoint: String,
        /// The default host.
        pub location: String,
        /// The storage for disks. Default: `local-lvm`.
        pub storage: Option<String>,
        /// The storage for downloaded images and cloud-init ISOs. Default: `local`.
        pub image_storage: Option<String>,
        /// The id of a template to clone instead of importing an image.
        pub template: Option<u32>,
        /// The resource pool that the VMs join.
        pub pool: Option<String>,
        /// How the API's certificate is trusted. Default: by the system's authorities.
        pub tls: ProxmoxTls,
    }
}

impl Proxmox {
    /// The storage for disks.
    pub fn storage(&self) -> &str {
        self.storage.as_deref().unwrap_or("local-lvm")
    }

    /// The storage for downloaded images and cloud-init ISOs.
    pub fn image_storage(&self) -> &str {
        self.image_storage.as_deref().unwrap_or("local")
    }
}

section! {
    /// How the Proxmox API's certificate is trusted: one of the two keys.
    pub struct ProxmoxTls {
        /// A PEM file with the authority that signed it.
        pub ca_file: Option<String>,
        /// Its SHA-256 fingerprint in hexadecimal, with or without colons.
        pub fingerprint: Option<String>,
    }
}

section! {
    /// Microsoft Azure. Credentials come from the `AZURE_*` variables or the `az` program.
    #[schemars(extend("required" = ["subscription", "location"]))]
    pub struct Azure {
        /// The subscription's id.
        pub subscription: String,
        /// The home region, such as `westus2`.
        pub location: String,
        /// Which Azure cloud. Default: `public`.
        pub environment: AzureEnvironment,
        /// How to sign in. Default: `auto`.
        pub credentials: AzureCredentials,
        /// The name of the resource group to make. Default: derived from the cluster's.
        pub resource_group: Option<String>,
        /// A resource group to borrow instead. It outlives the cluster.
        pub existing_resource_group: Option<String>,
        /// Virtual networks to borrow, one per region. Pools there name an `existingSubnet`.
        pub existing_networks: Vec<AzureNetwork>,
        /// How nodes reach the internet. Default: `loadBalancer`.
        pub outbound: Outbound,
        /// The appliance to which `userDefinedRouting` sends traffic from networks made here.
        pub next_hop: Option<Ipv4Addr>,
        /// Tags for every resource.
        pub tags: BTreeMap<String, String>,
    }
}

section! {
    /// A virtual network that exists already.
    #[schemars(extend("required" = ["name", "resourceGroup"]))]
    pub struct AzureNetwork {
        /// Its name.
        pub name: String,
        /// The resource group that holds it.
        pub resource_group: String,
        /// Its region. Default: the home region.
        pub location: Option<String>,
    }
}

keyword! {
    /// One of Azure's separate clouds.
    #[non_exhaustive]
    pub enum AzureEnvironment {
        /// The global cloud.
        #[default]
        Public = "public",
        /// Azure Government.
        UsGovernment = "usGovernment",
        /// Azure in China.
        China = "china",
    }
}

keyword! {
    /// How to sign in to Azure.
    #[non_exhaustive]
    pub enum AzureCredentials {
        /// A client secret or workload identity if their variables are set, else `az`.
        #[default]
        Auto = "auto",
        /// `AZURE_CLIENT_SECRET`.
        ClientSecret = "clientSecret",
        /// `AZURE_FEDERATED_TOKEN_FILE`.
        WorkloadIdentity = "workloadIdentity",
        /// The `az` program's login.
        Cli = "cli",
        /// The identity of the machine that Keelwright runs on. Never tried unless named.
        ManagedIdentity = "managedIdentity",
    }
}

keyword! {
    /// How Azure nodes reach the internet.
    #[non_exhaustive]
    pub enum Outbound {
        /// Through the region's public load balancer.
        #[default]
        LoadBalancer = "loadBalancer",
        /// Through a NAT gateway in each region.
        NatGateway = "natGateway",
        /// By the operator's own routes.
        UserDefinedRouting = "userDefinedRouting",
    }
}

section! {
    /// Machines that are already running, listed under their pools' `nodes`.
    pub struct Existing {
        /// How to log in to them. Not for Talos.
        pub ssh: SshLogin,
    }
}

section! {
    /// How to log in to machines that Keelwright did not make.
    pub struct SshLogin {
        /// A user who is root or may `sudo` without a password. Default: `os.user`, else as in `~/.ssh/config`, else `root`.
        pub user: Option<String>,
        /// The port. Default: `os.sshPort`, else as in `~/.ssh/config`, else 22.
        pub port: Option<u16>,
        /// A private key's file. Default: as in `~/.ssh/config`, else the usual files; and the SSH agent's keys.
        pub identity_file: Option<String>,
        /// The file that holds their host keys. Default: `~/.ssh/known_hosts`.
        pub known_hosts_file: Option<String>,
    }
}
