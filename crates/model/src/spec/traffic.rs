//! Traffic from outside: open ports and load balancers.

use std::str::FromStr;

use super::section;
use crate::value::keyword;
use crate::{Cidr, InvalidValue, OneOrMany, PortRange, Shorthand};

keyword! {
    /// A transport protocol.
    #[non_exhaustive]
    pub enum Protocol {
        /// TCP.
        #[default]
        Tcp = "tcp",
        /// UDP.
        Udp = "udp",
    }
}

section! {
    /// A port that is open on a pool's nodes.
    #[schemars(extend("required" = ["port"]))]
    pub struct Port {
        /// The port, or a run such as `30000-32767`.
        pub port: PortRange,
        /// Default: `tcp`.
        pub protocol: Protocol,
        /// Who may reach it. Default: everyone.
        pub from: OneOrMany<Cidr>,
    }
}

impl FromStr for Port {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        Ok(Self {
            port: text.parse()?,
            ..Self::default()
        })
    }
}

section! {
    /// A load balancer in front of a pool. A control plane's also serves the API.
    pub struct LoadBalancer {
        /// The Hetzner type. Default: `lb11`.
        pub r#type: Option<String>,
        /// The ports that it forwards.
        pub ports: Vec<Shorthand<Service>>,
        /// Gives it no public address.
        pub private: bool,
        /// The default of its ports' `proxyProtocol`.
        pub proxy_protocol: bool,
        /// The default of its ports' `healthCheck`.
        pub health_check: Option<HealthCheck>,
    }
}

section! {
    /// A port that a load balancer forwards.
    #[schemars(extend("required" = ["port"]))]
    pub struct Service {
        /// The port that it listens on.
        pub port: u16,
        /// The port on the nodes. Default: `port`.
        pub target_port: Option<u16>,
        /// Default: `tcp`. Only Azure forwards `udp`.
        pub protocol: Protocol,
        /// Tells nodes the client's address by the PROXY protocol, on Hetzner.
        pub proxy_protocol: Option<bool>,
        /// How a node's health is judged. Default: by connecting to `targetPort`.
        pub health_check: Option<HealthCheck>,
    }
}

impl Service {
    /// The port on the nodes.
    pub fn target_port(&self) -> u16 {
        self.target_port.unwrap_or(self.port)
    }

    /// Whether the PROXY protocol is spoken.
    pub fn proxy_protocol(&self) -> bool {
        self.proxy_protocol.unwrap_or(false)
    }
}

impl FromStr for Service {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let invalid = |_| InvalidValue::not_a("a port", text, "use a number from 1 to 65535");
        Ok(Self {
            port: text.parse().map_err(invalid)?,
            ..Self::default()
        })
    }
}

keyword! {
    /// What a health check speaks.
    #[non_exhaustive]
    pub enum HealthProtocol {
        /// It only connects.
        #[default]
        Tcp = "tcp",
        /// It asks for `path`.
        Http = "http",
        /// It asks for `path` over TLS.
        Https = "https",
    }
}

section! {
    /// How a load balancer judges a node. Unset times are the provider's usual ones.
    pub struct HealthCheck {
        /// Default: `http` when there is a `path`, else `tcp`.
        pub protocol: Option<HealthProtocol>,
        /// The port to probe. Default: the one that traffic goes to.
        pub port: Option<u16>,
        /// The path to ask for. Default: `/`.
        pub path: Option<String>,
        /// Seconds between probes.
        pub interval: Option<u32>,
        /// Seconds to wait for an answer.
        pub timeout: Option<u32>,
        /// Failed probes after which a node gets no traffic.
        pub retries: Option<u32>,
    }
}

impl HealthCheck {
    /// What it speaks.
    pub fn protocol(&self) -> HealthProtocol {
        let implied = self.path.as_ref().map(|_| HealthProtocol::Http);
        self.protocol.or(implied).unwrap_or_default()
    }

    /// The path to ask for.
    pub fn path(&self) -> &str {
        self.path.as_deref().unwrap_or("/")
    }
}
