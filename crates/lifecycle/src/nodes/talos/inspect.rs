//! What a node says of itself, and what the lock learns from it.

use keelwright_planner::{Cause, Destination, Drift, Effect, NodeState, Refusal};
use keelwright_render::talos::{self, MachineConfig};
use serde_json::Value;

use super::api::{Client, Contact};
use super::install;
use super::node::Node;
use crate::Result;
use crate::nodes::values::{Takes, explained};

impl Node<'_> {
    pub(super) async fn inspect(&self) -> Result<NodeState> {
        let is_retired = self.cx.is_retired(self.machine);
        let client = match self.contact().await? {
            Contact::Configured(client) => client,
            Contact::Maintenance(_) if is_retired => return Ok(NodeState::default()),
            Contact::Maintenance(client) => {
                self.note_platform(client.booted_platform()).await?;
                return Ok(NodeState {
                    installs_to: self.choose_disk(&client, None).await?,
                    ..NodeState::default()
                });
            }
        };
        let holds_etcd = self.machine.is_control_plane() && self.holds_etcd(&client).await?;
        let joined = if self.machine.is_control_plane() {
            holds_etcd
        } else {
            client.service_state("kubelet").await?.is_some()
        };
        let mut state = NodeState {
            joined,
            joining: !joined,
            holds_etcd,
            ..NodeState::default()
        };
        if is_retired && !holds_etcd {
            return Ok(state);
        }
        let running = MachineConfig::from_yaml(&client.configuration().await?)?;
        if joined {
            self.adopt_settings(&running)?;
        }
        if is_retired {
            return Ok(state);
        }
        self.note_platform(client.platform()).await?;
        let destination = self.choose_disk(&client, Some(&running)).await?;
        if joined {
            self.note_kept(&running).await?;
            let wanted = self.wanted_beside(&running)?;
            let is_elsewhere = matches!(destination, Some(Destination::Refused(_)));
            if is_elsewhere && wanted.install_disk() != running.install_disk() {
                let moved = Drift::new("the install disk", Effect::Live);
                state.drift.push(moved.caused_by(Cause::Fixed));
            }
            state
                .drift
                .extend(self.drift(&client, running, &wanted).await?);
            state.installs_to = destination;
        }
        Ok(state)
    }

    async fn drift(
        &self,
        client: &Client,
        running: MachineConfig,
        wanted: &MachineConfig,
    ) -> Result<Vec<Drift>> {
        let (config_diff, volumes) = futures::try_join!(
            self.config_diff_of(client, running.clone(), wanted),
            self.volumes(client, wanted)
        )?;
        // A node that is to be upgraded cannot judge a configuration for the next release.
        let can_judge = config_diff.image.is_empty() && !config_diff.settings.is_empty();
        if can_judge {
            client.dry_run(&wanted.to_yaml()?).await?;
        }
        let stalls = self.stalls(client).await?;
        let settings = config_diff.into_drift().into_iter().map(|drift| {
            let values =
                [&running, wanted].map(|it| it.value_of(&drift.field).unwrap_or(&Value::Null));
            explained(&self.cx.project, drift, values, Takes::Secrets)
        });
        Ok([settings.collect(), volumes.drift(wanted), stalls].concat())
    }

    /// Takes into the lock what the cluster was founded with, where it does not know.
    fn adopt_settings(&self, running: &MachineConfig) -> Result<()> {
        let (cx, is_control_plane) = (self.cx, self.machine.is_control_plane());
        if !is_control_plane && cx.lock().founded {
            return Ok(());
        }
        // A lock that does not know of the cluster, or an older release's, has only guessed these.
        cx.update_lock(|lock| {
            if !lock.founded {
                talos::adopt_shape(running, lock);
            }
            if is_control_plane && (!lock.founded || lock.access_path.is_none()) {
                talos::adopt_endpoint(cx.cluster(), running, lock);
            }
        })?;
        if !is_control_plane {
            return Ok(());
        }
        // One that has left the file may be the last that knows.
        let like = match cx.cluster().control_planes().next() {
            Some(first) if cx.is_retired(self.machine) => &cx.machine(&first.name)?,
            _ => self.machine,
        };
        let wanted = self.configs.of(cx, like)?;
        cx.update_lock(|lock| talos::adopt_issuer(running, &wanted, lock))
    }

    /// Asks an existing machine for its platform: another one's installer would leave it without
    /// that platform's network settings.
    async fn note_platform(&self, ask: impl Future<Output = Result<Option<String>>>) -> Result<()> {
        if self.cx.owns(self.name()) {
            return Ok(());
        }
        // Nothing vouches for the machine, and the word goes into an image's name.
        let is_word = |it: &String| {
            (1..=32).contains(&it.len())
                && it.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
        };
        let Some(platform) = ask.await?.filter(is_word) else {
            return Ok(());
        };
        let usual = self.cx.platform_of(self.name()).talos_platform;
        let platform = Some(platform).filter(|it| it != usual);
        self.cx
            .update_machine(self.name(), move |it| {
                it.talos_platform.clone_from(&platform)
            })
            .await
    }

    /// Asks an existing machine for its disks, and records the one that the file leaves open.
    /// A machine that is `running` a configuration keeps the device which that has.
    async fn choose_disk(
        &self,
        client: &Client,
        running: Option<&MachineConfig>,
    ) -> Result<Option<Destination>> {
        if self.cx.owns(self.name()) {
            return Ok(None);
        }
        let (disks, wanted) = (client.disks().await?, self.wanted()?);
        let (named, volumes) = (wanted.named_disk(), &self.cx.wanted(self.machine)?.volumes);
        let choice = install::choose(named.as_ref(), volumes, &disks);
        let found = choice.as_ref().ok().filter(|_| named.is_none());
        let device = running.and_then(MachineConfig::install_device);
        let device = device.or(found.map(|disk| disk.stable_path()));
        let device = device.filter(|_| wanted.leaves_device_open());
        let device = device.map(str::to_owned);
        self.cx
            .update_machine(self.name(), move |it| it.install_disk.clone_from(&device))
            .await?;
        Ok(Some(install::destination(choice)))
    }

    /// Asks again at the last moment: the machine may have rebooted, and numbered its disks anew.
    pub(super) async fn confirm_disk(&self, client: &Client) -> Result<()> {
        let Some(Destination::Refused(why)) = self.choose_disk(client, None).await? else {
            return Ok(());
        };
        let node = self.name().to_owned();
        Err(Refusal::InstallDisk { node, why }.into())
    }
}
