//! Giving a node the cluster's present keys, and new certificates from them.

use std::time::{Duration, SystemTime};

use base64::prelude::*;
use keelwright_render::kubeadm as render;
use serde_json::{Value, json};

use super::Target;
use super::endpoint::CLUSTER_INFO;
use super::progress::APPLIED;
use crate::Result;
use crate::kube::Kube;
use crate::nodes::credentials::{self, KUBELET_CLIENT};
use crate::nodes::kube_vip;
use crate::reach::{Context, Machine};

const KUBECONFIGS: [&str; 4] = [
    "admin.conf",
    "controller-manager.conf",
    "scheduler.conf",
    "super-admin.conf",
];
/// The kubelet signs this itself when there is none, and never renews it.
const KUBELET_SERVING: [&str; 2] = [
    "/var/lib/kubelet/pki/kubelet.crt",
    "/var/lib/kubelet/pki/kubelet.key",
];
const YEAR: Duration = Duration::from_secs(365 * 24 * 60 * 60);

pub(super) fn certificates(node: &Machine) -> Vec<String> {
    let names = [
        "apiserver",
        "apiserver-etcd-client",
        "apiserver-kubelet-client",
        "front-proxy-client",
        "etcd/healthcheck-client",
        "etcd/peer",
        "etcd/server",
    ];
    let own = names
        .into_iter()
        .map(|name| format!("/etc/kubernetes/pki/{name}.crt"));
    let own = own.chain(KUBECONFIGS.map(|name| format!("/etc/kubernetes/{name}")));
    own.filter(|_| node.is_control_plane())
        .chain([KUBELET_CLIENT, KUBELET_SERVING[0]].map(str::to_owned))
        .collect()
}

/// A kubeconfig with other authorities.
fn trusting(kubeconfig: &str, authorities: &str) -> String {
    const KEY: &str = "certificate-authority-data: ";
    let line = |line: &str| match line.split_once(KEY) {
        Some((indent, _)) => format!("{indent}{KEY}{}\n", BASE64_STANDARD.encode(authorities)),
        None => format!("{line}\n"),
    };
    kubeconfig.lines().map(line).collect()
}

/// The patch that has a joining node told of the present authorities, if it is not.
pub(super) async fn cluster_info(cx: &Context, api: &Kube<'_>) -> Result<Option<Value>> {
    let secrets = cx.secrets()?;
    if secrets.revision() == 0 {
        return Ok(None);
    }
    let info: Value = api.get(CLUSTER_INFO).await?.unwrap_or_default();
    let published = info["data"]["kubeconfig"].as_str().unwrap_or_default();
    let wanted = trusting(published, &secrets.kubernetes_trust()?);
    Ok(
        (wanted.trim_end() != published.trim_end())
            .then(|| json!({"data": {"kubeconfig": wanted}})),
    )
}

impl Target<'_> {
    /// Needs no API, and goes by the settings that the node runs with.
    pub(super) async fn renew(&self) -> Result<()> {
        let (cx, host, secrets) = (self.cx, &self.host, self.cx.secrets()?);
        let authorities = secrets.kubernetes_trust()?;
        credentials::note_changing(cx, host).await?;
        if self.node.is_control_plane() {
            self.sync(cx.render(render::authority_files)?).await?;
            host.run(&["kubeadm", "certs", "renew", "all", "--config", APPLIED])
                .await?;
        } else {
            host.write("/etc/kubernetes/pki/ca.crt", 0o644, authorities.as_bytes())
                .await?;
        }
        // kubeadm leaves only the authority that signs in them.
        for name in KUBECONFIGS.into_iter().chain(["kubelet.conf"]) {
            let path = format!("/etc/kubernetes/{name}");
            if let Some(text) = host.answer(&["cat", &path]).await? {
                host.write(&path, 0o600, trusting(&text, &authorities).as_bytes())
                    .await?;
            }
        }

        // A kubelet asks for its next certificate with the last one, which may be of no use any more.
        let user = format!("system:node:{}", self.node.name);
        let issued = secrets.issue_kubernetes_client(
            Some((&user, Some("system:nodes"))),
            SystemTime::now(),
            YEAR,
        )?;
        let file = KUBELET_CLIENT.replace("current", "keelwright");
        host.write(
            &file,
            0o600,
            [issued.certificate.pem(), issued.key.expose_pem()]
                .concat()
                .as_bytes(),
        )
        .await?;
        let commands: [&[&str]; 3] = [
            &["systemctl", "stop", "kubelet"],
            &["ln", "-sf", &file, KUBELET_CLIENT],
            &[&["rm", "-f"][..], &KUBELET_SERVING].concat(),
        ];
        host.run_all(&commands, &[]).await?;

        if self.node.is_control_plane() {
            // In this order no request meets an API server without its etcd.
            kube_vip::restart(cx, host).await?;
            self.stop_programs(&["kube-apiserver"]).await?;
            // The kernel keeps fifteen letters of a name.
            self.stop_programs(&["kube-controller", "kube-scheduler", "etcd"])
                .await?;
        }
        self.restart_kubelet().await?;
        credentials::note_loaded(cx, self.machine, host).await
    }
}
