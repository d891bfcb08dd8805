//! Hetzner Cloud.

mod actions;
mod api;
mod balancer;
mod catalogue;
mod firewall;
mod fixtures;
mod inventory;
mod labels;
mod layout;
mod limits;
mod network;
mod preflight;
mod server;
mod snapshot;
mod volume;
mod wire;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use keelwright_model::{Cluster, WayIn};
use secrecy::SecretString;
use serde_json::json;
use tokio::sync::OnceCell;

use self::api::{Api, TOKEN_VARIABLE};
use self::catalogue::Catalogue;
use self::inventory::Project;
use self::labels::Labels;
pub(crate) use self::limits::check;
use self::wire::Named;
use crate::engine::context::locked;
use crate::{
    Blueprint, Change, Connection, Context, Error, Graph, Hold, Inventory, MachineTrace, Owner,
    Preflight, Provider, Result, Trace,
};

const API_PORT: u16 = 6443;
const DEFAULT_IMAGE: &str = "ubuntu-24.04";
/// Where the lock records the default image.
const IMAGE_KEY: &str = "hetzner.image";
const POLL_INTERVAL: Duration = Duration::from_secs(3);

type Cx<'a> = Context<'a, Hetzner>;

struct Hetzner {
    api: Api,
    token: SecretString,
    catalogue: OnceCell<Catalogue>,
    /// The last listing, in which the preflight looks at what is not ours.
    project: Mutex<Option<Arc<Project>>>,
}

pub(crate) fn connect(connection: &Connection) -> Result<Arc<dyn Provider>> {
    let token = connection.required(
        TOKEN_VARIABLE,
        "a read and write API token of the Hetzner project",
    )?;
    Ok(Arc::new(Hetzner {
        api: Api::new(connection, token)?,
        token: token.into(),
        catalogue: OnceCell::new(),
        project: Mutex::default(),
    }))
}

fn default_image(blueprint: &Blueprint) -> &str {
    blueprint
        .lock
        .resolved
        .get(IMAGE_KEY)
        .map_or(DEFAULT_IMAGE, String::as_str)
}

/// The name of the server that is borrowed as a bastion.
fn existing_bastion(cluster: &Cluster) -> Option<&str> {
    match cluster.way_in() {
        WayIn::Existing(bastion) => bastion.name.as_deref(),
        _ => None,
    }
}

/// The hold is an empty firewall: that costs nothing, and no two can have one name.
fn hold_name(blueprint: &Blueprint) -> String {
    format!("keelwright-hold-{}", blueprint.owner().id)
}

fn unlisted() -> Error {
    Error::permanent("the inventory has not been taken")
}

impl Hetzner {
    /// The object of this name, whoever made it.
    async fn named<T: Named>(&self, name: &str) -> Result<Option<T>> {
        let objects: Vec<T> = self.api.list(&[("name", name)]).await?;
        Ok(objects.into_iter().find(|object| object.name() == name))
    }

    /// The object that `cx` is about, which must carry our mark if it exists.
    async fn own<T: Named>(cx: &Cx<'_>) -> Result<Option<T>> {
        match cx.provider().named::<T>(cx.name()).await? {
            Some(other) if !other.labels().is_of(&cx.owner()) => {
                let holder = other.labels().holder(T::ITEM, other.id());
                Err(Error::permanent(format!("the name is held by {holder}"))
                    .with_fix("rename or remove that"))
            }
            ours => Ok(ours),
        }
    }
}

#[async_trait]
impl Provider for Hetzner {
    async fn inventory(&self, blueprint: &Blueprint) -> Result<Inventory> {
        let owner = blueprint.owner();
        let catalogue = self
            .catalogue
            .get_or_try_init(|| Catalogue::fetch(&self.api));
        let (project, _) = tokio::try_join!(Project::list(&self.api, &owner), catalogue)?;
        let inventory = project.inventory(blueprint);
        *locked(&self.project) = Some(Arc::new(project));
        Ok(inventory)
    }

    fn graph(&self, blueprint: &Blueprint, inventory: &Inventory) -> Result<Graph> {
        layout::graph(
            blueprint,
            inventory,
            self.catalogue.get().ok_or_else(unlisted)?,
        )
    }

    async fn preflight(
        &self,
        blueprint: &Blueprint,
        _: &Inventory,
        changes: &[Change],
    ) -> Result<Preflight> {
        let project = locked(&self.project).clone().ok_or_else(unlisted)?;
        let catalogue = self.catalogue.get().ok_or_else(unlisted)?;
        preflight::run(&self.api, catalogue, &project, blueprint, changes).await
    }

    async fn read_hold(&self, blueprint: &Blueprint) -> Result<Option<Hold>> {
        let firewall: Option<wire::Firewall> = self.named(&hold_name(blueprint)).await?;
        Ok(firewall.map(|firewall| Hold {
            holder: firewall.labels.text("holder"),
            token: firewall.labels.text("token"),
            since: firewall.labels.text("since").parse().unwrap_or_default(),
        }))
    }

    async fn place_hold(&self, blueprint: &Blueprint, hold: &Hold) -> Result<()> {
        let labels = Labels::default()
            .with("holder", &hold.holder)
            .with("token", &hold.token)
            .with("since", &hold.since.to_string());
        let body = json!({"name": hold_name(blueprint), "labels": labels});
        self.api.create::<wire::Firewall>(&body).await.map(drop)
    }

    async fn clear_hold(&self, blueprint: &Blueprint) -> Result<()> {
        match self.named::<wire::Firewall>(&hold_name(blueprint)).await? {
            Some(firewall) => self.api.delete::<wire::Firewall>(firewall.id).await,
            None => Ok(()),
        }
    }

    async fn discover(&self, cluster: &Cluster) -> Result<Vec<Trace>> {
        let selector = format!("{}={}", labels::CLUSTER, cluster.name());
        let filter = [("label_selector", selector.as_str())];
        let (networks, servers) = tokio::try_join!(
            self.api.list::<wire::Network>(&filter),
            self.api.list::<wire::Server>(&filter)
        )?;
        let marks = networks
            .iter()
            .map(Named::labels)
            .chain(servers.iter().map(Named::labels));
        let mut traces = BTreeMap::new();
        for id in marks.filter_map(|labels| labels.get(labels::ID)) {
            traces.insert(
                id,
                Trace::new(Owner {
                    name: cluster.name().to_owned(),
                    id: id.to_owned(),
                }),
            );
        }
        for server in servers
            .iter()
            .filter(|it| it.labels.get(labels::ROLE) != Some(snapshot::BUILDER_ROLE))
        {
            let addresses = networks
                .iter()
                .filter_map(|it| wire::address_in(&server.private_net, it.id));
            let machine = MachineTrace {
                addresses: addresses.collect(),
                location: Some(server.location.name.clone()),
            };
            if let Some(trace) = server
                .labels
                .get(labels::ID)
                .and_then(|id| traces.get_mut(id))
            {
                trace.machines.insert(server.name.clone(), machine);
            }
        }
        Ok(traces.into_values().collect())
    }

    fn addon_credentials(&self) -> BTreeMap<String, SecretString> {
        [(TOKEN_VARIABLE.to_owned(), self.token.clone())].into()
    }

    /// More than a network holds: servers that wait for the bastion must not keep it from starting.
    fn concurrency(&self) -> usize {
        256
    }

    fn requests(&self) -> u64 {
        self.api.requests()
    }
}
