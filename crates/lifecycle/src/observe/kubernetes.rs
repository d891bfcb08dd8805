//! What Kubernetes and etcd say of each node, and of nodes that only they know.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::future::join_all;
use keelwright_netplan::MachineRole;
use keelwright_planner::{
    Cause, Drift, Effect, Member, Node, NodeState, Observed, Origin, Registration, Role, World,
};

use super::Observer;
use crate::kube::{Api, NodeObject};
use crate::nodes::autoscaler;
use crate::nodes::marks::LabelsAndTaints;
use crate::nodes::openshift::{admission, ingress};
use crate::reach::Machine;
use crate::{Error, Result};

type Objects = BTreeMap<String, NodeObject>;
type Members = BTreeMap<String, Member>;

impl<'a> Observer<'a> {
    /// Fills in the registrations and members, and returns the API that told of them, if any did.
    pub(super) async fn kubernetes(
        &self,
        world: &mut World,
        timeout: Duration,
    ) -> Result<Option<Api<'a>>> {
        let cx = self.cx;
        let read = || self.read(&world.nodes);
        let (api, objects, members) = match cx.waiter.retry("the API", timeout, read).await {
            Ok(read) => read,
            Err(Error::TimedOut { last_seen, .. }) => {
                for node in &mut world.nodes {
                    node.registration = Observed::Unknown(last_seen.clone());
                    // Only etcd could tell that a machine which no file describes is no member.
                    if node.is_control_plane()
                        || !(node.is_wanted() || node.in_lock || node.group.is_some())
                    {
                        node.member = Observed::Unknown(last_seen.clone());
                    }
                }
                return Ok(None);
            }
            Err(error) => return Err(error),
        };
        world.api_serves = true;

        let listed: BTreeSet<_> = world.nodes.iter().map(|node| &node.name).collect();
        let named: BTreeSet<_> = objects.keys().chain(members.keys()).collect();
        let others = named.difference(&listed);
        let others = others.map(|name| self.untracked(name, objects.get(*name), &members));
        let others = join_all(Vec::from_iter(others)).await;
        world.nodes.extend(others);
        let digests = match self.intent.goal {
            keelwright_planner::Goal::Destroy => BTreeMap::new(),
            _ => autoscaler::digests(cx)?,
        };
        for node in &mut world.nodes {
            let object = objects.get(&node.name);
            node.registration = object.map(|it| self.registration(it)).into();
            node.member = members.get(&node.name).copied().into();
            if let Some(pool) = &node.group {
                let made = self.cloud.survey.made(&node.name);
                if let (None, Observed::Present(state)) = (object, &mut node.machine) {
                    state.drift.extend(autoscaler::unregistered(
                        made,
                        self.restored.then_some(self.began),
                    ));
                }
                if let (Some(object), Observed::Present(state)) = (object, &mut node.machine) {
                    let drift = digests
                        .get(pool.as_str())
                        .map(|digest| autoscaler::drift(cx, object, digest));
                    *state = NodeState {
                        joined: true,
                        drift: drift.unwrap_or_default(),
                        ..NodeState::default()
                    };
                }
                continue;
            }
            // On k3s a Node takes its etcd member with it, unless that is the only one.
            let may_go = node.is_wanted() && (node.member.is_absent() || members.len() == 1);
            let is_inherited =
                may_go && object.is_some_and(|it| self.stale_provider_id(it).is_some());
            if let (true, Observed::Present(state @ NodeState { joined: true, .. })) =
                (is_inherited, &mut node.machine)
            {
                let drift = Drift::new("providerID", Effect::Restart);
                let causes = [Cause::Inheritance, Cause::Registration];
                let is_assembled = self.distribution.control().is_some();
                state.drift.extend(
                    causes
                        .into_iter()
                        .filter(|_| is_assembled)
                        .map(|it| drift.clone().caused_by(it)),
                );
            }
            if node.member.present().is_some() && !node.is_wanted() {
                node.role = Role::ControlPlane;
            }
            if !node.is_wanted() && (!node.in_lock || node.is_control_plane()) {
                self.locate(node, object);
            }
        }
        let servers = world
            .nodes
            .iter_mut()
            .filter(|node| node.is_control_plane());
        let probes = servers.filter(|node| !node.is_blank()).map(|node| async {
            if let Ok(machine) = cx.machine(&node.name) {
                node.serves = Api::of(cx, &machine).await.is_ok();
            }
        });
        join_all(Vec::from_iter(probes)).await;

        if let Some(installation) = &mut world.installation {
            installation.ingress_is_routed = !ingress::has_moved(cx, &api).await?;
            let outstanding = admission::outstanding(cx, &api).await?;
            for node in &mut world.nodes {
                if let Observed::Present(state) = &mut node.machine {
                    state.joined =
                        objects.contains_key(&node.name) && !outstanding.contains(&node.name);
                }
            }
        }
        Ok(Some(api))
    }

    async fn read(&self, nodes: &[Node]) -> Result<(Api<'a>, Objects, Members)> {
        // etcd may have to be asked from a shell, which a silent machine does not give.
        let answers = |server: &Machine| {
            let node = nodes.iter().find(|node| node.name == server.name);
            node.is_some_and(|node| node.machine.present().is_some())
        };
        let api = match Api::first_of(self.cx, answers).await {
            Ok(api) => api,
            Err(_) => Api::probe(self.cx, None).await?,
        };
        let members = match self.distribution.control() {
            Some(control) => control.members(self.cx, api.server()).await?,
            None => Vec::new(),
        };
        let members = (members.into_iter()).map(|it| {
            (
                it.name,
                if it.learner {
                    Member::Learner
                } else {
                    Member::Voter
                },
            )
        });
        let objects = api.nodes().await?;
        Ok((api, objects, members.collect()))
    }

    /// A Node or member for which the file, the lock and the cloud have no machine.
    async fn untracked(&self, name: &str, object: Option<&NodeObject>, members: &Members) -> Node {
        if let Some(node) = self.autoscaled(name) {
            return node;
        }
        let is_member = members.contains_key(name);
        let is_ours = object.is_none_or(NodeObject::was_joined_by_us);
        let mut node = Node {
            name: name.to_owned(),
            origin: if is_ours {
                Origin::Made
            } else {
                Origin::Foreign
            },
            fresh: self.fresh.contains(name),
            ..Node::default()
        };
        let address = object.and_then(NodeObject::internal_address);
        let (key, value) = keelwright_model::Node::EXISTING_LABEL;
        if is_ours
            && object.is_some_and(|it| it.metadata.labels.get(key).is_some_and(|it| it == value))
        {
            self.cx.note_existing(name);
        }
        if let (Some(address), false) = (address, self.cx.owns(name)) {
            let role = if is_member {
                MachineRole::ControlPlane
            } else {
                MachineRole::Worker
            };
            let machine = Machine {
                name: name.to_owned(),
                address,
                role,
            };
            // An existing machine is ours if it bears our note.
            let (state, why) = match self.ask(&machine, Duration::ZERO).await {
                Ok(state) => (Some(state), String::new()),
                Err(error) => (None, error.to_string()),
            };
            if is_ours || state.as_ref().is_some_and(|it| it.noted || it.joined) {
                node.machine = state.map_or(Observed::<NodeState>::Unknown(why), Observed::Present);
                (node.origin, node.address) = (Origin::Existing, Some(address));
            }
        }
        node
    }

    /// Lets later steps reach a node that the lock does not know, or knows in another role.
    fn locate(&self, node: &Node, object: Option<&NodeObject>) {
        let known = self.cx.machine(&node.name).ok().map(|it| it.address);
        let address = known.or(object.and_then(NodeObject::internal_address));
        let is_needed = !node.machine.is_absent() || (node.is_control_plane() && !node.is_blank());
        if let Some(address) = address.filter(|_| is_needed) {
            let role = match node.role {
                Role::ControlPlane => MachineRole::ControlPlane,
                Role::Worker => MachineRole::Worker,
            };
            let name = node.name.clone();
            self.cx.add_untracked(Machine {
                name,
                address,
                role,
            });
        }
    }

    fn registration(&self, object: &NodeObject) -> Registration {
        let wanted = self.cx.cluster().node(&object.metadata.name);
        let correction =
            wanted.and_then(|node| LabelsAndTaints::of(self.cx, node).correction(object));
        let marks = correction.into_iter().flat_map(|it| it.reasons);
        Registration {
            readiness: object.readiness(),
            trouble: self
                .stale_provider_id(object)
                .or_else(|| object.not_ready_reason()),
            cordoned: object.is_cordoned_by_us(),
            marks: marks.collect(),
        }
    }

    /// A restored Node may name a machine that has since been rebuilt, and a cloud controller deletes
    /// such a Node as soon as it is not Ready.
    fn stale_provider_id(&self, object: &NodeObject) -> Option<String> {
        let (name, known) = (&object.metadata.name, &object.spec.provider_id);
        let lock = self.cx.lock();
        let own = lock.observed.machines.get(name)?.provider_id.as_ref()?;
        let differs = !known.is_empty()
            && !lock.is_beyond_cloud_controller(name)
            && self.cx.cluster().cloud_controller()
            && !known.eq_ignore_ascii_case(own);
        differs.then(|| format!("Kubernetes knows {name} as {known}, and its machine is {own}; if `keelwright apply` leaves it so, run `keelwright replace {name}`"))
    }
}
