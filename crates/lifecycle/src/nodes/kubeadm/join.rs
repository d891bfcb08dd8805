//! Founding and joining.

use std::time::SystemTime;

use keelwright_render::kubeadm::{self as render, JOIN_CONFIG, LOOPBACK_UNIT, SETTINGS};

use super::progress::{self, APPLIED, Attempt};
use super::{Target, etcd};
use crate::kube::{Api, node_path, object_path};
use crate::nodes::marker::Marker;
use crate::reach::Machine;
use crate::wait::minutes;
use crate::{Error, Result};

/// Long enough to pull the images. A token is deleted when its join ends, unless the run is killed.
const TOKEN_MINUTES: u64 = 30;
/// A worker's join meets at most the restarts of a few control planes that join beside it.
const MOST_JOINS: usize = 5;
/// What Go's client, an API server that starts or stops, and etcd between leaders leave in a log.
const SIGNS_OF_A_RESTART: [&str; 12] = [
    "connection refused",
    "connection reset",
    "connection lost",
    "EOF",
    "GOAWAY",
    "timeout",
    "Timeout",
    "deadline exceeded",
    "etcdserver:",
    "shutting down",
    "unable to handle the request",
    "is forbidden",
];

impl Target<'_> {
    pub(super) async fn found(&self) -> Result<()> {
        if !progress::has_ended(self.cx, &self.host).await? {
            match Attempt::read(self.cx, &self.host).await? {
                Some(_) => progress::wipe(self.cx, &self.host, Attempt::Founding).await?,
                None => Attempt::Founding.record(self.cx, &self.host).await?,
            }
            self.init("").await?;
        }
        self.finish().await
    }

    /// `kubeadm init`, with any further arguments after a leading space.
    pub(super) async fn init(&self, more_arguments: &str) -> Result<()> {
        self.write_common_files().await?;
        self.sync_hosts(None).await?;
        self.host
            .write_all(
                self.cx
                    .render(|inputs| render::founding_kube_vip(inputs, self.node))?
                    .as_slice(),
            )
            .await?;
        self.answer_at_shared_address().await?;
        let arguments = format!("init --config {SETTINGS} --skip-token-print{more_arguments}");
        progress::run_kubeadm(&self.host, &arguments).await
    }

    pub(super) async fn join(&self, via: &Machine) -> Result<()> {
        let (mut via, mut joins) = (via.clone(), 0);
        while !progress::has_ended(self.cx, &self.host).await? {
            match Attempt::read(self.cx, &self.host).await? {
                Some(_) => self.undo_failed_join(&via).await?,
                None => Attempt::Joining.record(self.cx, &self.host).await?,
            }
            self.write_common_files().await?;
            self.sync_hosts(Some(via.address)).await?;
            joins += 1;
            let Err(error) = self.join_with_token(&via).await else {
                break;
            };
            // If this fails too, the token lapses by itself.
            self.delete_token(&via).await.ok();
            if self.node.is_control_plane() || joins >= MOST_JOINS || !hit_api_restart(&error) {
                return Err(error);
            }
            via = Api::find(self.cx, None).await?.server().clone();
        }
        self.delete_token(&via).await?;
        if self.node.is_control_plane() {
            // kubeadm built these from the cluster's stored settings, which are another node's.
            self.renew_certificate().await?;
            self.renew_static_pods(&["control-plane", "all"]).await?;
            self.answer_at_shared_address().await?;
        }
        self.finish().await
    }

    /// The etcd member goes while it may still be running: in a cluster of two it is half the quorum.
    async fn undo_failed_join(&self, via: &Machine) -> Result<()> {
        if self.node.is_control_plane() {
            etcd::remove(self.cx, &self.node.name, via).await?;
        } else {
            // It may have got far enough to be given pods.
            self.cx
                .kube(via)?
                .drain(&self.cx.waiter, &self.node.name)
                .await?;
        }
        progress::wipe(self.cx, &self.host, Attempt::Joining).await?;
        self.cx.kube(via)?.delete(&node_path(&self.node.name)).await
    }

    async fn join_with_token(&self, via: &Machine) -> Result<()> {
        let expiry = humantime::format_rfc3339_seconds(SystemTime::now() + minutes(TOKEN_MINUTES))
            .to_string();
        let secret = self
            .cx
            .render(|inputs| render::token_secret(inputs, self.node, &expiry))?;
        let (kube, path) = (self.cx.kube(via)?, object_path(&secret)?);
        // An interrupted run may have left one that is about to lapse.
        kube.delete(&path).await?;
        kube.post("/api/v1/namespaces/kube-system/secrets", &secret)
            .await?;
        // Its connection would stay open for as long as the join takes.
        drop(kube);

        self.host
            .write_all(&[self
                .cx
                .render(|inputs| render::join_config(inputs, self.node))?])
            .await?;
        progress::run_kubeadm(&self.host, &format!("join --config {JOIN_CONFIG}")).await
    }

    async fn delete_token(&self, via: &Machine) -> Result<()> {
        let secret = self
            .cx
            .render(|inputs| render::token_secret(inputs, self.node, ""))?;
        self.cx.kube(via)?.delete(&object_path(&secret)?).await
    }

    async fn write_common_files(&self) -> Result<()> {
        if self.node.is_control_plane() {
            self.host
                .write_all(&self.cx.render(render::authority_files)?)
                .await?;
            self.host
                .write_all(&render::control_plane_files(self.settings))
                .await?;
        }
        self.host.write_all(&[self.wanted_settings()?]).await
    }

    pub(super) async fn answer_at_shared_address(&self) -> Result<()> {
        if let Some(unit) = self
            .cx
            .render(|inputs| render::loopback_unit(inputs, self.node))?
        {
            self.host.write_all(&[unit]).await?;
            let commands: [&[&str]; 2] = [
                &["systemctl", "daemon-reload"],
                &["systemctl", "enable", "--now", LOOPBACK_UNIT],
            ];
            self.host.run_all(&commands, &[]).await?;
        }
        Ok(())
    }

    /// Records the settings that kubeadm ran with, which an interrupted run may since have outdated.
    pub(super) async fn finish(&self) -> Result<()> {
        self.sync_permanent_files().await?;
        self.host.run(&["rm", "-f", JOIN_CONFIG]).await?;
        crate::nodes::credentials::note_entered(self.cx, self.machine, &self.host).await?;
        let settings = self.host.run(&["cat", SETTINGS]).await?;
        self.host.write(APPLIED, 0o644, settings.as_bytes()).await
    }
}

/// A control plane restarts its API server as it joins, and kubeadm gives up if that costs it a request.
fn hit_api_restart(error: &Error) -> bool {
    matches!(error, Error::Command { command, stderr, .. }
        if command.starts_with("kubeadm join") && SIGNS_OF_A_RESTART.iter().any(|it| stderr.contains(it)))
}
