//! Reading the cloud, the machines, Kubernetes and etcd into one [`World`]. It writes nothing, and
//! the lock only takes in what it finds.

mod assumed;
mod cloud;
mod first_boot;
mod kubernetes;
mod machines;
mod workloads;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use keelwright_model::ApiFront;
use keelwright_netplan::Encryption;
use keelwright_planner::{Action, Cause, Goal, Installation, Intent, Node, Observed, Pool, World};
use keelwright_providers::{Engine, MachineTrace};
use keelwright_render::{Endpoints, is_encryption_the_users};

pub(crate) use self::cloud::Cloud;
use crate::Result;
use crate::nodes::access;
use crate::nodes::cloud_controller;
use crate::nodes::openshift::bootstrap;
use crate::nodes::rotation;
use crate::nodes::{Distribution, addons};
use crate::reach::Context;

/// Looks as often as a run needs, and remembers what that run has done.
pub(crate) struct Observer<'a> {
    pub(crate) cx: &'a Context,
    pub(crate) distribution: &'a dyn Distribution,
    pub(crate) cloud: Cloud<'a>,
    /// The machines that this run has made, wiped or joined, and that may still be booting.
    pub(crate) fresh: BTreeSet<String>,
    /// Whether this run has restored etcd.
    pub(crate) restored: bool,
    /// The keys that this run is to rotate, until it has.
    pub(crate) subject: Option<keelwright_pki::Subject>,
    /// Whether this run has had the machines fetch their lists of updates.
    pub(crate) refreshed: bool,
    began: std::time::SystemTime,
    intent: &'a Intent,
    /// The machines that the lock knew when the session began.
    known: &'a BTreeSet<String>,
    /// Where the cloud says that machines run. Asked only once the lock has proved stale.
    traces: Option<BTreeMap<String, MachineTrace>>,
}

impl<'a> Observer<'a> {
    pub(crate) async fn new(
        cx: &'a Context,
        engine: &'a Engine,
        distribution: &'a dyn Distribution,
        intent: &'a Intent,
        known: &'a BTreeSet<String>,
    ) -> Result<Self> {
        Ok(Self {
            cx,
            distribution,
            cloud: Cloud::survey(cx, engine, distribution, intent).await?,
            fresh: BTreeSet::new(),
            restored: false,
            subject: None,
            refreshed: false,
            began: std::time::SystemTime::now(),
            intent,
            known,
            traces: None,
        })
    }

    /// The `awaited` machines must answer, and get the time that a boot takes. The API of a cluster
    /// that exists gets `timeout`.
    pub(crate) async fn look(&mut self, awaited: &[String], timeout: Duration) -> Result<World> {
        let (cx, cluster) = (self.cx, self.cx.cluster());
        let destroys = self.intent.goal == Goal::Destroy;
        let control = self.distribution.control();
        let mut world = World::default();
        if let (Some(names), None, false) = (cluster.azure_names(), control, destroys) {
            world.installation = Some(Installation {
                bootstrap_machine: names.bootstrap(),
                bootstrapped: bootstrap::has_finished(cx).await?,
                ingress_is_routed: false,
            });
        }
        self.cloud.refresh(self.distribution, self.intent).await?;
        self.find_untracked().await?;
        world.nodes = self.nodes(Some(awaited)).await?;
        if world.nodes.iter().any(Node::has_joined) {
            cx.note_founded()?;
        }
        if !destroys && self.follow_encryption(&world.nodes).await? {
            world.nodes = self.nodes(Some(&[])).await?;
        }
        self.add_records(&mut world);
        world.rotation = self.subject.map(|it| rotation::of(cx, it)).transpose()?;
        if destroys {
            // No cloud lists existing machines, so only the cluster knows those that the lock does not.
            if world.founded && (!cx.owns_machines() || cluster.is_mixed()) {
                self.kubernetes(&mut world, Duration::ZERO).await.ok();
            }
            return Ok(world);
        }

        let api = match world.founded {
            true => self.kubernetes(&mut world, timeout).await?,
            false => None,
        };
        self.distribution.validate_files(cx)?;
        world.bastion = self.bastion().await?;
        if let Some(control) = control {
            self.api_names(&mut world)?;
            if api.is_some() || !world.founded {
                world.addons = addons::observe(cx, self.cloud.provider(), api.as_deref()).await?;
            }
            if let Some(api) = &api {
                world.components = control.cluster_drift(cx, api.server()).await?;
                world
                    .components
                    .extend(cloud_controller::drift(cx, api).await?);
                world.components.extend(access::drift(cx, api).await?);
                world.components.extend(rotation::drift(cx, api).await?);
            }
        }
        self.note_logins(&world)?;
        Ok(world)
    }

    /// What the file, the lock and the cloud say of the cluster as a whole.
    fn add_records(&self, world: &mut World) {
        let (cx, cluster, control) = (self.cx, self.cx.cluster(), self.distribution.control());
        let lock = cx.lock();
        world.name = cluster.name().to_owned();
        world.protected = cluster.is_protected();
        world.rules = control.map(|it| it.rules()).unwrap_or_default();
        world.founded = lock.founded || lock.bootstrapped;
        world.destroying = lock.destroying;
        world.restored = self.restored;
        world.refreshed = self.refreshed;
        let maintenance = lock
            .maintenance
            .as_ref()
            .filter(|it| Some(&it.command) == self.intent.goal.maintenance().as_ref());
        world.attended = maintenance.map(|it| it.done.clone()).unwrap_or_default();
        world.secrets_are_plain = lock.encryption == Encryption::Off
            && cluster.distribution_kind().uses_ssh()
            && !is_encryption_the_users(cluster);
        world.cloud_is_empty = cx.owns_machines() && self.cloud.survey.is_empty();
        world.cloud = self.cloud.changes();
        let pools = cluster.pools().iter().map(|pool| Pool {
            name: pool.name.clone(),
            max_unavailable: pool.max_unavailable_of(
                pool.count()
                    + world
                        .nodes
                        .iter()
                        .filter(|it| it.group.as_ref() == Some(&pool.name))
                        .count(),
            ),
            autoscaled: pool.autoscale.is_some(),
        });
        let pools = pools.collect();
        world.pools = pools;
    }

    /// Takes the lock's record of the Secrets' encryption as far as the control planes allow, and
    /// says whether it has moved, and with it what they should be like.
    async fn follow_encryption(&self, nodes: &[Node]) -> Result<bool> {
        let (cx, before) = (self.cx, self.cx.lock().encryption);
        let control = self.distribution.control();
        let Some(control) =
            control.filter(|_| before != Encryption::On && !is_encryption_the_users(cx.cluster()))
        else {
            return Ok(false);
        };
        let servers = nodes.iter().filter(|node| node.is_control_plane());
        let joined = servers.clone().filter(|node| node.has_joined());
        let joined: Vec<_> = joined
            .map(|it| cx.machine(&it.name))
            .collect::<Result<_>>()?;
        let changes = self.cloud.survey.changes();
        let is_encryption_settled = |node: &Node| {
            (node.is_wanted() && node.has_joined())
                && node.drift().iter().all(|it| it.cause != Cause::Kubernetes)
                && changes
                    .iter()
                    .all(|it| it.machine.as_ref() != Some(&node.name))
        };
        // It restarts the control planes, so it begins only in a plan that is yet to be approved.
        let may_begin = self.intent.goal == Goal::Apply
            && cx.secrets()?.rotation().is_none()
            && (before == Encryption::Begun || !cx.is_writing())
            && servers.clone().all(is_encryption_settled);
        let now = if !cx.lock().founded && servers.clone().all(Node::is_blank) {
            Encryption::On
        } else if joined.is_empty() {
            before
        } else {
            let are_all = servers.clone().all(|node| !node.machine.is_unknown());
            control.encryption(cx, &joined, are_all, may_begin).await?
        };
        cx.update_lock(|lock| lock.encryption = now)?;
        Ok(now != before)
    }

    /// What of the API's certificate names is still to come from the cloud.
    fn api_names(&self, world: &mut World) -> Result<()> {
        let (cluster, lock) = (self.cx.cluster(), self.cx.lock());
        let is_for_workers = |name: &str| {
            cluster
                .workers()
                .chain(cluster.templates())
                .any(|node| name.ends_with(&format!("-{}", node.pool)))
        };
        let mut changes = world.cloud.iter().map(|cloud| &cloud.change);
        world.api_front_moves = matches!(cluster.api_front(), ApiFront::LoadBalancer(_))
            && changes.any(|change| {
                change.kind == "loadBalancer"
                    && matches!(change.action, Action::Create | Action::Replace)
                    && !is_for_workers(&change.name)
            });
        let turns_public = |node: &Node| {
            (node.is_control_plane() && node.has_joined())
                && cluster.node(&node.name).is_some_and(|it| it.public_ip)
                && lock.observed.public_addresses(&node.name).is_empty()
        };
        world.api_names_pending = Endpoints::of(cluster, &lock)?.sans_are_provisional
            || world.nodes.iter().any(turns_public)
            || (world.api_front_moves && cluster.has_public_api_load_balancer());
        world.api_names_follow_machines = Endpoints::names_public_addresses(cluster);
        Ok(())
    }

    /// Remembers how each machine was reached, for when the file no longer says so.
    fn note_logins(&self, world: &World) -> Result<()> {
        let cx = self.cx;
        let nodes = world.nodes.iter().filter(|node| node.is_wanted());
        let nodes = nodes.filter(|node| node.machine.present().is_some());
        let bastion = world.bastion.iter();
        let bastion = bastion.filter(|it| matches!(it.drift, Observed::Present(_)));
        let names = nodes.map(|it| &it.name).chain(bastion.map(|it| &it.name));
        let logins = names.filter_map(|name| {
            let wanted = cx.wanted_login(&cx.machine(name).ok()?);
            Some((name, cx.dialer.login_of(name).unwrap_or(wanted)))
        });
        let logins: Vec<_> = logins.collect();
        cx.update_lock(|lock| {
            for (name, login) in logins {
                if let Some(machine) = lock.machines.get_mut(name) {
                    (machine.login, machine.booting) = (Some(login), false);
                }
            }
        })
    }
}
