//! The bastion's IPv4 address, which outlives its server: others admit the cluster by it.

use std::time::Duration;

use async_trait::async_trait;
use serde::Serialize;
use serde_json::json;

use super::api::Api;
use super::labels::Labels;
use super::{Cx, Hetzner, POLL_INTERVAL, rebuild, wire};
use crate::error::optional;
use crate::{Effect, Found, Owner, Resource, Result};

/// The kind under which the inventory notes that the bastion has an address of the user's.
pub(super) const USERS_ADDRESS: &str = "usersAddress";
const RELEASE_DEADLINE: Duration = Duration::from_secs(5 * 60);

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct PrimaryIp {
    pub(super) location: String,
    pub(super) auto_delete: bool,
}

impl PrimaryIp {
    pub(super) fn read(address: &wire::PrimaryIp) -> Found<Self> {
        let spec = Self {
            location: address.location.name.clone(),
            auto_delete: address.auto_delete,
        };
        Found {
            spec,
            output: address.id,
        }
    }
}

/// The address of a server, unless someone else has made it outlive that. Only one that would have
/// gone with the server is ours to delete.
pub(super) async fn claimable(
    api: &Api,
    server: &wire::Server,
    owner: &Owner,
) -> Result<Option<wire::PrimaryIp>> {
    let Some(id) = server.primary_ip() else {
        return Ok(None);
    };
    let address = optional(api.get::<wire::PrimaryIp>(id).await)?;
    Ok(address.filter(|it| it.labels.is_of(owner) || it.auto_delete && !it.protection.delete))
}

/// A deleted server lets go of its address a little later.
pub(super) async fn await_unassigned(api: &Api, id: u64) -> Result<()> {
    let probe = || async {
        Ok(api
            .get::<wire::PrimaryIp>(id)
            .await?
            .assignee_id
            .is_none()
            .then_some(()))
    };
    let what = "the bastion's Primary IP to be unassigned";
    api.pace()
        .wait_for(what, POLL_INTERVAL, RELEASE_DEADLINE, probe)
        .await
}

#[async_trait]
impl Resource for PrimaryIp {
    type Provider = Hetzner;
    type Output = u64;
    const KIND: &'static str = "primaryIp";

    fn effect(&self, field: &str, _found: &Found<Self>) -> Effect {
        match field {
            "location" => Effect::Replace,
            _ => Effect::InPlace,
        }
    }

    /// A bastion that runs keeps the address that it has.
    async fn create(&self, cx: &Cx<'_>) -> Result<u64> {
        let (api, labels) = (&cx.provider().api, Labels::of(&cx.owner()));
        let bastion = Hetzner::own::<wire::Server>(cx).await?;
        if let Some(bastion) = bastion.filter(|it| it.location.name == self.location)
            && let Some(address) = claimable(api, &bastion, &cx.owner()).await?
        {
            let body = json!({"name": cx.name(), "labels": labels.keeping(&address.labels), "auto_delete": false});
            api.put::<wire::PrimaryIp>(address.id, body).await?;
            return Ok(address.id);
        }
        let body = json!({"name": cx.name(), "labels": labels, "type": "ipv4", "location": self.location, "auto_delete": false});
        Ok(api.create::<wire::PrimaryIp>(&body).await?.id)
    }

    async fn update(&self, found: &Found<Self>, cx: &Cx<'_>) -> Result<u64> {
        let body = json!({"auto_delete": false});
        cx.provider()
            .api
            .put::<wire::PrimaryIp>(found.output, body)
            .await?;
        Ok(found.output)
    }

    async fn delete(found: &Found<Self>, cx: &Cx<'_>) -> Result<()> {
        let api = &cx.provider().api;
        // An interrupted rebuild may have left it with a spare, which is of no use without it.
        let spare = cx.provider().named::<wire::Server>(cx.name()).await?;
        if let Some(spare) =
            spare.filter(|it| it.labels.is_of(&cx.owner()) && rebuild::is_spare(it))
        {
            optional(api.delete::<wire::Server>(spare.id).await)?;
        }
        await_unassigned(api, found.output).await?;
        api.delete::<wire::PrimaryIp>(found.output).await
    }
}
