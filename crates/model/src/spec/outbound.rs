//! How nodes get out to registries and repositories.

use super::section;
use crate::OneOrMany;

section! {
    /// An HTTP proxy for all that nodes download.
    #[schemars(extend("required" = ["url"]))]
    pub struct Proxy {
        /// Its URL, such as `http://proxy.example.com:3128`.
        pub url: String,
        /// The domains, addresses and ranges that are reached without it, beside the cluster's own.
        pub except: OneOrMany<String>,
    }
}

section! {
    /// A login to a registry or a chart repository.
    #[schemars(extend("required" = ["username", "password"]))]
    pub struct BasicAuth {
        /// The user's name.
        pub username: String,
        /// The password or token, best written as `${secrets.NAME}`.
        pub password: String,
    }
}
