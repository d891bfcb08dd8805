//! The servers' options that concern more than one node.

use std::collections::BTreeMap;

use keelwright_planner::Cause;
use keelwright_render::k3s::CONFIG;
use keelwright_render::k3s::shared::{INHERITED, equal_on_servers};
use serde_json::{Value, json};

use crate::Result;
use crate::kube::Api;
use crate::reach::{Context, Host, Machine};

/// What an agent found when it last started.
const NOTE: &str = "/etc/keelwright/k3s-servers.json";

type Options = BTreeMap<String, Value>;

fn inherited(config: &[u8]) -> Options {
    let mut options: Options = serde_saphyr::from_slice(config).unwrap_or_default();
    options.retain(|key, _| INHERITED.contains(&key.as_str()));
    options
}

/// The kind of a change to one option of a node that runs with `config`.
pub(super) async fn cause(cx: &Context, node: &Machine, option: &str, config: &[u8]) -> Cause {
    let had_no_flannel = || inherited(config).get(option).is_some_and(|it| it == "none");
    match option {
        _ if !node.is_control_plane() => Cause::Setting,
        // A Node keeps the provider id that its first cloud controller gave it.
        "disable-cloud-controller"
            if cx.cluster().cloud_controller() && has_own_id(cx, node).await =>
        {
            Cause::Fixed
        }
        // The old backend's links and routes would stay in use, and every pod would keep its MTU.
        "flannel-backend" if !had_no_flannel() => Cause::Fixed,
        _ if equal_on_servers().any(|it| it == option) => Cause::Shared,
        _ => Cause::Setting,
    }
}

/// Whether k3s's own cloud controller has named the node.
async fn has_own_id(cx: &Context, node: &Machine) -> bool {
    let object = async { Api::probe(cx, None).await?.node(&node.name).await };
    object
        .await
        .ok()
        .flatten()
        .is_some_and(|it| it.spec.provider_id.starts_with("k3s://"))
}

fn wanted(cx: &Context) -> Result<Options> {
    Ok(Options::from_iter(
        cx.render(keelwright_render::k3s::inherited_options)?,
    ))
}

pub(super) async fn note(cx: &Context, node: &Machine, host: &Host) -> Result<()> {
    if node.is_control_plane() {
        return Ok(());
    }
    host.write(NOTE, 0o644, json!(wanted(cx)?).to_string().as_bytes())
        .await
}

/// The options for whose sake an agent must restart.
pub(super) async fn outdated(
    cx: &Context,
    node: &Machine,
    host: &Host,
) -> Result<Vec<&'static str>> {
    if node.is_control_plane() || cx.is_being_adopted(&node.name) {
        return Ok(Vec::new());
    }
    // An agent with no note is taken to have what the last server to be changed has now.
    let mut found = host.answer(&["cat", NOTE]).await?;
    for server in cx.control_planes().iter().rev() {
        if found.is_none() {
            let read = async { cx.host(server).await?.answer(&["cat", CONFIG]).await };
            found = read.await.ok().flatten();
        }
    }
    let Some(found) = found.map(|it| inherited(it.as_bytes())) else {
        return Ok(Vec::new());
    };
    let wanted = wanted(cx)?;
    Ok(Vec::from_iter(
        INHERITED
            .into_iter()
            .filter(|it| found.get(*it) != wanted.get(*it)),
    ))
}
