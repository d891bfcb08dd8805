//! Resource pools.

use async_trait::async_trait;
use serde::Serialize;

use super::api::{Api, parameters};
use super::mark::Mark;
use super::site::Fields;
use super::{Cx, Proxmox};
use crate::{Found, Resource, Result};

/// The pool that the VMs join, if we have to make it.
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

pub(super) async fn create(api: &Api, name: &str, comment: &str) -> Result<()> {
    api.post(
        "pools",
        &parameters([("poolid", &name), ("comment", &comment)]),
    )
    .await
}

pub(super) async fn delete(api: &Api, name: &str) -> Result<()> {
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
