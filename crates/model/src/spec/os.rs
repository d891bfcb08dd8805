//! Settings for images that run cloud-init.

use super::section;

section! {
    /// Settings for images that run cloud-init.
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
        /// Packages to install at first boot.
        pub packages: Vec<String>,
        /// Shell commands to run as root at first boot.
        pub commands: Vec<String>,
    }
}

impl Os {
    /// The user who may log in and `sudo`.
    pub fn user(&self) -> &str {
        self.user.as_deref().unwrap_or("keel")
    }

    /// The SSH port.
    pub fn ssh_port(&self) -> u16 {
        self.ssh_port.unwrap_or(22)
    }
}
