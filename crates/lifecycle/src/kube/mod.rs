//! The Kubernetes API.

mod api;
mod client;
mod credentials;
mod drain;
mod objects;

pub(crate) use self::api::Api;
pub(crate) use self::client::Kube;
pub(crate) use self::credentials::Credentials;
pub(crate) use self::objects::*;
