//! The Kubernetes API.

mod api;
mod claims;
mod client;
mod discovery;
mod drain;
mod objects;
mod pods;
mod repair;
mod workloads;

pub(crate) use self::api::Api;
pub(crate) use self::claims::Volume;
pub(crate) use self::client::Kube;
pub(crate) use self::objects::*;
pub(crate) use self::pods::COMPONENTS;
