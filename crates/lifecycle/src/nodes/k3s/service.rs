//! Starting and stopping k3s on a node.

use keelwright_model::Role;
use keelwright_render::Entry;
use keelwright_render::k3s as render;

use super::Phase;
use super::config::configure;
use super::shared;
use crate::Result;
use crate::kube::Api;
use crate::nodes::marker::Marker;
use crate::reach::Host;
use crate::reach::{Context, Machine};
use crate::wait::{Poll, minutes};

const LAPSE: &str = "/run/systemd/system/k3s.service.d/keelwright-leaving.conf";

/// Writes the node's files, restarts k3s and waits until it says that it is ready.
pub(super) async fn start(
    cx: &Context,
    node: &Machine,
    host: &Host,
    entry: Entry<'_>,
) -> Result<()> {
    host.run(&["rm", "-f", LAPSE]).await?;
    configure(cx, node, host, entry).await?;
    restart(cx, node, host).await?;
    let host = cx.host(node).await?;
    shared::note(cx, node, &host).await?;
    Phase::Running.record(cx, &host).await
}

/// The same with the files that it has.
pub(super) async fn restart(cx: &Context, node: &Machine, host: &Host) -> Result<()> {
    let unit = unit(node);
    host.run_all(
        &[
            &["systemctl", "enable", unit],
            &["systemctl", "stop", unit],
            &["systemctl", "start", "--no-block", unit],
        ],
        &[],
    )
    .await?;
    let active = || async {
        let state = cx.host(node).await?.service_state(unit).await?;
        Ok(
            if state == "active" || awaits_the_cloud_controller(cx, node).await? {
                Poll::Done(())
            } else {
                Poll::Pending(format!("it is {state}"))
            },
        )
    };
    let what = format!("k3s to start on {}", node.name);
    cx.waiter.until(&what, minutes(10), active).await
}

/// An agent reports itself ready only once its Node is initialized, which the add-ons do later.
async fn awaits_the_cloud_controller(cx: &Context, node: &Machine) -> Result<bool> {
    if node.is_control_plane() || !cx.cluster().cloud_controller() {
        return Ok(false);
    }
    let (_, object) = Api::with_node(cx, &node.name).await?;
    Ok(object.is_some_and(|object| object.is_uninitialized()))
}

/// A server that is taken out of etcd exits, and joins as a new member if it is started again.
/// It cannot be stopped beforehand: one of two would take the quorum with it.
pub(super) async fn disable_restart(node: &Machine, host: &Host) -> Result<()> {
    host.write(LAPSE, 0o644, b"[Service]\nRestart=no\n").await?;
    let commands: [&[&str]; 2] = [
        &["systemctl", "daemon-reload"],
        &["systemctl", "disable", unit(node)],
    ];
    host.run_all(&commands, &[]).await.map(drop)
}

pub(super) async fn disable(node: &Machine, host: &Host) -> Result<()> {
    if host.holds(&["test", "-f", &unit_file(node)]).await? {
        host.run(&["systemctl", "disable", "--now", unit(node)])
            .await?;
    }
    Ok(())
}

pub(super) fn unit(node: &Machine) -> &'static str {
    render::unit(if node.is_control_plane() {
        Role::ControlPlane
    } else {
        Role::Worker
    })
}

pub(super) fn unit_file(node: &Machine) -> String {
    format!("/etc/systemd/system/{}.service", unit(node))
}
