//! The cluster autoscaler and its nodes, which are known only through Kubernetes and the cloud.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use keelwright_model::{Cni, DistributionKind};
use keelwright_planner::{Cause, Drift, Effect, World};
use keelwright_render::autoscale::{self, DIGEST_LABEL};

use super::addons;
use crate::Result;
use crate::kube::{Api, Kube, NodeObject, Pod};
use crate::reach::Context;
use crate::wait::{GLANCE, Poll, minutes};

/// Two thirds of the life of a k3s agent's certificates, which it renews only as it starts.
const OLDEST_K3S_NODE: Duration = Duration::from_secs(243 * 24 * 60 * 60);

/// The autoscaler's own default.
const PROVISION_TIME: Duration = Duration::from_secs(15 * 60);

/// The digest of each autoscaled pool's template.
pub(crate) fn digests(cx: &Context) -> Result<BTreeMap<&str, String>> {
    let templates = cx.cluster().templates();
    templates
        .map(|it| {
            Ok((
                &*it.pool,
                cx.render(|inputs| autoscale::digest(inputs, it))?,
            ))
        })
        .collect()
}

/// Why a node must be replaced. On Talos it has its labels only a moment after it has registered.
pub(crate) fn drift(cx: &Context, node: &NodeObject, digest: &str) -> Vec<Drift> {
    let is_outdated = node
        .metadata
        .labels
        .get(DIGEST_LABEL)
        .is_some_and(|own| own != digest);
    let made = node
        .metadata
        .creation_timestamp
        .as_deref()
        .and_then(|it| humantime::parse_rfc3339(it).ok());
    let is_old = cx.cluster().distribution_kind() == DistributionKind::K3s
        && made.is_some_and(|it| it + OLDEST_K3S_NODE < SystemTime::now());
    let outdated =
        is_outdated.then(|| Drift::new("what its pool's nodes boot with", Effect::Reboot));
    let old = is_old.then(|| {
        Drift::new(
            "certificates in the last third of their life",
            Effect::Reboot,
        )
        .caused_by(Cause::Certificates)
    });
    outdated.into_iter().chain(old).collect()
}

async fn unscheduled(api: &Kube<'_>) -> Result<Vec<Pod>> {
    let pods: Vec<Pod> = api
        .list("/api/v1/pods", &[("fieldSelector", "spec.nodeName=")])
        .await?;
    Ok(Vec::from_iter(
        pods.into_iter().filter(|it| it.status.phase == "Pending"),
    ))
}

/// At its least size the autoscaler neither deletes nor replaces a machine that has no Node.
pub(crate) fn unregistered(made: Option<SystemTime>, restore: Option<SystemTime>) -> Option<Drift> {
    let is_overdue = made.is_some_and(|it| it + PROVISION_TIME < SystemTime::now());
    let is_forgotten = made
        .zip(restore)
        .is_some_and(|(made, restore)| made <= restore);
    (is_overdue || is_forgotten).then(|| Drift::new("a machine with no Node", Effect::Reboot))
}

/// The autoscaled pool that had this node while it had a `count`.
pub(crate) fn successor(cx: &Context, node: &str) -> Option<String> {
    if !cx.cluster().autoscales() || cx.cluster().node(node).is_some() {
        return None;
    }
    let lock = cx.lock();
    let pool = lock.addresses.pool_of(node)?;
    cx.cluster()
        .pool(pool)?
        .autoscale
        .is_some()
        .then(|| pool.to_owned())
}

/// Pods that have no node already must not hold up a roll. Later ones do, in a later run too.
pub(crate) async fn before_draining(cx: &Context, api: &Kube<'_>, node: &str) -> Result<()> {
    let pool = cx
        .autoscaled_pool(node)
        .and_then(|it| cx.cluster().pool(it));
    let pool = pool
        .filter(|it| it.autoscale.is_some())
        .map(|it| it.name.clone())
        .or(successor(cx, node));
    let Some(pool) = pool.filter(|it| !cx.lock().evicted_after.contains_key(it)) else {
        return Ok(());
    };
    let pods = cx
        .waiter
        .retry("the list of pods", minutes(5), || unscheduled(api))
        .await?;
    let newest = pods
        .into_iter()
        .filter_map(|it| it.metadata.creation_timestamp)
        .max();
    cx.update_lock(|lock| {
        lock.evicted_after
            .entry(pool)
            .or_insert(newest.unwrap_or_default());
    })
}

/// How many of a pool's nodes take pods.
pub(crate) fn ready<'a>(
    cx: &Context,
    nodes: impl Iterator<Item = &'a NodeObject>,
    pool: &str,
) -> u32 {
    let own = nodes.filter(|it| {
        cx.autoscaled_pool(&it.metadata.name) == Some(pool) && it.not_ready_reason().is_none()
    });
    own.count().try_into().unwrap_or(u32::MAX)
}

pub(crate) async fn await_scale_up(cx: &Context, pool: &str) -> Result<()> {
    let Some(bounds) = cx.cluster().pool(pool).and_then(|it| it.autoscale.as_ref()) else {
        return Ok(());
    };
    let look = || async {
        let api = Api::probe(cx, None).await?;
        let nodes = api.nodes().await?;
        // Not even the autoscaler runs before the user has installed a network plugin.
        if cx.cluster().cni() == Cni::None
            && nodes.values().all(|it| it.not_ready_reason().is_some())
        {
            return Ok(Poll::Done(()));
        }
        let ready = ready(cx, nodes.values(), pool);
        if ready < bounds.min {
            return Ok(Poll::Pending(format!(
                "{ready} of at least {} nodes are Ready",
                bounds.min
            )));
        }
        let earlier = cx.lock().evicted_after.get(pool).cloned();
        if earlier.is_none() || ready >= bounds.max {
            return Ok(Poll::Done(()));
        }
        let waiting = unscheduled(&api)
            .await?
            .into_iter()
            .find(|it| it.metadata.creation_timestamp > earlier);
        Ok(waiting.map_or(Poll::Done(()), |it| {
            Poll::Pending(format!(
                "pod {}/{} has no node",
                it.metadata.namespace, it.metadata.name
            ))
        }))
    };
    let what = format!(
        "the autoscaler to give {pool} its nodes; `kubectl -n kube-system logs deploy/{}` may say why it does not",
        World::AUTOSCALER
    );
    cx.waiter.until(&what, cx.waiter.gate_limit, look).await?;
    cx.update_lock(|lock| lock.evicted_after.retain(|it, _| it != pool))
}

/// Deletes its Deployment, and waits until its pods are gone.
pub(crate) async fn stop(cx: &Context) -> Result<()> {
    let selector = format!("app.kubernetes.io/instance={}", World::AUTOSCALER);
    let query = [("labelSelector", selector.as_str())];
    let api = cx
        .waiter
        .retry("the API", GLANCE, || Api::probe(cx, None))
        .await?;

    let look = || async {
        const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/kube-system/deployments";
        for deployment in api.list::<serde_json::Value>(DEPLOYMENTS, &query).await? {
            addons::note_broken(cx, &api, World::AUTOSCALER).await?;
            let name = deployment["metadata"]["name"].as_str().unwrap_or_default();
            api.delete(&format!("{DEPLOYMENTS}/{name}")).await?;
        }
        let pods: Vec<Pod> = api
            .list("/api/v1/namespaces/kube-system/pods", &query)
            .await?;
        Ok(pods.first().map_or(Poll::Done(()), |it| {
            Poll::Pending(format!("pod {} is still there", it.metadata.name))
        }))
    };
    cx.waiter
        .until("the autoscaler to stop", minutes(3), look)
        .await
}
