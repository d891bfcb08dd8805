//! Data volumes. Their servers attach them, so a volume can outlive its server.

use std::time::Duration;

use async_trait::async_trait;
use keelwright_netplan::Observed;
use serde::Serialize;
use serde_json::json;

use super::api::Api;
use super::labels::{self, Labels};
use super::{Cx, Hetzner, POLL_INTERVAL, wire};
use crate::{Effect, Found, Resource, Result, Retention, kind};

const DETACH_DEADLINE: Duration = Duration::from_secs(5 * 60);

#[derive(Clone, Serialize)]
pub(super) struct Volume {
    /// In GB.
    pub(super) size: u64,
    pub(super) location: String,
    pub(super) node: String,
    /// Its name among its node's volumes.
    pub(super) name: String,
}

impl Volume {
    pub(super) fn read(volume: &wire::Volume) -> Found<Self> {
        let spec = Self {
            size: volume.size as u64,
            location: volume.location.name.clone(),
            node: volume.labels.text(labels::MACHINE),
            name: volume.labels.text(labels::VOLUME),
        };
        Found {
            spec,
            output: volume.clone(),
        }
    }
}

/// A deleted server lets go of its volumes a little later. Nobody else's is made to.
pub(super) async fn await_detached(api: &Api, volume: &wire::Volume) -> Result<()> {
    let probe = || async {
        Ok(api
            .get::<wire::Volume>(volume.id)
            .await?
            .holder()
            .is_none()
            .then_some(()))
    };
    let what = format!("the volume {} to be detached", volume.name);
    api.pace()
        .wait_for(&what, POLL_INTERVAL, DETACH_DEADLINE, probe)
        .await
}

#[async_trait]
impl Resource for Volume {
    type Provider = Hetzner;
    type Output = wire::Volume;
    const KIND: &'static str = kind::VOLUME;
    const RETENTION: Retention = Retention::Data;

    fn effect(&self, field: &str, found: &Found<Self>) -> Effect {
        match field {
            "size" if self.size > found.spec.size => Effect::InPlace,
            "size" => {
                Effect::Refuse("a volume cannot shrink; restore its size, or give it a new name")
            }
            _ => Effect::Replace,
        }
    }

    async fn create(&self, cx: &Cx<'_>) -> Result<wire::Volume> {
        let labels = Labels::of(&cx.owner())
            .with(labels::MACHINE, &self.node)
            .with(labels::VOLUME, &self.name);
        let body = json!({"name": cx.name(), "labels": labels, "size": self.size, "location": self.location});
        cx.provider().api.create(&body).await
    }

    async fn update(&self, found: &Found<Self>, cx: &Cx<'_>) -> Result<wire::Volume> {
        let body = json!({"size": self.size});
        cx.provider()
            .api
            .act::<wire::Volume>(found.output.id, "resize", body)
            .await?;
        Ok(found.output.clone())
    }

    async fn delete(found: &Found<Self>, cx: &Cx<'_>) -> Result<()> {
        let api = &cx.provider().api;
        await_detached(api, &found.output).await?;
        api.delete::<wire::Volume>(found.output.id).await
    }

    fn observe(_name: &str, found: &Found<Self>, observed: &mut Observed) {
        let machine = observed
            .machines
            .entry(found.spec.node.clone())
            .or_default();
        machine
            .volumes
            .insert(found.spec.name.clone(), found.output.linux_device.clone());
    }
}
