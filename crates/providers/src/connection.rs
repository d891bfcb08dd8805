//! Everything a provider takes from its surroundings.

use std::collections::BTreeMap;
use std::fmt;
use std::net::SocketAddr;

use crate::{Error, Pace, Result};

/// Credentials, the way to the service, and how patiently to wait for it.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Connection {
    /// The variables that hold credentials and endpoints, such as `HCLOUD_TOKEN`.
    pub variables: BTreeMap<String, String>,
    /// How requests travel.
    pub transport: Transport,
    /// The scale of pauses and deadlines.
    pub pace: Pace,
}

/// How requests travel. The default is the system's proxy settings and trusted roots.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Transport {
    /// An HTTP CONNECT proxy that carries every request.
    pub proxy: Option<SocketAddr>,
    /// PEM certificates that replace all other trust, a cluster file's CA or pin included.
    pub trusted_roots: Option<String>,
}

impl Transport {
    /// Every request goes through this HTTP CONNECT proxy.
    pub fn through(proxy: SocketAddr) -> Self {
        Self {
            proxy: Some(proxy),
            ..Self::default()
        }
    }

    /// Trusts these PEM certificates and no others.
    #[must_use]
    pub fn trusting(mut self, roots: impl Into<String>) -> Self {
        self.trusted_roots = Some(roots.into());
        self
    }
}

impl Connection {
    /// A connection with these variables, the default transport and a real cloud's pace.
    pub fn new(variables: impl IntoIterator<Item = (String, String)>) -> Self {
        Self {
            variables: variables.into_iter().collect(),
            ..Self::default()
        }
    }

    /// A connection with this process's environment.
    pub fn from_environment() -> Self {
        Self::new(std::env::vars_os().filter_map(|(name, value)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        }))
    }

    /// Replaces the transport.
    #[must_use]
    pub fn with_transport(mut self, transport: Transport) -> Self {
        self.transport = transport;
        self
    }

    /// Replaces the pace.
    #[must_use]
    pub fn with_pace(mut self, pace: Pace) -> Self {
        self.pace = pace;
        self
    }

    /// A variable's trimmed value, unless it is unset or blank.
    pub fn variable(&self, name: &str) -> Option<&str> {
        self.variables
            .get(name)
            .map(|value| value.trim())
            .filter(|value| !value.is_empty())
    }

    /// A variable that must be set; `holds` says what belongs in it.
    ///
    /// # Errors
    /// A permanent error that names the variable.
    pub fn required(&self, name: &str, holds: &str) -> Result<&str> {
        self.variable(name).ok_or_else(|| {
            Error::permanent(format!("{name} is not set")).with_fix(format!("set it to {holds}"))
        })
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection")
            .field("proxy", &self.transport.proxy)
            .field("pace", &self.pace)
            .finish_non_exhaustive()
    }
}
