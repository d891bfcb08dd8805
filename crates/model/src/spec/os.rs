//! Settings of the nodes' Linux.

use std::collections::BTreeMap;
use std::net::IpAddr;

use super::section;
use crate::OneOrMany;

section! {
    /// Settings of the nodes' Linux. Not for Talos or OpenShift.
    pub struct Os {
        /// On Hetzner an image's name or id; on Proxmox a cloud image's URL; on Azure
        /// `publisher:offer:sku:version`, an image's resource id or a VHD's URL.
        pub image: Option<String>,
        /// The user who may log in and `sudo`. Default: `keel`.
        pub user: Option<String>,
        /// The SSH port. Default: 22.
        pub ssh_port: Option<u16>,
        /// The time zone, such as `Europe/Berlin`.
        pub timezone: Option<String>,
        /// The locale, such as `en_US.UTF-8`.
        pub locale: Option<String>,
        /// NTP servers. Default: the image's.
        pub time_servers: OneOrMany<String>,
        /// Packages to install.
        pub packages: Vec<String>,
        /// Files to keep as they are written here.
        pub files: Vec<OsFile>,
        /// Kernel parameters, such as `vm.max_map_count`.
        pub sysctls: BTreeMap<String, String>,
        /// Shell commands to run as root at first boot. Changing them rebuilds the machines.
        pub commands: Vec<String>,
    }
}

section! {
    /// A pool's own `os`. Packages, files and sysctls add to the cluster's; the rest replaces.
    pub struct PoolOs {
        /// The time zone, such as `Europe/Berlin`.
        pub timezone: Option<String>,
        /// The locale, such as `en_US.UTF-8`.
        pub locale: Option<String>,
        /// NTP servers.
        pub time_servers: OneOrMany<String>,
        /// DNS servers, instead of `network.nameservers`.
        pub nameservers: OneOrMany<IpAddr>,
        /// Packages to install.
        pub packages: Vec<String>,
        /// Files to keep as they are written here.
        pub files: Vec<OsFile>,
        /// Kernel parameters, such as `vm.max_map_count`.
        pub sysctls: BTreeMap<String, String>,
    }
}

section! {
    /// A file of root's on a node.
    #[schemars(extend("required" = ["path"]))]
    pub struct OsFile {
        /// Its absolute path.
        pub path: String,
        /// Its text.
        pub content: String,
        /// Its mode in octal. Default: `0644`.
        pub mode: Option<String>,
    }
}

impl OsFile {
    /// Its mode, if that is one.
    pub fn mode(&self) -> Option<u32> {
        let text = self.mode.as_deref().unwrap_or("644");
        let is_octal = matches!(text.len(), 3 | 4) && text.bytes().all(|it| it.is_ascii_digit());
        u32::from_str_radix(text, 8).ok().filter(|_| is_octal)
    }
}

impl PoolOs {
    pub(crate) fn inheriting(&self, mut wider: Self) -> Self {
        let own = self.clone();
        let is_replaced = |file: &OsFile| own.files.iter().any(|it| it.path == file.path);
        wider.files.retain(|file| !is_replaced(file));
        wider.packages.retain(|it| !own.packages.contains(it));
        wider.sysctls.extend(own.sysctls);
        Self {
            timezone: own.timezone.or(wider.timezone),
            locale: own.locale.or(wider.locale),
            time_servers: if own.time_servers.is_empty() {
                wider.time_servers
            } else {
                own.time_servers
            },
            nameservers: if own.nameservers.is_empty() {
                wider.nameservers
            } else {
                own.nameservers
            },
            packages: [wider.packages, own.packages].concat(),
            files: [wider.files, own.files].concat(),
            sysctls: wider.sysctls,
        }
    }
}

impl Os {
    /// Those of its settings that a pool may have too.
    pub fn for_pools(&self) -> PoolOs {
        PoolOs {
            timezone: self.timezone.clone(),
            locale: self.locale.clone(),
            time_servers: self.time_servers.clone(),
            nameservers: OneOrMany::default(),
            packages: self.packages.clone(),
            files: self.files.clone(),
            sysctls: self.sysctls.clone(),
        }
    }

    /// The user who may log in and `sudo`.
    pub fn user(&self) -> &str {
        self.user.as_deref().unwrap_or("keel")
    }

    /// The SSH port.
    pub fn ssh_port(&self) -> u16 {
        self.ssh_port.unwrap_or(22)
    }
}
