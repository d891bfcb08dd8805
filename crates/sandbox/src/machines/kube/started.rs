//! What the cluster autoscaler's pod was started with. It reads its settings only then.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::store::{Store, name_of, namespace_of, secret_value};
use crate::machines::text::JsonExt;

pub(super) const CHART: &str = "cluster-autoscaler";
/// The entry of Helm's record that holds it.
pub(super) const ENTRY: &str = "release";

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Started {
    /// The chart's.
    pub(crate) values: Value,
    /// What is mounted, by path.
    pub(crate) files: BTreeMap<String, String>,
    variables: BTreeMap<String, String>,
}

impl Started {
    pub(super) fn with(store: &Store, namespace: &str, layers: &[Value]) -> Self {
        let mut started = Self::default();
        for layer in layers.iter().filter(|it| it.is_object()) {
            crate::json::merge(&mut started.values, layer.clone());
        }
        let secret = |reference: &Value| store.get("Secret", namespace, reference["name"].text());
        for (name, value) in started.values["extraEnv"].entries() {
            started
                .variables
                .insert(name.clone(), value.text().to_owned());
        }
        for (name, reference) in started.values["extraEnvSecrets"].entries() {
            let value = secret(reference).and_then(|it| secret_value(it, reference["key"].text()));
            started.variables.extend(value.map(|it| (name.clone(), it)));
        }
        for (_, volume) in started.values["extraVolumeSecrets"].entries() {
            let Some(secret) = secret(volume) else {
                continue;
            };
            for (key, _) in secret["data"].entries() {
                let path = format!("{}/{key}", volume["mountPath"].text());
                started
                    .files
                    .extend(secret_value(secret, key).map(|it| (path, it)));
            }
        }
        started
    }

    /// That of the autoscaler that is running.
    pub(in crate::machines) fn find(store: &Store) -> Option<Self> {
        let is_running = |it: &&Value| {
            super::charts::chart_of(it) == CHART && it["status"]["readyReplicas"].as_u64() > Some(0)
        };
        let deployment = store.list("Deployment").find(is_running)?;
        let record = format!("sh.helm.release.v1.{}.v1", name_of(deployment));
        serde_json::from_str(&secret_value(
            store.get("Secret", namespace_of(deployment), &record)?,
            ENTRY,
        )?)
        .ok()
    }

    pub(crate) fn variable(&self, name: &str) -> &str {
        self.variables.get(name).map_or("", String::as_str)
    }
}
