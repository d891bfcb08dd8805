//! Replacing a server without giving it back, since its type may not be had again.
//!
//! The old server is powered off and labelled as a spare, which ends it as a machine. Its successor
//! is that spare with a new disk image, and becomes a machine with the label that is written last.

use async_trait::async_trait;
use serde::Serialize;
use serde_json::json;

use super::labels::{self, Labels};
use super::server::{Server, settled};
use super::wire::{self, Status};
use super::{Cx, Hetzner, inventory};
use crate::{Error, Found, Resource, Result, locked};

pub(super) const SPARE_ROLE: &str = "spare";

pub(super) fn is_spare(server: &wire::Server) -> bool {
    server.labels.get(labels::ROLE) == Some(SPARE_ROLE)
}

impl Server {
    /// Whether `old` can become this, holding on to nothing that a cleanup is about to delete.
    pub(super) fn can_be_built_from(&self, old: &Self) -> bool {
        (&self.r#type, &self.location, self.public_ip)
            == (&old.r#type, &old.location, old.public_ip)
            && self.network == old.network
            && old.firewalls.is_subset(&self.firewalls)
            && (old.placement_group.is_none() || old.placement_group == self.placement_group)
    }

    /// Makes this of the spare of its name, if there is one that will do. One that will not goes.
    pub(super) async fn rebuild(&self, cx: &Cx<'_>) -> Result<Option<wire::Server>> {
        let api = &cx.provider().api;
        let is_listed = cx.with_inventory(|it| it.get::<Spare>(cx.name()).is_some());
        if !is_listed && !locked(&cx.provider().spares).contains(cx.name()) {
            return Ok(None);
        }
        let Some(spare) = Hetzner::own(cx).await?.filter(is_spare) else {
            return Ok(None);
        };
        let spare = settled(api, spare.id).await?;
        let old = cx.with_inventory(|it| inventory::server(&spare, it)).spec;
        if !self.can_be_built_from(&old) {
            return api.delete::<wire::Server>(spare.id).await.map(|()| None);
        }
        self.apply_settings(&old, &spare, cx).await?;
        // Hetzner may start it as soon as the image is written.
        self.await_way_out(cx).await?;
        let mut body = json!({"image": self.image(cx)?});
        let user_data = Self::user_data(cx).await?;
        if !user_data.is_empty() {
            body["user_data"] = user_data.into();
        }
        api.act::<wire::Server>(spare.id, "rebuild", body).await?;
        let labels = self.labels(cx).keeping(&spare.labels);
        api.put::<wire::Server>(spare.id, json!({"labels": labels}))
            .await?;
        let server = settled(api, spare.id).await?;
        if server.status != Status::Running {
            api.command::<wire::Server>(server.id, "poweron").await?;
        }
        Ok(Some(server))
    }
}

/// Does to a server what deleting it would, except that it stays ours.
pub(super) async fn set_aside(id: u64, cx: &Cx<'_>) -> Result<()> {
    let api = &cx.provider().api;
    let server = settled(api, id).await?;
    if server.status == Status::Running {
        api.command::<wire::Server>(id, "poweroff").await?;
    }
    for volume in server.volumes.iter().flatten() {
        api.command::<wire::Volume>(*volume, "detach").await?;
    }
    locked(&cx.provider().spares).insert(cx.name().to_owned());
    let labels = Labels::of(&cx.owner()).with(labels::ROLE, SPARE_ROLE);
    api.put::<wire::Server>(id, json!({"labels": labels.keeping(&server.labels)}))
        .await
}

/// A spare that an interrupted run has left. It stays for as long as its machine is wanted.
#[derive(Clone, Serialize)]
pub(super) struct Spare {}

#[async_trait]
impl Resource for Spare {
    type Provider = Hetzner;
    /// The server as it was listed.
    type Output = Server;
    const KIND: &'static str = "spareServer";

    async fn create(&self, _cx: &Cx<'_>) -> Result<Server> {
        Err(Error::permanent("a spare is made only of a server"))
    }

    async fn update(&self, found: &Found<Self>, _cx: &Cx<'_>) -> Result<Server> {
        Ok(found.output.clone())
    }

    async fn delete(_found: &Found<Self>, cx: &Cx<'_>) -> Result<()> {
        match Hetzner::own(cx).await?.filter(is_spare) {
            Some(spare) => cx.provider().api.delete::<wire::Server>(spare.id).await,
            None => Ok(()),
        }
    }
}
