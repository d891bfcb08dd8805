//! What can be done to a server that exists.

use serde::Deserialize;
use serde_json::{Value, json};

use super::actions::{Effect, Subject};
use super::catalogue::ServerType;
use super::error::{ApiError, Result, body, ensure, require, within_limit};
use super::networks::{AttachRequest, Network};
use super::servers::{MOST_NETWORKS, ROOT_PASSWORD, Server, Status};
use super::table::Id;
use super::{Call, Project};
use crate::wire::{Request, Response};

#[derive(Deserialize)]
struct TypeChange {
    server_type: String,
    upgrade_disk: bool,
}

#[derive(Deserialize)]
struct Rebuild {
    image: String,
    user_data: Option<String>,
}

impl Project {
    pub(super) fn server_action(
        &mut self,
        call: &mut Call<'_, '_>,
        id: Id,
        name: &str,
    ) -> Result<Response> {
        let request = call.request;
        let mut subjects = vec![Subject::of::<Server>(id)];
        let command = match name {
            "create_image" => return self.create_image(call, id),
            "poweron" => "start_server",
            "poweroff" => "stop_server",
            "shutdown" => "shutdown_server",
            "reboot" => "reboot_server",
            "reset" => "reset_server",
            "rebuild" => {
                self.servers.get(id)?.check_unprotected()?;
                "rebuild_server"
            }
            "change_type" => {
                let kind = ServerType::named(&body::<TypeChange>(request)?.server_type)?;
                kind.check_room(call.context.faults)?;
                "change_server_type"
            }
            "attach_to_network" | "detach_from_network" => {
                subjects.push(Subject::of::<Network>(
                    body::<AttachRequest>(request)?.network,
                ));
                name
            }
            _ => name,
        };
        let action = self.act(call, command, subjects, |project| {
            let mut server = project.servers.get(id)?.item.clone();
            let status = project.change_server(&mut server, name, request)?;
            project.servers.get_mut(id)?.item = server;
            Ok(status.map_or(Effect::None, |status| Effect::Power(id, status)))
        })?;
        let reply = match name {
            "enable_rescue" => json!({"action": action, "root_password": ROOT_PASSWORD}),
            "rebuild" => json!({"action": action, "root_password": null}),
            _ => json!({"action": action}),
        };
        Ok(Response::json(201, &reply))
    }

    /// Makes the change, and gives the status that the server will end in if its power changes.
    fn change_server(
        &self,
        server: &mut Server,
        name: &str,
        request: &Request,
    ) -> Result<Option<Status>> {
        #[derive(Deserialize)]
        struct Rescue {
            #[serde(default)]
            ssh_keys: Vec<Value>,
        }
        #[derive(Deserialize)]
        struct Placement {
            placement_group: Id,
        }
        match name {
            "poweron" if server.powered => {}
            "poweroff" | "shutdown" if !server.powered => {}
            "poweron" | "reboot" | "reset" => return start(server),
            "poweroff" | "shutdown" => {
                server.status = Status::Stopping;
                return Ok(Some(Status::Off));
            }
            "change_type" => return change_type(server, request).and_then(|()| start(server)),
            "rebuild" => {
                return self
                    .rebuild(server, body(request)?)
                    .and_then(|()| start(server));
            }
            "attach_to_network" => self.attach_server(server, body(request)?)?,
            "detach_from_network" => {
                let network = body::<AttachRequest>(request)?.network;
                ensure(
                    server.address_in(network).is_some(),
                    "server_not_attached_to_network",
                )?;
                server
                    .attachments
                    .retain(|attachment| attachment.network != network);
            }
            "enable_rescue" => {
                require(
                    server.is_public(),
                    "server",
                    "the rescue system needs a public interface",
                )?;
                server.rescue_next = Some(self.public_keys(&body::<Rescue>(request)?.ssh_keys)?);
            }
            "disable_rescue" => server.rescue_next = None,
            "add_to_placement_group" => {
                let group = body::<Placement>(request)?.placement_group;
                ensure(!server.powered, "server_not_stopped")?;
                ensure(
                    server.placement_group.is_none(),
                    "already_in_placement_group",
                )?;
                self.check_room_in_group(group)?;
                server.placement_group = Some(group);
            }
            "remove_from_placement_group" => server.placement_group = None,
            _ => return Err(ApiError::not_found("action")),
        }
        Ok(None)
    }

    /// All but the disk's contents stays, and the user data too unless there is new.
    fn rebuild(&self, server: &mut Server, order: Rebuild) -> Result<()> {
        let image = self.bootable_image(&order.image.into(), server.is_arm(), server.disk)?;
        if let Some(user_data) = order.user_data {
            require(
                user_data.len() <= super::servers::LARGEST_USER_DATA,
                "user_data",
                "is longer than 32 KiB",
            )?;
            server.user_data = user_data;
        }
        (server.image, server.contents, server.written) = (image.id, image.contents.clone(), None);
        server.powered = false;
        server.rebuilds += 1;
        Ok(())
    }

    fn attach_server(&self, server: &mut Server, wanted: AttachRequest) -> Result<()> {
        ensure(
            server.address_in(wanted.network).is_none(),
            "server_already_attached",
        )?;
        ensure(
            !server
                .attachments
                .iter()
                .any(|other| self.networks_overlap(other.network, wanted.network)),
            "networks_overlap",
        )?;
        within_limit(
            server.attachments.len() + 1,
            MOST_NETWORKS,
            "networks_per_server",
        )?;
        server
            .attachments
            .push(self.place(wanted, &server.location)?);
        Ok(())
    }
}

fn start(server: &mut Server) -> Result<Option<Status>> {
    server.check_startable()?;
    server.status = Status::Starting;
    Ok(Some(Status::Running))
}

fn change_type(server: &mut Server, request: &Request) -> Result<()> {
    let change: TypeChange = body(request)?;
    let kind = ServerType::named(&change.server_type)?;
    ensure(!server.powered, "server_not_stopped")?;
    let fits = kind.is_arm() == server.is_arm()
        && kind.disk >= server.disk
        && kind.orderable_in.contains(&server.location.as_str());
    ensure(fits, "invalid_server_type")?;
    server.server_type = kind.name.to_owned();
    if change.upgrade_disk {
        server.disk = kind.disk;
    }
    Ok(())
}
