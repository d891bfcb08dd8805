//! The files that tell k3s on a node what to do.

use keelwright_render::k3s::{self as render, CONFIG, OPTIONAL_FILES};
use keelwright_render::{Entry, NodeFile};
use serde::Deserialize;

use crate::Result;
use crate::reach::Host;
use crate::reach::{Context, Machine};

pub(super) async fn configure(
    cx: &Context,
    node: &Machine,
    host: &Host,
    entry: Entry<'_>,
) -> Result<()> {
    let files = node_files(cx, node, entry)?;
    let converts = super::adoption::keep_originals(cx, node, host).await?;
    host.write_all(&files).await?;
    if converts {
        super::adoption::retire_drop_ins(host).await?;
    }
    let remove: Vec<&str> = ["rm", "-f"].into_iter().chain(unwanted(&files)).collect();
    host.run_all(&[&remove, &["systemctl", "daemon-reload"]], &[])
        .await
        .map(drop)
}

/// A server that loses its data or its membership does as its file says, so once there are
/// others, no file may still say `cluster-init`.
pub(super) async fn has_stale_cluster_init(
    cx: &Context,
    node: &Machine,
    host: &Host,
) -> Result<bool> {
    #[derive(Deserialize)]
    struct Config {
        #[serde(rename = "cluster-init", default)]
        founds: bool,
    }
    if !node.is_control_plane() || cx.is_retired(node) || running_entry(cx, node) == Entry::Found {
        return Ok(false);
    }
    // Another tool's flags stay until the node's next restart, which they must not be the cause of.
    if super::adoption::is_as_found(cx, node, host).await? {
        return Ok(false);
    }
    let config = host.read(CONFIG).await?.unwrap_or_default();
    Ok(serde_saphyr::from_slice(&config).is_ok_and(|config: Config| config.founds))
}

/// The text of the `config.yaml` that a node runs with, or of one that says the same.
pub(super) async fn in_force(cx: &Context, node: &Machine, host: &Host) -> Result<Vec<u8>> {
    match super::adoption::is_as_found(cx, node, host).await? {
        true => super::adoption::as_config(node, host).await,
        false => Ok(host.read(CONFIG).await?.unwrap_or_default()),
    }
}

/// A running node joins, even the founder, unless it is alone.
pub(super) fn running_entry<'a>(cx: &'a Context, node: &Machine) -> Entry<'a> {
    let other = cx
        .cluster()
        .control_planes()
        .find(|other| other.name != node.name);
    other.map_or(Entry::Found, |other| Entry::Join { via: &other.name })
}

pub(super) fn node_files(
    cx: &Context,
    machine: &Machine,
    entry: Entry<'_>,
) -> Result<Vec<NodeFile>> {
    let node = cx.wanted(machine)?;
    cx.render(|inputs| render::node_files(inputs, node, entry))
}

pub(super) fn unwanted(files: &[NodeFile]) -> impl Iterator<Item = &'static str> {
    OPTIONAL_FILES
        .iter()
        .copied()
        .filter(|path| files.iter().all(|file| file.path != *path))
}
