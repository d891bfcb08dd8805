//! What must happen to each node, from what was seen of it.

use keelwright_model::{Cluster, Node, ProviderKind};
use keelwright_netplan::Lock;
use keelwright_providers::Action;

use super::Sighting;
use super::marks::Marks;
use crate::Change;
use crate::change::kind;
use crate::context::Machine;
use crate::distribution::{Drift, Effect};
use crate::kube::{NodeObject, Taint};

const CONTROL_PLANE_ROLE: &str = "node-role.kubernetes.io/control-plane";
const NO_LOAD_BALANCERS: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

/// Whether Kubernetes knows a node.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Registration<'a> {
    /// The cluster exists and its API does not answer.
    Unknown,
    Missing,
    Present(&'a NodeObject),
}

/// All that is known of one node.
pub(crate) struct Facts<'a> {
    pub(crate) machine: &'a Machine,
    pub(crate) sighting: &'a Sighting,
    pub(crate) registration: Registration<'a>,
    /// How its host differs: keys and volumes.
    pub(crate) upkeep: &'a [Drift],
    /// Whether its machine is to be built anew.
    pub(crate) rebuilt: bool,
}

impl Facts<'_> {
    pub(crate) fn change(&self, cluster: &Cluster, lock: &Lock) -> Option<Change> {
        let change =
            |action| Change::new(action, kind::NODE, &self.machine.name, self.machine.stage());
        let registered = matches!(self.registration, Registration::Present(_));
        let Some(node) = cluster.node(&self.machine.name) else {
            return (registered || !self.sighting.is_blank())
                .then(|| Change::departure(self.machine));
        };
        match (self.sighting, self.registration) {
            (sighting, _) if self.rebuilt && (registered || sighting.has_joined()) => {
                Some(change(Action::Replace).because("machine", "is built anew"))
            }
            (sighting, Registration::Present(_)) if sighting.is_blank() => {
                Some(change(Action::Replace).because("machine", "was lost"))
            }
            (Sighting::Silent(_), Registration::Unknown) => None,
            (Sighting::Silent(_), Registration::Present(_)) => self.update(cluster, lock, node),
            (sighting, _) if sighting.has_joined() => self.update(cluster, lock, node),
            _ => Some(change(Action::Create)),
        }
    }

    /// What its distribution must put right on a node that has joined.
    pub(crate) fn drift(&self) -> Vec<Drift> {
        let Some(state) = self.sighting.state().filter(|state| state.joined) else {
            return Vec::new();
        };
        let unregistered = matches!(self.registration, Registration::Missing);
        let registration = unregistered.then(|| Drift::new(Drift::REGISTRATION, Effect::Restart));
        state.drift.iter().cloned().chain(registration).collect()
    }

    fn update(&self, cluster: &Cluster, lock: &Lock, node: &Node) -> Option<Change> {
        let change = Change::new(Action::Update, kind::NODE, &node.name, self.machine.stage());
        let mut change = change.removing(&self.drift()).removing(self.upkeep);
        if let Registration::Present(object) = self.registration {
            for field in marks(cluster, lock, node)
                .correction(object)
                .into_iter()
                .flat_map(|correction| correction.fields)
            {
                change = change.because(field, "differ");
            }
            if object.is_cordoned_by_us() {
                change = change.because("cordon", "left by an unfinished run");
            }
        }
        (!change.reasons.is_empty()).then_some(change)
    }
}

/// Control planes take workloads only when there is no worker.
pub(crate) fn marks(cluster: &Cluster, lock: &Lock, node: &Node) -> Marks {
    let taint = |key: &str, value: &str, effect: &str| Taint {
        key: key.into(),
        value: value.into(),
        effect: effect.into(),
        time_added: None,
    };
    let mut taints: Vec<_> = node
        .taints
        .iter()
        .map(|it| taint(&it.key, &it.value, it.effect.as_str()))
        .collect();
    if node.is_control_plane()
        && !cluster.control_planes_take_workloads()
        && taints.iter().all(|taint| taint.key != CONTROL_PLANE_ROLE)
    {
        taints.push(taint(CONTROL_PLANE_ROLE, "", "NoSchedule"));
    }
    let mut labels = node.labels.clone();
    // Azure's cloud controller serves one region, and fails on a backend from any other.
    let is_away = lock.location(&node.name) != Some(cluster.provider().location());
    if is_away && cluster.provider_kind() == ProviderKind::Azure && cluster.cloud_controller() {
        labels.insert(NO_LOAD_BALANCERS.to_owned(), true.to_string());
    }
    Marks { labels, taints }
}
