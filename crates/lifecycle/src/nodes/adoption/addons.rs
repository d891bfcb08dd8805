//! What runs in a cluster that is adopted: taken over, left alone, or in our way.

use std::io::Read;

use base64::prelude::{BASE64_STANDARD, Engine};
use keelwright_model::references::may_hold_key;
use keelwright_model::{Chart, KeyPath, Options};
use keelwright_providers::Difference;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Findings;
use crate::Result;
use crate::kube::{Kube, Metadata};
use crate::reach::Context;

/// Helm compresses a release to fit a Secret's one mebibyte.
const LARGEST_RELEASE: u64 = 64 << 20;
/// By a part of the workload's name: what it does, and how to stop it.
const RIVALS: [(&str, &str, &str); 3] = [
    (
        "system-upgrade-controller",
        "upgrades nodes by its Plans, and Keelwright does by the cluster file",
        "delete its Plans, or its namespace",
    ),
    (
        "kured",
        "drains and reboots nodes, also while Keelwright has one down",
        "uninstall it, and use `keelwright patch`",
    ),
    (
        "cluster-autoscaler",
        "makes nodes that Keelwright neither upgrades nor deletes",
        "uninstall it and remove its nodes before you give a pool `autoscale`",
    ),
];
const DRIVERS: [&str; 6] = [
    "cloud-controller-manager",
    "csi",
    "cilium",
    "flannel",
    "calico",
    "kube-vip",
];

#[derive(Deserialize)]
struct Record {
    metadata: Metadata,
    #[serde(default)]
    data: Value,
}

pub(super) async fn survey(cx: &Context, api: &Kube<'_>, found: &mut Findings) -> Result<()> {
    let cluster = cx.cluster();
    if cluster.platform().drivers.is_some() {
        found.fact("addons.cloudController", false);
        found.fact("addons.storage", false);
    }
    let mut drivers = Vec::new();
    for path in api.workloads().await?.keys() {
        let [name, _, namespace, ..] = Vec::from_iter(path.rsplit('/'))[..] else {
            continue;
        };
        if let Some((_, what, edit)) = RIVALS.iter().find(|it| name.contains(it.0)) {
            found
                .conflicts
                .push(Difference::new(format!("{namespace}/{name} {what}"), *edit));
        } else if DRIVERS.iter().any(|it| name.contains(it)) {
            drivers.push(name.to_owned());
        }
    }
    if !drivers.is_empty() {
        let edit = "to have Keelwright's own, uninstall one and remove its key under `addons` from the adopted settings";
        found.located.differs(
            format!(
                "these are left alone, and stay yours to upgrade: {}",
                drivers.join(", ")
            ),
            edit,
        );
    }
    for [namespace, name] in names(api, "/apis/upgrade.cattle.io/v1/plans").await? {
        let what =
            format!("the Plan {name} would put every new or upgraded node back on its own version");
        found.conflicts.push(Difference::new(
            what,
            format!("`kubectl -n {namespace} delete plan {name}`"),
        ));
    }

    for [namespace, name] in names(api, "/apis/helm.cattle.io/v1/helmcharts").await? {
        if cluster.charts().iter().any(|it| it.name == name) {
            let what = format!(
                "k3s would put the release {name} back as its HelmChart has it, and deleting that uninstalls it"
            );
            let edit = format!(
                "`kubectl -n {namespace} annotate helmchart {name} helmcharts.helm.cattle.io/unmanaged=true`"
            );
            found.conflicts.push(Difference::new(what, edit));
        }
    }

    let mut charts = Vec::new();

    for (index, chart) in cluster.charts().iter().enumerate() {
        let path = KeyPath::from("addons.charts").index(index);
        match release(api, chart).await? {
            Some(release) => charts.extend(take_over(chart, &path, &release, found)),
            None => found.refuse(
                path,
                format!(
                    "Helm has no release {} in the namespace {}, and it may run in another form",
                    chart.name,
                    chart.namespace()
                ),
                "correct `namespace`, or add the chart after the adoption",
            ),
        }
    }
    *found.setting("addons.charts") = charts.into();
    Ok(())
}

/// The namespace and name of each object of a kind that the cluster may not know.
async fn names(api: &Kube<'_>, path: &str) -> Result<Vec<[String; 2]>> {
    let list: Value = api.get(path).await?.unwrap_or_default();
    let of = |object: &Value| {
        ["namespace", "name"].map(|key| {
            object["metadata"][key]
                .as_str()
                .unwrap_or_default()
                .to_owned()
        })
    };
    Ok(list["items"]
        .as_array()
        .into_iter()
        .flatten()
        .map(of)
        .collect())
}

/// Helm's record of the revision that runs.
async fn release(api: &Kube<'_>, chart: &Chart) -> Result<Option<Value>> {
    let selector = format!("owner=helm,name={},status=deployed", chart.name);
    let path = format!("/api/v1/namespaces/{}/secrets", chart.namespace());
    let records: Vec<Record> = api.list(&path, &[("labelSelector", &selector)]).await?;
    let newest = records
        .iter()
        .max_by_key(|it| it.metadata.labels.get("version")?.parse::<u32>().ok());
    Ok(newest.and_then(|record| {
        let packed = BASE64_STANDARD
            .decode(
                BASE64_STANDARD
                    .decode(record.data["release"].as_str()?)
                    .ok()?,
            )
            .ok()?;
        serde_json::from_reader(flate2::read::GzDecoder::new(&packed[..]).take(LARGEST_RELEASE))
            .ok()
    }))
}

/// The chart's adopted settings: the values that it runs with, so that an upgrade keeps them.
fn take_over(
    chart: &Chart,
    path: &KeyPath,
    release: &Value,
    found: &mut Findings,
) -> Option<Value> {
    let (name, version) = (
        &chart.name,
        release["chart"]["metadata"]["version"]
            .as_str()
            .unwrap_or_default(),
    );
    if version.trim_start_matches('v') != chart.version.trim_start_matches('v') {
        found.refuse(
            path.key("version"),
            format!("the release {name} runs version {version}"),
            "write that, and edit it after the adoption",
        );
    }
    found
        .located
        .found
        .push(format!("Helm release {name} {version}"));
    // They would overrule the files, which are then taken to be the ones that it was installed with.
    let values = release["config"]
        .as_object()
        .filter(|_| chart.values_files.is_empty())?;
    let (secret, plain): (Options, Options) = values
        .clone()
        .into_iter()
        .partition(|(key, value)| may_hold_key(&format!("{key} {value}")));
    for key in secret.keys().filter(|key| !chart.values.contains_key(*key)) {
        let cause = format!(
            "the release {name} has the value `{key}`, which may hold a credential and so is not copied"
        );
        found.refuse(path.key("values"), cause, "state it here as `helm get values` shows it, with `${secrets.NAME}` for what is secret");
    }
    Some(json!({"name": name, "values": plain}))
}
