//! Snapshots of disk images. Hetzner imports none, so a server's rescue system writes one.

use std::net::IpAddr;
use std::time::Duration;

use async_trait::async_trait;
use keelwright_model::releases::HETZNER_IMAGE;
use serde::Serialize;
use serde_json::json;

use super::fixtures::SshKey;
use super::labels::{self, Labels};
use super::{Cx, Hetzner, wire};
use crate::common::checksum::Checksum;
use crate::common::images::split_pin;
use crate::digest::digest;
use crate::{Effect, Error, ErrorClass, Found, Ref, Resource, Result, Retention, kind, optional};

/// The role of the temporary server.
pub(super) const BUILDER_ROLE: &str = "imageBuilder";
const DOWNLOAD: &str = "/tmp/image.raw.xz";
const WRITING: &str = "/tmp/writing";
const DISK: &str = "/dev/sda";
const POLL_INTERVAL: Duration = Duration::from_secs(10);
const POWER_DEADLINE: Duration = Duration::from_secs(5 * 60);
const MOST_REMOVALS: u32 = 8;
const DEADLINE: Duration = Duration::from_secs(60 * 60);

#[derive(Clone, Serialize)]
pub(super) struct Snapshot {
    pub(super) available: bool,
    /// Unknown of one that exists.
    pub(super) recipe: Option<Recipe>,
}

#[derive(Clone, Serialize)]
pub(super) struct Recipe {
    pub(super) url: String,
    /// The type with the smallest disk, since a snapshot fits no smaller one than it was made on.
    pub(super) server_type: String,
    pub(super) location: String,
    pub(super) ssh_key: Ref<SshKey>,
}

impl Snapshot {
    pub(super) fn read(image: &wire::Image) -> Found<Self> {
        Found {
            spec: Self {
                available: image.status == "available",
                recipe: None,
            },
            output: image.id,
        }
    }
}

#[async_trait]
impl Resource for Snapshot {
    type Provider = Hetzner;
    type Output = u64;
    const KIND: &'static str = kind::IMAGE;
    const RETENTION: Retention = Retention::Cache;

    fn effect(&self, field: &str, _found: &Found<Self>) -> Effect {
        if field == "recipe" {
            Effect::Ignore
        } else {
            Effect::InPlace
        }
    }

    async fn create(&self, cx: &Cx<'_>) -> Result<u64> {
        let recipe = self
            .recipe
            .as_ref()
            .ok_or_else(|| Error::permanent("it has no source"))?;
        remove_builder(cx).await?;
        let built = recipe.build(cx).await;
        // A snapshot whose reply was lost may still be reading the builder's disk.
        if !built
            .as_ref()
            .is_err_and(|error| error.class() == ErrorClass::Uncertain)
        {
            retry_removing_builder(cx).await?;
        }
        built
    }

    /// An earlier run began it.
    async fn update(&self, found: &Found<Self>, cx: &Cx<'_>) -> Result<u64> {
        let probe = || async {
            let image = cx.provider().api.get(found.output).await?;
            Ok(Self::read(&image).spec.available.then_some(found.output))
        };
        let image = cx
            .pace()
            .wait_for("the snapshot", POLL_INTERVAL, DEADLINE, probe)
            .await?;
        remove_builder(cx).await?;
        Ok(image)
    }

    async fn delete(found: &Found<Self>, cx: &Cx<'_>) -> Result<()> {
        cx.provider().api.delete::<wire::Image>(found.output).await
    }
}

impl Recipe {
    async fn build(&self, cx: &Cx<'_>) -> Result<u64> {
        let (api, owner, key) = (&cx.provider().api, cx.owner(), cx.output(&self.ssh_key)?);
        let checksum = cx.provider().publishers.checksum(&self.url).await?;
        let command = self.command(checksum.as_ref())?;
        let body = json!({
            "name": builder_name(cx),
            "labels": Labels::of(&owner).with(labels::ROLE, BUILDER_ROLE),
            "server_type": self.server_type,
            "location": self.location,
            "image": HETZNER_IMAGE,
            "ssh_keys": [self.ssh_key.name()],
            "start_after_create": false,
        });
        let server: wire::Server = api.create(&body).await?;
        let address = server.public_addresses().into_iter().next();
        let address =
            address.ok_or_else(|| Error::permanent("its builder has no public address"))?;
        api.act::<wire::Server>(server.id, "enable_rescue", json!({"ssh_keys": [key]}))
            .await?;
        api.command::<wire::Server>(server.id, "poweron").await?;
        run_to_completion(cx, server.id, address, &command).await?;

        let labels = Labels::default()
            .with(labels::IMAGE, cx.name())
            .with(labels::BUILT_BY, &owner.id);
        let body = json!({"type": "snapshot", "description": cx.name(), "labels": labels});
        let path = format!("servers/{}/actions/create_image", server.id);
        Ok(api.post::<wire::Id>(&path, &body, "image").await?.id)
    }

    /// The image passes through no pipe, so that any failure is the command's. `mkdir` stops a
    /// repeat, after a lost connection, from erasing the disk while the first run powers it off.
    fn command(&self, checksum: Option<&Checksum>) -> Result<String> {
        let url = shlex::try_quote(split_pin(&self.url).0)
            .map_err(|_| Error::permanent("its URL holds a NUL"))?;
        let verify = checksum.map(|it| {
            let (digits, algorithm) = (it.hex(), it.algorithm());
            format!(" && echo '{digits}  {DOWNLOAD}' | {algorithm}sum -c")
        });
        let verify = verify.unwrap_or_default();
        Ok(format!(
            "curl -fsSL --proto =https --proto-redir =https --retry 5 -o {DOWNLOAD} {url}{verify} \
             && mkdir {WRITING} && blkdiscard -f {DISK} && xz -dc < {DOWNLOAD} > {DISK} && sync && poweroff"
        ))
    }
}

/// Nobody can know the rescue system's host key, so an impostor could answer in its place. But it
/// could not log in to the real one, since our key signs for one session only, and so could not
/// power that off. The API's word that it is off proves that our command ran there to its end.
async fn run_to_completion(cx: &Cx<'_>, server: u64, address: IpAddr, command: &str) -> Result<()> {
    let until = |status: wire::Status, what: &'static str, deadline| {
        let probe = move || async move {
            let builder: wire::Server = cx.provider().api.get(server).await?;
            Ok((builder.status == status).then_some(()))
        };
        cx.pace().wait_for(what, POLL_INTERVAL, deadline, probe)
    };
    until(
        wire::Status::Running,
        "the builder to start",
        POWER_DEADLINE,
    )
    .await?;
    tokio::select! {
        // The connection may go down with the machine, before the command is heard to end.
        off = until(wire::Status::Off, "the builder to write the image", DEADLINE) => return off,
        ran = cx.guests().run_in_rescue(address, command) => ran?,
    }
    let what = "the builder to power itself off, as proof that it was the one that answered";
    until(wire::Status::Off, what, POWER_DEADLINE).await
}

fn builder_name(cx: &Cx<'_>) -> String {
    let subject = format!("{}/{}", cx.owner().id, cx.name());
    format!("keelwright-image-{}", digest(&subject, 12))
}

/// What an interrupted build wrote to its disk cannot be trusted, so a builder is never reused.
async fn remove_builder(cx: &Cx<'_>) -> Result<()> {
    let builder: Option<wire::Server> = cx.provider().named(&builder_name(cx)).await?;
    if let Some(builder) = builder.filter(|server| server.labels.is_of(&cx.owner())) {
        optional(cx.provider().api.delete::<wire::Server>(builder.id).await)?;
    }
    Ok(())
}

/// The engine's own repeat would find the snapshot finished, and leave the builder.
async fn retry_removing_builder(cx: &Cx<'_>) -> Result<()> {
    for failures in 1..MOST_REMOVALS {
        match remove_builder(cx).await {
            Err(error) if error.class() == ErrorClass::Uncertain => {
                cx.pace().back_off(failures, error.retry_after()).await;
            }
            result => return result,
        }
    }
    remove_builder(cx).await
}

/// The temporary server of an interrupted build. No graph wants one, so the cleanup removes it.
#[derive(Clone, Serialize)]
pub(super) struct Builder {}

#[async_trait]
impl Resource for Builder {
    type Provider = Hetzner;
    type Output = u64;
    const KIND: &'static str = kind::IMAGE;

    async fn create(&self, _cx: &Cx<'_>) -> Result<u64> {
        Err(Error::permanent("a builder is made only by its snapshot"))
    }

    async fn update(&self, found: &Found<Self>, _cx: &Cx<'_>) -> Result<u64> {
        Ok(found.output)
    }

    async fn delete(found: &Found<Self>, cx: &Cx<'_>) -> Result<()> {
        cx.provider().api.delete::<wire::Server>(found.output).await
    }
}
