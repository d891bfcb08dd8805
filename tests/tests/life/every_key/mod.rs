//! An edit is carried out or refused: each key of the JSON Schema is changed in running clusters.
//!
//! Every edit is planned. One in [`SAMPLE`] is also applied and undone; with `KEELWRIGHT_EVERY_EDIT`
//! set, all are, or those whose key holds its value.

use std::collections::BTreeSet;

use keelwright_lifecycle::{Intent, Result};
use keelwright_model::{Cluster, Source};
use keelwright_tests::Trial;
use serde_json::{Value, json};

const SAMPLE: usize = 12;

fn table(name: &str) -> Value {
    let path = format!(
        "{}/tests/life/every_key/{name}.yaml",
        env!("CARGO_MANIFEST_DIR")
    );
    Source::new(std::fs::read(path).unwrap()).value().unwrap()
}

/// The entry of a table for the longest ending of a key.
fn entry<'a>(table: &'a Value, key: &str) -> Option<&'a Value> {
    let starts = std::iter::once(0).chain(key.match_indices('.').map(|(place, _)| place + 1));
    starts.filter_map(|start| table.get(&key[start..])).next()
}

/// The keys below a schema, such as `pools[].machine.type`. One that has a sample is changed whole.
fn keys(schema: &Value, root: &Value, samples: &Value, key: &str) -> BTreeSet<String> {
    let mut found = BTreeSet::new();
    if entry(samples, key).is_none() {
        let reference = schema["$ref"]
            .as_str()
            .and_then(|it| root.pointer(&it[1..]));
        let variants = ["anyOf", "oneOf", "allOf"].map(|it| schema[it].as_array());
        for part in variants.into_iter().flatten().flatten().chain(reference) {
            found.extend(keys(part, root, samples, key));
        }
        if schema["items"].is_object() {
            found.extend(keys(&schema["items"], root, samples, &format!("{key}[]")));
        }
        for (name, property) in schema["properties"].as_object().into_iter().flatten() {
            let key = format!("{key}.{name}").trim_start_matches('.').to_owned();
            let below = keys(property, root, samples, &key);
            found.extend(below.is_empty().then_some(key).into_iter().chain(below));
        }
    }
    found
}

fn every_key() -> BTreeSet<String> {
    let schema = keelwright_model::schema();
    keys(&schema, &schema, &table("edits")["samples"], "")
}

/// The file with a key set, once for each item of the lists on its way, the last first.
fn with(file: &Value, key: &str, value: &Value) -> Vec<Value> {
    let (name, rest) = key.split_once('.').unwrap_or((key, ""));
    let own = name.trim_end_matches("[]");
    let variants = match (&file[own], own == name) {
        _ if rest.is_empty() => vec![value.clone()],
        (Value::Array(items), false) => (items.iter().enumerate().rev())
            .flat_map(|(place, item)| {
                with(item, rest, value)
                    .into_iter()
                    .map(move |it| (place, it))
            })
            .map(|(place, item)| {
                let mut list = file[own].clone();
                list[place] = item;
                list
            })
            .collect(),
        (inner @ (Value::Object(_) | Value::Null), true) => with(inner, rest, value),
        _ => Vec::new(),
    };
    let edited = variants.into_iter().map(|variant| {
        let mut edited = file.clone();
        edited[own] = variant;
        edited
    });
    edited.filter(|edited| edited != file).collect()
}

/// The first edit of a key that gives a valid file. A sample may differ by provider.
fn edit(file: &Value, key: &str, edits: &Value) -> Option<Value> {
    let sample = entry(&edits["samples"], key)?;
    let provider = file["provider"].as_object()?.keys().next()?;
    let value = sample
        .get(format!("on-{provider}"))
        .or(sample.get("on-others"))
        .unwrap_or(sample);
    let is_valid = |it: &Value| Cluster::from_yaml(&it.to_string()).is_ok();
    with(file, key, value).into_iter().find(is_valid)
}

/// How many keys `check` says have no effect. Such a file cannot be refused, since it may be stored.
fn idle_keys(file: &Value) -> usize {
    let cluster = Cluster::from_yaml(&file.to_string()).unwrap();
    let warnings = cluster.warnings().iter();
    warnings
        .filter(|it| it.to_string().contains("has no effect"))
        .count()
}

async fn converge(trial: &Trial) -> Result<Vec<String>> {
    trial.run(Intent::apply().deleting_volumes(true)).await?;
    let left = trial.session().await?.plan(Intent::apply()).await?.changes;
    let harm = trial.sandbox.violations().await.unwrap();
    Ok(left
        .iter()
        .map(|it| format!("{it} {:?}", it.reasons))
        .chain(harm)
        .collect())
}

/// What goes wrong as the edit is carried out, and then undone.
async fn apply_and_undo(running: &Trial, edited: Value, is_one_way: bool) -> Option<String> {
    let mut trial = running.fork().await;
    let undo = (!is_one_way).then(|| ("undoing", running.file.clone()));
    for (doing, file) in [("applying", edited)].into_iter().chain(undo) {
        trial.file = file;
        match converge(&trial).await {
            Ok(left) if left.is_empty() => {}
            Ok(left) => return Some(format!("after {doing}: {left:?}")),
            Err(error) => return Some(format!("in {doing}: {error}")),
        }
    }
    None
}

async fn walk(cluster: &str) {
    let (edits, wanted) = (table("edits"), std::env::var("KEELWRIGHT_EVERY_EDIT"));
    let trial = Trial::running(table("clusters")[cluster].take()).await;
    let (built, mut faults) = (trial.file.clone(), Vec::new());
    let cases = every_key()
        .into_iter()
        .filter_map(|key| Some((edit(&built, &key, &edits)?, key)));
    for (place, (edited, key)) in cases.enumerate() {
        let is = |list: &str| {
            entry(&edits[list], &key).is_some_and(|it| {
                *it == json!(true) || it.as_array().unwrap().contains(&json!(cluster))
            })
        };
        let mut copy = trial.another_checkout();
        copy.file = edited.clone();
        let planned = async {
            copy.session()
                .await?
                .plan(Intent::apply().deleting_volumes(true))
                .await
        };
        let is_applied = wanted
            .as_ref()
            .map_or(place % SAMPLE == 0, |it| key.contains(it));
        let fault = match planned.await {
            Err(_) => None,
            Ok(plan) if plan.changes.is_empty() => {
                let is_said = idle_keys(&edited) > idle_keys(&built);
                (!is("local") && !is_said).then(|| "no changes".to_owned())
            }
            Ok(_) if is_applied && !is("planned-only") => {
                Box::pin(apply_and_undo(&trial, edited, is("one-way"))).await
            }
            Ok(_) => None,
        };
        faults.extend(fault.map(|fault| format!("{key}: {fault}")));
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn every_key_is_changed_in_some_cluster() {
    let (edits, clusters) = (table("edits"), table("clusters"));
    let files = clusters.as_object().unwrap();
    let mut untried = every_key();
    untried.retain(|key| {
        entry(&edits["untried"], key).is_none()
            && files.values().all(|file| edit(file, key, &edits).is_none())
    });
    assert_eq!(untried, BTreeSet::new());
}

macro_rules! walks {
    ($($cluster:ident),+) => {$(
        #[tokio::test]
        #[ignore = "slow"]
        async fn $cluster() {
            Box::pin(walk(stringify!($cluster))).await;
        }
    )+};
}

walks!(
    hetzner_k3s,
    hetzner_talos,
    hetzner_autoscaled,
    proxmox_talos,
    proxmox_kubeadm,
    azure_kubeadm,
    existing_k3s
);
