//! k3s over SSH.

mod etcd;
mod install;
mod marker;

use async_trait::async_trait;
use keelwright_model::{K3s as Settings, Node, Role};
use keelwright_render::k3s::{self as render, CONFIG, OPTIONAL_FILES};
use keelwright_render::{Entry, NodeFile};
use serde::Deserialize;

use self::marker::Phase;
use crate::context::{Context, Machine};
use crate::decide::skew;
use crate::distribution::{Assembly, Distribution, Drift, Effect, Member, NodeControl, NodeState};
use crate::reach::{Host, digest};
use crate::run::Api;
use crate::wait::{Poll, minutes};
use crate::{Error, Result};

const ETCD_DATA: &str = "/var/lib/rancher/k3s/server/db/etcd/member";

pub(crate) struct K3s(pub(crate) Settings);

impl Distribution for K3s {
    fn assembly(&self) -> Assembly<'_> {
        Assembly::ByNode(self)
    }
}

#[async_trait]
impl NodeControl for K3s {
    async fn inspect(&self, cx: &Context, node: &Machine) -> Result<NodeState> {
        let host = cx.host(node).await?;
        let phase = marker::read(cx, &host).await?;
        let mut state = NodeState {
            joined: matches!(phase, Some(Phase::Running | Phase::Changing)),
            founding: phase == Some(Phase::Founding),
            joining: phase == Some(Phase::Joining),
            holds_etcd: host.holds(&["test", "-d", ETCD_DATA]).await?,
            drift: Vec::new(),
        };
        if state.joined && !cx.is_retired(node) {
            state.drift = self.drift(cx, node, &host).await?;
            if state.drift.is_empty() && phase == Some(Phase::Changing) {
                state
                    .drift
                    .push(Drift::new("an unfinished change", Effect::Restart));
            }
            if state.drift.is_empty() && could_found_again(cx, node, &host).await? {
                state
                    .drift
                    .push(Drift::new("k3s option cluster-init", Effect::Live));
            }
        }
        Ok(state)
    }

    async fn prepare(&self, cx: &Context, node: &Machine) -> Result<()> {
        install::binary(&self.0, node, &cx.host(node).await?).await
    }

    async fn found(&self, cx: &Context, node: &Machine) -> Result<()> {
        let host = cx.host(node).await?;
        marker::write(cx, &host, Phase::Founding).await?;
        // Once they are in the datastore, k3s refuses to start beside newer copies.
        if !host.holds(&["test", "-d", ETCD_DATA]).await? {
            host.write_all(&cx.render(render::authority_files)?).await?;
        }
        start(cx, node, &host, Entry::Found).await
    }

    async fn join(&self, cx: &Context, node: &Machine, via: &Machine) -> Result<()> {
        let host = cx.host(node).await?;
        marker::write(cx, &host, Phase::Joining).await?;
        start(cx, node, &host, Entry::Join { via: &via.name }).await?;
        let founder = cx.host(via).await?;
        if node.is_control_plane() && could_found_again(cx, via, &founder).await? {
            configure(cx, via, &founder, running_entry(cx, via)).await?;
        }
        Ok(())
    }

    async fn reconfigure(&self, cx: &Context, node: &Machine, drift: &[Drift]) -> Result<()> {
        let host = cx.host(node).await?;
        if drift.iter().all(|drift| drift.effect == Effect::Live) {
            return configure(cx, node, &host, running_entry(cx, node)).await;
        }
        marker::write(cx, &host, Phase::Changing).await?;
        install::binary(&self.0, node, &host).await?;
        start(cx, node, &host, running_entry(cx, node)).await
    }

    async fn members(&self, cx: &Context, via: &Machine) -> Result<Vec<Member>> {
        etcd::members(&cx.kube(via)?).await
    }

    async fn remove_member(&self, cx: &Context, member: &Member, via: &Machine) -> Result<()> {
        etcd::remove_member(cx, &cx.kube(via)?, &member.name).await
    }

    async fn stop(&self, cx: &Context, node: &Machine) -> Result<()> {
        disable(node, &cx.host(node).await?).await
    }

    async fn forget(&self, cx: &Context, node: &str, via: &Machine) -> Result<()> {
        cx.kube(via)?
            .delete(&format!(
                "/api/v1/namespaces/kube-system/secrets/{node}.node-password.k3s"
            ))
            .await
    }

    async fn reset(&self, cx: &Context, node: &Machine) -> Result<()> {
        let host = cx.host(node).await?;
        disable(node, &host).await?;
        install::remove(node, &host).await
    }

    async fn snapshot(&self, cx: &Context, node: &Machine) -> Result<Vec<u8>> {
        etcd::snapshot(node, &cx.host(node).await?).await
    }

    async fn restore(
        &self,
        cx: &Context,
        node: &Machine,
        others: &[Machine],
        snapshot: &[u8],
    ) -> Result<()> {
        self.prepare(cx, node).await?;
        etcd::restore(cx, node, others, snapshot).await?;
        self.forget(cx, &node.name, node).await
    }
}

impl K3s {
    async fn drift(&self, cx: &Context, machine: &Machine, host: &Host) -> Result<Vec<Drift>> {
        let restart = |field: String| Drift::new(field, Effect::Restart);
        let mut drift = Vec::new();
        let (running, wanted) = (
            install::version(host).await?.unwrap_or_default(),
            self.0.version.to_string(),
        );
        if running != wanted {
            skew::check("k3s", &machine.name, &running, &wanted)?;
            drift.push(restart("distribution.k3s.version".into()).with_values(running, wanted));
        }
        let (node, config) = (
            wanted_node(cx, machine)?,
            host.read(CONFIG).await?.unwrap_or_default(),
        );
        let options = cx.render(|inputs| render::changed_options(inputs, node, &config))?;
        drift.extend(
            options
                .into_iter()
                .map(|option| restart(format!("k3s option {option}"))),
        );

        let files = node_files(cx, machine, running_entry(cx, machine))?;
        let paths: Vec<&str> = files
            .iter()
            .map(|file| file.path.as_str())
            .filter(|path| *path != CONFIG)
            .chain(unwanted(&files))
            .collect();
        let found = host.digests(&paths).await?;
        let expected = |path: &str| {
            files
                .iter()
                .find(|file| file.path == path)
                .map(|file| digest(file.content.as_bytes()))
        };
        drift.extend(
            paths
                .iter()
                .filter(|path| found.get(**path) != expected(path).as_ref())
                .map(|path| restart((*path).to_owned())),
        );

        let service = host
            .attempt(&["systemctl", "is-active", unit(machine)])
            .await?
            .text();
        if matches!(service.trim(), "inactive" | "failed") {
            drift.push(
                restart(format!("service {}", unit(machine))).with_values(service.trim(), "active"),
            );
        }
        Ok(drift)
    }
}

/// Writes the node's files, restarts k3s and waits until it says that it is ready.
async fn start(cx: &Context, node: &Machine, host: &Host, entry: Entry<'_>) -> Result<()> {
    configure(cx, node, host, entry).await?;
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
        let host = cx.host(node).await?;
        let state = host.attempt(&["systemctl", "is-active", unit]).await?;
        Ok(
            if state.succeeded() || awaits_the_cloud_controller(cx, node).await? {
                Poll::Done(())
            } else {
                Poll::Pending(format!("it is {}", state.text().trim()))
            },
        )
    };
    match cx
        .waiter
        .until(
            &format!("k3s to start on {}", node.name),
            minutes(10),
            active,
        )
        .await
    {
        Ok(()) => marker::write(cx, &cx.host(node).await?, Phase::Running).await,
        Err(Error::TimedOut { what, last_seen }) => Err(Error::TimedOut {
            what,
            last_seen: format!("{last_seen}; its log ends:\n{}", host.journal(unit).await),
        }),
        Err(error) => Err(error),
    }
}

/// An agent reports itself ready only once its Node is initialized, which the add-ons do later.
async fn awaits_the_cloud_controller(cx: &Context, node: &Machine) -> Result<bool> {
    if node.is_control_plane() || !cx.cluster().cloud_controller() {
        return Ok(false);
    }
    let object = Api::probe(cx, None).await?.node(&node.name).await?;
    Ok(object.is_some_and(|object| object.is_uninitialized()))
}

/// A server that loses its data or its membership does as its file says, so once there are
/// others, no file may still say `cluster-init`.
async fn could_found_again(cx: &Context, node: &Machine, host: &Host) -> Result<bool> {
    #[derive(Deserialize)]
    struct Config {
        #[serde(rename = "cluster-init", default)]
        founds: bool,
    }
    if !node.is_control_plane() || cx.is_retired(node) || running_entry(cx, node) == Entry::Found {
        return Ok(false);
    }
    let config = host.read(CONFIG).await?.unwrap_or_default();
    Ok(serde_saphyr::from_slice(&config).is_ok_and(|config: Config| config.founds))
}

async fn configure(cx: &Context, node: &Machine, host: &Host, entry: Entry<'_>) -> Result<()> {
    let files = node_files(cx, node, entry)?;
    host.write_all(&files).await?;
    let remove: Vec<&str> = ["rm", "-f"].into_iter().chain(unwanted(&files)).collect();
    host.run_all(&[&remove, &["systemctl", "daemon-reload"]], &[])
        .await
        .map(drop)
}

async fn disable(node: &Machine, host: &Host) -> Result<()> {
    if host.holds(&["test", "-f", &unit_file(node)]).await? {
        host.run(&["systemctl", "disable", "--now", unit(node)])
            .await?;
    }
    Ok(())
}

/// A running node joins, even the founder, unless it is alone.
fn running_entry<'a>(cx: &'a Context, node: &Machine) -> Entry<'a> {
    let other = cx
        .cluster()
        .control_planes()
        .find(|other| other.name != node.name);
    other.map_or(Entry::Found, |other| Entry::Join { via: &other.name })
}

fn node_files(cx: &Context, machine: &Machine, entry: Entry<'_>) -> Result<Vec<NodeFile>> {
    let node = wanted_node(cx, machine)?;
    cx.render(|inputs| render::node_files(inputs, node, entry))
}

fn wanted_node<'a>(cx: &'a Context, machine: &Machine) -> Result<&'a Node> {
    cx.cluster()
        .node(&machine.name)
        .ok_or_else(|| keelwright_render::Error::UnknownMachine(machine.name.clone()).into())
}

fn unwanted(files: &[NodeFile]) -> impl Iterator<Item = &str> {
    OPTIONAL_FILES
        .iter()
        .copied()
        .filter(|path| files.iter().all(|file| file.path != *path))
}

fn unit(node: &Machine) -> &'static str {
    render::unit(if node.is_control_plane() {
        Role::ControlPlane
    } else {
        Role::Worker
    })
}

fn unit_file(node: &Machine) -> String {
    format!("/etc/systemd/system/{}.service", unit(node))
}
