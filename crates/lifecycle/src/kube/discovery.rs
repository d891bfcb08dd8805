//! Finding an object of any kind, by what the API says of its own resources.

use keelwright_render::ObjectName;
use serde::Deserialize;
use serde_json::Value;

use super::Kube;
use crate::Result;

/// Operators chain a few owners above a claim. This many also ends a circle of them.
const MOST_OWNERS: usize = 16;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Resources {
    resources: Vec<Resource>,
}

#[derive(Deserialize)]
struct Resource {
    name: String,
    kind: String,
    namespaced: bool,
}

impl Kube<'_> {
    /// Where the API would keep an object, unless it serves no such kind.
    pub(crate) async fn locate(&self, object: &ObjectName) -> Result<Option<String>> {
        let root = if object.group().is_empty() {
            "api"
        } else {
            "apis"
        };
        let root = format!("/{root}/{}", object.api_version);
        let served: Resources = self.get(&root).await?.unwrap_or_default();
        let mut resources = served.resources.into_iter();
        let resource = resources.find(|it| it.kind == object.kind && !it.name.contains('/'));
        Ok(resource.map(|it| match it.namespaced {
            true => format!(
                "{root}/namespaces/{}/{}/{}",
                object.namespace, it.name, object.name
            ),
            false => format!("{root}/{}/{}", it.name, object.name),
        }))
    }

    /// An object and its path, if it exists.
    pub(crate) async fn find(&self, object: &ObjectName) -> Result<Option<(String, Value)>> {
        let Some(path) = self.locate(object).await? else {
            return Ok(None);
        };
        Ok(self.get(&path).await?.map(|found| (path, found)))
    }

    /// The claims, as `NAMESPACE/NAME`, that Kubernetes would delete with an object.
    pub(crate) async fn claims_under(&self, object: &ObjectName) -> Result<Vec<String>> {
        let Some((_, live)) = self.find(object).await? else {
            return Ok(Vec::new());
        };
        let claims: Vec<Value> = self.list("/api/v1/persistentvolumeclaims", &[]).await?;
        let mut lost = Vec::new();
        for claim in claims
            .iter()
            .filter(|it| it["status"]["phase"] != "Pending")
        {
            let namespace = text(&claim["metadata"]["namespace"]);
            if (object.is_core("Namespace") && namespace == object.name)
                || (object.is_core("PersistentVolume")
                    && claim["spec"]["volumeName"] == *object.name)
                || self.descends(claim, &live["metadata"]["uid"]).await?
            {
                lost.push(format!("{namespace}/{}", text(&claim["metadata"]["name"])));
            }
        }
        Ok(lost)
    }

    /// Whether an object has this uid, or an owner that has, however far above it.
    async fn descends(&self, object: &Value, uid: &Value) -> Result<bool> {
        let namespace = text(&object["metadata"]["namespace"]);
        let mut pending = vec![object.clone()];
        for _ in 0..MOST_OWNERS {
            let Some(next) = pending.pop() else { break };
            if next["metadata"]["uid"] == *uid {
                return Ok(true);
            }
            for owner in next["metadata"]["ownerReferences"]
                .as_array()
                .into_iter()
                .flatten()
            {
                let [version, kind, name] =
                    ["apiVersion", "kind", "name"].map(|it| text(&owner[it]));
                let found = self
                    .find(&ObjectName::new(version, kind, namespace, name))
                    .await?;
                pending.extend(found.map(|(_, owner)| owner));
            }
        }
        Ok(false)
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
