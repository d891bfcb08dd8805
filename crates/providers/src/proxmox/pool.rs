//! Resource pools: the one that VMs join if we have to make it, and the one that is the hold.

use async_trait::async_trait;
use serde::Serialize;

use super::api::{Api, parameters};
use super::guest::Mark;
use super::site::Fields;
use super::{Cx, Proxmox};
use crate::{Found, Hold, Owner, Resource, Result};

#[derive(Clone, Serialize)]
pub(super) struct Pool {}

/// Every pool's name and comment.
pub(super) async fn list(api: &Api) -> Result<Vec<(String, String)>> {
    let pools: Vec<Fields> = api.get("pools", &[]).await?;
    Ok(pools
        .iter()
        .map(|pool| (pool.text("poolid"), pool.text("comment")))
        .collect())
}

async fn create(api: &Api, name: &str, comment: &str) -> Result<()> {
    api.post(
        "pools",
        &parameters([("poolid", &name), ("comment", &comment)]),
    )
    .await
}

async fn delete(api: &Api, name: &str) -> Result<()> {
    api.delete("pools", &[("poolid", name)]).await
}

#[async_trait]
impl Resource for Pool {
    type Provider = Proxmox;
    type Output = ();
    const KIND: &'static str = "pool";

    async fn create(&self, cx: &Cx<'_>) -> Result<()> {
        create(
            &cx.provider().api,
            cx.name(),
            &Mark::new(&cx.owner(), "").text(),
        )
        .await
    }

    async fn update(&self, _found: &Found<Self>, _cx: &Cx<'_>) -> Result<()> {
        Ok(())
    }

    async fn delete(_found: &Found<Self>, cx: &Cx<'_>) -> Result<()> {
        delete(&cx.provider().api, cx.name()).await
    }
}

/// The hold is an empty pool, since no two can have one name.
pub(super) fn hold_name(owner: &Owner) -> String {
    format!("keelwright-hold-{}", owner.id)
}

pub(super) async fn read_hold(api: &Api, owner: &Owner) -> Result<Option<Hold>> {
    let held = list(api)
        .await?
        .into_iter()
        .find(|(name, _)| *name == hold_name(owner));
    Ok(held.map(|(_, comment)| serde_json::from_str(&comment).unwrap_or_default()))
}

pub(super) async fn place_hold(api: &Api, owner: &Owner, hold: &Hold) -> Result<()> {
    create(api, &hold_name(owner), &serde_json::json!(hold).to_string()).await
}

pub(super) async fn clear_hold(api: &Api, owner: &Owner) -> Result<()> {
    delete(api, &hold_name(owner)).await
}
