//! The one way to every port of every machine, and the context that all work on them shares.

mod context;
mod credentials;
mod dialer;
mod host;
mod known_hosts;
mod kubeconfig;
mod login;
mod machines;
mod operator;
mod ssh;
mod ssh_config;
mod tcp;
#[cfg(test)]
#[cfg(target_os = "linux")]
mod tests;

pub(crate) use self::context::{Context, Listener, locked};
pub(crate) use self::credentials::Credentials;
pub(crate) use self::dialer::rescue;
pub(crate) use self::host::Host;
pub(crate) use self::login::permanent_generation;
pub(crate) use self::machines::Machine;
pub(crate) use self::tcp::Stream;
