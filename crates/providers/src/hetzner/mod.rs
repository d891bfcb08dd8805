//! Hetzner Cloud.

mod actions;
mod adoption;
mod api;
mod balancer;
mod catalogue;
mod failure;
mod firewall;
mod fixtures;
mod hold;
mod inventory;
mod labels;
mod layout;
mod limits;
mod locate;
mod network;
mod preflight;
mod price;
mod primary_ip;
mod rebuild;
mod router;
mod segments;
mod server;
mod snapshot;
mod user_data;
mod volume;
mod wire;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use keelwright_model::{AccessPath, Cluster, Role};
use keelwright_netplan::MachineRole;
use secrecy::SecretString;
use tokio::sync::OnceCell;

use self::api::{Api, TOKEN_VARIABLE};
use self::catalogue::Catalogue;
use self::inventory::Project;
pub(crate) use self::limits::check;
use self::wire::Named;
use crate::common::images::Publishers;
use crate::common::last_listing::{LastListing, unlisted};
use crate::common::ownership::traces;
use crate::{
    Blueprint, Connection, Context, Error, Graph, Hold, Inventory, MachineTrace, Preflight,
    Provider, ResourceChange, Result, Trace,
};
use crate::{Located, Owner};
use keelwright_model::releases::{HETZNER_IMAGE, HETZNER_IMAGE_KEY as IMAGE_KEY};
use keelwright_netplan::Lock;

const POLL_INTERVAL: Duration = Duration::from_secs(3);
/// An allowance, not a promise of Hetzner's.
const LIST_LAG: Duration = Duration::from_secs(5);

type Cx<'a> = Context<'a, Hetzner>;

struct Hetzner {
    api: Api,
    publishers: Publishers,
    token: SecretString,
    catalogue: OnceCell<Catalogue>,
    project: LastListing<Project>,
    /// The names of the servers that this client has set aside.
    spares: Mutex<BTreeSet<String>>,
}

pub(crate) fn connect(connection: &Connection) -> Result<Arc<dyn Provider>> {
    let token = connection.required(
        TOKEN_VARIABLE,
        "a read and write API token of the Hetzner project",
    )?;
    Ok(Arc::new(Hetzner {
        api: Api::new(connection, token)?,
        publishers: Publishers::new(connection)?,
        token: token.into(),
        catalogue: OnceCell::new(),
        project: LastListing::none(),
        spares: Mutex::default(),
    }))
}

fn default_image(blueprint: &Blueprint) -> &str {
    blueprint
        .lock
        .resolved
        .get(IMAGE_KEY)
        .map_or(HETZNER_IMAGE, String::as_str)
}

/// The name of the server that is borrowed as a bastion.
fn existing_bastion(cluster: &Cluster) -> Option<&str> {
    match cluster.access_path() {
        AccessPath::Existing(bastion) => bastion.name.as_deref(),
        _ => None,
    }
}

/// What a server's role label says.
fn role_named(label: &str) -> Option<MachineRole> {
    let roles = [
        (Role::ControlPlane.as_str(), MachineRole::ControlPlane),
        (Role::Worker.as_str(), MachineRole::Worker),
        (layout::BASTION_ROLE, MachineRole::Bastion),
    ];
    let named = roles.into_iter().find(|(name, _)| *name == label);
    named.map(|(_, role)| role)
}

impl Hetzner {
    /// The object of this name, whoever made it.
    async fn named<T: Named>(&self, name: &str) -> Result<Option<T>> {
        let objects: Vec<T> = self.api.list(&[("name", name)]).await?;
        Ok(objects.into_iter().find(|object| object.name() == name))
    }

    /// The object that `cx` is about, which must carry our mark if it exists.
    async fn own<T: Named>(cx: &Cx<'_>) -> Result<Option<T>> {
        if let Some(adopted) = adoption::find(cx).await? {
            return Ok(Some(adopted));
        }
        match cx.provider().named::<T>(cx.name()).await? {
            Some(other) if !other.labels().is_of(&cx.owner()) => {
                let holder = other.labels().holder(T::ITEM, other.id());
                Err(Error::name_held_by(&holder))
            }
            ours => Ok(ours),
        }
    }
}

#[async_trait]
impl Provider for Hetzner {
    async fn inventory(&self, blueprint: &Blueprint) -> Result<Inventory> {
        let (owner, bastion) = (blueprint.owner(), blueprint.cluster.bastion_name());
        let catalogue = self
            .catalogue
            .get_or_try_init(|| Catalogue::fetch(&self.api));
        let (mut project, _) =
            tokio::try_join!(Project::list(&self.api, &owner, &bastion), catalogue)?;
        project.take_in_adopted(blueprint);
        let inventory = project.inventory(blueprint);
        self.project.set(project);
        Ok(inventory)
    }

    fn graph(&self, blueprint: &Blueprint, inventory: &Inventory) -> Result<Graph> {
        let mut graph = layout::graph(
            blueprint,
            inventory,
            self.catalogue.get().ok_or_else(unlisted)?,
        )?;
        for (name, mark) in &self.project.get()?.unmarked {
            graph.add(name, mark.clone());
        }
        Ok(graph)
    }

    async fn preflight(
        &self,
        blueprint: &Blueprint,
        inventory: &Inventory,
        changes: &[ResourceChange],
    ) -> Result<Preflight> {
        let project = self.project.get()?;
        let catalogue = self.catalogue.get().ok_or_else(unlisted)?;
        preflight::run(
            &self.api, catalogue, &project, blueprint, inventory, changes,
        )
        .await
    }

    async fn read_hold(&self, blueprint: &Blueprint) -> Result<Option<Hold>> {
        hold::read(self, &blueprint.owner()).await
    }

    async fn place_hold(&self, blueprint: &Blueprint, hold: &Hold) -> Result<()> {
        hold::place(self, &blueprint.owner(), hold).await
    }

    async fn clear_hold(&self, blueprint: &Blueprint) -> Result<()> {
        hold::clear(self, &blueprint.owner()).await
    }

    async fn discover(&self, cluster: &Cluster) -> Result<Vec<Trace>> {
        let selector = format!("{}={}", labels::CLUSTER, cluster.name());
        let filter = [("label_selector", selector.as_str())];
        let (networks, servers) = tokio::try_join!(
            self.api.list::<wire::Network>(&filter),
            self.api.list::<wire::Server>(&filter)
        )?;
        let of_network = |network: &wire::Network| Some((network.labels.owner()?, None));
        let of_server = |server: &wire::Server| {
            let addresses = networks
                .iter()
                .filter_map(|it| wire::address_in(&server.private_net, it.id));
            let machine = MachineTrace {
                addresses: addresses.collect(),
                location: Some(server.location.name.clone()),
                role: server.labels.get(labels::ROLE).and_then(role_named),
            };
            let is_machine = !matches!(
                server.labels.get(labels::ROLE),
                Some(snapshot::BUILDER_ROLE | rebuild::SPARE_ROLE | router::ROUTER_ROLE)
            );
            Some((
                server.labels.owner()?,
                is_machine.then(|| (server.name.clone(), machine)),
            ))
        };
        let servers = servers.iter().filter_map(of_server);
        Ok(traces(
            networks.iter().filter_map(of_network).chain(servers),
        ))
    }

    async fn locate(&self, cluster: &Cluster, lock: &Lock) -> Result<Located> {
        let owner = Owner {
            name: cluster.name().to_owned(),
            id: lock.id.to_string(),
        };
        let project = Project::list(&self.api, &owner, &cluster.bastion_name()).await?;
        Ok(locate::all(&project, cluster, lock))
    }

    async fn disown(&self, blueprint: &Blueprint) -> Result<()> {
        adoption::disown(&self.api, blueprint).await
    }

    fn addon_credentials(&self) -> BTreeMap<String, SecretString> {
        [(TOKEN_VARIABLE.to_owned(), self.token.clone())].into()
    }

    /// More than a cluster has: servers that wait for the bastion must not keep it from starting.
    fn concurrency(&self) -> usize {
        2048
    }

    fn list_lag(&self) -> Duration {
        LIST_LAG
    }

    fn requests(&self) -> u64 {
        self.api.requests()
    }
}
