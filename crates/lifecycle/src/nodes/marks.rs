//! Labels and taints: set ours, remove those we once set, and leave everyone else's alone.

use std::collections::{BTreeMap, BTreeSet};

use keelwright_model::DistributionKind;
use keelwright_model::Node;
use keelwright_planner::Reason;
use serde_json::{Value, json};

use crate::kube::{NodeObject, Taint};
use crate::reach::Context;

/// Annotations that list what we set, so that what leaves the cluster file can leave the node.
const OUR_LABELS: &str = "keelwright.dev/labels";
const OUR_TAINTS: &str = "keelwright.dev/taints";
/// Tells a Node that we have joined from one that someone else has, once its machine is gone.
const OURS: &str = "keelwright.dev/joined";

const CONTROL_PLANE_ROLE: &str = "node-role.kubernetes.io/control-plane";
const NO_LOAD_BALANCERS: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

impl NodeObject {
    /// The merge patch that takes our annotations off a Node.
    pub(crate) fn without_our_notes() -> Value {
        json!({"metadata": {"annotations": {OURS: null, OUR_LABELS: null, OUR_TAINTS: null}}})
    }

    pub(crate) fn was_joined_by_us(&self) -> bool {
        self.metadata.annotations.contains_key(OURS)
    }
}

#[derive(Debug, Default)]
pub(crate) struct LabelsAndTaints {
    labels: BTreeMap<String, String>,
    taints: Vec<Taint>,
    /// kubeadm keeps load balancers off a control plane, which is wrong where it takes workloads.
    takes_traffic: bool,
}

#[derive(Debug)]
pub(crate) struct Correction {
    /// How `labels` and `taints` differ.
    pub(crate) reasons: Vec<Reason>,
    /// A merge patch, refused if the node has changed since it was read.
    pub(crate) patch: Value,
}

impl LabelsAndTaints {
    /// What the file gives a node, and what follows from its role and place.
    pub(crate) fn of(cx: &Context, node: &Node) -> Self {
        let taint = |key: &str, value: &str, effect: &str| Taint {
            key: key.into(),
            value: value.into(),
            effect: effect.into(),
            time_added: None,
        };
        let own = node.taints.iter();
        let own = own.map(|it| taint(&it.key, &it.value, it.effect.as_str()));
        let (cluster, mut labels, mut taints) =
            (cx.cluster(), node.labels.clone(), Vec::from_iter(own));
        // OpenShift sets the marks of a node's role itself.
        if cluster.installation().is_some() {
            return Self {
                labels,
                taints,
                takes_traffic: false,
            };
        }
        if node.is_control_plane()
            && !cluster.control_planes_take_workloads()
            && taints.iter().all(|taint| taint.key != CONTROL_PLANE_ROLE)
        {
            taints.push(taint(CONTROL_PLANE_ROLE, "", "NoSchedule"));
        }
        // Such a cloud controller fails on a backend from any other region.
        let is_away = cx.lock().location(&node.name) != Some(cluster.provider().location());
        let is_beyond = cx.lock().is_beyond_cloud_controller(&node.name);
        if (is_beyond || (is_away && cluster.platform().balancers_serve_one_region))
            && cluster.cloud_controller()
        {
            labels.insert(NO_LOAD_BALANCERS.to_owned(), true.to_string());
        }
        let takes_traffic = node.is_control_plane()
            && cluster.control_planes_take_workloads()
            && cluster.distribution_kind() == DistributionKind::Kubeadm
            && !labels.contains_key(NO_LOAD_BALANCERS);
        Self {
            labels,
            taints,
            takes_traffic,
        }
    }

    pub(crate) fn correction(&self, node: &NodeObject) -> Option<Correction> {
        let recorded = |key| -> BTreeSet<String> {
            let list = node.metadata.annotations.get(key);
            list.into_iter()
                .flat_map(|list| list.split_terminator(','))
                .map(str::to_owned)
                .collect()
        };
        let (old_labels, old_taints) = (recorded(OUR_LABELS), recorded(OUR_TAINTS));
        let new_labels: BTreeSet<String> = self.labels.keys().cloned().collect();
        let new_taints: BTreeSet<String> = self.taints.iter().map(identity).collect();

        let excluding = node.metadata.labels.keys();
        let excluding = excluding.filter(|key| self.takes_traffic && *key == NO_LOAD_BALANCERS);
        let dropped = old_labels.difference(&new_labels).chain(excluding);
        let dropped = dropped.map(|key| (key, None));
        // Only that label's presence counts, and Talos gives it a value of its own.
        let differing = (self.labels.iter()).filter(|(key, value)| {
            let present = node.metadata.labels.get(*key);
            present.is_none_or(|it| it != *value && *key != NO_LOAD_BALANCERS)
        });
        let labels: BTreeMap<_, _> = dropped
            .chain(differing.map(|(key, value)| (key, Some(value))))
            .collect();

        let is_foreign = |taint: &&Taint| {
            !old_taints.contains(&identity(taint)) && !new_taints.contains(&identity(taint))
        };
        let taints: Vec<&Taint> = node
            .spec
            .taints
            .iter()
            .filter(is_foreign)
            .chain(&self.taints)
            .collect();
        let is_set = |wanted: &Taint| {
            node.spec
                .taints
                .iter()
                .any(|taint| identity(taint) == identity(wanted) && taint.value == wanted.value)
        };

        let old = labels
            .keys()
            .filter_map(|key| Some(format!("{key}={}", node.metadata.labels.get(*key)?)));
        let new = labels
            .iter()
            .filter_map(|(key, value)| Some(format!("{key}={}", (*value)?)));
        let of_labels = (!labels.is_empty() || old_labels != new_labels)
            .then(|| reason("labels", old.collect(), new.collect()));
        let before = BTreeSet::from_iter(node.spec.taints.iter().map(written));
        let after = BTreeSet::from_iter(taints.iter().copied().map(written));
        let of_taints = (!self.taints.iter().all(is_set) || old_taints != new_taints)
            .then(|| reason("taints", &before - &after, &after - &before));
        let reasons = Vec::from_iter(of_labels.into_iter().chain(of_taints));
        let record =
            |keys: BTreeSet<String>| (!keys.is_empty()).then(|| Vec::from_iter(keys).join(","));
        let patch = json!({
            "metadata": {
                "resourceVersion": node.metadata.resource_version,
                "labels": labels,
                "annotations": {OURS: "true", OUR_LABELS: record(new_labels.clone()), OUR_TAINTS: record(new_taints.clone())},
            },
            "spec": {"taints": taints},
        });
        (!reasons.is_empty() || !node.was_joined_by_us()).then_some(Correction { reasons, patch })
    }
}

/// With no values, only our record of them is out of date.
fn reason(field: &str, old: BTreeSet<String>, new: BTreeSet<String>) -> Reason {
    if old == new {
        return Reason::new(field, None, "are recorded as the cluster file's");
    }
    let [from, to] = [old, new].map(|items| match items.is_empty() {
        true => super::values::UNSET.to_owned(),
        false => Vec::from_iter(items).join(", "),
    });
    Reason::new(field, Some(from), to)
}

fn written(taint: &Taint) -> String {
    match taint.value.as_str() {
        "" => identity(taint),
        value => format!("{}={value}:{}", taint.key, taint.effect),
    }
}

fn identity(taint: &Taint) -> String {
    format!("{}:{}", taint.key, taint.effect)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node() -> NodeObject {
        serde_json::from_value(json!({
            "metadata": {
                "labels": {"ours": "1", "theirs": "1"},
                "annotations": {OURS: "true", OUR_LABELS: "ours", OUR_TAINTS: "ours:NoSchedule"},
            },
            "spec": {"taints": [{"key": "ours", "effect": "NoSchedule"}, {"key": "theirs", "effect": "NoExecute"}]},
        }))
        .unwrap()
    }

    fn marks(label: &str) -> LabelsAndTaints {
        let taint = Taint {
            key: "ours".into(),
            effect: "NoSchedule".into(),
            ..Taint::default()
        };
        LabelsAndTaints {
            labels: [("ours".into(), label.into())].into(),
            taints: vec![taint],
            takes_traffic: false,
        }
    }

    #[test]
    fn a_node_that_has_its_marks_is_left_alone() {
        assert!(marks("1").correction(&node()).is_none());
    }

    #[test]
    fn a_changed_value_is_corrected() {
        let correction = marks("2").correction(&node()).unwrap();
        assert_eq!(
            Vec::from_iter(correction.reasons.iter().map(|it| &it.field)),
            ["labels"]
        );
        assert_eq!(correction.patch["metadata"]["labels"], json!({"ours": "2"}));
    }

    #[test]
    fn only_our_own_marks_are_removed() {
        let patch = LabelsAndTaints::default()
            .correction(&node())
            .unwrap()
            .patch;
        assert_eq!(patch["metadata"]["labels"], json!({"ours": null}));
        assert_eq!(
            patch["spec"]["taints"],
            json!([{"key": "theirs", "effect": "NoExecute"}])
        );
    }

    #[test]
    fn the_label_against_load_balancers_counts_by_its_presence() {
        let mut excluded = node();
        excluded
            .metadata
            .labels
            .insert(NO_LOAD_BALANCERS.into(), String::new());
        let open = LabelsAndTaints {
            takes_traffic: true,
            ..marks("1")
        };
        let lifted = open.correction(&excluded).unwrap().patch;
        assert_eq!(
            lifted["metadata"]["labels"],
            json!({NO_LOAD_BALANCERS: null})
        );

        let mut away = marks("1");
        away.labels.insert(NO_LOAD_BALANCERS.into(), "true".into());
        let noted = format!("{NO_LOAD_BALANCERS},ours");
        excluded
            .metadata
            .annotations
            .insert(OUR_LABELS.into(), noted);
        assert!(away.correction(&excluded).is_none());
    }
}
