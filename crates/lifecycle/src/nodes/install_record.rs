//! The cluster's own record of what has been installed into it.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::Result;
use crate::kube::Kube;
use crate::reach::Context;
use crate::wait::minutes;

/// A ConfigMap of this name in `kube-system`, with JSON under each key.
#[derive(Clone, Copy)]
pub(super) struct InstallRecord(pub(super) &'static str);

#[derive(Default, Deserialize)]
struct ConfigMap {
    #[serde(default)]
    data: BTreeMap<String, String>,
}

impl InstallRecord {
    fn path(self) -> String {
        format!("/api/v1/namespaces/kube-system/configmaps/{}", self.0)
    }

    pub(super) async fn read<T: DeserializeOwned>(
        self,
        api: &Kube<'_>,
    ) -> Result<BTreeMap<String, T>> {
        let record = api
            .get::<ConfigMap>(&self.path())
            .await?
            .unwrap_or_default();
        let entries = record.data.into_iter();
        Ok(entries
            .filter_map(|(key, it)| Some((key, serde_json::from_str(&it).ok()?)))
            .collect())
    }

    pub(super) async fn delete(self, api: &Kube<'_>) -> Result<()> {
        api.delete(&self.path()).await
    }

    /// Sets an entry, or removes it.
    pub(super) async fn write<T: Serialize + Sync>(
        self,
        cx: &Context,
        api: &Kube<'_>,
        key: &str,
        entry: Option<&T>,
    ) -> Result<()> {
        let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": self.0, "namespace": "kube-system"}});
        let patch = json!({"data": {key: entry.map(|entry| json!(entry).to_string())}});
        let path = self.path();
        let write = || async {
            if api.get::<Value>(&path).await?.is_none() {
                api.apply(&map).await?;
            }
            api.merge(&path, &patch).await
        };
        cx.waiter
            .retry("Kubernetes to record the add-ons", minutes(5), write)
            .await
    }
}
