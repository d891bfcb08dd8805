//! What the cloud and the machines themselves say of each node.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use keelwright_netplan::MachineRole;
use keelwright_planner::{Action, Bastion, Goal, Node, NodeState, Observed, Origin, Role, kind};

use super::Observer;
use crate::nodes::upkeep;
use crate::reach::Machine;
use crate::wait::{BOOT, GLANCE};
use crate::{Error, Result};

/// How many machines are looked at together, which bounds the memory that looks take.
const AT_ONCE: usize = 128;

impl Observer<'_> {
    /// Finds the addresses of machines that carry our mark and that the lock has never heard of.
    pub(super) async fn find_untracked(&mut self) -> Result<()> {
        let (cx, machines) = (self.cx, self.cloud.survey.machines());
        let is_known = |name: &String| {
            self.known.contains(name)
                || self.fresh.contains(name)
                || cx.autoscaled_pool(name).is_some()
        };
        if self.traces.is_some() || machines.iter().all(is_known) {
            return Ok(());
        }
        let id = cx.lock().id.to_string();
        let traces = self.cloud.provider().discover(cx.cluster()).await?;
        let ours = traces.into_iter().find(|trace| trace.owner.id == id);
        let traces = self
            .traces
            .insert(ours.map(|it| it.machines).unwrap_or_default());
        for (name, trace) in traces.iter().filter(|(name, _)| cx.machine(name).is_err()) {
            let is_bastion = *name == cx.cluster().bastion_name();
            let role = is_bastion.then_some(MachineRole::Bastion).or(trace.role);
            if let Some(&address) = trace.addresses.first() {
                let (name, role) = (name.clone(), role.unwrap_or_default());
                cx.add_untracked(Machine {
                    name,
                    address,
                    role,
                });
            }
        }
        Ok(())
    }

    /// The nodes that the file, the lock or the cloud has. Without `awaited`, no machine is asked.
    pub(super) async fn nodes(&self, awaited: Option<&[String]>) -> Result<Vec<Node>> {
        let (cx, survey) = (self.cx, &self.cloud.survey);
        let (mut made, unreachable) = (survey.machines(), survey.unreachable());
        let changes_that = |action, kind| -> BTreeSet<&str> {
            let changes = survey.changes().iter();
            let changes = changes.filter(|it| it.action == action && it.kind == kind);
            changes.filter_map(|it| it.machine.as_deref()).collect()
        };
        let replaced = changes_that(Action::Replace, kind::MACHINE);
        let observed = survey.observed();

        let mut looks = Vec::new();
        for machine in cx.nodes() {
            let mut node = self.describe(&machine);
            let is_there = made.remove(&machine.name) || !cx.owns(&machine.name);
            let volumes = observed.machines.get(&node.name).map(|it| &it.volumes);
            node.inherits_volume = volumes.is_some_and(|it| !it.is_empty());
            node.host_is_down = unreachable.contains_key(&node.name);
            let is_awaited = awaited.map(|it| it.contains(&node.name));
            let is_replaced = replaced.contains(node.name.as_str());
            let place = looks.len();
            let look = async move {
                node.machine = match (is_there, is_awaited) {
                    (true, Some(is_awaited)) => {
                        Box::pin(self.inspect(&machine, is_awaited, is_replaced)).await?
                    }
                    (true, None) => Observed::Present(NodeState::default()),
                    (false, _) => Observed::Absent,
                };
                Ok::<_, Error>((place, node))
            };
            looks.push(look.boxed());
        }
        // Unordered, so that a silent machine holds up no other.
        let looks = stream::iter(looks).buffer_unordered(AT_ONCE);
        let mut nodes = Vec::from_iter(looks.try_collect::<BTreeMap<_, _>>().await?.into_values());
        for node in nodes.iter_mut().filter(|node| node.machine.is_unknown()) {
            if let Some(why) = unreachable.get(&node.name) {
                node.machine = Observed::Unknown(why.clone());
            }
        }

        let joining = || {
            Observed::Present(NodeState {
                joining: true,
                ..NodeState::default()
            })
        };
        let autoscaled = Vec::from_iter(made.extract_if(.., |it| cx.autoscaled_pool(it).is_some()));
        nodes.extend(autoscaled.iter().filter_map(|name| {
            Some(Node {
                machine: joining(),
                ..self.autoscaled(name)?
            })
        }));
        if let Goal::Replace(name) = &self.intent.goal
            && self.fresh.contains(name)
            && !autoscaled.contains(name)
        {
            nodes.extend(self.autoscaled(name));
        }
        // The rest are a bastion, a bootstrap machine, or nodes at no known address.
        let bootstrap = cx.cluster().azure_names().map(|names| names.bootstrap());
        made.retain(|it| *it != cx.cluster().bastion_name() && Some(it) != bootstrap.as_ref());
        nodes.extend(made.into_iter().map(|name| Node {
            in_lock: self.known.contains(&name),
            host_is_down: unreachable.contains_key(&name),
            machine: Observed::Unknown("its address is not known".to_owned()),
            name,
            ..Node::default()
        }));
        Ok(nodes)
    }

    /// The node of this name with no machine, if it is the autoscaler's.
    pub(super) fn autoscaled(&self, name: &str) -> Option<Node> {
        let group = Some(self.cx.autoscaled_pool(name)?.to_owned());
        Some(Node {
            name: name.to_owned(),
            origin: Origin::Autoscaled,
            group,
            ..Node::default()
        })
    }

    pub(super) fn describe(&self, machine: &Machine) -> Node {
        let (cx, name) = (self.cx, &machine.name);
        let planned = cx.lock().addresses.node(name).to_vec();
        let trace = self.traces.as_ref().and_then(|traces| traces.get(name));
        let found = trace.map_or(&[][..], |trace| &trace.addresses);
        // The cloud need not list the primary network first.
        let is_as_planned = found.iter().any(|address| planned.contains(address));
        Node {
            name: name.clone(),
            role: if machine.is_control_plane() {
                Role::ControlPlane
            } else {
                Role::Worker
            },
            origin: if cx.owns(name) {
                Origin::Made
            } else {
                Origin::Existing
            },
            pool: cx.cluster().node(name).map(|node| node.pool.clone()),
            succeeded_by: crate::nodes::autoscaler::successor(cx, name),
            in_lock: self.known.contains(name),
            booting: cx.lock().machines.get(name).is_some_and(|it| it.booting),
            planned_address: planned.first().copied(),
            address: if is_as_planned {
                planned.first()
            } else {
                found.first()
            }
            .copied(),
            fresh: self.fresh.contains(name),
            ..Node::default()
        }
    }

    async fn inspect(
        &self,
        machine: &Machine,
        is_awaited: bool,
        is_replaced: bool,
    ) -> Result<Observed<NodeState>> {
        let (cx, name) = (self.cx, &machine.name);
        let (is_retired, is_fresh) = (cx.is_retired(machine), self.fresh.contains(name));
        let is_doomed = match &self.intent.goal {
            // A machine that is ours to delete is asked nothing.
            Goal::Destroy if cx.owns(name) => {
                return Ok(Observed::Unknown("it was not asked".to_owned()));
            }
            Goal::Replace(asked) => asked == name && !is_fresh,
            Goal::Restore => machine.is_control_plane() && !self.restored,
            _ => false,
        };
        // What this run has wiped and let go may be rebooting, or at another address.
        let is_gone = is_fresh && (is_retired || self.intent.goal == Goal::Destroy);
        if self.distribution.control().is_none() || is_gone {
            return Ok(Observed::Present(NodeState::default()));
        }
        let timeout = if is_awaited || is_fresh { BOOT } else { GLANCE };
        match self.ask(machine, timeout).await {
            Ok(state) => Ok(Observed::Present(state)),
            Err(Error::TimedOut { last_seen, .. }) if !is_awaited => {
                Ok(Observed::Unknown(last_seen))
            }
            Err(error @ (Error::TimedOut { .. } | Error::Interrupted)) => Err(error),
            // An existing machine is wiped in place of being built anew, which a stranger must not be.
            Err(error @ Error::Foreign { .. }) if !cx.owns(name) && !is_retired => Err(error),
            // Whatever is wrong with a machine that is about to go must not keep it here.
            Err(error) if is_doomed || is_retired || is_replaced => {
                Ok(Observed::Unknown(error.to_string()))
            }
            Err(error) => Err(error),
        }
    }

    pub(super) async fn ask(&self, machine: &Machine, timeout: Duration) -> Result<NodeState> {
        let (cx, control) = (self.cx, self.distribution.control_to("look into machines")?);
        let inspect = || async {
            let mut state = control.inspect(cx, machine).await?;
            if state.joined && !cx.is_retired(machine) {
                state.drift.extend(self.host_drift(machine).await?);
            }
            Ok(state)
        };
        let what = format!(
            "{} to answer; check that it runs, and that `access.allow` holds your address",
            machine.name
        );
        cx.waiter.retry(&what, timeout, inspect).await
    }

    async fn host_drift(&self, machine: &Machine) -> Result<Vec<keelwright_planner::Drift>> {
        let pool = self
            .cx
            .cluster()
            .node(&machine.name)
            .map(|it| it.pool.as_str());
        match self.refreshed && self.intent.goal.concerns(&machine.name, pool) {
            true => upkeep::pending_updates(self.cx, machine).await,
            false => upkeep::drift(self.cx, machine).await,
        }
    }

    pub(super) async fn bastion(&self) -> Result<Option<Bastion>> {
        let Some(machine) = self.cx.bastion() else {
            return Ok(None);
        };
        let name = &machine.name;
        let mut changes = self.cloud.survey.changes().iter();
        let is_replaced = self.intent.goal == Goal::Replace(name.clone())
            || changes.any(|it| it.action == Action::Replace && it.name == *name);
        let drift = match self.cloud.survey.machines().contains(name) {
            false => Observed::Absent,
            true => match self.host_drift(&machine).await {
                Ok(drift) => Observed::Present(drift),
                Err(error) if error.is_transient() || is_replaced => {
                    Observed::Unknown(error.cause())
                }
                Err(error) => return Err(error),
            },
        };
        Ok(Some(Bastion {
            fresh: self.fresh.contains(name),
            name: machine.name,
            drift,
        }))
    }
}
