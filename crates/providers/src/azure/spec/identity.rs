//! The managed identity with which the cluster calls Azure, and its roles.

use std::sync::Arc;

use async_trait::async_trait;
use keelwright_netplan::Observed;
use serde::Serialize;
use serde_json::{Value, json};
use uuid::Uuid;

use super::{Cx, Link, Spec};
use crate::azure::Azure;
use crate::azure::arm::{Api, Condition, Id};
use crate::azure::document::text;
use crate::http::Method;
use crate::{Effect, Found, Owner, Resource, Result};

#[derive(Clone, Serialize)]
pub(in crate::azure) struct Identity {}

impl Spec for Identity {
    const KIND: &'static str = "identity";
    const API: Api = Api::new(
        "Microsoft.ManagedIdentity",
        "userAssignedIdentities",
        "2024-11-30",
    );

    fn read(_document: &Value) -> Self {
        Self {}
    }

    fn document(&self, _id: &Id, _found: &Value) -> Value {
        json!({})
    }

    /// An identity serves machines in any region.
    fn effect(&self, field: &str, _found: &Self) -> Option<Effect> {
        (field == "location").then_some(Effect::Ignore)
    }

    fn observe(&self, document: &Value, observed: &mut Observed) {
        for (key, pointer) in [
            ("identityClientId", "/properties/clientId"),
            ("tenantId", "/properties/tenantId"),
        ] {
            observed
                .cloud
                .insert(key.to_owned(), text(document, pointer).to_owned());
        }
    }
}

/// A role of the cluster's identity. Its id is known only once that identity exists, and its
/// description is its mark.
#[derive(Clone, Serialize)]
pub(in crate::azure) struct Role {
    #[serde(skip)]
    scope: Id,
    role: String,
    /// None for a grant that has outlived its identity.
    identity: Option<Link<Identity>>,
}

impl Role {
    pub(in crate::azure) const API: Api =
        Api::new("Microsoft.Authorization", "roleAssignments", "2022-04-01");
    pub(in crate::azure) const CONTRIBUTOR: &str = "b24988ac-6180-42a0-ab88-20f7382dd24c";
    pub(in crate::azure) const NETWORK_CONTRIBUTOR: &str = "4d97b98b-1d4f-4787-a291-c67834d212e7";

    pub(in crate::azure) fn new(scope: Id, role: &str, identity: Link<Identity>) -> Self {
        Self {
            scope,
            role: role.to_owned(),
            identity: Some(identity),
        }
    }

    /// The grant in `document`, if it is one of ours on exactly `scope`.
    pub(in crate::azure) fn read(
        document: &Value,
        scope: &Id,
        owner: &Owner,
        identities: &[Value],
    ) -> Option<Self> {
        let properties = &document["properties"];
        let is_ours = properties["description"] == description(owner)
            && Id::of(document) == scope.resource(Self::API, text(document, "/name"));
        let identity = identities
            .iter()
            .find(|identity| identity["properties"]["principalId"] == properties["principalId"]);
        is_ours.then(|| Self {
            scope: scope.clone(),
            role: Id::new(text(properties, "/roleDefinitionId"))
                .name()
                .to_lowercase(),
            identity: identity.map(|identity| Link::new(Id::of(identity))),
        })
    }

    pub(in crate::azure) fn label(&self) -> String {
        Self::label_on(&self.scope)
    }

    pub(in crate::azure) fn label_on(scope: &Id) -> String {
        format!("{}/{}", scope.collection(), scope.name()).to_lowercase()
    }
}

fn description(owner: &Owner) -> String {
    format!("Keelwright cluster {} with id {}", owner.name, owner.id)
}

#[async_trait]
impl Resource for Role {
    type Provider = Azure;
    type Output = Id;

    const KIND: &'static str = "roleAssignment";

    fn effect(&self, _field: &str, _found: &Found<Self>) -> Effect {
        Effect::Replace
    }

    async fn create(&self, cx: &Cx<'_>) -> Result<Id> {
        let identity: Option<Arc<Value>> = self
            .identity
            .as_ref()
            .map(|identity| cx.output(&identity.reference()))
            .transpose()?;
        let principal = identity
            .as_deref()
            .map_or("", |identity| text(identity, "/properties/principalId"));
        // The same grant always has the same name, so repeating the call makes no second one.
        let name = Uuid::new_v5(
            &Uuid::NAMESPACE_URL,
            format!("{}|{}|{principal}", self.scope, self.role)
                .to_lowercase()
                .as_bytes(),
        );
        let id = self.scope.resource(Self::API, &name.to_string());
        let body = json!({"properties": {
            "roleDefinitionId": cx.provider().subscription.join("providers/Microsoft.Authorization/roleDefinitions").join(&self.role),
            "principalId": principal,
            // Saying so spares the wait until a new identity is known everywhere.
            "principalType": "ServicePrincipal",
            "description": description(&cx.owner()),
        }});
        cx.provider()
            .arm
            .write(Method::PUT, &id, Self::API, &body, Condition::None)
            .await?;
        Ok(id)
    }

    async fn update(&self, _found: &Found<Self>, cx: &Cx<'_>) -> Result<Id> {
        self.create(cx).await
    }

    async fn delete(found: &Found<Self>, cx: &Cx<'_>) -> Result<()> {
        cx.provider().arm.delete(&found.output, Self::API).await
    }
}
