//! System images and snapshots.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::actions::{Effect, Subject};
use super::catalogue::{SYSTEM_IMAGES, architecture};
use super::error::{ApiError, Result, body, require};
use super::labels::Labels;
use super::servers::Server;
use super::table::{Entry, Id, Kind, stored_in};
use super::{Call, Project};
use crate::clock::Time;
use crate::machines;
use crate::wire::Response;

/// One of Hetzner's images with a program installed. Here it is a plain Ubuntu.
const APP: &str = "wireguard";

/// A snapshot has no name, so its entry is named by its description.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Image {
    pub(super) contents: machines::Image,
    pub(super) ready: bool,
    arm: bool,
    disk_size: u32,
    created_from: Option<(Id, String)>,
}

impl Kind for Image {
    const KEY: &'static str = "image";
    const LISTED_AS: &'static str = "image";
    stored_in!(images);

    fn fields(image: &Entry<Self>, _: &Project) -> Value {
        let system = image.fixture.then_some(&image.name);
        let (flavor, version) = system.and_then(|name| name.split_once('-')).unzip();
        let kind = system.map_or(
            "snapshot",
            |name| if name == APP { "app" } else { "system" },
        );
        json!({
            "name": system, "description": image.name, "type": kind,
            "status": if image.ready { "available" } else { "creating" },
            "image_size": (image.ready && !image.fixture).then_some(0.4), "disk_size": image.disk_size,
            "created_from": image.created_from.as_ref().map(|(id, name)| json!({"id": id, "name": name})),
            "bound_to": null, "os_flavor": flavor.unwrap_or("unknown"), "os_version": version,
            "rapid_deploy": image.fixture, "protection": {"delete": image.protected},
            "deprecation": null, "deleted": null, "architecture": architecture(image.arm),
        })
    }
}

impl Project {
    pub(super) fn add_system_images(&mut self) -> Result<()> {
        let systems = SYSTEM_IMAGES
            .into_iter()
            .flat_map(|name| [(name, false), (name, true)]);
        for (name, arm) in systems.chain([(APP, false)]) {
            let contents = machines::Image::Stock(name.to_owned());
            let image = Image {
                contents,
                ready: true,
                arm,
                disk_size: 5,
                created_from: None,
            };
            let id = self.insert(name.to_owned(), Labels::new(), Time::default(), image)?;
            let entry = self.images.get_mut(id)?;
            (entry.fixture, entry.protected) = (true, true);
        }
        Ok(())
    }

    /// The image with this id or name, if a server of that architecture and disk can boot it.
    pub(super) fn bootable_image(
        &self,
        reference: &Value,
        arm: bool,
        disk: u32,
    ) -> Result<&Entry<Image>> {
        let is_meant = |image: &&Entry<Image>| {
            *reference == image.id
                || reference.as_str().map(str::parse) == Some(Ok(image.id))
                || (image.fixture && image.arm == arm && *reference == image.name)
        };
        let image = self
            .images
            .iter()
            .find(is_meant)
            .ok_or_else(|| ApiError::invalid("image", "image not found"))?;
        require(image.ready, "image", "is not available yet")?;
        require(
            image.arm == arm,
            "image",
            "has another architecture than the server type",
        )?;
        require(
            image.disk_size <= disk,
            "image",
            "image disk is bigger than server type disk",
        )?;
        Ok(image)
    }

    pub(super) fn create_image(
        &mut self,
        call: &mut Call<'_, '_>,
        server_id: Id,
    ) -> Result<Response> {
        #[derive(Deserialize)]
        struct Snapshot {
            description: Option<String>,
            #[serde(rename = "type")]
            kind: Option<String>,
            #[serde(default)]
            labels: Labels,
        }
        let Snapshot {
            description,
            kind,
            labels,
        } = body(call.request)?;
        require(
            kind.is_none_or(|kind| kind == "snapshot"),
            "type",
            "backups are not enabled",
        )?;
        let server = self.servers.get(server_id)?;
        let source = Subject::of::<Server>(server_id);
        self.check_idle(std::slice::from_ref(&source))?;
        let image = Image {
            contents: server
                .written
                .clone()
                .unwrap_or_else(|| server.contents.clone()),
            ready: false,
            arm: server.is_arm(),
            disk_size: server.disk,
            created_from: Some((server_id, server.name.clone())),
        };
        let name = description.unwrap_or_else(|| format!("snapshot of {}", server.name));
        let id = self.insert(name, labels, call.context.now, image)?;
        let action = self.act_to_create(
            call,
            "create_image",
            vec![Subject::of::<Image>(id), source],
            Effect::Ready(id),
        );
        Ok(Response::json(
            201,
            &json!({"image": self.view::<Image>(id)?, "action": action}),
        ))
    }
}
