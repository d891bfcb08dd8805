//! The host names of Azure's separate clouds.

pub(super) struct Environment {
    pub(super) login: &'static str,
    pub(super) management: &'static str,
    /// The older name by which tokens for Resource Manager are also asked for.
    pub(super) core: &'static str,
    pub(super) blob_suffix: &'static str,
    pub(super) address_suffix: &'static str,
}

const PUBLIC: Environment = Environment {
    login: "login.microsoftonline.com",
    management: "management.azure.com",
    core: "management.core.windows.net",
    blob_suffix: ".blob.core.windows.net",
    address_suffix: "cloudapp.azure.com",
};

const ENVIRONMENTS: [Environment; 3] = [
    PUBLIC,
    Environment {
        login: "login.microsoftonline.us",
        management: "management.usgovcloudapi.net",
        core: "management.core.usgovcloudapi.net",
        blob_suffix: ".blob.core.usgovcloudapi.net",
        address_suffix: "cloudapp.usgovcloudapi.net",
    },
    Environment {
        login: "login.chinacloudapi.cn",
        management: "management.chinacloudapi.cn",
        core: "management.core.chinacloudapi.cn",
        blob_suffix: ".blob.core.chinacloudapi.cn",
        address_suffix: "cloudapp.chinacloudapi.cn",
    },
];

impl Environment {
    pub(super) fn find(host: &str) -> Option<&'static Self> {
        ENVIRONMENTS.iter().find(|cloud| {
            host == cloud.login || host == cloud.management || host.ends_with(cloud.blob_suffix)
        })
    }

    /// The sandbox's own loopback endpoint belongs to the public cloud.
    pub(super) fn at(host: &str) -> &'static Self {
        Self::find(host).unwrap_or(&PUBLIC)
    }
}
