//! From a method and a path to the code that answers.

use serde_json::{Value, json};

use super::actions::{Effect, Subject, accepted};
use super::catalogue::{self, BalancerType, Location};
use super::error::{ApiError, Result};
use super::firewalls::Firewall;
use super::images::Image;
use super::load_balancers::LoadBalancer;
use super::networks::Network;
use super::placement_groups::PlacementGroup;
use super::primary_ips::PrimaryIp;
use super::servers::Server;
use super::ssh_keys::SshKey;
use super::table::{Id, Kind, page};
use super::volumes::Volume;
use super::{Call, Project};
use crate::wire::{Request, Response};

fn id(text: &str) -> Result<Id> {
    text.parse().map_err(|_| ApiError::not_found("resource"))
}

impl Project {
    pub(super) fn route(&mut self, call: &mut Call<'_, '_>) -> Result<Response> {
        let request = call.request;
        let segments = request.segments();
        let segments: Vec<_> = segments.iter().map(String::as_str).collect();
        let ["v1", collection, rest @ ..] = &segments[..] else {
            return Err(ApiError::not_found("endpoint"));
        };
        match (request.method.as_str(), *collection, rest) {
            ("GET", "actions", []) => self.actions_by_id(request),
            ("GET", "actions", [action])
            | ("GET", _, ["actions", action] | [_, "actions", action]) => {
                self.show_action(id(action)?)
            }
            ("GET", "pricing", []) => Ok(Response::json(
                200,
                &json!({"pricing": catalogue::pricing()}),
            )),
            ("GET", "locations", _) => offer(
                "location",
                catalogue::LOCATIONS.iter().map(Location::view),
                rest,
                request,
            ),
            ("GET", "server_types", _) => offer(
                "server_type",
                catalogue::SERVER_TYPES
                    .iter()
                    .map(|kind| kind.offer(call.context.faults)),
                rest,
                request,
            ),
            ("GET", "load_balancer_types", _) => offer(
                "load_balancer_type",
                catalogue::BALANCER_TYPES.iter().map(BalancerType::view),
                rest,
                request,
            ),
            (_, "datacenters", _) => Err(ApiError::usual(410, Some("deprecated_api_endpoint"))),
            ("GET", "networks", [network, "members"]) => self.list_members(id(network)?, request),

            ("POST", "firewalls", []) => self.create_firewall(call),
            ("POST", "load_balancers", []) => self.create_load_balancer(call),
            ("POST", "networks", []) => self.create_network(call),
            ("POST", "placement_groups", []) => self.create_placement_group(call),
            ("POST", "primary_ips", []) => self.create_primary_ip(call),
            ("PUT", "primary_ips", [address]) => self.update_primary_ip(call, id(address)?),
            ("POST", "servers", []) => self.create_server(call),
            ("POST", "ssh_keys", []) => self.create_ssh_key(call),
            ("POST", "volumes", []) => self.create_volume(call),

            ("POST", _, [resource, "actions", name]) if *name != "change_protection" => {
                match *collection {
                    "firewalls" => self.firewall_action(call, id(resource)?, name),
                    "load_balancers" => self.load_balancer_action(call, id(resource)?, name),
                    "networks" => self.network_action(call, id(resource)?, name),
                    "servers" => self.server_action(call, id(resource)?, name),
                    "volumes" => self.volume_action(call, id(resource)?, name),
                    _ => Err(ApiError::not_found("action")),
                }
            }

            ("DELETE", "load_balancers", [balancer]) => {
                self.delete_load_balancer(call, id(balancer)?)
            }
            ("DELETE", "servers", [server]) => self.delete_server(call, id(server)?),

            (_, "firewalls", _) => {
                self.route_common::<Firewall>(call, rest, Self::check_firewall_unused)
            }
            (_, "images", _) => self.route_common::<Image>(call, rest, |_, _| Ok(())),
            (_, "load_balancers", _) => {
                self.route_common::<LoadBalancer>(call, rest, |_, _| Ok(()))
            }
            (_, "networks", _) => self.route_common::<Network>(call, rest, |_, _| Ok(())),
            (_, "placement_groups", _) => {
                self.route_common::<PlacementGroup>(call, rest, Self::check_group_empty)
            }
            (_, "primary_ips", _) => {
                self.route_common::<PrimaryIp>(call, rest, Self::check_unassigned)
            }
            (_, "servers", _) => self.route_common::<Server>(call, rest, |_, _| Ok(())),
            (_, "ssh_keys", _) => self.route_common::<SshKey>(call, rest, |_, _| Ok(())),
            (_, "volumes", _) => {
                self.route_common::<Volume>(call, rest, Self::check_volume_detached)
            }
            _ => Err(ApiError::not_found("endpoint")),
        }
    }

    fn route_common<T: Kind>(
        &mut self,
        call: &mut Call<'_, '_>,
        rest: &[&str],
        check_unused: fn(&Self, Id) -> Result<()>,
    ) -> Result<Response> {
        let request = call.request;
        match (request.method.as_str(), rest) {
            ("GET", []) => self.list::<T>(call),
            ("GET", ["actions"]) => self.actions_of::<T>(None, request),
            ("GET", [resource]) => self.show::<T>(200, id(resource)?),
            ("GET", [resource, "actions"]) => self.actions_of::<T>(Some(id(resource)?), request),
            ("PUT", [resource]) => self.update::<T>(id(resource)?, request),
            ("POST", [resource, "actions", command]) => {
                let id = id(resource)?;
                let change = |project: &mut Self| {
                    project
                        .change_protection::<T>(id, request)
                        .map(|()| Effect::None)
                };
                self.act(call, command, vec![Subject::of::<T>(id)], change)
                    .map(accepted)
            }
            ("DELETE", [resource]) => {
                let id = id(resource)?;
                T::table(self).get(id)?.check_unprotected()?;
                self.check_idle(&[Subject::of::<T>(id)])?;
                check_unused(self, id)?;
                self.erase(id);
                Ok(Response::empty(204))
            }
            _ => Err(ApiError::not_found("endpoint")),
        }
    }
}

/// One of the catalogue's lists, or an item of it.
fn offer(
    key: &str,
    mut views: impl Iterator<Item = Value>,
    rest: &[&str],
    request: &Request,
) -> Result<Response> {
    let [wanted] = rest else {
        return page(&format!("{key}s"), views, request);
    };
    let wanted = id(wanted)?;
    let view = views
        .find(|view| view["id"] == wanted)
        .ok_or_else(|| ApiError::not_found(key))?;
    Ok(Response::json(200, &json!({key: view})))
}
