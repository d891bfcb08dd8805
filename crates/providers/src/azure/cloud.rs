//! The hosts of Azure's separate clouds.

use keelwright_model::AzureEnvironment;

use crate::http::Url;
use crate::{Error, Result};

#[derive(Clone, Copy)]
pub(super) struct Cloud {
    /// Issues tokens.
    pub(super) authority: &'static str,
    /// Resource Manager, which is also the tokens' audience.
    pub(super) management: &'static str,
    /// Ends the host names of storage accounts.
    pub(super) storage: &'static str,
    /// Ends the names of public addresses.
    pub(super) addresses: &'static str,
}

impl Cloud {
    pub(super) fn of(environment: AzureEnvironment) -> Self {
        match environment {
            AzureEnvironment::UsGovernment => Self {
                authority: "https://login.microsoftonline.us",
                management: "https://management.usgovcloudapi.net",
                storage: "core.usgovcloudapi.net",
                addresses: "cloudapp.usgovcloudapi.net",
            },
            AzureEnvironment::China => Self {
                authority: "https://login.chinacloudapi.cn",
                management: "https://management.chinacloudapi.cn",
                storage: "core.chinacloudapi.cn",
                addresses: "cloudapp.chinacloudapi.cn",
            },
            _ => Self {
                authority: "https://login.microsoftonline.com",
                management: "https://management.azure.com",
                storage: "core.windows.net",
                addresses: "cloudapp.azure.com",
            },
        }
    }
}

/// The error does not quote the text, which may hold a signature.
pub(super) fn parse_url(text: &str) -> Result<Url> {
    Url::parse(text).map_err(|error| Error::permanent(format!("cannot make a URL: {error}")))
}
