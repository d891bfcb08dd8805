//! Kubelets and their Node objects.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::store::{name_of, set_condition};
use super::{Store, charts, pods};
use crate::machines::ViolationKind;

use crate::machines::guest::{Enrolment, Guest};
use crate::machines::state::State;
use crate::machines::text::{Loose, minor};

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

/// What a running kubelet tells the control plane.
#[derive(Hash)]
pub(super) struct Report {
    kubelet: Kubelet,
    boot_id: String,
    cloud_id: String,
    spoiled: bool,
    pub(super) has_way_out: bool,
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
        guest.enrolment = Some(Enrolment {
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
        .filter(|kubelet| guest.is_sound() && kubelet.cluster == cluster)
}

pub(super) fn register(state: &mut State, cluster: &str) {
    let new_node = |guest: &Guest| {
        let kubelet = kubelet_in(guest, cluster).filter(|kubelet| !kubelet.registered)?;
        Some((guest.spec.id.clone(), node(kubelet, guest.architecture())))
    };
    let newcomers: Vec<(String, Value)> = state.guests.values().filter_map(new_node).collect();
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

/// The running kubelets, by the name of their Node.
pub(super) fn reports(state: &State, cluster: &str) -> BTreeMap<String, Report> {
    let report = |guest: &Guest| {
        let is_missed = |it: &Kubelet| it.missed_at().is_some_and(|time| time <= state.now);
        let kubelet = kubelet_in(guest, cluster)
            .filter(|it| !is_missed(it))?
            .clone();
        let report = Report {
            boot_id: guest.boot_id.clone(),
            cloud_id: guest.spec.provider_id.clone(),
            spoiled: state.site.spoiled_versions.contains(&kubelet.version),
            has_way_out: state.has_way_out(&guest.spec.id),
            kubelet,
        };
        Some((report.kubelet.name.clone(), report))
    };
    state.guests.values().filter_map(report).collect()
}

/// The work of the kubelets, the node controller and the cloud controller.
pub(super) fn update(store: &mut Store, reports: &BTreeMap<String, Report>) {
    let has_cni = charts::has_cni(store);
    let has_cloud_controller = charts::has_cloud_controller(store);
    for mut node in store.copies(NODES) {
        let report = reports.get(name_of(&node));
        let (status, reason, message) = match report {
            None => (
                "Unknown",
                "NodeStatusUnknown",
                "Kubelet stopped posting node status.",
            ),
            Some(report) if report.spoiled => {
                ("False", "KubeletNotReady", "container runtime is down")
            }
            Some(report) if !has_cni && !report.kubelet.own_cni => (
                "False",
                "KubeletNotReady",
                "container runtime network not ready: cni plugin not initialized",
            ),
            Some(_) => ("True", "KubeletReady", "kubelet is posting ready status"),
        };
        let ready =
            json!({"type": "Ready", "status": status, "reason": reason, "message": message});
        set_condition(&mut node, ready);
        set_taint(&mut node, NOT_READY, status == "False");
        set_taint(&mut node, UNREACHABLE, status == "Unknown");
        let cordoned = node["spec"]["unschedulable"] == true;
        set_taint(&mut node, UNSCHEDULABLE, cordoned);
        if let Some(report) = report {
            describe(&mut node, report);
            // It takes on a Node once, and knows it by the taint.
            let mut taints = node["spec"]["taints"].items().iter();
            if has_cloud_controller && taints.any(|taint| taint["key"] == UNINITIALIZED) {
                set_taint(&mut node, UNINITIALIZED, false);
                let id = charts::provider_id(store, &report.cloud_id);
                node.set(&["spec", "providerID"], id.as_str());
            }
        }
        store.put(node);
    }
}

fn describe(node: &mut Value, report: &Report) {
    let kubelet = &report.kubelet;
    let internal = kubelet
        .addresses
        .iter()
        .map(|address| json!({"type": "InternalIP", "address": address}));
    let addresses: Vec<Value> = internal
        .chain([json!({"type": "Hostname", "address": kubelet.name})])
        .collect();
    node.set(&["status", "addresses"], addresses);
    node.set(
        &["status", "nodeInfo", "kubeletVersion"],
        kubelet.version.as_str(),
    );
    node.set(&["status", "nodeInfo", "bootID"], report.boot_id.as_str());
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
    for id in state.guests.keys() {
        let enrolment = state
            .guests
            .get_mut(&id)
            .and_then(|guest| guest.enrolment.as_mut());
        if let Some(enrolment) = enrolment.filter(|own| own.cluster == cluster && own.node == name)
        {
            enrolment.deleted_undrained = true;
        }
    }
}
