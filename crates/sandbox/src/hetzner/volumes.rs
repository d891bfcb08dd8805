//! Volumes.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::actions::{Effect, Subject, accepted};
use super::catalogue::Location;
use super::error::{ApiError, Result, body, ensure, require, within_limit};
use super::labels::is_word;
use super::servers::{Server, ServerRef};
use super::table::{Entry, Id, Kind, Tag, stored_in};
use super::{Call, Project};
use crate::machines::Disk;
use crate::wire::Response;

const SIZES: std::ops::RangeInclusive<u32> = 10..=10240;
const MOST_PER_SERVER: usize = 16;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Volume {
    pub(super) server: Option<Id>,
    pub(super) ready: bool,
    pub(super) location: String,
    size: u32,
    format: Option<String>,
}

#[derive(Deserialize)]
struct Change {
    size: Option<u32>,
    location: Option<String>,
    format: Option<String>,
    server: Option<Id>,
    assignee: Option<ServerRef>,
}

impl Change {
    fn server(&self) -> Option<Id> {
        self.assignee.map(|assignee| assignee.id).or(self.server)
    }

    fn size(&self) -> Result<u32> {
        self.size
            .filter(|size| SIZES.contains(size))
            .ok_or_else(|| ApiError::invalid("size", "must be from 10 to 10240"))
    }
}

impl Entry<Volume> {
    fn device(&self) -> String {
        format!("/dev/disk/by-id/scsi-0HC_Volume_{}", self.id)
    }

    pub(super) fn disk(&self) -> Disk {
        Disk {
            id: format!("hetzner-{}", self.id),
            paths: vec![self.device()],
            size: u64::from(self.size) << 30,
            format: self.format.clone(),
        }
    }
}

impl Kind for Volume {
    const KEY: &'static str = "volume";
    const LISTED_AS: &'static str = "volume";
    stored_in!(volumes);

    fn tags(&self) -> Vec<Tag> {
        Vec::from_iter(self.server.map(Tag::With))
    }

    fn fields(volume: &Entry<Self>, _: &Project) -> Value {
        json!({
            "server": volume.server, "assignee": volume.server.map(|id| json!({"id": id, "type": "server"})),
            "location": Location::named(&volume.location).map(Location::view).ok(), "size": volume.size,
            "linux_device": volume.device(), "protection": {"delete": volume.protected},
            "status": if volume.ready { "available" } else { "creating" }, "format": volume.format,
        })
    }

    fn is_valid_name(name: &str) -> bool {
        is_word(name, 64, "._-")
    }
}

impl Project {
    fn check_room_for_volume(&self, server: Id) -> Result<()> {
        within_limit(
            self.volumes
                .ids_where(|volume| volume.server == Some(server))
                .len()
                + 1,
            MOST_PER_SERVER,
            "volumes_per_server",
        )
    }

    pub(super) fn check_attachable(&self, id: Id, location: &str) -> Result<()> {
        let volume = self.volumes.get(id)?;
        ensure(volume.server.is_none(), "volume_already_attached")?;
        require(
            volume.location == location,
            "server",
            "must be in the volume's location",
        )
    }

    pub(super) fn create_volume(&mut self, call: &mut Call<'_, '_>) -> Result<Response> {
        let wanted: Change = body(call.request)?;
        let server = wanted.server();
        require(
            wanted
                .format
                .iter()
                .all(|format| format == "ext4" || format == "xfs"),
            "format",
            "must be ext4 or xfs",
        )?;
        let location = match (server, &wanted.location) {
            (None, Some(location)) => Location::named(location)?.name.to_owned(),
            (Some(server), None) => {
                self.check_idle(&[Subject::of::<Server>(server)])?;
                self.check_room_for_volume(server)?;
                self.servers.get(server)?.location.clone()
            }
            _ => {
                return Err(ApiError::invalid(
                    "location",
                    "give either a location or a server",
                ));
            }
        };
        let id = self.create(
            call,
            Volume {
                server,
                ready: false,
                location,
                size: wanted.size()?,
                format: wanted.format,
            },
        )?;
        let action = self.act_to_create(
            call,
            "create_volume",
            vec![Subject::of::<Volume>(id)],
            Effect::Ready(id),
        );
        let attach =
            server.map(|server| self.follow_up(call, "attach_volume", subjects(id, Some(server))));
        let reply = json!({"volume": self.view::<Volume>(id)?, "action": action, "next_actions": attach.as_slice()});
        Ok(Response::json(201, &reply))
    }

    pub(super) fn volume_action(
        &mut self,
        call: &mut Call<'_, '_>,
        id: Id,
        name: &str,
    ) -> Result<Response> {
        let wanted: Change = body(call.request)?;
        let mut volume = self.volumes.get(id)?.item.clone();
        let subjects = subjects(id, wanted.server().or(volume.server));
        self.check_idle(&subjects)?;
        match name {
            "attach" => {
                let server = wanted
                    .server()
                    .ok_or_else(|| ApiError::invalid("server", "is required"))?;
                self.check_attachable(id, &self.servers.get(server)?.location)?;
                self.check_room_for_volume(server)?;
                volume.server = Some(server);
            }
            "detach" => volume.server = None,
            "resize" => {
                require(
                    wanted.size()? > volume.size,
                    "size",
                    "must be greater than the current size",
                )?;
                volume.size = wanted.size()?;
            }
            _ => return Err(ApiError::not_found("action")),
        }
        let action = self.act(call, &format!("{name}_volume"), subjects, |project| {
            project.volumes.get_mut(id)?.item = volume;
            Ok(Effect::None)
        });
        action.map(accepted)
    }

    pub(super) fn check_volume_detached(&self, id: Id) -> Result<()> {
        match self.volumes.get(id)?.server {
            Some(_) => Err(ApiError::refused(
                "service_error",
                "the volume is attached to a server",
            )),
            None => Ok(()),
        }
    }
}

fn subjects(volume: Id, server: Option<Id>) -> Vec<Subject> {
    [Subject::of::<Volume>(volume)]
        .into_iter()
        .chain(server.map(Subject::of::<Server>))
        .collect()
}
