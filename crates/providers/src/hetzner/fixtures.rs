//! What servers are created with and that never changes: the SSH key and placement groups.

use async_trait::async_trait;
use serde::Serialize;
use serde_json::json;

use super::labels::Labels;
use super::{Cx, Hetzner, wire};
use crate::{Effect, Found, Resource, Result};

/// Without a key Hetzner sets a root password for each server, and mails it.
#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct SshKey {
    public_key: String,
    /// The secrets have been rotated, so Hetzner may have an earlier key of theirs.
    #[serde(skip)]
    follows_rotation: bool,
}

impl SshKey {
    /// Drops the comment, which is no part of the key.
    pub(super) fn new(public_key: &str) -> Self {
        Self {
            public_key: public_key
                .split_whitespace()
                .take(2)
                .collect::<Vec<_>>()
                .join(" "),
            follows_rotation: false,
        }
    }

    pub(super) fn rotated(self, follows_rotation: bool) -> Self {
        Self {
            follows_rotation,
            ..self
        }
    }

    pub(super) fn read(key: &wire::SshKey) -> Found<Self> {
        Found {
            spec: Self::new(&key.public_key),
            output: key.id,
        }
    }
}

#[async_trait]
impl Resource for SshKey {
    type Provider = Hetzner;
    type Output = u64;
    const KIND: &'static str = "sshKey";

    fn effect(&self, _field: &str, _found: &Found<Self>) -> Effect {
        match self.follows_rotation {
            true => Effect::InPlace,
            false => {
                Effect::Refuse("the cluster was made with other secrets; restore its secrets file")
            }
        }
    }

    async fn create(&self, cx: &Cx<'_>) -> Result<u64> {
        let labels = Labels::of(&cx.owner());
        let body = json!({"name": cx.name(), "labels": labels, "public_key": self.public_key});
        Ok(cx.provider().api.create::<wire::SshKey>(&body).await?.id)
    }

    /// A key cannot be edited. Servers do not depend on it once they are made.
    async fn update(&self, found: &Found<Self>, cx: &Cx<'_>) -> Result<u64> {
        Self::delete(found, cx).await?;
        self.create(cx).await
    }

    async fn delete(found: &Found<Self>, cx: &Cx<'_>) -> Result<()> {
        cx.provider().api.delete::<wire::SshKey>(found.output).await
    }

    async fn find(cx: &Cx<'_>) -> Result<Option<Found<Self>>> {
        Ok(Hetzner::own(cx).await?.as_ref().map(Self::read))
    }
}

/// Keeps up to ten servers of a pool on different hosts.
#[derive(Clone, Serialize)]
pub(super) struct PlacementGroup {}

impl PlacementGroup {
    pub(super) const CAPACITY: usize = 10;

    pub(super) fn read(group: &wire::PlacementGroup) -> Found<Self> {
        Found {
            spec: Self {},
            output: group.id,
        }
    }
}

#[async_trait]
impl Resource for PlacementGroup {
    type Provider = Hetzner;
    type Output = u64;
    const KIND: &'static str = "placementGroup";

    async fn create(&self, cx: &Cx<'_>) -> Result<u64> {
        let body = json!({"name": cx.name(), "labels": Labels::of(&cx.owner()), "type": "spread"});
        Ok(cx
            .provider()
            .api
            .create::<wire::PlacementGroup>(&body)
            .await?
            .id)
    }

    async fn update(&self, found: &Found<Self>, _cx: &Cx<'_>) -> Result<u64> {
        Ok(found.output)
    }

    async fn delete(found: &Found<Self>, cx: &Cx<'_>) -> Result<()> {
        cx.provider()
            .api
            .delete::<wire::PlacementGroup>(found.output)
            .await
    }

    async fn find(cx: &Cx<'_>) -> Result<Option<Found<Self>>> {
        Ok(Hetzner::own(cx).await?.as_ref().map(Self::read))
    }
}
