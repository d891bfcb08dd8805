//! The machines of a scale set. The autoscaler makes them, so they are only ever found.

use async_trait::async_trait;
use futures::{StreamExt as _, TryStreamExt as _, stream};
use serde::Serialize;
use serde_json::{Value, json};

use super::{Cx, Link, NetworkProfile, ScaleSet, Spec as _};
use crate::azure::Azure;
use crate::azure::arm::{Arm, Condition, Id};
use crate::http::Method;
use crate::{Error, Found, Resource, Result, kind, optional};

const REWIRED_AT_ONCE: usize = 10;

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub(in crate::azure) struct Instance {
    scale_set: Link<ScaleSet>,
    /// It may still be behind a load balancer that the model has left.
    #[serde(flatten)]
    wiring: NetworkProfile,
}

fn network(instance: &Value) -> &Value {
    &instance["properties"]["networkProfileConfiguration"]
}

impl Instance {
    pub(in crate::azure) async fn list(arm: &Arm, set: &Id) -> Result<Vec<Value>> {
        arm.list(&set.join("virtualMachines"), ScaleSet::API).await
    }

    pub(in crate::azure) fn read(document: &Value) -> Self {
        Self {
            scale_set: Link::new(Id::of(document).parent()),
            wiring: NetworkProfile::read(network(document)),
        }
    }

    /// Its Node's name, which is its host name in lower case. One that failed early may have none.
    pub(in crate::azure) fn name(document: &Value) -> String {
        match document["properties"]["osProfile"]["computerName"].as_str() {
            Some(name) => name.to_lowercase(),
            None => Id::of(document).label().replace('/', "-"),
        }
    }

    pub(in crate::azure) fn follows(&self, model: &NetworkProfile) -> bool {
        self.wiring.with_pools_of(model).is_none()
    }

    /// A new model reaches only new instances. This restarts none of the others.
    pub(super) async fn rewire_all(arm: &Arm, set: &Id, model: &NetworkProfile) -> Result<()> {
        let rewire = async |found: Value| {
            let Some(wiring) = Self::read(&found).wiring.with_pools_of(model) else {
                return Ok(());
            };
            let body = json!({"location": found["location"], "properties": {"networkProfileConfiguration": wiring.over(network(&found))}});
            let (id, unchanged) = (Id::of(&found), Condition::Unchanged(&found));
            optional(
                arm.write(Method::PUT, &id, ScaleSet::API, &body, unchanged)
                    .await,
            )
            .map(drop)
        };
        let writes = Vec::from_iter(Self::list(arm, set).await?.into_iter().map(rewire));
        stream::iter(writes)
            .buffer_unordered(REWIRED_AT_ONCE)
            .try_collect()
            .await
    }
}

#[async_trait]
impl Resource for Instance {
    type Provider = Azure;
    type Output = Id;

    const KIND: &'static str = kind::MACHINE;

    async fn create(&self, _cx: &Cx<'_>) -> Result<Id> {
        Err(Error::permanent("only the autoscaler makes these machines"))
    }

    async fn update(&self, found: &Found<Self>, _cx: &Cx<'_>) -> Result<Id> {
        Ok(found.output.clone())
    }

    /// Azure lowers the capacity by one, so the autoscaler sees what is missing.
    async fn delete(found: &Found<Self>, cx: &Cx<'_>) -> Result<()> {
        cx.provider().arm.delete(&found.output, ScaleSet::API).await
    }
}
