//! The server that joins one segment to the transit network, and so to the other segments.
//!
//! It has no public address, no login and no secret, and nothing on it ever has to change.

use std::net::IpAddr;

use async_trait::async_trait;
use serde::Serialize;
use serde_json::json;

use super::fixtures::SshKey;
use super::labels::{self, Labels};
use super::network::NetworkAttachment;
use super::server::{settled, shut_down};
use super::wire::{self, Status};
use super::{Cx, Hetzner};
use crate::{Effect, Found, Ref, Resource, Result};

pub(super) const ROUTER_ROLE: &str = "router";
const SCRIPT: &str = "/usr/local/sbin/keelwright-router";

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Router {
    pub(super) r#type: String,
    /// In its segment, and in the transit network.
    #[serde(rename = "seats")]
    pub(super) attachments: [Option<NetworkAttachment>; 2],
    pub(super) running: bool,
    pub(super) ssh_key: Option<Ref<SshKey>>,
    /// Unset in one that was found.
    #[serde(skip)]
    pub(super) recipe: Recipe,
}

#[derive(Clone, Default)]
pub(super) struct Recipe {
    pub(super) location: String,
    pub(super) image: String,
    /// That of each attachment.
    pub(super) gateways: Vec<IpAddr>,
    /// A type that only follows the control planes' must not restart a router along with them.
    pub(super) type_is_stated: bool,
}

impl Router {
    fn user_data(&self) -> String {
        let attachments = self.attachments.iter().flatten().zip(&self.recipe.gateways);
        let arguments = String::from_iter(
            attachments.map(|(attachment, gateway)| format!(" {} {gateway}", attachment.address)),
        );
        // A renewed lease or a restart of the network service drops the routes.
        let unit = format!(
            "[Service]\nExecStart={SCRIPT}{arguments}\nRestart=always\nRestartSec=5\nLogLevelMax=notice\n\n[Install]\nWantedBy=multi-user.target\n"
        );
        let config = json!({
            "users": [], "disable_root": true, "allow_public_ssh_keys": false, "ssh_pwauth": false,
            "write_files": [
                {"path": SCRIPT, "permissions": "0755", "content": include_str!("router.sh")},
                {"path": "/etc/systemd/system/keelwright-router.service", "content": unit},
            ],
            "runcmd": ["systemctl enable --now keelwright-router.service", "systemctl mask --now ssh.socket ssh.service"],
        });
        format!("#cloud-config\n{config:#}\n")
    }

    async fn bring_up(&self, mut server: wire::Server, cx: &Cx<'_>) -> Result<u64> {
        let api = &cx.provider().api;
        for attachment in self.attachments.iter().flatten() {
            attachment
                .take::<wire::Server>(server.id, &server.private_net, cx)
                .await?;
        }
        if self.recipe.type_is_stated && self.r#type != server.server_type.name {
            if server.status == Status::Running {
                shut_down(api, server.id).await?;
            }
            let body = json!({"server_type": self.r#type, "upgrade_disk": false});
            let changed = api
                .act::<wire::Server>(server.id, "change_type", body)
                .await;
            server = settled(api, server.id).await?;
            if let Err(error) = changed {
                let roll_back = api.command::<wire::Server>(server.id, "poweron").await;
                return Err(crate::common::after_rollback(error, roll_back));
            }
        }
        if server.status != Status::Running {
            api.command::<wire::Server>(server.id, "poweron").await?;
        }
        Ok(server.id)
    }
}

#[async_trait]
impl Resource for Router {
    type Provider = Hetzner;
    type Output = u64;
    const KIND: &'static str = "router";

    fn effect(&self, field: &str, found: &Found<Self>) -> Effect {
        match field {
            "type" if self.recipe.type_is_stated => Effect::Restart,
            "type" | "sshKey" => Effect::Ignore,
            // It looks for its links by their addresses.
            "seats" if found.spec.running => Effect::Replace,
            _ => Effect::InPlace,
        }
    }

    async fn create(&self, cx: &Cx<'_>) -> Result<u64> {
        let body = json!({
            "name": cx.name(), "labels": Labels::of(&cx.owner()).with(labels::ROLE, ROUTER_ROLE),
            "server_type": self.r#type, "location": self.recipe.location, "image": self.recipe.image,
            "start_after_create": false, "public_net": {"enable_ipv4": false, "enable_ipv6": false},
            "ssh_keys": Vec::from_iter(self.ssh_key.iter().map(Ref::name)), "user_data": self.user_data(),
        });
        self.bring_up(cx.provider().api.create(&body).await?, cx)
            .await
    }

    async fn update(&self, found: &Found<Self>, cx: &Cx<'_>) -> Result<u64> {
        self.bring_up(settled(&cx.provider().api, found.output).await?, cx)
            .await
    }

    async fn delete(found: &Found<Self>, cx: &Cx<'_>) -> Result<()> {
        cx.provider().api.delete::<wire::Server>(found.output).await
    }
}
