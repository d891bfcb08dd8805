//! Removing the differences between a joined node and the cluster file.

use std::collections::{BTreeMap, BTreeSet};

use keelwright_model::Version;
use keelwright_planner::{Cause, Drift};
use keelwright_render::kubeadm::{self as render, Part, SETTINGS};
use serde::Deserialize;

use super::Target;
use super::progress::APPLIED;
use crate::nodes::kube_vip;
use crate::nodes::marker::Marker;
use crate::wait::minutes;
use crate::{Error, Result};

#[derive(Deserialize)]
struct ConfigMap {
    data: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct StoredConfiguration {
    kubernetes_version: Version,
}

/// A document that kubeadm keeps in a ConfigMap.
pub(super) async fn stored<T: serde::de::DeserializeOwned>(
    api: &crate::kube::Kube<'_>,
    name: &str,
    key: &str,
) -> Result<T> {
    let map: Option<ConfigMap> = api
        .get(&format!("/api/v1/namespaces/kube-system/configmaps/{name}"))
        .await?;
    let text = map
        .and_then(|mut map| map.data.remove(key))
        .unwrap_or_default();
    serde_saphyr::from_str(&text)
        .map_err(|error| Error::unexpected(format!("the ConfigMap kube-system/{name}"), error))
}

impl Target<'_> {
    pub(super) async fn reconfigure(&self, drift: &[Drift]) -> Result<()> {
        // First, since all else may need an API that works.
        if crate::nodes::credentials::are_among(drift) {
            self.renew().await?;
        }
        if drift
            .iter()
            .any(|drift| matches!(drift.cause, Cause::Registration | Cause::Service))
        {
            self.restart_kubelet().await?;
        }
        let parts: BTreeSet<Part> = self
            .changes()
            .await?
            .into_iter()
            .map(|change| change.part)
            .collect();
        if self.is_unmarked().await? {
            super::Attempt::Joining.record(self.cx, &self.host).await?;
        }
        let settings = self.wanted_settings()?;
        self.host.write_all(std::slice::from_ref(&settings)).await?;
        self.sync_permanent_files().await?;
        if !self.cx.lock().is_adopted(&self.node.name) {
            self.host.run(&["sysctl", "-p", render::SYSCTL]).await?;
        }
        if self.has_outdated_runtime().await? {
            self.configure_containerd().await?;
        }

        let is_control_plane = self.node.is_control_plane();
        for part in &parts {
            match part {
                Part::Version => self.upgrade(parts.len() > 1).await?,
                Part::Certificate => self.renew_certificate().await?,
                Part::Endpoint => self.move_to_endpoint().await?,
                Part::ControlPlane | Part::Pods if is_control_plane => {
                    self.renew_static_pods(&["control-plane", "all"]).await?
                }
                Part::Etcd => {
                    self.bypass_local_etcd().await?;
                    self.renew_static_pods(&["etcd", "local"]).await?;
                }
                Part::Kubelet => self.renew_kubelet().await?,
                _ => {}
            }
        }
        if self.bypasses_local_etcd().await? {
            self.renew_static_pods(&["control-plane", "all"]).await?;
        }
        if is_control_plane && (parts.contains(&Part::Version) || parts.contains(&Part::Endpoint)) {
            kube_vip::restart(self.cx, &self.host).await?;
        }
        if is_control_plane && drift.iter().any(|it| it.cause == Cause::Registration) {
            // A kubelet may not give itself the role's label.
            self.phase(&["mark-control-plane"]).await?;
        }
        if is_control_plane && !parts.is_empty() {
            // Later joins and upgrades read the settings from the cluster.
            self.await_api().await?;
            self.phase(&["upload-config", self.uploaded()]).await?;
            if parts.contains(&Part::Endpoint) || parts.contains(&Part::Pods) {
                self.publish_endpoint().await?;
            }
        }
        self.host
            .write(APPLIED, 0o644, settings.content.as_bytes())
            .await
    }

    /// An adopted cluster keeps the kubelets' configuration that it has.
    fn uploaded(&self) -> &'static str {
        if self.cx.lock().adoption.is_some() {
            "kubeadm"
        } else {
            "all"
        }
    }

    async fn renew_kubelet(&self) -> Result<()> {
        self.phase(&["kubelet-start"]).await?;
        if self.cx.lock().adoption.is_none() {
            return Ok(());
        }
        // The phase has written our configuration with the arguments.
        self.host
            .run(&["kubeadm", "upgrade", "node", "phase", "kubelet-config"])
            .await?;
        self.restart_kubelet().await
    }

    pub(super) async fn phase(&self, phase: &[&str]) -> Result<()> {
        self.host
            .run(
                &[
                    &["kubeadm", "init", "phase"],
                    phase,
                    &["--config", SETTINGS],
                ]
                .concat(),
            )
            .await
            .map(drop)
    }

    pub(super) async fn renew_certificate(&self) -> Result<()> {
        let commands: [&[&str]; 2] = [
            &[
                "rm",
                "-f",
                "/etc/kubernetes/pki/apiserver.crt",
                "/etc/kubernetes/pki/apiserver.key",
            ],
            &[
                "kubeadm",
                "init",
                "phase",
                "certs",
                "apiserver",
                "--config",
                SETTINGS,
            ],
        ];
        self.host.run_all(&commands, &[]).await.map(drop)
    }

    pub(super) async fn await_api(&self) -> Result<()> {
        let kube = self.cx.kube(self.machine)?;
        self.cx
            .waiter
            .retry(
                &format!("the API server of {}", self.node.name),
                minutes(5),
                || kube.ready(),
            )
            .await
    }

    /// kubeadm first, which upgrades the static pods; the kubelet must never be ahead of them.
    async fn upgrade(&self, has_other_changes: bool) -> Result<()> {
        self.install_containerd().await?;
        self.install("kubeadm", &[]).await?;
        self.bypass_local_etcd().await?;
        let stored = match self.node.is_control_plane() {
            true => Some(self.cluster_version().await?),
            false => None,
        };
        if let Some(stored) = stored.filter(|it| *it < self.settings.version) {
            if has_other_changes {
                self.store_settings_as(&stored).await?;
            }
            // That check gives a pod 15 seconds, which a slow registry or a full cluster exceeds.
            let (version, lenient) = (
                self.settings.version.to_string(),
                "--ignore-preflight-errors=CreateJob",
            );
            self.host
                .run(&["kubeadm", "upgrade", "apply", &version, "--yes", lenient])
                .await?;
        } else {
            self.host.run(&["kubeadm", "upgrade", "node"]).await?;
        }
        self.configure_containerd().await?;
        self.install("kubelet", &["kubectl"]).await?;
        self.stop_api_server().await?;
        self.restart_kubelet().await
    }

    /// kubeadm upgrades by the cluster's stored settings, which may have a flag that the new release lacks.
    async fn store_settings_as(&self, version: &Version) -> Result<()> {
        const INTERIM: &str = "/etc/keelwright/kubeadm-interim.yaml";
        let line = |version| format!("kubernetesVersion: {version}\n");
        let wanted = self.wanted_settings()?.content;
        let text = wanted.replace(&line(&self.settings.version), &line(version));
        self.host.write(INTERIM, 0o644, text.as_bytes()).await?;
        let upload = [
            "kubeadm",
            "init",
            "phase",
            "upload-config",
            self.uploaded(),
            "--config",
            INTERIM,
        ];
        self.host
            .run_all(&[&upload, &["rm", "-f", INTERIM]], &[])
            .await
            .map(drop)
    }

    /// The version that the cluster as a whole has been upgraded to.
    async fn cluster_version(&self) -> Result<Version> {
        let stored: StoredConfiguration = stored(
            &self.cx.kube(self.machine)?,
            "kubeadm-config",
            "ClusterConfiguration",
        )
        .await?;
        Ok(stored.kubernetes_version)
    }

    pub(super) async fn restart_kubelet(&self) -> Result<()> {
        let commands: [&[&str]; 3] = [
            &["systemctl", "daemon-reload"],
            &["systemctl", "enable", "kubelet"],
            &["systemctl", "restart", "kubelet"],
        ];
        self.host.run_all(&commands, &[]).await.map(drop)
    }
}
