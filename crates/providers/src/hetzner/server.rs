//! Servers. One is created off, attached at its planned address, and only then powered on.

use std::collections::BTreeSet;
use std::time::Duration;

use async_trait::async_trait;
use keelwright_netplan::Observed;
use serde::Serialize;
use serde_json::{Value, json};

use super::api::Api;
use super::catalogue::ServerType;
use super::failure::done_if;
use super::firewall::Firewall;
use super::fixtures::{PlacementGroup, SshKey};
use super::labels::{self, Labels};
use super::layout::BASTION_ROLE;
use super::network::NetworkAttachment;
use super::primary_ip::{PrimaryIp, await_unassigned};
use super::snapshot::Snapshot;
use super::volume::{Volume, await_detached};
use super::wire::{self, Status};
use super::{Cx, Hetzner, POLL_INTERVAL, rebuild, user_data};
use crate::common::after_rollback;
use crate::{Effect, Error, Found, Ref, Resource, Result, kind};

const SETTLE_DEADLINE: Duration = Duration::from_secs(15 * 60);
const SHUTDOWN_POLLS: u32 = 40;

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Server {
    pub(super) r#type: String,
    pub(super) location: String,
    /// A stock image's name or id.
    pub(super) image: Option<String>,
    pub(super) boot_settings: String,
    pub(super) public_ip: bool,
    pub(super) primary_ip: Option<Ref<PrimaryIp>>,
    /// The id of a Primary IP that the user gave its predecessor.
    #[serde(skip)]
    pub(super) users_address: Option<u64>,
    pub(super) pool: String,
    pub(super) role: String,
    pub(super) network: Option<NetworkAttachment>,
    /// The prefix length of the route into the network, which a guest learns as it starts.
    pub(super) network_prefix: Option<u8>,
    pub(super) firewalls: BTreeSet<Ref<Firewall>>,
    pub(super) placement_group: Option<Ref<PlacementGroup>>,
    pub(super) volumes: BTreeSet<Ref<Volume>>,
    pub(super) running: bool,
    pub(super) snapshot: Option<Ref<Snapshot>>,
    pub(super) ssh_key: Option<Ref<SshKey>>,
    #[serde(skip)]
    pub(super) shape: Shape,
    /// See [`labels::SEGMENT`].
    #[serde(skip)]
    pub(super) segment: usize,
    /// Someone has put it into a placement group of their own.
    #[serde(skip)]
    pub(super) is_placed_by_others: bool,
    /// The bastion that it gets out through.
    #[serde(skip)]
    pub(super) behind: Option<Ref<Server>>,
}

/// What decides whether a server can become another type.
#[derive(Clone, Default)]
pub(super) struct Shape {
    pub(super) architecture: String,
    pub(super) disk: f64,
}

#[derive(Serialize)]
struct NewServer<'a> {
    name: &'a str,
    labels: Labels,
    server_type: &'a str,
    location: &'a str,
    image: String,
    start_after_create: bool,
    public_net: Value,
    /// By name: a string here is never read as an id.
    ssh_keys: Vec<&'a str>,
    firewalls: Vec<Value>,
    volumes: Vec<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    placement_group: Option<u64>,
    #[serde(skip_serializing_if = "String::is_empty")]
    user_data: String,
}

#[async_trait]
impl Resource for Server {
    type Provider = Hetzner;
    type Output = wire::Server;
    const KIND: &'static str = kind::MACHINE;

    fn effect(&self, field: &str, found: &Found<Self>) -> Effect {
        let (old, new) = (&found.spec.shape, &self.shape);
        let is_attached = found.spec.network.is_some();
        match field {
            "snapshot" | "sshKey" | "primaryIp" => Effect::Ignore,
            "location" | "image" | "bootSettings" | "publicIp" | "role" => Effect::Replace,
            "type" if new.architecture != old.architecture || new.disk < old.disk => {
                Effect::Replace
            }
            "placementGroup" if found.spec.is_placed_by_others => Effect::Ignore,
            "networkPrefix" if self.has_another_route(&found.spec) => Effect::Restart,
            "networkPrefix" => Effect::Ignore,
            "type" | "placementGroup" => Effect::Restart,
            "network" if is_attached => Effect::Restart,
            // A volume is not pulled from under a mounted file system.
            "volumes" if !found.spec.volumes.is_subset(&self.volumes) => Effect::Restart,
            "volumes" if self.volumes == found.spec.volumes => Effect::Replace,
            _ => Effect::InPlace,
        }
    }

    async fn create(&self, cx: &Cx<'_>) -> Result<wire::Server> {
        if let Some(server) = self.rebuild(cx).await? {
            return Ok(server);
        }
        let volumes = cx.outputs(&self.volumes)?;
        for volume in volumes.iter().filter(|volume| volume.holder().is_some()) {
            await_detached(&cx.provider().api, volume).await?;
        }
        let mut public_net = json!({"enable_ipv4": self.public_ip, "enable_ipv6": self.public_ip});
        if let Some(id) = cx.outputs(&self.primary_ip)?.pop().or(self.users_address) {
            await_unassigned(&cx.provider().api, id).await?;
            public_net["ipv4"] = id.into();
        }
        let body = NewServer {
            name: cx.name(),
            labels: self.labels(cx),
            server_type: &self.r#type,
            location: &self.location,
            image: self.image(cx)?,
            start_after_create: false,
            public_net,
            ssh_keys: self.ssh_key.iter().map(Ref::name).collect(),
            firewalls: cx
                .outputs(&self.firewalls)?
                .iter()
                .map(|id| json!({"firewall": id}))
                .collect(),
            volumes: volumes.iter().map(|volume| volume.id).collect(),
            placement_group: cx.outputs(&self.placement_group)?.pop(),
            user_data: Self::user_data(cx).await?,
        };
        let server = cx.provider().api.create(&body).await?;
        self.attach(&server, cx).await?;
        self.power_on(server.id, cx).await?;
        Ok(server)
    }

    async fn update(&self, found: &Found<Self>, cx: &Cx<'_>) -> Result<wire::Server> {
        let (api, old) = (&cx.provider().api, &found.spec);
        let server = settled(api, found.output.id).await?;
        if self.r#type != server.server_type.name {
            self.confirm_offer(api).await?;
        }
        match self.bring_up(old, server.clone(), cx).await {
            Err(error) if self.needs_power_off(old) && old.network.is_some() => {
                Err(after_rollback(error, self.roll_back(&server, cx).await))
            }
            result => result,
        }
    }

    async fn delete(found: &Found<Self>, cx: &Cx<'_>) -> Result<()> {
        let api = &cx.provider().api;
        let is_replaced = cx.is_wanted(&Ref::<Self>::new(cx.name()));
        if let Some(successor) = cx.spec::<Self>().filter(|_| is_replaced) {
            if successor.can_be_built_from(&found.spec) && !found.output.protection.delete {
                return rebuild::set_aside(found.output.id, cx).await;
            }
            successor.confirm_offer(api).await?;
        }
        api.delete::<wire::Server>(found.output.id).await
    }

    async fn find(cx: &Cx<'_>) -> Result<Option<Found<Self>>> {
        let Some(server) = Hetzner::own(cx).await?.filter(|it| !rebuild::is_spare(it)) else {
            return Ok(None);
        };
        Ok(Some(cx.with_inventory(|inventory| {
            super::inventory::server(&server, inventory)
        })))
    }

    fn observe(name: &str, found: &Found<Self>, observed: &mut Observed) {
        let machine = observed.machines.entry(name.to_owned()).or_default();
        machine.id = Some(found.output.id.to_string());
        machine.provider_id = Some(format!("hcloud://{}", found.output.id));
        machine.public_addresses = found.output.public_addresses();
        // It translates only IPv4, whose address comes first.
        if found.spec.role == BASTION_ROLE {
            observed
                .egress_addresses
                .extend(machine.public_addresses.first());
        }
    }
}

impl Server {
    /// A name or an id.
    pub(super) fn image(&self, cx: &Cx<'_>) -> Result<String> {
        let snapshot = cx.outputs(&self.snapshot)?.pop().map(|id| id.to_string());
        Ok(snapshot.or(self.image.clone()).unwrap_or_default())
    }

    pub(super) async fn user_data(cx: &Cx<'_>) -> Result<String> {
        user_data::fit(cx.boot_data(cx.name()).await?.user_data)
    }

    fn has_another_route(&self, old: &Self) -> bool {
        old.network_prefix.is_some() && old.network_prefix != self.network_prefix
    }

    fn needs_power_off(&self, old: &Self) -> bool {
        self.r#type != old.r#type
            || self.placement_group != old.placement_group && !old.is_placed_by_others
            || self.has_another_route(old)
            || (old.network.is_some() && self.network != old.network)
            || !old.volumes.is_subset(&self.volumes)
    }

    /// Types sell out within the time that a roll takes, so the plan's word is not enough.
    async fn confirm_offer(&self, api: &Api) -> Result<()> {
        let (name, location) = (&self.r#type, &self.location);
        let types: Vec<ServerType> = api.list(&[("name", name)]).await?;
        let named = types.iter().filter(|it| it.name == *name);
        if named
            .flat_map(ServerType::offered_in)
            .any(|it| it == location)
        {
            return Ok(());
        }
        let cause = format!(
            "`{name}` can no longer be ordered in {location}, so the server stays as it is"
        );
        Err(Error::permanent(cause).with_fix("choose another type, or run the command again later"))
    }

    async fn bring_up(
        &self,
        old: &Self,
        mut server: wire::Server,
        cx: &Cx<'_>,
    ) -> Result<wire::Server> {
        let (api, needs_power_off) = (&cx.provider().api, self.needs_power_off(old));
        if needs_power_off && server.status == Status::Running {
            shut_down(api, server.id).await?;
        }
        if self.pool != old.pool || self.has_another_route(old) {
            let body = json!({"labels": self.labels(cx).keeping(&server.labels)});
            api.put::<wire::Server>(server.id, body).await?;
        }
        self.apply_settings(old, &server, cx).await?;
        // Last, because Hetzner may start the server by itself afterwards.
        if self.r#type != server.server_type.name {
            let body = json!({"server_type": self.r#type, "upgrade_disk": true});
            api.act::<wire::Server>(server.id, "change_type", body)
                .await?;
        }
        if needs_power_off {
            server = settled(api, server.id).await?;
        }
        if server.status != Status::Running {
            self.power_on(server.id, cx).await?;
        }
        Ok(server)
    }

    pub(super) async fn apply_settings(
        &self,
        old: &Self,
        server: &wire::Server,
        cx: &Cx<'_>,
    ) -> Result<()> {
        self.update_firewalls(old, server.id, cx).await?;
        self.update_volumes(old, server, cx).await?;
        if !old.is_placed_by_others {
            self.update_placement(server, cx).await?;
        }
        self.attach(server, cx).await
    }

    /// Powers a server on again after a change has failed. One that ran `before` waits for nothing.
    async fn roll_back(&self, before: &wire::Server, cx: &Cx<'_>) -> Result<()> {
        let api = &cx.provider().api;
        match (before.status, settled(api, before.id).await?.status) {
            (_, Status::Running) => Ok(()),
            (Status::Running, _) => api.command::<wire::Server>(before.id, "poweron").await,
            _ => self.power_on(before.id, cx).await,
        }
    }

    pub(super) fn labels(&self, cx: &Cx<'_>) -> Labels {
        let mut mark = Labels::of(&cx.owner());
        if self.segment > 1 {
            mark = mark.with(labels::SEGMENT, &self.segment.to_string());
        }
        mark.with(labels::POOL, &self.pool)
            .with(labels::ROLE, &self.role)
            .with(labels::IMAGE, self.image.as_deref().unwrap_or_default())
            .with(labels::BOOT, &self.boot_settings)
    }

    async fn attach(&self, server: &wire::Server, cx: &Cx<'_>) -> Result<()> {
        match &self.network {
            Some(attachment) => {
                attachment
                    .take::<wire::Server>(server.id, &server.private_net, cx)
                    .await
            }
            None => Ok(()),
        }
    }

    pub(super) async fn await_way_out(&self, cx: &Cx<'_>) -> Result<()> {
        if let Some(bastion) = &self.behind {
            cx.finished(bastion).await?;
            cx.guests()
                .await_way_out(&cx.observed_by(bastion.name()))
                .await?;
        }
        Ok(())
    }

    async fn power_on(&self, id: u64, cx: &Cx<'_>) -> Result<()> {
        self.await_way_out(cx).await?;
        cx.provider()
            .api
            .command::<wire::Server>(id, "poweron")
            .await
    }

    /// The new firewall goes on before the old one comes off: a server with none is wide open.
    async fn update_firewalls(&self, old: &Self, id: u64, cx: &Cx<'_>) -> Result<()> {
        let (api, this) = (
            &cx.provider().api,
            json!([{"type": "server", "server": {"id": id}}]),
        );
        for firewall in cx.outputs(self.firewalls.difference(&old.firewalls))? {
            let applied = api.act::<wire::Firewall>(
                firewall,
                "apply_to_resources",
                json!({"apply_to": this}),
            );
            done_if("firewall_already_applied", applied.await)?;
        }
        for firewall in cx.outputs(old.firewalls.difference(&self.firewalls))? {
            let body = json!({"remove_from": this});
            api.act::<wire::Firewall>(firewall, "remove_from_resources", body)
                .await?;
        }
        Ok(())
    }

    async fn update_volumes(&self, old: &Self, server: &wire::Server, cx: &Cx<'_>) -> Result<()> {
        let api = &cx.provider().api;
        let is_attached = |id| server.volumes.iter().flatten().any(|held| *held == id);
        let unwanted = cx.outputs(old.volumes.difference(&self.volumes))?;
        for volume in unwanted.iter().filter(|volume| is_attached(volume.id)) {
            api.command::<wire::Volume>(volume.id, "detach").await?;
        }
        for volume in cx
            .outputs(&self.volumes)?
            .iter()
            .filter(|volume| !is_attached(volume.id))
        {
            let body = json!({"server": server.id, "automount": false});
            api.act::<wire::Volume>(volume.id, "attach", body).await?;
        }
        Ok(())
    }

    async fn update_placement(&self, server: &wire::Server, cx: &Cx<'_>) -> Result<()> {
        let api = &cx.provider().api;
        let current = server.placement_group.as_ref().map(|group| group.id);
        let Some(wanted) = cx
            .outputs(&self.placement_group)?
            .pop()
            .filter(|id| Some(*id) != current)
        else {
            return Ok(());
        };
        if current.is_some() {
            api.command::<wire::Server>(server.id, "remove_from_placement_group")
                .await?;
        }
        let body = json!({"placement_group": wanted});
        api.act::<wire::Server>(server.id, "add_to_placement_group", body)
            .await
    }
}

/// The server once no action of an earlier attempt is still at work on it.
pub(super) async fn settled(api: &Api, id: u64) -> Result<wire::Server> {
    let probe = || async {
        let server: wire::Server = api.get(id).await?;
        Ok(
            (matches!(server.status, Status::Running | Status::Off) && !server.locked)
                .then_some(server),
        )
    };
    api.pace()
        .wait_for("its running action", POLL_INTERVAL, SETTLE_DEADLINE, probe)
        .await
}

/// Asks the guest to stop, and cuts the power if it does not.
pub(super) async fn shut_down(api: &Api, id: u64) -> Result<()> {
    api.command::<wire::Server>(id, "shutdown").await?;
    for _ in 0..SHUTDOWN_POLLS {
        if api.get::<wire::Server>(id).await?.status == Status::Off {
            return Ok(());
        }
        api.pace().sleep(POLL_INTERVAL).await;
    }
    api.command::<wire::Server>(id, "poweroff").await
}
