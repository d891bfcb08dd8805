//! The private network, its subnets, and what is attached to them.

use std::collections::BTreeSet;
use std::net::IpAddr;

use async_trait::async_trait;
use ipnet::{IpAdd, IpNet};
use keelwright_netplan::Observed;
use serde::Serialize;
use serde_json::{Value, json};

use super::api::Object;
use super::failure::done_if;
use super::labels::{self, Labels};
use super::{Cx, Hetzner, wire};
use crate::{Effect, Error, Found, Ref, Resource, Result};

/// The kind under which the inventory notes the server of others that the default route leads to.
pub(super) const DEFAULT_ROUTE: &str = "defaultRoute";
const EVERYWHERE: &str = "0.0.0.0/0";
/// A network takes one change at a time.
async fn permit(cx: &Cx<'_>, network: u64) -> crate::Permit {
    cx.permit(&format!("network {network}")).await
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Network {
    pub(super) cidr: IpNet,
    /// The bastion that nodes without a public address get out through.
    pub(super) default_route: Option<IpAddr>,
    /// Made in the same call as the network, which saves a call and a wait for each.
    #[serde(skip)]
    pub(super) first_subnets: Vec<Subnet>,
    #[serde(skip)]
    pub(super) first_routes: Vec<Route>,
}

#[derive(Clone)]
pub(super) struct NetworkOutput {
    pub(super) id: u64,
    subnets: BTreeSet<IpNet>,
    routes: BTreeSet<IpNet>,
}

impl Network {
    pub(super) fn read(network: &wire::Network) -> Found<Self> {
        let default = network
            .routes
            .iter()
            .find(|route| route.destination.prefix_len() == 0);
        let subnets = network
            .subnets
            .iter()
            .map(|subnet| subnet.ip_range)
            .collect();
        Found {
            spec: Self {
                cidr: network.ip_range,
                default_route: default.map(|route| route.gateway),
                first_subnets: Vec::new(),
                first_routes: Vec::new(),
            },
            output: NetworkOutput {
                id: network.id,
                subnets,
                routes: network.routes.iter().map(|it| it.destination).collect(),
            },
        }
    }
}

fn route(gateway: IpAddr) -> Value {
    json!({"destination": EVERYWHERE, "gateway": gateway})
}

#[async_trait]
impl Resource for Network {
    type Provider = Hetzner;
    type Output = NetworkOutput;
    const KIND: &'static str = "network";

    fn effect(&self, field: &str, found: &Found<Self>) -> Effect {
        match field {
            "cidr"
                if !self.cidr.contains(&found.spec.cidr)
                    || self.cidr.network() != found.spec.cidr.network() =>
            {
                Effect::Refuse("a Hetzner network grows only at its end; keep its first address")
            }
            _ => Effect::InPlace,
        }
    }

    async fn create(&self, cx: &Cx<'_>) -> Result<NetworkOutput> {
        let body = json!({
            "name": cx.name(),
            "labels": Labels::of(&cx.owner()),
            "ip_range": self.cidr,
            "subnets": self.first_subnets.iter().map(Subnet::body).collect::<Vec<_>>(),
            "routes": self.default_route.into_iter().map(route).chain(self.first_routes.iter().map(Route::body)).collect::<Vec<_>>(),
        });
        Ok(Self::read(&cx.provider().api.create(&body).await?).output)
    }

    async fn update(&self, found: &Found<Self>, cx: &Cx<'_>) -> Result<NetworkOutput> {
        let id = found.output.id;
        if self.cidr != found.spec.cidr {
            note_routes(found.spec.cidr, cx).await?;
            change(cx, id, "change_ip_range", json!({"ip_range": self.cidr})).await?;
        }
        if self.default_route != found.spec.default_route {
            if let Some(old) = found.spec.default_route {
                change(cx, id, "delete_route", route(old)).await?;
            }
            if let Some(new) = self.default_route {
                change(cx, id, "add_route", route(new)).await?;
            }
        }
        Ok(found.output.clone())
    }

    async fn delete(found: &Found<Self>, cx: &Cx<'_>) -> Result<()> {
        if super::adoption::release_if_shared(cx).await? {
            return Ok(());
        }
        cx.provider()
            .api
            .delete::<wire::Network>(found.output.id)
            .await
    }

    async fn find(cx: &Cx<'_>) -> Result<Option<Found<Self>>> {
        Ok(Hetzner::own(cx).await?.as_ref().map(Self::read))
    }

    fn observe(_name: &str, found: &Found<Self>, observed: &mut Observed) {
        // The first segment's name begins those of the others, so it is seen first.
        observed
            .cloud
            .entry("networkId".to_owned())
            .or_insert(found.output.id.to_string());
    }
}

/// Has each server remember the range that it has a route to, until it restarts.
async fn note_routes(range: IpNet, cx: &Cx<'_>) -> Result<()> {
    let (api, owner) = (&cx.provider().api, cx.owner());
    let selector = format!("{}={},!{}", labels::ID, owner.id, labels::ROUTED);
    let servers: Vec<wire::Server> = api.list(&[("label_selector", &selector)]).await?;
    for server in servers.into_iter().filter(|it| it.labels.is_of(&owner)) {
        let labels = server
            .labels
            .with(labels::ROUTED, &range.prefix_len().to_string());
        api.put::<wire::Server>(server.id, json!({"labels": labels}))
            .await?;
    }
    Ok(())
}

async fn change(cx: &Cx<'_>, network: u64, command: &str, body: Value) -> Result<()> {
    let _turn = permit(cx, network).await;
    cx.provider()
        .api
        .act::<wire::Network>(network, command, body)
        .await
}

/// A subnet has neither id nor labels, and goes by its range.
#[derive(Clone, Serialize)]
pub(super) struct Subnet {
    pub(super) network: Ref<Network>,
    pub(super) cidr: IpNet,
    pub(super) zone: String,
    /// The vSwitch that it couples to the network.
    pub(super) vswitch: Option<u32>,
}

impl Subnet {
    fn body(&self) -> Value {
        let mut body = json!({"type": "cloud", "ip_range": self.cidr, "network_zone": self.zone});
        if let Some(id) = self.vswitch {
            (body["type"], body["vswitch_id"]) = ("vswitch".into(), id.into());
        }
        body
    }
}

#[async_trait]
impl Resource for Subnet {
    type Provider = Hetzner;
    /// The network's id.
    type Output = u64;
    const KIND: &'static str = "subnet";

    fn effect(&self, field: &str, _found: &Found<Self>) -> Effect {
        match field {
            "zone" => {
                Effect::Refuse("a cluster cannot leave its network zone; choose a location in it")
            }
            "vswitch" => Effect::Refuse(
                "a subnet stays with its vSwitch; remove the pool, apply, and add it again",
            ),
            _ => Effect::InPlace,
        }
    }

    async fn create(&self, cx: &Cx<'_>) -> Result<u64> {
        let network = cx.output(&self.network)?;
        if !network.subnets.contains(&self.cidr) {
            change(cx, network.id, "add_subnet", self.body()).await?;
        }
        Ok(network.id)
    }

    async fn update(&self, found: &Found<Self>, _cx: &Cx<'_>) -> Result<u64> {
        Ok(found.output)
    }

    async fn delete(found: &Found<Self>, cx: &Cx<'_>) -> Result<()> {
        // A network that is going takes its subnets along.
        if !cx.is_wanted(&found.spec.network) {
            return Ok(());
        }
        let network: wire::Network = cx.provider().api.get(found.output).await?;
        if network
            .subnets
            .iter()
            .any(|subnet| subnet.ip_range == found.spec.cidr)
        {
            change(
                cx,
                network.id,
                "delete_subnet",
                json!({"ip_range": found.spec.cidr}),
            )
            .await?;
        }
        Ok(())
    }
}

/// The way from one network to a subnet of another. It goes by both.
#[derive(Clone, Serialize)]
pub(super) struct Route {
    pub(super) network: Ref<Network>,
    pub(super) destination: IpNet,
    pub(super) gateway: IpAddr,
}

impl Route {
    pub(super) fn name(&self) -> String {
        format!("{} to {}", self.network.name(), self.destination)
    }

    fn body(&self) -> Value {
        json!({"destination": self.destination, "gateway": self.gateway})
    }
}

#[async_trait]
impl Resource for Route {
    type Provider = Hetzner;
    /// The network's id.
    type Output = u64;
    const KIND: &'static str = "route";

    async fn create(&self, cx: &Cx<'_>) -> Result<u64> {
        let network = cx.output(&self.network)?;
        if !network.routes.contains(&self.destination) {
            change(cx, network.id, "add_route", self.body()).await?;
        }
        Ok(network.id)
    }

    async fn update(&self, found: &Found<Self>, cx: &Cx<'_>) -> Result<u64> {
        Self::delete(found, cx).await?;
        change(cx, found.output, "add_route", self.body()).await?;
        Ok(found.output)
    }

    async fn delete(found: &Found<Self>, cx: &Cx<'_>) -> Result<()> {
        if !cx.is_wanted(&found.spec.network) {
            return Ok(());
        }
        let network: wire::Network = cx.provider().api.get(found.output).await?;
        if network
            .routes
            .iter()
            .any(|it| it.destination == found.spec.destination)
        {
            change(cx, network.id, "delete_route", found.spec.body()).await?;
        }
        Ok(())
    }
}

/// A server's or a load balancer's place in the network.
#[derive(Clone, PartialEq, Serialize)]
pub(super) struct NetworkAttachment {
    pub(super) subnet: Ref<Subnet>,
    pub(super) address: IpAddr,
}

impl NetworkAttachment {
    /// Attaches the object `id` here, moving it if it has another address in the network.
    pub(super) async fn take<T: Object>(
        &self,
        id: u64,
        attachments: &[wire::PrivateNet],
        cx: &Cx<'_>,
    ) -> Result<()> {
        let (api, network) = (&cx.provider().api, cx.output(&self.subnet)?);
        match wire::address_in(attachments, network) {
            Some(address) if address == self.address => return Ok(()),
            Some(_) => {
                api.act::<T>(id, "detach_from_network", json!({"network": network}))
                    .await?
            }
            None => {}
        }
        let body = json!({"network": network, "ip": self.address});
        // Attachments may run side by side, but not beside a change of subnets or routes.
        let turn = permit(cx, network).await;
        let started = api.start::<T>(id, "attach_to_network", Some(body)).await;
        drop(turn);
        api.finish(done_if(&format!("{}_already_attached", T::ITEM), started)?)
            .await
    }
}

/// An existing bastion's attachment to our network: all that is ever changed about that server.
#[derive(Clone, Serialize)]
pub(super) struct Attachment {
    pub(super) server: String,
    pub(super) network: NetworkAttachment,
}

impl Attachment {
    /// Where it waits while a dedicated bastion still has the planned address.
    pub(super) fn standby(planned: IpAddr) -> IpAddr {
        match planned {
            IpAddr::V4(address) => address.saturating_add(1_u32).into(),
            IpAddr::V6(address) => address.saturating_add(1_u128).into(),
        }
    }
}

#[async_trait]
impl Resource for Attachment {
    type Provider = Hetzner;
    /// The server's id.
    type Output = u64;
    const KIND: &'static str = "attachment";

    fn effect(&self, field: &str, _found: &Found<Self>) -> Effect {
        if field == "server" {
            Effect::Replace
        } else {
            Effect::InPlace
        }
    }

    async fn create(&self, cx: &Cx<'_>) -> Result<u64> {
        let server: Option<wire::Server> = cx.provider().named(&self.server).await?;
        let server = server
            .ok_or_else(|| Error::permanent(format!("no server is called {}", self.server)))?;
        self.network
            .take::<wire::Server>(server.id, &server.private_net, cx)
            .await?;
        Ok(server.id)
    }

    async fn update(&self, _found: &Found<Self>, cx: &Cx<'_>) -> Result<u64> {
        self.create(cx).await
    }

    async fn delete(found: &Found<Self>, cx: &Cx<'_>) -> Result<()> {
        let (api, network) = (&cx.provider().api, cx.output(&found.spec.network.subnet)?);
        let server: wire::Server = api.get(found.output).await?;
        if wire::address_in(&server.private_net, network).is_some() {
            api.act::<wire::Server>(
                server.id,
                "detach_from_network",
                json!({"network": network}),
            )
            .await?;
        }
        Ok(())
    }
}
