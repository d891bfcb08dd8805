//! The hold on a cluster: an empty pool, since no two can have one name.

use super::api::Api;
use super::pool;
use crate::common::ownership::hold_name;
use crate::{Hold, Owner, Result};

pub(super) async fn read(api: &Api, owner: &Owner) -> Result<Option<Hold>> {
    let held = pool::list(api)
        .await?
        .into_iter()
        .find(|(name, _)| *name == hold_name(owner));
    Ok(held.map(|(_, comment)| serde_json::from_str(&comment).unwrap_or_default()))
}

pub(super) async fn place(api: &Api, owner: &Owner, hold: &Hold) -> Result<()> {
    pool::create(api, &hold_name(owner), &serde_json::json!(hold).to_string()).await
}

pub(super) async fn clear(api: &Api, owner: &Owner) -> Result<()> {
    pool::delete(api, &hold_name(owner)).await
}
