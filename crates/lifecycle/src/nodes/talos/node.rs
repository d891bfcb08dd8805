//! What is done to one node.

use keelwright_planner::{Cause, Drift, Effect};
use keelwright_render::talos::MachineConfig;

use super::api::{Client, Connectors, Contact, Mode, Wipe};
use super::configs::Configs;
use super::drift::{ConfigDiff, Running};
use super::health::STALLED;
use crate::reach::{Context, Machine};
use crate::wait::{Poll, minutes};
use crate::{Error, Refusal, Result};

pub(super) struct Node<'a> {
    pub cx: &'a Context,
    pub connectors: Connectors,
    pub configs: &'a Configs,
    pub machine: &'a Machine,
}

impl Node<'_> {
    pub(super) fn name(&self) -> &str {
        &self.machine.name
    }

    pub(super) async fn contact(&self) -> Result<Contact> {
        Contact::make(self.cx, &self.connectors, self.machine).await
    }

    /// The API of a node that is expected to be configured.
    pub(super) async fn client(&self) -> Result<Client> {
        match self.contact().await? {
            Contact::Configured(client) => Ok(client),
            Contact::Maintenance(_) => {
                Err(Error::unreachable(self.name(), "it is in maintenance mode"))
            }
        }
    }

    pub(super) async fn await_contact(&self) -> Result<Contact> {
        let what = format!("the Talos API of {}", self.name());
        self.cx
            .waiter
            .retry(&what, minutes(15), || self.contact())
            .await
    }

    pub(super) fn wanted(&self) -> Result<MachineConfig> {
        self.configs.of(self.cx, self.machine)
    }

    /// The service that makes the node a part of the cluster.
    fn main_service(&self) -> &'static str {
        if self.machine.is_control_plane() {
            "etcd"
        } else {
            "kubelet"
        }
    }

    pub(super) async fn holds_etcd(&self, client: &Client) -> Result<bool> {
        // Until the service exists, its disk may not be mounted, and would look empty.
        match client.service_state("etcd").await? {
            Some(_) => client.holds_etcd_data().await,
            None => Err(Error::unreachable(self.name(), "it is still booting")),
        }
    }

    async fn config_diff(&self, client: &Client, wanted: &MachineConfig) -> Result<ConfigDiff> {
        let config = MachineConfig::from_yaml(&client.configuration().await?)?;
        self.config_diff_of(client, config, wanted).await
    }

    pub(super) async fn config_diff_of(
        &self,
        client: &Client,
        config: MachineConfig,
        wanted: &MachineConfig,
    ) -> Result<ConfigDiff> {
        let (version, schematic) = futures::try_join!(client.version(), client.schematic())?;
        let running = Running {
            version,
            schematic,
            config,
        };
        let own_image = super::boots_own_image(self.cx, self.name());
        Ok(ConfigDiff::find(&running, wanted, own_image))
    }

    /// Gives a node that has not joined its configuration, and returns once it has booted with it.
    pub(super) async fn configure(&self) -> Result<()> {
        let config = || Ok::<_, Error>(self.wanted()?.to_yaml()?);
        match self.await_contact().await? {
            Contact::Configured(client) => {
                let reboots = self.config_diff(&client, &self.wanted()?).await?.reboots();
                self.apply(&client, &config()?, reboots).await?;
            }
            Contact::Maintenance(client) => {
                self.confirm_disk(&client).await?;
                if let Err(error) = client.apply(&config()?, Mode::Auto).await {
                    return Err(self.explain_image_mismatch(&client, error).await);
                }
            }
        }
        self.await_boot(None).await.map(drop)
    }

    /// A machine judges its first configuration by the release that it has booted, such as an old ISO's.
    async fn explain_image_mismatch(&self, client: &Client, error: Error) -> Error {
        let running = client.booted_version().await.ok().flatten();
        let wanted = self
            .wanted()
            .ok()
            .and_then(|it| it.talos_version().map(str::to_owned));
        let release = |version: &str| version.rsplit_once('.').map(|it| it.0.to_owned());
        match (error, running.zip(wanted)) {
            (
                Error::Refused(Refusal::ConfigurationRejected { node, cause }),
                Some((running, wanted)),
            ) if release(&running) != release(&wanted) => Refusal::OtherTalosBooted {
                node,
                running,
                wanted,
                cause,
            }
            .into(),
            (error, _) => error,
        }
    }

    pub(super) async fn bootstrap(&self, from_snapshot: bool) -> Result<()> {
        let what = format!("etcd to start on {}", self.name());
        let waiter = &self.cx.waiter;
        waiter
            .retry(&what, minutes(10), || async {
                self.client().await?.bootstrap(from_snapshot).await
            })
            .await?;
        waiter
            .retry(&what, minutes(10), || async {
                self.client().await?.members().await.map(drop)
            })
            .await
    }

    /// Looks at the node again instead of trusting `planned`, which says only what it was drained for.
    pub(super) async fn reconfigure(&self, planned: &[Drift]) -> Result<()> {
        let client = self.client().await?;
        let running = MachineConfig::from_yaml(&client.configuration().await?)?;
        let wanted = self.wanted_beside(&running)?;
        let config_diff = self.config_diff_of(&client, running, &wanted).await?;
        self.release_edited().await?;
        let is_drained = planned.iter().any(|drift| drift.effect == Effect::Reboot);
        let upgrades = is_drained && !config_diff.image.is_empty();

        if upgrades && !config_diff.settings_first {
            self.upgrade(&wanted).await?;
        }
        if !config_diff.settings.is_empty() {
            let reboots = is_drained && config_diff.reboots();
            self.apply(&self.client().await?, &wanted.to_yaml()?, reboots)
                .await?;
        }
        if upgrades && config_diff.settings_first {
            self.await_running().await?;
            self.upgrade(&wanted).await?;
        }
        if is_drained {
            self.grow_volumes(&wanted).await?;
        }
        if planned
            .iter()
            .any(|drift| drift.cause == Cause::Registration)
        {
            self.client().await?.restart_service("kubelet").await?;
        }
        if planned.iter().any(|drift| drift.field.starts_with(STALLED)) {
            self.await_running().await?;
        }
        Ok(())
    }

    /// From 1.14 on Talos never reboots for a configuration by itself.
    async fn apply(&self, client: &Client, config: &str, reboots: bool) -> Result<()> {
        if !reboots {
            return client.apply(config, Mode::NoReboot).await;
        }
        client.apply(config, Mode::Staged).await?;
        self.reboot(client).await
    }

    pub(super) async fn reboot(&self, client: &Client) -> Result<()> {
        let boot = client.boot_id().await?;
        client.reboot().await?;
        self.await_boot(Some(&boot)).await.map(drop)
    }

    /// The election is held in etcd, so a node that has left cannot resign from it.
    pub(super) async fn release_vip(&self) -> Result<()> {
        let client = self.client().await?;
        let mut config = MachineConfig::from_yaml(&client.configuration().await?)?;
        if config.remove_vips() {
            client.apply(&config.to_yaml()?, Mode::NoReboot).await?;
        }
        let Some(vip) = self.cx.lock().addresses.vip() else {
            return Ok(());
        };
        let look = || async {
            Ok(match client.has_address(vip).await? {
                true => Poll::Pending("it still holds it".to_owned()),
                false => Poll::Done(()),
            })
        };
        let what = format!("{} to give up {vip}", self.name());
        self.cx.waiter.until(&what, minutes(1), look).await
    }

    async fn upgrade(&self, wanted: &MachineConfig) -> Result<()> {
        let installer = wanted.installer().unwrap_or_default();
        self.cx
            .step(format!("upgrading {} to {installer}", self.name()));
        let client = self.client().await?;
        // The installer takes its kernel arguments from the configuration in force. The rest of the
        // wanted one may be beyond the running release.
        let mut config = MachineConfig::from_yaml(&client.configuration().await?)?;
        if config.take_install_of(wanted) {
            client.apply(&config.to_yaml()?, Mode::NoReboot).await?;
        }
        let boot = client.boot_id().await?;
        client.upgrade(installer).await?;
        let client = self.await_boot(Some(&boot)).await?;
        if self.config_diff(&client, wanted).await?.image.is_empty() {
            return Ok(());
        }
        let (node, installer) = (self.name().to_owned(), installer.to_owned());
        Err(Refusal::UpgradeFailed { node, installer }.into())
    }

    /// Waits for the node to have started its services, in another boot than `earlier`.
    pub(super) async fn await_boot(&self, earlier: Option<&[u8]>) -> Result<Client> {
        let look = || async {
            let client = self.client().await?;
            if let Some(earlier) = earlier
                && client.boot_id().await? == earlier
            {
                return Ok(Poll::Pending("it has not gone down yet".into()));
            }
            Ok(match client.service_state(self.main_service()).await? {
                Some(_) => Poll::Done(client),
                None => Poll::Pending("it is still booting".into()),
            })
        };
        self.cx
            .waiter
            .until(&format!("{} to boot", self.name()), minutes(20), look)
            .await
    }

    /// Erases etcd's and the kubelet's data, and returns when the node is back.
    pub(super) async fn erase_data(&self, client: &Client) -> Result<()> {
        let boot = client.boot_id().await?;
        client.reset(Wipe::Data).await?;
        self.await_boot(Some(&boot)).await.map(drop)
    }

    /// Sends the node back to maintenance mode, where it may have another address than before.
    pub(super) async fn reset(&self) -> Result<()> {
        let Contact::Configured(client) = self.contact().await? else {
            return Ok(());
        };
        client.reset(Wipe::Everything).await?;
        let look = || async {
            Ok(match self.contact().await {
                Ok(Contact::Configured(_)) => Poll::Pending("it has not gone down yet".into()),
                Ok(Contact::Maintenance(_)) | Err(_) => Poll::Done(()),
            })
        };
        self.cx
            .waiter
            .until(&format!("{} to be reset", self.name()), minutes(10), look)
            .await
    }
}
