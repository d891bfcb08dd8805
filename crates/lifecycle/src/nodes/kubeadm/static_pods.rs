//! The control plane's static pods.

use std::net::SocketAddr;

use serde_json::Value;

use super::{Target, etcd};
use crate::kube::{Api, COMPONENTS};
use crate::reach::{Context, Machine};
use crate::wait::{Poll, minutes};
use crate::{Error, Result};

const ETCD_PORT: u16 = 2379;
/// What a kubelet gives a pod to end. An API server would wait a minute more for its watchers.
const GRACE: std::time::Duration = std::time::Duration::from_secs(30);
const OWN_ETCD: &str = "--etcd-servers=https://127.0.0.1:2379";
const ETCD_BYPASS: &str = "# Uses the other members of etcd while its own is replaced.\n";

fn manifest(name: &str) -> String {
    format!("/etc/kubernetes/manifests/{name}.yaml")
}

/// The first pod that is not yet the one of its manifest.
pub(super) async fn lag(cx: &Context, node: &Machine) -> Result<Option<String>> {
    if !node.is_control_plane() {
        return Ok(None);
    }
    // Any API server can tell, and the node's own may be down.
    let (host, api) = (cx.host(node).await?, Api::probe(cx, None).await?);
    for path in COMPONENTS.into_iter().chain(["etcd"]).map(manifest) {
        let text = host.run(&["cat", &path]).await?;
        let pod: Value = serde_saphyr::from_str(&text)
            .map_err(|_| Error::unexpected(format!("{path} on {}", node.name), "it is not YAML"))?;
        if let Some(lag) = api.static_pod_lag(&node.name, &pod).await? {
            return Ok(Some(lag));
        }
    }
    Ok(None)
}

impl Target<'_> {
    /// Rewrites manifests, and waits for their pods if that has changed any.
    pub(super) async fn renew_static_pods(&self, phase: &[&str]) -> Result<()> {
        let manifests = Vec::from_iter(COMPONENTS.into_iter().chain(["etcd"]).map(manifest));
        let paths = Vec::from_iter(manifests.iter().map(String::as_str));
        let before = self.host.digests(&paths).await?;
        self.phase(phase).await?;
        if self.host.digests(&paths).await? != before {
            self.await_static_pods().await?;
        }
        Ok(())
    }

    async fn await_static_pods(&self) -> Result<()> {
        let look = || async {
            let lag = lag(self.cx, self.machine).await?;
            Ok(lag.map_or(Poll::Done(()), Poll::Pending))
        };
        let (waiter, what) = (
            &self.cx.waiter,
            format!("the control plane on {}", self.node.name),
        );
        waiter
            .until(&what, waiter.gate_limit.min(minutes(5)), look)
            .await
    }

    /// Points the API server at the other members of etcd. While its own is replaced it would
    /// otherwise take requests and answer none. kubeadm's next manifest ends the detour.
    pub(super) async fn bypass_local_etcd(&self) -> Result<()> {
        if !self.node.is_control_plane() {
            return Ok(());
        }
        let path = manifest("kube-apiserver");
        let text = self.host.run(&["cat", &path]).await?;
        // One whose own etcd is down has no requests to lose.
        let members = etcd::members(self.cx, self.machine)
            .await
            .unwrap_or_default();
        let others = members
            .iter()
            .filter(|it| !it.learner && it.name != self.node.name);
        let others = others.filter_map(|it| self.cx.machine(&it.name).ok());
        let urls = Vec::from_iter(
            others.map(|it| format!("https://{}", SocketAddr::new(it.address, ETCD_PORT))),
        );
        // Fewer have no quorum without this one.
        if urls.len() < 2 || !text.contains(OWN_ETCD) {
            return Ok(());
        }
        let text = text.replace(OWN_ETCD, &format!("--etcd-servers={}", urls.join(",")));
        self.host
            .write(&path, 0o600, [ETCD_BYPASS, &text].concat().as_bytes())
            .await?;
        self.await_static_pods().await
    }

    /// A kubelet of another release takes the running static pods for strays, and kills them with no
    /// grace. This lets the API server leave rotation first. It stays down until the kubelet starts.
    pub(super) async fn stop_api_server(&self) -> Result<()> {
        if !self.node.is_control_plane() {
            return Ok(());
        }
        self.host.run(&["systemctl", "stop", "kubelet"]).await?;
        self.stop_programs(&["kube-apiserver"]).await
    }

    /// Asks programs to end, and waits until they have. The kubelet must be stopped, or it starts them again.
    pub(super) async fn stop_programs(&self, names: &[&str]) -> Result<()> {
        for name in names {
            self.host.attempt(&["pkill", "-x", name]).await?;
        }
        for name in names {
            let look = || async {
                Ok(match self.host.holds(&["pgrep", "-x", name]).await? {
                    true => Poll::Pending("it still runs".to_owned()),
                    false => Poll::Done(()),
                })
            };
            match self
                .cx
                .waiter
                .until(&format!("{name} to stop"), GRACE, look)
                .await
            {
                Err(Error::TimedOut { .. }) => {
                    drop(self.host.attempt(&["pkill", "-KILL", "-x", name]).await?)
                }
                waited => waited?,
            }
        }
        Ok(())
    }

    pub(super) async fn bypasses_local_etcd(&self) -> Result<bool> {
        if !self.node.is_control_plane() {
            return Ok(false);
        }
        let text = self
            .host
            .answer(&["cat", &manifest("kube-apiserver")])
            .await?;
        Ok(text.is_some_and(|it| it.starts_with(ETCD_BYPASS)))
    }
}
