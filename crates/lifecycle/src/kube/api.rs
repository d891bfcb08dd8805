//! Finding a control plane whose API serves.

use std::ops::Deref;

use futures::FutureExt;
use futures::future::select_ok;

use super::{Kube, node_path};
use crate::context::{Context, Machine};
use crate::record::Record;
use crate::wait::minutes;
use crate::{Error, Result};

/// The Kubernetes API of a control plane that was healthy when it was picked.
pub(crate) struct Api<'a>(Kube<'a>);

impl<'a> Api<'a> {
    /// Waits for one, other than `except`.
    pub(crate) async fn find(cx: &'a Context, except: Option<&Machine>) -> Result<Self> {
        cx.waiter
            .retry("a healthy control plane", minutes(5), || {
                Self::probe(cx, except)
            })
            .await
    }

    /// Asks each once, and those that are about to be removed last.
    pub(crate) async fn probe(cx: &'a Context, except: Option<&Machine>) -> Result<Self> {
        let lock = cx.lock();
        let exists = |server: &Machine| {
            lock.observed.machines.contains_key(&server.name) || !cx.owns_machines()
        };
        let servers = cx.control_planes().into_iter().filter(|server| {
            Some(server) != except && exists(server) && !lock.is_leaving(&server.name)
        });
        let (retired, staying): (Vec<_>, Vec<_>) =
            servers.partition(|server| cx.is_retired(server));
        match Self::first_ready(cx, staying).await {
            Err(_) if !retired.is_empty() => Self::first_ready(cx, retired).await,
            found => found,
        }
    }

    pub(crate) async fn of(cx: &'a Context, server: &Machine) -> Result<Self> {
        let kube = cx.kube(server)?;
        match kube.ready().await {
            Ok(()) => Ok(Self(kube)),
            // An API server that is starting may refuse even its administrator.
            Err(error @ Error::Kubernetes { .. }) => Err(Error::unreachable(
                &format!("a ready API on {}", server.name),
                error,
            )),
            Err(error) => Err(error),
        }
    }

    /// Deletes the Node of a machine that is gone.
    pub(crate) async fn delete_node(cx: &Context, name: &str) -> Result<()> {
        let delete = || async { Api::probe(cx, None).await?.delete(&node_path(name)).await };
        let what = format!("Kubernetes to forget {name}");
        cx.waiter.retry(&what, minutes(5), delete).await
    }

    async fn first_ready(cx: &'a Context, servers: Vec<Machine>) -> Result<Self> {
        if servers.is_empty() {
            return Err(Error::unreachable(
                "the Kubernetes API",
                "no control plane runs",
            ));
        }
        let attempts: Vec<_> = servers
            .into_iter()
            .map(|server| async move { Self::of(cx, &server).await }.boxed())
            .collect();
        select_ok(attempts).await.map(|(api, _)| api)
    }
}

impl<'a> Deref for Api<'a> {
    type Target = Kube<'a>;

    fn deref(&self) -> &Kube<'a> {
        &self.0
    }
}
