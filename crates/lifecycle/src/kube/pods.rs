//! Whether static pods run as they should, and what pods have said.

use serde_json::Value;

use super::{Kube, Pod};
use crate::Result;
use crate::excerpt::quote;

const SYSTEM_PODS: &str = "/api/v1/namespaces/kube-system/pods";
/// The static pods of every control plane that has any.
pub(crate) const COMPONENTS: [&str; 3] = [
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
];

impl Kube<'_> {
    /// Why a node's static pod is not yet the one of this manifest, if it is not. The kubelet
    /// replaces it in its own time, and until then the old one looks healthy.
    pub(crate) async fn static_pod_lag(
        &self,
        node: &str,
        manifest: &Value,
    ) -> Result<Option<String>> {
        let name = manifest.pointer("/metadata/name").and_then(Value::as_str);
        let name = name.unwrap_or_default();
        let mirror = self.get(&format!("{SYSTEM_PODS}/{name}-{node}")).await?;
        Ok(lag(manifest, mirror.as_ref()).map(|lag| format!("{name} {lag}")))
    }

    /// The logs' ends of those of a control plane's components that are not ready.
    pub(crate) async fn component_log_tails(&self, node: &str) -> String {
        let mut said = String::new();
        for name in COMPONENTS.map(|name| format!("{name}-{node}")) {
            let pod = self.get(&format!("{SYSTEM_PODS}/{name}")).await;
            if pod.ok().flatten().is_some_and(|pod| !is_ready(&pod)) {
                said += &self.pod_log_tail(&name).await;
            }
        }
        said
    }

    /// The log's end of a Job's latest pod.
    pub(crate) async fn job_log_tail(&self, job: &str) -> String {
        let selector = format!("batch.kubernetes.io/job-name={job}");
        let pods = self
            .list::<Pod>(SYSTEM_PODS, &[("labelSelector", &selector)])
            .await;
        let pods = pods.unwrap_or_default().into_iter().map(|pod| pod.metadata);
        match pods.max_by(|a, b| a.creation_timestamp.cmp(&b.creation_timestamp)) {
            Some(latest) => self.pod_log_tail(&latest.name).await,
            None => String::new(),
        }
    }

    async fn pod_log_tail(&self, pod: &str) -> String {
        let log = self
            .text(&format!("{SYSTEM_PODS}/{pod}/log?tailLines=100"))
            .await;
        quote(
            &format!("the log of {pod} ends"),
            &self.redacted(&log.unwrap_or_default()),
        )
    }
}

fn lag(manifest: &Value, mirror: Option<&Value>) -> Option<&'static str> {
    let Some(mirror) = mirror else {
        return Some("has no pod yet");
    };
    let notes = manifest
        .pointer("/metadata/annotations")
        .and_then(Value::as_object);
    let has_note = |(key, value)| mirror["metadata"]["annotations"].get(key) == Some(value);
    let runs = |field: &str| {
        let place = format!("/spec/containers/0/{field}");
        mirror.pointer(&place) == manifest.pointer(&place)
    };
    // The API server fills in other fields of these.
    let has_same = |list: &str| {
        let of = |pod: &Value| {
            let items = pod
                .pointer(list)
                .and_then(Value::as_array)
                .into_iter()
                .flatten();
            let text = |item: &Value, key| item[key].as_str().unwrap_or_default().to_owned();
            Vec::from_iter(items.map(|it| (text(it, "name"), text(it, "value"))))
        };
        of(mirror) == of(manifest)
    };
    let is_current = notes.into_iter().flatten().all(has_note)
        && ["image", "command"].into_iter().all(runs)
        && ["/spec/containers/0/env", "/spec/volumes"]
            .into_iter()
            .all(has_same);
    if !is_current {
        return Some("still runs with its old settings");
    }
    (!is_ready(mirror)).then_some("is not ready")
}

fn is_ready(pod: &Value) -> bool {
    let mut conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
    conditions.any(|it| it["type"] == "Ready" && it["status"] == "True")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn pod(version: &str, image: &str, flag: &str, ready: &str) -> Value {
        json!({
            "metadata": {"annotations": {"talos.dev/config-version": version}},
            "spec": {"containers": [{"image": image, "command": ["kube-scheduler", flag]}]},
            "status": {"conditions": [{"type": "Ready", "status": ready}]},
        })
    }

    #[test]
    fn a_ready_pod_counts_only_if_it_is_the_manifests() {
        let manifest = pod("2", "new", "--v=2", "");
        let lag = |mirror| lag(&manifest, Some(&mirror));
        assert_eq!(lag(pod("2", "new", "--v=2", "True")), None);
        assert_eq!(lag(pod("2", "new", "--v=2", "False")), Some("is not ready"));
        for old in [
            pod("1", "new", "--v=2", "True"),
            pod("2", "old", "--v=2", "True"),
            pod("2", "new", "--v=1", "True"),
        ] {
            assert_eq!(lag(old), Some("still runs with its old settings"));
        }
    }
}
