//! Finding a control plane whose API serves.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::FutureExt;
use futures::future::{select_ok, try_join_all};

use super::{Kube, NodeObject};
use crate::batch::Batch;
use crate::reach::{Context, Machine};
use crate::wait::minutes;
use crate::{Error, Result};

/// However many steps wait for their Nodes, no more than one is asked for in this time.
const PAUSE_PER_NODE: Duration = Duration::from_millis(50);
/// For more Nodes than this, one list is cheaper.
const MOST_BY_NAME: u32 = 40;

type Nodes = Arc<BTreeMap<String, NodeObject>>;

/// The Kubernetes API of a control plane that was healthy when it was picked.
pub(crate) struct Api<'a>(Kube<'a>);

impl<'a> Api<'a> {
    /// Waits for one, other than `except`.
    pub(crate) async fn find(cx: &'a Context, except: Option<&str>) -> Result<Self> {
        cx.waiter
            .retry("a healthy control plane", minutes(5), || {
                Self::probe(cx, except)
            })
            .await
    }

    /// Asks each once, but for `except`. Steps that ask at the same time share the answer.
    pub(crate) async fn probe(cx: &'a Context, except: Option<&str>) -> Result<Self> {
        if except.is_some_and(|name| cx.machine(name).is_ok_and(|it| it.is_control_plane())) {
            return Self::first_of(cx, |server| Some(server.name.as_str()) != except).await;
        }
        let (probes, own) = (cx.shared::<Batch<(), Machine>>(), OnceLock::new());
        let probe = |_| async {
            let api = Self::first_of(cx, |_| true).await?;
            Ok(own.get_or_init(|| api).server().clone())
        };
        let server = Box::pin(probes.ask((), probe, |_, _| Duration::ZERO)).await?;
        own.into_inner()
            .map_or_else(|| cx.kube(&server).map(Self), Ok)
    }

    /// A Node as it is now and a control plane that knows, for what many steps may wait for.
    pub(crate) async fn with_node(
        cx: &'a Context,
        name: &str,
    ) -> Result<(Self, Option<NodeObject>)> {
        let (looks, own) = (
            cx.shared::<Batch<String, (Machine, Nodes)>>(),
            OnceLock::new(),
        );
        let look = |names: Vec<String>| async {
            let (api, names) = (Self::probe(cx, None).await?, names);
            let nodes = if names.len() > MOST_BY_NAME as usize {
                api.nodes().await?
            } else {
                let found = try_join_all(Vec::from_iter(
                    names.iter().map(|name| api.node(name).boxed()),
                ))
                .await?;
                (found
                    .into_iter()
                    .flatten()
                    .map(|it| (it.metadata.name.clone(), it)))
                .collect()
            };
            Ok((own.get_or_init(|| api).server().clone(), Arc::new(nodes)))
        };
        let rest = |count: u32, took: Duration| {
            let pause = PAUSE_PER_NODE * count.min(MOST_BY_NAME);
            cx.connection
                .pace
                .pause(pause)
                .max(if count > MOST_BY_NAME {
                    took
                } else {
                    Duration::ZERO
                })
        };
        let (server, nodes) = Box::pin(looks.ask(name.to_owned(), look, rest)).await?;
        let api = own
            .into_inner()
            .map_or_else(|| cx.kube(&server).map(Self), Ok)?;
        Ok((api, nodes.get(name).cloned()))
    }

    /// Asks each that passes a test once, and those that are about to be removed last.
    pub(crate) async fn first_of(cx: &'a Context, test: impl Fn(&Machine) -> bool) -> Result<Self> {
        let lock = cx.lock();
        let exists = |server: &Machine| {
            lock.observed.machines.contains_key(&server.name) || !cx.owns_machines()
        };
        let servers = cx
            .control_planes()
            .into_iter()
            .filter(|server| test(server) && exists(server));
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
