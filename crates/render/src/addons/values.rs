//! A chart's values, from its files and the cluster file.

use keelwright_model::references::{self, Reference};
use keelwright_model::{Attachments, Chart, Cluster, Distribution, KeyPath, Problem};
use serde_json::Value;

use super::attached::Attached;

/// From this minor version on, every k3s reads a `HelmChart`'s values from a Secret.
const K3S_WITH_SECRET_VALUES: u32 = 33;

/// Values with their references not yet filled in.
pub(super) struct Written {
    pub(super) values: Value,
    pub(super) references: Vec<Reference>,
}

/// Each chart, with its values or the reason why they cannot be had.
pub(super) fn of_charts<'a>(
    cluster: &'a Cluster,
    attachments: &'a Attachments,
) -> impl Iterator<Item = (&'a Chart, Result<Written, Problem>)> {
    let charts = cluster.charts().iter().enumerate();
    charts.map(move |(index, chart)| {
        let path = KeyPath::from("addons.charts").index(index);
        (chart, read(cluster, attachments, chart, &path))
    })
}

fn read(
    cluster: &Cluster,
    attachments: &Attachments,
    chart: &Chart,
    path: &KeyPath,
) -> Result<Written, Problem> {
    let mut values = Value::Null;
    for (index, file) in chart.values_files.iter().enumerate() {
        let key = path.key("valuesFiles").index(index);
        let file = Attached::open(attachments, file, &key)?;
        for (index, document) in file.documents()?.into_iter().enumerate() {
            let place = KeyPath::root().index(index);
            if !document.is_object() {
                let fix = "write them as in the chart's values.yaml";
                return Err(file.blame(&Problem::error(place, "values must be a mapping", fix)));
            }
            let used = references::within(&document, &place);
            if let Some(problem) = used.iter().find_map(|it| it.problem(cluster.spec())) {
                return Err(file.blame(&problem));
            }
            merge(&mut values, document);
        }
    }
    merge(&mut values, Value::Object(chart.values.clone()));
    let mut references = references::within(&values, &path.key("values"));
    references.retain(|_| references::are_used(cluster.spec()));
    if let (Some(first), Distribution::K3s(_)) = (references.first(), cluster.distribution())
        && (cluster.distribution().kubernetes_version())
            .is_some_and(|it| it.minor() < K3S_WITH_SECRET_VALUES)
    {
        return Err(Problem::error(
            &first.path,
            format!(
                "before 1.{K3S_WITH_SECRET_VALUES}, k3s may not keep a chart's values in a Secret"
            ),
            "upgrade k3s, or put the value into a Secret in `addons.manifests` and name that to the chart",
        ));
    }
    Ok(Written { values, references })
}

/// As Helm merges files: a `null` stays, since it is what removes a default of the chart.
fn merge(below: &mut Value, above: Value) {
    match (below, above) {
        (Value::Object(below), Value::Object(above)) => {
            for (key, value) in above {
                merge(below.entry(key).or_insert(Value::Null), value);
            }
        }
        (below, above) => *below = above,
    }
}
