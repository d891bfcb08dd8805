//! Load balancers, with their services and targets.

use std::net::{Ipv4Addr, Ipv6Addr};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::actions::{Effect, Subject, accepted};
use super::catalogue::{BalancerType, INCLUDED_TRAFFIC, Location};
use super::error::{ApiError, Result, body, ensure, require};
use super::networks::{AttachRequest, Attachment, Network};
use super::servers::{Server, Servers};
use super::services::Services;
use super::table::{Entry, Id, Kind, stored_in};
use super::{Call, Project};
use crate::wire::{Request, Response};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct LoadBalancer {
    kind: String,
    location: String,
    algorithm: Algorithm,
    pub(super) public: bool,
    pub(super) addresses: (Ipv4Addr, Ipv6Addr),
    pub(super) attachment: Option<Attachment>,
    pub(super) services: Services,
    pub(super) targets: Vec<Target>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Algorithm {
    #[default]
    RoundRobin,
    LeastConnections,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Target {
    #[serde(flatten)]
    pub(super) servers: Servers,
    #[serde(default)]
    use_private_ip: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Order {
    load_balancer_type: String,
    location: Option<String>,
    network_zone: Option<String>,
    algorithm: Algorithm,
    public_interface: Option<bool>,
    network: Option<Id>,
    services: Vec<Value>,
    targets: Vec<Target>,
}

impl LoadBalancer {
    /// The address at which `target` has it reach `server`.
    fn address_of(&self, target: &Target, server: &Entry<Server>) -> Option<Ipv4Addr> {
        let address = if target.use_private_ip {
            server.address_in(self.attachment?.network)
        } else {
            server.ipv4
        };
        address.filter(|_| target.servers.include(server))
    }

    /// At least the servers that it [`reaches`](Self::reaches), in the order of their ids.
    pub(super) fn candidates<'a>(&self, project: &'a Project) -> Vec<&'a Entry<Server>> {
        let ids = self
            .targets
            .iter()
            .flat_map(|target| target.servers.candidates(project));
        let ids = std::collections::BTreeSet::from_iter(ids);
        Vec::from_iter(ids.into_iter().flat_map(|id| project.servers.get(id)))
    }

    pub(super) fn reaches(&self, server: &Entry<Server>) -> bool {
        self.targets
            .iter()
            .any(|target| self.address_of(target, server).is_some())
    }

    fn add_target(&mut self, target: Target, project: &Project) -> Result<()> {
        target.servers.check()?;
        ensure(
            self.targets
                .iter()
                .all(|other| other.servers != target.servers),
            "target_already_defined",
        )?;
        match target.use_private_ip {
            true => ensure(
                self.attachment.is_some(),
                "load_balancer_not_attached_to_network",
            ),
            false => ensure(self.public, "load_balancer_public_interface_disabled"),
        }?;
        if let Servers::Server { server } = target.servers {
            let server = project.servers.get(server.id)?;
            let is_in_zone =
                Location::named(&server.location)?.zone == Location::named(&self.location)?.zone;
            require(is_in_zone, "server", "is in another network zone")?;
            let code = if target.use_private_ip {
                "server_not_attached_to_network"
            } else {
                "resolve_cloud_public_targets_error"
            };
            ensure(self.address_of(&target, server).is_some(), code)?;
        }
        self.targets.push(target);
        Ok(())
    }

    fn check_size(&self, project: &Project) -> Result<()> {
        let kind = BalancerType::named(&self.kind)?;
        ensure(
            self.services.ports().count() <= kind.max_services,
            "max_services_reached",
        )?;
        ensure(
            project
                .servers
                .iter()
                .filter(|server| self.reaches(server))
                .count()
                <= kind.max_targets,
            "max_targets_reached",
        )
    }

    fn change(&mut self, command: &str, request: &Request, project: &Project) -> Result<()> {
        match command {
            "add_service" => self.services.add(body(request)?)?,
            "update_service" => self.services.update(body(request)?)?,
            "delete_service" => self.services.delete(&body(request)?).map(drop)?,
            "add_target" => self.add_target(body(request)?, project)?,
            "remove_target" => {
                let servers: Servers = body(request)?;
                let index = self
                    .targets
                    .iter()
                    .position(|target| target.servers == servers);
                self.targets
                    .remove(index.ok_or_else(|| ApiError::not_found("target"))?);
            }
            "attach_to_network" => {
                ensure(self.attachment.is_none(), "load_balancer_already_attached")?;
                self.attachment = Some(project.place(body(request)?, &self.location)?);
            }
            "detach_from_network" => {
                let network = body::<AttachRequest>(request)?.network;
                ensure(
                    self.attachment.is_some_and(|at| at.network == network),
                    "load_balancer_not_attached_to_network",
                )?;
                self.detach();
            }
            "change_algorithm" => self.algorithm = body(request)?,
            "change_type" => {
                self.kind = BalancerType::named(&body::<Order>(request)?.load_balancer_type)?
                    .name
                    .to_owned()
            }
            "enable_public_interface" => self.public = true,
            "disable_public_interface" => {
                ensure(
                    self.attachment.is_some(),
                    "load_balancer_not_attached_to_network",
                )?;
                ensure(
                    self.targets.iter().all(|target| target.use_private_ip),
                    "targets_without_use_private_ip",
                )?;
                self.public = false;
            }
            _ => return Err(ApiError::not_found("action")),
        }
        match command {
            "add_service" | "add_target" | "change_type" => self.check_size(project),
            _ => Ok(()),
        }
    }

    pub(super) fn detach(&mut self) {
        self.attachment = None;
        self.targets.retain(|target| !target.use_private_ip);
    }

    fn target_view(&self, target: &Target, project: &Project) -> Value {
        let mut servers = project.servers.iter().filter(|server| target.servers.include(server)).map(|server| {
            let ip = self.address_of(target, server);
            let status = if server.powered && ip.is_some() { "healthy" } else { "unhealthy" };
            let health: Value = self.services.ports().map(|(port, _)| json!({"listen_port": port, "status": status})).collect();
            json!({
                "type": "server", "server": {"id": server.id, "ip": ip.map(|ip| ip.to_string()).unwrap_or_default()},
                "health_status": health, "use_private_ip": target.use_private_ip,
            })
        });
        match &target.servers {
            Servers::Server { .. } => servers.next().unwrap_or_default(),
            Servers::LabelSelector { label_selector } => json!({
                "type": "label_selector", "label_selector": label_selector,
                "targets": servers.collect::<Value>(), "use_private_ip": target.use_private_ip,
            }),
        }
    }
}

impl Kind for LoadBalancer {
    const KEY: &'static str = "load_balancer";
    const LISTED_AS: &'static str = "loadBalancer";
    stored_in!(load_balancers);

    fn fields(balancer: &Entry<Self>, project: &Project) -> Value {
        let (ipv4, ipv6) = balancer.addresses;
        json!({
            "public_net": {"enabled": balancer.public, "ipv4": {"ip": ipv4, "dns_ptr": null}, "ipv6": {"ip": ipv6, "dns_ptr": null}},
            "private_net": balancer.attachment.as_slice(),
            "location": Location::named(&balancer.location).map(Location::view).ok(),
            "load_balancer_type": BalancerType::named(&balancer.kind).map(BalancerType::view).ok(),
            "protection": {"delete": balancer.protected}, "services": balancer.services, "algorithm": balancer.algorithm,
            "targets": balancer.targets.iter().map(|target| balancer.target_view(target, project)).collect::<Value>(),
            "outgoing_traffic": 0, "ingoing_traffic": 0, "included_traffic": INCLUDED_TRAFFIC,
        })
    }
}

impl Project {
    pub(super) fn create_load_balancer(&mut self, call: &mut Call<'_, '_>) -> Result<Response> {
        let order: Order = body(call.request)?;
        let location = match (&order.location, &order.network_zone) {
            (Some(location), None) => Location::named(location)?,
            (None, Some(zone)) => Location::first_in(zone)?,
            _ => {
                return Err(ApiError::invalid(
                    "location",
                    "give either a location or a network zone",
                ));
            }
        };
        let mut balancer = LoadBalancer {
            kind: BalancerType::named(&order.load_balancer_type)?
                .name
                .to_owned(),
            location: location.name.to_owned(),
            algorithm: order.algorithm,
            public: order.public_interface.unwrap_or(true),
            addresses: self.public_addresses(),
            attachment: order
                .network
                .map(|id| self.place(AttachRequest::anywhere_in(id), location.name))
                .transpose()?,
            services: Services::default(),
            targets: Vec::new(),
        };
        order
            .services
            .into_iter()
            .try_for_each(|service| balancer.services.add(service))?;
        order
            .targets
            .into_iter()
            .try_for_each(|target| balancer.add_target(target, self))?;
        balancer.check_size(self)?;
        let id = self.create(call, balancer)?;
        let action = self.act_to_create(
            call,
            "create_load_balancer",
            vec![Subject::of::<LoadBalancer>(id)],
            Effect::None,
        );
        Ok(Response::json(
            201,
            &json!({"load_balancer": self.view::<LoadBalancer>(id)?, "action": action}),
        ))
    }

    pub(super) fn load_balancer_action(
        &mut self,
        call: &mut Call<'_, '_>,
        id: Id,
        command: &str,
    ) -> Result<Response> {
        let request = call.request;
        let mut subjects = vec![Subject::of::<LoadBalancer>(id)];
        if command.ends_with("_network") {
            subjects.push(Subject::of::<Network>(
                body::<AttachRequest>(request)?.network,
            ));
        }
        let action = self.act(call, command, subjects, |project| {
            let mut balancer = project.load_balancers.get(id)?.item.clone();
            balancer.change(command, request, project)?;
            project.load_balancers.get_mut(id)?.item = balancer;
            Ok(Effect::None)
        });
        action.map(accepted)
    }

    pub(super) fn delete_load_balancer(
        &mut self,
        call: &mut Call<'_, '_>,
        id: Id,
    ) -> Result<Response> {
        self.load_balancers.get(id)?.check_unprotected()?;
        self.act(
            call,
            "delete_load_balancer",
            vec![Subject::of::<LoadBalancer>(id)],
            |_| Ok(Effect::Delete(id)),
        )
        .map(accepted)
    }
}
