//! Kubelets and their Node objects.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::pods::Host;
use super::store::{name_of, set_condition};
use super::{Memory, Store, charts, pods};
use crate::machines::ViolationKind;

use crate::machines::guest::{Guest, NodeRegistration, Tag};
use crate::machines::state::State;
use crate::machines::text::{JsonExt, minor};
use crate::table::Revision;

pub(in crate::machines) const NODES: &str = "Node";

const NOT_READY: &str = "node.kubernetes.io/not-ready";
const UNREACHABLE: &str = "node.kubernetes.io/unreachable";
const UNSCHEDULABLE: &str = "node.kubernetes.io/unschedulable";
const UNINITIALIZED: &str = "node.cloudprovider.kubernetes.io/uninitialized";

const GRACE_MILLISECONDS: u64 = 400;
/// The labels under Kubernetes' own domains that a kubelet may give itself, by prefix.
const SELF_LABELS: &[&str] = &[
    "kubernetes.io/arch",
    "kubernetes.io/hostname",
    "kubernetes.io/os",
    "kubelet.kubernetes.io/",
    "node.kubernetes.io/",
    "topology.kubernetes.io/region",
    "topology.kubernetes.io/zone",
];

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(in crate::machines) struct Kubelet {
    pub(in crate::machines) cluster: String,
    pub(in crate::machines) name: String,
    pub(in crate::machines) version: String,
    pub(in crate::machines) addresses: Vec<IpAddr>,
    /// Labels and taints count only when the Node is first made.
    pub(in crate::machines) labels: BTreeMap<String, String>,
    pub(in crate::machines) taints: Vec<Taint>,
    /// These follow every start.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(in crate::machines) annotations: BTreeMap<String, String>,
    pub(in crate::machines) external_cloud: bool,
    pub(in crate::machines) provider_id: Option<String>,
    /// The node has a pod network without any add-on.
    pub(in crate::machines) own_cni: bool,
    /// A kubelet registers once for each start, so a deleted Node stays away.
    pub(in crate::machines) registered: bool,
    /// It has a flag that it does not know, and exits as it starts.
    #[serde(default)]
    pub(in crate::machines) fails: bool,
    /// When it did so, in milliseconds since 1970.
    #[serde(default)]
    pub(in crate::machines) exited: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub(in crate::machines) struct Taint {
    key: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    value: String,
    effect: String,
}

/// What bears on every Node.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Conditions {
    has_cni: bool,
    has_cloud_controller: bool,
    spoiled_versions: BTreeSet<String>,
}

impl Taint {
    pub(in crate::machines) fn no_schedule(key: &str) -> Self {
        Self {
            key: key.to_owned(),
            value: String::new(),
            effect: "NoSchedule".to_owned(),
        }
    }

    fn parse(text: &str) -> Result<Self, String> {
        let known = |(_, effect): &(&str, &str)| {
            ["NoSchedule", "PreferNoSchedule", "NoExecute"].contains(effect)
        };
        let (pair, effect) = text
            .rsplit_once(':')
            .filter(known)
            .ok_or_else(|| format!("invalid taint spec: {text}"))?;
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        Ok(Self {
            key: key.to_owned(),
            value: value.to_owned(),
            effect: effect.to_owned(),
        })
    }
}

impl Kubelet {
    /// Takes a command-line flag, and fails where the real kubelet would exit.
    pub(in crate::machines) fn flag(&mut self, name: &str, value: &str) -> Result<(), String> {
        let items = value.split(',').filter(|item| !item.is_empty());
        match name.trim_start_matches('-') {
            "cloud-provider" => self.external_cloud = value == "external",
            "provider-id" => self.provider_id = Some(value.to_owned()),
            super::UNKNOWN_FLAG => self.fails = true,
            "hostname-override" => value.clone_into(&mut self.name),
            "register-with-taints" => self
                .taints
                .extend(items.map(Taint::parse).collect::<Result<Vec<_>, _>>()?),
            "node-ip" => {
                let addresses = items.map(str::parse).collect::<Result<_, _>>();
                self.addresses = addresses.map_err(|_| format!("bad --node-ip {value:?}"))?;
            }
            "node-labels" => {
                for label in items {
                    let (key, value) = label.split_once('=').unwrap_or((label, ""));
                    if !Self::may_set_label(key) {
                        return Err(format!(
                            "failed to validate kubelet flags: unknown 'kubernetes.io' or 'k8s.io' labels specified with --node-labels: [{key}]"
                        ));
                    }
                    self.labels.insert(key.to_owned(), value.to_owned());
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// When the node controller notices that it has exited. Until then its Node stays Ready.
    pub(in crate::machines) fn missed_at(&self) -> Option<u64> {
        self.exited.map(|time| time + GRACE_MILLISECONDS)
    }

    pub(in crate::machines) fn may_set_label(key: &str) -> bool {
        let domain = format!(".{}", key.split_once('/').map_or("", |(domain, _)| domain));
        let reserved = domain.ends_with(".kubernetes.io") || domain.ends_with(".k8s.io");
        !reserved || SELF_LABELS.iter().any(|prefix| key.starts_with(prefix))
    }

    /// Takes the machine's first address if none was given, and refuses one that it lacks.
    pub(in crate::machines) fn bind(&mut self, guest: &Guest) -> Result<(), String> {
        let own = guest.addresses();
        if let Some(foreign) = self.addresses.iter().find(|address| !own.contains(address)) {
            return Err(format!(
                "node IP {foreign} not found in the host's network interfaces"
            ));
        }
        if self.addresses.is_empty() {
            // The default route leads out through the public interface.
            self.addresses
                .extend(guest.spec.public_addresses.first().or(own.first()));
        }
        Ok(())
    }

    pub(in crate::machines) fn address(&self) -> Result<IpAddr, String> {
        self.addresses
            .first()
            .copied()
            .ok_or_else(|| "the node has no address".to_owned())
    }
}

impl State {
    pub(in crate::machines) fn start_kubelet(&mut self, id: &str, mut kubelet: Kubelet) {
        kubelet.exited = kubelet.fails.then_some(self.now);
        let Some(guest) = self.guests.get_mut(id) else {
            return;
        };
        let before = guest
            .enrolment
            .as_ref()
            .and_then(|enrolment| minor(&enrolment.version));
        let skewed = before
            .zip(minor(&kubelet.version))
            .is_some_and(|(before, now)| {
                now < before || (now > before + 1 && guest.running.api.is_some())
            });
        guest.enrolment = Some(NodeRegistration {
            cluster: kubelet.cluster.clone(),
            node: kubelet.name.clone(),
            version: kubelet.version.clone(),
            deleted_undrained: false,
        });
        guest.running.kubelet = Some(kubelet);
        if skewed {
            self.report(ViolationKind::VersionSkew, id, None);
        }
    }
}

pub(super) fn kubelet_in<'a>(guest: &'a Guest, cluster: &str) -> Option<&'a Kubelet> {
    guest
        .running
        .kubelet
        .as_ref()
        .filter(|kubelet| guest.is_healthy() && kubelet.cluster == cluster)
}

pub(super) fn register(state: &mut State, cluster: &str, since: Revision) {
    let new_node = |guest: &Guest| {
        let kubelet = kubelet_in(guest, cluster).filter(|kubelet| !kubelet.registered)?;
        Some((guest.spec.id.clone(), node(kubelet, guest.architecture())))
    };
    let changed = BTreeSet::from_iter(state.guests.changed(since));
    let newcomers = Vec::from_iter(
        changed
            .into_iter()
            .filter_map(|id| new_node(state.guests.get(id)?)),
    );
    for (id, node) in newcomers {
        state.store(cluster).create(node);
        state.edit_running(&id, |running| {
            running
                .kubelet
                .iter_mut()
                .for_each(|kubelet| kubelet.registered = true)
        });
    }
}

fn node(kubelet: &Kubelet, architecture: &str) -> Value {
    let mut labels = kubelet.labels.clone();
    let own = [
        ("hostname", kubelet.name.as_str()),
        ("os", "linux"),
        ("arch", architecture),
    ];
    labels.extend(own.map(|(key, value)| (format!("kubernetes.io/{key}"), value.to_owned())));
    let mut taints = kubelet.taints.clone();
    if kubelet.external_cloud {
        taints.push(Taint {
            value: "true".to_owned(),
            ..Taint::no_schedule(UNINITIALIZED)
        });
    }
    let mut node = json!({
        "apiVersion": "v1", "kind": NODES,
        "metadata": {"name": kubelet.name, "labels": labels},
        "spec": {"taints": taints},
        "status": {"nodeInfo": {"architecture": architecture, "operatingSystem": "linux", "osImage": "Simulated", "kernelVersion": crate::machines::guest::KERNEL}},
    });
    if let Some(id) = &kubelet.provider_id {
        node.set(&["spec", "providerID"], id.as_str());
    }
    node
}

/// The running kubelet of a Node, with its machine.
fn reporter<'a>(state: &'a State, cluster: &str, name: &str) -> Option<(&'a Guest, &'a Kubelet)> {
    let is_heard = |it: &&Kubelet| it.missed_at().is_none_or(|time| time > state.now);
    let guests = state.guests.tagged(&Tag::Kubelet(name.to_owned()));
    (guests.rev()).find_map(|guest| Some((guest, kubelet_in(guest, cluster).filter(is_heard)?)))
}

/// The work of the kubelets, the node controller and the cloud controller, after the machines with
/// these tags have `changed`. Returns the Nodes that are now other hosts than they were.
pub(super) fn update(
    state: &State,
    cluster: &str,
    store: &mut Store,
    memory: &mut Memory,
    changed: &BTreeSet<Tag>,
    since: Revision,
) -> BTreeSet<String> {
    let conditions = Conditions {
        has_cni: charts::has_cni(store),
        has_cloud_controller: charts::has_cloud_controller(store),
        spoiled_versions: state.site.spoiled_versions.clone(),
    };
    let mut names = BTreeSet::from_iter(changed.iter().filter_map(|tag| match tag {
        Tag::Kubelet(name) => Some(name.clone()),
        _ => None,
    }));
    names.extend(store.changed(NODES, since).map(|(_, name)| name.to_owned()));
    if memory.conditions.as_ref() != Some(&conditions) {
        names.extend(store.list(NODES).map(|node| name_of(node).to_owned()));
    }
    names.retain(|name| {
        let Some(mut node) = store.get(NODES, "", name).cloned() else {
            return memory.hosts.remove(name).is_some();
        };
        let reporter = reporter(state, cluster, name);
        follow(store, &mut node, reporter, &conditions);
        let host = Host::of(
            &store.put(node),
            reporter.map(|(guest, _)| guest.spec.id.clone()),
        );
        let before = memory.hosts.insert(name.clone(), host);
        before.as_ref() != memory.hosts.get(name)
    });
    memory.conditions = Some(conditions);
    names
}

fn follow(
    store: &Store,
    node: &mut Value,
    reporter: Option<(&Guest, &Kubelet)>,
    conditions: &Conditions,
) {
    let (status, reason, message) = match reporter {
        None => (
            "Unknown",
            "NodeStatusUnknown",
            "Kubelet stopped posting node status.",
        ),
        Some((_, kubelet)) if conditions.spoiled_versions.contains(&kubelet.version) => {
            ("False", "KubeletNotReady", "container runtime is down")
        }
        Some((_, kubelet)) if !conditions.has_cni && !kubelet.own_cni => (
            "False",
            "KubeletNotReady",
            "container runtime network not ready: cni plugin not initialized",
        ),
        Some(_) => ("True", "KubeletReady", "kubelet is posting ready status"),
    };
    let ready = json!({"type": "Ready", "status": status, "reason": reason, "message": message});
    set_condition(node, ready);
    set_taint(node, NOT_READY, status == "False");
    set_taint(node, UNREACHABLE, status == "Unknown");
    let cordoned = node["spec"]["unschedulable"] == true;
    set_taint(node, UNSCHEDULABLE, cordoned);
    if let Some((guest, kubelet)) = reporter {
        describe(node, guest, kubelet);
        // It takes on a Node once, and knows it by the taint.
        let mut taints = node["spec"]["taints"].items().iter();
        if conditions.has_cloud_controller && taints.any(|taint| taint["key"] == UNINITIALIZED) {
            set_taint(node, UNINITIALIZED, false);
            let id = charts::provider_id(store, &guest.spec.provider_id);
            node.set(&["spec", "providerID"], id.as_str());
        }
    }
}

fn describe(node: &mut Value, guest: &Guest, kubelet: &Kubelet) {
    let internal = kubelet
        .addresses
        .iter()
        .map(|address| json!({"type": "InternalIP", "address": address}));
    let addresses: Vec<Value> = internal
        .chain([json!({"type": "Hostname", "address": kubelet.name})])
        .collect();
    node.set(&["status", "addresses"], addresses);
    for (key, value) in &kubelet.annotations {
        node.set(&["metadata", "annotations", key], value.as_str());
    }
    node.set(
        &["status", "nodeInfo", "kubeletVersion"],
        kubelet.version.as_str(),
    );
    node.set(&["status", "nodeInfo", "bootID"], guest.boot_id.as_str());
}

fn set_taint(node: &mut Value, key: &str, present: bool) {
    let mut taints = node["spec"]["taints"].items().to_vec();
    if !present {
        taints.retain(|taint| taint["key"] != key);
    } else if !taints.iter().any(|taint| taint["key"] == key) {
        taints.push(json!(Taint::no_schedule(key)));
    }
    if taints.is_empty() {
        node.unset(&["spec", "taints"]);
    } else {
        node.set(&["spec", "taints"], taints);
    }
}

pub(in crate::machines) fn awaits_cloud_controller(store: &Store, name: &str) -> bool {
    let taints = store
        .get(NODES, "", name)
        .map(|node| node["spec"]["taints"].items());
    taints.is_some_and(|taints| taints.iter().any(|taint| taint["key"] == UNINITIALIZED))
}

/// Remembers whether a Node that is about to be deleted was drained, for when its machine goes.
pub(super) fn note_deletion(state: &mut State, cluster: &str, name: &str) {
    if !pods::has_work(state.store(cluster), name) {
        return;
    }
    let is_it = |guest: &&Guest| {
        (guest.enrolment.as_ref()).is_some_and(|own| own.cluster == cluster && own.node == name)
    };
    let machines = state.guests.values().filter(is_it);
    for id in Vec::from_iter(machines.map(|guest| guest.spec.id.clone())) {
        if let Some(enrolment) = state
            .guests
            .get_mut(&id)
            .and_then(|guest| guest.enrolment.as_mut())
        {
            enrolment.deleted_undrained = true;
        }
    }
}
