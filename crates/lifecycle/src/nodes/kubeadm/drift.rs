//! How a joined node differs from the cluster file.

use keelwright_model::{Kubeadm as Settings, Version};
use keelwright_planner::{Cause, Drift, Effect};
use keelwright_render::kubeadm::{self as render, ChangedSetting, Part, SETTINGS};
use serde_json::Value;

use super::endpoint::KUBE_PROXY;
use super::progress::APPLIED;
use super::{Target, packages};
use crate::Result;
use crate::kube::Kube;
use crate::nodes::credentials::Credentials;
use crate::nodes::stopped_service;
use crate::nodes::values::{Takes, explained};
use crate::reach::Host;

const VERSION_FIELD: &str = "distribution.kubeadm.version";

impl Target<'_> {
    pub(super) async fn drift(&self) -> Result<Vec<Drift>> {
        let mut drift = Vec::from_iter(
            self.is_unmarked()
                .await?
                .then(crate::nodes::adoption::unmarked),
        );
        for change in self.changes().await? {
            let settings = [
                self.host.run(&["cat", APPLIED]).await?,
                self.wanted_settings()?.content,
            ];
            let [from, to] = settings.map(|it| render::setting(&it, &change.field));
            let found = self.drift_of(change).await?;
            drift.push(match found.values {
                Some(_) => found,
                None => explained(&self.cx.project, found, [&from, &to], Takes::Literals),
            });
        }
        let kubelet = self.host.service_state("kubelet").await?;
        drift.extend(stopped_service("kubelet", &kubelet));
        let credentials =
            Credentials::read(&self.host, &super::renewal::certificates(self.machine)).await?;
        drift.extend(credentials.drift(self.cx, self.machine)?);
        if self.bypasses_local_etcd().await? {
            drift.push(Drift::new("an unfinished change of etcd", Effect::Restart));
        }
        if self.has_outdated_runtime().await? {
            drift.push(Drift::new(
                "containerd's proxy, authorities or logins",
                Effect::Restart,
            ));
        }
        let lasting = self.permanent_files()?;
        let obsolete = self.obsolete(&lasting).await?;
        let outdated = self
            .host
            .outdated(lasting)
            .await?
            .into_iter()
            .map(|file| file.path);
        if outdated
            .clone()
            .any(|path| path.starts_with(render::MIRRORS_FOLDER))
        {
            self.check_mirrors().await?;
        }
        drift.extend(outdated.chain(obsolete).map(|path| {
            // While kube-vip restarts on one node, another must be there to take the address.
            let effect = if path == render::KUBE_VIP {
                Effect::Restart
            } else {
                Effect::Live
            };
            Drift::new(path, effect)
        }));
        if !self.outdated_hosts(None).await?.is_empty() {
            drift.push(Drift::new("the control planes' addresses", Effect::Live));
        }
        if drift.is_empty() && !self.holds_applied_settings().await? {
            drift.push(Drift::new(SETTINGS, Effect::Live));
        }
        Ok(drift)
    }

    pub(super) async fn changes(&self) -> Result<Vec<ChangedSetting>> {
        if self.is_unmarked().await? {
            return Ok(Vec::new());
        }
        let applied = self.host.run(&["cat", APPLIED]).await?;
        Ok(render::changes(&applied, &self.wanted_settings()?.content))
    }

    /// Whether it is being adopted, and has no record yet of the settings that were found to be its own.
    pub(super) async fn is_unmarked(&self) -> Result<bool> {
        Ok(self.cx.is_being_adopted(&self.node.name)
            && !self.host.holds(&["test", "-f", APPLIED]).await?)
    }

    async fn holds_applied_settings(&self) -> Result<bool> {
        let digests = self.host.digests(&[SETTINGS, APPLIED]).await?;
        Ok(digests.get(SETTINGS) == digests.get(APPLIED))
    }

    async fn drift_of(&self, change: ChangedSetting) -> Result<Drift> {
        match change.part {
            Part::Version => version(&self.host, self.settings).await,
            Part::Fixed => Ok(Drift::new(change.field, Effect::Restart).caused_by(Cause::Fixed)),
            Part::Endpoint => {
                Ok(Drift::new(change.field, Effect::Restart).caused_by(Cause::Endpoint))
            }
            // The API server notices a new certificate by itself.
            Part::Certificate => Ok(Drift::new(change.field, Effect::Live)),
            _ => Ok(Drift::new(change.field, Effect::Restart)),
        }
    }
}

pub(super) async fn version(host: &Host, settings: &Settings) -> Result<Drift> {
    let running = packages::installed_version(host, "kubelet").await?;
    let running = running.map_or_else(|| "none".to_owned(), |version| version.to_string());
    let version = Drift::new(VERSION_FIELD, Effect::Reboot).caused_by(Cause::Kubernetes);
    Ok(version.with_values(running, &settings.version))
}

/// kubeadm upgrades kube-proxy and CoreDNS with the last control plane, and so never if that leaves.
pub(super) async fn of_add_ons(api: &Kube<'_>, settings: &Settings) -> Result<Option<Drift>> {
    let set: Value = api.get(KUBE_PROXY).await?.unwrap_or_default();
    let image = set["spec"]["template"]["spec"]["containers"][0]["image"].as_str();
    let running = image.and_then(|it| it.rsplit(':').next()?.parse::<Version>().ok());
    let drift =
        |running| Drift::new("kube-proxy", Effect::Live).with_values(running, &settings.version);
    Ok(running.filter(|it| *it < settings.version).map(drift))
}
