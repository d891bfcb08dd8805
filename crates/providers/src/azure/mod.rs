//! Microsoft Azure, through Resource Manager's REST API.

mod arm;
mod blob;
mod catalogue;
mod check;
mod cloud;
mod credential;
mod document;
mod graph;
mod hold;
mod ignition;
mod inventory;
mod layout;
mod leftover;
mod mark;
mod os_image;
mod power;
mod preflight;
mod readonly;
mod resize;
mod spec;
mod vhd;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use keelwright_model::{Cluster, DistributionKind};
use tokio::sync::OnceCell;

use self::arm::{Arm, Id};
use self::catalogue::Catalogue;
pub(crate) use self::check::check;
use self::cloud::{Cloud, parse_url};
use self::credential::{Source, Tokens};
use self::layout::{group_id, names_of};
use self::spec::{Interface, Managed, Spec as _};
use crate::common::images::Publishers;
use crate::common::ownership::traces;
use crate::http::{Http, Trust};
use crate::{
    Blueprint, Connection, Error, Graph, Hold, Inventory, MachineTrace, Preflight, Provider,
    ResourceChange, Result, Trace, locked,
};

/// Nearly all of a step is spent waiting for Azure, and ARM allows a burst of 200 writes.
const CONCURRENCY: usize = 100;
/// An allowance, not a promise of Azure's.
const LIST_LAG: Duration = Duration::from_secs(5);

pub(crate) struct Azure {
    arm: Arm,
    publishers: Publishers,
    cloud: Cloud,
    subscription: Id,
    /// By region. Each is megabytes, and is read once.
    catalogues: Mutex<BTreeMap<String, Arc<OnceCell<Arc<Catalogue>>>>>,
}

impl Azure {
    pub(crate) fn connect(cluster: &Cluster, connection: &Connection) -> Result<Self> {
        if cluster.distribution_kind() == DistributionKind::OpenShift
            && cluster.installation().is_none()
        {
            let error = Error::permanent(
                "the OpenShift installer's files are missing, and they name every resource",
            );
            return Err(error.with_fix("run `openshift-install create ignition-configs` in distribution.openshift.assets, or for a running cluster put its files back"));
        }
        let settings = names_of(cluster)?.settings();
        let (cloud, http) = (
            Cloud::of(settings.environment),
            Http::new(connection, Trust::System)?,
        );
        let source = Source::choose(
            settings.credentials,
            &settings.subscription,
            cloud,
            connection,
        )?;
        let tokens = Tokens::new(source, cloud.management, &http, connection)?;
        Ok(Self {
            arm: Arm::new(http, parse_url(cloud.management)?, tokens),
            publishers: Publishers::new(connection)?,
            cloud,
            subscription: Id::subscription(&settings.subscription),
            catalogues: Mutex::default(),
        })
    }

    async fn catalogue(&self, region: &str) -> Result<Arc<Catalogue>> {
        let cell = locked(&self.catalogues)
            .entry(region.to_owned())
            .or_default()
            .clone();
        let read = || async {
            Catalogue::read(&self.arm, &self.subscription, region)
                .await
                .map(Arc::new)
        };
        cell.get_or_try_init(read).await.cloned()
    }
}

#[async_trait]
impl Provider for Azure {
    async fn inventory(&self, blueprint: &Blueprint) -> Result<Inventory> {
        inventory::take(self, blueprint).await
    }

    fn graph(&self, blueprint: &Blueprint, inventory: &Inventory) -> Result<Graph> {
        graph::build(blueprint, inventory)
    }

    async fn preflight(
        &self,
        blueprint: &Blueprint,
        inventory: &Inventory,
        changes: &[ResourceChange],
    ) -> Result<Preflight> {
        preflight::run(self, blueprint, inventory, changes).await
    }

    async fn read_hold(&self, blueprint: &Blueprint) -> Result<Option<Hold>> {
        hold::read(&self.arm, blueprint).await
    }

    async fn place_hold(&self, blueprint: &Blueprint, hold: &Hold) -> Result<()> {
        hold::place(&self.arm, blueprint, hold).await
    }

    async fn clear_hold(&self, blueprint: &Blueprint) -> Result<()> {
        hold::clear(&self.arm, blueprint).await
    }

    /// A machine's interface holds all that the lock needs: whose it is, where, and at which address.
    async fn discover(&self, cluster: &Cluster) -> Result<Vec<Trace>> {
        let names = names_of(cluster)?;
        let group = group_id(names, &names.group());
        let Some(record) = self.arm.get(&group, arm::Api::GROUPS).await? else {
            return Ok(Vec::new());
        };
        let interfaces = self
            .arm
            .list(&group.all(Interface::API), Interface::API)
            .await?;
        Ok(traces(interfaces.iter().chain([&record]).filter_map(
            |document| {
                let owner =
                    mark::owner_of(document).filter(|owner| owner.name == cluster.name())?;
                let found = Managed::<Interface>::read(document);
                let role_of = |name| graph::role_of(names, cluster, name, &found.spec);
                let machine = MachineTrace {
                    role: found.machine.as_deref().and_then(role_of),
                    addresses: found.spec.addresses,
                    location: found.location,
                };
                Some((owner, found.machine.map(|name| (name, machine))))
            },
        )))
    }

    fn concurrency(&self) -> usize {
        CONCURRENCY
    }

    fn list_lag(&self) -> Duration {
        LIST_LAG
    }

    fn requests(&self) -> u64 {
        self.arm.http().requests()
    }
}
