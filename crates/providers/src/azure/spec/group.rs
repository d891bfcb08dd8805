//! The resource group, whose deletion takes all that is in it.

use async_trait::async_trait;
use serde::Serialize;
use serde_json::{Value, json};

use super::{Cx, Spec};
use crate::azure::arm::{Api, Id};
use crate::azure::hold;
use crate::{Effect, Error, Result, Retention};

#[derive(Clone, Serialize)]
pub(in crate::azure) struct Group {}

#[async_trait]
impl Spec for Group {
    const KIND: &'static str = "resourceGroup";
    const API: Api = Api::GROUPS;

    fn read(_document: &Value) -> Self {
        Self {}
    }

    fn document(&self, _id: &Id, _found: &Value) -> Value {
        json!({})
    }

    /// A group's location says only where its own record is kept.
    fn effect(&self, field: &str, _found: &Self) -> Option<Effect> {
        (field == "location").then_some(Effect::Ignore)
    }

    async fn delete(id: &Id, cx: &Cx<'_>) -> Result<()> {
        let arm = &cx.provider().arm;
        let contents = arm.list(&id.join("resources"), Self::API).await?;
        let (hold, owner) = (hold::id(cx.blueprint())?, cx.owner());
        // This list lags behind deletions, so what carries our mark may be only the trace of one.
        let is_foreign =
            |resource: &&Value| Id::of(resource) != hold && !Self::MARKED.is_ours(resource, &owner);
        let is_data =
            |resource: &&Value| Id::of(resource).collection().eq_ignore_ascii_case("disks");
        match contents
            .iter()
            .find(|resource| is_foreign(resource) || is_data(resource))
        {
            Some(resource) => Err(
                Error::uncertain(format!("it still holds {}", Id::of(resource)))
                    .with_fix("run the command again"),
            ),
            None => arm.delete(id, Self::API).await,
        }
    }
}

/// Something of someone else's in our group. It is never touched, and keeps the group alive.
#[derive(Clone, Serialize)]
pub(in crate::azure) struct ForeignResource {}

impl Spec for ForeignResource {
    const KIND: &'static str = "foreignResource";
    const API: Api = Api::GROUPS;
    const RETENTION: Retention = Retention::Cache;

    fn read(_document: &Value) -> Self {
        Self {}
    }

    fn document(&self, _id: &Id, _found: &Value) -> Value {
        json!({})
    }

    fn label(id: &Id) -> String {
        format!("{}/{}", id.collection(), id.name())
    }
}
