//! k3s's embedded etcd: its members, through the annotations that k3s keeps on Nodes, and its snapshots.

use keelwright_render::Entry;
use keelwright_render::k3s::BINARY;
use serde_json::json;

use super::Phase;
use super::config::configure;
use super::renewal;
use super::service::disable;
use crate::kube::{Kube, NodeObject, node_path};
use crate::nodes::Member;
use crate::nodes::marker::Marker;
use crate::reach::Host;
use crate::reach::{Context, Machine};
use crate::wait::{Poll, minutes};
use crate::{Error, Result};

const MEMBER_NAME: &str = "etcd.k3s.cattle.io/node-name";
const REMOVE: &str = "etcd.k3s.cattle.io/remove";
const REMOVED: &str = "etcd.k3s.cattle.io/removed-node-name";

/// Whatever the node's own snapshot settings are, ours are local files.
const NOT_S3: &str = "--etcd-s3=false";
const SERVER_STATE: &str = "/var/lib/rancher/k3s/server";
const SCRATCH: &str = "/var/lib/rancher/k3s/keelwright-snapshot";

fn is_member(node: &NodeObject) -> bool {
    node.metadata.annotations.contains_key(MEMBER_NAME)
        && !node.metadata.annotations.contains_key(REMOVED)
}

pub(super) async fn members(api: &Kube<'_>) -> Result<Vec<Member>> {
    let members = api
        .nodes()
        .await?
        .into_iter()
        .filter(|(_, node)| is_member(node));
    // The condition is also False for a dead voter, which still counts towards the quorum.
    let is_learner = |node: &NodeObject| {
        node.status
            .conditions
            .iter()
            .any(|it| it.kind == "EtcdIsVoter" && it.reason == "MemberIsLearner")
    };
    Ok(members
        .map(|(name, node)| Member {
            name,
            id: None,
            learner: is_learner(&node),
        })
        .collect())
}

pub(super) async fn remove_member(cx: &Context, api: &Kube<'_>, name: &str) -> Result<()> {
    let removed = || async {
        if !api.node(name).await?.as_ref().is_some_and(is_member) {
            return Ok(Poll::Done(()));
        }
        api.merge(
            &node_path(name),
            &json!({"metadata": {"annotations": {REMOVE: "true"}}}),
        )
        .await?;
        Ok(Poll::Pending("k3s has not confirmed it".into()))
    };
    cx.waiter
        .until(&format!("{name} to leave etcd"), minutes(5), removed)
        .await
}

pub(super) async fn snapshot(node: &Machine, host: &Host) -> Result<Vec<u8>> {
    let save = [
        BINARY,
        "etcd-snapshot",
        "save",
        "--name",
        "keelwright",
        // k3s refuses the alias `--dir` beside this name in its configuration.
        "--etcd-snapshot-dir",
        SCRATCH,
        "--etcd-snapshot-compress=false",
        NOT_S3,
    ];
    host.run_all(
        &[
            &["rm", "-rf", SCRATCH],
            &["mkdir", "-p", SCRATCH],
            &["chmod", "0700", SCRATCH],
            &save,
        ],
        &[],
    )
    .await?;
    let listing = host.run(&["ls", SCRATCH]).await?;
    let saved = host
        .read(&format!(
            "{SCRATCH}/{}",
            listing.lines().next().unwrap_or_default()
        ))
        .await?;
    host.run(&["rm", "-rf", SCRATCH]).await?;
    saved.ok_or_else(|| Error::unexpected(&node.name, "k3s saved no snapshot"))
}

/// The others keep their data until the snapshot has proved good.
pub(super) async fn restore(
    cx: &Context,
    node: &Machine,
    others: &[Machine],
    snapshot: &[u8],
) -> Result<()> {
    for server in others.iter().chain([node]) {
        disable(server, &Phase::own_host(cx, server).await?).await?;
    }
    let host = cx.host(node).await?;
    if Phase::read(cx, &host).await?.is_none() {
        Phase::Vacant.record(cx, &host).await?;
    }
    let file = format!("{SCRATCH}/snapshot");
    host.write(&file, 0o600, snapshot).await?;
    configure(cx, node, &host, Entry::Found).await?;
    let former_token = renewal::use_token_of(cx, &host, snapshot).await?;
    host.run(&[
        BINARY,
        "server",
        "--cluster-reset",
        NOT_S3,
        &format!("--cluster-reset-restore-path={file}"),
    ])
    .await?;
    host.run(&["rm", "-rf", SCRATCH]).await?;
    Phase::Changing.record(cx, &host).await?;
    for other in others {
        let host = cx.host(other).await?;
        host.run(&["rm", "-rf", SERVER_STATE]).await?;
        Phase::Vacant.record(cx, &host).await?;
    }
    renewal::start_restored(cx, node, &host, former_token).await?;

    // The snapshot's Nodes still claim to be members.
    let api = cx.kube(node)?;
    let members = cx
        .waiter
        .retry("the restored API", minutes(5), || members(&api))
        .await?;
    for stale in members.iter().filter(|member| member.name != node.name) {
        api.delete(&node_path(&stale.name)).await?;
    }
    Ok(())
}
