//! Changing nodes that are in service: few at a time, each behind a health gate.

use std::collections::BTreeSet;

use futures::future::try_join_all;
use keelwright_model::Stage;
use keelwright_providers::Action;

use super::view::View;
use super::{Crew, Run, each};
use crate::change::kind;
use crate::context::Machine;
use crate::decide::quorum::Voters;
use crate::distribution::{Drift, Effect};
use crate::kube::{Api, NodeObject};
use crate::record::Record;
use crate::wait::{BOOT, Poll};
use crate::{Change, Result, upkeep};

/// How far a roll goes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Reach {
    /// What runs on the machines.
    Configuration,
    /// The machines too: they are resized or built anew.
    Machines,
}

/// What is to be done to one node.
struct Renewal<'a> {
    node: &'a Machine,
    change: Change,
    drift: Vec<Drift>,
    /// Its machine is built anew, or wiped.
    rebuilt: bool,
    /// The cloud restarts its machine.
    rebooted: bool,
    /// It was cordoned by a run that did not finish.
    unfinished: bool,
    answers: bool,
}

impl Renewal<'_> {
    fn effect(&self) -> Effect {
        let of_the_cloud = (self.rebuilt || self.rebooted).then_some(Effect::Reboot);
        self.drift
            .iter()
            .map(|drift| drift.effect)
            .chain(of_the_cloud)
            .max()
            .unwrap_or(Effect::Live)
    }
}

impl Run<'_> {
    pub(super) fn is_due(&self, node: &Machine, view: &View, reach: Reach) -> bool {
        self.renewal(node, view, reach).is_some()
    }

    pub(super) async fn roll_control_planes(&mut self, crew: Crew<'_>, reach: Reach) -> Result<()> {
        let servers = self.staying(Stage::ControlPlane);
        let view = self.look_with_objects(crew, &servers).await?;
        let due: Vec<_> = servers
            .iter()
            .filter(|server| self.is_due(server, &view, reach))
            .collect();
        for server in due {
            self.renew(crew, std::slice::from_ref(server), reach)
                .await?;
        }
        Ok(())
    }

    pub(super) async fn roll_workers(&mut self, crew: Crew<'_>, due: &[Machine]) -> Result<()> {
        let cluster = self.cx.cluster();
        for pool in cluster.pools() {
            let mut nodes: Vec<_> = due
                .iter()
                .filter(|node| {
                    cluster
                        .node(&node.name)
                        .is_some_and(|it| it.pool == pool.name)
                })
                .cloned()
                .collect();
            // Those that are down already go first: they cost nothing, and may free the others.
            nodes.sort_by_key(|node| {
                self.view
                    .objects
                    .as_ref()
                    .and_then(|objects| objects.get(&node.name))
                    .is_some_and(NodeObject::is_ready)
            });
            for batch in nodes.chunks(pool.max_unavailable.max(1)) {
                self.renew(crew, batch, Reach::Machines).await?;
            }
        }
        Ok(())
    }

    /// Brings nodes of one pool up to date together, and returns once they are healthy again.
    pub(super) async fn renew(
        &mut self,
        crew: Crew<'_>,
        batch: &[Machine],
        reach: Reach,
    ) -> Result<()> {
        let cx = self.cx;
        let view = self.look_with_objects(crew, batch).await?;
        let renewals: Vec<_> = batch
            .iter()
            .filter_map(|node| self.renewal(node, &view, reach))
            .collect();
        // Until a network plugin runs no node is Ready, and readiness tells nothing.
        let networked = view
            .objects
            .iter()
            .flatten()
            .any(|(_, node)| node.is_ready());
        let disrupted: Vec<_> = renewals
            .iter()
            .filter(|renewal| renewal.effect() > Effect::Live)
            .collect();
        self.await_room(crew, &disrupted, networked).await?;

        each(disrupted.iter().map(|renewal| vacate(crew, renewal))).await?;
        let rebuilt: BTreeSet<&String> = renewals
            .iter()
            .filter(|it| it.rebuilt || it.rebooted)
            .map(|it| &it.node.name)
            .collect();
        if !cx.owns_machines() {
            for renewal in renewals.iter().filter(|renewal| renewal.rebuilt) {
                crew.control.reset(cx, renewal.node).await?;
                cx.dialer.hang_up(renewal.node);
                cx.update_lock(|lock| lock.forget_machine(&renewal.node.name))?;
                self.wiped.insert(renewal.node.name.clone());
            }
        } else if !rebuilt.is_empty() {
            let (until, cloud) = (self.intent.until, &mut self.cloud);
            let concerns = |change: &keelwright_providers::Change| {
                change.is_harmless()
                    || change
                        .machine
                        .as_ref()
                        .is_none_or(|name| rebuilt.contains(name))
            };
            cloud
                .apply(|change| {
                    change.action != Action::Delete && change.stage <= until && concerns(change)
                })
                .await?;
        }
        let returns = renewals
            .iter()
            .map(|renewal| cx.make(renewal.change.clone(), bring_back(crew, renewal, networked)));
        try_join_all(Vec::from_iter(returns)).await.map(drop)
    }

    fn renewal<'n>(&self, node: &'n Machine, view: &View, reach: Reach) -> Option<Renewal<'n>> {
        let rebuilt = self.is_rebuilt(node);
        if rebuilt && reach == Reach::Configuration {
            return None;
        }
        let rebooted = !rebuilt && reach == Reach::Machines && self.cloud.disturbs(node);
        let facts = view.facts(node, rebuilt);
        let change = match facts.change(self.cx.cluster(), &self.cx.lock()) {
            Some(change) if rebuilt || change.action == Action::Update => change,
            None if rebooted => Change {
                restarts: true,
                ..Change::new(Action::Update, kind::NODE, &node.name, node.stage())
            },
            _ => return None,
        };
        let unfinished = view
            .objects
            .as_ref()
            .and_then(|objects| objects.get(&node.name))
            .is_some_and(NodeObject::is_cordoned_by_us);
        Some(Renewal {
            node,
            change,
            drift: facts.drift(),
            rebuilt,
            rebooted,
            unfinished,
            answers: facts.sighting.state().is_some(),
        })
    }

    /// The gate before a disruption: etcd can spare the node, and its pool has enough others up.
    async fn await_room(
        &self,
        crew: Crew<'_>,
        disrupted: &[&Renewal<'_>],
        networked: bool,
    ) -> Result<()> {
        let (cx, cluster) = (self.cx, self.cx.cluster());
        let Some(first) = disrupted.first().map(|renewal| renewal.node) else {
            return Ok(());
        };
        if first.is_control_plane() {
            crew.await_quorum(first, Voters::against_restarting).await?;
        }
        let Some(pool) = cluster
            .node(&first.name)
            .and_then(|node| cluster.pool(&node.pool))
            .filter(|_| networked)
        else {
            return Ok(());
        };
        let has_room = || async {
            let objects = Api::probe(cx, None).await?.nodes().await?;
            let is_down = |name: &String| objects.get(name).is_some_and(|node| !node.is_ready());
            let in_batch =
                |name: &String| disrupted.iter().any(|renewal| renewal.node.name == *name);
            let down: Vec<&str> = cluster
                .nodes_of(pool)
                .iter()
                .map(|node| &node.name)
                .filter(|name| is_down(name) && !in_batch(name))
                .map(String::as_str)
                .collect();
            let costs_nothing = disrupted.iter().all(|renewal| {
                objects
                    .get(&renewal.node.name)
                    .is_none_or(|node| !node.is_ready())
            });
            let fits = costs_nothing || down.len() + disrupted.len() <= pool.max_unavailable;
            Ok(if fits {
                Poll::Done(())
            } else {
                Poll::Pending(format!("not Ready: {}", down.join(", ")))
            })
        };
        cx.waiter
            .until(
                &format!("the pool {} to be able to spare {}", pool.name, first.name),
                cx.waiter.gate_limit,
                has_room,
            )
            .await
    }
}

async fn vacate(crew: Crew<'_>, renewal: &Renewal<'_>) -> Result<()> {
    if renewal.rebuilt {
        crew.take_out(renewal.node).await
    } else if renewal.effect() == Effect::Reboot && crew.cx.cluster().nodes().len() > 1 {
        crew.drain(renewal.node).await
    } else {
        Ok(())
    }
}

async fn bring_back(crew: Crew<'_>, renewal: &Renewal<'_>, networked: bool) -> Result<()> {
    let (cx, node) = (crew.cx, renewal.node);
    if renewal.rebuilt {
        crew.enlist(node).await?;
    } else if renewal.answers || renewal.rebooted {
        cx.waiter
            .retry(&node.name, BOOT, || upkeep::converge(cx, node))
            .await?;
        if !renewal.drift.is_empty() {
            crew.reconfigure(node, &renewal.drift).await?;
        }
    }
    if renewal.effect() > Effect::Live || renewal.unfinished {
        crew.await_membership(node).await?;
        let is_ready = || async {
            let object = Api::probe(cx, None)
                .await?
                .node(&node.name)
                .await?
                .unwrap_or_default();
            Ok(if object.is_ready() || !networked {
                Poll::Done(())
            } else {
                Poll::Pending(object.trouble().unwrap_or_default())
            })
        };
        cx.waiter
            .until(
                &format!("{} to be Ready again, so the roll stops here", node.name),
                cx.waiter.gate_limit,
                is_ready,
            )
            .await?;
    }
    crew.put_in_service(node).await
}
